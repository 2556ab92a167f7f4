"""Neuron types that NIR expresses exactly. They also run in ``nengo.Simulator``."""

from collections.abc import Mapping

import numpy as np
from nengo.dists import Choice, Distribution
from nengo.exceptions import ValidationError
from nengo.params import NdarrayParam, NumberParam
from numpy.typing import ArrayLike

from nengo_dl.expr import Formula
from nengo_dl.expr.numpy import evaluate
from nengo_dl.models import Defined, nir
from nengo_dl.models.definition import Constants

__all__ = ["NirIF", "NirLIF"]

InitialState = Mapping[str, ArrayLike | Distribution] | None


class _WholeSteps(Defined):
    """Starts at 0, fires at ``v > 1``, at most once a step, and resets to 0."""

    state = {"voltage": Choice([0])}
    negative = False
    spiking = True

    amplitude = NumberParam("amplitude", low=0, low_open=True)
    dt = NumberParam("dt", low=0, low_open=True)

    def __init__(
        self, amplitude: float, dt: float, initial_state: InitialState
    ) -> None:
        super().__init__(initial_state)
        self.amplitude = amplitude
        self.dt = dt

    def _period(self, J: np.ndarray) -> np.ndarray:
        """The seconds from reset to threshold, before rounding; infinite if silent."""
        raise NotImplementedError

    def _current(self, period: ArrayLike) -> np.ndarray:
        """The inverse of ``_period``."""
        raise NotImplementedError

    def gain_bias(
        self, max_rates: ArrayLike, intercepts: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gains and biases for these tuning curves, to within one step's period."""
        max_rates = np.array(max_rates, dtype=float, ndmin=1)
        intercepts = np.array(intercepts, dtype=float, ndmin=1)
        if np.any(max_rates > 1 / self.dt):
            raise ValidationError(
                f"expected at most one spike a step, {1 / self.dt:g} Hz, got "
                f"{max_rates.max():g}. Lower them, or use a smaller dt.",
                attr="max_rates",
                obj=self,
            )
        threshold = self._current(np.inf)
        top = self._current(1 / max_rates - self.dt / 2)
        gain = (top - threshold) / (1 - intercepts)
        return gain, threshold - gain * intercepts

    def max_rates_intercepts(
        self, gain: np.ndarray, bias: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of ``gain_bias``."""
        with np.errstate(divide="ignore", invalid="ignore"):
            intercepts = (self._current(np.inf) - bias) / gain
        return 1 / (self._period(gain + bias) + self.dt / 2), intercepts


class NirIF(_WholeSteps, model=nir.IF):
    """
    NIR's neuron without a leak: ``v' = J``, with a spike and ``v = 0`` at ``v > 1``.

    Unlike ``nengo.SpikingRectifiedLinear``, it loses the overshoot, fires at most once
    a step, and lets the voltage go negative. The arguments are those of ``NirLIF``.
    """

    def __init__(
        self,
        amplitude: float = 1,
        dt: float = 0.001,
        initial_state: InitialState = None,
    ) -> None:
        super().__init__(amplitude, dt, initial_state)

    def _period(self, J: np.ndarray) -> np.ndarray:
        return np.divide(1.0, J, out=np.full(J.shape, np.inf), where=J > 0)

    def _current(self, period: ArrayLike) -> np.ndarray:
        return 1 / np.asarray(period)


class NirLIF(_WholeSteps, model=nir.LIF):
    """
    NIR's leaky neuron: ``tau_rc v' = J - v``, with a spike and ``v = 0`` at ``v > 1``.

    It takes Euler steps, as the simulators that read NIR do. Unlike ``nengo.LIF``, it
    has no refractory period, no lowest voltage and no spike times within a step.

    Parameters
    ----------
    tau_rc
        The membrane time constant, at least ``dt``: one number, or one per neuron.
    amplitude
        The area of a spike.
    dt
        The simulator's step, on which the rates and so the decoders depend.
    initial_state
        As in ``nengo.LIF``. The voltage starts at 0 by default, as NIR assumes.
    """

    tau_rc = NdarrayParam("tau_rc", shape=("...",), dtype=np.float64)

    def __init__(
        self,
        tau_rc: ArrayLike = 0.02,
        amplitude: float = 1,
        dt: float = 0.001,
        initial_state: InitialState = None,
    ) -> None:
        super().__init__(amplitude, dt, initial_state)
        self.tau_rc = tau_rc
        if self.tau_rc.ndim > 1 or not np.all(self.tau_rc >= dt * (1 - 1e-6)):
            raise ValidationError(
                f"expected a number, or one per neuron, of at least dt={dt}, got "
                f"{self.tau_rc}. Below it an Euler step overshoots: use a smaller dt.",
                attr="tau_rc",
                obj=self,
            )

    def __repr__(self) -> str:
        with np.printoptions(threshold=4, edgeitems=2):
            shown = f"tau_rc={self.tau_rc}, amplitude={self.amplitude}"
        return f"{type(self).__name__}({shown})"

    @property
    def _tau(self) -> np.ndarray:
        formula = Formula({"tau": nir.effective_tau(Constants())})
        return evaluate(formula, nir.LIF.constants(self, self.dt))["tau"]

    def _period(self, J: np.ndarray) -> np.ndarray:
        inverse = np.divide(1.0, J - 1, out=np.full(J.shape, np.inf), where=J > 1)
        return self._tau * np.log1p(inverse)

    def _current(self, period: ArrayLike) -> np.ndarray:
        return -1 / np.expm1(-np.asarray(period) / self._tau)
