"""Neuron types that fire more, and smaller, spikes for the same average output."""

import math
import warnings
from typing import Any

import nengo
from nengo.neurons import NeuronType, RatesToSpikesNeuronType

from nengo_dl._support.frozen_objects import replaced
from nengo_dl._support.messages import warn
from nengo_dl.models.registry import dynamics_of
from nengo_dl.neurons import LeakyReLU, SoftLIFRate, SpikingLeakyReLU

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
_DT = 0.001  # Nengo's default; the converter cannot know the simulator's


def _is(neuron: NeuronType, known: tuple[type, ...]) -> bool:
    return dynamics_of(type(neuron), known) is not None


def scaled(neuron: Any, scale: float) -> tuple[Any, float]:
    """
    A type and a gain that give ``scale`` times the rate and the same output.

    A rectifier takes a larger input. A curve would bend under that, so a sigmoid or LIF
    runs on a faster clock instead.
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
        if neuron.spiking and 0 < times["tau_ref"] < _DT <= neuron.tau_ref:
            warn(
                f"{neuron} fires at most once a step. With dt={_DT}, a firing-rate "
                f"scale above {neuron.tau_ref / _DT:g} loses its highest rates. "
                "Converter.diagnose shows how many neurons saturate."
            )
        return replaced(neuron, amplitude=neuron.amplitude / scale, **times), 1.0
    if not isinstance(neuron, nengo.RectifiedLinear):
        _warn_of_bending(neuron)
    if hasattr(neuron, "amplitude"):
        neuron = replaced(neuron, amplitude=neuron.amplitude / scale)
    return neuron, scale


def _faster(base: Any, scale: float) -> tuple[Any, float]:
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


def spike_size(neuron: Any) -> float:
    """The output that stands for one spike a second."""
    return float(getattr(neuron, "amplitude", 1))


def top_rate(neuron: Any, dt: float = _DT) -> float:
    """The highest rate at which a spiking type can fire, in Hz."""
    if not neuron.spiking or _is(neuron, _MANY_SPIKES):
        return math.inf
    if isinstance(neuron, RatesToSpikesNeuronType):
        return math.inf
    return 1 / max(dt, getattr(neuron, "tau_ref", 0))


def nearest_scale(neuron: Any, wanted: float, peak_rate: float) -> float:
    """``wanted``, or less if the type could not keep its function at that scale."""
    if _is(neuron, _SIGMOIDS):
        return 1.0
    if _is(neuron, _LIFS) and neuron.spiking and neuron.tau_ref >= _DT:
        return min(wanted, neuron.tau_ref / _DT)
    return min(wanted, top_rate(neuron) / peak_rate) if peak_rate > 0 else wanted


def without_spikes(neuron: Any) -> Any:
    """A type whose output is the average output of ``neuron``, if we know of one."""
    if isinstance(neuron, SpikingLeakyReLU):
        return LeakyReLU(neuron.negative_slope, neuron.amplitude)
    if isinstance(neuron, nengo.SpikingRectifiedLinear):
        return nengo.RectifiedLinear(neuron.amplitude)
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
