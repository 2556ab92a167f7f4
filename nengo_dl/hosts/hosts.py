"""Calling a plan's Python code for an executor, and remembering what it returned."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import nengo
import numpy as np
from nengo.builder import Operator
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess

from nengo_dl.hosts import functions
from nengo_dl.hosts.copies import Copies
from nengo_dl.hosts.journal import Journal
from nengo_dl.hosts.processes import many_steps
from nengo_dl.hosts.streams import Stream, evaluate
from nengo_dl.plan import kinds
from nengo_dl.plan.circuit import Input
from nengo_dl.plan.plan import Group, Plan

# Every copy of one of these gives the same values, so one serves the whole batch.
_SHARED = (nengo.processes.PresentInput, nengo.processes.Piecewise)


class Hosts:
    """
    The Python side of a plan.

    A batch is the rows from ``first_row`` on of the minibatch, and each row has its own
    copy of every process. Steps count from 1.

    In a closed loop, input nodes' functions are host calls too, which give zeros unless
    their operator is in ``live``; the input's feed must then be zeros.
    """

    def __init__(self, plan: Plan, seed: int) -> None:
        self.circuit = circuit = plan.circuit
        self._inputs = {source.operator for source in circuit.inputs} - {None}
        stepped, noise = (
            {op for g in plan.groups if isinstance(g.kind, kind) for op in g.members}
            for kind in (kinds.Host, kinds.Noise)
        )
        self._operators = self._inputs | stepped | noise
        self._order = {
            op: i for i, op in enumerate(circuit.operators) if op in self._inputs
        }
        self._dtype = np.dtype(circuit.settings.dtype)
        self._lock = threading.RLock()
        #: The input nodes' operators that a run must call step by step.
        self.stepped_inputs = frozenset(self._inputs & stepped)
        self.live: frozenset[Operator | None] = frozenset()
        self.seed = seed
        self.error: BaseException | None = None
        #: The step that the last fault prevented, if Python code raised it.
        self.failed_step: int | None = None
        self._copies: dict[int, Copies] = {}
        self._streams: dict[tuple[Operator, int], Stream] = {}
        self._journal = Journal()
        self._row(0)  # As in Nengo, a process with bad settings fails at construction.

    def reset(self, seed: int) -> None:
        """Start every process again."""
        self.seed, self._copies, self._streams = seed, {}, {}
        self._journal.answers.clear()

    def forget(self) -> None:
        """Drop what was kept at a fault, since the run will not go on from there."""
        self._journal.answers.clear()
        for stream in self._streams.values():
            stream.kept = False

    def position(self) -> dict[str, Any]:
        """How far the processes have come, in a form that pickles with the model."""
        return {
            "copies": {row: copies.position() for row, copies in self._copies.items()},
            "kept": {
                key: (stream.first, stream.values[: stream.count])
                for key, stream in self._streams.items()
                if stream.kept
            },
            "replay": self._journal.answers,
        }

    def seek(self, position: dict[str, Any]) -> None:
        """Go to a ``position``."""
        for row, reached in position["copies"].items():
            self._row(row).seek(reached)
        for (op, row), (first, values) in position["kept"].items():
            (stream,) = self._streams_of(op, range(row, row + 1))
            stream.first, stream.values = first, values
            stream.count, stream.kept = len(values), True
        self._journal.answers.update(position["replay"])

    def begin(self) -> None:
        """Remember what Python returns from here on, until ``end`` or ``rewind``."""
        self._journal.open, self.failed_step = True, None

    def end(self) -> None:
        """Forget what was remembered."""
        self._journal.end()

    def rewind(self) -> None:
        """Have the steps since ``begin`` give the same values, without new calls."""
        self._journal.rewind()
        for stream in self._streams.values():
            stream.kept = True

    @contextlib.contextmanager
    def reraising(self) -> Iterator[None]:
        """Raise the exception of a user's code, not the one a backend wraps it in."""
        self.error = None
        try:
            yield
        except Exception as wrapper:
            error, self.error = self.error, None
            if error is None or error is wrapper:
                raise
            raise error from error.__cause__

    def _row(self, row: int) -> Copies:
        if row not in self._copies:
            self._copies[row] = Copies(self.circuit, self._operators, self.seed, row)
        return self._copies[row]

    def _streams_of(self, op: Any, rows: range) -> list[Stream]:
        if isinstance(op, SimPyFunc) or type(op.process) in _SHARED:
            rows = range(1)
        for row in rows:
            if (op, row) not in self._streams:
                size = 0 if op.output is None else op.output.size
                empty = np.empty((0, size), self._dtype)
                if isinstance(op, SimPyFunc):
                    stream = Stream(op, op.fn, size, empty)
                else:
                    copies = self._row(row)
                    many = many_steps(op, copies, self.circuit.dt)
                    stream = Stream(op, copies.running[op].step, size, empty, many)
                self._streams[op, row] = stream
        return [self._streams[op, row] for row in rows]

    def _evaluate(
        self, operators: Sequence[Any], first: int, n_steps: int, rows: range
    ) -> list[np.ndarray]:
        with self._lock:
            copies = [self._streams_of(op, rows) for op in operators]
            streams = [stream for several in copies for stream in several]
            try:
                evaluate(streams, first, n_steps, self.circuit.dt)
            except BaseException as error:
                self.error = error
                self.failed_step = first + min(stream.count for stream in streams)
                raise
            return [
                several[0].values[None, :n_steps]
                if len(several) == 1
                else np.stack([stream.values[:n_steps] for stream in several])
                for several in copies
            ]

    def own_values(
        self, sources: Sequence[Input], first_step: int, n_steps: int, batch: int
    ) -> dict[Input, np.ndarray]:
        """
        What input nodes give of themselves, as ``(batch or 1, n_steps, size)``.

        A constant comes as a view that repeats one row.
        """
        called = [source for source in sources if source.operator is not None]
        called.sort(key=lambda source: self._order[source.operator])
        operators = [source.operator for source in called]
        arrays = self._evaluate(operators, first_step, n_steps, range(batch))
        values = dict(zip(called, arrays, strict=True))
        for source in sources:
            if source.operator is None:
                row = () if source.signal is None else source.signal.initial_value
                row = np.asarray(row, self._dtype).ravel()
                values[source] = np.broadcast_to(row, (1, n_steps, source.size))
        return values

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
        rows = range(first_row, first_row + batch)
        (values,) = self._evaluate([group.kind.operator], first_step, n_steps, rows)
        return values if len(values) == batch else np.repeat(values, batch, axis=0)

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
        kind: Any = group.kind
        key = kind.operator, step, b"".join([x.tobytes() for x in inputs])
        if (outputs := self._journal.answers.pop(key, None)) is None:
            count = len(inputs[0]) if inputs else batch or 1
            rows = range(first_row, first_row + count)
            outputs = [np.zeros((len(rows), s.size), self._dtype) for s in kind.writes]
            try:
                with self._lock:
                    self._call(kind, step, inputs, outputs, rows)
            except BaseException as error:
                self.error, self.failed_step = error, step
                raise
        if self._journal.open:
            self._journal.entries += (*key, outputs)
        return outputs

    def bound(
        self,
        group: Group,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        batch: int,
    ) -> Callable[[int], None]:
        """
        ``call`` as a function of the step, on arrays that stay in place.

        A plain function gets a short cut, since a network may have hundreds.
        """
        kind: Any = group.kind
        op, journal = kind.operator, self._journal

        def in_general(step: int) -> None:
            values = self.call(group, step, inputs, 0, batch)
            for output, value in zip(outputs, values, strict=True):
                output[:] = value

        if not isinstance(op, SimPyFunc):
            return in_general
        compute = functions.bind(op, self.circuit.dt, inputs, outputs)
        asked = inputs[0].tobytes if inputs else bytes
        answered = outputs[0][None].copy if outputs else tuple
        may_be_fed = op in self._inputs

        def plainly(step: int) -> None:
            if journal.answers or (may_be_fed and op not in self.live):
                return in_general(step)
            try:
                compute(step)
            except BaseException as error:
                self.error, self.failed_step = error, step
                raise
            if journal.open:
                journal.entries += op, step, asked(), answered()
            return None

        return plainly

    def _call(
        self,
        kind: kinds.Host,
        step: int,
        inputs: Sequence[np.ndarray],
        outputs: list[np.ndarray],
        rows: range,
    ) -> None:
        op: Any = kind.operator
        t = step * self.circuit.dt
        if op in self._inputs and op not in self.live:
            return
        if isinstance(op, SimPyFunc):
            functions.bind(op, self.circuit.dt, inputs, outputs)(step)
            return
        if op not in self._operators:
            _call_merged(kind, self.circuit.dt, inputs, outputs)
            return
        for i, row in enumerate(rows):
            copies = self._row(row)
            signals, function = copies.signals, copies.running[op].step
            for signal, value in zip(kind.reads, inputs, strict=True):
                signals[signal][...] = value[i].reshape(signal.shape)
            if type(op) is SimProcess:
                x = () if op.input is None else (signals[op.input].copy(),)
                y, value = signals[op.output], function(t, *x)
                y[...] = y + value if op.mode == "inc" else value
            else:
                signals[self.circuit.step][...] = step
                signals[self.circuit.time][...] = t
                function()
            for signal, output in zip(kind.writes, outputs, strict=True):
                output[i] = signals[signal].ravel()


def _call_merged(
    kind: kinds.Host, dt: float, inputs: Sequence[np.ndarray], outputs: list[np.ndarray]
) -> None:
    """Merged neurons keep nothing between calls: all their state is in the inputs."""
    for i in range(len(inputs[0])):
        pairs = zip(kind.reads, inputs, strict=True)
        signals = {signal: value[i].astype(signal.dtype) for signal, value in pairs}
        kind.operator.make_step(signals, dt, None)()
        for signal, output in zip(kind.writes, outputs, strict=True):
            output[i] = signals[signal]
