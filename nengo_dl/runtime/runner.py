"""Running a simulation chunk by chunk, so that a fault leaves it consistent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import finite, whole_number
from nengo_dl.plan import kinds, summary
from nengo_dl.plan.circuit import Input
from nengo_dl.plan.plan import Plan
from nengo_dl.runtime import engines
from nengo_dl.runtime.feeds import check_inputs
from nengo_dl.runtime.progress import progress
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.simulation import Simulation

# A chunk is at most this many steps, bytes of inputs and outputs, and operations. The
# last takes about a second, which is how long Ctrl-C and the progress bar may wait.
_CHUNK_STEPS, _CHUNK_BYTES, _CHUNK_OPERATIONS = 1000, 2**24, 10**10


def chunk_length(plan: Plan, batch: int) -> int:
    """The most steps that an executor is asked to run at once."""
    moved = sum(buffer.size for buffer in plan.inputs)
    moved += sum(readout.value.size for readout in plan.readouts)
    moved += sum(summary.size(g) for g in plan.groups if isinstance(g.kind, kinds.Call))
    size = batch * moved * np.dtype(plan.circuit.settings.dtype).itemsize
    operations = batch * sum(map(summary.operations, (*plan.groups, *plan.updates)))
    limits = _CHUNK_BYTES // (size + 1), _CHUNK_OPERATIONS // (operations + 1)
    return max(1, min(_CHUNK_STEPS, *limits))


class Runner:
    """Carries out ``run_steps``."""

    def __init__(self, simulation: Simulation, recording: Recording) -> None:
        self.simulation, self.recording = simulation, recording
        self.capacity = chunk_length(simulation.plan, simulation.minibatch_size)
        self._engine: engines.Engine | None = None

    def run(self, n_steps: int, data: Any, progress_bar: Any, stateful: bool) -> None:
        """Run and record ``n_steps``."""
        simulation = self.simulation
        n_steps = whole_number(n_steps, "Simulator.run_steps.n_steps", 0)
        if n_steps == 0 and data is None:
            return
        arrays = {}
        if data is not None or not simulation.settings.use_loop:
            arrays = self._check(data, n_steps)
        tracker = (
            progress(progress_bar, "Simulating", n_steps) if progress_bar else None
        )
        self.recording.reserve(n_steps)
        if self._engine is None:
            self._engine = engines.make_engine(simulation, self.capacity)

        store, hosts = simulation.store, simulation.hosts
        kept = stateful and simulation.settings.stateful
        before = None if kept else store.home.snapshot()
        hosts.live = hosts.stepped_inputs.difference(s.operator for s in arrays)
        try:
            if tracker is None:
                self._run_chunks(n_steps, arrays, None)
            else:
                with tracker:
                    self._run_chunks(n_steps, arrays, tracker)
        finally:
            hosts.live = frozenset()
            if not kept:
                hosts.forget()
                learned = store.get_learned()
                store.home.restore(before)
                store.set_learned(learned)

    def _check(self, data: Any, n_steps: int) -> dict[Input, np.ndarray]:
        argument, batch = "Simulator.run_steps.data", self.simulation.minibatch_size
        arrays, n_examples, _ = check_inputs(self.simulation, data, n_steps, argument)
        for source, array in arrays.items():
            if n_examples != batch:
                raise ValidationError(
                    f"data for {source.owner} must have one example for each of the "
                    f"{batch} in a minibatch, got {n_examples}. Set minibatch_size="
                    f"{n_examples}, or use predict, which takes any number.",
                    attr=argument,
                )
            dtype = self.simulation.settings.dtype
            finite(array, dtype, f"data for {source.owner}", argument)
        return arrays

    def _run_chunks(
        self, n_steps: int, arrays: Mapping[Input, np.ndarray], tracker: Any
    ) -> None:
        start = self.recording.mark()
        for done in range(0, n_steps, self.capacity):
            n = min(self.capacity, n_steps - done)
            self._run_chunk(n, {s: a[:, done:] for s, a in arrays.items()}, start)
            if tracker is not None:
                tracker.step(n)

    def _run_chunk(
        self, n_steps: int, arrays: Mapping[Input, np.ndarray], start: Sequence[int]
    ) -> None:
        """
        Run and record all of these steps, or after a fault those before it.

        A fault strikes in the middle of a step. So everything goes back to the chunk's
        start, and the good steps run again on what Python has already returned.
        """
        assert self._engine is not None
        home, hosts = self.simulation.store.home, self.simulation.hosts
        first, before, mark = home.step + 1, home.snapshot(), self.recording.mark()
        hosts.begin()
        try:
            feeds = self._feeds(arrays, first, n_steps)
            values = self._engine.run(feeds, n_steps, self.capacity)
            self.recording.append(values, first, n_steps, start)
        except BaseException:
            home.restore(before)
            self.recording.truncate(mark)
            hosts.rewind()
            if (
                hosts.failed_step is not None
                and first < hosts.failed_step < first + n_steps
            ):
                self._run_chunk(hosts.failed_step - first, arrays, start)
            raise
        hosts.end()

    def _feeds(
        self, arrays: Mapping[Input, np.ndarray], first: int, n_steps: int
    ) -> list[np.ndarray]:
        simulation = self.simulation
        hosts, sources = simulation.hosts, simulation.circuit.inputs
        own = [s for s in sources if s not in arrays and s.operator not in hosts.live]
        values = hosts.own_values(own, first, n_steps, simulation.minibatch_size)
        dtype = simulation.settings.dtype
        for source, array in arrays.items():
            values[source] = array[:, :n_steps].astype(dtype, copy=False)
        return [
            values[s] if s in values else np.zeros((1, n_steps, s.size), dtype)
            for s in sources
        ]
