"""
The equations of the built-in neuron types, which are those of ``nengo.neurons``.

Each takes its constants ``c``, the current ``J`` and its state, and returns its output
and new state. How spikes are differentiated is left to ``c.spikes``.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import backend, ops

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels import noise

# A longer series than this is no faster than the library's function.
_MOST_TERMS = 14


def _series(x: Tensor, bound: float, term: Callable[[int], float]) -> Tensor | None:
    """``sum(term(k) * x**k for k >= 1)``, exact to rounding if ``|x| <= bound``."""
    eps = np.finfo(backend.standardize_dtype(x.dtype)).eps
    for count in range(1, _MOST_TERMS + 1):
        if bound < 1 and abs(term(count + 1)) * bound**count < eps / 2:
            total: Any = term(count)
            for k in range(count - 1, 0, -1):
                total = term(k) + x * total
            return x * total
    return None


def _expm1(x: Tensor, c: Any, bound: float = math.inf) -> Tensor:
    short = _series(x, bound, lambda k: 1 / math.factorial(k))
    if short is not None:
        return short
    return ops.exp(x) - 1 if c.portable else ops.expm1(x)


def _log1p(x: Tensor, c: Any, bound: float = math.inf) -> Tensor:
    short = _series(x, bound, lambda k: (-1) ** (k + 1) / k)
    if short is not None:
        return short
    return ops.log(1 + x) if c.portable else ops.log1p(x)


def _softplus(x: Tensor, c: Any) -> Tensor:
    if not c.portable:
        return ops.softplus(x)
    # LiteRT's own is log(1 + exp(x)), which overflows above and rounds to 0 below.
    small = ops.exp(-ops.abs(x))
    tail = ops.where(small > 1e-3, ops.log(1 + small), small * (1 - small / 2))
    return ops.relu(x) + tail


def rectified(c: Any, J: Tensor) -> Tensor:
    """``max(J, 0)``, or ``negative_slope * J`` below zero for a leaky type."""
    slope = getattr(c, "negative_slope", 0.0)
    return ops.where(J < 0, slope * J, J) if slope else ops.relu(J)


def relu(c: Any, J: Tensor) -> Values:
    """``amplitude * rectified(J)``."""
    return {"output": c.amplitude * rectified(c, J)}


def sigmoid(c: Any, J: Tensor) -> Values:
    """``1 / (tau_ref * (1 + exp(-J)))``."""
    return {"output": ops.sigmoid(J) * (1 / c.tau_ref)}


def tanh(c: Any, J: Tensor) -> Values:
    """``tanh(J) / tau_ref``."""
    return {"output": ops.tanh(J) * (1 / c.tau_ref)}


def lif_rate(c: Any, J: Tensor) -> Values:
    """``amplitude / (tau_ref + tau_rc * log(1 + 1 / (J - 1)))`` above 1, else 0."""
    firing = J > 1
    excess = ops.where(firing, J - 1, 1.0)  # or silent neurons' gradients would be NaN
    rate = c.amplitude / (c.tau_ref + c.tau_rc * _log1p(1 / excess, c))
    return {"output": ops.where(firing, rate, 0.0)}


def soft_lif_rate(c: Any, J: Tensor) -> Values:
    """
    The LIF rate with ``J - 1`` replaced by ``sigma * softplus((J - 1) / sigma)``.

    Hunsberger and Eliasmith 2015, arXiv:1510.08829. Far below threshold that
    underflows, so there the logarithm is taken by hand.
    """
    x = (J - 1) / c.sigma
    near = x > -30
    excess = c.sigma * _softplus(ops.where(near, x, 0.0), c)
    log = ops.where(near, _log1p(1 / excess, c), -x - math.log(c.sigma))
    return {"output": c.amplitude / (c.tau_ref + c.tau_rc * log)}


def lif(c: Any, J: Tensor, voltage: Tensor, refractory_time: Tensor) -> Values:
    """
    ``tau_rc v' = J - v``, integrated exactly over the part of the step after rest.

    The arguments of ``expm1`` and ``log1p`` are at most ``c.bound``, which is usually
    small enough for a short series. That halves the time of this function.
    """
    rest = refractory_time - c.dt
    awake = ops.minimum(ops.maximum(c.dt - rest, 0.0), c.dt)
    v = voltage - (J - voltage) * _expm1(awake * (-1 / c.tau_rc), c, c.bound)
    fired = v > 1
    overshoot = ops.where(fired, 1 - v, 0.0) / ops.where(fired, J - 1, 1.0)
    spike_time = c.dt + c.tau_rc * _log1p(overshoot, c, c.bound)
    count, v = c.spikes.threshold(
        v,
        ops.cast(fired, v.dtype),
        ops.where(fired, 0.0, ops.maximum(v, c.min_voltage)),
    )
    rest = ops.where(fired, c.tau_ref + c.spikes.timing(spike_time), rest)
    return {
        "output": count * (c.amplitude / c.dt),
        "voltage": v,
        "refractory_time": rest,
    }


def adaptive(base: Callable[..., Values]) -> Callable[..., Values]:
    """``base`` on ``J - n``, where ``tau_n n' = inc_n * output - n``."""

    def step(c: Any, J: Tensor, adaptation: Tensor, **state: Tensor) -> Values:
        new = base(c, J - adaptation, **state)
        change = (c.dt / c.tau_n) * (c.inc_n * new["output"] - adaptation)
        return {**new, "adaptation": adaptation + change}

    return step


def izhikevich(c: Any, J: Tensor, voltage: Tensor, recovery: Tensor) -> Values:
    """Izhikevich 2003 by Euler's method, with Nengo's floor on J and early reset."""
    J = ops.maximum(J, -30.0)
    drive = 0.04 * ops.square(voltage) + 5 * voltage + 140 - recovery + J
    v = voltage + drive * 1000 * c.dt
    fired = ops.cast(v >= 30, v.dtype)
    count = c.spikes.upswing(v - 30, fired)
    v = ops.where(v >= 30, c.reset_voltage, v)
    recovery += c.tau_recovery * (c.coupling * v - recovery) * 1000 * c.dt
    recovery += fired * c.reset_recovery
    return {"output": count / c.dt, "voltage": v, "recovery": recovery}


def regular_spiking(c: Any, J: Tensor, voltage: Tensor) -> Values:
    """``v' = J``, with one spike for each whole unit, which is then taken away."""
    v = voltage + J * c.dt
    return _fire(c, v, ops.floor(v))


def spiking_relu(c: Any, J: Tensor, voltage: Tensor) -> Values:
    """Regular spikes at the rate ``max(J, 0)``."""
    return regular_spiking(c, ops.relu(J), voltage)


def spiking_leaky_relu(c: Any, J: Tensor, voltage: Tensor) -> Values:
    """Spikes of either sign: ``v`` is rounded toward zero."""
    v = voltage + rectified(c, J) * c.dt
    return _fire(c, v, ops.where(v < 0, ops.ceil(v), ops.floor(v)))


def _fire(c: Any, v: Tensor, count: Tensor) -> Values:
    count, v = c.spikes.integer(v, ops.stop_gradient(count))
    return {"output": count * (c.amplitude / c.dt), "voltage": v}


def mean_rate(c: Any, J: Tensor) -> Values:
    """What a rates-to-spikes wrapper gives on average."""
    return {"output": c.amplitude * J}


def stochastic_spiking(c: Any, J: Tensor) -> Values:
    """``dt * |J|`` spikes, rounded up or down at random so as to keep the mean."""
    mean = ops.stop_gradient(c.dt * ops.abs(J))
    whole = ops.floor(mean)
    return _signed(c, J, whole + ops.cast(c.uniform() < mean - whole, J.dtype))


def poisson_spiking(c: Any, J: Tensor) -> Values:
    """A Poisson number of spikes, with mean ``dt * |J|``."""
    mean = ops.stop_gradient(c.dt * ops.abs(J))
    return _signed(c, J, noise.poisson(mean, c.uniform()))


def _signed(c: Any, J: Tensor, count: Tensor) -> Values:
    count = ops.stop_gradient(count * ops.sign(J) if c.negative else count)
    return {"output": c.spikes.random(c.dt * J, count) * (c.amplitude / c.dt)}
