"""Checks of numbers, arrays and keywords, whose errors name the ``argument``."""

import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.messages import brief, did_you_mean


def _as_number(value: Any) -> float:
    """A real number or an array of one, as a float; anything else is NaN."""
    if getattr(value, "shape", None) == ():
        value = np.asarray(value).item()
    return float(value) if isinstance(value, numbers.Real) else math.nan


def whole_number(value: Any, argument: str, low: int) -> int:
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


def count_or_none(value: Any, argument: str) -> int | None:
    """A whole number of at least 1, or None."""
    return None if value is None else whole_number(value, argument, 1)


def positive(value: Any, argument: str) -> float:
    """A finite number above 0."""
    if not 0 < (number := _as_number(value)) < math.inf:
        raise ValidationError(
            f"expected a finite number above 0, got {brief(value)}.", attr=argument
        )
    return number


def not_negative(value: Any, argument: str, finite: bool = True) -> float:
    """A number of at least 0, which may be infinity unless ``finite``."""
    if not (number := _as_number(value)) >= 0 or (finite and number == math.inf):
        raise ValidationError(
            f"expected a {'finite ' * finite}number of at least 0, got {brief(value)}.",
            attr=argument,
        )
    return number


def real_array(value: Any, owner: Any, argument: str) -> np.ndarray:
    """The data for ``owner`` as an array of real numbers, neither copied nor cast."""
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise ValidationError(
            f"data for {owner} must be a rectangular array of real numbers, got "
            f"{type(value).__name__} of {array.dtype}. Convert it with np.asarray.",
            attr=argument,
        )
    return array


def is_finite(array: np.ndarray) -> bool:
    """Whether it has no NaN or infinity. This makes no copy, and skips broadcasts."""
    if array.dtype.kind != "f" or array.size == 0:
        return True
    stored = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return bool(np.isfinite(stored.min()) and np.isfinite(stored.max()))


def known_keywords(given: Iterable[str], known: Collection[str], method: str) -> None:
    """Refuse, as Python would, a keyword that ``method`` does not take."""
    for name in given:
        if name not in known:
            raise TypeError(
                f"{method}() has no argument {name!r}.{did_you_mean(name, known)} It "
                f"takes: {', '.join(sorted(known))}."
            )
