"""
Weights in 8 bits: whole numbers from -127 to 127, times one scale for each output.

The parameters are rounded first, so that the simulator can run what the C will. Then a
matrix is stored in 8 bits if that loses nothing more.
"""

from collections.abc import Iterator

import numpy as np

from nengo_dl.deploy.values import PlanValues
from nengo_dl.plan import kinds
from nengo_dl.plan.circuit import Parameter, sparse_entries
from nengo_dl.plan.events import settled
from nengo_dl.plan.plan import Plan

SCALES = "scales of 8-bit weights"

_LEVELS = 127
# With fewer weights to each output, the scales would take up most of the saving.
_FEWEST = 4


def _levels(
    values: np.ndarray, outputs: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    scales = np.zeros(size)
    np.maximum.at(scales, outputs, np.abs(values) / _LEVELS)
    levels = np.rint(values / np.where(scales > 0, scales, 1)[outputs])
    return levels.astype(np.int8), scales


def stored(
    values: np.ndarray, outputs: np.ndarray, size: int, int8: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """Whole numbers and a scale for each of ``size`` outputs, or else the values."""
    if int8 and _worth_it(outputs) and np.ptp(values):
        levels, scales = _levels(values, outputs, size)
        if np.allclose(levels * scales[outputs], values, rtol=1e-6, atol=0):
            return levels, scales
    return values, None


def _worth_it(outputs: np.ndarray) -> bool:
    return outputs.size >= _FEWEST * max(len(np.unique(outputs)), 1)


def _matrices(
    plan: Plan, values: PlanValues
) -> Iterator[tuple[Parameter, np.ndarray | slice, np.ndarray]]:
    """Each matrix: its parameter, its entries in that, and the output of each."""
    whole = slice(None)
    for p in filter(lambda p: p.signal.sparse, plan.slots):
        yield p, whole, sparse_entries(p.signal.initial_value)[0]
    for group in (*plan.groups, *plan.updates):
        if isinstance(kind := group.kind, kinds.Convolve):
            shape = kind.kernel.built.shape
            yield kind.kernel, whole, np.arange(np.prod(shape)) % shape[-1]
        elif isinstance(kind, kinds.Matmul):
            for m in group.members:
                yield m.parameter, whole, np.arange(m.rows).repeat(m.columns)
        elif isinstance(kind, kinds.Scatter | kinds.Queue):
            m = settled(group, values.of)
            if m.parameter is not None and len(m.rows):
                yield m.parameter, whole if m.entries is None else m.entries, m.rows


def rounded(plan: Plan, values: PlanValues) -> dict[Parameter, np.ndarray]:
    """The fixed matrices and kernels of ``plan``, rounded."""
    results: dict[Parameter, np.ndarray] = {}
    known = set(plan.circuit.parameters)
    for p, entries, outputs in _matrices(plan, values):
        if p in known and _worth_it(outputs):
            flat = results.setdefault(p, values.of(p).copy()).reshape(-1)
            levels, scales = _levels(flat[entries], outputs, outputs.max() + 1)
            flat[entries] = levels * scales[outputs]
    return results
