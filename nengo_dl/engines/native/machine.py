"""Running a program, chunk by chunk, with Python's calls between its segments."""

import ctypes
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from nengo_dl.engines.native import compiling, flow_kernels
from nengo_dl.engines.native.program import Program
from nengo_dl.hosts import Hosts
from nengo_dl.plan import loihi_weights, summary
from nengo_dl.plan.plan import Plan

# A chunk of fewer operations than this is over before threads have started.
_THREADED_OPERATIONS = 3 * 10**7

_LOOP = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)


def _n_threads() -> int:
    """The cores that this process may use, or the user's ``NUMBA_NUM_THREADS``."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or len(os.sched_getaffinity(0)))


class _Call:
    """Instructions for some batch elements, ready to run; it releases Python's lock."""

    def __init__(self, program: Program, code: np.ndarray, rows: range) -> None:
        memory = program.memory
        loop = _LOOP(compiling.compiled(flow_kernels.loop, memory.dtype.name).address)
        self.arguments = (ctypes.c_int64 * 7)(
            code.ctypes.data, len(code), memory.shape[1], rows.start, rows.stop, 0, 1
        )
        self.context = (ctypes.c_int64 * 6)()
        addresses = (
            ctypes.addressof(self.arguments),
            memory.ctypes.data,
            ctypes.addressof(self.context),
        )
        self._loop: Callable[[], int] = partial(loop, *map(ctypes.c_void_p, addresses))

    def prepare(self, before: int, n_steps: int, seed: int) -> None:
        context = self.context
        context[compiling.BEFORE], context[compiling.LENGTH] = before, n_steps
        context[compiling.SEED] = seed

    def run(self, before: int, n_steps: int) -> None:
        """Take all the steps of a chunk."""
        self.arguments[flow_kernels.N_STEPS] = n_steps
        self.run_step(before + 1)

    def run_step(self, step: int) -> None:
        """Take the step with this number: a call that was never ``run`` takes one."""
        self.arguments[flow_kernels.FIRST_STEP] = step
        self._loop()


class Machine:
    """Runs a plan. It packs the parameters again whenever it is given other arrays."""

    def __init__(
        self,
        plan: Plan,
        hosts: Hosts,
        batch: int,
        capacity: int,
        periods: Sequence[float],
    ) -> None:
        self._plan, self._hosts, self._batch = plan, hosts, batch
        self._capacity, self._periods = capacity, periods
        self._operations = batch * sum(map(summary.operations, plan.groups))
        self._banks: Sequence[np.ndarray] | None = None
        self._state: np.ndarray | None = None
        self._program: Program
        self._calls: list[list[_Call]]
        self._work: list[Callable[[int], None]] = []
        self._helpers = 0
        self._pool: Any = None

    def _load(self, banks: Sequence[np.ndarray]) -> None:
        values = loihi_weights.quantise_banks(self._plan, banks)
        # Threads share out the batch if there is one, and else the large groups.
        threads = _n_threads() if self._batch == 1 else 1
        program = Program(
            self._plan, values, self._batch, self._capacity, self._periods, threads
        )
        rows = range(self._batch)
        calls = [
            [_Call(program, code, rows) for code in s.codes] for s in program.segments
        ]
        self._program, self._calls = program, calls
        self._work = list(self._list_work())
        self._helpers = max(1, *map(len, calls)) - 1
        self._state, self._banks = None, banks

    def run(
        self,
        banks: Sequence[np.ndarray],
        state: np.ndarray,
        feeds: Sequence[np.ndarray],
        before: int,
        n_steps: int,
        seed: int,
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """
        The new state and the readouts, ``n_steps`` on from step ``before``.

        A readout is valid only at its sampled steps, and only until the next run.
        """
        if banks is not self._banks:
            self._load(banks)
        program = self._program
        held = program.memory[:, : state.shape[1]]
        if state is not self._state:
            held[:] = state
        self._state = None
        for array, values in zip(program.feeds, feeds, strict=True):
            array[:, :n_steps] = values
        for group, array in program.noise:
            array[:, :n_steps] = self._hosts.ahead(
                group, before + 1, n_steps, self._batch
            )
        for call in itertools.chain.from_iterable(self._calls):
            call.prepare(before, n_steps, seed)
        if len(self._calls) > 1:
            self._run_step_by_step(before, n_steps)
        elif self._batch > 1 and self._operations * n_steps > _THREADED_OPERATIONS:
            self._run_in_threads(before, n_steps, seed)
        else:
            for call in self._calls[0]:
                call.run(before, n_steps)
        self._state = state = held.copy()
        return state, [array[:, :n_steps] for array in program.records]

    def _run_in_threads(self, before: int, n_steps: int, seed: int) -> None:
        program, batch = self._program, self._batch
        count = min(batch, _n_threads())
        rows = (
            range(i * batch // count, (i + 1) * batch // count) for i in range(count)
        )
        calls = [_Call(program, program.segments[0].codes[0], part) for part in rows]
        with ThreadPoolExecutor(count) as pool:
            for call in calls:
                call.prepare(before, n_steps, seed)
                pool.submit(call.run, before, n_steps)

    def _run_step_by_step(self, before: int, n_steps: int) -> None:
        helpers = self._helpers
        with ThreadPoolExecutor(helpers) if helpers else nullcontext() as self._pool:
            for step in range(before + 1, before + n_steps + 1):
                for do in self._work:
                    do(step)

    def _list_work(self) -> Iterator[Callable[[int], None]]:
        """All that one step does, in order, as functions of its number."""
        memory = self._program.memory
        for calls, segment in zip(self._calls, self._program.segments, strict=True):
            if len(calls) == 1:
                yield calls[0].run_step
            elif calls:
                yield partial(self._run_together, calls)
            for host in segment.hosts:
                inputs = [memory[:, where] for where in host.reads]
                outputs = [memory[:, where] for where in host.writes]
                yield self._hosts.bound(host.group, inputs, outputs, self._batch)

    def _run_together(self, calls: Sequence[_Call], step: int) -> None:
        others = [self._pool.submit(call.run_step, step) for call in calls[1:]]
        calls[0].run_step(step)
        for other in others:
            other.result()
