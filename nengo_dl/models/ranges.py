"""
The constants of a neuron type, and the values that each may take.

Training moves a ``raw`` number that may be anything, and from which a valid value
follows. With one bound it is the logarithm of the distance from it, so an optimizer's
steps are relative ones, whatever the unit.
"""

import math
import numbers
from dataclasses import dataclass

import numpy as np
from nengo.neurons import NeuronType
from nengo.params import IntParam

from nengo_dl import expr
from nengo_dl._support.frozen_objects import attributes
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


def _is_real(x: object) -> bool:
    if isinstance(x, np.ndarray):
        return x.ndim <= 1 and x.dtype.kind == "f"
    return isinstance(x, numbers.Real) and not isinstance(x, bool)


def ranges(model: NeuronModel | None, neuron_type: NeuronType) -> dict[str, Range]:
    """
    Each constant of a type, with the range that its Nengo parameter declares.

    With no ``model``, the constants are the public attributes that hold numbers.
    """
    found = {THRESHOLD: POSITIVE} if model and model.tunable else {}
    if model is None:
        held = attributes(neuron_type).items()
        names = [name for name, x in held if _is_real(x) and not name.startswith("_")]
        taus = [name for name in names if name.startswith("tau")]
    else:
        names, taus = list(model.attributes), list(model.time_constants.values())
    for name in names:
        declared = getattr(type(neuron_type), name, None)
        if isinstance(declared, IntParam):
            continue
        low, high = (getattr(declared, end, None) for end in ("low", "high"))
        if low is None:
            low = 0 if name in taus else -math.inf
        found[name] = Range(low, math.inf if high is None else high)
    return found


def has_added_threshold(model: NeuronModel | None) -> bool:
    """Whether `THRESHOLD` is a constant of the type, but not of its equations."""
    return model is not None and model.tunable and THRESHOLD not in model.attributes
