"""Synapses, and the groups that only pass values on."""

import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels.formulas import add_to, formula_kernel
from nengo_dl.engines.graph.kernels.packing import Packing
from nengo_dl.engines.graph.kernels.stage import (
    STEP,
    Kernel,
    Mode,
    flat,
    lower,
    split,
    spread,
    time_of,
)
from nengo_dl.plan.filters import LOW_ORDER, state_names
from nengo_dl.plan.kinds import Clock, Filter, Hold, Sum, Taps
from nengo_dl.plan.plan import Group


@lower.register
def _clock(kind: Clock, group: Group, packing: Packing) -> Kernel:
    def apply(given: Values, values: Values, mode: Mode) -> Values:
        step = ops.cast(values[STEP], packing.dtype)
        time = time_of(values, packing.dt, packing.dtype)
        return {
            "step": spread(ops.reshape(step, (1,)), values),
            "time": spread(ops.reshape(time, (1,)), values),
        }

    return Kernel(apply)


@lower.register(Sum)
@lower.register(Hold)
def _pass_on(kind: Sum | Hold, group: Group, packing: Packing) -> Kernel:
    return Kernel(lambda given, values, mode: {"y": given["x"]})


@lower.register
def _taps(kind: Taps, group: Group, packing: Packing) -> Kernel:
    """``y = taps . history``, after ``u`` has joined the history."""
    key, size = packing.constant(np.array(kind.taps, float)), group.outputs["y"].size

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        older = split(given["history"], size, len(kind.taps))[:, :, :-1]
        history = ops.concatenate([given["u"][:, :, None], older], 2)
        return {"y": ops.sum(history * values[key], axis=2), "history": flat(history)}

    return Kernel(apply)


@lower.register
def _filter(kind: Filter, group: Group, packing: Packing) -> Kernel:
    """``(x, y) = [[A, B], [C, D]] (x, u)``: as a formula, or as a matrix product."""
    if kind.order <= LOW_ORDER:
        return formula_kernel(kind, group, packing)
    states, systems = state_names(kind.order), group.members
    keys = [packing.constant(system.matrix(kind.slow).T) for system in systems]
    ends = np.cumsum([system.size for system in systems]).tolist()

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        xs = ops.stack([given[role] for role in (*states, "u")], axis=2)
        parts = [
            ops.matmul(xs[:, start:end], values[key])
            for start, end, key in zip([0, *ends], ends, keys, strict=False)
        ]
        *rows, y = ops.unstack(ops.concatenate(parts, 1), kind.order + 1, axis=2)
        results = {"y": y}
        for name, row in zip(states, rows, strict=True):
            results |= add_to(given, name, row) if kind.slow else {name: row}
        return results

    return Kernel(apply)
