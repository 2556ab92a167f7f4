"""
Finding the products that neurons can do themselves, and those that can write in place.

Most ensembles represent a few dimensions. Encoding and decoding them is then little
arithmetic, and costs mainly the writing and reading of currents and spikes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nengo_dl.engines.native.assembler import Assembler, FusedBlock, Fusion
from nengo_dl.engines.native.map_steps import variable_part
from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Buffer, Group, LinearMap, Plan, Terms

# With more inputs or outputs than this, the kernel runs out of registers.
_WIDEST = 4
# In passes over one weight: the extra cost of a neuron, and of a block, left apart.
_APART, _BLOCK = 2, 100
_NONE = np.iinfo(np.int64).min


def arrange(asm: Assembler) -> None:
    """Fill in the assembler's ``fusions``, ``absorbed`` and ``currents``."""
    plan = asm.plan
    products = [g for g in plan.groups if isinstance(g.kind, kinds.Matmul)]
    populations = [g for g in plan.groups if isinstance(g.kind, kinds.Neurons)]
    by_output = {group.outputs["y"]: group for group in products}
    reads = _reads(plan, [*by_output, *(g.outputs["output"] for g in populations)])
    decoders = _decoders(products, {g.outputs["output"] for g in populations})
    for group in (g for g in populations if list(g.inputs) == ["J"]):
        found = _fusion(asm.lanes, group, by_output, decoders, reads)
        if found is not None:
            asm.fusions[group] = found
            links = [link for some in found.decoders.values() for link in some]
            for link in (*links, *found.encoders.values()):
                asm.absorbed.setdefault(link.group, set()).add(link.index)
        if found is None or not found.n_in:
            _place_current(asm, group, by_output, reads)


def _reads(plan: Plan, buffers: Sequence[Buffer]) -> dict[Buffer | None, np.ndarray]:
    """How many terms read each element of these buffers."""
    counts: dict[Buffer | None, np.ndarray] = {
        b: np.zeros(b.size, int) for b in buffers
    }
    maps = [v for group in (*plan.groups, *plan.updates) for v in group.inputs.values()]
    for value in (*maps, *(readout.value for readout in plan.readouts)):
        for terms in value.terms:
            if (count := counts.get(terms.buffer)) is not None:
                count += np.bincount(terms.columns, minlength=len(count))
    return counts


def _starts(sizes: Sequence[int]) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _copied(terms: Terms, counts: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """For each part of a map, the column from which ``terms`` copy it, or else -1."""
    starts, plain = _starts(sizes), ~terms.factors.any(axis=1)
    shifts = np.full(len(counts), _NONE)
    shifts[terms.rows[plain]] = terms.columns[plain] - terms.rows[plain]
    same = (
        (counts == 1) & (shifts != _NONE) & (shifts == np.repeat(shifts[starts], sizes))
    )
    return np.where(np.logical_and.reduceat(same, starts), shifts[starts] + starts, -1)


def _counts(terms: Sequence[Terms], size: int) -> np.ndarray:
    return np.sum([np.bincount(t.rows, minlength=size) for t in terms], axis=0)


def _links(group: Group) -> list[FusedBlock]:
    rows = _starts([block.rows for block in group.members]).tolist()
    return [FusedBlock(group, i, row) for i, row in enumerate(rows)]


def _decoders(
    products: Sequence[Group], outputs: set[Buffer]
) -> dict[tuple[Buffer | None, int, int], list[FusedBlock]]:
    """The blocks whose input is a slice of neurons: by buffer, start and size."""
    found = defaultdict(list)
    for group in products:
        x, sizes = group.inputs["x"], [block.columns for block in group.members]
        for terms in (terms for terms in x.terms if terms.buffer in outputs):
            starts = _copied(terms, _counts(x.terms, x.size), sizes).tolist()
            for link, start in zip(_links(group), starts, strict=True):
                found[terms.buffer, start, link.block.columns].append(link)
    return found


def _encoders(
    group: Group,
    products: Mapping[Buffer, Group],
    reads: Mapping[Buffer | None, np.ndarray],
) -> Iterator[tuple[int, FusedBlock]]:
    """The blocks whose output only goes into the current of one member, with that."""
    J, sizes = group.inputs["J"], [member.size for member in group.members]
    for terms in J.terms:
        if terms.buffer is not None and terms.buffer in products:
            links = {(k.row, k.block.rows): k for k in _links(products[terms.buffer])}
            starts = _copied(terms, _counts([terms], J.size), sizes).tolist()
            shared = np.append(0, np.cumsum(reads[terms.buffer] > 1))
            for i, (start, size) in enumerate(zip(starts, sizes, strict=True)):
                if (start, size) in links and shared[start] == shared[start + size]:
                    yield i, links[start, size]


def _segments(sizes: Sequence[int], lanes: int) -> tuple[np.ndarray, dict[int, int]]:
    """Where segments end, and the segment of each member that has one to itself."""
    ends, alone, start, end = [0], {}, 0, 0
    for i, size in enumerate(sizes):
        start, end = end, end + size
        if end - ends[-1] >= lanes or i == len(sizes) - 1:
            if start == ends[-1]:
                alone[i] = len(ends) - 1
            ends.append(end)
    return np.array(ends[1:]), alone


def _best_width(widths: np.ndarray, sizes: np.ndarray, total: int, mixing: int) -> int:
    """How many weights every neuron should get; wider members stay apart."""

    def cost(width: int) -> float:
        apart = widths > width
        mixed = mixing * total * bool(width and apart.any())
        return (
            width * total + mixed + np.sum(((widths + _APART) * sizes + _BLOCK)[apart])
        )

    return min(range(_WIDEST + 1), key=cost)


def _fusion(
    lanes: int,
    group: Group,
    products: Mapping[Buffer, Group],
    decoders: Mapping[tuple[Buffer | None, int, int], list[FusedBlock]],
    reads: Mapping[Buffer | None, np.ndarray],
) -> Fusion | None:
    J, output = group.inputs["J"], group.outputs["output"]
    sizes = np.array([member.size for member in group.members])
    ends, alone = _segments(sizes.tolist(), lanes)
    into = {i: link for i, link in _encoders(group, products, reads) if i in alone}
    starts = _starts(sizes.tolist()).tolist()
    out_of = {i: decoders.get((output, starts[i], int(sizes[i])), []) for i in alone}

    columns = np.array([link.block.columns for link in into.values()], int)
    rows = np.array([sum(k.block.rows for k in some) for some in out_of.values()], int)
    n_in = _best_width(columns, sizes[list(into)], J.size, mixing=1)
    n_out = _best_width(rows, sizes[list(out_of)], J.size, mixing=0)
    if n_in == n_out == 0:
        return None
    into = {i: link for i, link in into.items() if link.block.columns <= n_in}
    out_of = {
        i: k for (i, k), n in zip(out_of.items(), rows, strict=True) if n <= n_out
    }
    decoded = [len(out_of.get(i, ())) for i in range(len(sizes))]
    return Fusion(
        n_in,
        n_out,
        ends,
        {alone[i]: link for i, link in into.items()},
        {alone[i]: links for i, links in out_of.items()},
        inputs={"J": _without(J, into, sizes)},
        read=reads[output] > np.repeat(decoded, sizes),
    )


def _without(
    J: LinearMap, encoders: Mapping[int, FusedBlock], sizes: np.ndarray
) -> LinearMap:
    """The currents, less what these encoders give to their members."""
    parts = []
    for t in J.terms:
        taken = np.zeros(len(sizes), bool)
        taken[[i for i, k in encoders.items() if k.group.outputs["y"] is t.buffer]] = (
            True
        )
        if (kept := ~np.repeat(taken, sizes)[t.rows]).any():
            parts.append(
                Terms(t.buffer, t.rows[kept], t.columns[kept], t.factors[kept])
            )
    return LinearMap(J.size, tuple(parts))


def _place_current(
    asm: Assembler,
    group: Group,
    products: Mapping[Buffer, Group],
    reads: Mapping[Buffer | None, np.ndarray],
) -> None:
    """
    Have encoders write straight into the currents, where nothing else reads them.

    Other inputs are then added in place. The rows before those of the encoders are of
    neurons with no input, and stay zero.
    """
    J = variable_part(group.inputs["J"])
    start = min((terms.rows[0] for terms in J.terms), default=0)
    for terms in J.terms:
        index = np.arange(J.size - start)
        if (
            terms.buffer is not None
            and terms.buffer in products
            and terms.buffer.size == len(index) == reads[terms.buffer].sum()
            and terms.factors.size == 0
            and np.array_equal(terms.columns, index)
            and np.array_equal(terms.rows, index + start)
        ):
            offset = asm.reserve(J.size)
            asm.place(terms.buffer, offset + int(start))
            asm.currents[group] = offset, [t for t in J.terms if t is not terms]
            return
