"""Finding the parameters that Python code hides from a loss."""

import collections
from collections.abc import Iterable

import nengo
from nengo.builder import Model, Operator, Signal

from nengo_dl._support.messages import listing, warn
from nengo_dl.plan.kinds import Host
from nengo_dl.runtime.simulation import Simulation


def _upstream(
    start: Iterable[Signal], writers: dict[Signal, list[Operator]], stop: set[Operator]
) -> set[Signal | Operator]:
    """The signals and operators that ``start`` depends on, up to ``stop``."""
    todo = [signal.base for signal in start]
    seen: set[Signal | Operator] = set(todo)
    while todo:
        for operator in writers[todo.pop()]:
            if operator not in seen:
                seen.add(operator)
                fresh = {s.base for s in operator.reads} - seen
                if operator not in stop:
                    seen |= fresh
                    todo += fresh
    return seen


def warn_of_barriers(simulation: Simulation, signals: list[Signal]) -> None:
    """Name the trainable parameters that reach ``signals`` only through Python code."""
    plan, circuit = simulation.plan, simulation.circuit
    groups = (*plan.groups, *plan.updates)
    hosts = [op for g in groups if isinstance(g.kind, Host) for op in g.members]
    if not hosts:
        return
    writers = collections.defaultdict(list)
    for operator in circuit.operators:
        for signal in (*operator.sets, *operator.incs, *operator.updates):
            writers[signal.base].append(operator)
    reached = _upstream(signals, writers, set(hosts))
    hidden = _upstream(signals, writers, set()) - reached
    lost: dict[Signal | Operator, str] = {
        p.signal.base: f"the {p.attribute} of {p.owner}"
        for p in circuit.parameters
        if p.trainable and p.signal.base in hidden
    }
    for operator, layer in simulation.graph.layer_of.items():
        if operator in hidden and layer.trainable_weights:
            lost[operator] = f"the weights of {operator.tag}"
    if lost:
        barriers = [
            _owner(op, simulation.model)
            for op in hosts
            if op in reached and lost.keys() & _upstream(op.reads, writers, set())
        ]
        warn(
            f"No gradient passes through the Python code of {listing(barriers)}, so "
            f"fit cannot train {listing(lost.values())}. Use a TensorNode or "
            "register_kernel, or mark those objects as not trainable."
        )


def _owner(operator: Operator, model: Model) -> str:
    """The node or neurons whose code an operator runs, or else its own description."""
    written = {*operator.sets, *operator.incs, *operator.updates}
    for obj, signals in model.sig.items():
        if not isinstance(obj, nengo.Connection) and signals.get("out") in written:
            return str(obj)
    return str(operator.tag or operator)
