"""Products with many fixed matrices at once: encoders, decoders and transforms."""

from collections import defaultdict
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.linear import lower_terms
from nengo_dl.engines.graph.kernels.packing import Packing, Recipe
from nengo_dl.engines.graph.kernels.selection import NOTHING, Select
from nengo_dl.engines.graph.kernels.stage import Kernel, Mode, flat, lower, split
from nengo_dl.plan.kinds import Block, Matmul
from nengo_dl.plan.plan import Group, Terms

# With more shapes than this, small blocks are cut into tiles that share a product.
_FEW_SHAPES, _SMALL_BLOCK, _TILE = 8, 2**16, 32
# A side this short is cheaper as a broadcast or a sum, which fuse with the neurons.
_THIN = 4


@dataclass(frozen=True)
class Tile:
    """Part of a block whose input begins at ``x``, and whose output begins at ``y``."""

    block: Block
    x: int
    y: int
    rows: range
    columns: range


@lower.register
def _matmul(kind: Matmul, group: Group, packing: Packing) -> Kernel:
    """``y_i = W_i x_i`` for each block ``i``."""
    width, size = group.inputs["x"].size, group.outputs["y"].size
    parts, places = [], []
    for tiles in _buckets(group.members):
        xs = _grid([(tile.x, tile.columns) for tile in tiles])
        ys = _grid([(tile.y, tile.rows) for tile in tiles])
        shape = (len(tiles), ys.shape[1], xs.shape[1])
        product = _product(_weights(tiles, shape, packing), shape, packing)
        parts.append((packing.select(xs.ravel(), width), product))
        places.append(ys.ravel())
    place = _placement(np.concatenate(places), size, packing)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        ys = [product(select(given["x"], values), values) for select, product in parts]
        return {"y": place(ys[0] if len(ys) == 1 else ops.concatenate(ys, 1), values)}

    return Kernel(apply)


def _buckets(blocks: tuple[Block, ...]) -> list[list[Tile]]:
    """Tiles that are alike enough to be padded to one shape."""
    crowded = len({(block.rows, block.columns) for block in blocks}) > _FEW_SHAPES
    buckets: dict[object, list[Tile]] = defaultdict(list)
    x = y = 0
    for block in blocks:
        rows, columns = range(block.rows), range(block.columns)
        if not crowded or block.rows * block.columns >= _SMALL_BLOCK:
            buckets[rows, columns].append(Tile(block, x, y, rows, columns))
        elif block.rows > block.columns:
            tiles = [Tile(block, x, y, part, columns) for part in _cut(rows)]
            buckets["tall", _size_class(block.columns)] += tiles
        else:
            tiles = [Tile(block, x, y, rows, part) for part in _cut(columns)]
            buckets["wide", _size_class(block.rows)] += tiles
        x, y = x + block.columns, y + block.rows
    return list(buckets.values())


def _cut(side: range) -> list[range]:
    return [side[start : start + _TILE] for start in side[::_TILE]]


def _size_class(length: int) -> int:
    """0 for 1, 1 up to 4, 2 up to 16, and so on."""
    return (int(length - 1).bit_length() + 1) // 2


def _grid(spans: list[tuple[int, range]]) -> np.ndarray:
    """Each range, after its offset, as a row that is padded to the longest."""
    starts, lengths = np.array([(at + span.start, len(span)) for at, span in spans]).T
    steps = np.arange(lengths.max())
    return np.where(steps < lengths[:, None], starts[:, None] + steps, NOTHING)


def _placement(places: np.ndarray, size: int, packing: Packing) -> Select:
    """Adds each result of the products to its place in the output."""
    sources = np.flatnonzero(places != NOTHING)
    sources = sources[np.argsort(places[sources], kind="stable")]
    terms = Terms(None, places[sources], sources, np.zeros((len(sources), 0), int))
    return lower_terms(terms, size, len(places), packing)


def _weights(
    tiles: list[Tile], shape: tuple[int, int, int], packing: Packing
) -> Recipe:
    if all((tile.block.rows, tile.block.columns) == shape[1:] for tile in tiles):
        entries = packing.stack([tile.block.parameter for tile in tiles])
    else:
        indices = np.full(shape, NOTHING)
        for grid, tile in zip(indices, tiles, strict=True):
            firsts = np.array(tile.rows) * tile.block.columns
            firsts += packing.position(tile.block.parameter)
            grid[: len(tile.rows), : len(tile.columns)] = firsts[:, None] + tile.columns
        entries = packing.entries(indices.ravel())
    return entries.then(lambda w: ops.reshape(w, shape))


def _product(weights: Recipe, shape: tuple[int, int, int], packing: Packing) -> Select:
    count, rows, columns = shape
    if columns <= _THIN:
        key = packing.add(weights.then(lambda w: ops.transpose(w, (2, 0, 1))))
        return lambda x, values: _broadcast(split(x, count, columns), values[key])
    if count == 1:
        key = packing.add(
            weights.then(lambda w: ops.transpose(ops.reshape(w, (rows, -1))))
        )
        return lambda x, values: ops.matmul(x, values[key])
    key = packing.add(weights)
    if rows <= _THIN:
        return lambda x, v: flat(ops.sum(split(x, count, 1, columns) * v[key], axis=3))
    return lambda x, v: flat(
        ops.einsum("bnc,nrc->bnr", split(x, count, columns), v[key])
    )


def _broadcast(x: Tensor, weights: Tensor) -> Tensor:
    columns = range(weights.shape[0])
    return flat(reduce(add, (x[:, :, c : c + 1] * weights[c] for c in columns)))
