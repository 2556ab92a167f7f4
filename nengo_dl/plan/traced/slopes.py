"""Gradients for the spikes of users' neurons, as ``models.spikes`` gives Nengo's."""

from collections.abc import Collection
from functools import lru_cache

import numpy as np

from nengo_dl.expr import Expr, Formula, clip, passes, real, stop_gradient
from nengo_dl.expr.tracing import values
from nengo_dl.expr.tracing.elementary import WHERE, WIDEN, Elementary
from nengo_dl.expr.tracing.paths import Results
from nengo_dl.expr.tracing.values import FLAG, FLOAT, Given, Mapped, Value
from nengo_dl.models import Dynamics
from nengo_dl.models.spikes import slope_at, with_slope
from nengo_dl.plan.traced.code import INPUT, OUTPUT


def _first(x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return x


_SPIKE = Elementary("spike", _first, lambda y, x: with_slope(real(y), slope_at(x), x))
_RESET = Elementary(
    "reset", _first, lambda y, v, x: with_slope(y, 1 - clip(slope_at(x), 0, 1), v)
)
_ALONG = Elementary("along", _first, lambda y, x: with_slope(y, 1, x))
_SIDES = {np.greater: 1, np.greater_equal: 1, np.less: -1, np.less_equal: -1}


def _moved_by(order: list[Value], names: Collection[str]) -> set[Value]:
    """The values that have a slope with respect to these arrays."""
    found: set[Value] = set()
    for value in order:
        flat = value.dtype == FLAG or (
            isinstance(value, Mapped) and not value.function.smooth
        )
        if (
            value.name in names
            if isinstance(value, Given)
            else found.intersection(value.args)
        ):
            found.update(() if flat else (value,))
    return found


class _Surrogate:
    def __init__(self, results: Results) -> None:
        order, names = values.ordered(results.values()), {INPUT}
        while True:
            self.charged = _moved_by(order, names)
            more = {name for name, x in results.items() if x in self.charged} - names
            if not more:
                break
            names |= more
        self.spikes = set(
            values.ordered([results[OUTPUT]], stop=self.charged.__contains__)
        )

    def excess(self, flag: Value) -> Value | None:
        """By how much a comparison of the voltage holds."""
        if not (
            values.is_ufunc(flag, *_SIDES) and self.charged.intersection(flag.args)
        ):
            return None
        sides = flag.args[:: _SIDES[flag.function.numpy]]  # type: ignore[attr-defined, index]
        return values.ufunc(np.subtract, *sides)

    def soft(self, flag: Value) -> Value:
        """A flag as a number with a slope."""
        if (excess := self.excess(flag)) is not None:
            return values.mapped(_SPIKE, FLOAT, flag, excess)
        if not values.is_ufunc(flag, np.logical_and, np.logical_or, np.logical_not):
            return values.cast(flag, FLOAT)
        a, *b = map(self.soft, flag.args)
        if not b:
            return values.ufunc(np.subtract, values.literal(1.0), a)
        both = values.ufunc(np.multiply, a, *b)
        if values.is_ufunc(flag, np.logical_and):
            return both
        return values.ufunc(np.subtract, values.ufunc(np.add, a, *b), both)

    def rule(self, old: Value, new: Value) -> Value:
        """``new``, which stands for ``old``, with a slope if it is a spike or reset."""
        if not isinstance(old, Mapped) or old.dtype == FLAG:
            return new
        flag, *choices = old.args
        spike = old in self.spikes and old not in self.charged
        if spike and not old.function.smooth and flag in self.charged:
            return values.mapped(_ALONG, old.dtype, new, new.args[0])
        if old.function is WIDEN and flag.dtype == FLAG and self.is_firing(flag):
            return values.mapped(_ALONG, old.dtype, new, self.soft(flag))
        if spike and values.is_where(old):
            height = values.ufunc(np.subtract, *new.args[1:])
            sloped = values.ufunc(np.multiply, height, self.soft(flag))
            sloped = values.ufunc(np.add, new.args[2], sloped)
            return values.mapped(_ALONG, old.dtype, new, sloped)
        if values.is_where(old) and self.is_firing(flag):
            return self.reset(old, new)
        return new

    def is_firing(self, flag: Value) -> bool:
        """Whether a flag says that the neurons fire, or that they do not."""
        negated = values.is_ufunc(flag, np.logical_not)
        return (flag.args[0] if negated else flag) in self.spikes

    def reset(self, old: Value, new: Value) -> Value:
        """A choice between a voltage and its reset, which takes the spike's slope."""
        flag, kept = old.args[0], 2
        if values.is_ufunc(flag, np.logical_not):
            flag, kept = flag.args[0], 1
        parts = flag.args if values.is_ufunc(flag, np.logical_and) else (flag,)
        for part in parts:
            sums = (x for x in part.args if values.is_ufunc(x, np.add, np.subtract))
            compared = {*part.args, *(x.args[0] for x in sums)}
            if old.args[kept] in compared and (excess := self.excess(part)) is not None:
                sloped = values.mapped(_RESET, old.dtype, new, new.args[kept], excess)
                for gate in (other for other in parts if other is not part):
                    sloped = values.mapped(WHERE, old.dtype, gate, sloped, new)
                return sloped
        return new


def with_surrogates(results: Results) -> Results:
    """A neuron type's step, with slopes if its output would otherwise have none."""
    if OUTPUT not in results:
        return results
    surrogate = _Surrogate(results)
    if results[OUTPUT] in surrogate.charged:
        return results
    new: dict[Value, Value] = {}
    for old in values.ordered(results.values()):
        new[old] = surrogate.rule(old, values.rebuilt(old, [new[x] for x in old.args]))
    return {name: new[x] for name, x in results.items()}


def _always(x: Expr) -> Expr:
    if x.op != "with_slope":
        return x
    value, slope, along = x.args
    return stop_gradient(value) + stop_gradient(slope) * (along - stop_gradient(along))


@lru_cache(maxsize=1024)
def dynamics(name: str, step: Formula, rate: Formula | None = None) -> Dynamics:
    """With no rate to stand in for its spikes, a step trains on them in any case."""
    if not any(node.op == "with_slope" for node in step.nodes):
        return Dynamics(name, step)
    return Dynamics(name, step, rate or passes.rewrite(step, _always), spiking=True)
