"""Neuron types that fire more, and smaller, spikes for the same average output."""

import math
import warnings
from dataclasses import dataclass

import nengo
import numpy as np
from nengo.neurons import NeuronType, RatesToSpikesNeuronType

from nengo_dl._support.frozen_objects import replaced
from nengo_dl._support.messages import warn
from nengo_dl.models.registry import dynamics_of
from nengo_dl.neurons import LeakyReLU, SoftLIFRate, SpikingLeakyReLU
from nengo_dl.nir_neurons import NirIF, NirLIF

_LIFS = (
    nengo.LIFRate,
    nengo.LIF,
    SoftLIFRate,
    nengo.AdaptiveLIFRate,
    nengo.AdaptiveLIF,
)
_SIGMOIDS = (nengo.Sigmoid, nengo.Tanh)
_TIMES = ("tau_rc", "tau_ref", "tau_n")
_MANY_SPIKES = (nengo.SpikingRectifiedLinear, SpikingLeakyReLU)
DT = 0.001  # Nengo's default; the converter cannot know the simulator's
DEFAULT_RATE = 200.0


class Trimmed(float):
    """
    A firing-rate scale, for neurons whose input also gets an ``offset`` and a ``gain``.

    It is a number, so that ``Converter.scales`` can be given to another conversion.
    """

    gain: float
    offset: float


def trimmed(scale: float, gain: float, offset: float) -> Trimmed:
    """Make one."""
    result = Trimmed(scale)
    result.gain, result.offset = float(gain), float(offset)
    return result


def _is(neuron: NeuronType, known: tuple[type, ...]) -> bool:
    return dynamics_of(type(neuron), known) is not None


def scaled(
    neuron: NeuronType, scale: float, linear: bool = False
) -> tuple[NeuronType, float]:
    """
    A type and a gain that give ``scale`` times the rate and the same output.

    A rectifier takes a larger input. A curve would bend under that, so a sigmoid or LIF
    runs on a faster clock instead. A ``linear`` one is made into a rectifier.
    """
    if scale == 1:
        return neuron, 1.0
    if isinstance(neuron, RatesToSpikesNeuronType):
        base, gain = _faster(neuron.base_type, scale)
        amplitude = neuron.amplitude / scale
        return replaced(neuron, base_type=base, amplitude=amplitude), gain
    if _is(neuron, _SIGMOIDS):
        warn(
            f"{neuron} has no amplitude and no spikes, so its firing rate is not "
            f"scaled. For spikes, swap it for nengo.RegularSpiking({neuron})."
        )
        return neuron, 1.0
    if _is(neuron, _LIFS):
        times = {n: getattr(neuron, n) / scale for n in _TIMES if hasattr(neuron, n)}
        if neuron.spiking and 0 < times["tau_ref"] < DT <= neuron.tau_ref:
            warn(
                f"{neuron} fires at most once a step. With dt={DT}, a firing-rate "
                f"scale above {neuron.tau_ref / DT:g} loses its highest rates. "
                "Converter.diagnose shows how many neurons saturate."
            )
        return replaced(neuron, amplitude=neuron.amplitude / scale, **times), 1.0
    if not (linear or isinstance(neuron, nengo.RectifiedLinear | NirIF)):
        _warn_of_bending(neuron)
    if hasattr(neuron, "amplitude"):
        neuron = replaced(neuron, amplitude=neuron.amplitude / scale)
    return neuron, scale


def _faster(base: NeuronType, scale: float) -> tuple[NeuronType, float]:
    """A rate type and a gain whose output is ``scale`` times that of ``base``."""
    if isinstance(base, nengo.RectifiedLinear):
        return base, scale
    if _is(base, _SIGMOIDS):
        return replaced(base, tau_ref=base.tau_ref / scale), 1.0
    if hasattr(base, "amplitude"):
        changes = {"inc_n": base.inc_n / scale} if hasattr(base, "inc_n") else {}
        return replaced(base, amplitude=base.amplitude * scale, **changes), 1.0
    _warn_of_bending(base)
    return base, scale


def _warn_of_bending(neuron: NeuronType) -> None:
    what = "" if hasattr(neuron, "amplitude") else "has no amplitude, and "
    warn(
        f"{neuron} {what}has no known way to fire faster for the same output. Its "
        "input is scaled, which changes the function of the layer."
    )


def spike_size(neuron: NeuronType) -> float:
    """The output that stands for one spike a second."""
    return float(getattr(neuron, "amplitude", 1))


def top_rate(neuron: NeuronType, dt: float = DT) -> float:
    """The highest rate at which a spiking type can fire, in Hz."""
    if not neuron.spiking or _is(neuron, _MANY_SPIKES):
        return math.inf
    if isinstance(neuron, RatesToSpikesNeuronType):
        return math.inf
    return 1 / max(dt, getattr(neuron, "tau_ref", 0))


def fires_once(neuron: NeuronType) -> bool:
    """Whether it fires at most once a step."""
    return top_rate(neuron) < math.inf


def highest_scale(neuron: NeuronType, peak_rate: float) -> float:
    """The highest scale at which the type keeps its function."""
    if _is(neuron, _SIGMOIDS):
        return 1.0
    if _is(neuron, _LIFS) and neuron.spiking and neuron.tau_ref >= DT:
        return neuron.tau_ref / DT
    return top_rate(neuron) / peak_rate if peak_rate > 0 else math.inf


def is_leaky_chip_type(neuron: NeuronType) -> bool:
    """Whether it leaks, and has no faster clock on which to keep its curve."""
    return isinstance(neuron, nengo.LIF | NirLIF) and not _is(neuron, _LIFS)


@dataclass(frozen=True)
class Rectifier:
    """It is to give ``slope * relu(x)``; by itself, it gives 1 for ``drive``."""

    slope: float
    drive: float


def as_rectifier(neuron: NeuronType) -> Rectifier | None:
    """The rectifier that the type is, or that we can make of a chip's leaky one."""
    if is_leaky_chip_type(neuron):
        return Rectifier(1, float(np.mean(neuron.tau_rc)) / neuron.amplitude)
    rates = without_spikes(neuron)
    if not _is(rates, (nengo.RectifiedLinear, LeakyReLU)):
        return None
    leaks = getattr(rates, "negative_slope", 0) != 0
    return None if leaks else Rectifier(rates.amplitude, 1 / rates.amplitude)


def without_spikes(neuron: NeuronType) -> NeuronType:
    """A type whose output is the average output of ``neuron``, if we know of one."""
    if isinstance(neuron, SpikingLeakyReLU):
        return LeakyReLU(neuron.negative_slope, neuron.amplitude)
    if isinstance(neuron, nengo.SpikingRectifiedLinear | NirIF):
        return nengo.RectifiedLinear(neuron.amplitude)
    if isinstance(neuron, NirLIF):
        return nengo.LIFRate(float(np.mean(neuron.tau_rc)), 0, neuron.amplitude)
    if isinstance(neuron, nengo.LIF):
        return nengo.LIFRate(neuron.tau_rc, neuron.tau_ref, neuron.amplitude)
    if isinstance(neuron, RatesToSpikesNeuronType):
        with warnings.catch_warnings(action="ignore"):
            base, gain = _faster(neuron.base_type, neuron.amplitude)
        if gain == 1:
            return base
        if isinstance(base, nengo.RectifiedLinear):
            return replaced(base, amplitude=base.amplitude * gain)
    return neuron
