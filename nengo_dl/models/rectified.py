"""Rectifiers, as rates and as spikes."""

import nengo

from nengo_dl.expr import Expr, apply, floor, maximum, where
from nengo_dl.models import spikes
from nengo_dl.models.chips import FLOOR, ChipForm
from nengo_dl.models.definition import Constants, NeuronModel


def relu(c: Constants, J: Expr) -> dict[str, Expr]:
    """``amplitude * max(J, 0)``."""
    return {"output": c.amplitude * maximum(J, 0)}


def spiking_relu(c: Constants, J: Expr, voltage: Expr) -> dict[str, Expr]:
    """``v' = max(J, 0)``, with a spike for each whole unit, which is taken away."""
    v = voltage + maximum(J, 0) * c.dt
    return spikes.whole_part(v, floor(v), c.amplitude / c.dt)


def _leaky(c: Constants, J: Expr) -> Expr:
    return where(J < 0, c.negative_slope * J, J)


def leaky_relu(c: Constants, J: Expr) -> dict[str, Expr]:
    """``amplitude * J``, and ``negative_slope`` times that below zero."""
    return {"output": c.amplitude * _leaky(c, J)}


def spiking_leaky_relu(c: Constants, J: Expr, voltage: Expr) -> dict[str, Expr]:
    """Spikes of either sign: ``v`` is rounded toward zero."""
    v = voltage + _leaky(c, J) * c.dt
    return spikes.whole_part(v, apply("trunc", v), c.amplitude / c.dt)


_CHIPS = ChipForm(False, ("subtractive reset", *FLOOR), on_loihi=True, bursts=True)

RELU = NeuronModel("RectifiedLinear", relu, chips=_CHIPS).define(nengo.RectifiedLinear)
SPIKING_RELU = NeuronModel(
    "SpikingRectifiedLinear", spiking_relu, relu, spiking=True, chips=_CHIPS
).define(nengo.SpikingRectifiedLinear)
LEAKY_RELU = NeuronModel("LeakyReLU", leaky_relu)
SPIKING_LEAKY_RELU = NeuronModel(
    "SpikingLeakyReLU", spiking_leaky_relu, leaky_relu, spiking=True
)
