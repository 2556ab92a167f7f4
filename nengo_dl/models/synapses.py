"""The synapses whose coefficients follow from one time constant."""

from collections.abc import Callable
from typing import TypeVar

import nengo
import numpy as np

from nengo_dl.expr import Expr

T = TypeVar("T", float, np.ndarray, Expr)


def tunable_order(synapse: object) -> int | None:
    """The ``Filter.order`` of a plain ``Lowpass`` or ``Alpha``; else None."""
    order = {nengo.Lowpass: 0, nengo.Alpha: 2}.get(type(synapse))
    if order is None or not isinstance(synapse, nengo.LinearFilter):
        return None
    plain = synapse.analog and synapse.method == "zoh"
    return order if plain and synapse.tau > 0 else None


def coefficients(
    order: int, h: T, exp: Callable[[T], T]
) -> tuple[list[list[T]], list[T], list[T], T]:
    """
    ``A, B, C, D`` of a lowpass (order 0) or alpha (order 2) filter, by zero-order hold.

    ``h`` is ``dt / tau``. The alpha filter is two lowpass filters in a row, which keeps
    its state on the scale of its input.
    """
    a = exp(-h)
    if order == 0:
        return [], [], [a], 1 - a
    return [[a, 0 * a], [a * h, a]], [1 - a, 1 - a - a * h], [a * h, a], 1 - a - a * h
