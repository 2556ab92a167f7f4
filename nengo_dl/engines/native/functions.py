"""``exp`` and ``log`` of vectors, by series that are exact to the precision at hand."""

import math

from nengo_dl.engines.native.compiling import Pointer, Vector, helper
from nengo_dl.engines.native.pointers import filled, lanes
from nengo_dl.engines.native.vectors import exponent_of, floor, maximum, minimum, two_to

# ln 2 in two parts, of which the first times any exponent is exact in single precision.
_LN2, _LN2_HIGH = math.log(2), 0.693359375
_LN2_LOW = -2.1219444005469058277e-4
_INVERSE_FACTORIALS = tuple(1 / math.factorial(k) for k in range(14))


@helper
def _single(m: Pointer) -> bool:
    return lanes(m) == 16


@helper
def _reduced_exp(x: Vector, m: Pointer) -> tuple[Vector, Vector]:
    """``2 ** n`` and ``expm1(r)``, where ``x = n ln 2 + r`` and ``r`` is small."""
    limit = 87.0 if _single(m) else 708.0
    x = minimum(maximum(x, -limit), limit)
    n = floor(x * (1 / _LN2) + 0.5)
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = filled(m, 0)
    for k in range(7 if _single(m) else 13, 0, -1):
        series = (series + _INVERSE_FACTORIALS[k]) * r
    return two_to(n), series


@helper
def exp(x: Vector, m: Pointer) -> Vector:
    """``e ** x``, which stops at the largest and smallest normal numbers."""
    scale, series = _reduced_exp(x, m)
    return scale + scale * series


@helper
def expm1(x: Vector, m: Pointer) -> Vector:
    """``e ** x - 1``."""
    scale, series = _reduced_exp(x, m)
    return (scale - 1) + scale * series


@helper
def log1p(x: Vector, m: Pointer) -> Vector:
    """``ln(1 + x)``, for finite ``x > -1``."""
    n = minimum(exponent_of((1 + x) * math.sqrt(2)), 126 if _single(m) else 1022)
    scale = two_to(0 - n)
    # 1 + x = 2 ** n * (1 + f), and f = x where that is small.
    f = x * scale + (scale - 1)
    s = f / (2 + f)
    series = filled(m, 0)
    for k in range(9 if _single(m) else 21, 1, -2):
        series = (series + 2 / k) * (s * s)
    return n * _LN2 + (2 * s + s * series)
