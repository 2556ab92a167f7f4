"""One network, made from a model's graph and checked options."""

import functools
import itertools
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import keras
import nengo
from nengo.ensemble import Neurons
from nengo.neurons import NeuronType

from nengo_dl._support.marks import internal_node, is_internal
from nengo_dl._support.messages import warn
from nengo_dl.config import configure_settings
from nengo_dl.converter import scaling, temporal
from nengo_dl.converter.base import CONVERTERS, Ceiling, LayerConverter, LayerNeurons
from nengo_dl.converter.feedback import (
    add_ceiling,
    add_constant,
    add_feedback,
    takes_feedback,
)
from nengo_dl.converter.graph import LayerCall, ModelTensor
from nengo_dl.converter.layers.fallback import (
    ConvertFallback,
    ConvertModel,
)
from nengo_dl.converter.lookup import Graph, Lookup
from nengo_dl.converter.options import ConversionOptions
from nengo_dl.converter.weights import Tie


class Conversion:
    """A network and its lookups: all of `Converter` that runs nothing."""

    converters = CONVERTERS

    def __init__(self, graph: Graph, options: ConversionOptions) -> None:
        self.graph, self.options = graph, options
        self.model, self.temporal_model = graph.model, graph.timed
        self.allow_fallback = options.allow_fallback
        self.inference_only = options.inference_only or options.trial
        #: Whether a softmax is a plain node. A TensorNode has gradients, and exports.
        self.hosts_softmax = options.trial or (
            options.inference_only and not options.allow_fallback
        )
        self.max_to_avg_pool = options.max_to_avg_pool
        self.split_shared_weights = options.split_shared_weights or options.trial
        self.swap_activations = options.swap_activations
        self.synapse, self.feedback = options.synapse, options.feedback
        self.dtype = options.dtype

        self.objects: dict[ModelTensor, Any] = {}
        self.layers = Lookup(graph, self.objects, "a tensor")
        self.populations: list[LayerNeurons] = []
        self.ceilings: list[Ceiling] = []
        self.ties: list[Tie] = []
        #: The layer in a TensorNode, for each of the model's that has one.
        self.copies: dict[keras.Layer, keras.Layer] = {}
        self._layer_converters: dict[keras.Operation, LayerConverter] = {}
        self._swapped: set[Any] = set()
        self.net = nengo.Network(label=self.model.name, add_to_container=False)
        with self.net:
            probes = self._build()
        nodes = {value: self.objects[value] for value in graph.inputs}
        self.inputs = Lookup(graph, nodes, "an input")
        self.outputs = Lookup(graph, probes, "an output")
        self.probes = [probes[value] for value in graph.outputs]
        self.scales: dict[keras.Operation, float] = {}
        for population in self.populations:  # a ceiling comes after its layer's own
            self.scales.setdefault(population.call.layer, population.scale)

    def _build(self) -> dict[ModelTensor, nengo.Probe]:
        configure_settings(trainable=None)
        # The tensor of an unnamed input does not share its layer's name.
        sources = (x for x in self.model.layers if type(x) is keras.layers.InputLayer)
        names = {layer.output: layer.name for layer in sources}
        for tensor, value in zip(self.model.inputs, self.graph.inputs, strict=True):
            size = temporal.step_size(value.shape, self.temporal_model)
            label = names.get(tensor, tensor.name)
            self.objects[value] = nengo.Node([0] * size, label=label)
        self.convert_calls(self.graph.calls)
        for ceiling in self.ceilings:
            synapse = self.synapse_after(ceiling.cutters)
            add_ceiling(self.net, ceiling, self.bias_node, synapse)
        for x in self.populations:
            if isinstance(x.scale, scaling.Trimmed):
                add_constant(self.bias_node, x.scale.offset, x.ensemble.neurons)
        if not self.temporal_model:
            add_feedback(self.net, self.populations, self.options)
        self._put_internal_objects_last()
        probes = {}
        for value in dict.fromkeys(self.graph.outputs):
            obj = self.objects[value]
            probes[value] = nengo.Probe(obj, synapse=self.synapse_after(obj))
        if self.inference_only:
            configure_settings(inference_only=True)
        if self.dtype == "float64":
            configure_settings(dtype="float64")
        return probes

    def _put_internal_objects_last(self) -> None:
        """Files know objects by their places, which must not depend on the options."""
        moved: dict[str, list[Any]] = {"ensembles": [], "nodes": [], "connections": []}
        for net in (self.net, *self.net.all_networks):
            for family, found in moved.items():
                objects = getattr(net, family)
                found += filter(_is_movable, objects)
                objects[:] = itertools.filterfalse(_is_movable, objects)
        self.net.ensembles.extend(moved["ensembles"])
        self.net.nodes.extend(moved["nodes"])
        if moved["connections"]:
            nengo.Network("internal").connections.extend(moved["connections"])

    def convert_calls(self, calls: Iterable[LayerCall]) -> None:
        """Add the objects for ``calls`` to the open network."""
        for call in calls:
            converter = self.get_converter(call.layer)
            made = converter.convert(converter.calls.index(call))
            objects = _checked_objects(converter, call, made)
            self.objects.update(zip(call.outputs, objects, strict=True))

    def get_converter(self, layer: keras.Operation) -> LayerConverter:
        """The `LayerConverter` that is used for ``layer``."""
        if layer not in self._layer_converters:
            self._layer_converters[layer] = self._choose(layer)(layer, self)
        return self._layer_converters[layer]

    def _choose(self, layer: keras.Operation) -> type[LayerConverter]:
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

    def _check_native(
        self, cls: type[LayerConverter], layer: keras.Operation, calls: list[LayerCall]
    ) -> None:
        if cls.has_weights and len(calls) > 1 and not self.split_shared_weights:
            raise ValueError(
                f"Layer {layer.name!r} is applied {len(calls)} times, and Nengo "
                "connections cannot share weights. Use split_shared_weights=True to "
                "give each use its own copy."
            )
        for call in calls:
            if not cls.handles_time(call, self.graph):
                temporal.check_stepwise(call)

    def fall_back(
        self, layer: keras.Operation, reason: str | None, possible: bool = True
    ) -> None:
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

    def scale_of(self, layer: keras.Operation, auxiliary: bool) -> float:
        """The firing-rate scale. ``auxiliary`` neurons follow those before them."""
        before = self.populations[-1].scale if auxiliary and self.populations else 1.0
        return self.options.scales.get(layer, before)

    def synapse_after(self, obj: Any) -> nengo.synapses.Synapse | None:
        """The filter on what leaves ``obj``. Internal rate neurons have none."""
        obj = getattr(obj, "obj", obj)
        if not isinstance(obj, Neurons):
            return None
        smooth = is_internal(obj.ensemble) and not obj.ensemble.neuron_type.spiking
        return None if smooth else self.synapse

    def is_linearised(self, neuron: NeuronType) -> bool:
        """Whether feedback will make a rectifier of this leaky type."""
        looped = self.feedback and takes_feedback(neuron, self.options)
        return looped and scaling.is_leaky_chip_type(neuron)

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


def trial(graph: Graph, options: ConversionOptions, **changes: Any) -> Conversion:
    """A conversion to experiment on: it is seeded, and repeats no warnings."""
    with warnings.catch_warnings(action="ignore"):
        made = Conversion(graph, replace(options, trial=True, **changes))
    made.net.seed = 0
    return made


def _is_movable(obj: Any) -> bool:
    """The bias node has its place in released files."""
    return is_internal(obj) and not (isinstance(obj, nengo.Node) and obj.size_in == 0)


def _checked_objects(
    converter: LayerConverter, call: LayerCall, made: Any
) -> list[Any]:
    """What a layer's converter returned, as one object for each output."""
    objects = list(made) if isinstance(made, list | tuple) else [made]
    sizes = [temporal.step_size(shape, call.timed_out) for shape in call.shapes_out]
    if [getattr(obj, "size_out", None) for obj in objects] != sizes:
        raise ValueError(
            f"{type(converter).__name__}.convert must return a Nengo object of size "
            f"{', '.join(map(str, sizes))} for layer {call.layer.name!r}, got "
            f"{made!r}. add_nengo_obj makes one."
        )
    return objects
