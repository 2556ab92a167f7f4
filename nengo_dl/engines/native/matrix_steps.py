"""Instructions for matrix products and learning."""

import itertools
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from nengo_dl.engines.native import matrix_kernels as kernels
from nengo_dl.engines.native.assembler import Assembler
from nengo_dl.engines.native.compiling import Routine
from nengo_dl.engines.native.map_steps import is_slice, locate, locate_parts
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Group, LinearMap

_NOWHERE = 2**62
# The columns of a table of blocks.
_MATRIX, _X, _Y, _ROWS, _COLUMNS = range(5)


@lru_cache(maxsize=1024)
def _costs(rows: int, columns: int, spikes: bool, lanes: int) -> dict[Routine, float]:
    """Each kernel's vector operations, if a fifth of the neurons fire."""
    height, width = -(-rows // lanes), -(-columns // lanes)
    costs: dict[Routine, float] = {
        kernels.by_rows: rows * (width + 6.0),
        kernels.by_columns: height * (columns + 2.0),
    }
    if spikes:
        costs[kernels.by_spikes] = 4 * width + 10 + height * (0.3 * columns + 10)
    if columns == 1:
        costs[kernels.by_one_column] = height
    return costs


def panels(matrices: np.ndarray, lanes: int) -> np.ndarray:
    """Matrices in the order in which the products by columns read them."""
    count, rows, columns = matrices.shape
    tall = np.pad(matrices, ((0, 0), (0, -rows % lanes), (0, 0)))
    height = kernels.PANEL * lanes
    split = tall.shape[1] // height * height
    parts = [
        part.reshape(count, part.shape[1] // size, size, columns).swapaxes(2, 3)
        for part, size in ((tall[:, :split], height), (tall[:, split:], lanes))
    ]
    return np.concatenate([part.reshape(count, -1) for part in parts], axis=1)


def matmul(asm: Assembler, group: Group) -> None:
    """Products with constant matrices."""
    blocks, x = group.members, group.inputs["x"]
    rows = np.array([block.rows for block in blocks])
    columns = np.array([block.columns for block in blocks])
    sources = asm.sources[group] = locate_parts(asm, x, columns)
    targets = asm.offset(group.outputs["y"]) + np.cumsum(rows) - rows
    table = np.column_stack([np.zeros_like(rows), sources, targets, rows, columns])
    spiking = reads_spikes(asm, x, columns).tolist()
    costs = [
        _costs(block.rows, block.columns, spikes, asm.lanes)
        for block, spikes in zip(blocks, spiking, strict=True)
    ]
    chosen = [min(options, key=options.__getitem__) for options in costs]
    absorbed = np.zeros(len(blocks), bool)
    absorbed[list(asm.absorbed.get(group, ()))] = True
    # Neurons have already written what they decode, and nothing may spill into that.
    taken = np.append(targets[absorbed], _NOWHERE)
    room = taken[np.searchsorted(taken, targets, "right")] - targets
    for i in np.flatnonzero(room < rows + -rows % asm.lanes):
        chosen[i] = kernels.by_rows
    # Kernels that write whole vectors must go in the order of their outputs. The other
    # goes last, in the order of its inputs, so that each is fetched from memory once.
    exact = np.array([kernel is kernels.by_rows for kernel in chosen])
    by_source = np.argsort(sources, kind="stable")
    for order in (np.flatnonzero(~exact), by_source[exact[by_source]]):
        members = order[~absorbed[order]].tolist()
        for _, run in _runs(members, chosen.__getitem__):
            table[run, _MATRIX] = _pack(asm, chosen[run[0]], [blocks[i] for i in run])
        if members:
            # A vector operation takes about as long as reading six values.
            work = np.array([6 * costs[i][chosen[i]] for i in members])
            _emit_blocks(asm, table[members], [chosen[i] for i in members], work)


def _pack(asm: Assembler, kernel: Routine, blocks: list[kinds.Block]) -> np.ndarray:
    """Lay out matrices as the kernel reads them, and give the address of each."""
    packed, sizes = [], []
    for shape, same in itertools.groupby(blocks, lambda b: (b.rows, b.columns)):
        matrices = np.stack([asm.value(block.parameter) for block in same])
        if kernel is not kernels.by_rows:
            matrices = panels(matrices.reshape(-1, *shape), asm.lanes)
        packed.append(matrices.ravel())
        sizes += [matrices.shape[1]] * len(matrices)
    first = asm.constant(np.concatenate(packed))
    return first + (np.cumsum(sizes) - sizes) * packed[0].itemsize


def _emit_blocks(
    asm: Assembler, table: np.ndarray, chosen: list[Routine], work: np.ndarray
) -> None:
    """Share blocks among threads. A tall one is cut between its panels."""
    n_parts, itemsize = asm.n_parts(int(work.sum())), np.dtype(asm.dtype).itemsize
    rows, panel = table[:, _ROWS], kernels.PANEL * asm.lanes
    done = np.append(0, np.cumsum(work))
    # Each part begins at some row of some block.
    cuts = {(0, 0), (len(table), 0)}
    for share in np.arange(1, n_parts) * done[-1] / n_parts:
        i = int(np.searchsorted(done, share, "right")) - 1
        row = panel * round((share - done[i]) / work[i] * rows[i] / panel)
        cuts.add((i, row) if row < rows[i] else (i + 1, 0))
    ranges = list(itertools.pairwise(sorted(cuts)))
    for part in asm.side_by_side(len(ranges)):
        (first, top), (last, bottom) = ranges[part]
        lines = table[first : last + (bottom > 0)].copy()
        lines[-1, _ROWS] = bottom or lines[-1, _ROWS]
        lines[0] += top * lines[0, _COLUMNS] * itemsize, 0, top, -top, 0
        limit = table[last, _Y] + bottom if last < len(table) else _NOWHERE
        for kernel, run in _runs(range(len(lines)), chosen[first:].__getitem__):
            some, matrices = lines[run], lines[run[0], _MATRIX]
            some[:, _MATRIX] = (some[:, _MATRIX] - matrices) // itemsize
            spikes = kernel is kernels.by_spikes
            asm.emit(
                kernel,
                kernel is not kernels.by_rows and len(ranges) > 1,
                count=len(some),
                table=asm.indices(some),
                matrices=matrices,
                limit=limit,
                **(asm.spike_search(some[:, _COLUMNS].max()) if spikes else {}),
            )


def _runs(items: Any, key: Callable[[int], Any]) -> list[tuple[Any, list[int]]]:
    return [(value, list(run)) for value, run in itertools.groupby(items, key)]


def reads_spikes(asm: Assembler, x: LinearMap, columns: np.ndarray) -> np.ndarray:
    """For each block, whether its input is made of spikes alone."""
    dense = np.zeros(x.size, bool)
    for terms in x.terms:
        dense[terms.rows] |= terms.buffer not in asm.spiking
    return ~np.logical_or.reduceat(dense, np.cumsum(columns) - columns)


def product(asm: Assembler, group: Group) -> None:
    """Products with matrices that change."""
    kind = group.kind
    assert isinstance(kind, kinds.Product)
    size, count = kind.rows * kind.columns, len(group.members)
    sources = locate_parts(asm, group.inputs["x"], np.full(count, kind.columns))
    targets = asm.offset(group.outputs["y"]) + kind.rows * np.arange(count)
    matrix = group.inputs["matrix"]
    if matrix.terms and (learning := asm.deferred.pop(matrix.terms[0].buffer, None)):
        _learn(asm, learning, sources, targets)
        return
    matrices = locate_parts(asm, matrix, np.full(count, size))
    table = np.broadcast_arrays(matrices, sources, targets, kind.rows, kind.columns)
    asm.emit(
        kernels.by_rows, True, count=count, table=asm.indices(np.column_stack(table))
    )


def plastic(asm: Assembler, group: Group) -> None:
    """The changes of learning rules: now, or with a product that comes first."""
    kind, weights = group.kind, group.outputs["weights"]
    assert isinstance(kind, kinds.Plastic)
    for reader in asm.plan.groups:
        reads = [
            (name, value)
            for name, value in reader.inputs.items()
            if any(terms.buffer is weights for terms in value.terms)
        ]
        if reads:
            (name, value), *others = reads
            whole = len(value.terms) == 1 and is_slice(value.terms[0], weights.size)
            same = reader.kind == kinds.Product(kind.rows, kind.columns)
            if (
                same
                and name == "matrix"
                and whole
                and value.size == weights.size
                and not others
            ):
                asm.deferred[weights] = group
                return
            break
    _learn(asm, group)


def _learn(
    asm: Assembler,
    group: Group,
    sources: np.ndarray | None = None,
    targets: np.ndarray | None = None,
) -> None:
    kind, count = group.kind, len(group.members)
    assert isinstance(kind, kinds.Plastic)
    places = {
        name: locate_parts(asm, value, np.full(count, value.size // count))
        for name, value in group.inputs.items()
    }
    places |= _matrices(asm, group, "weights")
    if sources is not None and targets is not None:
        places |= {"x": sources, "y": targets}
    height, width, total = kind.rows, kind.columns, count * kind.rows
    settings = kind.decays, "residual" in places, "x" in places
    strides = dict.fromkeys(("weights", "residual"), width) | {
        name: 1 for name in places if name.startswith(("left", "decay", "y"))
    }

    def emit(start: int, stop: int) -> None:
        """These rows, counted through all the members."""
        for i in range(start // height, -(-stop // height)):
            top, bottom = max(start - i * height, 0), min(stop - i * height, height)
            at = {n: x[i] + top * strides.get(n, 0) for n, x in places.items()}
            asm.emit(
                kernels.add_outer, *settings, rows=bottom - top, columns=width, **at
            )

    # A row's last vector rewrites what follows it, so the rows between threads wait.
    gap = -(-(-width % asm.lanes) // width)
    n_parts = min(asm.n_parts(2 * total * width), max(1, total // (4 * gap + 1)))
    cuts = [total * i // n_parts for i in range(n_parts + 1)]
    for i in asm.side_by_side(n_parts):
        emit(cuts[i], cuts[i + 1] - gap * (i + 1 < n_parts))
    for cut in cuts[1:-1] if gap else ():
        emit(cut - gap, cut)


def _matrices(asm: Assembler, group: Group, name: str) -> dict[str, np.ndarray]:
    """Where each member's matrix is, and its residual, for ``add_outer``."""
    size = group.outputs[name].size
    starts = np.arange(0, size, size // len(group.members))
    return {
        role: asm.offset(group.outputs[output]) + starts
        for role, output in (("weights", name), ("residual", name + RESIDUAL))
        if output in group.outputs
    }


def least_squares(asm: Assembler, group: Group) -> None:
    """Recursive least squares."""
    assert isinstance(group.kind, kinds.LeastSquares)
    n, first = group.kind.size, locate(asm, group.inputs["x"])
    product, matrices = asm.reserve(n), _matrices(asm, group, "inverse")
    for i in range(len(group.members)):
        x, gain = first + i * n, asm.offset(group.outputs["gain"]) + i * n
        inverse = {role: offsets[i] for role, offsets in matrices.items()}
        table = asm.indices([inverse["weights"], x, product, n, n])
        asm.emit(kernels.by_rows, True, count=1, table=table)
        asm.emit(kernels.least_squares_gain, size=n, x=x, product=product, gain=gain)
        settings = (False,), "residual" in inverse, False
        factors = {"left0": product, "right0": gain}
        asm.emit(kernels.add_outer, *settings, rows=n, columns=n, **factors, **inverse)
