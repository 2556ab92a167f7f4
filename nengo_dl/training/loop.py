"""
Joins our minibatches and compiled steps to Keras' own ``fit`` and ``evaluate`` loops.

Keras counts the steps and calls the callbacks, but the data does not pass through it.
Its adapters read ahead on another thread, which would call input nodes out of turn,
disguise the errors of bad data, and copy whole arrays.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.messages import warn
from nengo_dl.training.batches import Filler
from nengo_dl.training.examples import Examples
from nengo_dl.training.sources import Feed


class Driver:
    """Takes each minibatch from a feed, checks it, and runs it."""

    def __init__(
        self, feed: Feed, filler: Filler, check: Callable[[Examples], None]
    ) -> None:
        self.feed, self.filler, self.check = feed, filler, check
        self.norms: dict[str, Any] = {}

    def run(self, program: Callable[[Any], Any]) -> Any:
        """The report of the next minibatch. Raises ``StopIteration`` at the end."""
        examples = next(self.feed)
        self.check(examples)
        hosts = self.filler.simulation.hosts
        try:
            with hosts.reraising():
                return program(self.filler.batch(examples))
        finally:
            hosts.live = frozenset()

    def logs(self, program: Callable[[Any], Any]) -> Any:
        """The running results after the next minibatch."""
        logs, self.norms = self.run(program)
        return logs


@contextlib.contextmanager
def installed(owner: Any, **values: Any) -> Iterator[None]:
    """Set these attributes for a while. A callback may do so again, inside."""
    before = {name: getattr(owner, name) for name in values}
    try:
        for name, value in values.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


class Conductor(keras.callbacks.Callback):
    """Tells the feeds when Keras begins an epoch or a validation."""

    def __init__(
        self, runner: Any, train: Driver | None, test: Driver | None, shuffle: bool
    ) -> None:
        super().__init__()
        self.runner, self.train, self.test = runner, train, test
        self.shuffle, self.agreed = shuffle, False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        assert self.train is not None
        # Order and noise follow from the optimizer's count of steps, which a backup
        # restores: a resumed run repeats the one that was interrupted.
        done = int(keras.ops.convert_to_numpy(self.model.optimizer.iterations))
        self.model.graph.noise_calls.assign(done)
        if not self.agreed:
            self.runner.agree(epoch=epoch, minibatches=self.train.feed.length or 0)
            self.agreed = True
        seed = [self.runner.simulation.seed % 2**32, done]
        self.train.feed.begin(np.random.default_rng(seed) if self.shuffle else None)
        if self.train.feed.peek() is None:
            raise ValidationError("there is no data to train on.", "Simulator.fit.x")

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        assert self.train is not None
        feed, left = self.train.feed, self.params["epochs"] - epoch - 1
        if left and not feed.source.restarts and feed.peek() is None:
            self.model.stop_training = True
            warn(
                f"The generator has run out, with {left} epoch(s) to go. Make it "
                "endless and give steps_per_epoch, or use a keras.utils.PyDataset."
            )

    def on_test_begin(self, logs: Any = None) -> None:
        assert self.test is not None
        if self.train is not None:
            self.test.feed.begin()
        if self.test.feed.peek() is None:
            raise ValidationError(
                "there is no data to evaluate. A generator can be used only once.", "x"
            )


class Refresher(keras.callbacks.Callback):
    """Keeps the variables and the clock current around each minibatch."""

    def __init__(self, runner: Any, filler: Filler) -> None:
        super().__init__()
        self.runner, self.filler = runner, filler

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.filler.follow_clock()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.runner.replicas.sync(self.model)

    on_test_batch_begin, on_test_batch_end = on_train_batch_begin, on_train_batch_end
