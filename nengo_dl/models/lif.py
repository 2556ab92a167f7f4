"""Leaky integrate-and-fire neurons: as spikes, as rates, smoothed and adapting."""

from functools import partial

import nengo

from nengo_dl.expr import Expr, Operand, apply, clip, exp, expm1, log, log1p, where
from nengo_dl.models import spikes
from nengo_dl.models.chips import FLOOR, ChipForm
from nengo_dl.models.definition import Constants, Equations, NeuronModel

# Below this, softplus(x) is exp(x) in double precision, and near underflow in single.
_FAR_BELOW = -37
# In Hz. It only guides how a kernel is compiled.
_USUAL_RATE = 50


def charging_time(J: Expr) -> Expr:
    """From reset to threshold, in time constants, for a current above 1."""
    return log1p(1 / (J - 1))


def soft_charging_time(J: Expr, sigma: Operand) -> Expr:
    """
    The same, with ``sigma * softplus((J - 1) / sigma)`` in place of ``J - 1``.

    Hunsberger and Eliasmith 2015, arXiv:1510.08829.
    """
    x = (J - 1) * (1 / sigma)
    # Unlike max and abs, this has the right slope at 0.
    softplus = where(x > 0, x, 0) + log1p(exp(where(x > 0, -x, x)))
    near = x > _FAR_BELOW
    time = log1p(1 / (sigma * where(near, softplus, 1)))
    return where(near, time, -x - log(sigma))


def lif_rate(c: Constants, J: Expr) -> dict[str, Expr]:
    """``amplitude / (tau_ref + tau_rc * ln(1 + 1 / (J - 1)))`` above 1, else 0."""
    period = c.tau_ref + c.tau_rc * charging_time(J)
    return {"output": where(J > 1, c.amplitude / period, 0)}


def _soft_rate(c: Constants, J: Expr, sigma: Expr) -> dict[str, Expr]:
    period = c.tau_ref + c.tau_rc * soft_charging_time(J, sigma)
    return {"output": c.amplitude / period}


def soft_lif_rate(c: Constants, J: Expr) -> dict[str, Expr]:
    """The LIF rate with its corner rounded off, over a width of ``sigma``."""
    return _soft_rate(c, J, c.sigma)


def smoothed_lif_rate(c: Constants, J: Expr) -> dict[str, Expr]:
    """The LIF rate under the ``lif_smoothing`` setting."""
    return _soft_rate(c, J, c.lif_smoothing)


def charged(J: Expr, voltage: Expr, rest: Expr, tau_rc: Expr, dt: Expr) -> Expr:
    """``tau_rc v' = J - v``, solved exactly over the part of the step after rest."""
    awake = apply("within", clip(dt - rest, 0, dt) * (-1 / tau_rc), dt / tau_rc)
    return apply("accumulate", voltage, (voltage - J) * expm1(awake))


def lif(c: Constants, J: Expr, voltage: Expr, refractory_time: Expr) -> dict[str, Expr]:
    """A spike at ``v > 1``, whose moment within the step starts the refractory time."""
    rest = refractory_time - c.dt
    v = charged(J, voltage, rest, c.tau_rc, c.dt)
    overshoot = where(v > 1, (1 - v) / (J - 1), 0)
    # Only a voltage that began the step above threshold can overshoot by more.
    late = log1p(apply("mostly_within", overshoot, c.dt / c.tau_rc))
    spike_time = spikes.with_slope(c.dt + c.tau_rc * late, 0, 0)
    fired = apply("by_chance", v > 1, _USUAL_RATE * c.dt)
    return spikes.fire(v, c.amplitude / c.dt, c.min_voltage) | {
        "refractory_time": where(fired, c.tau_ref + spike_time, rest)
    }


def _adapted(
    base: Equations, c: Constants, J: Expr, adaptation: Expr, *state: Expr
) -> dict[str, Expr]:
    """``base`` on ``J - n``, where ``tau_n n' = inc_n * output - n``."""
    new = dict(base(c, J - adaptation, *state))
    change = (c.dt / c.tau_n) * (c.inc_n * new["output"] - adaptation)
    return new | {"adaptation": apply("accumulate", adaptation, change)}


def adaptive_lif(
    c: Constants, J: Expr, voltage: Expr, refractory_time: Expr, adaptation: Expr
) -> dict[str, Expr]:
    """LIF neurons that tire."""
    return _adapted(lif, c, J, adaptation, voltage, refractory_time)


_ADAPTIVE_RATES = partial(_adapted, lif_rate), partial(_adapted, smoothed_lif_rate)
_CHIPS = ChipForm(True, ("spike times within a step", *FLOOR), on_loihi=True)

SOFT_LIF_RATE = NeuronModel("SoftLIFRate", soft_lif_rate, tunable=True)
LIF_RATE = NeuronModel(
    "LIFRate", lif_rate, smooth=smoothed_lif_rate, tunable=True, chips=_CHIPS
).define(nengo.LIFRate)
LIF = NeuronModel(
    "LIF",
    lif,
    lif_rate,
    smoothed_lif_rate,
    spiking=True,
    time_constants={"voltage": "tau_rc"},
    tunable=True,
    chips=_CHIPS,
).define(nengo.LIF)
ADAPTIVE_LIF_RATE = NeuronModel(
    "AdaptiveLIFRate",
    _ADAPTIVE_RATES[0],
    smooth=_ADAPTIVE_RATES[1],
    time_constants={"adaptation": "tau_n"},
    tunable=True,
).define(nengo.AdaptiveLIFRate)
ADAPTIVE_LIF = NeuronModel(
    "AdaptiveLIF",
    adaptive_lif,
    *_ADAPTIVE_RATES,
    spiking=True,
    time_constants={"voltage": "tau_rc", "adaptation": "tau_n"},
    tunable=True,
).define(nengo.AdaptiveLIF)
