"""Indexing by what changes from step to step: masks, and whole numbers."""

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from nengo_dl.expr.tracing import arrays, values
from nengo_dl.expr.tracing.arrays import Selected, Traced, as_traced, choose, fresh
from nengo_dl.expr.tracing.refusal import refuse
from nengo_dl.expr.tracing.values import FLAG, Literal, Value

# A changing index costs a pass over the whole array, so that has to be small. By time
# alone it costs nothing, but then cannot be exported.
_MAX_SEARCHED, _EXPORTED_ROWS = 2**13, 16
_MAX_LISTED = 32


def nonzero(x: Any) -> tuple[Selected]:
    """``np.nonzero``, of a vector."""
    x = as_traced(x)
    if x.ndim != 1:
        refuse("takes the indices of a mask with several axes")
    return (Selected(as_traced(np.arange(x.size)), values.cast(x.value, FLAG), -1),)


def _split(array: Traced, key: Any) -> tuple[Traced, Any, int]:
    """A view of ``array``, the one changing index into that, and its axis."""
    parts = list(key) if isinstance(key, tuple) else [key]
    changing = [i for i, part in enumerate(parts) if arrays.is_changing(part)]
    place, index = changing[0], parts[changing[0]]
    rest = parts[:place] + parts[place + 1 :]
    plain = all(p is None or p is ... or isinstance(p, slice) for p in rest)
    if len(changing) > 1 or not plain or not isinstance(index, Traced | Selected):
        refuse("has a changing index that is more than one mask or number")
    if isinstance(index, Traced) and index.dtype == FLAG and index.ndim != 1:
        if rest or index.shape != array.shape:
            refuse("has a mask of another shape than its array")
        return Traced(array.contents, array.grid.ravel()), index, 0
    view = array[(*parts[:place], slice(None), *parts[place + 1 :])]
    after_dots = any(part is ... for part in parts[:place])
    return view, index, view.ndim - len(parts) + place if after_dots else place


def _mask(index: Traced | Selected, length: int) -> Value | None:
    """The flags along an axis that an index stands for; None if it is a number."""
    if isinstance(index, Selected):
        if index.full.value is not values.literal(np.arange(length)) or index.ndim > 1:
            refuse("indexes by what a mask selects")
        return index.mask
    if index.dtype == FLAG:
        if index.size != length:
            refuse("has a mask of another shape than its array")
        return index.value
    if index.ndim or index.dtype.kind != "i":
        refuse("has a changing index that is more than one mask or number")
    return None


def _is_number(key: Any) -> bool:
    changing = isinstance(key, Traced) and key.ndim == 0 and key.dtype.kind == "i"
    return changing or type(key) is int


def _are_numbers(key: Any) -> bool:
    whole = isinstance(key, Traced) and key.ndim == 1 and key.dtype.kind == "i"
    return whole and len(key) <= _MAX_LISTED


def _row_flags(index: Traced, view: Traced, axis: int) -> Traced:
    if view.size > _MAX_SEARCHED:
        refuse(f"has a changing index into more than {_MAX_SEARCHED} elements")
    rows = np.arange(view.shape[axis]).reshape(-1, *[1] * (view.ndim - axis - 1))
    forwards, backwards = (
        arrays.call_ufunc(np.equal, index, r) for r in (rows, rows - len(rows))
    )
    return forwards | backwards


def get(array: Traced, key: Any) -> Any:
    """``array[key]``. A number that is out of range gives NaN."""
    if isinstance(key, tuple) and len(key) > 1 and all(map(_is_number, key)):
        return reduce(operator.getitem, key, array)
    if _are_numbers(key):
        return as_traced([array[i] for i in key])
    view, index, axis = _split(array, key)
    length, shape = view.shape[axis], view.shape[:axis] + view.shape[axis + 1 :]
    if (mask := _mask(index, length)) is not None:
        return Selected(fresh(view.value, view.shape), mask, axis - view.ndim)
    table = view.moved(lambda grid: np.moveaxis(grid, axis, 0)).value
    if isinstance(table, Literal) and index.value.timed and length > _EXPORTED_ROWS:
        row = values.looked_up(table, index.value, math.prod(shape))
    else:
        total = choose(_row_flags(index, view, axis), view, 0).sum(axis=axis)
        inside = (index >= -length) & (index < length)
        row = values.cast(choose(inside, total, math.nan).value, view.dtype)
    found = arrays.result(row, shape)
    if shape:
        found.contents.owner = "a view from a changing index"
        found.contents.mirrors = array.contents, array.contents.value
    return found


def put(array: Traced, key: Any, new: Any) -> None:
    """``array[key] = new``."""
    if _are_numbers(key):
        rows = as_traced(np.zeros((len(key), *array.shape[1:]), array.dtype))
        rows[...] = new
        for i, row in zip(key, rows, strict=True):
            array[i] = row
        return
    view, index, axis = _split(array, key)
    if (mask := _mask(index, view.shape[axis])) is not None:
        selected = Selected(view, mask, axis - view.ndim)
        flags, new = selected.flags, selected.aligned(new)
    elif axis == 0:
        flags = _row_flags(index, view, axis)
    else:
        refuse("assigns at a changing index that is not the first")
    view[...] = choose(flags, arrays.Symbolic.methods["astype"](new, view.dtype), view)
