"""
Carrying out ``run_steps``: feeding an engine, and collecting what it records.

Two things lag, and ``catch_up`` ends both before anyone can tell. If no Python runs in
the middle of a step, input nodes are called for a whole chunk before the engine takes
it. And records stay in the engine's window until that is full or somebody reads them,
so that a call of ``step`` copies nothing.
"""

import threading
from collections.abc import Mapping

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import finite, whole_number
from nengo_dl._support.interrupts import Interrupts
from nengo_dl.engines.protocol import Engine, Window
from nengo_dl.plan.circuit import Input
from nengo_dl.plan.plan import Plan
from nengo_dl.runtime import engines
from nengo_dl.runtime.divergence import Watchdog
from nengo_dl.runtime.feeder import Feeder
from nengo_dl.runtime.feeds import check_inputs
from nengo_dl.runtime.progress import ProgressChoice, Tracker, progress
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage.store import Snapshot

_NO_DATA: Mapping[Input, np.ndarray] = {}

# Looking at all of the state costs about a step, so single steps do it only so often.
_CHECK_EVERY = 32


class Stepper:
    """
    Runs a simulation, and leaves it at a whole step whatever happens.

    ``running`` is the thread that is in ``run``. Once ``stop`` is called, as by a node
    that closes the simulator, the run ends with its present step.
    """

    def __init__(self, simulation: Simulation, recording: Recording) -> None:
        self.simulation, self.recording = simulation, recording
        self.running: int | None = None
        self._store, self._hosts = simulation.store, simulation.hosts
        self._signals, self._halt = simulation.signals, simulation.hosts.halt
        self._interrupts = Interrupts(self._halt.request)
        self._collecting = threading.RLock()
        self._feeding = self._stopped = False
        self._follow(simulation.plan)
        simulation.catch_up = recording.catch_up = self.catch_up

    def _follow(self, plan: Plan) -> None:
        """Drop all that was made for another plan."""
        self._plan, self._in_loop = plan, self._hosts.roster.in_loop
        self.capacity = engines.chunk_length(plan, self.simulation.minibatch_size)
        self._watchdog = Watchdog(self.simulation)
        self._engine: Engine | None = None
        self._window: Window | None = None
        self._feeder: Feeder | None = None
        #: The store's and the hosts' counts of changes when the window was opened.
        self._opened_at = (-1, -1)
        #: The step before the window's first row, and the last that was collected.
        self._before = self._collected = self._unchecked = 0

    @property
    def engine(self) -> Engine | None:
        """The engine, once a run has needed one."""
        return self._engine

    @property
    def n_steps(self) -> int:
        """How many steps lie behind, as a node in the middle of a run should see it."""
        if self.running is None or self._engine is None:
            return self._store.step
        if self._feeding and self._feeder is not None:
            return max(self._feeder.reached, self._engine.step)
        return self._engine.step

    def stop(self) -> None:
        """End the run that is going on, after its present step."""
        self._stopped = True
        self._halt.request()

    def release(self) -> None:
        """Cut the recording's tie to the engine, so that it can be freed."""
        self.recording.catch_up = lambda: None

    def run(
        self, n_steps: int | None, data: object, bar: ProgressChoice, stateful: bool
    ) -> None:
        """Run and record ``n_steps``."""
        simulation, arrays = self.simulation, _NO_DATA
        n_steps = whole_number(n_steps, "Simulator.run_steps.n_steps", 0)
        if n_steps == 0 and data is None:
            return
        if data is not None or not simulation.settings.use_loop:
            arrays = _checked(simulation, data, n_steps)
        simulation.follow_code()
        if simulation.plan is not self._plan:
            self._follow(simulation.plan)
        tracker = progress(bar, "Simulating", n_steps) if bar else None
        if n_steps > self.capacity:
            self._collect()
            self.recording.reserve(n_steps)
        if self._signals.out:
            self._signals.take_writes()
        if self._engine is None:
            self._engine = engines.make_engine(simulation, self.capacity)
        kept = stateful and simulation.settings.stateful
        start = None if kept else self._store.snapshot()
        with self._interrupts:
            try:
                if tracker is None:
                    self._run(n_steps, arrays, None)
                else:
                    with tracker:
                        self._run(n_steps, arrays, tracker)
            finally:
                self.running, self._hosts.live = None, frozenset()
                self._hosts.between_calls = None
                self._engine.hand_back()
                if self.recording.by_call:
                    self._collect()
                    self.recording.end_call()
                if start is not None:
                    self._hosts.forget()
                    self._store.restore(start, keep_learned=True)
                if self._signals.out:
                    self._signals.refresh()
                self._store.rest()

    def _run(
        self, n_steps: int, arrays: Mapping[Input, np.ndarray], tracker: Tracker | None
    ) -> None:
        engine, done = self._engine, 0
        assert engine is not None
        while done < n_steps and not self._stopped:
            self._halt.requested = False
            if self._interrupts.waiting:
                self._interrupts.deliver()
            if self._outdated() or engine.step - self._before == self.capacity:
                self._open(engine)
            self.running, reached = threading.get_ident(), engine.step
            n = min(n_steps - done, self._before + self.capacity - reached)
            self._chunk(engine, n, arrays, done)
            done += engine.step - reached
            if tracker is not None:
                tracker.step(engine.step - reached)
            if self._signals.out and done < n_steps:
                engine.hand_back()
                self._signals.refresh()
        if self._unchecked >= _CHECK_EVERY or (self._unchecked and n_steps > 1):
            self._check(engine)

    def _outdated(self) -> bool:
        """Whether anything but the engine has changed the values or the processes."""
        return (self._store.changes, self._hosts.changes) != self._opened_at or (
            self.running is None and self._store.lent
        )

    def _open(self, engine: Engine) -> None:
        with self._collecting:
            engine.hand_back()
            self._collect()
            before = self._store.step
            window = engine.open(before, self.simulation.seed)
            if window is not self._window or self._opened_at[1] != self._hosts.changes:
                self._feeder = Feeder(self._hosts, window)
            self._window, self._before, self._collected = window, before, before
            self._opened_at = self._store.changes, self._hosts.changes

    def _chunk(
        self, engine: Engine, n: int, arrays: Mapping[Input, np.ndarray], offset: int
    ) -> None:
        """Take up to ``n`` steps, the first of them with ``arrays[:, offset]``."""
        feeder, first = self._feeder, engine.step + 1
        assert feeder is not None
        feeder.choose(arrays)
        self._hosts.between_calls = self._signals.refresh if self._signals.out else None
        python = self._in_loop or feeder.opaque
        if python and (self._signals.out or (self._in_loop and feeder.opaque)):
            n = 1  # Python can tell what other Python has done, or what a signal holds.
        # With nothing to call twice, a long chunk can be run again to find a fault.
        start = None
        if n >= _CHECK_EVERY and not self._in_loop and self._watchdog.watches:
            engine.hand_back()
            start = self._store.snapshot()
        try:
            if python:
                with np.errstate(divide="ignore"):  # as in Nengo
                    self._feed_and_advance(engine, feeder, n, arrays, offset)
            else:
                self._feed_and_advance(engine, feeder, n, arrays, offset)
            self._plan.tracing.ran(engine.step + 1 - first, python)
            self._unchecked += engine.step + 1 - first
            if self._unchecked >= _CHECK_EVERY:
                intact = self._collected < first and not self._outdated()
                self._check(engine, start if intact else None)
        finally:
            if engine.step + 1 < first + n:
                feeder.give_back(engine.step + 1, engine.step - self._before)

    def _feed_and_advance(
        self,
        engine: Engine,
        feeder: Feeder,
        n: int,
        arrays: Mapping[Input, np.ndarray],
        offset: int,
    ) -> None:
        self._feeding = not self._in_loop
        try:
            feeder.fill(engine.step + 1, engine.step - self._before, n, arrays, offset)
        finally:
            self._feeding = False
            if self._signals.out:
                self._signals.take_writes()
            if feeder.reached > engine.step and not self._outdated():
                engine.advance(feeder.reached - engine.step)

    def _check(self, engine: Engine, start: Snapshot | None = None) -> None:
        """Raise if state is no longer finite, at the last good step after ``start``."""
        self._unchecked, end = 0, engine.step
        engine.hand_back()
        if (lost := self._watchdog.lost()) is None:
            return
        if start is None:
            raise self._watchdog.error(
                lost, f"by t={end * self.simulation.circuit.dt:.6g}"
            )

        def go_to(step: int) -> None:
            self._store.restore(start)
            engine.open(self._before, self.simulation.seed)
            while engine.step < step:
                engine.advance(step - engine.step)
            engine.hand_back()

        good, bad = start.step, end
        while bad - good > 1:
            go_to(middle := (good + bad) // 2)
            if (found := self._watchdog.lost()) is None:
                good = middle
            else:
                bad, lost = middle, found
        go_to(good)
        raise self._watchdog.error(lost, f"at t={bad * self.simulation.circuit.dt:.6g}")

    def catch_up(self) -> None:
        """Bring the recording and the store to ``n_steps``."""
        engine, feeder, thread = self._engine, self._feeder, threading.get_ident()
        inside = self.running is not None and thread in (
            self.running,
            self._hosts.caller,
        )
        if inside and engine is not None and feeder is not None:
            if self._feeding and not self._outdated():
                while engine.step < feeder.reached:
                    engine.advance(feeder.reached - engine.step)
            engine.hand_back()
        self._collect()

    def _collect(self) -> None:
        with self._collecting:
            if self._engine is None or self._window is None:
                return
            first, last = self._collected + 1, self._engine.step
            if last >= first:
                rows = slice(first - 1 - self._before, last - self._before)
                values = [record[:, rows] for record in self._window.records]
                with Interrupts():
                    self.recording.append(values, first)
                    self._collected = last


def _checked(
    simulation: Simulation, data: object, n_steps: int
) -> dict[Input, np.ndarray]:
    argument, batch = "Simulator.run_steps.data", simulation.minibatch_size
    arrays, n_examples, _ = check_inputs(simulation, data, n_steps, argument)
    for source, array in arrays.items():
        if n_examples != batch:
            raise ValidationError(
                f"data for {source.owner} must have one example for each of the "
                f"{batch} in a minibatch, got {n_examples}. Set minibatch_size="
                f"{n_examples}, or use predict, which takes any number.",
                attr=argument,
            )
        finite(array, simulation.settings.dtype, f"data for {source.owner}", argument)
    return arrays
