"""Comparing a trace with the code itself, which is by now known to have no effects."""

from collections.abc import Callable, Mapping

import numpy as np

from nengo_dl.expr.tracing import values
from nengo_dl.expr.tracing.paths import Results
from nengo_dl.expr.tracing.refusal import refuse
from nengo_dl.expr.tracing.values import FLAG, Given, Literal, Value

#: The names of the arrays that hold the clock.
TIME, STEP = "time", "step"

# Cases are drawn until they hold this many numbers, and this many are always tried.
_NUMBERS, _MOST_CASES, _ALWAYS = 2**19, 128, 6
_SCALES = np.array([1, 0.02, 3, 0.3, 30, 1000])


def _thresholds(order: list[Value]) -> np.ndarray:
    """The numbers that anything is compared with."""
    compared = (arg for value in order if value.dtype == FLAG for arg in value.args)
    found = [arg.data[:1] for arg in compared if isinstance(arg, Literal)]
    numbers = np.concatenate([[0.0, 1.0], *found], dtype=float)
    return numbers[np.abs(numbers) < 1e9]


def _cases(
    arrays: Mapping[str, np.ndarray], order: list[Value], dt: float
) -> dict[str, np.ndarray]:
    """Values on many scales, on the thresholds, and on either side of them."""
    rng, limits = np.random.default_rng(0), _thresholds(order)
    size = sum(value.size for value in order) + sum(a.size for a in arrays.values())
    count = int(np.clip(_NUMBERS // (size + 1), 2, _MOST_CASES))
    scales = np.resize(_SCALES, (count, 1))
    near = rng.choice(limits, (count, 1)) / dt + rng.integers(-1, 2, (count, 1))
    anywhen = rng.random((count, 1)) * scales / dt
    steps = np.rint(np.where(np.arange(count)[:, None] % 3 == 2, near, anywhen))
    steps = np.maximum(steps, 1).astype(np.int64)
    cases = {STEP: steps, TIME: steps * dt}
    for name, array in arrays.items():
        if name not in cases:
            x = rng.standard_normal((count, array.size)) * scales
            x[::4] = np.abs(x[::4])
            x[2::5] = x[2::5] * 0.01 + rng.choice(limits, x[2::5].shape)
            cases[name] = (x > 0) if array.dtype == FLAG else x.astype(array.dtype)
    return cases


def _telling(found: Mapping[Value, np.ndarray], count: int) -> list[int]:
    """The first few cases, and one from each side of every comparison."""
    chosen = set(range(min(count, _ALWAYS)))
    for value, flags in found.items():
        if value.dtype == FLAG and len(flags) > 1:
            chosen |= {int(flags.any(axis=1).argmax()), int(flags.all(axis=1).argmin())}
    return sorted(chosen)


def _agree(traced: np.ndarray, real: np.ndarray) -> bool:
    real = real.ravel().astype(float)
    finite = np.isfinite(real)
    peak = np.abs(real[finite]).max(initial=0)
    tolerance = 1e-8 if traced.dtype.itemsize == 8 else 1e-4
    error = np.abs(traced - real)[finite]
    return bool(
        (error <= tolerance * (np.abs(real[finite]) + 1e-3 * peak + 1e-6)).all()
    )


def check(
    step: Callable[[], object],
    arrays: Mapping[str, np.ndarray],
    results: Results,
    dt: float,
) -> None:
    """Refuse unless ``step`` changes ``arrays`` as traced. They are put back."""
    order = values.ordered(results.values())
    cases, before = _cases(arrays, order, dt), {n: a.copy() for n, a in arrays.items()}
    found = values.evaluate(order, cases)
    changed = [
        n for n, x in results.items() if not (isinstance(x, Given) and x.name == n)
    ]
    try:
        for case in _telling(found, len(cases[STEP])):
            for name, array in arrays.items():
                array[...] = cases[name][case].reshape(array.shape)
            traced = {n: found[x][case % len(found[x])] for n, x in results.items()}
            try:
                with np.errstate(all="ignore"):
                    step()
            except Exception as error:
                # A run reports a value that is not finite, as Python would the error.
                if all(np.isfinite(traced[name]).all() for name in changed):
                    refuse(f"raises {error!r} for some values")
                continue
            if not all(_agree(traced[name], arrays[name]) for name in results):
                refuse("gave other values than its trace in a trial")
    finally:
        for name, array in arrays.items():
            array[...] = before[name]


def overflows_float32(
    arrays: Mapping[str, np.ndarray], results: Results, dt: float
) -> bool:
    """Whether float32 gives NaN or infinity on the way to a result of ordinary size."""
    order = values.ordered(results.values())
    cases = _cases(arrays, order, dt)
    ordinary = np.resize(_SCALES, (len(cases[STEP]), 1)) < _SCALES.max()
    double, single = (values.evaluate(order, cases, narrow) for narrow in (False, True))
    return any(
        (ordinary & (np.abs(double[x]) < 1e6) & ~np.isfinite(single[x])).any()
        for x in results.values()
    )
