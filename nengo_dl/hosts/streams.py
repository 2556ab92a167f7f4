"""Evaluating functions of time, many steps ahead."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nengo_dl.hosts import faults


@dataclass
class Stream:
    """
    A node's function, or one copy of a process with no input.

    ``values[:count]`` are for the steps from ``first`` on. They are used again if
    ``kept`` is set, which it is after a fault, so that no step is computed twice.
    """

    operator: Any
    function: Callable[[float], Any]
    size: int
    values: np.ndarray
    many: Callable[[np.ndarray], np.ndarray] | None = None
    first: int = 0
    count: int = 0
    kept: bool = False

    def begin(self, first: int, n_steps: int) -> None:
        """Make room for these steps, starting with what was kept for them."""
        skip = first - self.first
        usable = self.kept and 0 <= skip < self.count
        old = self.values[skip : self.count] if usable else self.values[:0]
        self.values = np.empty((max(n_steps, len(old)), self.size), self.values.dtype)
        self.first, self.count, self.kept = first, len(old), len(old) > n_steps
        if usable:
            self.values[: len(old)] = old


def evaluate(streams: Sequence[Stream], first: int, n_steps: int, dt: float) -> None:
    """
    Fill the streams' values for these steps.

    Every function sees one step before any sees the next, as in Nengo, since they may
    share something, such as NumPy's global generator.
    """
    called = []
    for stream in streams:
        stream.begin(first, n_steps)
        if stream.many is None:
            called.append(stream)
        elif stream.count < n_steps:
            times = np.arange(first + stream.count, first + n_steps) * dt
            stream.values[stream.count : n_steps] = stream.many(times)
            stream.count = n_steps
    try:
        _call(called, first, n_steps, dt)
    finally:
        _check(called, dt)


def _call(streams: list[Stream], first: int, n_steps: int, dt: float) -> None:
    for i in range(n_steps if streams else 0):
        t = (first + i) * dt
        for stream in streams:
            if stream.count == i:
                value = stream.function(t)
                if stream.size:
                    try:
                        stream.values[i] = value
                    except (TypeError, ValueError) as error:
                        op, size = stream.operator, stream.size
                        raise faults.invalid(op, t, value, size) from error
                stream.count = i + 1


def _check(streams: list[Stream], dt: float) -> None:
    failed = []
    for stream in streams:
        finite = np.isfinite(stream.values[: stream.count])
        if not finite.all():
            stream.count = int(finite.all(axis=1).argmin())
            failed.append(stream)
    if failed:
        stream = min(failed, key=lambda s: s.count)
        t = (stream.first + stream.count) * dt
        raise faults.non_finite(stream.operator, t, stream.values[stream.count])
