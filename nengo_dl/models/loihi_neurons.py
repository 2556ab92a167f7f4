"""
Kernels for nengo-loihi's ``LoihiLIF`` and ``LoihiSpikingRectifiedLinear``.

The classes are recognised by name: nengo-loihi imports us, and most users lack it.
"""

import math
from typing import Any

from nengo_dl._support.messages import warn
from nengo_dl.models import registry, whole_steps

_FULL_DECAY = 2**12 - 1


def _time_constants(neuron_type: Any, dt: float) -> tuple[float, float]:
    """``tau_rc`` as a 12-bit decay per step, and ``tau_ref`` as whole steps."""
    decay = round(-math.expm1(-dt / neuron_type.tau_rc) * _FULL_DECAY) / _FULL_DECAY
    # The chip has no use for either end of the range, where the logarithm fails.
    decay = min(max(decay, 1e-12), 1 - 1e-12)
    return -dt / math.log1p(-decay), dt * round(neuron_type.tau_ref / dt)


def _lif_step(
    neuron_type: Any,
    dt: float,
    J: Any,
    voltage: Any,
    refractory_time: Any,
    spikes: Any = None,
) -> tuple[Any, dict[str, Any]]:
    """``tau_rc v' = J - v`` outside a refractory period of whole steps."""
    from keras import ops

    tau_rc, tau_ref = _time_constants(neuron_type, dt)
    refractory_time = refractory_time - dt
    active = ops.clip(dt - refractory_time, 0, dt)
    voltage = voltage + (voltage - J) * ops.expm1(-active / tau_rc)
    rested = ops.where(voltage > 1, tau_ref + dt, refractory_time)
    count, voltage = whole_steps.fire(voltage, neuron_type.min_voltage, spikes)
    state = {"voltage": voltage, "refractory_time": rested}
    return count * (neuron_type.amplitude / dt), state


def _lif_rate(neuron_type: Any, dt: float, J: Any) -> Any:
    if neuron_type.nengo_dl_noise is not None:
        warn(
            f"{neuron_type}: nengo_dl_noise has no effect on training. For noise, put "
            "a keras.layers.GaussianNoise in a Layer after the neurons."
        )
    rate = whole_steps.leaky_rate(J, dt, *_time_constants(neuron_type, dt))
    return neuron_type.amplitude * rate


def _rectifier_step(
    neuron_type: Any, dt: float, J: Any, voltage: Any, spikes: Any = None
) -> tuple[Any, dict[str, Any]]:
    """``v' = J``, and ``v`` does not fall below 0."""
    count, voltage = whole_steps.fire(voltage + J * dt, 0.0, spikes)
    return count * (neuron_type.amplitude / dt), {"voltage": voltage}


def _rectifier_rate(neuron_type: Any, dt: float, J: Any) -> Any:
    return neuron_type.amplitude * whole_steps.integrator_rate(J, dt)


_KERNELS = {
    "nengo_loihi.neurons.LoihiLIF": registry.Kernel(_lif_step, _lif_rate),
    "nengo_loihi.neurons.LoihiSpikingRectifiedLinear": registry.Kernel(
        _rectifier_step, _rectifier_rate
    ),
}


def kernel_of(cls: type) -> registry.Kernel | None:
    """The kernel of ``cls``, if it is one of nengo-loihi's neuron types."""
    return _KERNELS.get(f"{cls.__module__}.{cls.__qualname__}")


registry.FINDERS.append(kernel_of)
