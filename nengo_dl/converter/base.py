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

from nengo_dl._support.messages import warn
from nengo_dl.converter import scaling
from nengo_dl.converter.graph import InputSlot, LayerCall, Shape, Value
from nengo_dl.converter.lookup import Graph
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
    """The ensemble made for a call; ``original`` is the activation before any swap."""

    call: LayerCall
    ensemble: nengo.Ensemble
    original: Any
    scale: float


class Workshop(Protocol):
    """What a `LayerConverter` may use of the converter that it works for."""

    graph: Graph
    net: nengo.Network
    objects: dict[Value, Any]
    populations: list[LayerNeurons]
    dtype: str
    allow_fallback: bool
    inference_only: bool
    max_to_avg_pool: bool
    swap_activations: dict[Any, Any]
    synapse: nengo.synapses.Synapse | None

    @property
    def bias_node(self) -> nengo.Node:
        """The constant 1 that all biases are weights on."""

    def convert_calls(self, calls: Iterable[LayerCall]) -> None:
        """Add the objects for ``calls`` to the open network."""

    def fall_back(self, layer: keras.Operation, reason: str | None) -> None:
        """Warn that ``layer`` needs a TensorNode, or raise if it may not have one."""

    def scale_of(self, layer: keras.Operation) -> float:
        """The firing-rate scale for the neurons of ``layer``."""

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
    #: Whether, in a temporal model, the layer must treat each step by itself.
    stepwise = True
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

    def input_shape(self, node_id: int, full_shape: bool = False) -> Any:
        """The shape, or a list of them; with batch and time if ``full_shape``."""
        call = self.calls[node_id]
        return _shapes(call.shapes_in, 0 if full_shape else 1 + call.timed)

    def output_shape(self, node_id: int, full_shape: bool = False) -> Any:
        """The same as `input_shape`, for the output."""
        call = self.calls[node_id]
        return _shapes(call.shapes_out, 0 if full_shape else 1 + call.timed)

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
        spikes = isinstance(getattr(pre, "obj", pre), Neurons)
        kwargs.setdefault("synapse", self.converter.synapse if spikes else None)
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
        shape = self.output_shape(node_id)
        chosen = self.converter.choose_activation(activation, self.activation_map)
        if chosen is None:
            obj = nengo.Node(size_in=math.prod(shape), label=self.label(node_id))
        elif isinstance(chosen, NeuronType):
            obj = self._add_neurons(node_id, chosen, activation)
        else:
            obj = self._add_function(node_id, chosen)
        if biases is not None:
            self.add_bias(node_id, obj, biases, self.layer.trainable)
        return obj

    def add_bias(self, node_id: int, obj: Any, biases: Any, trainable: bool) -> None:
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
        self.connect(
            self.converter.bias_node, post, trainable, transform=biases.reshape(-1, 1)
        )

    def _add_neurons(self, node_id: int, neuron: NeuronType, original: Any) -> Neurons:
        if isinstance(neuron, nengo.Direct):
            raise TypeError(
                f"Layer {self.layer.name!r} cannot use Direct, which has no neurons. "
                "For no nonlinearity, swap its activation for 'linear'."
            )
        scale = self.converter.scale_of(self.layer)
        neuron, gain = scaling.scaled(neuron, scale)
        ens = nengo.Ensemble(
            math.prod(self.output_shape(node_id)),
            1,
            neuron_type=neuron,
            gain=nengo.dists.Choice([gain]),
            bias=nengo.dists.Choice([0]),
            encoders=nengo.dists.Choice([[1]]),
            radius=gain,  # keeps the scaled encoders, which are saved, at 1
            n_eval_points=16,  # nothing is decoded, and the default is two per neuron
            label=self.label(node_id),
        )
        self.set_trainable(ens, False)
        self.set_trainable(ens.neurons, False)
        population = LayerNeurons(self.calls[node_id], ens, original, scale)
        self.converter.populations.append(population)
        return ens.neurons

    def _add_function(self, node_id: int, function: Any) -> TensorNode:
        reason = f"no neuron type is known for its activation {describe(function)}"
        self.converter.fall_back(self.layer, reason)
        shape = self.output_shape(node_id) or (1,)
        if isinstance(function, keras.Layer):
            spec = keras.KerasTensor((None, *shape))
            layer = trained_copy(function, ((InputSlot(0),), {}), [spec])
        else:
            layer = keras.layers.Activation(function, dtype=self.converter.dtype)
        return TensorNode(layer, shape, shape, False, self.label(node_id))


def _shapes(shapes: tuple[Shape, ...], skip: int) -> Any:
    trimmed = [tuple(shape[skip:]) for shape in shapes]
    return trimmed[0] if len(trimmed) == 1 else trimmed
