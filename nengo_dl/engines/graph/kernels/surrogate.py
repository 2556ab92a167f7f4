"""
How spikes are differentiated, apart from the dynamics that make them.

A surrogate (Neftci, Mostafa and Zenke 2019, arXiv:1901.09948) leaves every value as it
is, and gives a spike the slope ``f(voltage - threshold)``. Here the reset takes that
same slope away from the voltage, as a spike takes away charge. Each change of current
is then counted once, so the gradient of a spike count is near that of the rate curve
(for LIF, divided by the fraction of time that the neuron is not refractory). A reset
that is left out of the gradient would count it again at every step near threshold.
"""

from collections.abc import Callable

from keras import ops

from nengo_dl.engines.graph.backends import Tensor

# From an Izhikevich neuron's rest to its peak, in millivolts.
_UPSWING = 95.0


def fast_sigmoid(x: Tensor) -> Tensor:
    """``1 / (1 + 5 |x|)**2``, the default for leaky integrators."""
    return 1 / ops.square(1 + 5 * ops.abs(x))


def _with_slope(value: Tensor, slope: Tensor | float, x: Tensor) -> Tensor:
    """Exactly ``value``, with the derivative ``slope`` with respect to ``x``."""
    slope = slope if isinstance(slope, float) else ops.stop_gradient(slope)
    return ops.stop_gradient(value) + slope * (x - ops.stop_gradient(x))


class Spikes:
    """Spikes as they are: no gradient passes through them."""

    def threshold(
        self, v: Tensor, count: Tensor, after: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The spikes of a voltage ``v`` that fires at 1, and the voltage ``after``."""
        return count, after

    def timing(self, time: Tensor) -> Tensor:
        """The moment of a spike within its step."""
        return time

    def integer(self, v: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        """The spikes of a voltage that fires at each whole number, and what remains."""
        return count, v - count

    def upswing(self, x: Tensor, count: Tensor) -> Tensor:
        """The spikes of a voltage that is ``x`` millivolts above its peak."""
        return count

    def random(self, mean: Tensor, count: Tensor) -> Tensor:
        """A number of spikes drawn around ``mean``."""
        return count


class Surrogate(Spikes):
    """Spikes with the slope ``function(x)``, or a default that suits the neuron."""

    def __init__(self, function: Callable[[Tensor], Tensor] | None) -> None:
        self.function = function

    def threshold(
        self, v: Tensor, count: Tensor, after: Tensor
    ) -> tuple[Tensor, Tensor]:
        slope = (self.function or fast_sigmoid)(v - 1)
        floored = ops.cast(after > v, v.dtype)
        kept = (1 - ops.clip(slope, 0.0, 1.0)) * (1 - floored)
        return _with_slope(count, slope, v), _with_slope(after, kept, v)

    def timing(self, time: Tensor) -> Tensor:
        return ops.stop_gradient(time)

    def integer(self, v: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
        if self.function is None:  # a slope of 1 gives the rate's gradient exactly
            return _with_slope(count, 1.0, v), ops.stop_gradient(v - count)
        slope = self.function(ops.abs(v) - ops.maximum(ops.round(ops.abs(v)), 1.0))
        kept = 1 - ops.clip(slope, 0.0, 1.0)
        return _with_slope(count, slope, v), _with_slope(v - count, kept, v)

    def upswing(self, x: Tensor, count: Tensor) -> Tensor:
        if self.function is None:
            return _with_slope(count, fast_sigmoid(x / _UPSWING) / _UPSWING, x)
        return _with_slope(count, self.function(x), x)

    def random(self, mean: Tensor, count: Tensor) -> Tensor:
        return _with_slope(count, 1.0, mean)


def spikes_for(surrogate: Callable[[Tensor], Tensor] | bool) -> Spikes:
    """The treatment of spikes that a value of the ``surrogate`` setting asks for."""
    if not surrogate:
        return Spikes()
    return Surrogate(surrogate if callable(surrogate) else None)
