"""Sums, extremes and products of traced arrays, with NumPy's arguments."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from nengo_dl.expr.tracing import values
from nengo_dl.expr.tracing.arrays import (
    Selected,
    Traced,
    as_traced,
    call_ufunc,
    choose,
    deliver,
    fresh,
    is_changing,
    result,
)
from nengo_dl.expr.tracing.refusal import refuse
from nengo_dl.expr.tracing.values import FLAG, WHOLE, Value

Axis = int | tuple[int, ...] | None

# An extreme is taken of this many at a time.
_FAN_IN = 8


def _axes(axis: Axis, ndim: int) -> list[int]:
    return np.arange(ndim)[slice(None) if axis is None else np.ravel(axis)].tolist()


def _reduce(
    combine: Callable[[Value, int], Value],
    empty: float,
    x: Any,
    axis: Axis,
    keepdims: bool,
) -> Any:
    """``combine`` takes equal runs, and their number. ``empty`` changes no result."""
    if isinstance(x, Selected):
        if x.axis + x.ndim not in _axes(axis, x.ndim):
            full = _reduce(combine, empty, x.full, axis, True)
            if not keepdims:
                refuse("reduces another axis than that of its mask")
            return Selected(full, x.mask, x.axis)
        x = choose(x.flags, x.full, np.array(empty, x.dtype))
    x = as_traced(x)
    axes = _axes(axis, x.ndim)
    others = [i for i in range(x.ndim) if i not in axes]
    shape = tuple(x.shape[i] for i in others)
    value = combine(
        x.moved(lambda g: g.transpose(others + axes)).value, math.prod(shape)
    )
    if keepdims:
        shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape))
    return result(value, shape)


def _summed(x: Value, size: int) -> Value:
    return values.summed(values.cast(x, WHOLE) if x.dtype == FLAG else x, size)


def _folded(ufunc: np.ufunc, x: Value, size: int) -> Value:
    while x.size > size:
        grid = np.arange(x.size).reshape(size, -1)
        count = (
            min(_FAN_IN, grid.shape[1]) if ufunc is not np.multiply else grid.shape[1]
        )
        width = -(-grid.shape[1] // count)
        starts = np.minimum(np.arange(count) * width, grid.shape[1] - width)
        parts = [
            fresh(values.gathered([x], grid[:, i : i + width]), (-1,)) for i in starts
        ]
        x = reduce(partial(call_ufunc, ufunc), parts).value
    return x


def total(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """``np.sum``."""
    return _reduce(_summed, 0, x, axis, keepdims)


def product(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """``np.prod``."""
    return _reduce(partial(_folded, np.multiply), 1, 1 * x, axis, keepdims)


def largest(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """``np.max``."""
    return _reduce(partial(_folded, np.maximum), -math.inf, _whole(x), axis, keepdims)


def smallest(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """``np.min``."""
    return _reduce(partial(_folded, np.minimum), math.inf, _whole(x), axis, keepdims)


def _whole(x: Any) -> Any:
    if isinstance(x, Selected) and x.dtype.kind != "f":
        refuse("takes an extreme of whole numbers under a mask")
    return x


def _flags(x: Any) -> Any:
    x = x if isinstance(x, Selected) else as_traced(x)
    return x if x.dtype == FLAG else x != 0


def any_of(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """``np.any``."""
    return _reduce(values.any_of, False, _flags(x), axis, keepdims)


def all_of(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """``np.all``."""
    unset = call_ufunc(np.logical_not, _flags(x))
    return call_ufunc(np.logical_not, any_of(unset, axis, keepdims=keepdims))


def count_nonzero(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """``np.count_nonzero``."""
    return total(_flags(x), axis, keepdims=keepdims)


def mean(x: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
    """``np.mean``."""
    x = x if isinstance(x, Selected) else as_traced(x)
    sums = total(x, axis, keepdims=keepdims)
    return sums / (x.size / sums.size)


def variance(
    x: Any, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False
) -> Any:
    """``np.var``."""
    x = as_traced(x)
    sums = total((x - mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return sums / (x.size / sums.size - ddof)


def _root(x: Any) -> Any:
    # The choice keeps the infinite slope at 0 out of gradients.
    return choose(x == 0, 0.0, call_ufunc(np.sqrt, x))[()]


def deviation(*args: Any, **options: Any) -> Any:
    """``np.std``."""
    return _root(variance(*args, **options))


def norm(
    x: Any, ord: Any = None, axis: int | None = None, keepdims: bool = False
) -> Any:
    """``np.linalg.norm``, of vectors, or Frobenius's."""
    x = call_ufunc(np.multiply, x, 1.0)
    if ord is None or (ord == 2 and (axis is not None or x.ndim == 1)):
        return _root(total(x * x, axis, keepdims=keepdims))
    if ord not in (1, math.inf) or not (isinstance(axis, int) or x.ndim == 1):
        refuse(f"takes a norm of order {ord}")
    return (total if ord == 1 else largest)(abs(x), axis, keepdims=keepdims)


def place_of(extreme: Callable[..., Any], x: Any, axis: int | None = None) -> Any:
    """``np.argmax`` or ``np.argmin``."""
    x = as_traced(x)
    if axis is None:
        x, axis = x.moved(np.ravel), 0
    places = np.indices(x.shape)[axis]
    found = (x == extreme(x, axis, keepdims=True)) | (x != x)
    return smallest(choose(found, places, x.shape[axis] - 1), axis)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    """``np.dot``, for up to two axes."""
    if isinstance(a, Selected) or isinstance(b, Selected):
        return deliver(_dot_under_mask(a, b), out)
    a, b = as_traced(a), as_traced(b)
    if not a.ndim or not b.ndim:
        return call_ufunc(np.multiply, a, b, out=out)
    dtype = np.result_type(a.dtype, b.dtype)
    if max(a.ndim, b.ndim) > 2 or a.shape[-1] != b.shape[0] or dtype == FLAG:
        refuse(f"multiplies matrices of the shapes {a.shape} and {b.shape}")
    shape, inner = a.shape[:-1] + b.shape[1:], b.shape[0]
    left, right = a.reshape(-1, inner), b.reshape(inner, -1).T
    if len(left) == 1 and (len(right) > 1 or not is_changing(right)):
        left, right = right, left
    if len(right) == 1 and inner > 1 and (len(left) > 1 or not is_changing(left)):
        value = values.dotted(*(values.cast(x.value, dtype) for x in (left, right)))
    else:
        value = total(left[:, None] * right, -1).value
    return deliver(result(value, shape), out)


def _dot_under_mask(a: Any, b: Any) -> Any:
    if not (isinstance(a, Selected) and isinstance(b, Selected) and a.mask is b.mask):
        refuse("combines an array with what a mask selects")
    if a.axis != -1 or b.axis != -b.ndim:
        refuse("multiplies along another axis than that of its mask")
    return dot(choose(a.flags, a.full, 0), choose(b.flags, b.full, 0))


def outer(a: Any, b: Any, out: Any = None, ufunc: np.ufunc = np.multiply) -> Any:
    """``np.outer``."""
    column, row = as_traced(a).reshape(-1, 1), as_traced(b).reshape(1, -1)
    return call_ufunc(ufunc, column, row, out=out)


def linear(function: Callable[[np.ndarray], np.ndarray], x: Any) -> Traced:
    """A linear function of a short vector, as the matrix that it makes of unit ones."""
    x = as_traced(x)
    if x.ndim != 1 or x.size > 512:
        refuse("applies a linear function to more than a vector of 512 elements")
    return dot(np.array([function(unit) for unit in np.eye(x.size, dtype=int)]).T, x)
