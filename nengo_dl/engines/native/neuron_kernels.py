"""
The neuron models, with the equations of ``nengo.neurons``.

All take the same arguments: the number of neurons; the two summands of the current, one
in memory and one constant; the output; the constants; each neuron's ``tau_rc``; and the
state variables. The constants are ``dt`` and those that ``neuron_steps`` lists.
"""

import math

import numpy as np

from nengo_dl.engines.native.compiling import ROW, SEED, STEP, Pointer, Vector, helper
from nengo_dl.engines.native.functions import exp, expm1, log1p
from nengo_dl.engines.native.pointers import (
    at,
    filled,
    indices,
    lanes,
    like,
    load,
    store,
)
from nengo_dl.engines.native.vectors import (
    absolute,
    floor,
    maximum,
    minimum,
    trunc,
    where,
)

SIZE, INPUT, BIAS, OUTPUT, CONSTANTS, TAU, STATE0, STATE1 = range(8)


@helper
def _ends(a: Pointer, m: Pointer) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    return at(m, a[INPUT]), like(a[BIAS], m), at(m, a[OUTPUT]), like(a[CONSTANTS], m)


def rectified(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``amplitude * max(J, 0)``, plus ``negative_slope`` times the part below 0."""
    x, bias, out, k = _ends(a, m)
    amplitude, slope = k[1], k[2]
    for i in range(0, a[SIZE], lanes(m)):
        J = load(x, i) + load(bias, i)
        store(out, i, amplitude * where(J < 0, slope * J, J))
    return 0


def spiking_rectified(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Integrates the leaky rectified current, and fires its whole part."""
    x, bias, out, k = _ends(a, m)
    dt, height, slope, leaky = k[0], k[1] / k[0], k[2], k[3] != 0
    voltage = at(m, a[STATE0])
    for i in range(0, a[SIZE], lanes(m)):
        J = load(x, i) + load(bias, i)
        v = load(voltage, i) + where(J < 0, slope * J, J) * dt
        n = trunc(v) if leaky else floor(v)
        store(out, i, height * n)
        store(voltage, i, v - n)
    return 0


def sigmoid(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``1 / tau_ref / (1 + exp(-J))``."""
    x, bias, out, k = _ends(a, m)
    top = 1 / k[1]
    for i in range(0, a[SIZE], lanes(m)):
        J = maximum(load(x, i) + load(bias, i), -60)  # Lower would make subnormals.
        store(out, i, top / (1 + exp(0 - J, m)))
    return 0


def tanh(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``tanh(J) / tau_ref``."""
    x, bias, out, k = _ends(a, m)
    top = 1 / k[1]
    for i in range(0, a[SIZE], lanes(m)):
        e = expm1(2 * minimum(load(x, i) + load(bias, i), 20), m)
        store(out, i, top * e / (e + 2))
    return 0


@helper
def _lif_rate(z: Vector, tau: Vector, tau_ref: float, top: float, m: Pointer) -> Vector:
    """The rate at a current of ``z`` above threshold."""
    return top / (tau_ref + tau * log1p(1 / z, m))


def lif_rate(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``amplitude / (tau_ref + tau_rc * ln(1 + 1 / (J - 1)))`` above threshold."""
    x, bias, out, k = _ends(a, m)
    amplitude, tau_ref, tau = k[1], k[2], like(a[TAU], m)
    for i in range(0, a[SIZE], lanes(m)):
        z = load(x, i) + load(bias, i) - 1
        rate = _lif_rate(where(z > 0, z, 1), load(tau, i), tau_ref, amplitude, m)
        store(out, i, where(z > 0, rate, 0))
    return 0


def soft_lif_rate(a: Pointer, m: Pointer, c: Pointer) -> int:
    """The LIF rate of ``z = sigma * softplus((J - 1) / sigma)``."""
    x, bias, out, k = _ends(a, m)
    amplitude, tau_ref, sigma, tau = k[1], k[2], k[3], like(a[TAU], m)
    log_sigma = math.log(sigma)
    for i in range(0, a[SIZE], lanes(m)):
        u = (load(x, i) + load(bias, i) - 1) / sigma
        above = maximum(u, -50)
        z = sigma * (maximum(above, 0) + log1p(exp(0 - absolute(above), m), m))
        # Far below threshold z underflows, but ln(1 + 1 / z) is then -ln(z).
        length = where(u < -50, 0 - u - log_sigma, log1p(1 / z, m))
        store(out, i, amplitude / (tau_ref + load(tau, i) * length))
    return 0


def lif(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Leaky integrate-and-fire, with spike times interpolated within the step."""
    x, bias, out, k = _ends(a, m)
    dt, height, tau_ref, lowest = k[0], filled(m, k[1] / k[0]), k[2], k[3]
    voltage, refractory, taus = at(m, a[STATE0]), at(m, a[STATE1]), like(a[TAU], m)
    for i in range(0, a[SIZE], lanes(m)):
        J, tau = load(x, i) + load(bias, i), load(taus, i)
        rest, v = load(refractory, i) - dt, load(voltage, i)
        v -= (J - v) * expm1(0 - minimum(maximum(dt - rest, 0), dt) / tau, m)
        fired = v > 1
        t_spike = dt + tau * log1p(where(fired, (1 - v) / (J - 1), 0), m)
        store(out, i, where(fired, height, 0))
        store(voltage, i, where(fired, 0, maximum(v, lowest)))
        store(refractory, i, where(fired, tau_ref + t_spike, rest))
    return 0


def quick_lif(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``lif`` by short series, exact in float32 for ``dt / tau_rc <= 0.06``."""
    x, bias, out, k = _ends(a, m)
    dt, height, tau_ref, lowest, tau = k[0], filled(m, k[1] / k[0]), k[2], k[3], k[4]
    voltage, refractory, rate = at(m, a[STATE0]), at(m, a[STATE1]), 1 / tau
    for i in range(0, a[SIZE], lanes(m)):
        J = load(x, i) + load(bias, i)
        rest, v = load(refractory, i) - dt, load(voltage, i)
        h = minimum(maximum(dt - rest, 0), dt) * rate
        v += (J - v) * h * (1 + h * (-1 / 2 + h * (1 / 6 + h * (-1 / 24))))
        fired, q = v > 1, (v - 1) / (J - 1)
        late = tau * q * (1 + q * (1 / 2 + q * (1 / 3 + q * (1 / 4 + q * (1 / 5)))))
        store(out, i, where(fired, height, 0))
        store(voltage, i, where(fired, 0, maximum(v, lowest)))
        store(refractory, i, where(fired, (tau_ref + dt) - late, rest))
    return 0


def subtract_adaptation(a: Pointer, m: Pointer, c: Pointer) -> int:
    """The input less the adaptation, for the model that comes next."""
    x, out, adaptation = at(m, a[INPUT]), at(m, a[OUTPUT]), at(m, a[STATE0])
    for i in range(0, a[SIZE], lanes(m)):
        store(out, i, load(x, i) - load(adaptation, i))
    return 0


def adapt(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``adaptation += dt / tau_n * (inc_n * output - adaptation)``."""
    _, _, out, k = _ends(a, m)
    rate, increment, adaptation = k[0] / k[1], k[2], at(m, a[STATE0])
    for i in range(0, a[SIZE], lanes(m)):
        n = load(adaptation, i)
        n += rate * (increment * load(out, i) - n)
        store(adaptation, i, where(absolute(n) < 1e-30, 0, n))
    return 0


def izhikevich(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Izhikevich's model, by Euler steps."""
    x, bias, out, k = _ends(a, m)
    dt, rate, coupling, reset, jump = k[0], k[1], k[2], k[3], k[4]
    voltage, recovery, height = at(m, a[STATE0]), at(m, a[STATE1]), filled(m, 1 / dt)
    for i in range(0, a[SIZE], lanes(m)):
        J = maximum(load(x, i) + load(bias, i), -30)
        v, u = load(voltage, i), load(recovery, i)
        v += (0.04 * (v * v) + 5 * v + 140 - u + J) * 1000 * dt
        fired = v >= 30
        v = where(fired, reset, v)
        u += rate * (coupling * v - u) * 1000 * dt
        store(out, i, where(fired, height, 0))
        store(voltage, i, v)
        store(recovery, i, where(fired, u + jump, u))
    return 0


@helper
def _mix(number: int) -> np.uint32:
    x = np.uint32(number)
    x = np.uint32((x ^ (x >> np.uint32(16))) * np.uint32(0x7FEB352D))
    x = np.uint32((x ^ (x >> np.uint32(15))) * np.uint32(0x846CA68B))
    return np.uint32(x ^ (x >> np.uint32(16)))


def draw(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Uniform numbers that depend on seed, step, batch element and neuron alone."""
    out, streams = at(m, a[OUTPUT]), indices(a[TAU])
    key = _mix(_mix(_mix(c[SEED]) + c[STEP]) + c[ROW])
    for i in range(a[SIZE]):
        out[i] = (np.int32(_mix(key + _mix(streams[i])) >> 9) + 0.5) * 2.0**-23
    return 0


def stochastic(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Rounds ``dt * J`` up or down at random, given uniform numbers in the output."""
    x, bias, out, k = _ends(a, m)
    dt, height, signed = k[0], k[1] / k[0], k[2] != 0
    for i in range(0, a[SIZE], lanes(m)):
        J = load(x, i) + load(bias, i)
        mean = dt * (absolute(J) if signed else J)
        n = trunc(mean)
        spikes = height * where(load(out, i) < mean - n, n + 1, n)
        store(out, i, where(J < 0, 0 - spikes, spikes) if signed else spikes)
    return 0


@helper
def _poisson_quantile(mean: float, u: float) -> float:
    """Sums the distribution from where it starts to matter, until it reaches ``u``."""
    n = max(0.0, np.floor(mean - 8 * math.sqrt(mean)))
    p = below = math.exp(n * math.log(mean) - mean - math.lgamma(n + 1))
    while below < u and p > 0:
        n += 1
        p *= mean / n
        below += p
    return n


def poisson(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Poisson counts of mean ``dt * J``, given uniform numbers in the output."""
    x, bias, out, k = _ends(a, m)
    dt, height, spare = k[0], k[1] / k[0], at(m, a[STATE0])
    for i in range(0, a[SIZE], lanes(m)):
        J, u = load(x, i) + load(bias, i), load(out, i)
        mean = dt * absolute(J)
        p = below = exp(0 - mean, m)
        n = filled(m, 0)
        for count in range(1, 6):
            n = where(below < u, n + 1, n)
            p *= mean * (1 / count)
            below += p
        # The few counts above five are marked, and found one at a time afterwards.
        store(spare, i, where(below < u, u, 0))
        store(out, i, height * where(J < 0, 0 - n, n))
    for i in range(a[SIZE]):
        if spare[i] > 0:
            current = np.float64(x[i] + bias[i])
            count = _poisson_quantile(dt * abs(current), spare[i])
            out[i] = math.copysign(height * count, current)
    return 0
