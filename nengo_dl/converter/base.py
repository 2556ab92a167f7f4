"""The base class of the converter for one kind of Keras layer."""

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import keras
import nengo
import numpy as np
from nengo.ensemble import Neurons
from nengo.neurons import NeuronType

from nengo_dl._support.frozen_objects import replaced
from nengo_dl._support.marks import mark_internal
from nengo_dl._support.messages import warn
from nengo_dl._support.softmax import SoftmaxOutput
from nengo_dl.converter import scaling
from nengo_dl.converter.graph import InputSlot, LayerCall, ModelTensor, Shape
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.weights import Tie
from nengo_dl.converter.wrapping import trained_copy
from nengo_dl.engines.graph.tensor_functions import describe
from nengo_dl.tensor_node import TensorNode

Verdict = tuple[bool, str | None]

#: The converter class for each Keras layer class.
CONVERTERS: dict[type, type["LayerConverter"]] = {}


def register(*layer_classes: type) -> Callable[[Any], Any]:
    """Make the decorated class the converter for exactly these classes."""

    def decorate(cls: Any) -> Any:
        if not (isinstance(cls, type) and issubclass(cls, LayerConverter)):
            raise TypeError(f"expected a subclass of LayerConverter, got {cls!r}.")
        for layer_class in layer_classes:
            if not isinstance(layer_class, type):
                raise TypeError(f"expected a Keras layer class, got {layer_class!r}.")
            if layer_class in CONVERTERS:
                warn(
                    f"{layer_class.__name__} already has a converter, "
                    f"{CONVERTERS[layer_class].__name__}; {cls.__name__} replaces it."
                )
            CONVERTERS[layer_class] = cls
        return cls

    return decorate


def spellings(name: str) -> list[Any]:
    """An activation as ``tf.nn`` has it, if that is in use, and as Keras has it."""
    modules = [getattr(sys.modules.get("tensorflow"), "nn", None), keras.activations]
    return [getattr(module, name) for module in modules if hasattr(module, name)]


@dataclass(frozen=True, eq=False)
class LayerNeurons:
    """
    An ensemble made for a call. ``original`` is the activation before any swap.

    ``kind`` is the neuron type before scaling, and ``linear`` says that it is made into
    a rectifier. An ``auxiliary`` one helps to compute the layer's output.
    """

    call: LayerCall
    ensemble: nengo.Ensemble
    original: Any
    kind: NeuronType
    scale: float
    linear: bool
    auxiliary: bool


@dataclass(frozen=True, eq=False)
class Ceiling:
    """``cutters`` take from ``neurons`` what ``entry`` has above ``value``."""

    entry: nengo.Node
    neurons: Neurons
    cutters: Neurons
    value: float


class Workshop(Protocol):
    """What a `LayerConverter` may use of the converter that it works for."""

    graph: Graph
    net: nengo.Network
    objects: dict[ModelTensor, Any]
    populations: list[LayerNeurons]
    ceilings: list[Ceiling]
    ties: list[Tie]
    copies: dict[keras.Layer, keras.Layer]
    dtype: str
    allow_fallback: bool
    inference_only: bool
    max_to_avg_pool: bool
    feedback: bool
    hosts_softmax: bool
    swap_activations: dict[Any, Any]
    synapse: nengo.synapses.Synapse | None

    @property
    def bias_node(self) -> nengo.Node:
        """The constant 1 that all biases are weights on."""

    def convert_calls(self, calls: Iterable[LayerCall]) -> None:
        """Add the objects for ``calls`` to the open network."""

    def fall_back(self, layer: keras.Operation, reason: str | None) -> None:
        """Warn that ``layer`` needs a TensorNode, or raise if it may not have one."""

    def scale_of(self, layer: keras.Operation, auxiliary: bool) -> float:
        """The firing-rate scale for the neurons of ``layer``."""

    def synapse_after(self, obj: Any) -> nengo.synapses.Synapse | None:
        """The filter on what leaves ``obj``."""

    def is_linearised(self, neuron: NeuronType) -> bool:
        """Whether feedback will make a rectifier of this leaky type."""

    def choose_activation(self, activation: Any, defaults: Mapping[Any, Any]) -> Any:
        """A neuron type, None for no nonlinearity, or a function to fall back on."""


class LayerConverter:
    """
    Makes the Nengo objects for one Keras layer.

    Subclass it, write `convert`, and decorate the class with `Converter.register`. A
    layer may be applied several times: ``node_id`` says which application is meant.
    """

    #: Attributes that must be None, or ``(attribute, the value that it must have)``.
    unsupported_args: ClassVar[list[Any]] = []
    #: The same, for those that matter only to training.
    unsupported_training_args: ClassVar[list[Any]] = []
    #: Whether a second application would need to share weights with the first.
    has_weights = False
    #: Whether a layer that is not convertible may become a TensorNode.
    allow_fallback = True
    #: The neuron type for each activation; None means no neurons.
    activation_map: ClassVar[dict[Any, NeuronType | None]] = {
        None: None,
        keras.activations.linear: None,
        **dict.fromkeys(spellings("relu"), nengo.RectifiedLinear()),
        **dict.fromkeys(spellings("sigmoid"), nengo.Sigmoid(tau_ref=1)),
        **dict.fromkeys(spellings("tanh"), nengo.Tanh(tau_ref=1)),
    }

    def __init__(self, layer: Any, converter: Workshop) -> None:
        self.layer = layer
        self.converter = converter
        self.calls: list[LayerCall] = converter.graph.by_layer.get(layer, [])

    def convert(self, node_id: int) -> Any:
        """Add objects to the open network; return the one that carries the output."""
        raise NotImplementedError(f"{type(self).__name__} must define convert.")

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        """``(True, None)``, or False and the reason why there is no native form."""
        rules = [(rule, "") for rule in cls.unsupported_args]
        if not converter.inference_only:
            waived = [*cls.unsupported_training_args, "activity_regularizer"]
            rules += [(rule, " without inference_only=True") for rule in waived]
        for rule, unless in rules:
            name, required = (rule, None) if isinstance(rule, str) else rule
            value = getattr(layer, name, required)
            if np.any(np.array(value, dtype=object) != required):
                return False, f"{name} must be {required!r}{unless}, but is {value!r}"
        return True, None

    @classmethod
    def handles_time(cls, call: LayerCall, graph: Graph) -> bool:
        """If not, a call in a temporal model must treat each step by itself."""
        return False

    def input_shape(self, node_id: int, full_shape: bool = False) -> Any:
        """The shape, or a list of them; with batch and time if ``full_shape``."""
        call = self.calls[node_id]
        return _shapes(call.shapes_in, 0 if full_shape else 1 + call.timed)

    def output_shape(self, node_id: int, full_shape: bool = False) -> Any:
        """The same as `input_shape`, for the output."""
        call = self.calls[node_id]
        return _shapes(call.shapes_out, 0 if full_shape else 1 + call.timed_out)

    def label(self, node_id: int, part: str = "") -> str:
        """The label for the output object, or for another ``part`` of the layer."""
        return f"{self.layer.name}.{node_id}" + (f".{part}" if part else "")

    def get_input_obj(self, node_id: int, tensor_idx: int = 0) -> Any:
        """The Nengo object that carries one of the layer's inputs."""
        return self.converter.objects[self.calls[node_id].inputs[tensor_idx]]

    def set_trainable(self, obj: Any, trainable: bool) -> None:
        """Say whether ``fit`` may change an ensemble, its neurons or a connection."""
        self.converter.net.config[obj].trainable = trainable

    def add_connection(
        self,
        node_id: int,
        obj: Any,
        input_idx: int = 0,
        trainable: bool = False,
        **kwargs: Any,
    ) -> nengo.Connection:
        """Connect one input of the layer to ``obj``; keywords go to the connection."""
        return self.connect(
            self.get_input_obj(node_id, input_idx), obj, trainable, **kwargs
        )

    def connect(
        self, pre: Any, post: Any, trainable: bool = False, **kwargs: Any
    ) -> nengo.Connection:
        """Connect two objects, with the converter's synapse if ``pre`` is neurons."""
        kwargs.setdefault("synapse", self.converter.synapse_after(pre))
        kwargs.setdefault("transform", None)
        conn = nengo.Connection(pre, post, **kwargs)
        if not trainable:  # the rest follow the default, which users may change
            self.set_trainable(conn, False)
        return conn

    def add_nengo_obj(
        self, node_id: int, biases: Any = None, activation: Any = None
    ) -> Any:
        """
        Make the object that applies ``activation`` to its input plus ``biases``.

        Swaps and scaling are applied. ``biases`` has one value per output, or a shape
        that broadcasts to the output's, and is trainable if the layer is.
        """
        size = math.prod(self.output_shape(node_id))
        chosen = self.converter.choose_activation(activation, self.activation_map)
        if chosen in spellings("relu6"):
            obj = self.add_capped(node_id, 6)
        elif chosen is None:
            obj = nengo.Node(size_in=size, label=self.label(node_id))
        elif isinstance(chosen, NeuronType):
            obj = self._add_neurons(node_id, chosen, activation, size)
        else:
            obj = self._add_function(node_id, chosen)
        if biases is not None:
            self.add_bias(node_id, obj, biases, self.layer.trainable)
        return obj

    def relu(self) -> Any:
        """The spelling of ``relu`` that ``swap_activations`` has, if it has one."""
        swapped = [f for f in spellings("relu") if f in self.converter.swap_activations]
        return (swapped or [keras.activations.relu])[0]

    def add_capped(self, node_id: int, top: float) -> Any:
        """Make an object for a capped ReLU: ``relu(x - relu(x - top))``."""
        size = math.prod(self.output_shape(node_id))
        entry = nengo.Node(size_in=size, label=self.label(node_id, "uncapped"))
        obj = self.add_nengo_obj(node_id, activation=self.relu())
        mark_internal(getattr(obj, "ensemble", obj))
        cutters = self.add_rectifiers(node_id, size, "ceiling")
        self.converter.ceilings.append(Ceiling(entry, obj, cutters, top))
        return obj

    def add_rectifiers(self, node_id: int, size: int, part: str) -> Neurons:
        """Neurons that give ``relu(x)``, of the ReLUs' type if that does."""
        kind = self.converter.choose_activation(self.relu(), self.activation_map)
        line = scaling.as_rectifier(kind) if isinstance(kind, NeuronType) else None
        if line is None or (
            scaling.is_leaky_chip_type(kind) and not self.converter.is_linearised(kind)
        ):
            kind = nengo.RectifiedLinear()
        elif line.slope != 1:
            kind = replaced(kind, amplitude=kind.amplitude / line.slope)
        neurons = self._add_neurons(node_id, kind, keras.activations.relu, size, part)
        mark_internal(neurons.ensemble)
        return neurons

    def add_bias(
        self, node_id: int, obj: Any, biases: Any, trainable: bool
    ) -> nengo.Connection:
        """
        Add ``biases``, broadcast to the output's shape, to the input of ``obj``.

        They are weights on a constant 1, and not the ensemble's own biases: those are
        added after the gain, and so would depend on the firing-rate scale.
        """
        biases, shape = np.asarray(biases), self.output_shape(node_id)
        post = obj
        if biases.size != math.prod(shape):
            post = nengo.Node(size_in=biases.size, label=self.label(node_id, "bias"))
            places = np.arange(biases.size).reshape(biases.shape)
            self.connect(post[np.broadcast_to(places, shape).ravel()], obj)
        return self.connect(
            self.converter.bias_node, post, trainable, transform=biases.reshape(-1, 1)
        )

    def _add_neurons(
        self, node_id: int, neuron: NeuronType, original: Any, size: int, part: str = ""
    ) -> Neurons:
        if isinstance(neuron, nengo.Direct):
            raise TypeError(
                f"Layer {self.layer.name!r} cannot use Direct, which has no neurons. "
                "For no nonlinearity, swap its activation for 'linear'."
            )
        scale = self.converter.scale_of(self.layer, bool(part))
        trim = scale if isinstance(scale, scaling.Trimmed) else None
        if part or self.converter.feedback or not scaling.fires_once(neuron):
            scale, trim = float(scale), None
        linear = trim is not None or self.converter.is_linearised(neuron)
        faster, gain = scaling.scaled(neuron, scale, linear)
        gain *= trim.gain if trim else 1
        ens = nengo.Ensemble(
            size,
            1,
            neuron_type=faster,
            gain=nengo.dists.Choice([gain]),
            bias=nengo.dists.Choice([0]),
            encoders=nengo.dists.Choice([[1]]),
            radius=gain,  # keeps the scaled encoders, which are saved, at 1
            n_eval_points=16,  # nothing is decoded, and the default is two per neuron
            label=self.label(node_id, part),
        )
        self.set_trainable(ens, False)
        self.set_trainable(ens.neurons, False)
        self.converter.populations.append(
            LayerNeurons(
                self.calls[node_id], ens, original, neuron, scale, linear, bool(part)
            )
        )
        return ens.neurons

    def _add_function(self, node_id: int, function: Any) -> nengo.Node:
        shape = self.output_shape(node_id) or (1,)
        if function in spellings("softmax") and self.converter.hosts_softmax:
            size, label = math.prod(shape), self.label(node_id)
            return nengo.Node(SoftmaxOutput(shape[-1]), size, size, label)
        reason = f"no neuron type is known for its activation {describe(function)}"
        self.converter.fall_back(self.layer, reason)
        if isinstance(function, keras.Layer):
            spec = keras.KerasTensor((None, *shape))
            layer = trained_copy(function, ((InputSlot(0),), {}), [spec])
            self.converter.copies[function] = layer
        else:
            layer = keras.layers.Activation(function, dtype=self.converter.dtype)
        return TensorNode(layer, shape, shape, False, self.label(node_id))


def _shapes(shapes: tuple[Shape, ...], skip: int) -> Any:
    trimmed = [tuple(shape[skip:]) for shape in shapes]
    return trimmed[0] if len(trimmed) == 1 else trimmed
