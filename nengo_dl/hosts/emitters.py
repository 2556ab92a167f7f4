"""Evaluating input nodes and noise, which depend on time alone, into arrays."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np
from nengo.builder import Operator
from scipy.sparse import coo_array

from nengo_dl._support.checks import is_finite
from nengo_dl.hosts import faults
from nengo_dl.hosts.costs import Costs

#: The values of ``n`` steps from ``first`` on, or None to have each step called.
Bulk = Callable[[int, int], np.ndarray | coo_array | None]


@dataclass
class Halt:
    """Set when steps should stop at the next whole one, for the runtime to look."""

    requested: bool = False

    def request(self) -> None:
        """Set it."""
        self.requested = True


@dataclass(eq=False)
class Emitter:
    """
    A node's function, or one copy of a process with no input.

    ``kept`` has values, for the steps from ``first`` on, that were computed and not
    used. They serve if those steps come next, so that no step is computed twice. A
    ``pure`` function keeps none: nothing can tell, and what it reads may change.
    """

    operator: Operator
    function: Callable[[float], object]
    bulk: Bulk | None = None
    pure: bool = False
    first: int = 0
    kept: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))

    def take_kept(self, first: int, n_steps: int) -> np.ndarray:
        """What was kept for these steps."""
        skip = first - self.first
        rows = self.kept[skip:] if skip >= 0 else self.kept[:0]
        self.first, self.kept = first + n_steps, rows[n_steps:]
        return rows[:n_steps]

    def keep(self, first: int, rows: np.ndarray) -> None:
        """Put unused values back, before any that are still kept."""
        rows = rows[:0] if self.pure else rows
        follows = len(self.kept) and self.first == first + len(rows)
        self.kept = np.concatenate([rows, self.kept]) if follows else rows.copy()
        self.first = first


class _Outlet:
    """Where an emitter writes: (steps, size), or (steps, batch, size) if shared."""

    def __init__(self, emitter: Emitter, rows: np.ndarray, copies: int) -> None:
        self.emitter, self.function, self.rows = emitter, emitter.function, rows
        self.copies = copies
        silent = emitter.operator.output is None
        self.put = None if silent else faults.putter(emitter.operator, rows.dtype)
        #: The last step that has its value.
        self.until = 0

    def add(self, row: int, values: np.ndarray | coo_array) -> None:
        rows = self.rows[row : row + values.shape[0]]
        if isinstance(values, coo_array):  # Spikes, which no two batch elements share.
            rows[...] = 0
            rows[values.row, values.col] = values.data
        else:
            rows[...] = values if rows.ndim == 2 else values[:, None]
        self.until += len(rows)


class Pump:
    """
    Fills (batch, steps, size) arrays, each from one emitter or one per batch element.

    Every function sees one step before any sees the next, as in Nengo, since they may
    share something, such as NumPy's global generator. ``reached`` is the last step
    that all have seen. The cost of a step of each operator goes into ``costs``.
    """

    def __init__(
        self,
        targets: Sequence[tuple[Sequence[Emitter], np.ndarray]],
        dt: float,
        halt: Halt,
        costs: Costs,
    ) -> None:
        self._dt, self._halt, self._costs = dt, halt, costs
        self._outlets: list[_Outlet] = []
        for emitters, array in targets:
            views = array if len(emitters) == len(array) else [array.swapaxes(0, 1)]
            self._outlets += map(_Outlet, emitters, views, repeat(len(emitters)))
        #: Whether it calls code that may notice being ahead of the network.
        self.opaque = any(outlet.emitter.bulk is None for outlet in self._outlets)
        self.reached = 0

    def fill(self, first: int, row: int, n_steps: int) -> None:
        """Put the steps from ``first`` on into the rows from ``row`` on, or halt."""
        self.reached, end, dt = first - 1, first + n_steps, self._dt
        called = []
        for outlet in self._outlets:
            outlet.until = first - 1
        for outlet in self._outlets:
            emitter = outlet.emitter
            if len(emitter.kept) or emitter.bulk is not None:
                self._fill_at_once(outlet, row, n_steps)
            if outlet.until < end - 1:
                called.append(outlet)
        if not called:
            self.reached = end - 1
            return
        for step in range(first, end):
            t, timed = step * dt, step % 256 == 2
            for outlet in called:
                if outlet.until < step:
                    began = timed and time.perf_counter()
                    value = outlet.function(t)
                    if outlet.put is not None:
                        outlet.put(outlet.rows[row], value, t)
                    outlet.until = step
                    if timed:
                        self._charge(outlet, began, 1)
            self.reached, row = step, row + 1
            if self._halt.requested:
                return

    def _fill_at_once(self, outlet: _Outlet, row: int, n_steps: int) -> None:
        emitter, first = outlet.emitter, outlet.until + 1
        if len(emitter.kept):
            outlet.add(row, emitter.take_kept(first, n_steps))
        done, began = outlet.until + 1 - first, time.perf_counter()
        if emitter.bulk is None or done == n_steps:
            return
        if (values := emitter.bulk(first + done, n_steps - done)) is not None:
            dtype = outlet.rows.dtype
            if isinstance(values, coo_array) and not is_finite(values.data, dtype):
                values = values.toarray()
            if isinstance(values, np.ndarray) and not is_finite(values, dtype):
                bad = next(i for i, v in enumerate(values) if not is_finite(v, dtype))
                t = (first + done + bad) * self._dt
                raise faults.non_finite(emitter.operator, t, values[bad], dtype)
            outlet.add(row + done, values)
            self._charge(outlet, began, n_steps - done)

    def _charge(self, outlet: _Outlet, began: float, n_steps: int) -> None:
        each = (time.perf_counter() - began) / n_steps
        self._costs.note(outlet.emitter.operator, outlet.copies * each)

    def give_back(self, first: int, row: int) -> None:
        """Have the emitters keep the steps from ``first`` on, which is in ``row``."""
        for outlet in self._outlets:
            if outlet.until >= first:
                rows = outlet.rows[row : row + outlet.until + 1 - first]
                outlet.emitter.keep(first, rows if rows.ndim == 2 else rows[:, 0])
                outlet.until = first - 1
