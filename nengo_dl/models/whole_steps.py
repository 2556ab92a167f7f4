"""
The rates of neurons that fire on the step and lose their overshoot.

Their period is a whole number of steps, so their rate curve is a staircase. Training
takes its value from the staircase and its slope from a smooth curve through the middle
of the stairs, whose period is half a step longer than the continuous one.
"""

from nengo_dl.expr import Expr, Operand, ceil, maximum, stop_gradient, where
from nengo_dl.models.definition import Constants
from nengo_dl.models.lif import charging_time, soft_charging_time

# The width, in units of current, over which the slope of the LIF's corner is spread.
_SOFTNESS = 0.05


def _staircase(
    c: Constants, firing: Expr, period: Expr, smooth: Expr
) -> dict[str, Expr]:
    stairs = where(firing, 1 / (c.dt * maximum(ceil(period / c.dt), 1)), 0)
    rate = stop_gradient(stairs) + (smooth - stop_gradient(smooth))
    return {"output": c.amplitude * rate}


def integrator_rate(c: Constants, J: Expr) -> dict[str, Expr]:
    """The rate for ``period = 1 / J``, rounded up."""
    drive = maximum(J, 0)
    return _staircase(c, J > 0, 1 / J, drive / (1 + drive * (c.dt / 2)))


def leaky_rate(
    c: Constants, J: Expr, tau_rc: Expr, tau_ref: Operand
) -> dict[str, Expr]:
    """The rate for ``period = tau_ref + tau_rc * ln(1 + 1 / (J - 1))``, rounded up."""
    smooth = 1 / (tau_ref + tau_rc * soft_charging_time(J, _SOFTNESS) + c.dt / 2)
    return _staircase(c, J > 1, tau_ref + tau_rc * charging_time(J), smooth)
