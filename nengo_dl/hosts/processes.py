"""
Nengo's own processes and ours, many steps at a time.

Each function gives what a call at each of the ``times`` would, and leaves the process's
generator and state where those calls would.
"""

import inspect
from collections.abc import Callable

import nengo
import numpy as np
from nengo import processes
from nengo.builder.processes import SimProcess

from nengo_dl._support.checks import is_finite
from nengo_dl.hosts import noise_kernels
from nengo_dl.hosts.copies import Running
from nengo_dl.hosts.emitters import Bulk
from nengo_dl.processes import PoissonInput, Trains

OfTimes = Callable[[np.ndarray], np.ndarray]

#: Every copy of one of these gives the same values, so one serves the whole batch.
SHARED = (processes.PresentInput, processes.Piecewise)

# These draw many rows as they would draw one after another.
_DISTRIBUTIONS = (nengo.dists.Gaussian, nengo.dists.Uniform)
_SYNAPSES = (nengo.LinearFilter, nengo.Lowpass, nengo.Alpha)

# Fewer steps than this are sooner called one by one.
_FEWEST = 4


def _white_noise(op: SimProcess, running: Running, dt: float) -> OfTimes | None:
    dist, rng, size = op.process.dist, running.rng, op.output.size
    if type(dist) not in _DISTRIBUTIONS:
        return None
    scale = 1 / np.sqrt(dt) if op.process.scale else 1
    if type(dist) is not nengo.dists.Gaussian:
        return lambda times: scale * dist.sample(len(times), size, rng)

    def gaussian(times: np.ndarray) -> np.ndarray:
        values = noise_kernels.standard_normal(rng, len(times) * size)
        values *= dist.std
        values += dist.mean
        values *= scale
        return values.reshape(len(times), size)

    return gaussian


def _filtered_noise(op: SimProcess, running: Running, dt: float) -> OfTimes | None:
    synapse, draw = op.process.synapse, _white_noise(op, running, dt)
    if draw is None or type(synapse) not in _SYNAPSES or list(op.state) != ["X"]:
        return None
    X = running.signals[op.state["X"]]
    matrix = filter_matrix(synapse, len(X), dt)
    return lambda times: noise_kernels.filtered(matrix, X, draw(times))


def filter_matrix(synapse: nengo.LinearFilter, order: int, dt: float) -> np.ndarray:
    """The matrix that takes ``[X, u]`` to the new ``[X, y]``, from one step on each."""
    basis, shape = np.eye(order + 1), (order + 1,)
    X = basis[:order].copy()
    y = synapse.make_step(shape, shape, dt, None, {"X": X})(0.0, basis[order])
    return np.vstack([X, y])


def _table(rows: np.ndarray, index: OfTimes) -> OfTimes | None:
    """None if a row is bad, so that the calls say when it comes."""
    if not is_finite(rows, "float32"):
        return None
    return lambda times: rows.take(index(times), axis=0, mode="wrap")


def _white_signal(op: SimProcess, running: Running, dt: float) -> OfTimes | None:
    # One period is known only to the step function, by a name that is Nengo's own.
    period = inspect.getclosurevars(running.step).nonlocals.get("signal")
    if period is None:
        return None
    return _table(period, lambda times: np.rint(times / dt).astype(int) % len(period))


def _present_input(op: SimProcess, running: Running, dt: float) -> OfTimes | None:
    inputs, shown = op.process.inputs, float(op.process.presentation_time)
    return _table(
        inputs.reshape(len(inputs), -1),
        lambda times: ((times - dt) / shown + 1e-7).astype(int) % len(inputs),
    )


def _piecewise(op: SimProcess, running: Running, dt: float) -> OfTimes | None:
    starts, values = zip(*sorted(op.process.data.items()), strict=True)
    if any(map(callable, values)):
        return None
    if op.process.interpolation != "zero":
        return lambda times: running.step(times).reshape(len(times), -1)
    rows = np.array([np.zeros(op.output.size), *values])
    return _table(rows, lambda times: np.searchsorted(starts, times + 0.5 * dt))


def _poisson(op: SimProcess, running: Running, dt: float) -> OfTimes | None:
    trains = running.step
    assert isinstance(trains, Trains)
    return lambda times: trains.rows(round(times[0] / dt), len(times))


_MAKERS = {
    PoissonInput: _poisson,
    processes.WhiteNoise: _white_noise,
    processes.FilteredNoise: _filtered_noise,
    processes.BrownNoise: _filtered_noise,
    processes.WhiteSignal: _white_signal,
    processes.PresentInput: _present_input,
    processes.Piecewise: _piecewise,
}


def in_bulk(op: SimProcess, running: Running, dt: float) -> Bulk | None:
    """The process of ``op`` as a function of many steps, if one is known."""
    make = _MAKERS.get(type(op.process))
    if make is None or (of_times := make(op, running, dt)) is None:
        return None
    return lambda first, n: (
        of_times(np.arange(first, first + n) * dt) if n >= _FEWEST else None
    )
