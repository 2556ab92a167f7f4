"""Going through a circuit's operators, each with the reader for its class."""

from collections.abc import Callable
from functools import partial
from typing import Any

from nengo.builder import Operator, operator, transforms
from nengo.builder.neurons import SimNeurons
from nengo.builder.probe import SimProbe
from nengo.builder.processes import SimProcess

from nengo_dl.models import registry
from nengo_dl.plan import calls, events, filters, kinds, linear, merging, neurons
from nengo_dl.plan.affine import Affine
from nengo_dl.plan.circuit import Circuit, sparse_entries
from nengo_dl.plan.flow import Flow, Unit
from nengo_dl.plan.learning import RULES, Learning, rule_of
from nengo_dl.plan.traced.reading import TracedReader
from nengo_dl.plan.traced.selection import Tracing
from nengo_dl.plan.usage import declared_writes
from nengo_dl.projections.operators import SimPast, SimProjection, SimSTDP


def read(circuit: Circuit, earlier: Tracing | None) -> tuple[Flow, Tracing]:
    """The units of a circuit, with its linear glue folded into their inputs."""
    reader = _Reader(circuit, earlier)
    return reader.run(), reader.tracing


class _Reader:
    def __init__(self, circuit: Circuit, earlier: Tracing | None) -> None:
        self.circuit = circuit
        self.flow = flow = Flow(circuit)
        self.families = merging.families(circuit, flow.usage)
        populations = [op for op in circuit.operators if isinstance(op, SimNeurons)]
        self.currents = {op.J.base for op in populations}
        self.activities = {op.output.base for op in populations}
        self.populations = neurons.Populations(flow)
        self.synapses: dict[Operator, Unit] = {}
        self.projections = projections = events.Projections(flow)
        self.readers: dict[type | None, Callable[[Any], None]] = {
            operator.TimeUpdate: self._read_clock,
            operator.Reset: partial(linear.read_reset, flow),
            operator.Copy: partial(linear.read_copy, flow),
            operator.ElementwiseInc: partial(linear.read_elementwise, flow),
            operator.DotInc: self._read_dot,
            operator.SparseDotInc: partial(linear.read_sparse_dot, flow),
            operator.BsrDotInc: partial(linear.read_block_dot, flow),
            transforms.GeneralConvInc: partial(linear.read_convolution, flow),
            SimNeurons: self.populations.read,
            SimProcess: self._read_process,
            SimProjection: projections.read_projection,
            SimPast: projections.read_past,
            SimSTDP: projections.read_rule,
            SimProbe: lambda op: None,
            **{rule: partial(self._read_rule, rule=rule) for rule in RULES},
        }
        self._known = {
            cls: None
            if registry.kernel_for(cls)
            else registry.dynamics_of(cls, self.readers)
            for cls in set(map(type, circuit.operators))
        }
        self.opaque = {op for op in circuit.operators if not self._understands(op)}
        self.tracing = Tracing(circuit, flow.usage, self.opaque, earlier)
        self.traced = TracedReader(flow, self.tracing)
        self.opaque -= self.tracing.codes.keys()
        stepped = self.opaque.difference(source.operator for source in circuit.inputs)
        #: Whether Python is called at every step, so that no user's code may run ahead.
        self.closed_loop = not all(
            calls.is_compiled(op) or calls.runs_ahead(op) for op in stepped
        )
        in_place = [calls.changed_in_place(op, flow.usage) for op in self.opaque]
        in_place += map(self.traced.changed_in_place, self.tracing.codes)
        overwritten = {signal.base for some in in_place for signal in some}
        self.learning = Learning(flow, overwritten, self.traced.outer_form)

    def run(self) -> Flow:
        flow, circuit = self.flow, self.circuit
        live = self._add_feeds()
        self._add_synapses()
        skipped = {i.operator for i in circuit.inputs} | self.learning.applied
        for op in circuit.operators:
            if op in live:
                self._read_live_input(op)
            elif op in skipped:
                continue
            elif op in self.tracing.codes:
                self.traced.read(op, self.learning)
            elif op in self.opaque:
                family, reason = self.families.get(op), self.tracing.reasons.get(op)
                calls.read_call(flow, op, family, self.closed_loop, reason)
            else:
                self.readers[self._known[type(op)]](op)
        updated = {op.output for op in self.synapses} | self.projections.late
        for output in circuit.outputs:
            signal = output.signal
            value = flow.read(signal) if not signal.sparse else self._dense(signal)
            owner = getattr(flow.parameters.get(signal.base), "owner", None)
            if owner is None and value.n_variable == 0:
                # Only a probe on a parameter is shared by the batch.
                value = flow.compute(kinds.Sum(), value.size, x=value)
            flow.readouts.append((value, signal.base in updated))
        flow.finish()
        self.tracing.watch()
        return flow

    def _understands(self, op: Any) -> bool:
        """Whether an operator's reader would do all that its own code does."""
        known, usage = self._known[type(op)], self.flow.usage
        if known is None or "make_step" in vars(op):
            return False
        if known is operator.TimeUpdate:
            return op.step is self.circuit.step and op.time is self.circuit.time
        # An assignment to whole numbers or flags rounds.
        if any(signal.dtype.kind != "f" for signal in declared_writes(op)):
            return False
        # Kernels keep their state to themselves: no other operator can change it.
        if known is SimNeurons:
            return self.populations.understands(op) and all(
                usage.only_writer(op, s) for s in op.state.values()
            )
        if known is SimProcess:
            return (
                filters.is_filter(op)
                and "make_step" not in vars(op.process)
                and op.input.shape == op.output.shape
                and all(usage.is_private(op, s) for s in op.state.values())
            )
        return known not in RULES or rule_of(self.flow, op) is not None

    def _dense(self, signal: Any) -> Affine:
        parameter = self.flow.parameter(signal)
        assert parameter is not None
        rows, columns, _ = sparse_entries(signal.initial_value)
        height, width = signal.shape
        return self.flow.values(parameter).put(rows * width + columns, height * width)

    def _add_feeds(self) -> set[Operator | None]:
        """Make a buffer of each input; give the operators to be called step by step."""
        for source in self.circuit.inputs:
            self.flow.feeds.append(self.flow.port(source.size))
            if source.signal is not None:
                self.flow.write(source.signal, self.flow.feeds[-1].value)
        if not self.closed_loop:
            return set()
        operators = (source.operator for source in self.circuit.inputs)
        return set(filter(calls.may_share_state, operators)) - self.tracing.codes.keys()

    def _read_live_input(self, op: Any) -> None:
        """The value is feed plus call: in any run, one of the two gives zeros."""
        writes = tuple(op.sets)
        values = calls.add_call(self.flow, kinds.Host(op, (), writes))
        for signal, value in zip(writes, values, strict=True):
            self.flow.increment(signal, value)

    def _add_synapses(self) -> None:
        """Synapses come first, since a step reads their outputs before it runs them."""
        for op in self.circuit.operators:
            if (
                type(op) is SimProcess
                and op.mode == "update"
                and op not in self.opaque
                and op not in self.tracing.codes
                and self.flow.usage.only_writer(op, op.output)
                and not op.output.initial_value.any()
            ):
                unit = self.synapses[op] = events.synapse_unit(self.flow, op, True)
                self.flow.write(op.output, unit.outputs["y"].value)

    def _read_clock(self, op: Any) -> None:
        step, time = self.flow.port(1), self.flow.port(1)
        self.flow.add(Unit(kinds.Clock(), {}), step=step, time=time)
        self.flow.write(op.step, step.value)
        self.flow.write(op.time, time.value)

    def _read_dot(self, op: Any) -> None:
        role = "decode" if op.X.base in self.activities else "transform"
        linear.read_dot(self.flow, op, "encode" if op.Y.base in self.currents else role)

    def _read_rule(self, op: Any, rule: type) -> None:
        self.learning.read(op, rule)

    def _read_process(self, op: Any) -> None:
        flow = self.flow
        if op in self.synapses:
            self.synapses[op].inputs["u"] = flow.read(op.input)
            return
        unit = events.synapse_unit(flow, op, update=False)
        unit.inputs["u"] = flow.read(op.input)
        write = flow.increment if op.mode == "inc" else flow.write
        write(op.output, unit.outputs["y"].value)
