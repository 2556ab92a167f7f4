"""Reading delays and projections, whose work follows the spikes."""

import math
from collections.abc import Callable
from dataclasses import replace

import nengo
import numpy as np
import scipy.sparse
from nengo.builder import Operator, Signal
from nengo.builder.processes import SimProcess

from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan import filters, kinds, precision
from nengo_dl.plan.affine import SOURCE, Affine
from nengo_dl.plan.circuit import Parameter, sparse_entries
from nengo_dl.plan.flow import Flow, Unit
from nengo_dl.plan.plan import Group, Plan
from nengo_dl.projections.operators import SimPast, SimProjection, SimSTDP, tuned_steps
from nengo_dl.synapses import Delay

# A sparse transform of spikes with fewer entries, or fewer per column, stays as terms.
_FEWEST_ENTRIES, _FEWEST_PER_COLUMN = 2**13, 4


def _lags(op: SimProcess, dt: float) -> np.ndarray | None:
    """The steps by which a synapse's output trails its input, if it does no more."""
    synapse = op.process
    if isinstance(synapse, Delay):
        return synapse.steps(op.output.shape, dt)
    if not isinstance(synapse, nengo.LinearFilter) or synapse.analog:
        return None
    num, den = (np.trim_zeros(np.asarray(p), "f") for p in (synapse.num, synapse.den))
    pure = len(num) and num[0] == den[0] and not (num[1:].any() or den[1:].any())
    # Without a direct term, Nengo reads the output from the state after updating it.
    lag = len(den) - len(num) - 1
    return np.array(lag) if pure and lag > 0 else None


def synapse_unit(flow: Flow, op: SimProcess, update: bool) -> Unit:
    """Add a delay or a filter, whose input ``u`` is yet to be given."""
    if (lags := _lags(op, flow.circuit.dt)) is None:
        return filters.filter_unit(flow, op, update)
    each = lags.ravel() if np.ptp(lags) else lags.ravel()[:1]
    kind = kinds.Delay(op.output.size, tuple(each.tolist()))
    y = flow.state(op.output, "" if update else "y")
    history = flow.state(op.output, "history", kind.length * kind.size)
    return flow.add(Unit(kind, {}, op, update=update), y=y, history=history)


def _mostly_zeros(flow: Flow, x: Affine) -> bool:
    """Whether a vector is made of spikes, or of delayed values, as spikes often are."""
    sparse = np.zeros(flow.n_elements, bool)
    for unit in flow.units:
        spiking = isinstance(unit.kind, kinds.Neurons) and unit.kind.dynamics.spiking
        if spiking or isinstance(unit.kind, kinds.Delay):
            port = unit.outputs["output" if spiking else "y"]
            sparse[port.start : port.start + port.size] = True
    return bool(sparse[x.terms[:, SOURCE]].all())


def sparse_product(flow: Flow, matrix: Parameter, source: Signal) -> Affine | None:
    """The product of a sparse matrix and a signal, if worth doing spike by spike."""
    fewest = max(_FEWEST_ENTRIES, _FEWEST_PER_COLUMN * source.size)
    if matrix.built.size < fewest or not _mostly_zeros(flow, x := flow.read(source)):
        return None
    rows, columns, _ = sparse_entries(matrix.signal.initial_value)
    delays = np.broadcast_to(np.int32(0), len(rows))
    height, width = matrix.signal.shape
    synapses = kinds.Synapses(height, width, rows, columns, delays, matrix)
    return flow.compute(kinds.Scatter(), synapses.height, synapses, x=x)


def _subset(synapses: kinds.Synapses, chosen: np.ndarray) -> kinds.Synapses:
    if chosen.all():
        return synapses
    names = "rows", "columns", "delays"
    parts = {name: getattr(synapses, name)[chosen] for name in names}
    return replace(synapses, **parts, entries=np.flatnonzero(chosen))


def settled(group: Group, value: Callable[[Parameter], np.ndarray]) -> kinds.Synapses:
    """The synapses that are a ``Scatter``'s or a ``Queue``'s, for this ``value``."""
    (synapses,) = group.members
    if synapses.timing is None:
        return synapses
    delays = tuned_steps(value(synapses.timing), synapses.longest)
    chosen = (delays > 0) == isinstance(group.kind, kinds.Queue)
    return _subset(replace(synapses, delays=delays, timing=None), chosen)


class Projections:
    """Reads the operators of one circuit's projections."""

    def __init__(self, flow: Flow) -> None:
        """Plastic weights are made here, since a step reads them before it learns."""
        self._flow = flow
        self._queues: dict[Signal, Unit] = {}
        self._rules: dict[Operator, Unit] = {}
        #: The signals that are complete only after the updates.
        self.late: set[Signal] = set()
        for op in flow.circuit.operators:
            if isinstance(op, SimSTDP):
                self._rules[op.synapses] = self._rule_unit(op)

    def _synapses(self, op: SimProjection) -> kinds.Synapses:
        weights, past = op.reads[:2]
        rows, columns = op.indices.T
        delays = np.broadcast_to(op.delays, len(rows))
        shape = op.sets[0].size, past.shape[1]
        parameter = self._flow.parameter(weights)
        longest, timing = int(op.delays.max(initial=0)), None
        if op.timing is not None:
            delays, longest = delays[:0], past.shape[0]
            timing = self._flow.parameter(op.timing)
        return kinds.Synapses(
            *shape, rows, columns, delays, parameter, None, longest, timing
        )

    def _rule_unit(self, op: SimSTDP) -> Unit:
        flow, rule, synapses = self._flow, op.rule, self._synapses(op.synapses)
        weights, past, reward = op.updates[0], op.reads[0], op.reads[3]
        kind = kinds.PairRule(
            pre_decay=math.exp(-flow.circuit.dt / rule.tau_plus),
            post_decay=math.exp(-flow.circuit.dt / rule.tau_minus),
            pre_count=1 / op.heights[0],
            post_count=1 / op.heights[1],
            a_plus=rule.a_plus,
            a_minus=rule.a_minus,
            w_min=rule.w_min,
            w_max=rule.w_max,
        )
        ring = (synapses.longest + 1) * synapses.width
        port = flow.kept[weights] = flow.state(weights)
        unit = flow.add(
            Unit(kind, {}, synapses, update=True, essential=True),
            weights=port,
            history=flow.state(past, "history", ring),
            pre_trace=flow.state(past, "pre_trace", ring),
            post_trace=flow.state(past, "post_trace", synapses.height),
        )
        # Nothing bounds how small a reward makes the changes.
        rewarded = len(flow.usage.writers[reward]) > 1
        largest = np.abs(weights.initial_value).max() or math.inf
        changes = [a / largest for a in (rule.a_plus, rule.a_minus) if a] or [1]
        if precision.is_slow(flow, 0 if rewarded else changes):
            unit.outputs["weights" + RESIDUAL] = precision.residual(flow, weights)
        # As a vector, the weights take several times their own memory.
        if not flow.usage.only_reader(op.synapses, weights):
            flow.write(weights, port.value)
            self.late.add(weights)
        return unit

    def read_projection(self, op: SimProjection) -> None:
        """What a projection delivers."""
        flow, (y,), (_, past, *now) = self._flow, op.sets, op.reads
        inputs = {"x": flow.read(now[0])} if now else {}
        if op in self._rules:
            port = flow.port(y.size)
            member = self._rules[op].member
            flow.add(Unit(kinds.Arrive(), inputs, member, essential=True), y=port)
            flow.write(y, port.value)
            return
        synapses, parts = self._synapses(op), []
        at_once = synapses.delays == 0
        tuned = synapses.timing is not None and len(synapses.rows) > 0
        if tuned or at_once.any():
            member = _subset(synapses, at_once)
            parts.append(flow.compute(kinds.Scatter(), y.size, member, **inputs))
        if tuned or not at_once.all():
            unit = self._queues[past] = flow.add(
                Unit(kinds.Queue(), {}, _subset(synapses, ~at_once), update=True),
                y=flow.state(past, "due", y.size),
                queue=flow.state(past, "queue", synapses.longest * y.size),
            )
            parts.append(unit.outputs["y"].value)
        flow.write(y, Affine.sum(y.size, parts))

    def read_past(self, op: SimPast) -> None:
        """What a projection sends on its way."""
        if (unit := self._queues.get(op.updates[0])) is not None:
            unit.inputs["x"] = self._flow.read(op.reads[0])

    def read_rule(self, op: SimSTDP) -> None:
        """What a rule learns from."""
        values = map(self._flow.read, op.reads[1:])
        inputs = zip(("x", "post", "reward"), values, strict=True)
        self._rules[op.synapses].inputs.update(inputs)


def rule_of(plan: Plan, arrive: Group) -> Group:
    """The ``PairRule`` whose state an ``Arrive`` reads."""
    return next(g for g in plan.updates if g.members[0] is arrive.members[0])


def sorted_by(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable order for keys below ``count``, and where each key begins in it."""
    # Transposing is a counting sort, in linear time and with 32-bit indices.
    lines = np.arange(len(keys) + 1, dtype=np.int32)
    marks = scipy.sparse.csr_matrix(
        (np.ones(len(keys), bool), keys, lines), shape=(len(keys), count)
    ).tocsc()
    return marks.indices, marks.indptr
