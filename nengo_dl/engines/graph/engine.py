"""The graph engine: running chunks of steps through a layer's compiled loop."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.loop import RULER
from nengo_dl.engines.graph.kernels.stage import ROWS, STEP, pick
from nengo_dl.engines.graph.simulation import GraphSimulation
from nengo_dl.engines.protocol import Window

# Python handles Ctrl-C only between two calls, and a step that calls Python is slow.
_REPORTED_STEPS = 100


class _HaltedError(Exception):
    """The only way out of a compiled loop that has steps to go."""


class GraphEngine:
    """
    An ``Engine`` in Keras. The number of steps is an argument, so it compiles once.

    It carries the state as tensors, and assigns the variables only to hand it back.
    With Python in the loop, each step reports its state and probes as it ends. So a
    node sees the simulator as far as it has come, and a fault loses no step.
    """

    def __init__(
        self,
        core: GraphSimulation,
        scope: Callable[[], AbstractContextManager[None]],
        capacity: int,
    ) -> None:
        self._core, self._scope = core, scope
        self._reports = core.hosts.roster.in_loop
        self._length = min(capacity, _REPORTED_STEPS) if self._reports else capacity
        self._compile()
        plan, batch = core.plan, core.saved.batch

        def rows(size: int) -> np.ndarray:
            return np.zeros((batch, capacity, size), core.dtype)

        self._feeds = {buffer.name: rows(buffer.size) for buffer in plan.inputs}
        feeds, noise = list(self._feeds.values()), {}
        for key, group in core.step.noise.items():
            operator = group.kind.operator  # type: ignore[attr-defined]
            noise[operator] = self._feeds[key] = rows(group.outputs["out0"].size)
        self._window = Window(feeds, noise, [rows(r.value.size) for r in plan.readouts])
        self._context = {
            RULER: np.zeros((self._length, 0), core.dtype),
            ROWS: np.arange(batch, dtype="int32"),
        }
        #: The state, and layers' variables, that are newer than what Keras has.
        self._new: Values = {}
        self.step = self._before = self._handed_back = self._end = 0
        self._halted = False

    def _compile(self) -> None:
        self._program, self._revision = self._core.program(False), self._core.revision
        # JAX would find its old trace of a bound method again.
        loop = partial(self._reporting_loop if self._reports else self._loop)
        self._compute = backends.current().function(loop, self._program.whole)

    def open(self, before: int, seed: int) -> Window:
        """As in ``Engine``. The seed is in a variable."""
        self._core.store.lend()
        self.step = self._handed_back = self._core.store.step
        self._before = before
        return self._window

    def advance(self, n_steps: int) -> None:
        """As in ``Engine``."""
        hosts, end = self._core.hosts, self.step + n_steps
        if self._revision != self._core.revision:
            self._compile()
        with self._scope():
            while self.step < end:
                self._end, self._halted = min(self.step + self._length, end), False
                try:
                    with hosts.undoable(), hosts.reraising():
                        self._call(self._end - self.step)
                except Exception:  # A backend wraps `_HaltedError` in one of its own.
                    if not self._halted:
                        raise
                if hosts.halt.requested:
                    return

    def hand_back(self) -> None:
        """As in ``Engine``."""
        new, self._new = self._new, {}
        steps, self._handed_back = self.step - self._handed_back, self.step
        if steps:
            with self._scope():
                self._core.keep(new, 0, steps)

    def _call(self, n_steps: int) -> None:
        core, loop, row = self._core, self._program.loop, self.step - self._before
        new, saved = self._new, core.saved
        sources = {k: new.get(k, value) for k, value in core.sources().items()}
        stored = core.step.wholes(k for k in loop.reads if k not in new)
        values = {k: new[k] for k in loop.reads if k in new and k not in sources}
        values |= core.step.cut(
            {k: saved.current(k) for k in stored if k in saved.buffers}
        )
        values |= self._context | {STEP: np.array(self.step, "int32")}
        values |= {k: self._rows(self._feeds[k], row, n_steps) for k in loop.feeds}
        results = self._compute(sources, values, np.array(n_steps, "int32"))
        backends.current().wait(results)
        if self._reports:
            return
        for i, record in enumerate(self._window.records):
            self._record(i, results, record[:, row : row + n_steps])
        self._new = pick(results, loop.remembered)
        self.step += n_steps

    def _loop(self, sources: Values, values: Values, count: Tensor) -> Values:
        step, loop = self._core.step, self._program.loop
        values = step.pack(sources) | values
        return loop.run(pick(values, loop.reads), count) | pick(values, step.shared)

    def _reporting_loop(self, sources: Values, values: Values, count: Tensor) -> Values:
        step, loop = self._core.step, self._program.loop
        values = step.pack(sources) | values

        def take(index: Tensor, carry: Values) -> Values:
            new = values | loop.advance(index, pick(values, loop.reads), carry)
            shown = [new[key] for key in (*step.probes, *loop.remembered)]
            backends.current().call_host(self._report, shown, [], self._core.dtype)
            return pick(new, loop.carried)

        return loop.repeat(take, loop.first_carry(values), 0, count)

    def _report(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Hear of the end of a step, with its probes and then its state."""
        records, hosts = self._window.records, self._core.hosts
        for record, value in zip(records, arrays, strict=False):
            record[:, self.step - self._before] = value
        state = map(np.array, arrays[len(records) :])
        self._new = dict(zip(self._program.loop.remembered, state, strict=True))
        self.step += 1
        hosts.journal.finish(self.step)
        if hosts.halt.requested and self.step < self._end:
            self._halted = True
            raise _HaltedError("The simulator was asked to stop. This is no fault.")
        return []

    def _rows(self, feed: np.ndarray, row: int, n_steps: int) -> np.ndarray:
        """These rows, and as many more as the compiled loop has room for."""
        if row + self._length <= feed.shape[1]:
            return feed[:, row : row + self._length].copy()
        padded = np.zeros((len(feed), self._length, feed.shape[2]), feed.dtype)
        padded[:, :n_steps] = feed[:, row : row + n_steps]
        return padded

    def _record(self, index: int, results: Values, rows: np.ndarray) -> None:
        step = self._core.step
        x = ops.convert_to_numpy(results[step.probes[index]])
        if x.ndim == 1:
            rows[...] = x
        elif step.plan.readouts[index].output.keep_history:
            rows[...] = x[: rows.shape[1]].swapaxes(0, 1)
        else:
            rows[:, -1] = x
