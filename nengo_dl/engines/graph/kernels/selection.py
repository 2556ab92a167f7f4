"""
Indexing, by the cheapest operation that has the same result.

XLA vectorises slices and broadcasts and fuses them with their neighbours, and their
gradients are pads and sums. A gather is a scalar loop, and its gradient a scatter.
"""

from collections.abc import Callable

import numpy as np
from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor, Values

Select = Callable[[Tensor, Values], Tensor]
Table = Callable[[np.ndarray], str]

#: The index that selects a zero.
NOTHING = -1

# A concatenation is worth its operations if it has few pieces, or long ones.
_FEW_PIECES, _MOST_PIECES, _LONG_PIECE = 4, 16, 512
_NARROWEST_BLOCK = 4


def selection(indices: np.ndarray, size: int, axis: int, table: Table) -> Select:
    """
    A function that takes ``indices`` along an axis of length ``size``.

    ``table`` stores an array, and returns its key among the function's ``values``.
    """
    indices = np.asarray(indices, np.int64)
    return (
        _slice(indices, size, axis)
        or _broadcast(indices, size, axis, table)
        or _pieces(indices, size, axis)
        or _blocks(indices, axis, table)
        or _gather(indices, size, axis, table)
    )


def _slice(indices: np.ndarray, size: int, axis: int) -> Select | None:
    if len(indices) == 0:
        return lambda x, _: x[(slice(None),) * axis + (slice(0, 0),)]
    start, stride = int(indices[0]), int(np.diff(indices[:2]).sum() or 1)
    if start < 0 or stride < 0 or np.any(np.diff(indices) != stride):
        return None
    if len(indices) == size:
        return lambda x, _: x
    part = slice(start, int(indices[-1]) + 1, stride)
    return lambda x, _: x[(slice(None),) * axis + (part,)]


def _broadcast(
    indices: np.ndarray, size: int, axis: int, table: Table
) -> Select | None:
    """Indices that are ``np.repeat`` or ``np.tile`` of fewer."""
    count, same = len(indices), indices == indices[0]
    run = count if same.all() else int(np.argmin(same))
    period = int(np.argmax(same[1:])) + 1 if same[1:].any() else count
    for width, copied in ((run, 1), (period, 0)):
        if count % width:
            continue
        grid = indices.reshape(-1, width)
        base = grid.take([0], axis=copied)
        if base.size < count and np.all(grid == base):
            inner = selection(base.ravel(), size, axis, table)
            return _expansion(inner, grid.shape, copied, axis)
    return None


def _expansion(inner: Select, grid: tuple[int, ...], copied: int, axis: int) -> Select:
    def select(x: Tensor, values: Values) -> Tensor:
        x = inner(x, values)
        before, after = ops.shape(x)[:axis], ops.shape(x)[axis + 1 :]
        x = ops.broadcast_to(
            ops.expand_dims(x, axis + copied), (*before, *grid, *after)
        )
        return ops.reshape(x, (*before, grid[0] * grid[1], *after))

    return select


def _run_starts(indices: np.ndarray) -> np.ndarray:
    empty = indices == NOTHING
    joined = np.where(empty[:-1], empty[1:], np.diff(indices) == 1)
    return np.flatnonzero(np.r_[True, ~joined])


def _pieces(indices: np.ndarray, size: int, axis: int) -> Select | None:
    """Indices that are a few runs of neighbours, or of zeros."""
    starts = _run_starts(indices)
    if len(starts) > np.clip(len(indices) // _LONG_PIECE, _FEW_PIECES, _MOST_PIECES):
        return None
    lengths = np.diff(np.r_[starts, len(indices)])
    runs = list(zip(indices[starts].tolist(), lengths.tolist(), strict=True))

    def piece(x: Tensor, start: int, length: int) -> Tensor:
        if start != NOTHING:
            return x[(slice(None),) * axis + (slice(start, start + length),)]
        shape = ops.shape(x)
        return ops.zeros((*shape[:axis], length, *shape[axis + 1 :]), x.dtype)

    return lambda x, _: ops.concatenate([piece(x, *run) for run in runs], axis)


def _blocks(indices: np.ndarray, axis: int, table: Table) -> Select | None:
    """Indices that take whole blocks of one width, such as ensembles of one size."""
    starts = _run_starts(indices)
    width = int(np.gcd.reduce(np.r_[starts, indices[starts].clip(0), len(indices)]))
    if width < _NARROWEST_BLOCK:
        return None
    count = int(indices.max()) // width + 1
    inner = selection(indices[::width] // width, count, axis, table)

    def select(x: Tensor, values: Values) -> Tensor:
        before, after = ops.shape(x)[:axis], ops.shape(x)[axis + 1 :]
        x = x[(slice(None),) * axis + (slice(0, count * width),)]
        x = inner(ops.reshape(x, (*before, count, width, *after)), values)
        return ops.reshape(x, (*before, len(indices), *after))

    return select


def _gather(indices: np.ndarray, size: int, axis: int, table: Table) -> Select:
    padded = bool(np.any(indices == NOTHING))
    key = table(np.where(indices == NOTHING, size, indices).astype("int32"))

    def select(x: Tensor, values: Values) -> Tensor:
        if axis == 1 and len(x.shape) == 2 and len(indices) >= size:
            # XLA would fuse what makes x into the gather, and so compute it for one
            # index at a time. It fuses a pad too, but not this.
            x = ops.concatenate([x, ops.zeros_like(x[:, :1]), x[:, :1]], 1)
        elif padded:
            x = ops.pad(x, [(0, int(a == axis)) for a in range(len(x.shape))])
        return backends.current().gather(x, values[key], axis)

    return select
