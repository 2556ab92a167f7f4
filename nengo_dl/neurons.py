"""Neuron types that suit deep learning. All of them also run in ``nengo.Simulator``."""

from typing import Any

import nengo
from nengo.params import NumberParam

from nengo_dl.models import Defined, lif, rectified

__all__ = ["LeakyReLU", "SoftLIFRate", "SpikingLeakyReLU"]


class SoftLIFRate(Defined, nengo.LIFRate, model=lif.SOFT_LIF_RATE):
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

    def __repr__(self) -> str:
        plain = nengo.LIFRate(
            self.tau_rc, self.tau_ref, self.amplitude, self.initial_state
        )
        sigma = "" if self.sigma == 1 else f"sigma={self.sigma!r}"
        shown = filter(None, [sigma, repr(plain).removeprefix("LIFRate(")[:-1]])
        return f"{type(self).__name__}({', '.join(shown)})"


class LeakyReLU(Defined, nengo.RectifiedLinear, model=rectified.LEAKY_RELU):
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

    rates = nengo.RectifiedLinear.rates  # which follows a subclass's step


class SpikingLeakyReLU(
    Defined, nengo.SpikingRectifiedLinear, model=rectified.SPIKING_LEAKY_RELU
):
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
