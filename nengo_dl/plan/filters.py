"""Reading the synapses that have built-in kernels."""

import math
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import nengo
import numpy as np
import scipy.linalg
from nengo.utils.filter_design import cont2discrete, tf2ss

from nengo_dl import expr
from nengo_dl.expr import passes
from nengo_dl.models import Dynamics, registry, synapses
from nengo_dl.models.ranges import POSITIVE
from nengo_dl.plan import kinds, precision
from nengo_dl.plan.flow import Flow, Unit
from nengo_dl.synapses import Delay
from nengo_dl.varied import PerChannel

#: Above this order, a matrix product per filter is less work than a term per entry.
LOW_ORDER = 6


@lru_cache(maxsize=256)
def _built_in(cls: type) -> type | None:
    return registry.dynamics_of(
        cls, (nengo.LinearFilter, nengo.Triangle, Delay, PerChannel)
    )


def is_filter(op: Any) -> bool:
    """Whether a ``SimProcess`` is a built-in synapse that starts at rest."""
    cls: type = type(op.process)
    return (
        op.input is not None
        and _built_in(cls) is not None
        and registry.kernel_for(cls) is None
        and not registry.is_patched(op.process)
        and not any(np.any(signal.initial_value) for signal in op.state.values())
    )


def order_of(synapse: nengo.Process) -> int | None:
    """The ``Filter.order`` of a synapse that has only a time constant; else None."""
    each = isinstance(synapse, PerChannel)
    return synapses.tunable_order(synapse.synapse if each else synapse)


@lru_cache(maxsize=4096)
def _tuned_system(order: int, tau: float, dt: float) -> kinds.System:
    A, B, C, D = synapses.coefficients(order, dt / tau, math.exp)
    return kinds.System(0, np.reshape(A, (order, order)), np.array(B), np.array(C), D)


def _precise_product(P: np.ndarray, Q: np.ndarray) -> np.ndarray:
    """
    ``P @ Q``, with about 20 bits more than float64 has against cancellation.

    The leading bits of each multiply and sum exactly. NumPy's ``longdouble`` is no
    help: on some ARM machines it is float64.
    """
    bits = (53 - len(Q).bit_length()) // 2

    def leading(M: np.ndarray, axis: int) -> np.ndarray:
        exponent = np.frexp(np.abs(M).max(axis, keepdims=True))[1] - bits
        return np.ldexp(np.rint(np.ldexp(M, -exponent)), exponent)

    p, q = leading(P, 1), leading(Q, 0)
    return p @ q + (p @ (Q - q) + (P - p) @ Q)


def _well_conditioned(
    A: np.ndarray, B: np.ndarray, C: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """
    The same filter, in coordinates that survive rounding to single precision.

    Rounding the companion form moves poles far enough to make a filter unstable, and
    its states differ by dozens of orders of magnitude. The Schur form has its poles on
    the diagonal, and scaling brings the states to the size of the output.
    """
    identity = np.eye(len(A))
    _, (scales, _) = scipy.linalg.matrix_balance(A - identity, False, separate=True)
    balanced = A * scales / scales[:, None]
    Z = scipy.linalg.schur(balanced - identity)[1]

    def in_new_basis(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """``inv(Z) @ left @ right``. The poles are so sensitive that it is refined."""
        first = Z.T @ left @ right
        error = _precise_product(np.hstack([left, -Z]), np.vstack([right, first]))
        return first + Z.T @ error

    A, B = (
        in_new_basis(balanced, Z),
        in_new_basis(identity, (B / scales)[:, None])[:, 0],
    )
    C = _precise_product((C * scales)[None], Z)[0]
    size = np.linalg.norm(C) or 1.0
    return A, B * size, C / size


@lru_cache(maxsize=4096)
def _general_system(
    num: tuple[float, ...], den: tuple[float, ...], method: str | None, dt: float
) -> kinds.System:
    A, B, C, D = tf2ss(np.array(num), np.array(den))
    if method is not None and len(A):
        A, B, C, D, _ = cont2discrete((A, B, C, D), dt, method=method)
    B, C, D = B.ravel(), C.ravel(), D.item()
    none = np.zeros((0, 0)), np.zeros(0)
    if len(A) == 0:
        return kinds.System(0, *none, np.zeros(1), D)
    A, B, C = _well_conditioned(A, B, C)
    if D != 0:
        return kinds.System(0, A, B, C, D)
    # Without a direct term, Nengo reads the output from the state after updating it.
    if len(A) == 1:
        return kinds.System(0, *none, A.ravel(), float(C @ B))
    return kinds.System(0, A, B, C @ A, float(C @ B))


def system_of(synapse: Any, dt: float) -> kinds.System:
    """A ``LinearFilter``, discretised, in the coordinates that the plan uses."""
    if (order := order_of(synapse)) is not None:
        tau = synapse.tau  # Of several, the slowest decides what precision is needed.
        return _tuned_system(order, tau if np.isscalar(tau) else tau.max(), dt)
    method = synapse.method if synapse.analog else None
    return _general_system(tuple(synapse.num), tuple(synapse.den), method, dt)


def filter_unit(flow: Flow, op: Any, update: bool) -> Unit:
    """Add a synapse, whose input ``u`` is yet to be given."""
    size, dt = op.output.size, flow.circuit.dt
    y = flow.state(op.output, "" if update else "y")
    if isinstance(op.process, nengo.Triangle):
        taps = np.arange(round(op.process.t / dt) + 1, 0, -1)
        unit = Unit(kinds.Taps(tuple((taps / taps.sum()).tolist())), {}, update=update)
        return flow.add(
            unit, y=y, history=flow.state(op.output, "history", size * len(taps))
        )
    tuned, own = flow.circuit.tuned.get(op, ()), {}
    if isinstance(op.process, PerChannel) and not tuned:
        own = {"fixed_log_tau": np.log(op.process.tau)}
    system = system_of(op.process, dt)
    order, h = len(system.A), _slowest(system)
    slow = precision.is_slow(flow, h, bool(tuned)) or precision.is_slowed(flow, op, h)
    kind = kinds.Filter(order, tuned[0].attribute if tuned else "".join(own), slow)
    state = {name: flow.state(op.output, name) for name in state_names(order)[:order]}
    if kind.slow:
        for name in state_names(order):
            part = "" if name == "y" and update else name
            state[name + passes.RESIDUAL] = precision.residual(flow, op.output, part)
    system = replace(system, size=size, tuned=tuned, dt=dt, own=own)
    return flow.add(Unit(kind, {}, system, update=update), y=y, **state)


@lru_cache(maxsize=4096)
def _slowest(system: kinds.System) -> float:
    """The least fraction by which a mode of the filter changes in a step."""
    poles = np.linalg.eigvals(system.A) if len(system.A) else system.C
    return float(np.abs(1 - poles).min())


def state_names(order: int) -> list[str]:
    """The outputs of a filter that its next step depends on."""
    return [f"x{i}" for i in range(order)] or ["y"]


@cache
def dynamics(kind: kinds.Filter) -> Dynamics:
    """A filter's step, with a term for each entry of ``System.matrix``."""
    states = state_names(kind.order)
    columns = [expr.variable(name) for name in (*states, "u")]
    rows = [*states[: kind.order], "y"]
    matrix = [
        [expr.constant(f"{i},{j}") for j in range(len(columns))]
        for i in range(len(rows))
    ]
    if kind.tuned:
        h = expr.constant("dt") / POSITIVE.value(expr.constant(kind.tuned))
        A, B, C, D = synapses.coefficients(kind.order, h, expr.exp)
        matrix = [*([*row, b] for row, b in zip(A, B, strict=True)), [*C, D]]

    results = {}
    for name, row in zip(rows, matrix, strict=True):
        own, slow = expr.variable(name), kind.slow and name in states
        terms = [
            (k - 1 if slow and x is own else k) * x
            for k, x in zip(row, columns, strict=True)
        ]
        total = sum(terms[1:], terms[0])
        results[name] = expr.apply("accumulate", own, total) if slow else total
    return Dynamics("Filter", passes.compensated(expr.Formula(results), states))
