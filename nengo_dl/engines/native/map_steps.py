"""Instructions that evaluate linear maps, or that find they need not."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np

from nengo_dl.engines.native import flow_kernels
from nengo_dl.engines.native.assembler import Assembler
from nengo_dl.engines.native.compiling import Routine
from nengo_dl.plan.plan import Buffer, LinearMap, Terms

# Consecutive terms worth vectors; and terms per neuron worth looking for spikes first.
_RUN, _FAN_OUT = 12, 3
# Clearing this many values takes as long as starting another instruction.
_GAP = 256
# With more, a kernel runs out of registers for their addresses.
_STRANDS = 4


def is_slice(terms: Terms, size: int) -> bool:
    """Whether terms just copy ``size`` consecutive values of their buffer."""
    rows, columns = terms.rows, terms.columns
    return (
        terms.buffer is not None
        and len(rows) == size
        and terms.factors.size == 0
        and np.array_equal(rows, np.arange(size))
        and np.array_equal(columns, rows + columns[0])
    )


def locate(asm: Assembler, value: LinearMap, unsafe: Container[Buffer] = ()) -> int:
    """Where a map's value is: in place if possible, but not in ``unsafe`` buffers."""
    if len(value.terms) == 1 and is_slice(terms := value.terms[0], value.size):
        assert terms.buffer is not None
        if terms.buffer not in unsafe:
            return asm.offset(terms.buffer) + int(terms.columns[0])
    offset = asm.reserve(value.size)
    evaluate(asm, value, offset)
    return offset


class Strand(NamedTuple):
    """A summand of a whole map: consecutive values in memory, times coefficients."""

    offset: int
    coefficients: np.ndarray


def strands(
    asm: Assembler, value: LinearMap, unsafe: Container[Buffer]
) -> tuple[list[Strand], LinearMap]:
    """The few summands that a kernel can read where they are, and the other terms."""
    found: list[Strand] = []
    rest, index = [], np.arange(value.size)[:, None]
    for terms in value.terms:
        count, over = divmod(len(terms.rows), value.size)
        assert terms.buffer is not None
        if not over and len(found) + count <= _STRANDS and terms.buffer not in unsafe:
            order = np.lexsort((terms.columns, terms.rows)).reshape(value.size, count)
            shifts = terms.columns[order] - index
            if (terms.rows[order] == index).all() and (shifts == shifts[0]).all():
                offsets = (asm.offset(terms.buffer) + shifts[0]).tolist()
                found += map(Strand, offsets, asm.coefficients(terms)[order].T)
                continue
        rest.append(terms)
    return found, LinearMap(value.size, tuple(rest))


def locate_sparse(asm: Assembler, value: LinearMap) -> int:
    """``locate``, for a map with no constants whose rows are mostly empty."""
    offset, rows = (
        asm.reserve(value.size),
        np.concatenate([t.rows for t in value.terms]),
    )
    rows = np.unique(rows)
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > _GAP) + 1):
        asm.emit(flow_kernels.assign, "zeros", size=np.ptp(run) + 1, y=offset + run[0])
    accumulate(asm, value.terms, offset)
    return offset


def locate_parts(asm: Assembler, value: LinearMap, sizes: np.ndarray) -> np.ndarray:
    """Where each part of a map's value is. Parts that are slices stay in place."""
    starts = np.cumsum(sizes) - sizes
    counts = np.zeros(value.size, np.int32)
    places = np.full(value.size, -1, np.int32)
    for terms in value.terms:
        counts += np.bincount(terms.rows, minlength=value.size).astype(np.int32)
        if terms.buffer is not None:
            plain = ~terms.factors.any(axis=1)
            places[terms.rows[plain]] = asm.offset(terms.buffer) + terms.columns[plain]
    follows = np.diff(places, prepend=-2) == 1
    follows[starts] = True
    in_place = np.logical_and.reduceat((counts == 1) & (places >= 0) & follows, starts)
    offsets = places[starts]
    if not in_place.all():
        rest = sizes[~in_place]
        first = locate(asm, _rows(value, np.repeat(~in_place, sizes)))
        offsets[~in_place] = first + np.cumsum(rest) - rest
    return offsets


def _rows(value: LinearMap, wanted: np.ndarray) -> LinearMap:
    renumbered, parts = np.cumsum(wanted) - 1, []
    for t in value.terms:
        kept = wanted[t.rows]
        parts.append(
            Terms(t.buffer, renumbered[t.rows[kept]], t.columns[kept], t.factors[kept])
        )
    return LinearMap(int(wanted.sum()), tuple(t for t in parts if len(t.rows)))


def reordered(value: LinearMap, order: np.ndarray) -> LinearMap:
    """``value[order]``, for a permutation."""
    moved_to, parts = np.argsort(order), []
    for t in value.terms:
        rows = moved_to[t.rows]
        by_row = np.argsort(rows, kind="stable")
        parts.append(
            Terms(t.buffer, rows[by_row], t.columns[by_row], t.factors[by_row])
        )
    return LinearMap(value.size, tuple(parts))


def permute(asm: Assembler, source: int, target: int, order: np.ndarray) -> None:
    """``target[order] = source``."""
    asm.emit(flow_kernels.assign, "zeros", size=len(order), y=target)
    _add_terms(asm, target + order, source + np.arange(len(order)), np.ones(len(order)))


def concatenate(values: Sequence[LinearMap]) -> LinearMap:
    """Maps laid end to end. A buffer may then have several ``Terms``."""
    size, parts = 0, []
    for value in values:
        parts += [
            Terms(t.buffer, t.rows + size, t.columns, t.factors) for t in value.terms
        ]
        size += value.size
    return LinearMap(size, tuple(parts))


def constant_part(asm: Assembler, value: LinearMap) -> np.ndarray:
    """The part of a map that does not change from step to step."""
    result = np.zeros(value.size)
    for terms in value.terms:
        if terms.buffer is None:
            result += np.bincount(terms.rows, asm.coefficients(terms), value.size)
    return result


def variable_part(value: LinearMap) -> LinearMap:
    """The rest of a map."""
    return LinearMap(value.size, tuple(t for t in value.terms if t.buffer is not None))


def evaluate(asm: Assembler, value: LinearMap, offset: int) -> None:
    """Compute a map's value at ``offset``."""
    constants = constant_part(asm, value)
    parts = list(variable_part(value).terms)
    whole = next((t for t in parts if is_slice(t, value.size)), None)
    if whole is not None and whole.buffer is not None and not constants.any():
        source = asm.offset(whole.buffer) + whole.columns[0]
        asm.emit(flow_kernels.assign, "memory", size=value.size, y=offset, x=source)
        parts.remove(whole)
    elif constants.any():
        x = asm.constant(constants)
        asm.emit(flow_kernels.assign, "constants", size=value.size, y=offset, x=x)
    else:
        asm.emit(flow_kernels.assign, "zeros", size=value.size, y=offset)
    accumulate(asm, parts, offset)


def accumulate(asm: Assembler, parts: Sequence[Terms], offset: int) -> None:
    """Add terms to the values at ``offset``."""
    found = []
    for terms in parts:
        assert terms.buffer is not None
        targets, sources = terms.rows + offset, terms.columns + asm.offset(terms.buffer)
        found.append((targets, sources, asm.coefficients(terms)))
        span = np.ptp(terms.columns) + 1
        if terms.buffer in asm.spiking and len(targets) >= max(_FAN_OUT * span, 64):
            _add_spikes(asm, *found.pop())
    if found:
        rest = _Scattered(*map(np.concatenate, zip(*found, strict=True)))
        for routine, strides in _PATTERNS.items():
            rest = _add_runs(asm, rest, routine, *strides)
        _add_terms(asm, *rest)


class _Scattered(NamedTuple):
    targets: np.ndarray
    sources: np.ndarray
    coefficients: np.ndarray


# How the target and the source move from one term of a run to the next.
_PATTERNS: dict[Routine, tuple[int, int]] = {
    flow_kernels.add_runs: (1, 1),
    flow_kernels.add_spread: (1, 0),
    flow_kernels.add_gathered: (0, 1),
}


def _add_runs(
    asm: Assembler, terms: _Scattered, routine: Routine, down: int, across: int
) -> _Scattered:
    """Add the terms that lie in long runs of one pattern, and give the others."""
    if len(terms.targets) < _RUN:
        return terms
    line = down * terms.sources - across * terms.targets
    order = np.lexsort((terms.targets + terms.sources, line))
    targets, sources, coefficients = (array[order] for array in terms)
    follows = (np.diff(targets) == down) & (np.diff(sources) == across)
    starts = np.flatnonzero(np.concatenate([[True], ~follows]))
    lengths = np.diff(starts, append=len(targets))
    long = lengths >= _RUN
    if long.any():
        scaled = np.logical_or.reduceat(coefficients != 1, starts) | (down != across)
        scaled &= long
        places = np.where(scaled, np.cumsum(lengths * scaled) - lengths, -1)
        columns = targets[starts], sources[starts], lengths, places
        table = np.column_stack(columns)[long]
        table = table[np.argsort(table[:, 0], kind="stable")]
        packed = asm.constant(coefficients[np.repeat(scaled, lengths)])
        asm.emit(
            routine, count=len(table), table=asm.indices(table), coefficients=packed
        )
    rest = np.repeat(~long, lengths)
    return _Scattered(targets[rest], sources[rest], coefficients[rest])


def _add_terms(
    asm: Assembler, targets: np.ndarray, sources: np.ndarray, coefficients: np.ndarray
) -> None:
    if len(targets):
        # In the order of their sources, successive terms seldom wait on one target.
        order = np.argsort(sources, kind="stable")
        asm.emit(
            flow_kernels.add_terms,
            count=len(targets),
            targets=asm.indices(targets[order]),
            sources=asm.indices(sources[order]),
            coefficients=asm.constant(coefficients[order]),
        )


def _add_spikes(
    asm: Assembler, targets: np.ndarray, sources: np.ndarray, coefficients: np.ndarray
) -> None:
    order = np.argsort(sources, kind="stable")
    low, size = sources.min(), np.ptp(sources) + 1
    starts = np.searchsorted(sources[order], low + np.arange(size + 1))
    asm.emit(
        flow_kernels.add_spikes,
        size=size,
        x=low,
        starts=asm.indices(starts),
        targets=asm.indices(targets[order]),
        coefficients=asm.constant(coefficients[order]),
        **asm.spike_search(size),
    )
