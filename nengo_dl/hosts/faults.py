"""Checking what users' functions return, and the errors for what they do wrong."""

import math
from collections.abc import Callable

import numpy as np
from nengo.builder import Operator, Signal
from nengo.exceptions import BuildError, SimulationError

from nengo_dl._support.checks import has_masked

# Up to this many values, Python adds them up sooner than NumPy can start.
_FEW = 64

#: Puts a function's result into an array, given the time for its errors.
Putter = Callable[[np.ndarray, object, float], None]


def name_of(op: Operator) -> str:
    """The node or connection that an operator calls, with its function."""
    signal = (op.sets or op.incs or op.updates or op.reads)[-1 if not op.sets else 0]
    owner = signal.name.rpartition(".")[0]
    function = getattr(op, "fn", None)
    if function is None:
        return f"Process {op.process} of {owner}"
    return f"Function '{getattr(function, '__name__', function)}' of {owner}"


def non_finite(op: Operator, t: float, value: object, dtype: np.dtype) -> Exception:
    """The error for a result that holds NaN or infinity, overflows, or is None."""
    shown = np.array2string(np.asarray(value).ravel())
    return SimulationError(
        f"{name_of(op)} returned non-finite value {shown} "
        f"(in {dtype}) at t={t:.6g}. It must return finite numbers at every step."
    )


def putter(op: Operator, dtype: np.dtype) -> Putter:
    """A ``Putter`` that takes only what Nengo would, and what ``dtype`` can hold."""
    limit, size = float(np.finfo(dtype).max), op.output.size
    few, isfinite, masked = size <= _FEW, math.isfinite, np.ma.MaskedArray

    def invalid(value: object, t: float) -> Exception:
        return SimulationError(
            f"{name_of(op)} returned invalid value {value!r} at t={t:.6g}. It must "
            f"return {size} number(s) at every step, none of them masked."
        )

    def put(out: np.ndarray, value: object, t: float) -> None:
        if isinstance(value, float):
            if not -limit <= value <= limit:
                raise non_finite(op, t, value, dtype)
            out[...] = value
            return
        if isinstance(value, masked) and has_masked(value):
            raise invalid(value, t)
        try:
            out[...] = value
        except (TypeError, ValueError, OverflowError) as error:
            raise invalid(value, t) from error
        if few and out.ndim == 1 and isfinite(sum(out.tolist())):
            return
        if not np.isfinite(out).all():
            raise non_finite(op, t, value, dtype)

    return put


def explain_locked(op: Operator, error: ValueError) -> None:
    """Raise advice if ``error`` came of changing a signal that ``op`` only reads."""
    if "read-only" in str(error) or "WRITEABLE" in str(error):
        raise SimulationError(
            f"{op} changes a signal in place that it lists only in its `reads`, so the "
            "rest of the network would not see the change. List that signal in its "
            "`updates` instead, or work on a copy."
        ) from error


def explain_undeclared(op: Operator, error: KeyError) -> None:
    """Raise advice if ``error`` came of using a signal that ``op`` does not list."""
    if error.args and isinstance(signal := error.args[0], Signal):
        raise BuildError(
            f"{op} uses {signal}, which is in none of its `reads`, `sets`, `incs` and "
            "`updates`, so nothing says when in a step it runs. List the signal."
        ) from error
