"""
Values that may not be finite, and keeping them out of gradients.

``expr.passes`` gives safe arguments to the lanes that one formula discards. The two
ways through an ``if`` may each take several formulas, and get theirs here.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from nengo_dl.expr.tracing import elementary, values
from nengo_dl.expr.tracing.values import FLAG, Gathered, Literal, Mapped, Value

_BOUNDED: set[object] = {np.add, np.subtract, np.multiply, np.negative, np.positive}
_BOUNDED |= {np.maximum, np.minimum, np.sin, np.cos, np.tanh, np.arctan, np.square}
_BOUNDED |= {np.absolute, np.sign, np.floor, np.ceil, np.rint, np.trunc}
_BOUNDED |= {np.where, np.asarray}

#: Single flags, each with the value that it has.
Conditions = frozenset[tuple[Value, bool]]


def _is_risky(value: Value) -> bool:
    if isinstance(value, Literal):
        return not np.isfinite(value.data).all()
    if not isinstance(value, Mapped) or value.dtype == FLAG:
        return isinstance(value, values.LookedUp)
    if values.is_ufunc(value, np.divide, np.remainder, np.floor_divide):
        return not (isinstance(value.args[1], Literal) and value.args[1].data.all())
    return value.function.numpy not in _BOUNDED


def may_be_non_finite(value: Value) -> bool:
    """Whether ordinary arguments can make a value infinite or NaN."""
    return any(map(_is_risky, values.ordered([value], stop=lambda x: x.dtype == FLAG)))


def _single(flag: Value) -> Value | None:
    """The one flag that all elements repeat."""
    if isinstance(flag, Gathered) and len(flag.args) == 1:
        flag = flag.args[0]
    return flag if flag.size == 1 else None


def _conditions(order: list[Value], roots: Sequence[Value]) -> dict[Value, Conditions]:
    """For each value, what holds whenever it is needed."""
    found: dict[Value, Conditions] = dict.fromkeys(roots, frozenset())
    for value in reversed(order):
        flag = _single(value.args[0]) if values.is_where(value) else None
        for i, arg in enumerate(value.args):
            own = found[value] | {(flag, i == 1)} if flag and i else found[value]
            found[arg] = found.get(arg, own) & own
    return found


def with_safe_ways(roots: Sequence[Value]) -> list[Value]:
    """The roots, with harmless arguments on the ways that are not taken."""
    order = values.ordered(roots)
    conditions, rank = _conditions(order, roots), {x: i for i, x in enumerate(order)}
    new: dict[Value, Value] = {}

    def guarded(arg: Value, user: Value) -> Value:
        literal = isinstance(arg, Literal)
        risky = _is_risky(arg) if literal else _is_risky(user)
        if not (risky and conditions[user] and arg.dtype.kind == "f"):
            return new[arg]
        flags = [
            new[flag] if holds else values.ufunc(np.logical_not, new[flag], dtype=FLAG)
            for flag, holds in sorted(
                conditions[user], key=lambda c: (rank[c[0]], c[1])
            )
        ]
        taken = reduce(
            lambda a, b: values.ufunc(np.logical_and, a, b, dtype=FLAG), flags
        )
        safe = values.literal(0.5)
        return values.mapped(elementary.WHERE, arg.dtype, taken, new[arg], safe)

    for value in order:
        new[value] = values.rebuilt(value, [guarded(arg, value) for arg in value.args])
    return [new[root] for root in roots]
