"""Instructions for matrix products and learning."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from nengo_dl.engines.native import matrix_kernels as kernels
from nengo_dl.engines.native.assembler import Assembler
from nengo_dl.engines.native.compiling import Routine
from nengo_dl.engines.native.map_steps import is_slice, locate, locate_parts
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Group, LinearMap

# With fewer, a thread's last block, which needs the slowest kernel, would dominate.
_BLOCKS_PER_THREAD = 20
_NOWHERE = 2**62


def _kernel_for(rows: int, columns: int, spikes: bool, lanes: int) -> Routine:
    """The kernel with the fewest vector operations, if a fifth of the neurons fire."""
    height, width = -(-rows // lanes), -(-columns // lanes)
    costs: dict[Routine, float] = {
        kernels.by_rows: rows * (width + 6.0),
        kernels.by_columns: height * (columns + 2.0),
    }
    if spikes:
        costs[kernels.by_spikes] = 4 * width + 10 + height * (0.3 * columns + 10)
    best = min(costs, key=costs.__getitem__)
    return kernels.by_one_column if columns == 1 else best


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
    chosen = [
        _kernel_for(block.rows, block.columns, spikes, asm.lanes)
        for block, spikes in zip(blocks, reads_spikes(asm, x, columns), strict=True)
    ]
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
        order = order[~absorbed[order]]
        n_parts = asm.n_parts(2 * int(rows[order] @ columns[order]))
        n_parts = min(n_parts, 1 + len(order) // _BLOCKS_PER_THREAD)
        for i in asm.side_by_side(n_parts):
            members = np.array_split(order, n_parts)[i].tolist()
            if i < n_parts - 1:  # Nothing may spill into the next thread's outputs.
                count = 1 + np.searchsorted(np.cumsum(rows[members[::-1]]), asm.lanes)
                for j in members[-count:]:
                    chosen[j] = kernels.by_rows
            for kernel, run in _runs(members, chosen.__getitem__):
                _emit_blocks(asm, kernel, [blocks[j] for j in run], table[run])


def _emit_blocks(
    asm: Assembler, kernel: Routine, blocks: list[kinds.Block], table: np.ndarray
) -> None:
    packed, size = [], 0
    for shape, same in _runs(
        range(len(blocks)), lambda i: (blocks[i].rows, blocks[i].columns)
    ):
        matrices = np.stack([asm.value(blocks[i].parameter) for i in same])
        if kernel is not kernels.by_rows:
            matrices = panels(matrices.reshape(-1, *shape), asm.lanes)
        table[same, 0] = size + matrices.shape[1] * np.arange(len(same))
        packed.append(matrices.ravel())
        size += matrices.size
    asm.emit(
        kernel,
        count=len(blocks),
        table=asm.indices(table),
        matrices=asm.constant(np.concatenate(packed)),
        **(asm.spike_search(table[:, 4].max()) if kernel is kernels.by_spikes else {}),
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
    for i in range(count):
        asm.emit(
            kernels.add_outer,
            kind.decays,
            "residual" in places,
            "x" in places,
            rows=kind.rows,
            columns=kind.columns,
            **{name: offsets[i] for name, offsets in places.items()},
        )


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
