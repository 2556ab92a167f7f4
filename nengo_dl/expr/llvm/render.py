"""A formula's values, as vectors within a function."""

import operator
from collections.abc import Callable, Mapping

import numpy as np

from nengo_dl.expr import passes, series
from nengo_dl.expr.llvm.function import Function
from nengo_dl.expr.llvm.values import FLAG, Type, Value
from nengo_dl.expr.nodes import Expr, Formula, exp, variable

_DOUBLE = Type(True, 64)
_INTRINSICS = {"absolute": "fabs", **{n: n for n in ("floor", "trunc", "rint", "sqrt")}}
# The C library's names, where they are not NumPy's.
_IN_C = {"power": "pow", "arctan2": "atan2", "arcsin": "asin", "arccos": "acos"}


def _fields(x: Value) -> tuple[Type, int, int]:
    """The integers as wide as ``x``, its mantissa's bits, and its exponent's bias."""
    limits = np.finfo(f"float{x.type.bits}")
    return Type(False, x.type.bits, x.type.lanes), limits.nmant, limits.maxexp - 1


def _two_to(n: Value) -> Value:
    # After this sum the biased exponent is in the lowest bits.
    integers, mantissa, bias = _fields(n)
    return ((n + (2.0**mantissa + bias)).bits_as(integers) << mantissa).bits_as(n.type)


def _exponent_of(x: Value) -> Value:
    integers, mantissa, bias = _fields(x)
    return ((x.bits_as(integers) >> mantissa) - bias).to(Type(False, 32)).to(x.type)


def _remainder(a: Value, b: Value) -> Value:
    """As in Python, it has the sign of ``b``."""
    r = a % b
    return (r.differs(0) & ((r < 0) ^ (b < 0))).choose(r + b, r)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "remainder": _remainder,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "where": Value.choose,
    "two_to": _two_to,
    "exponent_of": _exponent_of,
}


def render(
    f: Function, formula: Formula, given: Mapping[str, Value], vector: Type
) -> dict[str, Value]:
    """Each result as a ``vector``, for the variables and constants in ``given``."""
    formula = series.as_arithmetic(passes.bare(formula), f"float{vector.bits}")
    renderer = _Renderer(f, given, vector, {})
    return {name: renderer.value(x) for name, x in formula.items()}


class _Renderer:
    def __init__(
        self,
        f: Function,
        given: Mapping[str, Value],
        vector: Type,
        known: dict[Expr, Value],
    ) -> None:
        self.f, self.given, self.vector, self.known = f, given, vector, known

    def value(self, root: Expr) -> Value:
        pending = [root]
        while pending:
            node = pending[-1]
            needed = node.args[::2] if node.op == "rarely" else node.args
            if waiting := [arg for arg in needed if arg not in self.known]:
                pending += reversed(waiting)
            elif pending.pop() not in self.known:
                self.known[node] = self._compute(node, [self.known[a] for a in needed])
        return self.known[root]

    def _compute(self, node: Expr, args: list[Value]) -> Value:
        f, op = self.f, node.op
        if op == "number":
            type = FLAG.times(self.vector.lanes) if node.is_flag else self.vector
            return f.value(type, node.value)
        if not args:
            return f.value(self.vector, self.given[node.name])
        if op in _FUNCTIONS:
            return _FUNCTIONS[op](*args)
        if op in _INTRINSICS:
            return args[0].intrinsic(_INTRINSICS[op])
        if op in ("maximum", "minimum"):
            return self._extreme(node, *args)
        if op == "rarely":
            return self._rarely(node.args[1], *args)
        if op == "poisson":
            return self._poisson(*args)
        return self._each_lane(lambda *x: f.call(_IN_C.get(op, op), _DOUBLE, *x), args)

    def _extreme(self, node: Expr, a: Value, b: Value) -> Value:
        """A NaN in either is kept, which is free for the one that is not a limit."""
        fixed = [
            x.op in ("number", "constant") and x.value == x.value for x in node.args
        ]
        a, b = (b, a) if fixed[0] else (a, b)
        beyond = b > a if node.op == "maximum" else b < a
        return (beyond if any(fixed) else beyond | b.differs(b)).choose(b, a)

    def _rarely(self, seldom: Expr, flags: Value, usual: Value) -> Value:
        result = self.f.cell(usual)
        with self.f.when(flags.any(), rare=True):
            aside = _Renderer(self.f, self.given, self.vector, dict(self.known))
            result.value = flags.choose(aside.value(seldom), usual)
        return result.value

    def _each_lane(self, function: Callable[..., Value], args: list[Value]) -> Value:
        """A function of doubles, applied to one lane after another."""
        result = self.f.cell(args[0])
        for i in self.f.range(0, self.vector.lanes):
            y = function(*(x.lane(i).to(_DOUBLE) for x in args))
            result.value = result.value.with_lane(i, y.to(self.vector))
        return result.value

    def _poisson(self, mean: Value, u: Value) -> Value:
        """Small counts are found for all lanes at once."""
        f, formula = self.f, Formula({"": exp(-variable("mean"))})
        p = below = render(f, formula, {"mean": mean}, self.vector)[""]
        count = f.value(self.vector, 0)
        for k in range(1, 6):
            count = (below < u).choose(count + 1, count)
            p *= mean * (1 / k)
            below += p
        result, large = f.cell(count), ~(below >= u)
        with f.when(large.any(), rare=True):
            counts = self._each_lane(self._quantile, [large.choose(mean, 1), u])
            result.value = large.choose(counts, count)
        return result.value

    def _quantile(self, mean: Value, u: Value) -> Value:
        """Sums the distribution from where it starts to matter, until it reaches u."""
        f, low = self.f, (mean - 8 * mean.intrinsic("sqrt")).intrinsic("floor")
        n = f.cell((low < 0).choose(0, low))
        log_p = n.value * f.call("log", _DOUBLE, mean) - mean
        p = f.cell(
            f.call("exp", _DOUBLE, log_p - f.call("lgamma", _DOUBLE, n.value + 1))
        )
        below = f.cell(p.value)
        # Far beyond any real count, adding 1 would change nothing.
        with f.as_long_as(lambda: (below.value < u) & (p.value > 0) & (mean < 1e12)):
            n.value += 1
            p.value *= mean / n.value
            below.value += p.value
        return n.value
