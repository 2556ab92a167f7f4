"""
Random numbers as a function of (seed, step, batch element, stream).

Having no state, they do not depend on chunks, replicas or the backend, and a step that
is recomputed for its gradient draws what it drew before.
"""

from typing import Any

import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.stage import ROWS, SEED, STEP


def word(x: Any) -> Tensor:
    """An integer, or tensor of them, as 32 bits whose arithmetic wraps."""
    if isinstance(x, int):
        return ops.convert_to_tensor(np.array(x % 2**32, np.uint32))
    return ops.cast(x, "uint32")


def mix(x: Tensor) -> Tensor:
    """A one-to-one hash of 32 bits, in which each input bit affects all the output."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        x = ops.bitwise_xor(x, ops.right_shift(x, word(shift))) * word(factor)
    return ops.bitwise_xor(x, ops.right_shift(x, word(16)))


def row_keys(values: Values) -> Tensor:
    """One key for each batch element on this step."""
    return mix(mix(mix(word(values[SEED])) + word(values[STEP])) + word(values[ROWS]))


def uniform(values: Values, streams: Tensor, dtype: str) -> Tensor:
    """A (batch, streams) sample from the open interval (0, 1)."""
    bits = mix(row_keys(values)[:, None] + mix(word(streams)))
    whole = ops.cast(ops.right_shift(bits, word(9)), "int32")
    return (ops.cast(whole, dtype) + 0.5) / 2**23


def poisson(mean: Tensor, u: Tensor) -> Tensor:
    """The least count whose cumulative probability reaches ``u``."""
    log_mean = ops.log(mean)

    def unfinished(k: Tensor, log_p: Tensor, total: Tensor) -> Tensor:
        # Rounding can leave the total short of u for ever, so stop far in the tail.
        return ops.logical_and(total < u, ops.logical_or(k < mean, log_p > -20))

    def advance(k: Tensor, log_p: Tensor, total: Tensor, count: Tensor) -> tuple:
        count = count + ops.cast(unfinished(k, log_p, total), u.dtype)
        log_p = log_p + log_mean - ops.log(k + 1)  # exp(-mean) alone would underflow
        return k + 1, log_p, total + ops.exp(log_p), count

    start = (ops.zeros((), u.dtype), -mean, ops.exp(-mean), ops.zeros_like(mean))
    return ops.while_loop(lambda *s: ops.any(unfinished(*s[:3])), advance, start)[3]
