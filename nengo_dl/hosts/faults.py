"""Errors for what users' functions return."""

from typing import Any

import numpy as np
from nengo.exceptions import SimulationError


def name_of(op: Any) -> str:
    """The node or connection that an operator calls, with its function."""
    signal = (op.sets or op.incs or op.updates or op.reads)[-1 if not op.sets else 0]
    owner = signal.name.rpartition(".")[0]
    function = getattr(op, "fn", None)
    if function is None:
        return f"Process {op.process} of {owner}"
    return f"Function '{getattr(function, '__name__', function)}' of {owner}"


def non_finite(op: Any, t: float, value: Any) -> SimulationError:
    """The error for a result that holds NaN or infinity, or is None."""
    return SimulationError(
        f"{name_of(op)} returned non-finite value {np.array2string(np.ravel(value))} "
        f"(or None) at t={t:.6g}. It must return finite numbers at every step."
    )


def invalid(op: Any, t: float, value: Any, size: int) -> SimulationError:
    """The error for a result that is not ``size`` numbers."""
    return SimulationError(
        f"{name_of(op)} returned invalid value {value!r} at t={t:.6g}. It must return "
        f"{size} number(s) at every step."
    )
