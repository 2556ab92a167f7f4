"""Izhikevich's neuron (2003), which has no rate form."""

import nengo

from nengo_dl.expr import Expr, maximum, where
from nengo_dl.models import spikes
from nengo_dl.models.definition import Constants, NeuronModel

# From rest to the peak, in millivolts.
_UPSWING = 95


def izhikevich(c: Constants, J: Expr, voltage: Expr, recovery: Expr) -> dict[str, Expr]:
    """By Euler's method in milliseconds, with Nengo's floor on J and early reset."""
    drive = 0.04 * voltage**2 + 5 * voltage + 140 - recovery + maximum(J, -30)
    v = voltage + drive * 1000 * c.dt
    fired = v >= 30
    count = spikes.with_slope(fired, spikes.slope_at(v - 30, _UPSWING), v)
    v = where(fired, c.reset_voltage, v)
    u = recovery + c.tau_recovery * (c.coupling * v - recovery) * 1000 * c.dt
    return {
        "output": count * (1 / c.dt),
        "voltage": v,
        "recovery": where(fired, u + c.reset_recovery, u),
    }


IZHIKEVICH = NeuronModel("Izhikevich", izhikevich, spiking=True).define(
    nengo.Izhikevich
)
