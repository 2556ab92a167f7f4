"""What a connection's function gives at the evaluation points."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import nengo
import numpy as np
from nengo.builder.connection import get_targets


def is_elementwise(function: object) -> bool:
    """Whether it is free of effects, and can take all the points at once."""
    if function is None or function is abs:
        return True
    return (
        isinstance(function, np.ufunc)
        and (function.nin, function.nout, function.signature) == (1, 1, None)
        and "d->d" in function.types
    )


def at_once(function: Any, points: np.ndarray) -> np.ndarray:
    """The targets of a function that `is_elementwise`."""
    return np.array(points if function is None else function(points), order="C")


class _Connection(SimpleNamespace):
    """The attributes that ``get_targets`` reads once a point, without descriptors."""

    def __str__(self) -> str:
        return str(self.original)


def _with_arrays(function: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
    """Makes a list of numbers an array, which Nengo does ten times as slowly."""
    numbers = {float, int, np.float64}

    def call(point: np.ndarray) -> Any:
        value = function(point)
        if type(value) in (list, tuple) and numbers.issuperset(map(type, value)):
            return np.array(value, dtype=float)
        return value

    return call


def targets_of(connection: nengo.Connection, points: np.ndarray) -> np.ndarray:
    """The targets. A Python function is called once a point, in Nengo's order."""
    function, pre_slice = connection.function, connection.pre_slice
    if is_elementwise(function):
        return at_once(function, points[:, pre_slice])
    plain = _Connection(
        original=connection,
        function=_with_arrays(function) if callable(function) else function,
        pre_slice=pre_slice,
        size_mid=connection.size_mid,
    )
    return get_targets(plain, points, dtype=np.float64)
