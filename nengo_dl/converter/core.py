"""The converter's front: options in, a network and its lookups out."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import nengo
from nengo.ensemble import Neurons
from nengo.synapses import SynapseParam

from nengo_dl._support.marks import internal_node
from nengo_dl._support.messages import warn
from nengo_dl.config import configure_settings
from nengo_dl.converter import calibration, diagnosis, options, temporal, verification
from nengo_dl.converter.base import CONVERTERS, LayerConverter, Population, register
from nengo_dl.converter.graph import Call, Value
from nengo_dl.converter.layers.fallback import ConvertFallback, ConvertModel
from nengo_dl.converter.lookup import Graph, Lookup
from nengo_dl.engines.graph.tensor_functions import describe


class Converter:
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

    converters = CONVERTERS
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
        self.allow_fallback = allow_fallback
        self.inference_only = inference_only
        self.max_to_avg_pool = max_to_avg_pool
        self.split_shared_weights = split_shared_weights
        self.swap_activations = options.checked_swaps(swap_activations)
        self.scale_firing_rates = scale_firing_rates
        self.synapse = synapse
        self.temporal_model = bool(temporal_model)
        self.model = options.checked_model(model, self.temporal_model)
        self.graph = Graph(self.model, self.temporal_model)
        options.check_graph(self.graph)
        self.dtype = options.network_dtype(self.graph)
        self._scales = options.checked_scales(scale_firing_rates, self.graph)
        if calibration_data is not None or target_rate is not None:
            found = calibration.calibrate(self, calibration_data, target_rate)
            self._scales = found | (self._scales if scale_firing_rates else {})

        self.objects: dict[Value, Any] = {}
        self.layers = Lookup(self.graph, self.objects, "a tensor")
        self.populations: list[Population] = []
        self._layer_converters: dict[Any, LayerConverter] = {}
        self._swapped: set[Any] = set()
        self.net = nengo.Network(label=self.model.name, add_to_container=False)
        with self.net:
            probes = self._build()
        if len(nengo.Network.context) > 0:
            nengo.Network.add(self.net)

        nodes = {value: self.objects[value] for value in self.graph.inputs}
        self.inputs = Lookup(self.graph, nodes, "an input")
        self.outputs = Lookup(self.graph, probes, "an output")
        self.scales = {x.call.layer: x.scale for x in self.populations}
        self._warn_of_unused_options()

    def _build(self) -> dict[Value, nengo.Probe]:
        configure_settings(trainable=None)
        # The tensor of an unnamed input does not share its layer's name.
        sources = (x for x in self.model.layers if type(x) is keras.layers.InputLayer)
        names = {layer.output: layer.name for layer in sources}
        for tensor, value in zip(self.model.inputs, self.graph.inputs, strict=True):
            size = temporal.step_size(value.shape, self.temporal_model)
            label = names.get(tensor, tensor.name)
            self.objects[value] = nengo.Node([0] * size, label=label)
        self.convert_calls(self.graph.calls)
        probes = {}
        for value in dict.fromkeys(self.graph.outputs):
            obj = self.objects[value]
            synapse = self.synapse if isinstance(obj, Neurons) else None
            probes[value] = nengo.Probe(obj, synapse=synapse)
        if self.inference_only:
            configure_settings(inference_only=True)
        if self.dtype == "float64":
            configure_settings(dtype="float64")
        return probes

    def convert_calls(self, calls: Iterable[Call]) -> None:
        """Add the objects for ``calls`` to the open network."""
        for call in calls:
            converter = self.get_converter(call.layer)
            made = converter.convert(converter.calls.index(call))
            objects = options.checked_objects(converter, call, made)
            self.objects.update(zip(call.outputs, objects, strict=True))

    def get_converter(self, layer: Any) -> LayerConverter:
        """The `LayerConverter` that is used for ``layer``."""
        if layer not in self._layer_converters:
            self._layer_converters[layer] = self._choose(layer)(layer, self)
        return self._layer_converters[layer]

    def _choose(self, layer: Any) -> type[LayerConverter]:
        calls = self.graph.by_layer.get(layer, [])
        cls = self.converters.get(type(layer))
        if cls is None and calls and calls[0].body is not None:
            cls = ConvertModel
        reason: str | None = f"there is no converter for {type(layer).__name__}"
        if cls is not None:
            native, reason = cls.convertible(layer, self)
            if native:
                self._check_native(cls, layer, calls)
                return cls
        self.fall_back(layer, reason, cls is None or cls.allow_fallback)
        return ConvertFallback

    def _check_native(self, cls: Any, layer: Any, calls: list[Call]) -> None:
        if cls.has_weights and len(calls) > 1 and not self.split_shared_weights:
            raise ValueError(
                f"Layer {layer.name!r} is applied {len(calls)} times, and Nengo "
                "connections cannot share weights. Use split_shared_weights=True to "
                "give each use its own copy."
            )
        if cls.stepwise:
            for call in calls:
                temporal.check_stepwise(call)

    def fall_back(self, layer: Any, reason: str | None, possible: bool = True) -> None:
        """Warn that ``layer`` needs a TensorNode, or raise if it may not have one."""
        problem = f"Layer {layer.name!r} has no native Nengo form: {reason}."
        if not possible:
            raise TypeError(problem)
        if not self.allow_fallback:
            raise TypeError(f"{problem} With allow_fallback=True it is a TensorNode.")
        warn(f"{problem} It falls back to a TensorNode.")

    @functools.cached_property
    def bias_node(self) -> nengo.Node:
        """The constant 1 that all biases are weights on. It is made on first use."""
        with self.net:
            return internal_node([1], "bias")

    def scale_of(self, layer: Any) -> float:
        """The firing-rate scale for the neurons of ``layer``."""
        return self._scales.get(layer, 1.0)

    def choose_activation(self, activation: Any, defaults: Mapping[Any, Any]) -> Any:
        """A neuron type, None for no nonlinearity, or a function to fall back on."""
        activation = self._swap(activation or keras.activations.linear)
        if activation in defaults and defaults[activation] is not None:
            activation = self._swap(defaults[activation])
        return defaults.get(activation, activation)

    def _swap(self, activation: Any) -> Any:
        if activation in self.swap_activations:
            self._swapped.add(activation)
        return self.swap_activations.get(activation, activation)

    def _warn_of_unused_options(self) -> None:
        for key in self.swap_activations.keys() - self._swapped:
            theirs = getattr(key, "__module__", "").startswith("tensorflow.")
            name = f"tf.nn.{key.__name__}" if theirs else describe(key)
            warn(
                f"swap_activations has the key {name}, which matches no "
                "activation in the model. tf.nn.relu and 'relu' are different keys; "
                "nengo.RectifiedLinear() matches both."
            )
        options.warn_of_idle_layers(self)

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
