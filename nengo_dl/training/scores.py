"""One loss or one metric on one probe."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import is_finite
from nengo_dl._support.messages import warn

# For one output, for a class label, and for a one-hot target.
_BY_SHAPE = {
    "accuracy": (
        "binary_accuracy",
        "sparse_categorical_accuracy",
        "categorical_accuracy",
    ),
    "crossentropy": (
        "binary_crossentropy",
        "sparse_categorical_crossentropy",
        "categorical_crossentropy",
    ),
}
_SHORT_NAMES = {"acc": "accuracy", "ce": "crossentropy"}


def _by_shape(kind: str, y_true: Any, y_pred: Any) -> Any:
    variant = 0 if y_pred.shape[-1] == 1 else 1 if y_true.shape[-1] == 1 else 2
    return getattr(keras.metrics, _BY_SHAPE[kind][variant])(y_true, y_pred)


def _resolve(identifier: Any, lookup: Callable[[Any], Any], argument: str) -> Any:
    """The function or object that a string, class or object stands for."""
    if isinstance(identifier, str):
        kind = _SHORT_NAMES.get(identifier.lower(), identifier.lower())
        if kind in _BY_SHAPE:
            return functools.partial(_by_shape, kind)
    try:
        return lookup(identifier)
    except (ValueError, TypeError) as error:
        raise ValidationError(
            f"expected a name that Keras knows, such as 'mse', a function of (y_true, "
            f"y_pred) or a Keras object, got {identifier!r}.",
            attr=f"Simulator.compile.{argument}",
        ) from error


def _name(identifier: Any) -> str:
    if isinstance(identifier, str):
        return identifier
    source = getattr(identifier, "func", identifier)
    return getattr(source, "name", getattr(source, "__name__", type(source).__name__))


def _has_terms(function: Any) -> bool:
    """Whether it is one of our losses that is the mean of its ``terms``."""
    ours = getattr(function, "__module__", None) == "nengo_dl.losses"
    return ours and hasattr(function, "terms")


def _is_stock(function: Any) -> bool:
    """Whether it is Keras' or ours, and so compares each step with its target."""
    source = getattr(function, "func", function)
    module = getattr(source, "__module__", None) or ""
    return module.startswith("keras.") or source is _by_shape or _has_terms(source)


def _aligned(values: Any, weight: Any) -> tuple[Any, Any]:
    """Both, at one shape. They agree from the left, since the batch comes first."""
    rank = max(len(values.shape), len(weight.shape))
    values, weight = (
        x[(..., *[None] * (rank - len(x.shape)))] for x in (values, weight)
    )
    return values * ops.ones_like(weight), weight * ops.ones_like(values)


def share_of(rows: slice, count: int) -> float:
    """The part of ``count`` examples that ``rows`` are."""
    return 1.0 if rows.stop is None else (rows.stop - rows.start) / count


class Score:
    """A comparison of a probe's output with its target."""

    #: The Keras metric that holds the running result.
    tracker: Any

    def __init__(self, probe: str, identifier: Any, function: Any, dtype: str) -> None:
        self.probe, self.function, self.dtype = probe, function, dtype
        self.name = _name(identifier)
        self.stock = _is_stock(function)

    def apply(self, function: Callable[..., Any], y_true: Any, y_pred: Any) -> Any:
        """``function(y_true, y_pred)``, or an error that names the probe and shapes."""
        y_pred = ops.cast(y_pred, self.dtype)
        try:
            target = self._target(ops.cast(y_true, self.dtype), y_pred)
            try:
                return function(target, y_pred)
            except Exception:
                # Some functions do arithmetic on integer targets, and others index.
                if self.stock or keras.backend.is_float_dtype(y_true.dtype):
                    raise
                return function(y_true, y_pred)
        except Exception as error:
            shapes = (
                f"targets of shape {tuple(y_true.shape)} with the output of probe "
                f"{self.probe!r}, of shape {tuple(y_pred.shape)}"
            )
            cause = f"{type(error).__name__}: {error}"
            message = (
                f"{self.name} cannot compare {shapes} (minibatch, steps, ...). {cause}"
            )
            if not self.stock:
                message = (
                    f"your function {self.name} failed. {cause}\nIt was to compare "
                    f"{shapes}. It must take (y_true, y_pred), use tensor operations, "
                    "and allow for a last minibatch that is short."
                )
            raise ValidationError(message, attr="y") from error

    def _target(self, y_true: Any, y_pred: Any) -> Any:
        if not self.stock or len(y_true.shape) != len(y_pred.shape):
            return y_true
        if y_pred.shape[-1] == 1 < y_true.shape[-1]:
            raise ValueError("The targets have more dimensions than the probe.")
        if y_true.shape[1] == 1:  # one label for all steps
            return ops.repeat(y_true, ops.shape(y_pred)[1], axis=1)
        return y_true

    def values(self, y_true: Any, y_pred: Any) -> Any:
        """The function's result, before any mean or sum that Keras would take."""
        function = self.function
        if type(function).__call__ is keras.losses.Loss.__call__:
            # Its own reduction would work in its own dtype, and on one replica's rows.
            function = function.call
        if (result := self.apply(function, y_true, y_pred)) is None:
            raise ValidationError(
                f"{self.name} on probe {self.probe!r} must return a tensor, got None.",
                attr="Simulator.compile",
            )
        return ops.cast(result, self.dtype)

    def check_labels(self, targets: np.ndarray, classes: int) -> None:
        """Refuse labels that name no class, which compiled code turns into NaN."""
        name = _name(self.function).lower()
        if not (self.stock and name.startswith("sparse_categorical_crossentropy")):
            return
        config: Any = getattr(self.function, "get_config", dict)()
        outside = (targets < 0) | (targets >= classes)
        wrong = targets[outside & (targets != config.get("ignore_class"))]
        if wrong.size and targets.shape[-1] == 1:
            raise ValidationError(
                f"class labels for probe {self.probe!r} must be from 0 to "
                f"{classes - 1}, got {wrong[0]}.",
                attr="y",
            )


class ProbeLoss(Score):
    """A loss on one probe, with its weight in the total and its running mean."""

    def __init__(self, probe: str, identifier: Any, weight: float, dtype: str) -> None:
        function = _resolve(identifier, keras.losses.get, "loss")
        super().__init__(probe, identifier, function, dtype)
        self.takes_nan = _has_terms(function)
        if self.takes_nan:
            self.function = function.terms
        self.weight = weight
        self.reduction = getattr(function, "reduction", "mean")
        self.tracker = keras.metrics.Mean(name="probe_loss", dtype=dtype)

    def warn_of_misfit(self, targets: np.ndarray, shape: tuple[int, ...]) -> None:
        """Warn of targets that Keras' losses take for outputs of ``shape``, in vain."""
        if not self.stock:
            return
        by_shape = getattr(self.function, "func", None) is _by_shape
        by_label = by_shape or "sparse" in _name(self.function).lower()
        if targets.shape[1] > shape[0] == 1:
            problem = "so its one step is compared with each of them. Use y[:, -1:]"
        elif targets.shape[-1] == 1 < shape[-1] and not by_label:
            problem = (
                f"so {self.name} compares every dimension with one number. Give a "
                "target for each, or for class labels a sparse loss"
            )
        elif not (self.takes_nan or is_finite(targets)):
            problem = (
                f"and they hold NaN or infinity, so {self.name} is not finite. To skip "
                "such values, use nengo_dl.losses.nan_mse"
            )
        else:
            return
        warn(
            f"Probe {self.probe!r} gives {shape} for each example and its targets have "
            f"{targets.shape[1:]}, {problem}."
        )

    def part(self, y_true: Any, y_pred: Any, weight: Any, rows: slice) -> Any:
        """
        What ``rows`` add to the minibatch's loss. The parts sum to the loss.

        ``y_true`` and the sample ``weight`` are the whole minibatch's, and ``y_pred``
        has only those rows.
        """
        values = self.values(y_true[rows], y_pred)
        share = share_of(rows, y_true.shape[0])
        if weight is not None:
            if len(values.shape) == 0:
                warn(
                    f"The loss {self.name} on probe {self.probe!r} gives one number "
                    "per minibatch, so sample weights scale it by their mean. Return "
                    "one value per example to weight each."
                )
            values, spread = self.apply(
                lambda *_: _aligned(values, weight[rows]), weight, y_pred
            )
            values = values * spread
            if self.reduction == "mean_with_sample_weight":
                share = ops.divide_no_nan(ops.cast(share, self.dtype), ops.mean(weight))
        return ops.sum(values) if self.reduction == "sum" else ops.mean(values) * share


class ProbeMetric(Score):
    """A metric on one probe. If ``copy``, a ``Metric`` object is not used itself."""

    def __init__(
        self, probe: str, identifier: Any, weighted: bool, dtype: str, copy: bool
    ) -> None:
        function = _resolve(identifier, keras.metrics.get, "metrics")
        named = function if isinstance(identifier, type) else identifier
        super().__init__(probe, named, function, dtype)
        self.weighted = weighted
        if not isinstance(function, keras.metrics.Metric):
            self.tracker = keras.metrics.Mean(name="probe_metric", dtype=dtype)
        elif copy:
            self.tracker = self.function = function.from_config(function.get_config())
        else:
            self.tracker = function

    def update(self, y_true: Any, y_pred: Any, weight: Any) -> None:
        """Count these examples."""
        weight = weight if self.weighted else None
        if self.tracker is self.function:
            self.apply(functools.partial(self._update_object, weight), y_true, y_pred)
            return
        values = self.values(y_true, y_pred)
        if weight is None:
            weight = ops.ones(ops.shape(y_true)[:1], self.dtype)
        values, weight = _aligned(values, weight)
        self.tracker.update_state(ops.ravel(values), ops.ravel(weight))

    def _update_object(self, weight: Any, y_true: Any, y_pred: Any) -> None:
        if weight is not None:
            weight = _aligned(y_pred[:, :, 0], weight)[1]
        self.tracker.update_state(y_true, y_pred, sample_weight=weight)
