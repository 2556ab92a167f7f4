"""The state of Nengo's linear filters, which a plan keeps in other coordinates."""

from dataclasses import dataclass

import nengo
import numpy as np
from nengo.builder import Signal
from nengo.builder.processes import SimProcess

from nengo_dl.hosts.processes import filter_matrix
from nengo_dl.plan import filters
from nengo_dl.plan.plan import Plan, Span

# Beyond this condition number, a change of coordinates would show mostly rounding.
_WORST = 1e9


@dataclass(frozen=True, eq=False)
class FilterState:
    """Nengo's ``X``, where the plan's ``spans`` hold the rows of ``matrix @ X``."""

    spans: tuple[Span, ...]
    matrix: np.ndarray


def _reach(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """The states that input leads to. They correspond between forms of one filter."""
    change = A - np.eye(len(A))
    return np.column_stack(
        [np.linalg.matrix_power(change, k) @ B for k in range(len(A))]
    )


def _output_of(plan: Plan, op: SimProcess) -> FilterState | None:
    name = f"{plan.circuit.names.get(op.output)}.y"
    span = plan.spans.get(op.output, plan.named_state.get(name))
    return None if span is None else FilterState((span,), np.eye(1))


def _state_of(plan: Plan, op: SimProcess) -> FilterState | None:
    dt, order = plan.circuit.dt, len(op.state["X"].initial_value)
    ours = filters.system_of(op.process, dt)
    if len(ours.A) == 0:  # The output is the state.
        return _output_of(plan, op) if order == 1 else None
    stem = plan.circuit.names.get(op.output)
    names = [f"{stem}.{name}" for name in filters.state_names(len(ours.A))]
    if len(ours.A) != order or not all(name in plan.named_state for name in names):
        return None
    nengos = filter_matrix(op.process, order, dt)[:order]
    theirs = _reach(nengos[:, :order], nengos[:, order])
    scales = np.abs(theirs).max(axis=0)
    if not scales.all() or np.linalg.cond(theirs / scales) > _WORST:
        return None
    matrix = (_reach(ours.A, ours.B) / scales) @ np.linalg.inv(theirs / scales)
    return FilterState(tuple(plan.named_state[name] for name in names), matrix)


def filter_state(plan: Plan, signal: Signal) -> FilterState | None:
    """Where a signal is, if it belongs to a filter that the plan runs itself."""
    for op in plan.circuit.operators:
        if isinstance(op, SimProcess) and filters.is_filter(op):
            if op.output is signal and op.mode == "set":
                return _output_of(plan, op)
            if op.state.get("X") is signal and isinstance(
                op.process, nengo.LinearFilter
            ):
                return _state_of(plan, op)
    return None
