"""
What a fit needs, besides weights and optimizer state, to go on as if never stopped.

It is stored among the model's own variables in the weights file that
``BackupAndRestore`` writes, so that it is replaced together with the weights.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

import keras
import numpy as np
from nengo.exceptions import SimulationError

from nengo_dl.hosts import position
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training.keras_internals import take_restored_epoch
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.optimizers import minibatches_seen
from nengo_dl.training.sources import Feed

VERSION = 1
_COUNTS = ("version", "epoch", "minibatch", "clock", "began", "step", "noise")


class Progress:
    """How far a fit has come: ``minibatch`` counts those done in ``epoch``."""

    def __init__(self, simulation: Simulation, feed: Feed, epoch: int) -> None:
        self.simulation, self.feed = simulation, feed
        self.epoch, self.minibatch = epoch, 0
        self._restored: dict[str, np.ndarray] = {}

    @contextlib.contextmanager
    def in_backups(
        self, model: SimulatorModel, callbacks: Sequence[keras.callbacks.Callback]
    ) -> Iterator[None]:
        """Within this, the model's files hold the progress, if backups are made."""
        before = model.passenger
        if any(isinstance(c, keras.callbacks.BackupAndRestore) for c in callbacks):
            model.passenger = self
        try:
            yield
        finally:
            model.passenger = before

    def save(self) -> dict[str, np.ndarray]:
        """The arrays for a file."""
        simulation, feed = self.simulation, self.feed
        counts = [VERSION, self.epoch, self.minibatch, feed.clock, feed.began]
        counts += [simulation.store.step, int(simulation.graph.noise_calls.numpy())]
        parts: dict[str, Mapping[str, int | np.ndarray]] = {
            "count": dict(zip(_COUNTS, counts, strict=True)),
            "state": simulation.store.get_named_state(),
            "hosts": position.to_arrays(simulation.hosts.position()),
        }
        return {
            f"progress {part} {quote(name, safe='')}": np.asarray(value)
            for part, arrays in parts.items()
            for name, value in arrays.items()
        }

    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Keep what `save` gave until `resume`, when the weights have been loaded."""
        self._restored = dict(arrays)

    def _part(self, part: str) -> dict[str, np.ndarray]:
        stem = f"progress {part} "
        return {
            unquote(key.removeprefix(stem)): value
            for key, value in self._restored.items()
            if key.startswith(stem)
        }

    def resume(self, model: SimulatorModel) -> None:
        """Go on from the backup that has been loaded, or else from the optimizer."""
        simulation, feed, noise = self.simulation, self.feed, model.graph.noise_calls
        epoch = take_restored_epoch(model)
        if not (counts := {k: int(v) for k, v in self._part("count").items()}):
            self.epoch = epoch or self.epoch
            feed.clock = minibatches_seen(model.optimizer)
            noise.assign(max(feed.clock, int(noise.numpy())))
            return
        if counts["version"] > VERSION:
            raise SimulationError(
                f"The backup has format {counts['version']}, and this version of "
                f"nengo_dl reads up to {VERSION}. Upgrade it, or use another folder."
            )
        self.epoch, self.minibatch = counts["epoch"], counts["minibatch"]
        if self.minibatch == feed.length:
            self.epoch, self.minibatch = self.epoch + 1, 0
        if feed.cycle or self.minibatch:
            feed.seek(counts["began"], counts["clock"])
        feed.clock = counts["clock"]
        simulation.store.set_named_state(self._part("state"))
        simulation.store.step = counts["step"]
        simulation.hosts.seek(position.from_arrays(self._part("hosts")))
        noise.assign(counts["noise"])
