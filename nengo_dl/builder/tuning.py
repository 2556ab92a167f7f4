"""The activities of an ensemble's neurons at evaluation points."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nengo_dl.builder.rates import Rates, room_for_rates

# In elements.
_BLOCK = 2**23


@dataclass(frozen=True)
class Tuning:
    """An activity matrix that is computed on demand, in blocks of rows."""

    points: np.ndarray
    #: The encoders over the radius, as columns.
    directions: np.ndarray
    gain: np.ndarray
    bias: np.ndarray
    rates: Rates

    @property
    def size(self) -> int:
        """How many elements the matrix has."""
        return len(self.points) * len(self.gain)

    @property
    def is_one_block(self) -> bool:
        """Whether the matrix is small enough to exist as a whole."""
        return self.size <= _BLOCK

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each range of points, with its activities."""
        height = max(1, _BLOCK // len(self.gain))
        for top in range(0, len(self.points), height):
            points = self.points[rows := slice(top, top + height)]
            # Gain and bias stay out of this product. A LIF neuron that rounding puts
            # just above its threshold fires at 1 Hz, and grids do hit intercepts.
            x = room_for_rates(len(points), len(self.gain))
            np.dot(points, self.directions, out=x)
            self.rates(x, self.gain, self.bias)
            yield rows, x
