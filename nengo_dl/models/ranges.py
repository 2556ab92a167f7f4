"""
The constants of a neuron type, and the values that each may take.

Training moves a ``raw`` number that may be anything, and from which a valid value
follows. With one bound it is the logarithm of the distance from it, so an optimizer's
steps are relative ones, whatever the unit.
"""

import math
from dataclasses import dataclass

import numpy as np
from nengo.neurons import NeuronType

from nengo_dl import expr
from nengo_dl.expr import Expr
from nengo_dl.models.definition import NeuronModel

#: A constant that the leaky types have without saying so: the current is divided by it.
THRESHOLD = "threshold"


@dataclass(frozen=True)
class Range:
    """The numbers between two bounds."""

    low: float = -math.inf
    high: float = math.inf

    def value(self, raw: Expr) -> Expr:
        """The constant."""
        if math.isfinite(self.low) and math.isfinite(self.high):
            return self.low + (self.high - self.low) * expr.apply("sigmoid", raw)
        if math.isfinite(self.low):
            return self.low + expr.exp(raw) if self.low else expr.exp(raw)
        return self.high - expr.exp(raw) if math.isfinite(self.high) else raw

    def raw(self, value: np.ndarray) -> np.ndarray:
        """The inverse of `value`, which is infinite at a bound."""
        with np.errstate(divide="ignore"):
            above, below = np.log(value - self.low), np.log(self.high - value)
        if math.isfinite(self.low):
            return above - below if math.isfinite(self.high) else above
        return below if math.isfinite(self.high) else value


POSITIVE = Range(low=0)


def ranges(model: NeuronModel, neuron_type: NeuronType) -> dict[str, Range]:
    """Each constant of a type, with the range that its Nengo parameter declares."""
    found = {THRESHOLD: POSITIVE} if model.tunable else {}
    for name in model.attributes:
        declared = getattr(type(neuron_type), name)
        low, high = (getattr(declared, end, None) for end in ("low", "high"))
        if low is None:
            low = 0 if name in model.time_constants.values() else -math.inf
        found[name] = Range(low, math.inf if high is None else high)
    return found


def has_added_threshold(model: NeuronModel) -> bool:
    """Whether `THRESHOLD` is a constant of the type, but not of its equations."""
    return model.tunable and THRESHOLD not in model.attributes
