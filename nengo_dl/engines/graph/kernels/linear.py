"""
Sparse linear maps, as slices, dense products and padded gathers.

Nothing here scatters: a scatter is a scalar loop on a CPU, and adds in an order that
varies from run to run on a GPU. Rows with very different numbers of terms are computed
apart, so that padding at most doubles the work.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.packing import Packing
from nengo_dl.engines.graph.kernels.selection import NOTHING, Select
from nengo_dl.engines.graph.kernels.stage import split, spread
from nengo_dl.plan.plan import LinearMap, Terms

# A gathered term costs about as much as this many entries of a dense product.
_GATHER_COST = 8
# Up to this many terms a row, each is selected apart, and may turn out to be a slice.
_FEW_TERMS = 4


def lower_constant(linear: LinearMap, packing: Packing) -> str | None:
    """The key of the part of a map that depends on parameters alone, if it has one."""
    for terms in linear.terms:
        if terms.buffer is None and len(terms.rows):
            return packing.add(packing.sums(terms.factors, terms.rows, linear.size))
    return None


def lower_map(linear: LinearMap, packing: Packing) -> Callable[[Values], Tensor]:
    """A function that evaluates a map, as (batch, size)."""
    constant = lower_constant(linear, packing)
    parts = [
        (terms.buffer.name, lower_terms(terms, linear.size, terms.buffer.size, packing))
        for terms in linear.terms
        if terms.buffer is not None and len(terms.rows)
    ]

    def evaluate(values: Values) -> Tensor:
        addends = [part(values[name], values) for name, part in parts]
        if constant:
            addends.append(values[constant])
        total = reduce(add, addends or [ops.zeros((linear.size,), packing.dtype)])
        return total if parts else spread(total, values)

    return evaluate


def lower_terms(terms: Terms, size: int, width: int, packing: Packing) -> Select:
    """A function from a buffer of ``width`` to the ``size`` sums of ``terms``."""
    counts = np.bincount(terms.rows, minlength=size)
    most = int(counts.max())
    if most == 1:
        return _padded(terms, counts, width, packing)
    if counts.min() == 0:
        return _apart(terms, [counts > 0], width, packing)
    columns = np.unique(terms.columns)
    if most > _FEW_TERMS and size * len(columns) <= _GATHER_COST * len(terms.rows):
        return _dense(terms, size, columns, width, packing)
    if size * most <= 2 * len(terms.rows):
        return _padded(terms, counts, width, packing)
    heavy = counts > max(most // 4, counts.min())
    heavy = counts > most // 2 if heavy.all() else heavy
    return _apart(terms, [~heavy, heavy], width, packing)


def _apart(
    terms: Terms, masks: list[np.ndarray], width: int, packing: Packing
) -> Select:
    """Compute each set of rows by itself, then put all in their places."""
    parts, places, total = [], np.full(len(masks[0]), NOTHING), 0
    for mask in masks:
        kept, count = mask[terms.rows], int(mask.sum())
        part = replace(
            terms,
            rows=(np.cumsum(mask) - 1)[terms.rows[kept]],
            columns=terms.columns[kept],
            factors=terms.factors[kept],
        )
        parts.append(lower_terms(part, count, width, packing))
        places[mask] = total + np.arange(count)
        total += count
    place = packing.select(places, total)
    return lambda x, v: place(ops.concatenate([part(x, v) for part in parts], 1), v)


def _dense(
    terms: Terms, size: int, columns: np.ndarray, width: int, packing: Packing
) -> Select:
    select = packing.select(columns, width)
    places = terms.rows.astype(np.int64) * len(columns)
    places += np.searchsorted(columns, terms.columns)
    entries = packing.sums(terms.factors, places, size * len(columns))
    key = packing.add(entries.then(lambda w: ops.transpose(ops.reshape(w, (size, -1)))))
    return lambda x, values: ops.matmul(select(x, values), values[key])


def _padded(terms: Terms, counts: np.ndarray, width: int, packing: Packing) -> Select:
    """Give every row the same number of terms, by adding some that select a zero."""
    size, most = len(counts), int(counts.max())
    ranks = np.arange(len(terms.rows)) - (np.cumsum(counts) - counts)[terms.rows]
    grid = np.full((size, most), NOTHING)
    grid[terms.rows, ranks] = np.arange(len(terms.rows))
    if most <= _FEW_TERMS:
        layers = [_scaled(terms, layer, width, packing) for layer in grid.T]
        return lambda x, values: reduce(add, (layer(x, values) for layer in layers))
    scaled = _scaled(terms, grid.ravel(), width, packing)
    return lambda x, values: ops.sum(split(scaled(x, values), size, most), axis=2)


def _scaled(terms: Terms, chosen: np.ndarray, width: int, packing: Packing) -> Select:
    """The chosen terms, not yet summed."""
    real = chosen != NOTHING
    select = packing.select(np.where(real, terms.columns[chosen], NOTHING), width)
    factors = terms.factors[chosen[real]]
    if not factors.any():
        return select
    key = packing.add(packing.sums(factors, np.flatnonzero(real), len(chosen)))
    return lambda x, values: select(x, values) * values[key]
