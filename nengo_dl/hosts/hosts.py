"""The one door through which engines and training reach a plan's Python code."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess

from nengo_dl.hosts import calls, processes
from nengo_dl.hosts.calls import BoundCall
from nengo_dl.hosts.copies import Copies
from nengo_dl.hosts.costs import Costs
from nengo_dl.hosts.emitters import Emitter, Halt, Pump
from nengo_dl.hosts.journal import Journal
from nengo_dl.hosts.position import Position
from nengo_dl.hosts.roster import Roster
from nengo_dl.plan import kinds
from nengo_dl.plan.circuit import Input
from nengo_dl.plan.plan import Group, Plan


class Hosts:
    """
    The Python side of a plan.

    A batch is the rows from ``first_row`` on of the minibatch, and each row has its own
    copy of every process. Steps count from 1. The ``muted`` operators are never
    called, and give zeros.

    In a closed loop, input nodes' functions are host calls too, which give zeros unless
    their operator is in ``live``; the input's feed must then be zeros.
    """

    def __init__(self, plan: Plan, seed: int, muted: Collection[Operator] = ()) -> None:
        self.circuit, self.roster, self._muted = plan.circuit, Roster(plan), muted
        self.seed, self._ahead = seed, plan.tracing.ahead
        self.live: frozenset[Operator | None] = frozenset()
        #: The values that users have written over those of constant input nodes.
        self.levels: dict[Input, np.ndarray] = {}
        #: Counts the times that what was bound or pumped has gone out of date.
        self.changes = 0
        self.costs = Costs()
        self.journal, self.halt = Journal(), Halt()
        #: If set, the native engine calls it before and after each call in a step.
        self.between_calls: Callable[[], None] | None = None
        #: The thread that is inside ``call``.
        self.caller: int | None = None
        self._dtype = np.dtype(plan.circuit.settings.dtype)
        self._lock = threading.RLock()
        self._error: BaseException | None = None
        self._copies: dict[int, Copies] = {}
        self._emitters: dict[tuple[Operator, int], Emitter] = {}
        self._drawn: list[tuple[Pump, int]] | None = None
        self.reset(seed)

    @property
    def stepped_inputs(self) -> frozenset[Operator]:
        """The input nodes' operators that a run must call step by step."""
        return self.roster.stepped_inputs

    def reset(self, seed: int) -> None:
        """Start every process again."""
        self.seed, self._copies, self._emitters = seed, {}, {}
        self.journal.answers.clear()
        self.changes += 1
        self.row(0)  # As in Nengo, a process with bad settings fails at once.

    def replan(self, plan: Plan) -> None:
        """Serve another plan of the circuit, and start only what is new to Python."""
        self.roster, self.changes = Roster(plan), self.changes + 1
        self._ahead = plan.tracing.ahead
        self._emitters = {key: s for key, s in self._emitters.items() if not s.pure}
        for copies in self._copies.values():
            copies.adopt(self.roster.locked)

    def process_state(self, batch: int) -> Mapping[Signal, np.ndarray]:
        """The state that the copies of processes have now, as ``(batch, size)``."""
        return {
            signal: np.array(
                [self.row(r)[op].signals[signal].ravel() for r in range(batch)]
            )
            for op in self.row(0).running
            if isinstance(op, SimProcess)
            for signal in op.state.values()
        }

    def forget(self) -> None:
        """Drop what was kept at a fault, since the run will not go on from there."""
        self.journal.answers.clear()
        for emitter in self._emitters.values():
            emitter.kept = emitter.kept[:0]

    def position(self) -> Position:
        """How far the processes have come."""
        return {
            "copies": {row: copies.position() for row, copies in self._copies.items()},
            "kept": {
                key: (emitter.first, emitter.kept)
                for key, emitter in self._emitters.items()
                if len(emitter.kept)
            },
            "replay": dict(self.journal.answers),
            "levels": {source.name: level for source, level in self.levels.items()},
        }

    def seek(self, position: Position) -> None:
        """Go to a ``position``."""
        self.forget()
        for row in self._copies.keys() - position["copies"].keys():
            del self._copies[row]
        self._emitters, self.changes = {}, self.changes + 1
        for row, reached in position["copies"].items():
            self.row(row).seek(reached)
        for (op, row), (first, values) in position["kept"].items():
            self._emitter(op, row).keep(first, values)
        self.journal.answers.update(position["replay"])
        levels, inputs = position.get("levels", {}), self.circuit.inputs
        self.set_levels({s: levels[s.name] for s in inputs if s.name in levels})

    def row(self, row: int) -> Copies:
        """A batch element's copies of the operators."""
        if row not in self._copies:
            locked = self.roster.locked
            locked = {op: locked[op] for op in locked if op not in self._muted}
            self._copies[row] = Copies(self.circuit, locked, self.seed, row)
        return self._copies[row]

    def prepared(self, batch: int) -> Mapping[Signal, np.ndarray]:
        """The state that ``make_step`` has set, as ``(batch, size)``."""
        first = self.row(0).running
        return {
            signal: np.array(
                [
                    self.row(row)[op].prepared.get(signal, signal.initial_value).ravel()
                    for row in range(batch)
                ]
            )
            for op, running in first.items()
            for signal in running.prepared
        }

    def _emitter(self, op: Operator, row: int) -> Emitter:
        if (op, row) not in self._emitters:
            if op in self._muted:
                emitter = Emitter(op, lambda t: 0.0, lambda first, n: np.zeros((n, 1)))
            elif op in self._ahead:
                call = op.fn if isinstance(op, SimPyFunc) else self.row(row)[op].step
                emitter = Emitter(op, call, self._ahead[op], pure=True)
            elif isinstance(op, SimPyFunc):
                emitter = Emitter(op, op.fn)
            else:
                running = self.row(row)[op]
                bulk = processes.in_bulk(op, running, self.circuit.dt)
                emitter = Emitter(op, running.step, bulk)
            self._emitters[op, row] = emitter
        return self._emitters[op, row]

    def _copied(self, op: Operator) -> bool:
        shared = isinstance(op, SimPyFunc) or op in self._ahead
        return not (shared or type(op.process) in processes.SHARED)

    def pump(self, arrays: Mapping[Operator, np.ndarray], first_row: int = 0) -> Pump:
        """What fills each (batch, steps, size) array with its operator's values."""
        targets = []
        for op in self.roster.in_order(arrays):
            rows = range(first_row, first_row + len(arrays[op]))
            emitters = [
                self._emitter(op, r) for r in (rows if self._copied(op) else [0])
            ]
            targets.append((emitters, arrays[op]))
        return Pump(targets, self.circuit.dt, self.halt, self.costs)

    def level(self, source: Input) -> np.ndarray:
        """The flat value of an input node that has no operator."""
        built = () if source.signal is None else source.signal.initial_value
        return np.asarray(self.levels.get(source, built), self._dtype).ravel()

    def set_levels(self, levels: Mapping[Input, np.ndarray]) -> None:
        """Replace the values of such nodes."""
        self.levels, self.changes = self.levels | dict(levels), self.changes + 1

    def clear_levels(self) -> None:
        """Give such nodes their own values again."""
        self.levels, self.changes = {}, self.changes + 1

    def _draw(
        self, sizes: Mapping[Operator, int], first: int, n_steps: int, rows: range
    ) -> dict[Operator, np.ndarray]:
        arrays = {
            op: np.empty(
                (len(rows) if self._copied(op) else 1, n_steps, size), self._dtype
            )
            for op, size in sizes.items()
        }
        with self._calling():
            pump, self.halt.requested = self.pump(arrays, rows.start), False
            if self._drawn is not None:
                self._drawn.append((pump, first))
            done = 0
            while arrays and done < n_steps:
                pump.give_back(first + done, done)
                pump.fill(first + done, done, n_steps - done)
                done = pump.reached + 1 - first
        return arrays

    def own_values(
        self, sources: Sequence[Input], first_step: int, n_steps: int, batch: int
    ) -> dict[Input, np.ndarray]:
        """
        What input nodes give of themselves, as ``(batch or 1, n_steps, size)``.

        A constant comes as a view that repeats one row.
        """
        sizes = {s.operator: s.size for s in sources if s.operator is not None}
        drawn = self._draw(sizes, first_step, n_steps, range(batch))
        return {
            source: np.broadcast_to(self.level(source), (1, n_steps, source.size))
            if source.operator is None
            else drawn[source.operator]
            for source in sources
        }

    def ahead(
        self,
        group: Group,
        first_step: int,
        n_steps: int,
        batch: int,
        first_row: int = 0,
    ) -> np.ndarray:
        """The output of a ``Noise`` group, as ``(batch, n_steps, size)``."""
        assert isinstance(group.kind, kinds.Noise)
        sizes = {group.kind.operator: group.outputs["out0"].size}
        rows = range(first_row, first_row + batch)
        (values,) = self._draw(sizes, first_step, n_steps, rows).values()
        return values if len(values) == batch else np.repeat(values, batch, axis=0)

    def bind(
        self,
        group: Group,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        rows: range,
    ) -> BoundCall:
        """A ``Host`` group on (batch, size) arrays. It lasts until ``changes`` does."""
        kind = group.kind
        assert isinstance(kind, kinds.Host)
        op = kind.operator

        def zeros(step: int) -> None:
            for output in outputs:
                output[...] = 0

        if group.members[0] in self._muted:
            return BoundCall(zeros, zeros)
        if isinstance(op, SimPyFunc):
            afresh = again = calls.bind_function(op, self.circuit.dt, inputs, outputs)
        else:
            retained = self.roster.retained(group)
            bound = [
                calls.bind_operator(
                    kind,
                    self.row(row)[op],
                    self.circuit,
                    retained,
                    [x[i] for x in inputs],
                    [y[i] for y in outputs],
                )
                for i, row in enumerate(rows)
            ]
            afresh = calls.in_turn([call.afresh for call in bound])
            again = calls.in_turn([call.again for call in bound])
        if op not in self.stepped_inputs:
            return BoundCall(afresh, again)

        def if_live(step: int) -> None:
            (again if op in self.live else zeros)(step)

        return BoundCall(if_live, if_live)

    def call(
        self,
        group: Group,
        step: int,
        inputs: Sequence[np.ndarray],
        first_row: int = 0,
        batch: int | None = None,
    ) -> list[np.ndarray]:
        """
        The outputs of a ``Host`` group. They and the inputs are ``(batch, size)``.

        With no inputs to show it, and no ``batch``, the batch axis has length 1.
        """
        assert isinstance(group.kind, kinds.Host)
        op, count = group.kind.operator, len(inputs[0]) if inputs else batch or 1
        outputs = [np.zeros((count, s.size), self._dtype) for s in group.kind.writes]
        if not self.journal.recall(op, step, inputs, outputs):
            with self._calling(), np.errstate(divide="ignore"):
                rows = range(first_row, first_row + count)
                began = time.perf_counter()
                self.bind(group, inputs, outputs, rows).afresh(step)
                if not self._muted:
                    self.costs.note(op, time.perf_counter() - began)
            if self._drawn is not None:
                self.journal.remember(op, step, inputs, outputs)
        return outputs

    @contextlib.contextmanager
    def all_muted(self) -> Iterator[None]:
        """Within this, ``call`` gives zeros, and leaves no mark."""
        kept = self._muted, self.journal, self.halt.requested
        self._muted, self.journal = self.roster.locked, Journal()
        self.halt.requested = False
        try:
            yield
        finally:
            self._muted, self.journal, self.halt.requested = kept

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        with self._lock:
            self.caller = threading.get_ident()
            try:
                yield
            except BaseException as error:
                self._error = error
                raise
            finally:
                self.caller = None

    @contextlib.contextmanager
    def reraising(self) -> Iterator[None]:
        """Raise the exception of a user's code, not the one a backend wraps it in."""
        self._error = None
        try:
            yield
        except Exception as wrapper:
            error, self._error = self._error, None
            if error is None or error is wrapper:
                raise
            raise error from error.__cause__

    @contextlib.contextmanager
    def undoable(self) -> Iterator[None]:
        """If this block raises, its steps will get the same values, uncalled."""
        drawn: list[tuple[Pump, int]] = []
        self._drawn = drawn
        try:
            yield
        except BaseException:
            for pump, first in reversed(drawn):
                pump.give_back(first, 0)
            raise
        else:
            self.journal.answers.clear()
        finally:
            self._drawn = None
