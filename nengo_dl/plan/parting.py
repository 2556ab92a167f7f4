"""
Cutting groups where their members have nothing in common.

A group saves operations, but in a tensor graph its inputs are concatenated and its
outputs sliced, and their gradients sliced and padded. For large members that copying
costs more than the operations that it saves.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Buffer, Group, LinearMap, Plan, Terms

# A run of members is large from this many values in the whole batch.
_LARGE = 4096
# A group of more members stays whole: its readers would gather from every piece.
_FEW_MEMBERS = 8
# Products with so few columns are elementwise. A concatenation after them keeps XLA
# from fusing them into the neurons, which it would then not vectorise.
_THIN = 4

#: The buffers, end to end, that take the place of each one that was cut.
Pieces = Mapping[Buffer, tuple[Buffer, ...]]


def parted(plan: Plan, batch: int) -> tuple[Plan, Pieces]:
    """
    The same step in smaller groups.

    What the plan says of where state lies still speaks of the whole buffers.
    """
    pieces: dict[Buffer, tuple[Buffer, ...]] = {}
    parts = {group: [group] for group in (*plan.groups, *plan.updates)}
    # A cut makes the readers of its two sides differ, and they may come earlier.
    count = -1
    while count < (count := len(pieces)):
        for group in (group for group, some in parts.items() if len(some) == 1):
            if cuts := _cuts(group, pieces, batch):
                parts[group] = list(_parts(group, cuts))
                for role, buffer in group.outputs.items():
                    pieces[buffer] = tuple(part.outputs[role] for part in parts[group])
    if not pieces:
        return plan, pieces

    def rewired(groups: tuple[Group, ...]) -> tuple[Group, ...]:
        return tuple(
            replace(part, inputs={r: _read(x, pieces) for r, x in part.inputs.items()})
            for group in groups
            for part in parts[group]
        )

    return replace(
        plan,
        groups=rewired(plan.groups),
        updates=rewired(plan.updates),
        readouts=tuple(replace(r, value=_read(r.value, pieces)) for r in plan.readouts),
        state=tuple(
            part for whole in plan.state for part in pieces.get(whole, [whole])
        ),
    ), pieces


def _edges(group: Group) -> tuple[np.ndarray, np.ndarray]:
    """Where each member begins, and the last ends, in the inputs and the outputs."""
    if isinstance(group.kind, kinds.Matmul):
        sizes = [(block.columns, block.rows) for block in group.members]
    else:
        sizes = [(member.size, member.size) for member in group.members]
    into, out = np.cumsum([(0, 0), *sizes], axis=0).T
    return into, out


def _cuts(group: Group, pieces: Pieces, batch: int) -> list[int]:
    """The members that are to begin a new group."""
    separable = isinstance(group.kind, kinds.Matmul | kinds.Elementwise | kinds.Filter)
    if not separable or not 1 < len(group.members) <= _FEW_MEMBERS:
        return []
    into, out = _edges(group)
    if batch * max(into[-1], out[-1]) < _LARGE:
        return []
    # Neighbours belong together if they read the same buffers, or have one shape.
    traits = []
    if isinstance(group.kind, kinds.Matmul):
        if np.diff(into).min() > _THIN:
            traits += [np.diff(into), np.diff(out)]
    else:
        for linear in group.inputs.values():
            for terms in _read(linear, pieces).terms:
                if terms.buffer is not None:
                    traits.append(np.diff(np.searchsorted(terms.rows, into)) > 0)
    starts = 1 + np.flatnonzero(np.diff(traits or [np.zeros(1)]).any(axis=0))
    bounds = [0, *starts, len(group.members)]
    large = batch * np.maximum(np.diff(into[bounds]), np.diff(out[bounds])) >= _LARGE
    return starts[large[:-1] | large[1:]].tolist()


def _parts(group: Group, cuts: list[int]) -> Iterator[Group]:
    into, out = (edges.tolist() for edges in _edges(group))
    for i, (first, last) in enumerate(pairwise([0, *cuts, len(group.members)])):
        start, stop = out[first], out[last]
        outputs = {}
        for role, whole in group.outputs.items():
            initial = whole.initial
            if initial is not None and initial.ndim:
                initial = initial[start:stop]
            outputs[role] = Buffer(f"{whole.name} part {i}", stop - start, initial)
        inputs = {r: _rows(x, into[first], into[last]) for r, x in group.inputs.items()}
        yield Group(group.kind, group.members[first:last], inputs, outputs)


def _some(terms: Terms, kept: np.ndarray) -> Terms:
    parts = terms.rows, terms.columns, terms.factors
    return Terms(terms.buffer, *(part[kept] for part in parts))


def _rows(linear: LinearMap, start: int, stop: int) -> LinearMap:
    kept = (_some(t, (start <= t.rows) & (t.rows < stop)) for t in linear.terms)
    terms = (replace(t, rows=t.rows - start) for t in kept if len(t.rows))
    return LinearMap(stop - start, tuple(terms))


def _read(linear: LinearMap, pieces: Pieces) -> LinearMap:
    """The map, on the pieces of the buffers that it reads."""
    found = []
    for terms in linear.terms:
        if terms.buffer is None or terms.buffer not in pieces:
            found.append(terms)
            continue
        start = 0
        for piece in pieces[terms.buffer]:
            columns, start = terms.columns - start, start + piece.size
            moved = replace(terms, buffer=piece, columns=columns)
            if (kept := (columns >= 0) & (columns < piece.size)).any():
                found.append(_some(moved, kept))
    return LinearMap(linear.size, tuple(found))
