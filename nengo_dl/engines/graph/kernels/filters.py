"""Synapses, and the groups that only pass values on."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Tensor, Values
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
from nengo_dl.plan.filters import tuned_coefficients
from nengo_dl.plan.kinds import Clock, Filter, Hold, Sum, System, Taps
from nengo_dl.plan.plan import Group

#: A number that all elements share, or the key of a vector with one for each.
Coefficient = float | str

# Above this order, a matrix product per filter is less work than a term per entry.
_LOW_ORDER = 6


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
    """``(y, x) = [[C, D], [A, B]] (x, u)``. At order 0, ``y`` stands in for ``x``."""
    if kind.order > _LOW_ORDER:
        return _high_order(kind.order, group.members, packing)
    states = [f"x{i}" for i in range(kind.order)]
    matrix = (_tuned if kind.tuned else _fixed)(kind.order, group.members, packing)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        xs = [given[role] for role in (*(states or ["y"]), "u")]
        rows = zip(("y", *states), matrix, strict=True)
        return {role: _combine(row, xs, values) for role, row in rows}

    return Kernel(apply)


def _combine(row: list[Coefficient], xs: list[Tensor], values: Values) -> Tensor:
    pairs = zip(row, xs, strict=True)
    terms = [x * (values[c] if isinstance(c, str) else c) for c, x in pairs if c != 0]
    return reduce(add, terms) if terms else ops.zeros_like(xs[0])


def _arrange(A: Any, B: Any, C: Any, D: Any) -> list[list[Any]]:
    return [[*C, D], *([*row, b] for row, b in zip(A, B, strict=True))]


def _matrix(system: System) -> np.ndarray:
    B, C = np.ravel(system.B), np.ravel(system.C)
    return np.array(_arrange(np.reshape(system.A, (len(B), len(B))), B, C, system.D))


def _fixed(order: int, systems: Sequence[System], packing: Packing) -> list[list[Any]]:
    sizes = [system.size for system in systems]

    def coefficient(each: np.ndarray) -> Coefficient:
        if np.all(each == each[0]):
            return float(each[0])
        return packing.constant(np.repeat(each.astype(float), sizes))

    entries = np.stack([_matrix(system) for system in systems], axis=-1)
    return [[coefficient(each) for each in row] for row in entries]


def _tuned(order: int, systems: Sequence[Any], packing: Packing) -> list[list[Any]]:
    owners = np.repeat(np.arange(len(systems)), [system.size for system in systems])
    log_taus = packing.stack([system.log_tau for system in systems])

    def entry(i: int, j: int) -> Callable[[Tensor], Tensor]:
        def compute(log_tau: Tensor) -> Tensor:
            tau = ops.exp(log_tau[:, 0])
            value = _arrange(*tuned_coefficients(order, tau, packing.dt, ops.exp))[i][j]
            return ops.zeros_like(tau) + value

        return compute

    return [
        [
            packing.add(packing.take(log_taus.then(entry(i, j)), owners, len(systems)))
            for j in range(max(order, 1) + 1)
        ]
        for i in range(order + 1)
    ]


def _high_order(order: int, systems: Sequence[System], packing: Packing) -> Kernel:
    states = [f"x{i}" for i in range(order)]
    keys = [packing.constant(_matrix(system).T.astype(float)) for system in systems]
    ends = np.cumsum([system.size for system in systems]).tolist()

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        xs = ops.stack([given[role] for role in (*states, "u")], axis=2)
        parts = [
            ops.matmul(xs[:, start:end], values[key])
            for start, end, key in zip([0, *ends], ends, keys, strict=False)
        ]
        results = ops.unstack(ops.concatenate(parts, 1), order + 1, axis=2)
        return dict(zip(("y", *states), results, strict=True))

    return Kernel(apply)
