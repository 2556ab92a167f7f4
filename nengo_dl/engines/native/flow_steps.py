"""Instructions for the clock, for sums, and for the synapses that are no formula."""

from collections.abc import Callable, Container

import numpy as np

from nengo_dl.engines.native import flow_kernels as kernels
from nengo_dl.engines.native.assembler import Assembler
from nengo_dl.engines.native.map_steps import evaluate, locate
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan import filters, kinds
from nengo_dl.plan.plan import Buffer, Group


def clock(asm: Assembler, group: Group) -> None:
    """The step and the time."""
    step, time = (asm.offset(group.outputs[name]) for name in ("step", "time"))
    asm.emit(kernels.clock, step=step, time=time, dt=asm.constant([asm.dt], np.float64))


def add_up(asm: Assembler, group: Group) -> None:
    """A shared sum."""
    evaluate(asm, group.inputs["x"], asm.offset(group.outputs["y"]))


def hold(asm: Assembler, group: Group, unsafe: Container[Buffer]) -> Callable[[], None]:
    """Values kept for the next step."""
    x, y = locate(asm, group.inputs["x"], unsafe), group.outputs["y"]
    return lambda: asm.emit(kernels.assign, "memory", size=y.size, y=asm.offset(y), x=x)


def high_order(
    asm: Assembler, group: Group, unsafe: Container[Buffer]
) -> Callable[[], None]:
    """Synapses of one order, as a matrix product for each element."""
    kind, y, n = group.kind, group.outputs["y"], asm.lanes
    assert isinstance(kind, kinds.Filter)
    matrices = np.array([s.matrix(kind.slow).ravel() for s in group.members], asm.dtype)
    each = np.repeat(matrices, [system.size for system in group.members], axis=0)
    each = np.pad(each, ((0, -y.size % n), (0, 0)))
    names = filters.state_names(kind.order)
    names += [name + RESIDUAL for name in names if kind.slow]
    arguments = {
        "size": y.size,
        "order": kind.order,
        "y": asm.offset(y),
        "u": locate(asm, group.inputs["u"], unsafe),
        "matrices": asm.constant(each.reshape(-1, n, each.shape[1]).swapaxes(1, 2)),
        "places": asm.indices([asm.offset(group.outputs[name]) for name in names]),
        "spare": asm.reserve(n * (kind.order + 1)),
    }
    return lambda: asm.emit(kernels.state_space, kind.slow, **arguments)


def taps(asm: Assembler, group: Group, unsafe: Container[Buffer]) -> Callable[[], None]:
    """Synapses with a finite response."""
    assert isinstance(group.kind, kinds.Taps)
    arguments = {name: asm.offset(buffer) for name, buffer in group.outputs.items()} | {
        "size": group.outputs["y"].size,
        "u": locate(asm, group.inputs["u"], unsafe),
        "taps": asm.constant(group.kind.taps),
        "length": len(group.kind.taps),
    }
    return lambda: asm.emit(kernels.convolve_taps, **arguments)
