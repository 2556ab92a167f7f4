"""
nengo-loihi's ``LoihiLIF`` and ``LoihiSpikingRectifiedLinear``.

The classes are recognised by name: nengo-loihi imports us, and most users lack it.
"""

from nengo.neurons import NeuronType

from nengo_dl._support.messages import warn
from nengo_dl.expr import Expr, apply, clip, expm1, log1p, where
from nengo_dl.models import spikes, whole_steps
from nengo_dl.models.chips import FLOOR, ChipForm
from nengo_dl.models.definition import Constants, NeuronModel
from nengo_dl.models.lif import charged

_FULL_DECAY = 2**12 - 1


def _time_constants(c: Constants) -> tuple[Expr, Expr]:
    """``tau_rc`` as a 12-bit decay per step, and ``tau_ref`` as whole steps."""
    decay = apply("rint", -expm1(-c.dt / c.tau_rc) * _FULL_DECAY) / _FULL_DECAY
    # The chip has no use for either end of the range, where the logarithm fails.
    decay = clip(decay, 1e-12, 1 - 1e-12)
    return -c.dt / log1p(-decay), c.dt * apply("rint", c.tau_ref / c.dt)


def lif(c: Constants, J: Expr, voltage: Expr, refractory_time: Expr) -> dict[str, Expr]:
    """``tau_rc v' = J - v`` outside a refractory period of whole steps."""
    (tau_rc, tau_ref), rest = _time_constants(c), refractory_time - c.dt
    v = charged(J, voltage, rest, tau_rc, c.dt)
    return spikes.fire(v, c.amplitude / c.dt, c.min_voltage) | {
        "refractory_time": where(v > 1, tau_ref + c.dt, rest)
    }


def lif_rate(c: Constants, J: Expr) -> dict[str, Expr]:
    """The staircase that ``lif`` gives."""
    return whole_steps.leaky_rate(c, J, *_time_constants(c))


def rectifier(c: Constants, J: Expr, voltage: Expr) -> dict[str, Expr]:
    """``v' = J``, and ``v`` does not fall below 0."""
    return spikes.fire(voltage + J * c.dt, c.amplitude / c.dt, 0)


def _warn_of_noise(neuron_type: NeuronType, dt: float) -> None:
    if neuron_type.nengo_dl_noise is not None:
        warn(
            f"{neuron_type}: nengo_dl_noise has no effect on training. For noise, put "
            "a keras.layers.GaussianNoise in a Layer after the neurons."
        )


LIF = NeuronModel(
    "LoihiLIF",
    lif,
    lif_rate,
    spiking=True,
    time_constants={"voltage": "tau_rc"},
    check=_warn_of_noise,
    chips=ChipForm(True, FLOOR, on_loihi=True, as_on_loihi=True),
).define("nengo_loihi.neurons.LoihiLIF")
RECTIFIER = NeuronModel(
    "LoihiSpikingRectifiedLinear",
    rectifier,
    whole_steps.integrator_rate,
    spiking=True,
    chips=ChipForm(False, FLOOR, on_loihi=True, as_on_loihi=True),
).define("nengo_loihi.neurons.LoihiSpikingRectifiedLinear")
