"""The methods of a simulator that go through its Keras model."""

import contextlib
import warnings
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl.backends import replicas
from nengo_dl.training import advice, arguments, gradient_check, loop, predict, sources
from nengo_dl.training.examples import Examples, Filler, by_name
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.steps import Step


class Trainer:
    """Holds a simulation's Keras model, its replicas and its compiled steps."""

    def __init__(self, simulation: Any) -> None:
        self.simulation = simulation
        self.replicas = replicas.current(simulation.minibatch_size, simulation.device)
        self.keras_model = model = SimulatorModel.around(simulation.graph)
        model.chief, model.replicated = self.replicas.chief, self.replicas.mirrored
        self.replicas.check(model)
        nodes = (port.owner for port in simulation.circuit.inputs)
        self.node_inputs = dict(zip(nodes, model.inputs, strict=False))
        self._programs: dict[Step, tuple[Any, replicas.Program]] = {}
        self._training: loop.Driver | None = None

    @property
    def chief(self) -> bool:
        """Whether this process writes files: false on the other workers of a cluster."""
        return self.replicas.chief

    def compile(self, *args: Any, **options: Any) -> None:
        """Set the optimizer, losses and metrics. See ``Simulator.compile``."""
        probes, model = self.simulation.circuit.outputs, self.keras_model
        if not probes:
            raise SimulationError(
                f"{self.simulation.network} has no probes, so there is nothing for a "
                "loss or metric to measure. Add a nengo.Probe."
            )
        names = ("optimizer", "loss", "loss_weights", "metrics", "weighted_metrics")
        options.update(zip(names, args[: len(names)], strict=False))
        for name in names[1:]:
            if isinstance(given := options.get(name), Mapping):
                options[name] = by_name(given, probes, f"Simulator.compile.{name}")
        if options.pop("steps_per_execution", 1) not in (1, None):
            warnings.warn(
                "steps_per_execution has no effect in a simulator.", stacklevel=3
            )
        with self._scope():
            model.compile(**options)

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
        callbacks: Any = None,
        **options: Any,
    ) -> Any:
        """Train, and return Keras' ``History``. See ``Simulator.fit``."""
        simulation, model = self.simulation, self.keras_model
        advice.require_trainable(simulation, model)
        steps = arguments.step_limit(steps_per_epoch, "Simulator.fit.steps_per_epoch")
        checks = arguments.step_limit(
            validation_steps, "Simulator.fit.validation_steps"
        )
        data = arguments.read(
            simulation, "Simulator.fit", x, y, sample_weight, n_steps, class_weight
        )
        held = None
        if validation_data is not None:
            held = arguments.read_validation(
                simulation, validation_data, checks, n_steps
            )
        elif validation_split:
            data, held = arguments.split(data, validation_split)
        callbacks = loop.callbacks_for(callbacks, self.chief)
        norms = any(
            getattr(callback, "gradients", None) is True for callback in callbacks
        )
        with self._call("fit", stateful, options) as (filler, stack):
            train = self._driver("fit", data, steps, filler, stack, shuffle == "batch")
            test, functions = None, {}
            program = self._program("fit", filler.stateful, norms)
            functions["train_function"] = program.for_keras(train.logs)
            if held is not None:
                test = self._driver("evaluate", held, checks, filler, stack)
                functions["test_function"] = self._validation(test).for_keras(test.logs)
                options["validation_data"] = (self.replicas.placeholder(),)
                options["validation_steps"] = test.feed.length
            self._training = train
            stack.enter_context(loop.installed(model, **functions))
            conductor = loop.Conductor(self, train, test, bool(shuffle))
            return model.fit(
                self.replicas.placeholder(),
                steps_per_epoch=train.feed.length,
                shuffle=False,
                callbacks=self._around(callbacks, conductor, filler),
                **options,
            )

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        *,
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = True,
        **options: Any,
    ) -> dict[str, Any]:
        """The losses and metrics, by name. See ``Simulator.evaluate``."""
        steps = arguments.step_limit(steps, "Simulator.evaluate.steps")
        data = arguments.read(
            self.simulation, "Simulator.evaluate", x, y, sample_weight, n_steps
        )
        callbacks = loop.callbacks_for(callbacks, self.chief)
        with self._call("evaluate", stateful, options) as (filler, stack):
            test = self._driver("evaluate", data, steps, filler, stack)
            self.agree(minibatches=test.feed.length or 0)
            function = self._program("evaluate", filler.stateful).for_keras(test.logs)
            stack.enter_context(
                loop.installed(self.keras_model, test_function=function)
            )
            conductor = loop.Conductor(self, None, test, False)
            return self.keras_model.evaluate(
                self.replicas.placeholder(),
                steps=test.feed.length,
                callbacks=self._around(callbacks, conductor, filler),
                return_dict=True,
                **options,
            )

    def predict(
        self,
        x: Any = None,
        n_steps: int | None = None,
        stateful: bool = False,
        *,
        steps: int | None = None,
        callbacks: Any = None,
        verbose: Any = "auto",
        **options: Any,
    ) -> dict[Any, np.ndarray]:
        """Every probe's values for every example. See ``Simulator.predict``."""
        steps = arguments.step_limit(steps, "Simulator.predict.steps")
        data = arguments.read(self.simulation, "Simulator.predict", x, n_steps=n_steps)
        callbacks = loop.callbacks_for(callbacks, self.chief)
        with self._call("predict", stateful, options) as (filler, stack):
            if options:
                raise TypeError(
                    f"predict() got unexpected arguments: {', '.join(options)}"
                )
            driver = self._driver("predict", data, steps, filler, stack)
            self.agree(minibatches=driver.feed.length or 0)
            program = self._program("predict", filler.stateful)
            total = data.count if isinstance(data, Examples) else None
            found = predict.predict(
                self.keras_model, program, driver, callbacks, verbose, total
            )
        return {
            port.owner: found[port.name] for port in self.simulation.circuit.outputs
        }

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
        return self.predict(x, n_steps, stateful, **{"verbose": 0, **options})

    def check_gradients(
        self,
        inputs: Any = None,
        outputs: Any = None,
        atol: float = 1e-5,
        rtol: float = 1e-3,
    ) -> dict[Any, dict[str, list[np.ndarray]]]:
        """Compare gradients with finite differences. See ``Simulator.check_gradients``."""
        advice.require_trainable(self.simulation, None)
        with self._scope():
            return gradient_check.check_gradients(
                self.simulation, self.replicas, inputs, outputs, atol, rtol
            )

    def gradient_norm(self, parameter: Any) -> float | None:
        """The norm of the last gradient of ``parameter``, if a callback asked for them."""
        plan = self.simulation.plan
        slot, norms = (
            plan.slots.get(parameter),
            self._training.norms if self._training else {},
        )
        if slot is None or plan.banks[slot.bank].name not in norms:
            return None
        return float(np.asarray(norms[plan.banks[slot.bank].name])[slot.index])

    def agree(self, **facts: int) -> None:
        """Refuse to go on if the workers of a cluster have drifted apart."""

        def everything() -> dict[str, int]:
            checksum = 0
            for variable in (
                *self.simulation.graph.banks,
                *self.keras_model.trainable_variables,
            ):
                checksum = zlib.crc32(variable.numpy().tobytes(), checksum)
            return {"seed": self.simulation.seed, "parameters": checksum, **facts}

        self.replicas.agree(everything)

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        self.replicas.sync(self.keras_model)
        with self.replicas.scope(), self.simulation.graph.scope():
            yield

    @contextlib.contextmanager
    def _call(
        self, kind: str, stateful: bool, options: dict[str, Any]
    ) -> Iterator[tuple[Filler, contextlib.ExitStack]]:
        """What ``fit``, ``evaluate`` and ``predict`` all begin and end with."""
        model, probes = self.keras_model, set()
        arguments.drop_batch_size(options, self.simulation.minibatch_size)
        if stateful and not self.simulation.settings.stateful:
            warnings.warn(
                "stateful=True has no effect: the network has configure_settings(stateful=False).",
                stacklevel=5,
            )
            stateful = False
        if kind != "predict":
            if model.objective is None or (kind == "fit" and model.optimizer is None):
                raise SimulationError(
                    f"Call compile(optimizer, loss=...) before {kind}()."
                )
            self.replicas.check(model)
            probes = model.objective.probes
        with self._scope(), contextlib.ExitStack() as stack:
            if kind != "predict" and model.optimizer and not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
            stack.callback(self.replicas.sync, model)
            yield Filler(self.simulation, bool(stateful), probes), stack

    def _driver(
        self,
        kind: str,
        data: Examples | sources.Source,
        steps: int | None,
        filler: Filler,
        stack: contextlib.ExitStack,
        by_batch: bool = False,
    ) -> loop.Driver:
        check = advice.Checks(self.simulation, self.keras_model, kind, filler.stateful)
        if isinstance(data, Examples):
            check(data)  # all of it, before anything changes
            data = sources.from_arrays(data, self.simulation.minibatch_size, by_batch)
        feed = sources.Feed(data, steps, cycle=kind == "fit")
        stack.callback(feed.close)
        return loop.Driver(feed, filler, check)

    def _validation(self, test: loop.Driver) -> replicas.Program:
        """The validation step, tried on its data's shapes before any training is done."""
        program = self._program("evaluate", test.filler.stateful)
        if (first := test.feed.peek()) is not None:
            test.check(first)
            program.trace(test.filler.batch(first, blank=True))
        return program

    def _program(
        self, kind: str, stateful: bool, norms: bool = False
    ) -> replicas.Program:
        model = self.keras_model
        step = Step(model, kind, stateful, norms)
        version: tuple[Any, ...] = (model.run_eagerly, model.jit_asked)
        if kind != "predict":
            version += (
                model.objective,
                model.optimizer,
                len(model.trainable_variables),
            )
        if step not in self._programs or self._programs[step][0] != version:
            self._programs[step] = version, self.replicas.program(step)
        return self._programs[step][1]

    def _around(
        self, callbacks: list[Any], conductor: Any, filler: Filler
    ) -> list[Any]:
        # A callback on every minibatch stops Keras from overlapping them with the steps.
        needed = callbacks or filler.stateful
        return [
            conductor,
            *([loop.Refresher(self, filler)] if needed else []),
            *callbacks,
        ]
