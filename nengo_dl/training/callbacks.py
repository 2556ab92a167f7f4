"""Fitting the user's Keras callbacks to results by probe, and to a cluster."""

import copy
import re
import sys
from collections.abc import Sequence

import keras
from nengo.exceptions import ValidationError

from nengo_dl.training.arguments import Callbacks
from nengo_dl.training.objective import Objective

# Which way a metric improves, by the name of its class or else by its own.
_MODES = {
    "min": re.compile(
        r"(?i)error|loss|crossentropy|hinge|divergence|poisson|log_?cosh|huber|false"
        r"|(^|_)(mae|mape|r?mse|msle|kld)($|_)"
    ),
    "max": re.compile(
        r"(?i)accuracy|precision|recall|sensitivity|specificity|similarity|correlation"
        r"|true_?(pos|neg)|io_?u$|(^|_)(acc|auc|f1|fbeta|fmeasure|r2)($|_|score)"
    ),
}
_WRITERS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.ModelCheckpoint,
    keras.callbacks.TensorBoard,
)


def callbacks_for(given: Callbacks, chief: bool) -> list[keras.callbacks.Callback]:
    """The user's callbacks. On all workers but the chief, they write no files."""
    if isinstance(given, keras.callbacks.CallbackList):
        given = given.callbacks
    callbacks = keras.tree.flatten(given) if given else []
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise ValidationError(
                f"expected instances of keras.callbacks.Callback, got {callback!r}.",
                attr="callbacks",
            )
    if chief:
        return callbacks
    return [_reader(c) for c in callbacks if not isinstance(c, _WRITERS)]


def _reader(callback: keras.callbacks.Callback) -> keras.callbacks.Callback:
    if isinstance(callback, keras.callbacks.BackupAndRestore):
        callback = copy.copy(callback)
        callback.save_freq, callback.delete_checkpoint = sys.maxsize, False
    return callback


def _mode(*names: str) -> str:
    """Where no name tells, ``"auto"`` makes Keras ask the user for a mode."""
    found = (mode for n in names for mode, known in _MODES.items() if known.search(n))
    return next(found, "auto")


def training_key(key: str) -> str:
    """A result's name in ``fit``, where only validation's may begin with ``val_``."""
    return f"train_{key}" if key.startswith("val_") else key


def set_directions(
    callbacks: Sequence[keras.callbacks.Callback], objective: Objective
) -> None:
    """Tell callbacks that monitor a probe's result which way is better: Keras can't."""
    modes = {f"{name}_loss": "min" for name in objective.losses}
    for key, metric in objective.metrics.items():
        modes[key] = _mode(type(metric.tracker).__name__, metric.name)
    modes = {n: m for k, m in modes.items() for n in (training_key(k), f"val_{k}")}
    for callback in callbacks:
        monitor = getattr(callback, "monitor", None)
        if getattr(callback, "mode", None) == "auto" and isinstance(monitor, str):
            callback.mode = modes.get(monitor, "auto")
