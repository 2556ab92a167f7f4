"""Arrays with an entry for each synapse or channel, whose errors name the entry."""

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import real_array
from nengo_dl._support.messages import brief


def require(good: np.ndarray, values: np.ndarray, expected: str, argument: str) -> None:
    """Refuse the first of ``values`` that is not ``good``."""
    if not good.all():
        first = int(np.argmin(good))
        where = f" at entry {first}" if values.ndim else ""
        value = values[first] if values.ndim else values
        raise ValidationError(
            f"expected {expected}, got {value.tolist()}{where}.", attr=argument
        )


def vector(value: object, argument: str, unit: str | None = None) -> np.ndarray:
    """
    A copy of a finite number, 0-d, or of a row or column of them, 1-d.

    What has a ``unit``, such as seconds, cannot be negative.
    """
    array = np.array(real_array(value, argument, argument), float)
    if sum(length != 1 for length in array.shape) > 1:
        raise ValidationError(
            f"expected a number or a flat array, got the shape {array.shape}: "
            f"{brief(value)}.",
            attr=argument,
        )
    array = array.reshape(() if array.size == 1 else -1)
    good = np.isfinite(array) & ((array >= 0) | (unit is None))
    expected = f"a finite number of {unit}, at least 0" if unit else "a finite number"
    require(good, array, expected, argument)
    array.flags.writeable = False
    return array
