"""The native engine: running a program, with Python's calls between its segments."""

import ctypes
import os
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from nengo.builder import Operator

from nengo_dl.engines.native import compiling, flow_kernels
from nengo_dl.engines.native.crew import Crew, n_cores, thread_limit
from nengo_dl.engines.native.memory import StateLayout
from nengo_dl.engines.native.program import Program
from nengo_dl.engines.protocol import Window
from nengo_dl.hosts import Hosts
from nengo_dl.hosts.calls import Action, BoundCall
from nengo_dl.plan import loihi_weights, summary
from nengo_dl.plan.plan import Buffer, Group, Plan
from nengo_dl.storage.store import Store

# A chunk of fewer operations than this is over before threads have woken.
_THREADED_OPERATIONS = 3 * 10**7


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Threads start when first needed. A forked process has none of its parent's."""
    return ThreadPoolExecutor(max(thread_limit() or 1, os.cpu_count() or 1))


def _together(actions: Sequence[Action], step: int) -> None:
    others = [_helpers(os.getpid()).submit(action, step) for action in actions[1:]]
    try:
        actions[0](step)
    finally:
        wait(others)


class _Routine:
    """Instructions for some batch elements, ready to run; it releases Python's lock."""

    def __init__(self, program: Program, code: np.ndarray, rows: range) -> None:
        memory = program.memory
        self._code = code  # The arguments hold only its address.
        loop = compiling.ENTRY(
            compiling.compiled(flow_kernels.loop, memory.dtype.name).address
        )
        self._arguments = (ctypes.c_int64 * 7)(
            code.ctypes.data, len(code), memory.shape[1], rows.start, rows.stop, 0, 1
        )
        self._context = (ctypes.c_int64 * 7)()
        addresses = (
            ctypes.addressof(self._arguments),
            memory.ctypes.data,
            ctypes.addressof(self._context),
        )
        self._loop = partial(loop, *map(ctypes.c_void_p, addresses))
        self._before = 0

    def prepare(self, before: int, seed: int) -> None:
        self._before = self._context[compiling.BEFORE] = before
        self._context[compiling.SEED] = seed

    def be_helped(self, crew: int) -> None:
        self._context[compiling.CREW] = crew

    def run(self, first: int, n_steps: int = 1) -> None:
        """Take these steps."""
        arguments = self._arguments
        arguments[flow_kernels.FIRST_STEP] = first
        arguments[flow_kernels.N_STEPS] = n_steps
        self._context[compiling.LENGTH] = first + n_steps - 1 - self._before
        self._loop()


@dataclass(frozen=True)
class _Visit:
    """A call to Python, with the memory that it reads and writes."""

    operator: Operator
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    call: BoundCall


class _Trail:
    """
    The way back to the start of a step in which Python raises.

    Copying large state would cost more than the step. So it is copied once in
    ``period`` steps, and the rest is taken again on what Python answered.
    """

    def __init__(self, program: Program, state_size: int) -> None:
        writes = [w for s in program.segments for host in s.hosts for w in host.writes]
        self.places = np.r_[(slice(0), *writes)].astype(np.intp)
        self.period = min(max(state_size // (8 * len(self.places) + 1000), 1), 100)
        self.state = program.memory[:, : state_size * (len(program.segments) > 1)]
        self.copy = np.empty_like(self.state)
        #: A step before which the state is copied.
        self.first = 0
        shape = self.period - 1, len(self.state), len(self.places)
        self.answers = list(np.empty(shape, self.state.dtype))


class Machine:
    """
    An ``Engine`` on the CPU, in whose memory the store keeps the state.

    It packs the parameters again whenever the store has other banks. The inputs in
    ``sparse`` are expected to be mostly zeros, and those in ``as_bytes`` are fed as
    ``uint8``, which saves widening spikes into an array of four times their size.
    """

    def __init__(
        self,
        plan: Plan,
        store: Store,
        hosts: Hosts,
        batch: int,
        capacity: int,
        periods: Sequence[float],
        sparse: Collection[Buffer] = (),
        as_bytes: Collection[Buffer] = (),
    ) -> None:
        self._plan, self._store, self._hosts = plan, store, hosts
        self._batch, self._capacity, self._periods = batch, capacity, periods
        self._operations = batch * sum(map(summary.operations, plan.groups))
        self._limit, self._sparse, self._as_bytes = thread_limit(), sparse, as_bytes
        self.step = store.step
        self._load()

    def _threads(self) -> int:
        """Finding the cores takes an import, which a small network never waits for."""
        self._limit = self._limit or n_cores()
        return self._limit

    def _load(self) -> None:
        plan, batch, banks = self._plan, self._batch, self._store.borrow_banks()
        # Threads share out the batch if there is one, and else the large groups.
        program = Program(
            plan,
            loihi_weights.quantise_banks(plan, banks),
            batch,
            self._capacity,
            self._periods,
            self._threads if batch == 1 else lambda: 1,
            self._sparse,
            self._as_bytes,
        )
        layout = StateLayout(plan)
        self._store.move_state(layout.split(program.memory))
        self._program, self._banks = program, banks
        noise = {group.kind.operator: array for group, array in program.noise}  # type: ignore[attr-defined]
        self._window = Window(program.feeds, noise, program.records)
        self._segments = [
            _Routine(program, segment.code, range(batch))
            for segment in program.segments
        ]
        # With no Python, a call takes any number of steps.
        self._whole = self._segments[0] if len(self._segments) == 1 else None
        large = self._operations * self._capacity > _THREADED_OPERATIONS
        count = (
            min(batch, self._threads()) if self._whole and large and batch > 1 else 0
        )
        rows = [
            range(i * batch // count, (i + 1) * batch // count) for i in range(count)
        ]
        self._shares = [_Routine(program, program.segments[0].code, r) for r in rows]
        self._routines = self._segments + self._shares
        dtype, helpers = program.memory.dtype.name, program.width - 1
        self._crew = Crew(helpers, dtype) if helpers else None
        self._trail = _Trail(program, layout.size)
        self._bind()

    def _bind(self) -> None:
        """List all that one step does, in order."""
        memory, rows = self._program.memory, range(self._batch)
        self._bound_at = self._hosts.changes
        self._tasks: list[Action | _Visit] = []
        for routine, segment in zip(
            self._segments, self._program.segments, strict=True
        ):
            if len(segment.code):
                self._tasks.append(routine.run)
            for host in segment.hosts:
                inputs = [memory[:, where] for where in host.reads]
                outputs = [memory[:, where] for where in host.writes]
                call = self._hosts.bind(host.group, inputs, outputs, rows)
                op = host.group.kind.operator  # type: ignore[attr-defined]
                self._tasks.append(_Visit(op, inputs, outputs, call))
        self._quickly = [
            t.call.again if isinstance(t, _Visit) else t for t in self._tasks
        ]
        self._carefully = [
            partial(self._visit, t) if isinstance(t, _Visit) else t for t in self._tasks
        ]
        self._unsure = True

    def open(self, before: int, seed: int) -> Window:
        """As in ``Engine``."""
        if self._store.borrow_banks() is not self._banks:
            self._load()
        elif self._bound_at != self._hosts.changes:
            self._bind()
        for routine in self._routines:
            routine.prepare(before, seed)
        self.step, self._unsure = self._store.step, True
        return self._window

    def advance(self, n_steps: int) -> None:
        """As in ``Engine``."""
        self._trail.first = self.step + 1
        try:
            if self._crew is None:
                self._take(n_steps)
                return
            end = self.step + n_steps
            while self.step < end:
                self._crew.run(self._take_with, end - self.step)
                if self._hosts.halt.requested:
                    return
        finally:
            self._store.advanced(self.step)

    def _take(self, n_steps: int) -> None:
        if self._whole is None:
            self._step_by_step(n_steps)
            return
        if self._shares and self._operations * n_steps > _THREADED_OPERATIONS:
            shares = [partial(r.run, n_steps=n_steps) for r in self._shares]
            _together(shares, self.step + 1)
        else:
            self._whole.run(self.step + 1, n_steps)
        self.step += n_steps

    def _take_with(self, n_steps: int, crew: int) -> None:
        for routine in self._segments:
            routine.be_helped(crew)
        self._take(n_steps)

    def parts(self) -> dict[Group | None, Callable[[int], None]]:
        """What repeats each of ``Program.parts``, to time it. That spoils the state."""
        parts: dict[Group | None, Callable[[int], None]] = {}
        for group, code in self._program.parts.items():
            if len(code):
                routine = _Routine(self._program, code, range(self._batch))
                routine.prepare(self.step, 0)
                parts[group] = partial(routine.run, self.step + 1)
        return parts

    def hand_back(self) -> None:
        """The store's arrays are the machine's own."""

    def _step_by_step(self, n_steps: int) -> None:
        halt, journal = self._hosts.halt, self._hosts.journal
        trail, memory = self._trail, self._program.memory
        last = trail.period - 1
        watched = self._hosts.between_calls is not None
        for step in range(self.step + 1, self.step + n_steps + 1):
            since = (step - trail.first) % trail.period
            careful = self._unsure or watched or step % 256 == 2
            work = self._carefully if careful else self._quickly
            if not since:
                trail.copy[...] = trail.state
            try:
                for action in work:
                    action(step)
            except BaseException:
                self._undo(step, work.index(action), since)
                raise
            if since < last:
                memory.take(trail.places, 1, trail.answers[since], "clip")
            self.step = step
            if careful:
                replayed = bool(journal.answers)
                journal.finish(step)
                self._unsure = replayed
            if halt.requested:
                return

    def _visit(self, visit: _Visit, step: int) -> None:
        """Call Python, unless a fault has left its answer, and note the cost."""
        hosts = self._hosts
        if hosts.journal.recall(visit.operator, step, visit.inputs, visit.outputs):
            return
        if hosts.between_calls is not None:
            hosts.between_calls()
        began = time.perf_counter()
        (visit.call.afresh if self._unsure else visit.call.again)(step)
        hosts.costs.note(visit.operator, time.perf_counter() - began)
        if hosts.between_calls is not None:
            hosts.between_calls()

    def _undo(self, step: int, n_done: int, since: int) -> None:
        """Take back the start of a step. What Python said is still in memory."""
        for task in self._tasks[:n_done]:
            if isinstance(task, _Visit):
                journal = self._hosts.journal
                journal.remember(task.operator, step, task.inputs, task.outputs)
        trail = self._trail
        trail.state[...] = trail.copy
        for earlier, answers in enumerate(trail.answers[:since], step - since):
            self._program.memory[:, trail.places] = answers
            for routine in self._segments:
                routine.run(earlier)
        self._unsure = True
