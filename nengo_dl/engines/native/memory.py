"""
Where buffers lie in one batch element's memory.

Every buffer starts on a vector boundary and is followed by a spare vector, so that
kernels may read and write whole vectors past its end.
"""

from typing import Any

import numpy as np

from nengo_dl.expr.llvm import BYTES
from nengo_dl.plan.plan import Buffer, Plan

_LANES = BYTES // 4


def padded(size: int) -> int:
    """The room that ``size`` values take."""
    return -(-size // _LANES) * _LANES + _LANES


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """A flat array that starts on a vector boundary."""
    length = size * np.dtype(dtype).itemsize
    raw = np.zeros(length + BYTES, np.uint8)
    start = -raw.ctypes.data % BYTES
    return raw[start : start + length].view(dtype)


class StateLayout:
    """The state buffers, which come first, so that one copy moves them all."""

    def __init__(self, plan: Plan) -> None:
        self.dtype = plan.circuit.settings.dtype
        self.offsets: dict[Buffer, int] = {}
        self.size = 0
        for buffer in plan.state:
            self.offsets[buffer] = self.size
            self.size += padded(buffer.size)

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Views of each buffer in a ``(batch, size)`` array."""
        return {b.name: flat[:, at : at + b.size] for b, at in self.offsets.items()}
