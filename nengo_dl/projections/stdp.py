"""Spike-timing-dependent plasticity."""

import math
import numbers

from nengo.exceptions import ValidationError
from nengo.learning_rules import LearningRuleType
from nengo.params import NumberParam

from nengo_dl._support.checks import not_negative
from nengo_dl._support.messages import brief


class STDP(LearningRuleType):
    """
    The additive all-to-all pair rule, for the ``plasticity`` of a `Projection`.

    For each pair of a spike's arrival at a synapse and a spike of its target,
    ``s = t_post - t_arrival`` seconds apart, the weight changes by
    ``a_plus * exp(-s / tau_plus)`` if ``s >= 0``, and otherwise by
    ``-a_minus * exp(s / tau_minus)``: Song, Miller and Abbott 2000. The change is made
    at the later of the two, and the weight is then clipped. A spike is delivered with
    the weight that it finds on arrival.

    Parameters
    ----------
    tau_plus, tau_minus
        The time constants of potentiation and depression, in seconds.
    a_plus, a_minus
        Their amplitudes, in the units of the weights. Neither is negative.
    w_min, w_max
        The bounds of the weights. They may be infinite.
    """

    modifies = "weights"

    tau_plus = NumberParam("tau_plus", low=0, low_open=True, readonly=True)
    tau_minus = NumberParam("tau_minus", low=0, low_open=True, readonly=True)
    a_plus = NumberParam("a_plus", readonly=True)
    a_minus = NumberParam("a_minus", readonly=True)
    w_min = NumberParam("w_min", readonly=True)
    w_max = NumberParam("w_max", readonly=True)

    def __init__(
        self,
        tau_plus: float,
        tau_minus: float,
        a_plus: float,
        a_minus: float,
        w_min: float,
        w_max: float,
    ) -> None:
        super().__init__(size_in=1)
        self.tau_plus = not_negative(tau_plus, "STDP.tau_plus")
        self.tau_minus = not_negative(tau_minus, "STDP.tau_minus")
        self.a_plus = not_negative(a_plus, "STDP.a_plus")
        self.a_minus = not_negative(a_minus, "STDP.a_minus")
        bounds = [
            x if isinstance(x, numbers.Real) else math.nan for x in (w_min, w_max)
        ]
        if not bounds[0] < bounds[1]:
            raise ValidationError(
                f"expected numbers with w_min < w_max, got {brief(w_min)} and "
                f"{brief(w_max)}. For no bound, give -np.inf or np.inf.",
                attr="STDP.w_max",
            )
        self.w_min, self.w_max = map(float, bounds)
