"""
Why a simulation takes the time that it does.

Steps are timed on a copy, in which code that may have effects gives zeros. What that
code costs is known only from the runs that have called it.
"""

import contextlib
import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from nengo.builder import Operator
from nengo.exceptions import SimulationError

from nengo_dl.engines import native
from nengo_dl.hosts import Hosts
from nengo_dl.plan import kinds, summary
from nengo_dl.plan.plan import Group
from nengo_dl.runtime import engines
from nengo_dl.runtime.feeder import Feeder
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.signals import Signals
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.runtime.stepper import Stepper
from nengo_dl.tables import Table

# The seconds for which a whole step is timed at least, and each of its parts.
_WHOLE, _PART = 0.05, 0.001

_OUTSIDE_XLA = {
    "library": "Convolutions leave XLA for TensorFlow's own kernels, which are faster.",
    "outside": "A TensorNode that XLA cannot compile runs outside it, at every step. "
    "It may have effects, so the step was not timed.",
}


@dataclass(frozen=True)
class _Timing:
    """
    Seconds a step: of all but the muted operators, and of the other ``calls`` alone.

    What is left divides as ``weights`` do, where None is for feeding and recording.
    """

    total: float
    calls: dict[Operator, float]
    weights: dict[Group | None, float]


def _per_step(run: Callable[[int], object], most: int, seconds: float) -> float:
    """The least time that a step takes, in runs of up to ``most`` steps."""
    best, n_steps, spent, repeats = math.inf, 1, 0.0, 0
    run(1)
    while repeats < 3 or (spent < seconds and repeats < 50):
        began = time.perf_counter()
        run(n_steps)
        taken = time.perf_counter() - began
        best, spent = min(best, taken / n_steps), spent + taken
        if n_steps < most and taken < seconds / 3:
            n_steps = min(4 * n_steps, most)
        else:
            repeats += 1
    return best


def _understudy(simulation: Simulation) -> Simulation:
    """A copy that stands where the simulation does, and shares nothing that changes."""
    other, plan = copy.copy(simulation), simulation.plan
    other.settings = replace(simulation.settings, use_loop=True, stateful=True)
    other.hosts = Hosts(plan, simulation.seed, muted=plan.tracing.reasons.keys())
    other.hosts.levels = dict(simulation.hosts.levels)
    other.store = simulation.store.detached()
    other.signals = Signals(
        other.model, plan, other.store, other.hosts, False, lambda: None
    )
    return other


def _on_native(simulation: Simulation) -> _Timing:
    other = _understudy(simulation)
    recording = Recording(other.plan, other.minibatch_size)
    stepper, start = Stepper(other, recording), other.store.snapshot()

    def run(n_steps: int) -> None:
        try:
            stepper.run(n_steps, None, False, True)
        except SimulationError:  # The future holds a fault, or muted code has made one.
            other.store.restore(start)
        stepper.catch_up()
        recording.clear()

    total = _per_step(run, 2 * stepper.capacity, _WHOLE)
    assert isinstance(stepper.engine, native.Machine)
    weights = {
        group: _per_step(part, stepper.capacity, _PART)
        for group, part in stepper.engine.parts().items()
    }
    stepper.release()
    return _Timing(total, other.hosts.costs.medians(), weights)


def _on_graph(simulation: Simulation) -> _Timing:
    """XLA merges the groups, so their shares follow their arithmetic."""
    plan, hosts, own = simulation.plan, simulation.hosts, _understudy(simulation).hosts
    weights: dict[Group | None, float] = {
        group: summary.operations(group) for group in (*plan.groups, *plan.updates)
    }
    if "outside" in simulation.graph.core.program(False).places:
        return _Timing(math.nan, {}, weights)
    capacity = engines.chunk_length(plan, simulation.minibatch_size)
    engine = engines.make_engine(simulation, capacity)
    feeder = Feeder(own, engine.open(simulation.store.step, simulation.seed))

    def run(n_steps: int) -> None:
        engine.open(simulation.store.step, simulation.seed)  # It never hands back.
        with contextlib.suppress(SimulationError):
            feeder.fill(engine.step + 1, 0, n_steps, {}, 0)
        engine.advance(n_steps)

    with hosts.all_muted():
        return _Timing(_per_step(run, capacity, _WHOLE), own.costs.medians(), weights)


def _remark(simulation: Simulation, op: Operator, seconds: float | None) -> str:
    tracing = simulation.plan.tracing
    if op in tracing.ahead:
        return "Compiled: a function of time, computed many steps at once"
    if op not in tracing.reasons:
        return "Nengo's own code"
    unknown = ". Not timed until a run has called it" if seconds is None else ""
    return f"Python: {tracing.reasons[op]}{unknown}"


def explain(simulation: Simulation) -> Table:
    """The plan's groups in order, what each costs, and why any runs in Python."""
    plan, hosts, choice = simulation.plan, simulation.hosts, engines.choose(simulation)
    timing = (_on_native if choice.name == "native" else _on_graph)(simulation)
    reasons, seen = plan.tracing.reasons, hosts.costs.medians()
    calls = {op: s for op, s in timing.calls.items() if op not in reasons}
    # The total is the best of its runs, and so may be less than its typical parts.
    if (excess := sum(calls.values()) / (0.9 * timing.total)) > 1:
        calls = {op: seconds / excess for op, seconds in calls.items()}
    rest = (timing.total - sum(calls.values())) / (sum(timing.weights.values()) or 1)

    def call(
        title: str, members: tuple[Operator, ...], op: Operator, size: int
    ) -> _Row:
        seconds = calls.get(op, seen.get(op))
        remark = _remark(simulation, members[0], seconds)
        return _Row(title, len(members), size, seconds or 0.0, remark)

    rows = []
    for group in (*plan.groups, *plan.updates):
        title, size = summary.title(group), summary.size(group)
        seconds = rest * timing.weights.get(group, 0)
        if isinstance(group.kind, kinds.Host | kinds.Noise):
            row = call(title, group.members, group.kind.operator, size)
            rows.append(replace(row, seconds=row.seconds + seconds))
        else:
            remark = "" if group in timing.weights else "Done within another group"
            rows.append(_Row(title, len(group.members), size, seconds, remark))
    rows += [
        call(f"Input {source.owner}", (source.operator,), source.operator, source.size)
        for source in plan.circuit.inputs
        if source.operator is not None and source.operator not in hosts.stepped_inputs
    ]
    if None in timing.weights:
        rows.append(
            _Row("Feeding and recording", None, None, rest * timing.weights[None])
        )
    notes = [f"run uses the {choice.name} engine, because {choice.reason}."]
    if hosts.roster.in_loop:
        notes.append("Each step leaves compiled code for every group called Host.")
    if choice.name == "graph":
        notes.append(
            "The total is measured. Its shares are estimates, from arithmetic."
        )
        places = simulation.graph.core.program(False).places
        notes += [note for place, note in _OUTSIDE_XLA.items() if place in places]
    return _table(len(plan.circuit.operators), rows, notes)


@dataclass(frozen=True)
class _Row:
    title: str
    members: int | None
    size: int | None
    seconds: float
    remark: str = ""


def _table(n_operators: int, rows: list[_Row], notes: list[str]) -> Table:
    total = sum(row.seconds for row in rows)
    timed = total > 0
    cost = f", about {1e6 * total:.2f} µs per step" if timed else ""
    return Table(
        f"{n_operators} operators in {len(rows)} groups{cost}",
        ("group", "members", "size", "µs per step", "share", "note"),
        [
            (
                *(row.title, row.members, row.size),
                round(1e6 * row.seconds, 3) if timed else None,
                f"{row.seconds / total:.0%}" if timed else None,
                row.remark,
            )
            for row in rows
        ],
        notes,
    )
