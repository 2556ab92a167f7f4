"""
What neurons share that fire on the step and lose their overshoot, in ``keras.ops``.

Their period is a whole number of steps, so their rate curve is a staircase. Training
takes its value from the staircase and its slope from a smooth curve through the middle
of the stairs, whose period is half a step longer than the continuous one.
"""

from typing import Any

# The width, in units of current, over which the slope of the LIF's corner is spread.
_SOFTNESS = 0.05


def _staircase(firing: Any, period: Any, smooth: Any, dt: float) -> Any:
    from keras import ops

    steps = ops.maximum(ops.ceil(period / dt), 1)
    stairs = ops.cast(firing, smooth.dtype) / (dt * steps)
    return ops.stop_gradient(stairs) + (smooth - ops.stop_gradient(smooth))


def integrator_rate(J: Any, dt: float) -> Any:
    """The rate for ``period = 1 / J``, rounded up."""
    from keras import ops

    drive = ops.relu(J)
    period = 1 / ops.maximum(ops.stop_gradient(drive), 1e-6)
    return _staircase(J > 0, period, drive / (1 + drive * (dt / 2)), dt)


def leaky_rate(J: Any, dt: float, tau_rc: Any, tau_ref: float) -> Any:
    """The rate for ``period = tau_ref + tau_rc * ln(1 + 1 / (J - 1))``, rounded up."""
    from keras import ops

    def period(excess: Any) -> Any:
        return tau_ref + tau_rc * ops.log1p(1 / ops.maximum(excess, 1e-7))

    soft = _SOFTNESS * ops.softplus((J - 1) / _SOFTNESS)
    smooth = 1 / (period(soft) + dt / 2)
    return _staircase(J > 1, period(ops.stop_gradient(J) - 1), smooth, dt)


def fire(voltage: Any, lowest: float | None, spikes: Any) -> tuple[Any, Any]:
    """
    Spikes of height 1 where ``voltage > 1``, and the voltage after reset and floor.

    ``spikes``, if not None, gives both the slopes of a surrogate gradient.
    """
    from keras import ops

    fired = voltage > 1
    count = ops.cast(fired, voltage.dtype)
    after = voltage if lowest is None else ops.maximum(voltage, lowest)
    after = ops.where(fired, ops.zeros_like(voltage), after)
    return (count, after) if spikes is None else spikes.threshold(voltage, count, after)
