"""
Ridge regression, factored once for any number of targets.

With activities ``A`` at ``m`` points, decoders solve ``(A'A + m sigma^2) X = A'Y``.
``sigma`` is ``reg`` times the largest activity (``nengo.solvers.LstsqL2``), or that
times the root of the share of points at which each neuron is active (``LstsqL2nz``).
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import nengo
import numpy as np
from nengo.solvers import LstsqL2, LstsqL2nz
from nengo.utils.least_squares_solvers import Cholesky

from nengo_dl.builder.originals import is_nengos
from nengo_dl.builder.tuning import Tuning

#: Decoders of shape (neurons, outputs), and Nengo's ``solver_info``.
Solution = tuple[np.ndarray, dict[str, Any]]

# Rounding moves a solution by about 1e-16 times the condition number. Past this bound
# of it, only Nengo's own order of operations gives Nengo's result.
_WORST_CONDITION = 1e6
_WEAKEST_REG = 0.005


@dataclass(frozen=True)
class Penalty:
    """What a solver of Nengo's adds to the diagonal."""

    reg: float
    by_neuron: bool

    @staticmethod
    def of(solver: nengo.solvers.Solver) -> "Penalty | None":
        """The penalty of a ridge regression that rounding barely moves, else None."""
        if type(solver) not in (LstsqL2, LstsqL2nz):
            return None
        method, reg = solver.solver, solver.reg
        if type(method) is not Cholesky or method.transpose or reg < _WEAKEST_REG:
            return None
        if not is_nengos(type(solver).__call__, Cholesky.__call__):
            return None
        if not solver.compositional or not isinstance(reg, float | int):
            return None
        return Penalty(reg, type(solver) is LstsqL2nz)


@dataclass(frozen=True)
class Factored:
    """The Cholesky factor of a system, and its activities if they are one block."""

    tuning: Tuning
    factor: np.ndarray
    activities: np.ndarray | None
    seconds: float

    def _blocks(self) -> Iterable[tuple[slice, np.ndarray]]:
        if self.activities is None:
            return self.tuning.blocks()
        return [(slice(None), self.activities)]

    def solve(self, targets: np.ndarray) -> Solution:
        """The decoders for ``targets``, which do not depend on any other solve."""
        from scipy.linalg.lapack import dpotrs

        start = time.perf_counter()
        right = sum(np.dot(block.T, targets[rows]) for rows, block in self._blocks())
        decoders, _ = dpotrs(self.factor, right, lower=True)
        squares = sum(
            np.square(np.dot(block, decoders) - targets[rows]).sum(axis=0)
            for rows, block in self._blocks()
        )
        seconds = self.seconds + time.perf_counter() - start
        return decoders, {"rmses": np.sqrt(squares / len(targets)), "time": seconds}


def factored(tuning: Tuning, penalty: Penalty) -> Factored | None:
    """The factored system, or None if it is silent, not finite or badly conditioned."""
    from scipy.linalg.blas import dsyrk
    from scipy.linalg.lapack import dpotrf

    start, n = time.perf_counter(), len(tuning.gain)
    gram, peak, active = np.zeros((0, 0)), -np.inf, np.zeros(n)
    for rows, block in tuning.blocks():
        if rows.start == 0:  # NumPy's product lets other threads run. SciPy's does not.
            gram = np.dot(block.T, block).T
        else:
            dsyrk(1.0, block.T, 1.0, gram, lower=True, overwrite_c=True)
        if penalty.by_neuron:
            peak = max(peak, block.max(), -block.min())
            active += np.count_nonzero(block, axis=0)
        else:
            peak = max(peak, block.max())
    if not 0 < peak < np.inf:
        return None

    counts: Any = len(tuning.points)
    if penalty.by_neuron:
        counts = np.where(active > 0, active, active.max())
    added, diagonal = counts * (penalty.reg * peak) ** 2, np.einsum("ii->i", gram)
    if not (diagonal / added).sum() <= _WORST_CONDITION:
        return None
    diagonal += added
    factor, failed = dpotrf(gram, lower=True, clean=False, overwrite_a=True)
    if failed:
        return None
    activities = block if tuning.is_one_block else None
    return Factored(tuning, factor, activities, time.perf_counter() - start)
