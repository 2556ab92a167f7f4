"""Calling the function of a node or connection, which a closed loop does each step."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nengo_dl.hosts import faults

# Up to this many values, Python adds them up sooner than NumPy can start.
_FEW = 64


def bind(
    op: Any, dt: float, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
) -> Callable[[int], None]:
    """
    A function of the step's number that calls ``op.fn`` and fills ``outputs``.

    Each list has one (batch, size) array or none. With an input, ``op.fn`` is called
    once for each batch element, on a copy in double precision, as Nengo gives it.
    """
    function, timed = op.fn, op.t is not None
    y = outputs[0] if outputs else None
    if inputs:
        xs = [row.reshape(op.x.shape) for row in inputs[0]]
        rows = list(zip(xs, [None] * len(xs) if y is None else y, strict=True))
    else:
        rows = [(None, y)]
    flat = y[0] if y is not None and len(y) == 1 and y.size <= _FEW else None

    def call(step: int) -> None:
        t = step * dt
        for x, out in rows:
            if x is None:
                value = function(t) if timed else function()
            elif timed:
                value = function(t, x.astype(float))
            else:
                value = function(x.astype(float))
            if out is not None:
                try:
                    out[...] = value
                except (TypeError, ValueError) as error:
                    raise faults.invalid(op, t, value, op.output.size) from error
        if y is None or (flat is not None and math.isfinite(sum(flat.tolist()))):
            return
        if not np.isfinite(y).all():
            raise faults.non_finite(op, t, y)

    return call
