"""
Nengo's own processes, many steps at a time.

Each function gives exactly what a call at each of the ``times`` would, and leaves the
process's generator and state where those calls would.
"""

from collections.abc import Callable
from typing import Any

import nengo
import numpy as np
from nengo import processes

from nengo_dl.hosts.copies import Copies

Many = Callable[[np.ndarray], np.ndarray]

# These draw many rows as they would draw one after another.
_DISTRIBUTIONS = (nengo.dists.Gaussian, nengo.dists.Uniform)
_SYNAPSES = (nengo.LinearFilter, nengo.Lowpass, nengo.Alpha)


def _white_noise(op: Any, copies: Copies, dt: float) -> Many | None:
    process, rng = op.process, copies.running[op].rng
    if type(process.dist) not in _DISTRIBUTIONS:
        return None
    scale = 1 / np.sqrt(dt) if process.scale else 1
    return lambda times: scale * process.dist.sample(len(times), op.output.size, rng)


def _filtered_noise(op: Any, copies: Copies, dt: float) -> Many | None:
    synapse, draw = op.process.synapse, _white_noise(op, copies, dt)
    if draw is None or type(synapse) not in _SYNAPSES:
        return None
    state = {name: copies.signals[signal] for name, signal in op.state.items()}
    step = synapse.make_step(op.output.shape, op.output.shape, dt, None, state)

    def many(times: np.ndarray) -> np.ndarray:
        values = draw(times).astype(float)
        for t, row in zip(times, values, strict=True):
            row[:] = step(t, row)
        return values

    return many


def _piecewise(op: Any, copies: Copies, dt: float) -> Many | None:
    starts, values = zip(*sorted(op.process.data.items()), strict=True)
    if op.process.interpolation != "zero" or any(map(callable, values)):
        return None
    table = np.array([np.zeros(op.output.size), *values])
    if not np.isfinite(table).all():  # the calls will say when
        return None
    return lambda times: table[np.searchsorted(starts, times + 0.5 * dt)]


_MAKERS = {
    processes.WhiteNoise: _white_noise,
    processes.FilteredNoise: _filtered_noise,
    processes.BrownNoise: _filtered_noise,
    processes.Piecewise: _piecewise,
}


def many_steps(op: Any, copies: Copies, dt: float) -> Many | None:
    """The process of ``op`` as a function of many times, if one is known."""
    make = _MAKERS.get(type(op.process))
    return make(op, copies, dt) if make else None
