"""Instructions for matrix products and learning."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from nengo_dl.engines.native import matrix_kernels as kernels
from nengo_dl.engines.native.assembler import Assembler
from nengo_dl.engines.native.compiling import Kernel
from nengo_dl.engines.native.map_steps import locate, locate_parts
from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Group, LinearMap

# With fewer, a thread's last block, which needs the slowest kernel, would dominate.
_BLOCKS_PER_THREAD = 20


def _kernel_for(rows: int, columns: int, spikes: bool, lanes: int) -> Kernel:
    """The kernel with the fewest vector operations, if a fifth of the neurons fire."""
    height, width = -(-rows // lanes), -(-columns // lanes)
    costs = {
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
    sources = locate_parts(asm, x, columns)
    targets = asm.offset(group.outputs["y"]) + np.cumsum(rows) - rows
    table = np.column_stack([np.zeros_like(rows), sources, targets, rows, columns])
    chosen = [
        _kernel_for(block.rows, block.columns, spikes, asm.lanes)
        for block, spikes in zip(blocks, reads_spikes(asm, x, columns), strict=True)
    ]
    # Kernels that write whole vectors must go in the order of their outputs. The other
    # goes last, in the order of its inputs, so that each is fetched from memory once.
    exact = np.array([kernel is kernels.by_rows for kernel in chosen])
    by_source = np.argsort(sources, kind="stable")
    for order in (np.flatnonzero(~exact), by_source[exact[by_source]]):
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
    asm: Assembler, kernel: Kernel, blocks: list[kinds.Block], table: np.ndarray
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
    arguments = [len(blocks), asm.indices(table), asm.constant(np.concatenate(packed))]
    if kernel is kernels.by_spikes:
        arguments += asm.bit_table, asm.reserve(table[:, 4].max())
    asm.emit(kernel, *arguments)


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
    matrices = locate_parts(asm, group.inputs["matrix"], np.full(count, size))
    sources = locate_parts(asm, group.inputs["x"], np.full(count, kind.columns))
    targets = asm.offset(group.outputs["y"]) + kind.rows * np.arange(count)
    table = np.broadcast_arrays(matrices, sources, targets, kind.rows, kind.columns)
    asm.emit(kernels.by_rows, count, asm.indices(np.column_stack(table)), 0)


def plastic(asm: Assembler, group: Group) -> None:
    """The changes of learning rules, one rule after another."""
    kind = group.kind
    assert isinstance(kind, kinds.Plastic)
    rows, columns, count = kind.rows, kind.columns, len(group.members)
    places = {
        name: locate_parts(asm, value, np.full(count, value.size // count))
        for name, value in group.inputs.items()
    }
    for i in range(count):
        weights = asm.offset(group.outputs["weights"]) + i * rows * columns
        # Every decay acts on the old weights, so the one rule with a decay goes first.
        for rule in np.argsort(np.logical_not(kind.decays), kind="stable"):
            decay = places[f"decay{rule}"][i] if kind.decays[rule] else -1
            left, right = places[f"left{rule}"][i], places[f"right{rule}"][i]
            asm.emit(kernels.add_outer, rows, columns, weights, left, right, decay)


def least_squares(asm: Assembler, group: Group) -> None:
    """Recursive least squares."""
    assert isinstance(group.kind, kinds.LeastSquares)
    n, first = group.kind.size, locate(asm, group.inputs["x"])
    product = asm.reserve(n)
    for i in range(len(group.members)):
        x, gain = first + i * n, asm.offset(group.outputs["gain"]) + i * n
        inverse = asm.offset(group.outputs["inverse"]) + i * n * n
        asm.emit(kernels.by_rows, 1, asm.indices([inverse, x, product, n, n]), 0)
        asm.emit(kernels.least_squares_gain, n, x, product, gain)
        asm.emit(kernels.add_outer, n, n, inverse, product, gain, -1)
