"""Handing jobs to an executor, and running again those that a death took with it."""

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Executor, Future
from queue import Empty, SimpleQueue

import threadpoolctl

from nengo_dl._support.messages import warn
from nengo_dl.engines.native import crew
from nengo_dl.sweeps.case import CaseWork, Outcome

Arrivals = Generator[tuple[int, Outcome], None, None]

# Their threads and devices do not survive a fork.
_UNFORKABLE = ("tensorflow", "jax", "torch", "keras")
# After a death, so many seconds more than the cases need make a future suspect.
_SILENCE = 5.0


def _call(job: CaseWork) -> Outcome:
    return job()


def _attempt(
    executor: Executor, jobs: Mapping[int, CaseWork]
) -> Generator[tuple[int, Outcome], None, dict[int, BaseException]]:
    """Yields what comes back, and returns the executor's error for each of the rest."""
    waiting: dict[Future[Outcome], int] = {}
    ended: SimpleQueue[Future[Outcome]] = SimpleQueue()
    lost: dict[int, BaseException] = {}
    unanswered = dict.fromkeys(jobs)

    def submit(i: int) -> None:
        try:
            future = executor.submit(_call, jobs[i])
        except Exception as error:
            future = Future()
            future.set_exception(error)
        waiting[future] = i
        future.add_done_callback(ended.put)

    try:
        for i in jobs:
            submit(i)
        longest = 0.0
        while unanswered:
            start = time.monotonic()
            try:
                future = ended.get(timeout=_SILENCE + 2 * longest if lost else None)
            except Empty:
                # Dask may never end the future of a result that died with its worker.
                # So after a death, silence gets a twin of the oldest job sent.
                submit(i := next(iter(unanswered)))
                unanswered[i] = unanswered.pop(i)
                longest = max(longest, (time.monotonic() - start) * 0.75)
                continue
            longest = max(longest, time.monotonic() - start)
            if (i := waiting.pop(future)) not in unanswered:
                continue
            del unanswered[i]
            try:
                outcome = future.result()
            except Exception as error:
                lost[i] = error
            else:
                yield i, outcome
    finally:
        for future in waiting:
            future.cancel()
    return dict(sorted(lost.items()))


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def _prepare_worker(parent: int, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends us on Ctrl-C.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    os.environ[crew.LIMIT] = str(threads)
    for library in threadpoolctl.ThreadpoolController().lib_controllers:
        library.set_num_threads(min(threads, library.num_threads or 1))
    gc.freeze()  # Else each full collection goes through every imported module.


def _can_fork() -> bool:
    """A fork starts at once, where a new interpreter takes a second to import us."""
    return (
        sys.platform == "linux"
        and threading.active_count() == 1
        and not any(sys.modules.get(name) for name in _UNFORKABLE)
    )


@contextlib.contextmanager
def _pool(size: int, threads: int) -> Iterator[Executor]:
    import loky

    pool = loky.ProcessPoolExecutor(
        size,
        context=multiprocessing.get_context("fork") if _can_fork() else None,
        initializer=_prepare_worker,
        initargs=(os.getpid(), threads),
    )
    try:
        yield pool
    except BaseException:
        pool.shutdown(kill_workers=True)
        raise
    pool.shutdown()


def _died(error: BaseException) -> Outcome:
    return Outcome(
        failure="Its worker died, also when it ran alone. It may have crashed, or run "
        "out of memory.",
        trace=Outcome.of_error(error).failure,
    )


def _locally(jobs: Mapping[int, CaseWork], workers: int | None) -> Arrivals:
    cores = crew.n_cores()
    workers = min(workers or cores, max(1, len(jobs)))
    threads = min(max(1, cores // workers), crew.thread_limit() or cores)
    left, suspects = dict(jobs), list[int]()
    while left:
        batch = {i: left[i] for i in suspects or left}
        with _pool(1 if suspects else workers, threads) as pool:
            lost = yield from _attempt(pool, batch)
        broken = [i for i, error in lost.items() if isinstance(error, BrokenExecutor)]
        for i in lost.keys() - broken:
            yield i, Outcome.of_error(lost[i].__cause__ or lost[i])
        # A death breaks the whole pool. Jobs start in order, so it was one of the
        # first that were lost, and with a single worker it was the very first.
        if broken and suspects:
            culprit = broken.pop(0)
            yield culprit, _died(lost[culprit])
        suspects = broken[:workers]
        for i in batch.keys() - broken:
            del left[i]


def _through(executor: Executor, jobs: Mapping[int, CaseWork]) -> Arrivals:
    lost = yield from _attempt(executor, jobs)
    broken = {}
    for i, error in lost.items():
        # A cluster gives up on every job that was near a death, so each goes alone.
        if not isinstance(error, BrokenExecutor):
            if not (again := (yield from _attempt(executor, {i: jobs[i]}))):
                continue
            error = again[i]
        if isinstance(error, BrokenExecutor):
            broken[i] = jobs[i]
        else:
            yield i, Outcome.of_error(error)
    if broken:
        warn(
            "A worker died and broke the executor, so the sweep's other "
            f"{len(broken)} case(s) run in new processes on this machine."
        )
        yield from _locally(broken, None)


def run_jobs(
    jobs: Mapping[int, CaseWork], executor: Executor | None, workers: int | None
) -> contextlib.closing[Arrivals]:
    """A context for each job's number and outcome. Leaving it ends those that wait."""
    if executor is None:
        return contextlib.closing(_locally(jobs, workers))
    return contextlib.closing(_through(executor, jobs))
