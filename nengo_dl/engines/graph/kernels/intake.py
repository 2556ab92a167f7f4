"""
Products with inputs, which need no state, and so are taken for all steps at once.

The loop is then fed their results. An input that is mostly zeros may come as the three
arrays of a CSR matrix with a row for each example and step, and then costs only its
other values. SciPy multiplies those: XLA has no such product, and its scatter is slow.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.packing import Packing, Recipe
from nengo_dl.engines.graph.kernels.selection import NOTHING
from nengo_dl.engines.graph.kernels.stage import batch_size
from nengo_dl.plan.kinds import Block, Matmul
from nengo_dl.plan.plan import Buffer, Group

# More or smaller blocks are better off sharing one product within the step.
_MOST_BLOCKS, _LEAST_ENTRIES = 4, 1024


@dataclass(frozen=True)
class InputProduct:
    """All of a ``feed``, times a matrix with ``size`` columns."""

    feed: Buffer
    matrix: Recipe
    size: int


def input_products(group: Group, packing: Packing) -> list[InputProduct]:
    """A product for each block of ``group``, if each is worth taking ahead."""
    if type(group.kind) is not Matmul or len(group.members) > _MOST_BLOCKS:
        return []
    linear, feeds = group.inputs["x"], packing.plan.inputs
    if sum(len(terms.rows) for terms in linear.terms) != linear.size:
        return []
    sources, columns = np.full((2, linear.size), NOTHING)
    for terms in linear.terms:
        if terms.buffer not in feeds or terms.factors.any():
            return []
        sources[terms.rows], columns[terms.rows] = (
            feeds.index(terms.buffer),
            terms.columns,
        )
    cuts = np.cumsum([block.columns for block in group.members])[:-1]
    parts = list(
        zip(
            group.members, np.split(sources, cuts), np.split(columns, cuts), strict=True
        )
    )
    if not all(
        source[0] != NOTHING
        and np.all(source == source[0])
        and len(np.unique(read)) == len(read)
        and _is_worth(block, feeds[source[0]])
        for block, source, read in parts
    ):
        return []
    return [
        _product(block, feeds[source[0]], read, packing)
        for block, source, read in parts
    ]


def _is_worth(block: Block, feed: Buffer) -> bool:
    """Results are kept for all steps, so they must not be much larger than the feed."""
    large = block.rows * block.columns >= _LEAST_ENTRIES
    return large and max(block.rows, feed.size) <= 2 * block.columns


def _product(
    block: Block, feed: Buffer, read: np.ndarray, packing: Packing
) -> InputProduct:
    matrix = packing.stack([block.parameter]).then(
        lambda w: ops.transpose(ops.reshape(w, (block.rows, block.columns)))
    )
    places = np.full(feed.size, NOTHING)
    places[read] = np.arange(len(read))
    return InputProduct(feed, packing.take(matrix, places, len(read)), block.rows)


def _sparse_keys(feed: Buffer) -> list[str]:
    return [f"{part} of {feed.name}" for part in ("values", "columns", "starts")]


def as_sparse(feed: Buffer, x: np.ndarray, most: int, dtype: str) -> Values:
    """(batch, steps, size) data in arrays for ``most`` values, if they are enough."""
    flat = x.reshape(-1)
    places = np.flatnonzero(flat if flat.dtype == bool else flat != 0)
    if len(places) > most:
        return {}
    values, columns = np.zeros(most, dtype), np.zeros(most, "int32")
    values[: len(places)], columns[: len(places)] = flat[places], places % feed.size
    starts = np.searchsorted(places, np.arange(0, x.size + 1, feed.size))
    return dict(
        zip(_sparse_keys(feed), (values, columns, starts.astype("int32")), strict=True)
    )


def take_ahead(
    products: Sequence[InputProduct], matrices: Sequence[Tensor], values: Values
) -> Tensor:
    """The output of a group at every step, as (batch, steps, size)."""
    parts = []
    for product, matrix in zip(products, matrices, strict=True):
        x, keys = values[product.feed.name], _sparse_keys(product.feed)
        batch, steps = batch_size(values), ops.shape(x)[1]
        if keys[0] in values:
            y = _sparse_product(tuple(values[key] for key in keys), matrix)
        else:
            x = ops.broadcast_to(x, (batch, steps, product.feed.size))
            y = ops.matmul(ops.reshape(x, (-1, product.feed.size)), matrix)
        parts.append(ops.reshape(y, (batch, steps, product.size)))
    return parts[0] if len(parts) == 1 else ops.concatenate(parts, 2)


def _sparse_product(x: tuple[Tensor, ...], matrix: Tensor) -> Tensor:
    backend, dtype = backends.current(), ops.dtype(matrix)
    shape, size = (ops.shape(x[2])[0] - 1, matrix.shape[0]), matrix.shape[1]

    def product(x: tuple[Tensor, ...], dense: Tensor, transposed: bool) -> Tensor:
        def multiply(
            values: np.ndarray,
            columns: np.ndarray,
            starts: np.ndarray,
            dense: np.ndarray,
        ) -> list[np.ndarray]:
            parts = values[: starts[-1]], columns[: starts[-1]], starts
            sparse = scipy.sparse.csr_array(parts, (len(starts) - 1, shape[1]))
            return [(sparse.T if transposed else sparse) @ dense]

        return backend.call_host(
            multiply, [*x, dense], [(shape[transposed], size)], dtype
        )[0]

    return backend.attach_gradient(
        {"matrix": matrix},
        {"y": product(x, matrix, False)},
        x,
        lambda x, slopes: {"matrix": product(x, slopes["y"], True)},
    )["y"]
