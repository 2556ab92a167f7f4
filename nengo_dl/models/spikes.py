"""
Spikes, and how they are differentiated, apart from the dynamics that make them.

A surrogate (Neftci, Mostafa and Zenke 2019, arXiv:1901.09948) leaves every value as it
is, and gives a spike the slope ``f(voltage - threshold)``. Here the reset takes that
same slope away from the voltage, as a spike takes away charge. Each change of current
is then counted once, so the gradient of a spike count is near that of the rate curve
(for LIF, divided by the fraction of time that the neuron is not refractory). A reset
that is left out of the gradient would count it again at every step near threshold.
"""

from functools import partial

from nengo_dl.expr import Expr, Operand, apply, clip, maximum, real, where

#: ``with_slope(value, slope, x)``: with the ``surrogate`` setting, ``d value / d x``.
with_slope = partial(apply, "with_slope")


def slope_at(x: Expr, width: float = 1) -> Expr:
    """The user's surrogate of ``x``, or ``1 / (1 + 5 |x|) ** 2`` made this wide."""
    return apply("surrogate", 1 / width / (1 + 5 * abs(x / width)) ** 2, x)


def threshold(v: Expr, count: Expr, after: Expr) -> tuple[Expr, Expr]:
    """The spikes of a voltage ``v`` that fires at 1, and the voltage ``after``."""
    slope = slope_at(v - 1)
    kept = where(after > v, 0, 1 - clip(slope, 0, 1))  # A floor keeps nothing.
    return with_slope(count, slope, v), with_slope(after, kept, v)


def fire(v: Expr, height: Expr, lowest: Operand | None = None) -> dict[str, Expr]:
    """A spike of this height where ``v > 1``, and the voltage after reset and floor."""
    after = where(v > 1, 0, v if lowest is None else maximum(v, lowest))
    count, after = threshold(v, real(v > 1), after)
    return {"output": count * height, "voltage": after}


def whole_part(v: Expr, count: Expr, height: Expr) -> dict[str, Expr]:
    """``count`` spikes of a voltage that fires at each whole number, and the rest."""
    # By default the slope is 1, which gives the gradient of the rate exactly.
    slope = apply("surrogate", 1, abs(v) - maximum(apply("rint", abs(v)), 1))
    return {
        "output": with_slope(count, slope, v) * height,
        "voltage": with_slope(v - count, 1 - clip(slope, 0, 1), v),
    }
