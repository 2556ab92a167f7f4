"""The converter's front: options in, a network and its lookups out."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import nengo
from nengo.synapses import SynapseParam

from nengo_dl._support.messages import warn
from nengo_dl.converter import calibration, diagnosis, options, verification
from nengo_dl.converter.base import register
from nengo_dl.converter.conversion import Conversion
from nengo_dl.converter.lookup import Graph
from nengo_dl.engines.graph.tensor_functions import describe


class Converter(Conversion):
    """
    Convert a built Functional or Sequential Keras model into a Nengo network.

    With the default options, one step of the network equals the model, in training
    too. The weights are copied, and the model is left as it was.

    Parameters
    ----------
    model
        The Keras model.
    allow_fallback
        Whether a layer with no native form may become a `TensorNode`, with a warning.
        If not, it is a ``TypeError``. A network with none runs on any Nengo backend.
    inference_only
        Allow conversions that match only outside training, and mark the network so.
    max_to_avg_pool
        Turn max pooling into average pooling, which changes the output.
    split_shared_weights
        Give each use of a shared Dense or convolution layer its own weights.
    swap_activations
        A dict from an activation (a function, its name or a neuron type) to another. It
        is consulted before and after the default choice of neuron type.
    scale_firing_rates
        A number, or a dict from layer to number: how many times faster neurons fire,
        with spikes that much smaller.
    synapse
        The filter on all that leaves neurons.
    temporal_model
        Whether axis 1 of every tensor is time, and becomes simulation steps.
    calibration_data
        Sample inputs, as the model takes them. With these, each layer gets the scale at
        which its mean firing rate is ``target_rate``, unless a ``scale_firing_rates``
        dict names the layer.
    target_rate
        That mean rate, in Hz. The default is 200.

    Attributes
    ----------
    net : nengo.Network
        The result.
    model : keras.Model
        The model, in Functional form.
    inputs : Mapping
        From a Keras input to its node.
    outputs : Mapping
        From a Keras output to its probe.
    layers : Mapping
        From a Keras tensor or layer to the object that carries it.
    scales : dict
        The firing-rate scale of each layer that has neurons.
    """

    synapse = SynapseParam("synapse", default=None, optional=True)

    def __init__(
        self,
        model: keras.Model,
        allow_fallback: bool = True,
        inference_only: bool = False,
        max_to_avg_pool: bool = False,
        split_shared_weights: bool = False,
        swap_activations: Mapping[Any, Any] | None = None,
        scale_firing_rates: Any = None,
        synapse: Any = None,
        temporal_model: bool = False,
        *,
        calibration_data: Any = None,
        target_rate: float | None = None,
    ) -> None:
        swaps = options.checked_swaps(swap_activations)
        self.scale_firing_rates = scale_firing_rates
        self.synapse = synapse
        timed = bool(temporal_model)
        graph = Graph(options.checked_model(model, timed), timed)
        options.check_graph(graph)
        if not (inference_only or split_shared_weights):
            options.check_sharing(graph)
        chosen = options.ConversionOptions(
            allow_fallback,
            inference_only,
            max_to_avg_pool,
            split_shared_weights,
            swaps,
            self.synapse,
            options.checked_scales(scale_firing_rates, graph),
            options.network_dtype(graph),
        )
        if calibration_data is not None or target_rate is not None:
            chosen = calibration.calibrate(
                graph, chosen, scale_firing_rates, calibration_data, target_rate
            )
        super().__init__(graph, chosen)
        if len(nengo.Network.context) > 0:
            nengo.Network.add(self.net)
        self._warn_of_unused_options()

    def _warn_of_unused_options(self) -> None:
        for key in self.swap_activations.keys() - self._swapped:
            theirs = getattr(key, "__module__", "").startswith("tensorflow.")
            name = f"tf.nn.{key.__name__}" if theirs else describe(key)
            warn(
                f"swap_activations has the key {name}, which matches no "
                "activation in the model. tf.nn.relu and 'relu' are different keys; "
                "nengo.RectifiedLinear() matches both."
            )
        options.warn_of_idle_layers(self.scale_firing_rates, self.graph, self.scales)

    @classmethod
    def register(cls, keras_layer: type) -> Callable[[Any], Any]:
        """Decorate a `LayerConverter` subclass to use it for exactly this class."""
        return register(keras_layer)

    def verify(
        self,
        training: bool = False,
        inputs: Any = None,
        atol: float = 1e-8,
        rtol: float = 1e-5,
    ) -> bool:
        """
        Return True if the network matches Keras, and raise ``ValueError`` if not.

        An output may be off by ``atol`` plus ``rtol`` times its largest magnitude.
        ``inputs`` are as Keras takes them; the default is ones. With ``training``, the
        numbers of trainable parameters must agree, and both are first trained for three
        epochs, which **changes the weights of the Keras model**.
        """
        return verification.verify(self, training, inputs, atol, rtol)

    def diagnose(
        self, inputs: Any, n_steps: int | None = None, dt: float = 0.001
    ) -> diagnosis.Diagnosis:
        """
        Run sample ``inputs`` through Keras and the network, and compare layer by layer.

        Each example is shown for ``n_steps`` (default 50; a temporal model's data has
        its own length).
        """
        return diagnosis.diagnose(self, inputs, n_steps, dt)
