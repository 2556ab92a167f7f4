"""One call of ``fit``, ``evaluate`` or ``predict``, from its checked data on."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from nengo.exceptions import SimulationError

from nengo_dl._support.messages import warn
from nengo_dl.training import advice, arguments, callbacks, loop, predict, sources
from nengo_dl.training.batches import Filler
from nengo_dl.training.examples import Examples
from nengo_dl.training.runner import Runner
from nengo_dl.training.steps import Step

Data = Examples | sources.Source


class Call(ExitStack):
    """Used as a context, whose end releases the data and restores the model."""

    def __init__(
        self, runner: Runner, kind: str, stateful: bool, options: dict[str, Any]
    ) -> None:
        super().__init__()
        self.runner, self.model, self.options = runner, runner.model, options
        self.simulation = simulation = runner.simulation
        arguments.drop_unused(options, simulation.minibatch_size)
        arguments.check_keywords(kind, options, "n_steps", "stateful")
        self.callbacks = callbacks.callbacks_for(
            options.pop("callbacks", None), runner.replicas.chief
        )
        if stateful and not simulation.settings.stateful:
            warn(
                "stateful=True has no effect: the network has "
                "configure_settings(stateful=False)."
            )
        self.stateful = bool(stateful) and simulation.settings.stateful
        objective = self.model.objective
        if kind != "predict" and (
            objective is None or (kind == "fit" and self.model.optimizer is None)
        ):
            raise SimulationError(f"Call compile(optimizer, loss=...) before {kind}().")
        runner.replicas.sync(self.model)  # a callback may have made this call
        probes = objective.probes if objective else set()
        self.filler = Filler(simulation, self.stateful, probes)

    def __enter__(self) -> "Call":
        self.enter_context(self.runner.scope())
        self.callback(self.runner.replicas.sync, self.model)
        return self

    def fit(
        self,
        data: Data,
        steps: int | None,
        shuffle: Any,
        held: Data | None,
        checks: Any,
    ) -> Any:
        """Train on ``data``, and validate on ``checks`` minibatches of ``held``."""
        placeholder, test = self.runner.replicas.placeholder, None
        assert self.model.objective is not None
        callbacks.set_directions(self.callbacks, self.model.objective)
        norms = any(getattr(c, "gradients", None) is True for c in self.callbacks)
        train = self._driver("fit", data, steps, by_batch=shuffle == "batch")
        self._install(
            "train_function", Step(self.model, "fit", self.stateful, norms), train
        )
        if held is not None:
            test = self._driver("evaluate", held, checks)
            program = self._install("test_function", self._step("evaluate"), test)
            if (first := test.feed.peek()) is not None:
                test.check(first)  # find its faults now, and not after an epoch
                program.trace(self.filler.batch(first, blank=True))
            self.options["validation_data"] = (placeholder(),)
            self.options["validation_steps"] = test.feed.length
        self.enter_context(loop.installed(self.runner, training=train))
        return self.model.fit(
            placeholder(),
            steps_per_epoch=train.feed.length,
            shuffle=False,
            callbacks=self._around(
                loop.Conductor(self.runner, train, test, bool(shuffle))
            ),
            **self.options,
        )

    def evaluate(self, data: Data, steps: int | None) -> dict[str, Any]:
        """The losses and metrics on ``steps`` minibatches of ``data``."""
        test = self._driver("evaluate", data, steps)
        self.runner.agree(minibatches=test.feed.length or 0)
        self._install("test_function", self._step("evaluate"), test)
        return self.model.evaluate(
            self.runner.replicas.placeholder(),
            steps=test.feed.length,
            callbacks=self._around(loop.Conductor(self.runner, None, test, False)),
            **{**self.options, "return_dict": True},
        )

    def predict(self, data: Data, steps: int | None) -> dict[Any, np.ndarray]:
        """Each probe's values on ``steps`` minibatches of ``data``."""
        verbose = self.options.pop("verbose", "auto")
        driver = self._driver("predict", data, steps)
        self.runner.agree(minibatches=driver.feed.length or 0)
        program = self.runner.program(self._step("predict"))
        total = data.count if isinstance(data, Examples) else None
        found = predict.predict(
            self.model, program, driver, self.callbacks, verbose, total
        )
        return {
            port.owner: found[port.name] for port in self.simulation.circuit.outputs
        }

    def _step(self, kind: str) -> Step:
        return Step(self.model, kind, self.stateful)

    def _driver(
        self, kind: str, data: Data, steps: int | None, by_batch: bool = False
    ) -> loop.Driver:
        check = advice.Checks(
            self.simulation, self.model, kind, self.stateful, self.callbacks
        )
        if isinstance(data, Examples):
            check(data)  # all of it, before anything changes
            data = sources.from_arrays(data, self.simulation.minibatch_size, by_batch)
        feed = sources.Feed(data, steps, cycle=kind == "fit")
        self.callback(feed.close)
        return loop.Driver(feed, self.filler, check)

    def _install(self, name: str, step: Step, driver: loop.Driver) -> Any:
        program = self.runner.program(step)
        self.enter_context(
            loop.installed(self.model, **{name: program.for_keras(driver.logs)})
        )
        return program

    def _around(self, conductor: loop.Conductor) -> list[Any]:
        # A hook on every minibatch keeps Keras from overlapping its logs with steps.
        if not self.callbacks and not self.stateful:
            return [conductor]
        return [conductor, loop.Refresher(self.runner, self.filler), *self.callbacks]
