"""NumPy's elementwise functions, each with its expression."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import scipy.special

from nengo_dl.expr.nodes import (
    OPERATIONS,
    Expr,
    apply,
    ceil,
    clip,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    real,
    where,
)


@dataclass(frozen=True, eq=False)
class Elementary:
    """
    An elementwise function, in NumPy and as an expression.

    One with no ``build`` can only be applied to what depends on time alone. One that
    is not ``smooth`` has a slope of zero wherever it has one.
    """

    name: str
    numpy: Callable[..., np.ndarray]
    build: Callable[..., Expr] | None
    smooth: bool = True


def _equal(a: Expr, b: Expr | float) -> Expr:
    return apply("equal", a, b)


def _sign(x: Expr) -> Expr:
    return where(x > 0, 1, where(x < 0, -1, 0 * x))


def _signed(size: Expr, x: Expr) -> Expr:
    return where(x < 0, -size, size)


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    # Unlike max and abs, this has the right slope where the two are equal.
    return where(a > b, a, b) + log1p(exp(where(a > b, b - a, a - b)))


def _arcsinh(x: Expr) -> Expr:
    return log1p(x + x * x / (1 + apply("sqrt", 1 + x * x)))


def _is_nan(x: Expr) -> Expr:
    return apply("not_equal", x, x)


def _as_flag(x: Expr) -> Expr:
    return apply("not_equal", x, 0)


_BUILDERS: dict[np.ufunc, Callable[..., Expr]] = {
    **{
        operation.function: partial(apply, name)
        for name, operation in OPERATIONS.items()
        if getattr(np, name, None) is operation.function and name != "where"
    },
    scipy.special.expit: partial(apply, "sigmoid"),
    scipy.special.erf: partial(apply, "erf"),
    scipy.special.logit: lambda x: log(x) - log1p(-x),
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.logical_xor: lambda a, b: apply("not_equal", _as_flag(a), _as_flag(b)),
    np.isnan: _is_nan,
    np.isinf: lambda x: _equal(abs(x), math.inf),
    np.isfinite: lambda x: abs(x) < math.inf,
    np.fabs: abs,
    np.positive: real,
    np.conjugate: real,
    np.square: lambda x: x * x,
    np.cbrt: lambda x: _signed(abs(x) ** (1 / 3), x),
    np.float_power: operator.pow,
    np.floor_divide: lambda a, b: apply("rint", (a - apply("remainder", a, b)) / b),
    np.fmod: lambda a, b: _signed(apply("remainder", abs(a), abs(b)), a),
    np.ceil: ceil,
    np.sign: _sign,
    np.heaviside: lambda x, middle: where(_equal(x, 0), middle, maximum(_sign(x), 0)),
    np.copysign: lambda a, b: where((b < 0) | (1 / b < 0), -abs(a), abs(a)),
    np.fmax: lambda a, b: where(_is_nan(a), b, where(_is_nan(b), a, maximum(a, b))),
    np.fmin: lambda a, b: where(_is_nan(a), b, where(_is_nan(b), a, minimum(a, b))),
    np.exp2: lambda x: 2**x,
    np.log2: lambda x: log(x) / math.log(2),
    np.log10: lambda x: log(x) / math.log(10),
    np.logaddexp: _log_add_exp,
    np.sinh: lambda x: (expm1(x) - expm1(-x)) / 2,
    np.cosh: lambda x: (exp(x) + exp(-x)) / 2,
    np.arctan: lambda x: apply("arctan2", x, 1),
    np.arctanh: lambda x: (log1p(x) - log1p(-x)) / 2,
    np.arcsinh: lambda x: _signed(_arcsinh(where(x < 0, -x, x)), x),
    np.hypot: lambda a, b: apply("sqrt", a * a + b * b),
    **dict.fromkeys((np.deg2rad, np.radians), lambda x: x * (math.pi / 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), lambda x: x * (180 / math.pi)),
}
_STEPPED = (
    np.floor,
    np.ceil,
    np.trunc,
    np.rint,
    np.sign,
    np.heaviside,
    np.floor_divide,
)

#: What arithmetic means when its result is a flag.
ON_FLAGS: dict[np.ufunc, np.ufunc] = {
    **dict.fromkeys((np.add, np.maximum, np.fmax, np.bitwise_or), np.logical_or),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin, np.bitwise_and), np.logical_and),
    np.bitwise_xor: np.logical_xor,
    np.invert: np.logical_not,
}

WHERE = Elementary("where", np.where, where)
#: A change of dtype that keeps the value, to a flag, and to a whole number.
WIDEN = Elementary("astype", np.asarray, real)
TO_FLAG = Elementary("astype", np.asarray, _as_flag, smooth=False)
TO_WHOLE = Elementary("astype", np.trunc, partial(apply, "trunc"), smooth=False)


@cache
def of_ufunc(ufunc: np.ufunc) -> Elementary:
    """The function that a ufunc with one result is."""
    if ufunc.__name__ == "clip":  # It has no public name, but Nengo hands it out.
        return Elementary("clip", ufunc, clip)
    return Elementary(
        ufunc.__name__, ufunc, _BUILDERS.get(ufunc), ufunc not in _STEPPED
    )


@cache
def fixed_power(exponent: float) -> Elementary:
    """``x ** exponent``, for the few exponents that need no logarithm."""
    build = partial(apply, "sqrt") if exponent == 0.5 else lambda x: x**exponent
    return Elementary("power", lambda x: x**exponent, build)
