"""A plan's linear maps in C. Each element is summed where it is used."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from nengo_dl.deploy.c import eight_bits
from nengo_dl.deploy.c.statements import CListing
from nengo_dl.plan.plan import Buffer

# From this many weights for each spiking neuron, following spikes is the less work.
_FAN_OUT = 4


@dataclass(frozen=True, eq=False)
class Summand:
    """``matrix @ buffer``. ``owner`` names the weights in a report of sizes."""

    buffer: Buffer
    matrix: sparse.csr_matrix
    owner: str
    spiking: bool = False


@dataclass(frozen=True, eq=False)
class Sums:
    """The vector ``offset + sum(summands)``."""

    offset: np.ndarray
    summands: tuple[Summand, ...]
    owner: str = "biases"

    @classmethod
    def of(cls, buffer: Buffer) -> "Sums":
        """The values of a buffer, as they are."""
        whole = sparse.identity(buffer.size, format="csr")
        return cls(np.zeros(buffer.size), (Summand(buffer, whole, ""),))

    def part(self, start: int, size: int) -> "Sums":
        """Some of the elements."""
        rows = slice(start, start + size)
        cut = (
            Summand(s.buffer, s.matrix[rows], s.owner, s.spiking) for s in self.summands
        )
        return Sums(
            self.offset[rows], tuple(s for s in cut if s.matrix.nnz), self.owner
        )

    def ready(self, code: CListing, int8: bool) -> "Sums":
        """Equal sums, once code is added that spreads spikes over sparse weights."""
        summands = []
        for summand in self.summands:
            matrix = summand.matrix
            if summand.spiking and matrix.nnz >= _FAN_OUT * len(
                np.unique(matrix.indices)
            ):
                summand = _spread(code, summand, int8)
            summands.append(summand)
        return Sums(self.offset, tuple(summands), self.owner)

    def define(self, code: CListing, name: str, index: str, int8: bool) -> None:
        """Add statements that declare ``name`` as the element at ``index``."""
        terms = (
            [code.lookup(self.offset, index, self.owner)] if self.offset.any() else []
        )
        plain = [s for s in self.summands if (np.diff(s.matrix.indptr) == 1).all()]
        terms += [_product(code, s, s.matrix.data, index) for s in plain]
        code.add(f"real {name} = {' + '.join(terms) or 0};")
        for summand in self.summands:
            if summand not in plain:
                _gather(code, summand, name, index, int8)

    def store(self, code: CListing, target: str, int8: bool, cast: str = "") -> None:
        """Add code that writes every element into the array ``target``."""
        sums = self.ready(code, int8)
        with code.loop("i", len(self.offset)):
            sums.define(code, "x", "i", int8)
            code.add(f"{target}[i] = {cast}x;")


#: The inputs of a group, by name.
GroupInputs = Mapping[str, Sums]


def _product(code: CListing, summand: Summand, weights: np.ndarray, entry: str) -> str:
    column = code.lookup(summand.matrix.indices, entry, summand.owner)
    value = f"{code.pointer(summand.buffer)}[{column}]"
    if (weights == 1).all():
        return value
    return f"{code.lookup(weights, entry, summand.owner)} * {value}"


def _span(counts: np.ndarray) -> slice:
    used = np.flatnonzero(counts)
    return slice(used[0], used[-1] + 1)


def _gather(
    code: CListing, summand: Summand, name: str, index: str, int8: bool
) -> None:
    """Add a row's terms, which may be none or many."""
    matrix, owner = summand.matrix, summand.owner
    counts = np.diff(matrix.indptr)
    rows = _span(counts)
    counts, starts = counts[rows], matrix.indptr[rows.start : rows.stop + 1]
    row = f"({index} - {rows.start})" if rows.start else index
    limits = [f"{index} >= {rows.start}"] if rows.start else []
    limits += [f"{index} < {rows.stop}"] if rows.stop < matrix.shape[0] else []
    head = f"if ({' && '.join(limits)})" if limits else ""
    if (counts == 1).all():
        code.add(f"{head} {name} += {_product(code, summand, matrix.data, row)};")
        return
    outputs = np.arange(len(counts)).repeat(counts)
    weights, scale = eight_bits.stored(matrix.data, outputs, len(counts), int8)
    with code.block(head):
        first, last = (code.lookup(starts, r, owner) for r in (row, f"({row} + 1)"))
        code.add("real total = 0;")
        with code.loop("k", last, first):
            code.add(f"total += {_product(code, summand, weights, 'k')};")
        factor = "" if scale is None else f"{code.lookup(scale, row, owner)} * "
        code.add(f"{name} += {factor}total;")


def _spread(code: CListing, summand: Summand, int8: bool) -> Summand:
    """Add code that follows each spike to its targets, and give where it puts them."""
    rows, owner = _span(np.diff(summand.matrix.indptr)), summand.owner
    matrix = summand.matrix[rows].tocsc()
    columns = _span(np.diff(matrix.indptr))
    starts = matrix.indptr[columns.start : columns.stop + 1]
    result = Buffer("spread", matrix.shape[0])
    weights, scale = eight_bits.stored(matrix.data, matrix.indices, result.size, int8)
    y = code.zeros(result)
    with code.loop("i", len(starts) - 1):
        code.add(f"const real x = {code.pointer(summand.buffer)}[{columns.start} + i];")
        code.add("if (x == 0) continue;")
        first, last = (code.lookup(starts, i, owner) for i in ("i", "(i + 1)"))
        with code.loop("k", last, first):
            row, weight = (
                code.lookup(a, "k", owner) for a in (matrix.indices, weights)
            )
            code.add(f"{y}[{row}] += {weight} * x;")
    factors = np.ones(result.size) if scale is None else scale
    shape = summand.matrix.shape[0], result.size
    return Summand(result, sparse.diags(factors, -rows.start, shape, "csr"), owner)
