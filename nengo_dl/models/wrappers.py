"""The types that turn another type's rate into spikes. That rate is their ``J``."""

import nengo

from nengo_dl.expr import Expr, apply, floor, variable, where
from nengo_dl.models import spikes
from nengo_dl.models.definition import Constants, NeuronModel
from nengo_dl.models.noise import UNIFORM


def mean_rate(c: Constants, J: Expr) -> dict[str, Expr]:
    """What each of them gives on average."""
    return {"output": c.amplitude * J}


def regular(c: Constants, J: Expr, voltage: Expr) -> dict[str, Expr]:
    """``v' = J``, with one spike for each whole unit, which is then taken away."""
    v = voltage + J * c.dt
    return spikes.whole_part(v, floor(v), c.amplitude / c.dt)


def _signed(c: Constants, J: Expr, count: Expr) -> dict[str, Expr]:
    count = spikes.with_slope(where(J < 0, -count, count), 1, c.dt * J)
    return {"output": count * (c.amplitude / c.dt)}


def stochastic(c: Constants, J: Expr) -> dict[str, Expr]:
    """``dt * |J|`` spikes, rounded up or down at random so as to keep the mean."""
    mean = c.dt * abs(J)
    return _signed(c, J, floor(mean) + (variable(UNIFORM) < mean - floor(mean)))


def poisson(c: Constants, J: Expr) -> dict[str, Expr]:
    """A Poisson number of spikes, with mean ``dt * |J|``."""
    return _signed(c, J, apply("poisson", c.dt * abs(J), variable(UNIFORM)))


REGULAR = NeuronModel("RegularSpiking", regular, mean_rate, spiking=True).define(
    nengo.RegularSpiking
)
STOCHASTIC = NeuronModel(
    "StochasticSpiking", stochastic, mean_rate, spiking=True
).define(nengo.StochasticSpiking)
POISSON = NeuronModel("PoissonSpiking", poisson, mean_rate, spiking=True).define(
    nengo.PoissonSpiking
)
