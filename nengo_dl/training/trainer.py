"""The methods of a simulator that go through its Keras model. It documents them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import count_or_none
from nengo_dl._support.messages import warn
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training import advice, arguments
from nengo_dl.training.call import Call
from nengo_dl.training.examples import Examples, by_name
from nengo_dl.training.gradient_check import check_gradients
from nengo_dl.training.model import BY_PROBE
from nengo_dl.training.runner import Runner


class Trainer:
    """Checks the arguments of each method, and hands them on."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self._runner = Runner(simulation)
        self.keras_model = self._runner.model
        #: Whether this process writes files, which other workers of a cluster do not.
        self.chief = self._runner.replicas.chief
        nodes = (port.owner for port in simulation.circuit.inputs)
        self.node_inputs = dict(zip(nodes, self.keras_model.inputs, strict=False))

    def compile(self, *args: Any, **options: Any) -> None:
        """Set the optimizer, losses and metrics."""
        probes = self.simulation.circuit.outputs
        if not probes:
            raise SimulationError(
                f"{self.simulation.network} has no probes, so there is nothing for a "
                "loss or metric to measure. Add a nengo.Probe."
            )
        arguments.check_keywords("compile", options)
        if len(args) > 2:
            raise TypeError("compile() takes only optimizer and loss by position.")
        options.update(zip(("optimizer", "loss"), args, strict=False))
        for name in BY_PROBE:
            if isinstance(given := options.get(name), Mapping):
                options[name] = by_name(given, probes, f"Simulator.compile.{name}")
        if options.pop("steps_per_execution", 1) not in (1, None):
            warn("steps_per_execution has no effect here.")
        with self._runner.scope():
            self.keras_model.compile(**options)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        *,
        sample_weight: Any = None,
        class_weight: Any = None,
        shuffle: Any = True,
        steps_per_epoch: int | None = None,
        validation_data: Any = None,
        validation_split: float = 0.0,
        validation_steps: int | None = None,
        **options: Any,
    ) -> Any:
        """Train, and return Keras' ``History``."""
        simulation, method, held = self.simulation, "Simulator.fit", None
        advice.require_trainable(simulation, self.keras_model)
        steps = count_or_none(steps_per_epoch, f"{method}.steps_per_epoch")
        checks = count_or_none(validation_steps, f"{method}.validation_steps")
        data = arguments.read(
            simulation, method, x, y, sample_weight, n_steps, class_weight
        )
        if validation_data is not None:
            held = arguments.read_validation(
                simulation, validation_data, checks, n_steps
            )
        elif validation_split:
            data, held = arguments.split(data, validation_split, class_weight is None)
        with Call(self._runner, "fit", stateful, options) as call:
            return call.fit(data, steps, shuffle, held, checks)

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        *,
        sample_weight: Any = None,
        steps: int | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The losses and metrics, by name."""
        method = "Simulator.evaluate"
        steps = count_or_none(steps, f"{method}.steps")
        data = arguments.read(self.simulation, method, x, y, sample_weight, n_steps)
        with Call(self._runner, "evaluate", stateful, options) as call:
            return call.evaluate(data, steps)

    def predict(
        self,
        x: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        *,
        steps: int | None = None,
        **options: Any,
    ) -> dict[Any, np.ndarray]:
        """Every probe's values for every example."""
        steps = count_or_none(steps, "Simulator.predict.steps")
        data = arguments.read(self.simulation, "Simulator.predict", x, n_steps=n_steps)
        with Call(self._runner, "predict", stateful, options) as call:
            return call.predict(data, steps)

    def predict_on_batch(
        self,
        x: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **options: Any,
    ) -> dict[Any, np.ndarray]:
        """``predict`` for at most one minibatch, with no progress bar."""
        method, size = "Simulator.predict_on_batch", self.simulation.minibatch_size
        data = arguments.read(self.simulation, method, x, n_steps=n_steps)
        if not isinstance(data, Examples) or data.count > size:
            got = f"{data.count} examples" if isinstance(data, Examples) else "a stream"
            raise ValidationError(
                f"expected one minibatch of at most {size}, got {got}. Use predict.",
                attr=f"{method}.x",
            )
        with Call(self._runner, "predict", stateful, {"verbose": 0, **options}) as call:
            return call.predict(data, None)

    def check_gradients(
        self,
        inputs: Any = None,
        outputs: Any = None,
        atol: float = 1e-5,
        rtol: float = 1e-3,
    ) -> dict[Any, dict[str, list[np.ndarray]]]:
        """Compare gradients with finite differences."""
        advice.require_trainable(self.simulation, None)
        with self._runner.scope():
            return check_gradients(
                self.simulation, self._runner.replicas, inputs, outputs, atol, rtol
            )

    def gradient_norm(self, parameter: Any) -> float | None:
        """The norm of a parameter's last gradient, if a callback asked for norms."""
        plan, training = self.simulation.plan, self._runner.training
        if training is None or (slot := plan.slots.get(parameter)) is None:
            return None
        norms = training.norms.get(plan.banks[slot.bank].name)
        return None if norms is None else float(np.asarray(norms)[slot.index])
