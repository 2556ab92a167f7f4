"""Which of a plan's operators run in Python, and what each may do to its signals."""

from collections.abc import Iterable
from functools import cached_property

from nengo.builder import Operator, Signal
from nengo.builder.neurons import SimNeurons
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess

from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Group, Plan
from nengo_dl.plan.usage import Usage


class Roster:
    """``locked`` has every such operator, with the signals that it must not change."""

    def __init__(self, plan: Plan) -> None:
        self._circuit = plan.circuit
        inputs = {s.operator for s in plan.circuit.inputs if s.operator is not None}
        self.locked: dict[Operator, frozenset[Signal]] = {}
        stepped: set[Operator] = set()
        for group in plan.groups:
            if isinstance(group.kind, kinds.Host | kinds.Noise):
                locked = self._unchangeable(group.kind)
                self.locked |= dict.fromkeys(group.members, locked)
                if isinstance(group.kind, kinds.Host):
                    stepped.update(group.members)
        self.locked |= dict.fromkeys(inputs, frozenset())
        self.stepped_inputs = frozenset(inputs & stepped)
        #: Whether Python runs in the middle of a step.
        self.in_loop = bool(stepped)
        self._order = {
            op: i for i, op in enumerate(plan.circuit.operators) if op in self.locked
        }
        self._retained: dict[Group, frozenset[Signal]] = {}

    def in_order(self, operators: Iterable[Operator]) -> list[Operator]:
        """The operators in the order in which Nengo calls them."""
        return sorted(operators, key=lambda op: self._order.get(op, -1))

    @cached_property
    def _usage(self) -> Usage:
        return Usage(self._circuit)

    def _unchangeable(self, kind: kinds.Host | kinds.Noise) -> frozenset[Signal]:
        """The reads whose change would matter, and which the plan would not see."""
        op = kind.operator
        # Neurons often change their current in place. The others get a copy.
        if isinstance(op, SimNeurons) or type(op) in (SimPyFunc, SimProcess):
            return frozenset()
        usage = self._usage

        def is_scratch(signal: Signal) -> bool:
            writers = usage.writers.get(signal.base, ())
            renewed = any(signal.base in writer.sets for writer in writers)
            return renewed and usage.only_reader(op, signal)

        return frozenset(
            s for s in kind.reads if s not in kind.writes and not is_scratch(s)
        )

    def retained(self, group: Group) -> frozenset[Signal]:
        """The inputs that are constant, or just as the group's last call left them."""
        if group not in self._retained:
            kind, writers = group.kind, self._usage.writers
            assert isinstance(kind, kinds.Host)
            op, locked = kind.operator, self.locked[group.members[0]]
            own = [s for s in (*op.sets, *op.updates) if len(writers[s.base]) <= 1]
            inputs = zip(kind.reads, group.inputs.values(), strict=True)
            fixed = [s for s, value in inputs if value.constant and s in locked]
            self._retained[group] = frozenset(own + fixed)
        return self._retained[group]
