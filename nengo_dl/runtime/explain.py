"""Why a simulation takes the time that it does."""

from nengo.builder.operator import SimPyFunc

from nengo_dl.plan import kinds, summary
from nengo_dl.plan.plan import Group
from nengo_dl.runtime import engines
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.tables import Table

# Nanoseconds on one core of a recent CPU: for an operation, a group, and a Python call.
_OPERATION, _GROUP, _PYTHON_CALL = 0.03, 30.0, 5000.0

_OUTSIDE_XLA = {
    "library": "Convolutions leave XLA for TensorFlow's own kernels, which are faster.",
    "outside": "A TensorNode that XLA cannot compile runs outside it, at every step.",
}


def _python_calls(group: Group, batch: int) -> int:
    if not isinstance(group.kind, kinds.Host | kinds.Noise):
        return 0
    return (
        1 if isinstance(group.kind.operator, SimPyFunc) and not group.inputs else batch
    )


def _remark(group: Group) -> str:
    kind = group.kind
    if isinstance(kind, kinds.Noise):
        return "Python: a process, drawn ahead of the loop"
    if not isinstance(kind, kinds.Host):
        return ""
    if not isinstance(kind.operator, SimPyFunc):
        return "Python: it has no kernel; see nengo_dl.register_kernel"
    if not group.inputs:
        return "Python, step by step: another function has inputs"
    return "Python: a function with inputs; a TensorNode would be compiled"


def explain(simulation: Simulation) -> Table:
    """The plan's groups in order, with estimated costs and what runs in Python."""
    plan, batch, hosts = simulation.plan, simulation.minibatch_size, simulation.hosts
    entries = [
        (
            summary.title(group),
            len(group.members),
            summary.size(group),
            batch * (_GROUP + _OPERATION * summary.operations(group))
            + _PYTHON_CALL * _python_calls(group, batch),
            _remark(group),
        )
        for group in (*plan.groups, *plan.updates)
    ]
    entries += [
        (f"Input {s.owner}", 1, s.size, _PYTHON_CALL / 2, "Python, ahead of the loop")
        for s in plan.circuit.inputs
        if s.operator is not None and s.operator not in hosts.stepped_inputs
    ]
    total = sum(cost for *_, cost, _ in entries)
    rows = [
        (title, count, size, round(cost / 1e3, 2), f"{cost / total:.0%}", remark)
        for title, count, size, cost, remark in entries
    ]
    choice = engines.choose(simulation)
    notes = [
        f"run uses the {choice.name} engine, because {choice.reason}.",
        "Costs are estimates for one CPU core, and leave out what TensorNodes compute.",
    ]
    if any(isinstance(group.kind, kinds.Host) for group in plan.groups):
        notes.append("Each step leaves compiled code for every group marked Python.")
    if choice.name == "graph":
        places = simulation.graph.core.program(False).places
        notes += [note for place, note in _OUTSIDE_XLA.items() if place in places]
    return Table(
        f"{len(plan.circuit.operators)} operators in {len(entries)} groups, "
        f"about {total / 1e3:.1f} µs per step",
        ("group", "members", "size", "µs per step", "share", "note"),
        rows,
        tuple(notes),
    )
