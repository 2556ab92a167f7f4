"""Statistics of a converted network against Keras, gathered minibatch by minibatch."""

import math
from typing import Any

import keras
import nengo
import numpy as np
from nengo.neurons import NeuronType

from nengo_dl.converter import scaling
from nengo_dl.converter.base import LayerNeurons
from nengo_dl.converter.graph import LayerCall, ModelTensor

#: An output whose relative error is below this is in order.
OUTPUT_LIMIT = 0.15
_POINTS = 2000  # pairs of values kept for the scatter plot
_SATURATED = 0.9  # the fraction of the top rate


def _ratio(squared_error: Any, squared_size: Any) -> Any:
    """Relative root-mean-square error; absolute where there is no signal."""
    return np.sqrt(squared_error / np.where(squared_size > 0, squared_size, 1))


class LayerRecord:
    """
    One layer's output, against Keras': its mean over a window, or step by step.

    Besides the measured error, it predicts from Keras' values alone the error that
    the layer would make on a perfect input, which tells a cause from its effects.
    """

    def __init__(
        self,
        call: LayerCall,
        value: ModelTensor,
        obj: Any,
        population: LayerNeurons | None,
    ) -> None:
        self.call = call
        self.value = value
        self.obj = obj
        self.population = population
        self.neuron: Any = population.ensemble.neuron_type if population else None
        self.points = np.zeros((2, 0))
        #: The largest value that is wanted, over the largest that the neurons can give.
        self.overdrive = 0.0
        self._examples = 0
        self._rate_sums, self.peaks = np.zeros((2, obj.size_out))
        self._signal = self._error = self._rounding = self._clipping = 0.0
        self._size_sum = self._largest = 0.0

    def add(
        self, got: np.ndarray, wanted: np.ndarray, window: slice | None, dt: float
    ) -> None:
        """Take in a minibatch of (examples, steps, size); Keras' may have 1 step."""
        read = got[:, window] if window else got[:, -wanted.shape[1] :]
        seconds = read.shape[1] * dt if window else dt
        mean = read.mean(axis=1, dtype=float) if window else np.concatenate(read)
        wanted = np.concatenate(wanted).astype(float)
        self._examples += len(got)
        self._signal += np.sum(wanted**2)
        self._error += np.sum((mean - wanted) ** 2)
        self._keep_points(wanted, mean)
        if self.neuron is None:
            return
        size = scaling.spike_size(self.neuron)
        rates = np.abs(got).mean(axis=1, dtype=float) / size
        self._rate_sums += rates.sum(axis=0)
        self.peaks = np.maximum(self.peaks, rates.max(axis=0))
        wanted = np.abs(wanted)
        self._size_sum += wanted.mean() * len(got)
        self._largest = max(self._largest, wanted.max())
        top = scaling.top_rate(self.neuron, dt) * size
        self.overdrive = self._largest / top
        self._clipping += np.sum(np.maximum(wanted - top, 0) ** 2)
        if self.neuron.spiking:
            counts = wanted / size * seconds
            self._rounding += self._variance(counts).sum() * (size / seconds) ** 2

    def _variance(self, counts: np.ndarray) -> np.ndarray:
        """Of a spike count: a regular one is its mean rounded up or down at random."""
        if isinstance(self.neuron, nengo.PoissonSpiking | nengo.StochasticSpiking):
            return counts
        return (counts % 1) * (1 - counts % 1)

    def _keep_points(self, wanted: np.ndarray, got: np.ndarray) -> None:
        room = min(_POINTS - self.points.shape[1], wanted.size)
        chosen = np.random.default_rng(0).choice(wanted.size, room, replace=False)
        self.points = np.hstack([self.points, [wanted.flat[chosen], got.flat[chosen]]])

    @property
    def error(self) -> float:
        """The measured error, relative to the size of Keras' values."""
        return float(_ratio(self._error, self._signal))

    @property
    def rates(self) -> np.ndarray:
        """Each neuron's mean rate, in Hz."""
        return self._rate_sums / self._examples

    @property
    def wanted_rate(self) -> float:
        """The mean rate that would give Keras' values."""
        return self._size_sum / self._examples / scaling.spike_size(self.neuron)

    @property
    def silent(self) -> float:
        """The fraction of neurons that fire for no example."""
        return float(np.mean(self.peaks == 0))

    def saturated(self, dt: float) -> float:
        """The fraction of neurons that near their top rate for some example."""
        return float(
            np.mean(self.peaks >= _SATURATED * scaling.top_rate(self.neuron, dt))
        )

    @property
    def rounding_error(self) -> float:
        """The error that comes from counting whole spikes."""
        return float(_ratio(self._rounding, self._signal))

    @property
    def clipping_error(self) -> float:
        """The error that comes from the neurons' top rate."""
        return float(_ratio(self._clipping, self._signal))

    @property
    def curve_error(self) -> float:
        """How far the neurons' rate curve is from the activation that it replaced."""
        assert self.population is not None
        if self.population.linear:
            return 0.0
        x = np.linspace(-1, 1, 41) * max(self._largest, 1e-6)
        wanted = _curve(self.population.original, x, 1)
        got = _curve(self.neuron, x, self.population.ensemble.radius)
        return float(_ratio(np.sum((got - wanted) ** 2), np.sum(wanted**2)))


def _curve(activation: Any, x: np.ndarray, gain: float) -> np.ndarray:
    if isinstance(activation, NeuronType):
        return scaling.without_spikes(activation).rates(x, gain, 0).ravel()
    if activation is None or isinstance(activation, keras.Layer):
        return x if activation is None else np.full_like(x, math.nan)
    y = activation(keras.ops.convert_to_tensor(x[None], "float32"))
    return keras.ops.convert_to_numpy(y).ravel()


class OutputRecord:
    """An output against Keras', step by step. If it is read so, its running mean."""

    def __init__(
        self, steps: int, value: ModelTensor, timed: bool, synapse: object
    ) -> None:
        self._averaged = not timed and synapse is None
        self._read = slice(None) if timed and not value.final else slice(-1, None)
        self._signal, self._error, self._matches = np.zeros((3, steps))
        self._examples = 0
        self.classifies = False

    def add(self, got: np.ndarray, wanted: np.ndarray) -> None:
        """Take in a minibatch."""
        wanted = np.broadcast_to(wanted, got.shape).astype(float)
        if self._averaged:
            so_far = np.arange(1, got.shape[1] + 1)[:, None]
            got, wanted = (
                x.cumsum(axis=1, dtype=float) / so_far for x in (got, wanted)
            )
        self._examples += len(got)
        self._signal += np.sum(wanted**2, axis=(0, 2))
        self._error += np.sum((got - wanted) ** 2, axis=(0, 2))
        self._matches += np.sum(got.argmax(axis=2) == wanted.argmax(axis=2), axis=0)
        self.classifies = got.shape[2] > 1

    @property
    def error(self) -> np.ndarray:
        """The relative error at each step."""
        return _ratio(self._error, self._signal)

    @property
    def agreement(self) -> np.ndarray:
        """At each step, the fraction of examples whose largest entry is Keras'."""
        return self._matches / self._examples

    @property
    def read_error(self) -> float:
        """The relative error over the steps that are read: the last, or all of them."""
        read = self._read
        return float(_ratio(self._error[read].sum(), self._signal[read].sum()))

    @property
    def read_agreement(self) -> float:
        """The agreement over those steps."""
        return float(self.agreement[self._read].mean())
