"""Keras callbacks that know about Nengo objects and the simulator's state."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import nengo
import numpy as np
from nengo.ensemble import Neurons
from nengo.exceptions import ValidationError

from nengo_dl._support.extras import require
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.names import distinct_names
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.simulator import Simulator

__all__ = ["IsolateState", "NengoSummaries", "TensorBoard"]


def _inside(sim: Simulator) -> Simulation:
    return sim._opened("use a callback")


def _summary_tools() -> tuple[type, type]:
    """TensorBoard's writer of event files, and its class of events."""
    writers = require("tensorboard.summary.writer.event_file_writer", "tensorboard")
    events = require("tensorboard.compat.proto.event_pb2", "tensorboard")
    return writers.EventFileWriter, events.Event


class NengoSummaries(keras.callbacks.Callback):
    """
    After each epoch, writes TensorBoard histograms of Nengo objects' parameters.

    Parameters
    ----------
    log_dir
        The folder to write to.
    sim
        The simulator that is being trained.
    objects
        Ensembles (for their encoders), ``ens.neurons`` (biases) and connections
        (weights).
    gradients
        If True, also writes ``<name>_gradient_norm`` for each that is trainable: the
        norm of its gradient before clipping, averaged over the epoch's minibatches.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        sim: Simulator,
        objects: Iterable[nengo.Ensemble | Neurons | nengo.Connection],
        gradients: bool = False,
    ) -> None:
        super().__init__()
        _summary_tools()
        self.log_dir, self.sim = os.fspath(log_dir), sim
        self.gradients = bool(gradients)
        found = [_describe(_inside(sim), obj) for obj in objects]
        tags = distinct_names([title for title, _ in found], fold=str)
        self.summaries = {tag: p for tag, (_, p) in zip(tags, found, strict=True)}
        self._norms: dict[str, list[float]] = {}
        self._writer: Any = None

    def on_train_batch_end(
        self, batch: int, logs: Mapping[str, object] | None = None
    ) -> None:
        """Note the gradients' norms."""
        trainer = _inside(self.sim).trainer
        for name, parameter in self.summaries.items() if self.gradients else ():
            if trainer and (norm := trainer.gradient_norm(parameter)) is not None:
                self._norms.setdefault(name, []).append(norm)

    def on_epoch_end(
        self, epoch: int, logs: Mapping[str, object] | None = None
    ) -> None:
        """Write the summaries."""
        simulation, norms, self._norms = _inside(self.sim), self._norms, {}
        if simulation.trainer and not simulation.trainer.chief:
            return
        writer_class, event_class = _summary_tools()
        event = event_class(step=epoch, wall_time=time.time())
        for name, parameter in self.summaries.items():
            values = simulation.store.get(parameter)
            _fill_histogram(event.summary.value.add(tag=name).histo, values)
        for name, found in norms.items():
            event.summary.value.add(
                tag=f"{name}_gradient_norm", simple_value=np.mean(found)
            )
        self._writer = self._writer or writer_class(self.log_dir)
        self._writer.add_event(event)
        self._writer.flush()

    def on_train_end(self, logs: Mapping[str, object] | None = None) -> None:
        """Close the file."""
        if self._writer is not None:
            self._writer.close()
        self._writer = None


def _describe(simulation: Simulation, obj: object) -> tuple[str, Parameter]:
    """The title of the object's summary, and its parameter."""
    kinds = {
        nengo.Ensemble: ("Ensemble", "encoders", "scaled_encoders"),
        Neurons: ("Ensemble.neurons", "bias", "bias"),
        nengo.Connection: ("Connection", "weights", "weights"),
    }
    for cls, (kind, shown, attribute) in kinds.items():
        if isinstance(obj, cls):
            owner = getattr(obj, "ensemble", obj)
            if parameter := simulation.parameter(owner, attribute):
                return f"{kind}_{owner.label}_{shown}", parameter
    raise ValidationError(
        "expected an ensemble, ens.neurons or a connection with weights, from the "
        f"simulated network, got {obj}.",
        attr="NengoSummaries.objects",
    )


def _fill_histogram(histogram: Any, values: np.ndarray) -> None:
    values = values[np.isfinite(values)].astype(float)
    counts, edges = np.histogram(values, bins=30)
    histogram.min, histogram.max, histogram.num = edges[0], edges[-1], values.size
    histogram.sum, histogram.sum_squares = values.sum(), np.square(values).sum()
    histogram.bucket_limit.extend(edges[1:])
    histogram.bucket.extend(counts)


class TensorBoard(keras.callbacks.TensorBoard):
    """Keras' callback of this name, whose ``profile_batch`` also covers ``predict``."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        _summary_tools()
        super().__init__(*args, **kwargs)

    def on_predict_begin(self, logs: Mapping[str, object] | None = None) -> None:
        """As in training."""
        self.on_train_begin(logs)

    def on_predict_batch_begin(
        self, batch: int, logs: Mapping[str, object] | None = None
    ) -> None:
        """As in training."""
        self.on_train_batch_begin(batch, logs)

    def on_predict_batch_end(
        self, batch: int, logs: Mapping[str, object] | None = None
    ) -> None:
        """As in training, but outputs are not logged."""
        self.on_train_batch_end(batch, {})

    def on_predict_end(self, logs: Mapping[str, object] | None = None) -> None:
        """As in training."""
        self.on_train_end(logs)


class IsolateState(keras.callbacks.Callback):
    """
    Returns the simulator to its present state and time after every minibatch.

    This is what ``stateful=False`` does, for loops in which that cannot be said.
    Weights that are learned online are kept.
    """

    def __init__(self, sim: Simulator) -> None:
        super().__init__()
        self.sim, simulation = sim, _inside(sim)
        learned = {span.buffer.name for span in simulation.plan.learned.values()}
        state = simulation.store.get_state()
        self._state = {k: np.array(v) for k, v in state.items() if k not in learned}
        self._step = simulation.store.step

    def reset(self) -> None:
        """Restore the state."""
        store = _inside(self.sim).store
        store.set_state(self._state)
        store.step = self._step

    def on_train_batch_end(
        self, batch: int, logs: Mapping[str, object] | None = None
    ) -> None:
        """Restore the state."""
        self.reset()

    on_test_batch_end = on_predict_batch_end = on_train_batch_end
