"""Instructions for synapses and the other elementwise groups."""

import math
from collections.abc import Mapping

import numpy as np

from nengo_dl.engines.native import flow_kernels as kernels
from nengo_dl.engines.native.assembler import Assembler
from nengo_dl.engines.native.map_steps import evaluate, locate
from nengo_dl.plan import kinds
from nengo_dl.plan.filters import tuned_coefficients
from nengo_dl.plan.plan import Group


def clock(asm: Assembler, group: Group) -> None:
    """The step and the time."""
    step, time = (asm.offset(group.outputs[name]) for name in ("step", "time"))
    asm.emit(kernels.clock, step, time, asm.constant([asm.dt], np.float64))


def add_up(asm: Assembler, group: Group) -> None:
    """A shared sum."""
    evaluate(asm, group.inputs["x"], asm.offset(group.outputs["y"]))


def multiply(asm: Assembler, group: Group) -> None:
    """An elementwise product."""
    y, a, b = group.outputs["y"], *(locate(asm, group.inputs[name]) for name in "ab")
    asm.emit(kernels.multiply, y.size, asm.offset(y), a, b)


def hold(asm: Assembler, group: Group, inputs: Mapping[str, int]) -> None:
    """Values kept for the next step."""
    y = group.outputs["y"]
    asm.emit(kernels.copy, y.size, asm.offset(y), inputs["x"])


def _matrix(asm: Assembler, system: kinds.System) -> list[float]:
    """``[[A, B], [C, D]]``, flat."""
    A, B, C, D = system.A.tolist(), system.B.tolist(), system.C.tolist(), system.D
    if system.log_tau is not None:
        tau = math.exp(asm.value(system.log_tau)[0])
        A, B, C, D = tuned_coefficients(len(A), tau, asm.dt, math.exp)
    return [*(x for row, b in zip(A, B, strict=True) for x in (*row, b)), *C, D]


def linear_filter(asm: Assembler, group: Group, inputs: Mapping[str, int]) -> None:
    """Synapses of one order."""
    assert isinstance(group.kind, kinds.Filter)
    order, y, n = group.kind.order, group.outputs["y"], asm.lanes
    matrices = np.array([_matrix(asm, system) for system in group.members], asm.dtype)
    each = np.repeat(matrices, [system.size for system in group.members], axis=0)
    each = np.pad(each, ((0, -y.size % n), (0, 0)))
    packed = asm.constant(each.reshape(-1, n, each.shape[1]).swapaxes(1, 2))
    arguments = y.size, asm.offset(y), inputs["u"], packed
    if order == 0:
        asm.emit(kernels.lowpass, *arguments)
    else:
        state = asm.indices([asm.offset(group.outputs[f"x{i}"]) for i in range(order)])
        asm.emit(
            kernels.state_space, *arguments, order, state, asm.reserve(n * (order + 1))
        )


def taps(asm: Assembler, group: Group, inputs: Mapping[str, int]) -> None:
    """Synapses with a finite response."""
    assert isinstance(group.kind, kinds.Taps)
    y, weights = group.outputs["y"], group.kind.taps
    history = asm.offset(group.outputs["history"])
    arguments = y.size, asm.offset(y), inputs["u"], asm.constant(weights)
    asm.emit(kernels.convolve_taps, *arguments, len(weights), history)
