"""The methods of a simulator that go through its Keras model. It documents them."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import keras
import nengo
import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import count_or_none, whole_number
from nengo_dl._support.messages import warn
from nengo_dl.plan.circuit import Parameter
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training import advice, arguments, sources
from nengo_dl.training.arguments import Arrays, Callbacks, Data
from nengo_dl.training.callbacks import callbacks_for, set_directions
from nengo_dl.training.epochs import Epochs, evaluate, run_epochs
from nengo_dl.training.examples import Examples
from nengo_dl.training.firing import FiringWatch
from nengo_dl.training.gradient_check import Jacobians, check_gradients
from nengo_dl.training.optimizers import around_swaps
from nengo_dl.training.passes import DataPass, Logs, events_for
from nengo_dl.training.predict import predict
from nengo_dl.training.replay import Replay
from nengo_dl.training.steps import Method, MinibatchStep
from nengo_dl.training.workspace import Workspace


class Trainer:
    """Checks the arguments of each method, and hands them on."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self._workspace = Workspace(simulation)
        self._watch = FiringWatch(simulation)
        self.keras_model = self._workspace.model
        #: Whether this process writes files, which other workers of a cluster do not.
        self.chief = self._workspace.replicas.chief
        nodes = (port.owner for port in simulation.circuit.inputs)
        self.node_inputs: dict[nengo.Node, keras.KerasTensor] = dict(
            zip(nodes, self.keras_model.inputs, strict=False)
        )

    def compile(self, *args: Any, **options: Any) -> None:
        """Set the optimizer, losses and metrics."""
        if not self.simulation.circuit.outputs:
            raise SimulationError(
                f"{self.simulation.network} has no probes, so there is nothing for a "
                "loss or metric to measure. Add a nengo.Probe."
            )
        arguments.check_keywords("compile", options)
        if len(args) > 2:
            raise TypeError("compile() takes only optimizer and loss by position.")
        options.update(zip(("optimizer", "loss"), args, strict=False))
        if options.pop("steps_per_execution", 1) not in (1, None):
            warn("steps_per_execution has no effect here.")
        with self._workspace.scope():
            self.keras_model.compile(**options)

    def fit(
        self,
        x: Data = None,
        y: Arrays = None,
        n_steps: int | None = None,
        stateful: bool = False,
        *,
        epochs: int = 1,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        shuffle: bool | Literal["batch"] | None = None,
        sample_weight: Arrays = None,
        class_weight: Mapping[int, float] | None = None,
        validation_data: Data = None,
        validation_split: float = 0.0,
        validation_steps: int | None = None,
        validation_freq: int | Sequence[int] = 1,
        callbacks: Callbacks = None,
        verbose: int | str = "auto",
        **unused: object,
    ) -> keras.callbacks.History:
        """Train, and return Keras' ``History``."""
        simulation, model, method = self.simulation, self.keras_model, "Simulator.fit"
        advice.require_trainable(simulation, model)
        stateful = self._begin("fit", stateful, unused)
        span = Epochs.checked(
            whole_number(initial_epoch, f"{method}.initial_epoch", 0),
            whole_number(epochs, f"{method}.epochs", 0),
            arguments.validation_frequency(validation_freq),
        )
        steps = count_or_none(steps_per_epoch, f"{method}.steps_per_epoch")
        checks = count_or_none(validation_steps, f"{method}.validation_steps")
        data, held = (
            arguments.read(simulation, method, x, y, sample_weight, n_steps),
            None,
        )
        if validation_data is not None:
            held = arguments.read_validation(simulation, validation_data, n_steps)
        elif validation_split:
            data, held = arguments.split(data, validation_split)
        hooks = callbacks_for(callbacks, self.chief)
        set_directions(hooks, model.compiled_objective)
        norms = any(getattr(hook, "gradients", None) is True for hook in hooks)
        order = not stateful if shuffle is None else shuffle
        again = span.stop - span.first > 1

        with self._workspace.scope(), contextlib.ExitStack() as stack:
            step = MinibatchStep(model, "fit", stateful, norms)
            replay = "steps_per_epoch" if again and steps is None else None
            train = stack.enter_context(
                self._pass(step, data, steps, hooks, order, replay, class_weight)
            )
            test = None
            if held is not None:
                step = MinibatchStep(model, "evaluate", stateful)
                replay = "validation_steps" if again and checks is None else None
                test = stack.enter_context(
                    self._pass(step, held, checks, hooks, replay=replay)
                )
                test.try_out()  # find its faults now, and not after an epoch
            hooks = around_swaps(hooks, model.optimizer)
            return run_epochs(train, test, span, hooks, verbose)

    def evaluate(
        self,
        x: Data = None,
        y: Arrays = None,
        n_steps: int | None = None,
        stateful: bool = False,
        *,
        sample_weight: Arrays = None,
        steps: int | None = None,
        callbacks: Callbacks = None,
        verbose: int | str = "auto",
        return_dict: bool = True,
        **unused: object,
    ) -> Logs:
        """The losses and metrics, by name, whatever ``return_dict`` says."""
        method, model = "Simulator.evaluate", self.keras_model
        step = MinibatchStep(
            model, "evaluate", self._begin("evaluate", stateful, unused)
        )
        steps = count_or_none(steps, f"{method}.steps")
        data = arguments.read(self.simulation, method, x, y, sample_weight, n_steps)
        hooks = around_swaps(callbacks_for(callbacks, self.chief), model.optimizer)
        with self._workspace.scope(), self._pass(step, data, steps, hooks) as test:
            self._workspace.agree(minibatches=test.feed.length or 0)
            return evaluate(test, events_for(test, hooks, verbose))

    def predict(
        self,
        x: Data = None,
        n_steps: int | None = None,
        stateful: bool = False,
        *,
        steps: int | None = None,
        **options: Any,
    ) -> dict[nengo.Probe, np.ndarray]:
        """Every probe's values for every example."""
        steps = count_or_none(steps, "Simulator.predict.steps")
        data = arguments.read(self.simulation, "Simulator.predict", x, n_steps=n_steps)
        return self._predict(data, steps, stateful, **options)

    def predict_on_batch(
        self,
        x: Arrays = None,
        n_steps: int | None = None,
        stateful: bool = False,
        **options: Any,
    ) -> dict[nengo.Probe, np.ndarray]:
        """``predict`` for at most one minibatch, with no progress bar."""
        method, size = "Simulator.predict_on_batch", self.simulation.minibatch_size
        data = arguments.read(self.simulation, method, x, n_steps=n_steps)
        if not isinstance(data, Examples) or data.count > size:
            got = f"{data.count} examples" if isinstance(data, Examples) else "a stream"
            raise ValidationError(
                f"expected one minibatch of at most {size}, got {got}. Use predict.",
                attr=f"{method}.x",
            )
        return self._predict(data, None, stateful, **{"verbose": 0, **options})

    def _predict(
        self,
        data: Examples | sources.Source,
        steps: int | None,
        stateful: bool,
        /,
        callbacks: Callbacks = None,
        verbose: int | str = "auto",
        **unused: object,
    ) -> dict[nengo.Probe, np.ndarray]:
        model, total = self.keras_model, getattr(data, "count", None)
        step = MinibatchStep(model, "predict", self._begin("predict", stateful, unused))
        hooks = callbacks_for(callbacks, self.chief)
        hooks = around_swaps(hooks, getattr(model, "optimizer", None))
        with self._workspace.scope(), self._pass(step, data, steps, hooks) as items:
            self._workspace.agree(minibatches=items.feed.length or 0)
            found = predict(items, hooks, verbose, total)
        return {
            port.owner: found[port.name] for port in self.simulation.circuit.outputs
        }

    def _begin(self, method: Method, stateful: bool, unused: dict[str, object]) -> bool:
        """Check what all calls share, and say whether this one is stateful."""
        simulation, model = self.simulation, self.keras_model
        arguments.drop_unused(unused, simulation.minibatch_size)
        arguments.check_keywords(method, unused, "n_steps", "stateful")
        if method != "predict" and (
            model.objective is None or (method == "fit" and model.optimizer is None)
        ):
            raise SimulationError(
                f"Call compile(optimizer, loss=...) before {method}()."
            )
        if stateful and not simulation.settings.stateful:
            warn(
                "stateful=True has no effect: the network has "
                "configure_settings(stateful=False)."
            )
        return bool(stateful) and simulation.settings.stateful

    @contextlib.contextmanager
    def _pass(
        self,
        step: MinibatchStep,
        data: Examples | sources.Source,
        steps: int | None,
        hooks: Sequence[keras.callbacks.Callback],
        shuffle: bool | Literal["batch"] = False,
        replay: str | None = None,
        class_weight: Mapping[int, float] | None = None,
    ) -> Iterator[DataPass]:
        """``replay``, the argument that does without it, keeps a generator's items."""
        simulation = self.simulation
        advisor = advice.Advisor(simulation, step, hooks, self._watch)
        if isinstance(data, Examples):
            advisor.check_all(data)  # before anything changes
            data = sources.from_arrays(
                data, simulation.minibatch_size, shuffle == "batch"
            )
        if class_weight is not None:
            data = arguments.by_class(data, class_weight)
        with contextlib.ExitStack() as stack:
            if replay and not data.restarts:
                kept = Replay(iter(data.start(None)), simulation.circuit.inputs, replay)
                stack.callback(kept.close)
                data = sources.Source(lambda _: kept, None)
            seed = simulation.seed if shuffle else None
            feed = sources.Feed(data, steps, step.trains, seed)
            stack.callback(feed.close)
            yield DataPass(self._workspace, step, feed, advisor)
        simulation.follow_code()  # What the last callback changed has not been missed.

    def check_gradients(
        self,
        inputs: Arrays = None,
        outputs: nengo.Probe | str | Sequence[nengo.Probe | str] | None = None,
        atol: float = 1e-5,
        rtol: float = 1e-3,
    ) -> dict[nengo.Probe, Jacobians]:
        """Compare gradients with finite differences."""
        advice.require_trainable(self.simulation, None)
        workspace = self._workspace
        with workspace.scope(), workspace.leaving_no_trace():
            return check_gradients(
                self.simulation, workspace.replicas, inputs, outputs, atol, rtol
            )

    def gradient_norm(self, parameter: Parameter) -> float | None:
        """The norm of a parameter's last gradient, if it has had one."""
        if (slot := self.simulation.plan.slots.get(parameter)) is None:
            return None
        bank, variables = (
            self.simulation.graph.banks[slot.bank],
            self.keras_model.trainable_variables,
        )
        for variable, squares in zip(variables, self._workspace.squares, strict=False):
            if variable is bank:
                return float(np.sqrt(squares[slot.index]))
        return None
