"""One loss or one metric on one probe."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl._support.messages import warn
from nengo_dl.engines.graph.backends import Tensor

Comparison = Callable[[Tensor, Tensor], Tensor]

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
# How backends complain of a number's type, as when a float is used as an index.
_ABOUT_TYPES = re.compile(r"(?i)\bu?int(\d+|eger)?\b|d(ata)?[ _]?type")
_SHORT_NAMES = {"acc": "accuracy", "ce": "crossentropy"}


def _by_shape(kind: str, y_true: Tensor, y_pred: Tensor) -> Tensor:
    variant = 0 if y_pred.shape[-1] == 1 else 1 if y_true.shape[-1] == 1 else 2
    return getattr(keras.metrics, _BY_SHAPE[kind][variant])(y_true, y_pred)


def _resolve(identifier: object, lookup: Callable[[Any], Any], argument: str) -> Any:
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


def _name(identifier: object) -> str:
    if isinstance(identifier, str):
        return identifier
    source = getattr(identifier, "func", identifier)
    return getattr(source, "name", getattr(source, "__name__", type(source).__name__))


def _is_ours(function: object) -> bool:
    return getattr(function, "__module__", None) == "nengo_dl.losses"


def _has_terms(function: object) -> bool:
    """Whether it is one of our losses that is the mean of its ``terms``."""
    return _is_ours(function) and hasattr(function, "terms")


def _pools(function: object) -> bool:
    """Whether it is one of ours that has a value per example, and takes a mask."""
    return _is_ours(function) and hasattr(function, "mask_and_weight")


def _is_stock(function: Any) -> bool:
    """Whether it is Keras' or ours, so that we know how it treats its targets."""
    source = getattr(function, "func", function)
    module = getattr(source, "__module__", None) or ""
    return (
        module.startswith("keras.")
        or source is _by_shape
        or _has_terms(source)
        or _pools(source)
    )


def _aligned(values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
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
    tracker: keras.metrics.Metric

    def __init__(
        self, probe: str, identifier: object, function: Any, dtype: str
    ) -> None:
        self.probe, self.function, self.dtype = probe, function, dtype
        self.name = _name(identifier)
        self.stock = _is_stock(function)
        #: Whether it gets integer targets as they are; None until it has had any.
        self.wants_integers: bool | None = False if self.stock else None

    def apply(self, function: Comparison, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """``function(y_true, y_pred)``, or an error that names the probe and shapes."""
        y_pred = ops.cast(y_pred, self.dtype)
        integers = not keras.backend.is_float_dtype(y_true.dtype)
        try:
            floats = self._target(ops.cast(y_true, self.dtype), y_pred)
            if integers and self.wants_integers is None:
                return self._first_with_integers(function, y_true, floats, y_pred)
            return function(
                y_true if integers and self.wants_integers else floats, y_pred
            )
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

    def _first_with_integers(
        self, function: Comparison, integers: Tensor, floats: Tensor, y_pred: Tensor
    ) -> Tensor:
        """
        Find out, once, whether a user's function does arithmetic on labels or indexes.

        It gets floats, as in Keras 3, unless it complains of their type.
        """
        counts = self.tracker is self.function
        try:
            # A metric must not keep what it has counted before it complains.
            with keras.StatelessScope() if counts else contextlib.nullcontext():
                result = function(floats, y_pred)
        except Exception as error:
            if not _ABOUT_TYPES.search(str(error)):
                raise
            result, self.wants_integers = function(integers, y_pred), True
            return result
        self.wants_integers = False
        return function(floats, y_pred) if counts else result

    def _weighted(self, values: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Both, at one shape, unless the weights are for steps that were pooled."""
        steps = (weight.shape[1] or 1) if len(weight.shape) > 1 else 1
        if steps > 1 and tuple(values.shape[1:2]) not in ((steps,), (None,)):
            raise ValidationError(
                f"there is a weight for each of {steps} steps, but {self.name} on "
                f"probe {self.probe!r} gives values of shape {tuple(values.shape)}, "
                "and not one for each step. Give sample_weight the shape (examples,). "
                "To leave out padding, put the mask into the targets and apply it in "
                "the function.",
                attr="sample_weight",
            )
        if len(values.shape) and values.shape[0] not in (weight.shape[0], 1, None):
            raise ValidationError(
                f"{self.name} on probe {self.probe!r} must give values for each of the "
                f"{weight.shape[0]} examples, got shape {tuple(values.shape)}.",
                attr="sample_weight",
            )
        return _aligned(values, weight)

    def _target(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if (
            not self.stock
            or _pools(self.function)
            or len(y_true.shape) != len(y_pred.shape)
        ):
            return y_true
        if y_pred.shape[-1] == 1 < y_true.shape[-1]:
            raise ValueError("The targets have more dimensions than the probe.")
        if y_true.shape[1] == 1:  # one label for all steps
            return ops.repeat(y_true, ops.shape(y_pred)[1], axis=1)
        return y_true

    def values(self, y_true: Tensor, y_pred: Tensor, mask: Tensor = None) -> Tensor:
        """The function's result, before any mean or sum that Keras would take."""
        function = self.function
        if _pools(function):
            function = functools.partial(function.masked, mask=mask)
        elif type(function).__call__ is keras.losses.Loss.__call__ or (
            isinstance(function, keras.losses.Loss) and _is_ours(function)
        ):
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
        pooled = self.stock and hasattr(self.function, "takes_labels")
        if not (
            pooled or self.stock and name.startswith("sparse_categorical_crossentropy")
        ):
            return
        if pooled and (
            (targets != targets[:, :1]).any()
            or targets.shape[-1] == 1
            and (targets % 1).any()
        ):
            raise ValidationError(
                f"{self.name} on probe {self.probe!r} takes one whole-number label for "
                "each example, got fractions, or labels that change from step to step.",
                attr="y",
            )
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

    def __init__(
        self, probe: str, identifier: object, weight: float | keras.Variable, dtype: str
    ) -> None:
        function = _resolve(identifier, keras.losses.get, "loss")
        super().__init__(probe, identifier, function, dtype)
        self.ignores_target = getattr(function, "ignores_target", False)
        self.follows_mask = getattr(function, "follows_mask", False)
        self.needs_finite = self.stock and not (
            _has_terms(function) or self.ignores_target
        )
        if _has_terms(function):
            self.function = function.terms
        self.weight = weight
        self.reduction = getattr(function, "reduction", "mean")
        self.tracker = keras.metrics.Mean(name="probe_loss", dtype=dtype)

    def warn_of_misfit(self, targets: np.ndarray, shape: tuple[int, ...]) -> None:
        """Warn of targets that Keras' losses take for outputs of ``shape``, in vain."""
        if not self.stock or _pools(self.function):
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
        else:
            return
        warn(
            f"Probe {self.probe!r} gives {shape} for each example and its targets have "
            f"{targets.shape[1:]}, {problem}."
        )

    def part(
        self, y_true: Tensor, y_pred: Tensor, weight: Tensor, rows: slice, share: Tensor
    ) -> Tensor:
        """
        What ``rows``, a ``share`` of the minibatch, add to its loss.

        ``y_true`` and the sample ``weight`` are the whole minibatch's, and ``y_pred``
        has only those rows. Either of the first two may be None.
        """
        mask = None
        if _pools(self.function):
            mask, weight = self.function.mask_and_weight(weight)
            weight = weight if weight is None else ops.cast(weight, self.dtype)
        targets = y_pred if y_true is None else y_true[rows]
        values = self.values(targets, y_pred, mask if mask is None else mask[rows])
        if weight is not None:
            single = len(values.shape) == 0
            values, spread = self._weighted(values, weight[rows])
            if single:
                warn(
                    f"The loss {self.name} on probe {self.probe!r} gives one number "
                    "per minibatch, so sample weights scale it by their mean, as in "
                    "Keras. Return one value per example to weight each."
                )
            values = values * spread
            if self.reduction == "mean_with_sample_weight":
                share = ops.divide_no_nan(ops.cast(share, self.dtype), ops.mean(weight))
        return ops.sum(values) if self.reduction == "sum" else ops.mean(values) * share


class ProbeMetric(Score):
    """A metric on one probe. If ``copy``, a ``Metric`` object is not used itself."""

    def __init__(
        self, probe: str, identifier: object, weighted: bool, dtype: str, copy: bool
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

    def update(self, y_true: Tensor, y_pred: Tensor, weight: Tensor) -> None:
        """Count these examples."""
        if _pools(self.function):  # Padding never counts, even with no weights.
            weight = (
                weight if self.weighted else self.function.mask_and_weight(weight)[0]
            )
            update = functools.partial(self.tracker.update_state, sample_weight=weight)
            self.apply(update, y_true, y_pred)
            return
        weight = weight if self.weighted else None
        if self.tracker is self.function:
            self.apply(functools.partial(self._update_object, weight), y_true, y_pred)
            return
        values = self.values(y_true, y_pred)
        if weight is None:
            values, weight = _aligned(
                values, ops.ones(ops.shape(y_true)[:1], self.dtype)
            )
        else:
            values, weight = self._weighted(values, weight)
        self.tracker.update_state(ops.ravel(values), ops.ravel(weight))

    def _update_object(self, weight: Tensor, y_true: Tensor, y_pred: Tensor) -> None:
        if weight is not None:
            weight = self._weighted(y_pred[:, :, 0], weight)[1]
        self.tracker.update_state(y_true, y_pred, sample_weight=weight)
