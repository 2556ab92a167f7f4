"""Who uses the cores during a build: our threads, or BLAS."""

import contextlib
import functools
import importlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import threadpoolctl

Result = TypeVar("Result")


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
    importlib.import_module("scipy.linalg")  # It brings a BLAS of its own.
    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class Cores:
    """
    Holds BLAS to one thread for small solves, and runs whole solves side by side.

    NumPy and SciPy each keep a pool of spinning threads, which costs a small solve more
    than it gives. We use as many threads as BLAS was allowed.
    """

    def __init__(self) -> None:
        #: How many threads `submit` has. It is 0 while the cores are left to BLAS.
        self.taken = 0
        self._limit = contextlib.ExitStack()
        self._pool: ThreadPoolExecutor | None = None
        self._running: list[Future] = []

    def take(self) -> None:
        """Hold BLAS to one thread."""
        if not self.taken:
            counts = [library.num_threads for library in _blas().lib_controllers]
            self.taken = min((count or 1 for count in counts), default=1)
            if max(count or 1 for count in [1, *counts]) > 1:
                self._limit.enter_context(_blas().limit(limits=1))

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        """Start ``work`` on another thread, while the cores are taken."""
        self._pool = self._pool or ThreadPoolExecutor(self.taken)
        self._running.append(future := self._pool.submit(work))
        return future

    def release(self) -> None:
        """Give BLAS its threads back, once none of ours is inside it."""
        if self.taken:
            wait(self._running)
            self._running.clear()
            self._limit.close()
            self.taken = 0

    def close(self) -> None:
        """Stop our threads, and leave BLAS as it was."""
        with self._limit:
            if self._pool is not None:
                self._pool.shutdown(cancel_futures=True)
