"""
Passes that turn ``exp``, ``log`` and their kin into arithmetic.

A CPU's library takes one number at a time, and so makes a LIF neuron 60 times slower
than a series on whole vectors does. Each series is exact to the precision at hand.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from nengo_dl.expr.nodes import (
    Expr,
    Formula,
    apply,
    clip,
    floor,
    minimum,
    number,
    where,
)
from nengo_dl.expr.numpy import evaluate
from nengo_dl.expr.passes import rewrite

# A longer series than this is no faster than the general function.
_MOST_TERMS = 14
# At a higher chance, so many vectors have a flag set that a branch is mispredicted.
_SELDOM = 0.01
_TERMS: dict[str, Callable[[int], float]] = {
    "expm1": lambda k: 1 / math.factorial(k),
    "log1p": lambda k: (-1) ** (k + 1) / k,
}
# Each in parts, of which all but the last are short enough for exact multiples.
_LN2 = 0.693359375, -2.1219444005469058277e-4
_PI = 3.140625, 9.67502593994140625e-4, 1.509957990978376432e-7


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = number(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _taylor(op: str, x: Expr, count: int) -> Expr:
    return x * _polynomial(x, [_TERMS[op](k) for k in range(1, count + 1)])


def shortened(
    formula: Formula, constants: Mapping[str, ArrayLike], dtype: str, branching: bool
) -> Formula:
    """
    The formula with a few terms for each ``expm1`` or ``log1p`` of a small argument.

    The result holds for these ``constants`` alone. A limit that needs others is of no
    use, and nor is one that only mostly holds, unless the target is ``branching``. That
    also skips the side of a ``where`` that has little chance.
    """
    constants = {
        name: constants[name] for name in formula.constants if name in constants
    }
    if any(np.ndim(value) for value in constants.values()):
        return _shortened(formula, constants, dtype, branching)
    numbers = tuple((name, np.asarray(x).item()) for name, x in constants.items())
    return _shortened_once(formula, numbers, dtype, branching)


@lru_cache(maxsize=256)
def _shortened_once(
    formula: Formula,
    numbers: tuple[tuple[str, float], ...],
    dtype: str,
    branching: bool,
) -> Formula:
    """The cases of a sweep mostly have the same neurons."""
    return _shortened(formula, dict(numbers), dtype, branching)


def _shortened(
    formula: Formula, constants: Mapping[str, ArrayLike], dtype: str, branching: bool
) -> Formula:
    def highest(x: Expr) -> float:
        formula = Formula({"": x})
        known = constants.keys() >= set(formula.constants)
        return float(np.max(evaluate(formula, constants)[""])) if known else math.inf

    def rule(node: Expr) -> Expr:
        if branching and node.op == "where" and node.args[0].op == "by_chance":
            seldom = highest(node.args[0].args[1]) <= _SELDOM
            return apply("rarely", *node.args) if seldom else node
        kinds = ("within", "mostly_within") if branching else ("within",)
        if node.op not in _TERMS or node.args[0].op not in kinds:
            return node
        x, bound = node.args[0].args[0], highest(node.args[0].args[1])
        for count in range(1, _MOST_TERMS + 1):
            error = np.finfo(dtype).eps / abs(_TERMS[node.op](count + 1))
            if 0 <= bound < (reach := min(float(error) ** (1 / count), 0.5)):
                short = _taylor(node.op, x, count)
                if node.args[0].op == "within":
                    return short
                return apply("rarely", abs(x) > reach, apply(node.op, x), short)
        return node

    return rewrite(formula, rule)


class _Functions:
    """Each method is the operation of its name, for every argument."""

    def __init__(self, dtype: str) -> None:
        self._single, self._limits = dtype == "float32", np.finfo(dtype)

    def _reduced_exp(self, x: Expr) -> tuple[Expr, Expr, Expr]:
        """``a``, ``b`` and ``e``, where ``exp(x) = a (1 + e) b``."""
        top = int(self._limits.maxexp)
        x = clip(x, -1.1 * top * math.log(2), (top + 1) * math.log(2))
        n = apply("rint", x * (1 / math.log(2)))
        e = _taylor("expm1", x - n * _LN2[0] - n * _LN2[1], 7 if self._single else 13)
        # Two factors, since 2 ** n itself may lie outside the normal numbers.
        half = floor(n * 0.5)
        return apply("two_to", half), apply("two_to", n - half), e

    def exp(self, x: Expr) -> Expr:
        a, b, e = self._reduced_exp(x)
        return (a + a * e) * b

    def expm1(self, x: Expr) -> Expr:
        a, b, e = self._reduced_exp(x)
        return where(x > 40, (a + a * e) * b, (a * b - 1) + a * b * e)

    def _log(self, x: Expr, offset: int) -> Expr:
        """``ln(offset + x)``."""
        u, top = offset + x, int(self._limits.maxexp)
        n = minimum(apply("exponent_of", u * math.sqrt(2)), top - 2)
        scale = apply("two_to", -n)
        # u = 2 ** n (1 + f), and with an offset f = x where that is small.
        f = x * scale + (offset * scale - 1)
        s = f / (2 + f)
        odd = [2 / k for k in range(1, 10 if self._single else 22, 2)]
        result = n * math.log(2) + s * _polynomial(s * s, odd)
        edge = where(u >= 0, -math.inf, math.nan)
        result = where(u >= float(self._limits.tiny), result, edge)
        return apply("rarely", u >= 2.0 ** (top - 2), apply("log", u), result)

    def log(self, x: Expr) -> Expr:
        return self._log(x, 0)

    def log1p(self, x: Expr) -> Expr:
        return self._log(x, 1)

    def tanh(self, x: Expr) -> Expr:
        e = self.expm1(2 * minimum(x, 20))
        return e / (e + 2)

    def sigmoid(self, x: Expr) -> Expr:
        return 1 / (1 + self.exp(-x))

    def _wave(self, op: str, x: Expr, lead: float) -> Expr:
        """``sin(x + lead * pi)``."""
        n = apply("rint", x * (1 / math.pi) + lead)
        r = x
        for part in _PI:
            r -= (n - lead) * part
        powers = range(1, 14 if self._single else 24, 2)
        y = r * _polynomial(
            r * r, [(-1) ** (k // 2) / math.factorial(k) for k in powers]
        )
        y = where(n * 0.5 > floor(n * 0.5), -y, y)
        return apply("rarely", abs(x) > (1e4 if self._single else 1e6), apply(op, x), y)

    def sin(self, x: Expr) -> Expr:
        return self._wave("sin", x, 0)

    def cos(self, x: Expr) -> Expr:
        return self._wave("cos", x, 0.5)


@lru_cache(maxsize=1024)
def as_arithmetic(formula: Formula, dtype: str) -> Formula:
    """The formula with series for the common functions, but for extreme values."""
    functions = _Functions(dtype)

    def rule(x: Expr) -> Expr:
        return getattr(functions, x.op)(*x.args) if hasattr(functions, x.op) else x

    return rewrite(formula, rule)
