"""Losses that suit probes: values of shape (batch, steps, ...)."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import keras
import nengo
from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import not_negative, positive
from nengo_dl.engines.graph.backends import Tensor

__all__ = [
    "FiringRate",
    "PooledAccuracy",
    "PooledCrossEntropy",
    "Regularize",
    "nan_mse",
]


@keras.saving.register_keras_serializable("nengo_dl")
def nan_mse(y_true: Tensor, y_pred: Tensor) -> Tensor:
    """
    The mean squared error, where a NaN target means "any value will do".

    Such an element adds no error and no gradient, but still counts in the mean.
    """
    return ops.mean(_nan_squares(y_true, y_pred))


def _nan_squares(y_true: Tensor, y_pred: Tensor) -> Tensor:
    y_pred = ops.convert_to_tensor(y_pred)
    y_true = ops.cast(y_true, y_pred.dtype)
    return ops.square(ops.where(ops.isnan(y_true), 0, y_pred - y_true))


# ``fit`` takes a loss's ``terms`` in its place, to weight each example before the mean.
nan_mse.terms = _nan_squares


@keras.saving.register_keras_serializable("nengo_dl")
class Regularize(keras.losses.Loss):
    """
    The mean norm of a probed value, such as weights or firing rates.

    It needs no target, and ignores any. Where the value is zero, so is the gradient.

    Parameters
    ----------
    order
        A positive number, ``numpy.inf``, or ``"euclidean"`` or ``"fro"`` for 2.
    axis
        The axis along which to take the norm, counted from after batch and time, or a
        pair of axes for a matrix norm. None takes each step's value as one vector.
    """

    ignores_target = True

    def __init__(
        self,
        order: float | str = 2,
        axis: int | Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.order, self.axis = order, axis
        if order not in ("euclidean", "fro") and not (
            isinstance(order, numbers.Real) and float(order) > 0
        ):
            raise ValidationError(
                f'expected a positive number, "euclidean" or "fro", got {order!r}.',
                attr="order",
                obj=self,
            )

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> Tensor:
        """As any Keras loss, but ``y_true`` may be None."""
        return super().__call__(y_pred, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """The mean norm of each example and step."""
        axes = self._axes(len(y_pred.shape) - 2)
        if isinstance(self.axis, list | tuple) and not isinstance(self.order, str):
            norms = ops.norm(y_pred, self.order, axes)
        else:
            order = 2 if isinstance(self.order, str) else self.order
            norms = _vector_norm(y_pred, order, axes)
        rest = tuple(range(2, len(norms.shape)))
        return ops.mean(norms, rest) if rest else norms

    def _axes(self, rank: int) -> tuple[int, ...]:
        if self.axis is None:
            return tuple(range(2, 2 + rank))
        axes = self.axis if isinstance(self.axis, Sequence) else [self.axis]
        if not all(a in range(-rank, rank) for a in axes):
            raise ValidationError(
                f"the probed value has {rank} axes after batch and time, got "
                f"{self.axis!r}.",
                attr="axis",
                obj=self,
            )
        return tuple(2 + a % rank for a in axes)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**super().get_config(), "order": self.order, "axis": self.axis}


def _vector_norm(x: Tensor, order: float, axes: tuple[int, ...]) -> Tensor:
    if order == math.inf:
        return ops.max(ops.abs(x), axes)
    # A root has an infinite slope at 0, which silent neurons would turn into NaN.
    total = ops.sum(_power(ops.abs(x), order), axes)
    return _power(total, 1 / order)


def _power(x: Tensor, exponent: float) -> Tensor:
    if exponent == 1:
        return x
    zero = ops.equal(x, 0)
    return ops.where(zero, 0, ops.where(zero, 1, x) ** exponent)


def _mask_and_weight(sample_weight: Tensor) -> tuple[Tensor, Tensor]:
    """Weights for each step say which steps count; an example weighs their largest."""
    if sample_weight is None:
        return None, None
    weight = ops.convert_to_tensor(sample_weight)
    if len(weight.shape) < 2:
        return None, weight
    weight = weight if len(weight.shape) == 2 else weight[..., 0]
    if not keras.backend.is_float_dtype(weight.dtype):
        weight = ops.cast(weight, "float32")
    return ops.not_equal(weight, 0) if weight.shape[1] != 1 else None, ops.max(
        weight, 1
    )


def _pooled(y: Tensor, pooling: str, mask: Tensor) -> Tensor:
    """(batch, steps, size) over the steps in ``mask``, or 0 if there are none."""
    if mask is None:
        return y[:, -1] if pooling == "last" else getattr(ops, pooling)(y, axis=1)
    if pooling == "last":
        later = ops.cumsum(ops.flip(ops.cast(mask, "int32"), 1), 1)
        mask = ops.logical_and(mask, ops.equal(ops.flip(later, 1), 1))
    count = ops.sum(ops.cast(mask, y.dtype), 1, keepdims=True)
    if pooling == "max":
        highest = ops.max(ops.where(mask[..., None], y, -math.inf), 1)
        return ops.where(count > 0, highest, 0)
    return ops.sum(ops.where(mask[..., None], y, 0), 1) / ops.maximum(count, 1)


def _pooling(name: str, owner: object) -> str:
    if name not in ("mean", "max", "last"):
        raise ValidationError(
            f'expected "mean", "max" or "last", got {name!r}.', "pooling", owner
        )
    return name


def _one_hot(y_true: Tensor, logits: Tensor) -> Tensor:
    """Labels, or one-hot targets, with or without an axis of steps."""
    y_true = y_true[:, 0] if len(y_true.shape) == 3 else y_true
    if len(y_true.shape) == 2 and y_true.shape[1] != 1:
        return ops.cast(y_true, logits.dtype)
    labels = ops.cast(ops.reshape(y_true, (-1,)), "int32")
    return ops.one_hot(labels, logits.shape[-1], dtype=logits.dtype)


class _OverSteps(keras.losses.Loss):
    """A loss with one value for each example, from the steps that are not padding."""

    def masked(self, y_true: Tensor, y_pred: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    mask_and_weight = staticmethod(_mask_and_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        """The loss of each example. `__call__` may put a mask beside the targets."""
        targets, *mask = y_true if isinstance(y_true, tuple) else (y_true,)
        return self.masked(targets, y_pred, ops.not_equal(*mask, 0) if mask else None)

    def __call__(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> Tensor:
        """As any Keras loss. A weight of 0 for a step leaves that step out."""
        mask, weight = _mask_and_weight(sample_weight)
        y_true = ops.convert_to_tensor(y_pred if y_true is None else y_true)
        given = y_true if mask is None else (y_true, ops.cast(mask, self.dtype))
        return super().__call__(given, ops.convert_to_tensor(y_pred), weight)


@keras.saving.register_keras_serializable("nengo_dl")
class PooledCrossEntropy(_OverSteps):
    """
    The cross-entropy of logits that are pooled over time, for one label per example.

    Labels have the shape (examples,). A ``sample_weight`` of shape (examples, steps)
    is a mask: steps where it is 0 are left out. Beside this loss, the metric
    ``"accuracy"`` is the matching `PooledAccuracy`.

    Parameters
    ----------
    pooling
        Each logit's ``"mean"`` or ``"max"`` over the steps, or its ``"last"`` value.
    **kwargs
        Arguments of ``keras.losses.Loss``.
    """

    takes_labels = True

    def __init__(self, pooling: str = "mean", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pooling = _pooling(pooling, type(self))

    def masked(self, y_true: Tensor, y_pred: Tensor, mask: Tensor) -> Tensor:
        """The loss of each example."""
        logits = _pooled(y_pred, self.pooling, mask)
        return -ops.sum(_one_hot(y_true, logits) * ops.log_softmax(logits), -1)

    def accuracy(self, name: str) -> "PooledAccuracy":
        """The metric that pools as this does."""
        return PooledAccuracy(self.pooling, name=name)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**super().get_config(), "pooling": self.pooling}


@keras.saving.register_keras_serializable("nengo_dl")
class PooledAccuracy(keras.metrics.Mean):
    """
    How often the label has the highest logit, pooled as in `PooledCrossEntropy`.

    Parameters
    ----------
    pooling
        ``"mean"``, ``"max"`` or ``"last"``.
    name, **kwargs
        Arguments of ``keras.metrics.Mean``.
    """

    takes_labels = True
    mask_and_weight = staticmethod(_mask_and_weight)

    def __init__(
        self, pooling: str = "mean", name: str = "accuracy", **kwargs: Any
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.pooling = _pooling(pooling, type(self))

    def update_state(
        self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> None:
        """Count these examples."""
        mask, weight = _mask_and_weight(sample_weight)
        logits = _pooled(ops.convert_to_tensor(y_pred), self.pooling, mask)
        labels = ops.argmax(_one_hot(ops.convert_to_tensor(y_true), logits), -1)
        right = ops.equal(ops.argmax(logits, -1), labels)
        super().update_state(ops.cast(right, self.dtype), weight)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**super().get_config(), "pooling": self.pooling}


@keras.saving.register_keras_serializable("nengo_dl")
class FiringRate(_OverSteps):
    """
    Keeps each neuron near a firing rate: the mean of ``((rate - target) / scale)**2``.

    It is for an unfiltered probe of neurons, or of a layer's spikes of 0 or 1. It needs
    no targets, and takes a mask as `PooledCrossEntropy` does.

    Parameters
    ----------
    target
        The rate that is wanted, in Hz. ``scale`` is this too, but at least 1 Hz.
    area
        The area of a spike: its probed value times ``dt``. ``Simulator.compile``
        finds it out; in a Keras model of your own, give ``dt`` for spikes of 0 or 1.
    **kwargs
        Arguments of ``keras.losses.Loss``.
    """

    ignores_target = follows_mask = True

    def __init__(
        self, target: float = 20.0, area: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.target = not_negative(target, "FiringRate.target")
        self.area = area if area is None else positive(area, "FiringRate.area")

    def for_probe(self, probe: nengo.Probe | None, dt: float) -> "FiringRate":
        """This loss, knowing how large the spikes of a probe are."""
        ensemble = getattr(getattr(probe, "obj", None), "ensemble", None)
        found = (
            dt if ensemble is None else getattr(ensemble.neuron_type, "amplitude", 1)
        )
        return self.from_config(self.get_config() | {"area": self.area or found})

    def masked(self, y_true: Tensor, y_pred: Tensor, mask: Tensor) -> Tensor:
        """The loss of each example."""
        if self.area is None:
            raise ValidationError(
                "is needed outside Simulator.compile: dt for spikes of 0 or 1, or the "
                "amplitude of probed neurons.",
                attr="FiringRate.area",
            )
        rates = _pooled(y_pred, "mean", mask) / self.area
        return ops.mean(ops.square((rates - self.target) / max(self.target, 1)), -1)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {**super().get_config(), "target": self.target, "area": self.area}
