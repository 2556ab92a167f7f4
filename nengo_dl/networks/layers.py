"""
The layers.

Adam moves every parameter by about its learning rate. So weights start at a size that
suits the default rate, whatever the layer, and a fixed factor after them, which
``Simulator.calibrate`` sets, brings their sum to the size that the neurons need.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import nengo
import numpy as np
from nengo.dists import Choice, Gaussian, Uniform
from nengo.exceptions import ValidationError
from nengo.neurons import NeuronType
from nengo.params import Default

from nengo_dl._support.checks import not_negative, whole_number
from nengo_dl._support.messages import brief
from nengo_dl.config import configure_settings
from nengo_dl.networks.counts import SpikeCounts
from nengo_dl.projections import Projection

_RECURRENT_WEIGHTS, _READOUT_WEIGHTS = Gaussian(0, 0.1), Gaussian(0, 0.003)
# The spread of a weight times its gain, which is divided by the root of the number of
# inputs. Before calibration, the first suits inputs at about 20 Hz. With the second,
# the loop's gain starts below 1, so that gradients do not grow with time.
_FORWARD_DRIVE, _RECURRENT_DRIVE = 110, 5
# This is divided by the number of inputs.
_READOUT_GAIN = 120_000
_NEURONS = nengo.LIF(initial_state={"voltage": Choice([0])})
# Nengo warns of neurons that its usual range of inputs would not make fire.
_NEURON_GAIN = 2
_FAST, _SLOW, _READOUT_SYNAPSE = 0.01, 0.03, 0.1


def _spread(n_inputs: int) -> float:
    """
    That of forward weights at the start.

    Over many inputs, random weights are noise that training has to outgrow. Over few,
    larger ones make Adam's steps the finer.
    """
    return 0.25 / n_inputs**0.25


class _Balanced(Gaussian):
    """
    Rows that nearly sum to 0, so that no neuron starts silent, or always firing.

    A tenth of the sum is left, for inputs that are all alike. A projection's weights
    are not drawn by row, and are left as they come.
    """

    def sample(self, n: int, d: int | None = None, rng: Any = np.random) -> np.ndarray:
        x = super().sample(n, d, rng)
        return x if d in (None, 1) else x - 0.9 * x.mean(axis=1, keepdims=True)


class _Layer(nengo.Network):
    """What all layers share. The defaults of the networks around it do not reach in."""

    def __init__(self, size_in: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config[nengo.Connection].update(
            {"synapse": None, "learning_rule_type": None}
        )
        with self:
            configure_settings(trainable=None)
            self.input = nengo.Node(size_in=size_in, label="input")

    def _fixed(
        self, pre: Any, post: Any, gain: float, synapse: Any, label: str
    ) -> None:
        conn = nengo.Connection(pre, post, transform=gain, synapse=synapse, label=label)
        self.config[conn].trainable = False


class _Spiking(_Layer):
    is_spiking_layer = True

    def __init__(
        self, size_in: int, size: int, neuron_type: NeuronType, **kwargs: Any
    ) -> None:
        if not (isinstance(neuron_type, NeuronType) and neuron_type.spiking):
            raise ValidationError(
                f"expected a spiking neuron type, such as nengo.LIF(), got "
                f"{brief(neuron_type)}.",
                attr=f"{type(self).__name__}.neuron_type",
            )
        super().__init__(size_in, **kwargs)
        with self:
            self._add_neurons(size, neuron_type)

    def _add_neurons(self, size: int, neuron_type: NeuronType) -> None:
        self.ensemble = nengo.Ensemble(
            size,
            1,
            neuron_type=neuron_type,
            gain=Choice([_NEURON_GAIN]),
            bias=Choice([0]),
            encoders=Choice([[1]]),
            noise=None,
            label=self.label or type(self).__name__,
        )
        self.neurons = self.ensemble.neurons
        self.output = nengo.Node(size_in=size, label="output")
        counts = SpikeCounts(size, getattr(neuron_type, "amplitude", 1))
        nengo.Connection(self.neurons, self.output, transform=counts, label="spikes")

    def _drive(self, gain: float, synapse: Any, name: str) -> nengo.Node:
        """A node for a weighted sum, which reaches the neurons times ``gain``."""
        total = nengo.Node(size_in=self.ensemble.n_neurons, label=f"{name} sum")
        self._fixed(total, self.neurons, gain / _NEURON_GAIN, synapse, f"{name} gain")
        return total


class SpikingLayer(_Spiking):
    """
    Spiking neurons, each connected to every input.

    A network that holds one trains on spikes, unless it sets ``surrogate`` itself.

    Parameters
    ----------
    size_in
        The number of inputs.
    n_neurons
        The number of neurons, and of outputs.
    recurrent
        Whether each neuron is also connected to all of the layer's.
    max_delay
        In seconds. If above 0, each synapse learns a delay of up to this.
    neuron_type
        Any spiking type. By default, LIF neurons that start at rest.
    synapse
        The filter between the weights and the neurons. The default is 10 ms, or 30 ms
        in a recurrent layer, which has more to remember.
    **kwargs
        Arguments of ``nengo.Network``.

    Attributes
    ----------
    input, output : nengo.Node
        Spikes of 0 or 1. The input may also be any other signal.
    ensemble, neurons
        The ensemble and its neurons, for probes of their state.
    forward, feedback : nengo.Connection
        The trained weights, as a `~nengo_dl.Projection` with ``max_delay``.
        ``feedback`` is None unless the layer is recurrent.
    """

    def __init__(
        self,
        size_in: int,
        n_neurons: int,
        *,
        recurrent: bool = False,
        max_delay: float = 0,
        neuron_type: NeuronType = _NEURONS,
        synapse: Any = Default,
        **kwargs: Any,
    ) -> None:
        if synapse is Default:
            synapse = _SLOW if recurrent else _FAST
        size_in = whole_number(size_in, "SpikingLayer.size_in", 1)
        n_neurons = whole_number(n_neurons, "SpikingLayer.n_neurons", 1)
        max_delay = not_negative(max_delay, "SpikingLayer.max_delay")
        super().__init__(size_in, n_neurons, neuron_type, **kwargs)

        def weights(
            pre: nengo.Node, first: Gaussian, drive: float, name: str
        ) -> nengo.Connection:
            gain = drive / first.std / math.sqrt(pre.size_out)
            post = self._drive(gain, synapse, name)
            if not max_delay:
                return nengo.Connection(pre, post, transform=first, label=name)
            delays = {"delays": Uniform(0, max_delay), "max_delay": max_delay}
            return Projection(
                pre,
                post,
                probability=1,
                weights=first,
                synapse=None,
                label=name,
                **delays,
            )

        with self:
            first = _Balanced(0, _spread(size_in))
            self.forward = weights(self.input, first, _FORWARD_DRIVE, "forward")
            self.feedback = None
            if recurrent:
                # A loop needs a step's delay, which a synapse of 0 seconds is.
                synapse = 0 if synapse is None else synapse
                self.feedback = weights(
                    self.output, _RECURRENT_WEIGHTS, _RECURRENT_DRIVE, "feedback"
                )


class SpikingConv(_Spiking):
    """
    Spiking neurons behind a convolution, with channels last.

    Parameters
    ----------
    input_shape
        Such as ``(height, width, channels)``, with one to three spatial axes.
    n_filters
        The number of output channels.
    kernel_size, strides
        One number, or one for each axis before the channels.
    padding
        ``"same"`` or ``"valid"``.
    neuron_type, synapse, **kwargs
        As in `SpikingLayer`.

    Attributes
    ----------
    output_shape : tuple
        The shape of which ``output`` is the flat form.
    input, output, ensemble, neurons, forward
        As in `SpikingLayer`.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_filters: int,
        *,
        kernel_size: int | Sequence[int] = 3,
        strides: int | Sequence[int] = 1,
        padding: str = "same",
        neuron_type: NeuronType = _NEURONS,
        synapse: Any = _FAST,
        **kwargs: Any,
    ) -> None:
        if np.ndim(input_shape) != 1 or not 2 <= len(input_shape) <= 4:
            raise ValidationError(
                f"expected a shape such as (height, width, channels), got "
                f"{brief(input_shape)}.",
                attr="SpikingConv.input_shape",
            )
        axes = len(input_shape) - 1
        sizes = (
            tuple(x if np.iterable(x) else [x] * axes) for x in (kernel_size, strides)
        )
        make = partial(
            nengo.Convolution, n_filters, tuple(input_shape), *sizes, padding=padding
        )
        n_inputs = math.prod(make().kernel_shape[:-1])
        conv = make(init=Gaussian(0, _spread(n_inputs)))
        super().__init__(conv.size_in, conv.size_out, neuron_type, **kwargs)
        self.output_shape = tuple(map(int, conv.output_shape.shape))
        gain = _FORWARD_DRIVE / _spread(n_inputs) / math.sqrt(n_inputs)
        with self:
            total = self._drive(gain, synapse, "forward")
            self.forward = nengo.Connection(
                self.input, total, transform=conv, label="forward"
            )


class Readout(_Layer):
    """
    Weighted sums of filtered spikes: logits, or the values of a regression.

    Parameters
    ----------
    size_in, size_out
        The numbers of inputs and outputs.
    synapse
        The filter on the outputs.
    **kwargs
        Arguments of ``nengo.Network``.

    Attributes
    ----------
    input, output : nengo.Node
        Spikes of 0 or 1, and the sums.
    forward : nengo.Connection
        The trained weights.
    """

    def __init__(
        self,
        size_in: int,
        size_out: int,
        *,
        synapse: Any = _READOUT_SYNAPSE,
        **kwargs: Any,
    ) -> None:
        size_in = whole_number(size_in, "Readout.size_in", 1)
        size_out = whole_number(size_out, "Readout.size_out", 1)
        super().__init__(size_in, **kwargs)
        with self:
            total = nengo.Node(size_in=size_out, label="sum")
            self.output = nengo.Node(size_in=size_out, label="output")
            self.forward = nengo.Connection(
                self.input, total, transform=_READOUT_WEIGHTS, label="forward"
            )
            self._fixed(total, self.output, _READOUT_GAIN / size_in, synapse, "gain")
