"""Products with many fixed matrices at once: encoders, decoders and transforms."""

from collections import defaultdict
from functools import reduce
from operator import add

import numpy as np
from keras import ops

from nengo_dl.backends import Tensor, Values
from nengo_dl.kernels.packing import Packing, Recipe
from nengo_dl.kernels.selection import NOTHING, Select
from nengo_dl.kernels.stage import Kernel, Mode, flat, lower, split
from nengo_dl.plan.kinds import Block, Matmul
from nengo_dl.plan.plan import Group

# With more shapes than this, small blocks are padded to share a product.
_FEW_SHAPES, _SMALL_BLOCK = 8, 2**16
# A side this short is cheaper as a broadcast or a sum, which fuse with the neurons.
_THIN = 4


@lower.register
def _matmul(kind: Matmul, group: Group, packing: Packing) -> Kernel:
    """``y_i = W_i x_i`` for each block ``i``."""
    blocks = group.members
    x_starts = np.cumsum([0, *(block.columns for block in blocks)])
    y_starts = np.cumsum([0, *(block.rows for block in blocks)])
    places, total, parts = np.empty(y_starts[-1], np.int64), 0, []
    for bucket in _buckets(blocks):
        members = [blocks[i] for i in bucket]
        xs = _ranges(x_starts[bucket], [block.columns for block in members])
        ys = _ranges(y_starts[bucket], [block.rows for block in members])
        shape = (len(members), ys.shape[1], xs.shape[1])
        product = _product(_weights(members, shape, packing), shape, packing)
        parts.append((packing.select(xs.ravel(), int(x_starts[-1])), product))
        places[ys[ys != NOTHING]] = total + np.flatnonzero(ys != NOTHING)
        total += ys.size
    place = packing.select(places, total)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        ys = [product(select(given["x"], values), values) for select, product in parts]
        return {"y": place(ys[0] if len(ys) == 1 else ops.concatenate(ys, 1), values)}

    return Kernel(apply)


def _buckets(blocks: tuple[Block, ...]) -> list[list[int]]:
    crowded = len({(block.rows, block.columns) for block in blocks}) > _FEW_SHAPES
    buckets = defaultdict(list)
    for index, block in enumerate(blocks):
        shape = (int(block.rows), int(block.columns))
        if crowded and shape[0] * shape[1] < _SMALL_BLOCK:
            shape = (-(shape[0] - 1).bit_length(), -(shape[1] - 1).bit_length())
        buckets[shape].append(index)
    return list(buckets.values())


def _ranges(starts: np.ndarray, lengths: list[int]) -> np.ndarray:
    """One range to a row, padded to the longest."""
    steps = np.arange(max(lengths))
    return np.where(
        steps < np.array(lengths)[:, None], starts[:, None] + steps, NOTHING
    )


def _weights(
    blocks: list[Block], shape: tuple[int, int, int], packing: Packing
) -> Recipe:
    if all((block.rows, block.columns) == shape[1:] for block in blocks):
        entries = packing.stack([block.parameter for block in blocks])
    else:
        indices = np.full(shape, NOTHING)
        for grid, block in zip(indices, blocks, strict=True):
            own = np.arange(block.rows * block.columns).reshape(block.rows, -1)
            grid[: block.rows, : block.columns] = own + packing.position(
                block.parameter
            )
        entries = packing.entries(indices.ravel())
    return entries.then(lambda w: ops.reshape(w, shape))


def _product(weights: Recipe, shape: tuple[int, int, int], packing: Packing) -> Select:
    count, rows, columns = shape
    if columns <= _THIN:
        key = packing.add(weights.then(lambda w: ops.transpose(w, (2, 0, 1))))
        return lambda x, values: _broadcast(split(x, count, columns), values[key])
    if count == 1:
        key = packing.add(weights.then(lambda w: ops.reshape(w, (rows, columns))))
        return lambda x, values: ops.einsum("bc,rc->br", x, values[key])
    key = packing.add(weights)
    if rows <= _THIN:
        return lambda x, v: flat(ops.sum(split(x, count, 1, columns) * v[key], axis=3))
    return lambda x, v: flat(
        ops.einsum("bnc,nrc->bnr", split(x, count, columns), v[key])
    )


def _broadcast(x: Tensor, weights: Tensor) -> Tensor:
    columns = range(weights.shape[0])
    return flat(reduce(add, (x[:, :, c : c + 1] * weights[c] for c in columns)))
