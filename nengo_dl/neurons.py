"""Neuron types that suit deep learning. All of them also run in ``nengo.Simulator``."""

from typing import Any

import nengo
import numpy as np
from nengo.params import NumberParam

__all__ = ["LeakyReLU", "SoftLIFRate", "SpikingLeakyReLU"]


class SoftLIFRate(nengo.LIFRate):
    """
    The LIF rate curve with its corner rounded off, so that its slope is bounded.

    ``z = sigma * ln(1 + exp((J - 1) / sigma))``, and the output is
    ``amplitude / (tau_ref + tau_rc * ln(1 + 1 / z))``: Hunsberger and Eliasmith 2015,
    arXiv:1510.08829.

    Parameters
    ----------
    sigma
        The width of the rounding, in units of current. Near 0 this is ``LIFRate``.
    **lif_args
        Arguments of ``nengo.LIFRate``.
    """

    sigma = NumberParam("sigma", low=0, low_open=True)

    def __init__(self, sigma: float = 1.0, **lif_args: Any) -> None:
        super().__init__(**lif_args)
        self.sigma = sigma

    @property
    def _argreprs(self) -> list[str]:
        shown = [] if self.sigma == 1 else [f"sigma={self.sigma!r}"]
        plain = nengo.LIFRate(
            self.tau_rc, self.tau_ref, self.amplitude, self.initial_state
        )
        return shown + plain._argreprs

    def rates(self, x: Any, gain: Any, bias: Any) -> np.ndarray:
        """The output for the represented values ``x``."""
        return self._rate(self.current(x, gain, bias))

    def step(self, dt: float, J: np.ndarray, output: np.ndarray) -> None:
        """Write the rates for the current ``J`` into ``output``."""
        output[...] = self._rate(J)

    def _rate(self, J: np.ndarray) -> np.ndarray:
        x = (J - 1) / self.sigma
        # Far below threshold z underflows, but ln(z / sigma) is then just x.
        log_softplus = np.where(x < -35, x, np.log(np.logaddexp(0, np.maximum(x, -35))))
        log_z = log_softplus + np.log(self.sigma)
        return self.amplitude / (self.tau_ref + self.tau_rc * np.logaddexp(0, -log_z))


def _leak(J: np.ndarray, negative_slope: float) -> np.ndarray:
    return np.where(J < 0, negative_slope * J, J)


class LeakyReLU(nengo.RectifiedLinear):
    """
    A rectifier that lets part of a negative current through.

    The output is ``amplitude * J`` for ``J >= 0``, and ``negative_slope`` times that
    otherwise. Other keywords are those of ``nengo.RectifiedLinear``.
    """

    negative = True
    negative_slope = NumberParam("negative_slope")

    def __init__(
        self, negative_slope: float = 0.3, amplitude: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(amplitude=amplitude, **kwargs)
        self.negative_slope = negative_slope

    def step(self, dt: float, J: np.ndarray, output: np.ndarray) -> None:
        """Write the rates for the current ``J`` into ``output``."""
        output[...] = self.amplitude * _leak(J, self.negative_slope)


class SpikingLeakyReLU(nengo.SpikingRectifiedLinear):
    """
    Spikes whose average is ``LeakyReLU``: they may be negative, and several to a step.

    The voltage integrates the leaky rate, and its whole part, rounded toward zero,
    leaves as spikes. Other keywords are those of ``nengo.SpikingRectifiedLinear``.
    """

    negative = True
    negative_slope = NumberParam("negative_slope")

    def __init__(
        self, negative_slope: float = 0.3, amplitude: float = 1, **kwargs: Any
    ) -> None:
        super().__init__(amplitude=amplitude, **kwargs)
        self.negative_slope = negative_slope

    def rates(self, x: Any, gain: Any, bias: Any) -> np.ndarray:
        """The average output for the represented values ``x``."""
        return self.amplitude * _leak(self.current(x, gain, bias), self.negative_slope)

    def step(
        self, dt: float, J: np.ndarray, output: np.ndarray, voltage: np.ndarray
    ) -> None:
        """Advance ``voltage`` by one step, and write the spikes into ``output``."""
        voltage += _leak(J, self.negative_slope) * dt
        spikes = np.trunc(voltage)
        voltage -= spikes
        output[...] = (self.amplitude / dt) * spikes
