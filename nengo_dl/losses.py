"""Losses that suit probes: values of shape (batch, steps, ...)."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl.engines.graph.backends import Tensor

__all__ = ["Regularize", "nan_mse"]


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
