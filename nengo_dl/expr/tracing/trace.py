"""Turning a function that changes some arrays in place into what it puts in them."""

import contextlib
import traceback
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from nengo_dl.expr.tracing import arrays, paths, trials, values
from nengo_dl.expr.tracing.guards import Guards
from nengo_dl.expr.tracing.outside import COPIED, Framework, Scene
from nengo_dl.expr.tracing.paths import Results
from nengo_dl.expr.tracing.refusal import Untraceable
from nengo_dl.expr.tracing.trials import STEP, TIME

# Copied functions of this package only lead up to users' code.
_OURS = "nengo_dl.plan."


@dataclass(frozen=True)
class Work:
    """
    ``step`` works on ``arrays``, which own their memory and are nobody else's.

    Those named ``TIME`` and ``STEP`` are the clock. ``private`` has the ``id`` of each
    object that no other code can change.
    """

    step: Callable[[], object]
    arrays: Mapping[str, np.ndarray]
    private: Collection[int] = ()


@dataclass(frozen=True)
class Trace:
    """
    The new value of each array that a step changes, for as long as ``guards`` hold.

    ``reached`` has every object that the code saw, by its ``id``.
    """

    results: Results
    guards: Guards
    reached: Mapping[int, object] = field(repr=False)


def before(name: str, array: np.ndarray) -> values.Given:
    """What an array of a ``Work`` holds before the step."""
    return values.given(name, array.size, array.dtype, name in (TIME, STEP))


def _line_of(tb: types.TracebackType | None) -> str | None:
    places = [
        f"{frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(tb)
        if COPIED in frame.f_globals
        and not frame.f_globals["__name__"].startswith(_OURS)
    ]
    return places[-1] if places else None


@contextlib.contextmanager
def _blaming() -> Iterator[None]:
    """Whatever goes wrong is a refusal, at the last line of the user's that ran."""
    try:
        with np.errstate(all="ignore"):
            yield
    except Untraceable as refusal:
        place = refusal.place or _line_of(refusal.__traceback__)
        raise Untraceable(refusal.reason, place, refusal.changed) from None
    except Exception as error:
        reason = f"raises {type(error).__name__} when traced ({error})"
        raise Untraceable(reason, _line_of(error.__traceback__)) from error


def follow(work: Work, framework: Framework) -> Trace:
    """Go every way through the code, with stand-ins. Raises ``Untraceable``."""
    guards: Guards = {}
    reached: dict[int, object] = {}
    old = {name: before(name, array) for name, array in work.arrays.items()}

    def run() -> Results:
        traced = {n: arrays.fresh(old[n], a.shape) for n, a in work.arrays.items()}
        owned = {id(array): traced[name] for name, array in work.arrays.items()}
        scene = Scene(framework, guards, owned, work.private)
        scene.wrap(work.step, "step")()
        scene.finish()
        reached.update((key, real) for key, (real, _) in scene.reached.items())
        return {name: array.contents.value for name, array in traced.items()}

    with _blaming():
        results = paths.explore(run)
    return Trace({n: x for n, x in results.items() if x is not old[n]}, guards, reached)


def trace(work: Work, framework: Framework, dt: float) -> Trace:
    """``follow``, and then compare with the code itself on trial values."""
    found = follow(work, framework)
    old = {name: before(name, array) for name, array in work.arrays.items()}
    with _blaming():
        trials.check(work.step, work.arrays, old | found.results, dt)
    return found
