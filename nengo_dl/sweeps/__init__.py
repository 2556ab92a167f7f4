"""Running one model for many cases, on all cores or on a cluster."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from os import PathLike
from typing import Any

import nengo
import numpy as np
from nengo.exceptions import ValidationError
from nengo.utils.progress import ProgressBar

from nengo_dl._support import checks
from nengo_dl._support.messages import brief
from nengo_dl.runtime.progress import progress
from nengo_dl.simulator import Simulator
from nengo_dl.storage.atomic import as_path
from nengo_dl.sweeps.case import CaseWork, Study, changed_rc
from nengo_dl.sweeps.folder import StudyFolder
from nengo_dl.sweeps.results import CaseError, Gathering, SweepResults
from nengo_dl.sweeps.workers import run_jobs

__all__ = ["CaseError", "SweepResults", "sweep"]

_OPTIONS = set(inspect.signature(Simulator).parameters) - {"network", "model"}
_OWN = {"measure", "executor", "workers", "folder"}


def sweep(
    make: Callable[..., nengo.Network],
    cases: Iterable[Mapping[str, Any]],
    time: float,
    *,
    measure: Callable[[Simulator, nengo.Network], Any] | None = None,
    executor: Executor | None = None,
    workers: int | None = None,
    folder: str | PathLike[str] | None = None,
    progress_bar: bool | ProgressBar = True,
    **options: Any,
) -> SweepResults:
    """
    Simulate ``make(**case)`` for each case, each in a simulator of its own.

    A case that raises, or kills its worker, gives a warning, and a `CaseError` when its
    result is read. If every case fails, the first error is raised at once.

    Parameters
    ----------
    make
        A function that returns a new network. It runs in another process, on a copy of
        the variables that it uses.
    cases
        Dicts of arguments for ``make``.
    time
        How many seconds to simulate.
    measure
        ``measure(sim, net)`` gives a case's result, while the simulator is still open.
        The default is a dict of each probe's data, by the probe's name.
    executor
        Any ``concurrent.futures`` executor, which is left open. The default is one
        process for each core.
    workers
        How many processes, in place of one for each core.
    folder
        Where to keep each result as it arrives. The same call then runs only the cases
        that are missing. The results are pickles: use only a folder that you trust.
    progress_bar
        True, False, or a Nengo ``ProgressBar``, which counts cases.
    **options
        Arguments for every `Simulator`, such as ``dt`` and ``dtype``.

    Examples
    --------
    >>> cases = [{"seed": seed, "gain": gain} for seed in range(5) for gain in (1, 2)]
    >>> results = nengo_dl.sweep(make, cases, 1.0)  # doctest: +SKIP
    >>> results[3]["probe"].shape  # doctest: +SKIP
    (1000, 1)
    """
    checks.known_keywords(options, _OPTIONS | _OWN, "sweep")
    _check_executor(executor, workers)
    workers = checks.count_or_none(workers, "sweep.workers")
    if "dt" in options:
        checks.positive(options["dt"], "sweep.dt")
    study = Study(
        _function(make, "make", "that returns a network"),
        None if measure is None else _function(measure, "measure", "of sim and net"),
        checks.not_negative(time, "sweep.time"),
        options,
    )
    listed = _checked_cases(cases)
    tracker = progress(progress_bar, "Sweeping", len(listed))
    kept = None
    if folder is not None:
        kept = StudyFolder(as_path(folder, "sweep.folder"), study, listed)
    earlier = {} if kept is None else kept.finished()
    # Workers must not share a random state, or unseeded networks would come out equal.
    entropy, rc = np.random.randint(2**31, size=4).tolist(), changed_rc()
    jobs = {
        i: CaseWork(study, case, [*entropy, i], rc)
        for i, case in enumerate(listed)
        if i not in earlier
    }
    gathering = Gathering(listed, earlier)
    with tracker, run_jobs(jobs, executor, workers) as arriving:
        tracker.step(len(earlier))
        for i, outcome in arriving:
            gathering.add(i, outcome)
            if kept is not None:
                kept.keep(i, outcome)
            tracker.step()
    return gathering.results()


def _function(value: Any, name: str, kind: str) -> Callable[..., Any]:
    if not callable(value):
        raise ValidationError(
            f"expected a function {kind}, got {brief(value)}.", attr=f"sweep.{name}"
        )
    return value


def _check_executor(executor: object, workers: object) -> None:
    if executor is None:
        return
    if hasattr(executor, "get_executor"):
        raise ValidationError(
            "expected an executor, got a Dask client. Pass client.get_executor().",
            attr="sweep.executor",
        )
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise ValidationError(
            f"expected an instance of concurrent.futures.Executor, got {executor!r}.",
            attr="sweep.executor",
        )
    if workers is not None:
        raise ValidationError(
            "an executor has workers of its own. Leave out one of the two.",
            attr="sweep.workers",
        )


def _checked_cases(cases: object) -> list[dict[str, Any]]:
    expected = (
        "expected dicts of arguments for make, such as [{'seed': 0}, {'seed': 1}]"
    )
    if isinstance(cases, Mapping) or not isinstance(cases, Iterable):
        raise ValidationError(f"{expected}, got {brief(cases)}.", attr="sweep.cases")
    listed = []
    for i, case in enumerate(cases):
        if not isinstance(case, Mapping) or not all(isinstance(k, str) for k in case):
            raise ValidationError(
                f"{expected}, but case {i} is {brief(case)}.", attr="sweep.cases"
            )
        listed.append(dict(case))
    return listed
