"""Checks of numbers, arrays and keywords, whose errors name the ``argument``."""

import math
import numbers
from collections.abc import Collection, Iterable

import numpy as np
from nengo.exceptions import ValidationError
from numpy.typing import DTypeLike

from nengo_dl._support.messages import brief, did_you_mean


def _as_number(value: object) -> float:
    """A real number or an array of one, as a float; anything else is NaN."""
    if getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    return float(value) if isinstance(value, numbers.Real) else math.nan


def whole_number(value: object, argument: str, low: int) -> int:
    """A whole number of at least ``low``."""
    if type(value) is int and value >= low:
        return value
    number = math.nan if isinstance(value, bool) else _as_number(value)
    if not (number.is_integer() and number >= low):
        kind = (
            "positive whole number" if low == 1 else f"whole number of at least {low}"
        )
        raise ValidationError(f"must be a {kind}, got {brief(value)}.", attr=argument)
    return int(number)


def count_or_none(value: object, argument: str) -> int | None:
    """A whole number of at least 1, or None."""
    return None if value is None else whole_number(value, argument, 1)


def positive(value: object, argument: str) -> float:
    """A finite number above 0."""
    if not 0 < (number := _as_number(value)) < math.inf:
        raise ValidationError(
            f"expected a finite number above 0, got {brief(value)}.", attr=argument
        )
    return number


def not_negative(value: object, argument: str, finite: bool = True) -> float:
    """A number of at least 0, which may be infinity unless ``finite``."""
    if not (number := _as_number(value)) >= 0 or (finite and number == math.inf):
        raise ValidationError(
            f"expected a {'finite ' * finite}number of at least 0, got {brief(value)}.",
            attr=argument,
        )
    return number


def has_masked(value: object) -> bool:
    """Whether an array, or one in nested lists, hides entries that NumPy would use."""
    if isinstance(value, list | tuple):
        nested = bool(value) and not isinstance(value[0], numbers.Number)
        return nested and any(map(has_masked, value))
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def real_array(value: object, owner: object, argument: str) -> np.ndarray:
    """The data for ``owner`` as an array of real numbers, neither copied nor cast."""
    if has_masked(value):
        raise ValidationError(
            f"data for {owner} has masked entries, and the values under a mask would "
            "be used. Say what stands in their place, as x.filled(0) does.",
            attr=argument,
        )
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise ValidationError(
            f"data for {owner} must be a rectangular array of real numbers, got "
            f"{type(value).__name__} of {array.dtype}. Give rows of one length, with "
            "no None, text or complex number in them.",
            attr=argument,
        )
    return array


def _peak(array: np.ndarray) -> float:
    """The largest magnitude, or NaN. This makes no copy, and skips broadcasts."""
    if array.size == 0:
        return 0.0
    stored = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return max(abs(float(stored.min())), abs(float(stored.max())))


def is_finite(array: np.ndarray, dtype: DTypeLike = "float64") -> bool:
    """Whether it has no NaN or infinity, and would have none as ``dtype``."""
    return _peak(array) <= float(np.finfo(dtype).max)


def finite(array: np.ndarray, dtype: DTypeLike, what: str, argument: str) -> None:
    """Refuse NaN, infinity and overflow in ``what``, such as "data for <Node>"."""
    if is_finite(array, dtype):
        return
    peak, limit = _peak(array), float(np.finfo(dtype).max)
    if math.isfinite(peak):
        problem = (
            f"must be finite in {np.dtype(dtype)}, which ends at {limit:.3g}, got "
            f'{peak:.3g}. Scale it down, or use dtype="float64".'
        )
    else:
        first = np.unravel_index(np.isfinite(array).argmin(), array.shape)
        problem = (
            f"must be finite, got {array[first]} (NaN or infinity) at index "
            f"{tuple(map(int, first))}. Replace such values, as "
            "np.where(np.isfinite(x), x, 0) does."
        )
    raise ValidationError(f"{what} {problem}", attr=argument)


def known_keywords(given: Iterable[str], known: Collection[str], method: str) -> None:
    """Refuse, as Python would, a keyword that ``method`` does not take."""
    for name in given:
        if name not in known:
            raise TypeError(
                f"{method}() has no argument {name!r}.{did_you_mean(name, known)} It "
                f"takes: {', '.join(sorted(known))}."
            )
