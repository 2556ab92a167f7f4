"""The activities of an ensemble's neurons at evaluation points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import nengo
import numpy as np
from nengo.neurons import NeuronType, RatesToSpikesNeuronType

from nengo_dl.builder.originals import is_nengos

#: Overwrites ``x``, of shape (points, neurons), with the rates at ``gain * x + bias``.
Rates = Callable[[np.ndarray, np.ndarray, np.ndarray], None]

# A neuron's rate in these depends on its own current alone, so any rows can go first.
_POINTWISE = (
    nengo.LIF,
    nengo.LIFRate,
    nengo.AdaptiveLIF,
    nengo.AdaptiveLIFRate,
    nengo.RectifiedLinear,
    nengo.SpikingRectifiedLinear,
    nengo.Sigmoid,
    nengo.Tanh,
    nengo.Izhikevich,
)
_WRAPPERS = (nengo.RegularSpiking, nengo.PoissonSpiking, nengo.StochasticSpiking)

# In elements. Temporaries of a strip stay in the cache, and are not new pages.
_STRIP = 15_000
_BLOCK = 2**23


def rate_type(neuron_type: NeuronType) -> NeuronType | None:
    """The type that gives this one's tuning curves, if both are Nengo's own."""
    cls = type(neuron_type)
    methods = (neuron_type.rates, neuron_type.step, neuron_type.current)
    if not is_nengos(*(getattr(method, "__func__", None) for method in methods)):
        return None
    if cls in _WRAPPERS:
        assert isinstance(neuron_type, RatesToSpikesNeuronType)
        return rate_type(neuron_type.base_type)
    return neuron_type if cls in _POINTWISE else None


def rates_in_strips(neuron_type: NeuronType) -> Rates:
    """The type's own ``rates``, a few rows at a time."""

    def rates(x: np.ndarray, gain: np.ndarray, bias: np.ndarray) -> None:
        height = max(1, _STRIP // x.shape[1])
        for top in range(0, len(x), height):
            strip = x[top : top + height]
            strip[...] = neuron_type.rates(strip, gain, bias)

    return rates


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

    def projected(self, rows: slice = slice(None)) -> np.ndarray:
        """
        The points along each neuron's direction.

        Gain and bias are not folded into this product. A LIF neuron that rounding puts
        just above its threshold fires at 1 Hz, and grids of points do hit intercepts.
        """
        return np.dot(self.points[rows], self.directions)

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each range of points, with its activities."""
        height = max(1, _BLOCK // len(self.gain))
        for top in range(0, len(self.points), height):
            rows = slice(top, top + height)
            x = self.projected(rows)
            self.rates(x, self.gain, self.bias)
            yield rows, x
