"""The threads that help with a step, and whether they are worth having just now."""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable

import numpy as np

from nengo_dl._support.checks import whole_number
from nengo_dl.engines.native import crew_kernels
from nengo_dl.engines.native.compiling import ENTRY, compiled
from nengo_dl.engines.native.memory import aligned_zeros

#: The variable of the environment that limits threads.
LIMIT = "NUMBA_NUM_THREADS"

# Seconds over which one way of running is timed: long enough to fill the caches.
_STINT = 0.01
# After a trial of the slower way, the faster one runs for this many times as long.
_PATIENCE = 30
# Helpers occupy cores, so a step with them may take at most this share of the time.
_WORTH_IT = 0.9


def thread_limit() -> int | None:
    """The number of threads that the user has asked for, if any."""
    if not (asked := os.environ.get(LIMIT, "").strip()):
        return None
    return whole_number(int(asked) if asked.isdecimal() else asked, LIMIT, 1)


def n_cores() -> int:
    """The cores that this process may use, within a container's quota too."""
    import loky

    return int(loky.cpu_count())


class Pace:
    """
    Chooses between running alone and ``together``, by how long steps really take.

    That depends on the caches, and on what else the machine is doing, so the slower way
    is tried again from time to time.
    """

    def __init__(self) -> None:
        self.together = False
        self._per_step: dict[bool, float] = {}
        self._seconds, self._steps = 0.0, 0
        self._on_trial, self._until_trial = False, 0.0

    def n_steps(self, most: int) -> int:
        """How many steps to take before the clock is read again."""
        if not self._seconds:
            return 1
        return max(1, min(most, int(_STINT / 3 * self._steps / self._seconds)))

    def note(self, n_steps: int, seconds: float) -> None:
        """Count steps that were taken in the present way, and perhaps change it."""
        self._seconds, self._steps = self._seconds + seconds, self._steps + n_steps
        if self._seconds < _STINT:
            return
        costs, now = self._per_step, self._seconds / self._steps
        costs[self.together] = (costs.get(self.together, now) + now) / 2
        self._until_trial += self._seconds * (_PATIENCE if self._on_trial else -1)
        self._seconds, self._steps = 0.0, 0
        faster = costs.get(True, np.inf) < _WORTH_IT * costs[False]
        self._on_trial = self._until_trial <= 0
        self.together = faster != self._on_trial


class Crew:
    """Helpers for a program. Their threads end by themselves soon after a run does."""

    def __init__(self, size: int, dtype: str) -> None:
        self._serve, self._pace = compiled(crew_kernels.serve, dtype).address, Pace()
        flat = aligned_zeros(size * crew_kernels.BOX, np.int64)
        self._boxes = flat.reshape(size, crew_kernels.BOX)
        self._address, self._wanted = (
            flat.ctypes.data,
            self._boxes[:, crew_kernels.WANTED],
        )
        self._threads: list[threading.Thread | None] = [None] * size

    def run(self, take: Callable[[int, int], None], most: int) -> None:
        """``take(n_steps, crew)``, for up to ``most`` steps and a context's CREW."""
        pace = self._pace
        n_steps, start = pace.n_steps(most), time.perf_counter()
        try:
            if pace.together:
                self._summon()
            take(n_steps, self._address if pace.together else 0)
        finally:
            self._wanted.fill(0)
        pace.note(n_steps, time.perf_counter() - start)

    def _summon(self) -> None:
        """Start the helpers that have left."""
        self._wanted.fill(1)
        for i, thread in enumerate(self._threads):
            if thread is None or not thread.is_alive():
                where = self._serve, self._boxes[i], _other_cores()
                self._threads[i] = thread = threading.Thread(target=_serve, args=where)
                thread.start()


def _other_cores() -> set[int]:
    """Linux may leave a new thread on its parent's core for longer than a trial."""
    if sys.platform != "linux":
        return set()
    return os.sched_getaffinity(0) - {ctypes.CDLL(None).sched_getcpu()}


def _serve(address: int, box: np.ndarray, cores: set[int]) -> None:
    if cores:
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            os.sched_setaffinity(0, cores)
    ENTRY(address)((ctypes.c_int64 * 1)(box.ctypes.data), None, None)
