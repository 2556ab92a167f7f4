"""
Finding that a rule's change is ``sum(outer(left, right)) + decay[:, None] * W``.

It is then learned as Nengo's rules are, in one pass over the weights.
"""

from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from nengo_dl.expr.tracing import values
from nengo_dl.expr.tracing.values import FLOAT, Gathered, Literal, Mapped, Value

_MOST_TERMS = 6


@dataclass(frozen=True)
class Outer:
    """A vector for the rows and one for the columns. None there stands for ``W``."""

    left: Value
    right: Value | None


def _times(a: Value, b: Value) -> Value:
    if isinstance(a, Literal) and (a.data == 1).all():
        return b
    return (
        a
        if isinstance(b, Literal) and (b.data == 1).all()
        else values.ufunc(np.multiply, a, b)
    )


def as_outer(
    change: Value, shape: tuple[int, int], weights: Value | None
) -> tuple[list[Outer], Value | None] | None:
    """The outer products of a change and its decay, if it is no more than those."""
    one = values.literal(1.0)

    @cache
    def along(value: Value, axis: int) -> Value | None:
        """The vector that a matrix repeats, if it varies along this axis alone."""
        if isinstance(value, Mapped):
            args = [along(x, axis) for x in value.args]
            known = [x for x in args if x is not None]
            return values.rebuilt(value, known) if len(known) == len(args) else None
        if value.size == 1 or not isinstance(value, Literal | Gathered):
            return value if value.size == 1 else None
        grid = (value.data if isinstance(value, Literal) else value.index).reshape(
            shape
        )
        first = grid.take([0], 1 - axis)
        if not (grid == first).all():
            return None
        return (
            values.literal(first)
            if not value.args
            else values.gathered(value.args, first)
        )

    @cache
    def terms(value: Value) -> list[Outer] | None:
        if value is weights:
            return [Outer(one, None)]
        if (row := along(value, 0)) is not None:
            return [Outer(values.cast(row, FLOAT), one)]
        if (column := along(value, 1)) is not None:
            return [Outer(one, values.cast(column, FLOAT))]
        parts = _as_sum_of_products(value)
        found: list[Outer] = []
        for factors in parts or ():
            product = [Outer(one, one)]
            for factor in factors:
                pairs = [(a, b) for a in product for b in terms(factor) or ()]
                product = [x for a, b in pairs if (x := _product(a, b, one))]
                if not pairs or len(product) < len(pairs):
                    return None
            found += product
        return found if 0 < len(found) <= _MOST_TERMS else None

    if len(values.ordered([change])) > 200 or (found := terms(change)) is None:
        return None
    decays = [term.left for term in found if term.right is None]
    products = [
        Outer(values.spread(term.left, shape[0]), values.spread(term.right, shape[1]))
        for term in found
        if term.right is not None
    ]
    zeros = Outer(*(values.literal(np.zeros(n)) for n in shape))
    total = reduce(lambda a, b: values.ufunc(np.add, a, b), decays) if decays else None
    return products or [zeros], total and values.spread(total, shape[0])


def _product(a: Outer, b: Outer, one: Value) -> Outer | None:
    if a.right is not None and b.right is not None:
        return Outer(_times(a.left, b.left), _times(a.right, b.right))
    return Outer(_times(a.left, b.left), None) if one in (a.right, b.right) else None


def _as_sum_of_products(value: Value) -> list[tuple[Value, ...]] | None:
    minus, args = values.literal(-1.0), value.args
    if values.is_ufunc(value, np.add):
        return [args[:1], args[1:]]
    if values.is_ufunc(value, np.subtract):
        return [args[:1], (minus, args[1])]
    if values.is_ufunc(value, np.negative):
        return [(minus, *args)]
    if values.is_ufunc(value, np.multiply):
        return [args]
    if values.is_ufunc(value, np.divide):
        return [(args[0], values.ufunc(np.divide, values.literal(1.0), args[1]))]
    return None
