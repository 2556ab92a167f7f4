"""The random numbers of ``models.noise``, as tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.stage import ROWS, SEED, STEP
from nengo_dl.models import noise


def word(x: Any) -> Tensor:
    """An integer, or tensor of them, as 32 bits whose arithmetic wraps."""
    if isinstance(x, int):
        return ops.convert_to_tensor(np.array(x % 2**32, np.uint32))
    return ops.cast(x, "uint32")


@dataclass(frozen=True)
class _Word:
    """TensorFlow has no operators for the bits of integers."""

    x: Tensor

    def __xor__(self, other: "_Word") -> "_Word":
        return _Word(ops.bitwise_xor(self.x, other.x))

    def __rshift__(self, count: Tensor) -> "_Word":
        return _Word(ops.right_shift(self.x, count))

    def __mul__(self, factor: Tensor) -> "_Word":
        return _Word(self.x * factor)


def mix(x: Tensor) -> Tensor:
    """``noise.mix`` of a tensor."""
    return noise.mix(_Word(x), word).x


def row_keys(values: Values) -> Tensor:
    """One key for each batch element on this step."""
    return mix(mix(mix(word(values[SEED])) + word(values[STEP])) + word(values[ROWS]))


def uniform(values: Values, streams: Tensor, dtype: str) -> Tensor:
    """A (batch, streams) sample from the open interval (0, 1)."""
    bits = mix(row_keys(values)[:, None] + mix(word(streams)))
    whole = ops.cast(ops.right_shift(bits, word(9)), "int32")
    return (ops.cast(whole, dtype) + 0.5) / 2**23
