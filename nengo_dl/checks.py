"""Checks of numbers and arrays. Each gives its value back, or names ``argument``."""

import math
import numbers
from typing import Any

import numpy as np
from nengo.exceptions import ValidationError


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
        raise ValidationError(
            f"must be a whole number of at least {low}, got {value!r}.", attr=argument
        )
    return int(number)


def count_or_none(value: Any, argument: str) -> int | None:
    """A whole number of at least 1, or None."""
    return None if value is None else whole_number(value, argument, 1)


def positive(value: Any, argument: str) -> float:
    """A finite number above 0."""
    if not 0 < (number := _as_number(value)) < math.inf:
        raise ValidationError(
            f"expected a finite number above 0, got {value!r}.", attr=argument
        )
    return number


def not_negative(value: Any, argument: str, finite: bool = True) -> float:
    """A number of at least 0, which may be infinity unless ``finite``."""
    if not (number := _as_number(value)) >= 0 or (finite and number == math.inf):
        raise ValidationError(
            f"expected a {'finite ' * finite}number of at least 0, got {value!r}.",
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
