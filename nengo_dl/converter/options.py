"""Checks of what a ``Converter`` is given, made before anything is converted."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import nengo
import numpy as np
from nengo.exceptions import ValidationError
from nengo.neurons import NeuronType

from nengo_dl._support.checks import positive
from nengo_dl._support.messages import brief, warn
from nengo_dl.converter.graph import functional, has_graph, walk
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.scaling import Trimmed


@dataclass(frozen=True)
class ConversionOptions:
    """The arguments of `Converter` that say what network to make, once checked."""

    allow_fallback: bool
    inference_only: bool
    max_to_avg_pool: bool
    split_shared_weights: bool
    swap_activations: dict[Any, Any]
    synapse: nengo.synapses.Synapse | None
    scales: Mapping[keras.Operation, float]
    feedback: bool
    dtype: str
    #: Whether the network is only run by us, and so may take the faster native forms.
    trial: bool = False


def refuse(argument: str, message: str) -> ValidationError:
    """The error for a bad argument."""
    return ValidationError(message, attr=f"Converter.{argument}")


def checked_model(model: Any, temporal: bool) -> keras.Model:
    """``model`` as a Functional model whose inputs have known sizes."""
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"Converter expected a keras.Model, got {type(model).__name__}. Make one "
            "with keras.Model(inputs, outputs), or keras.saving.load_model(path)."
        )
    if isinstance(model, keras.Sequential) and not hasattr(model, "outputs"):
        raise refuse(
            "model",
            f"the Sequential model {model.name!r} is not built, so its shapes are "
            "unknown. Begin it with keras.Input(shape), or call model.build(shape).",
        )
    if not has_graph(model):
        raise refuse(
            "model",
            f"{model.name!r} is a subclassed model, whose layers are joined by code "
            "that cannot be read. Rebuild it as keras.Model(x, model.call(x)) with "
            "x = keras.Input(shape), or run it whole in a nengo_dl.TensorNode.",
        )
    for tensor in model.inputs:
        _check_input(tensor, temporal)
    if not isinstance(model, keras.Sequential):
        return model
    warn(
        f"{model.name!r} is a Sequential model: Converter.model is a Functional one "
        "with the same layers."
    )
    return functional(model)


def _check_input(tensor: keras.KerasTensor, temporal: bool) -> None:
    if temporal and len(tensor.shape) < 2:
        problem = "has no time axis. Leave out temporal_model"
    elif None in tensor.shape[1 + temporal :]:
        problem = "has an axis of unknown length. Give keras.Input every length"
        problem += "" if temporal else ", or use temporal_model=True if axis 1 is time"
    else:
        return
    raise refuse("model", f"input {tensor.name!r} of shape {tensor.shape} {problem}.")


def check_graph(graph: Graph) -> None:
    """Refuse a model whose layers talk through masks, which Nengo would not carry."""
    masked: dict[Any, Any] = {}
    for call in walk(graph.calls):
        layer = call.layer
        source = next((masked[x] for x in call.inputs if x in masked), None)
        if source is not None and call.body is None and _uses_mask(layer):
            raise TypeError(
                f"Layer {layer.name!r} uses the mask that layer {source.name!r} makes, "
                "and Nengo connections carry no masks. Put both in one custom Keras "
                "layer, which then falls back as a whole."
            )
        masks_zero = getattr(layer, "mask_zero", False)
        if masks_zero or isinstance(layer, keras.layers.Masking):
            source = layer
        if source is not None and getattr(layer, "supports_masking", False):
            masked.update(dict.fromkeys(call.outputs, source))


def _uses_mask(layer: Any) -> bool:
    code = getattr(layer.call, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    merges = (keras.layers.Add, keras.layers.Multiply, keras.layers.Average)
    return isinstance(layer, merges) or any(name.endswith("mask") for name in names)


def checked_swaps(swaps: Any) -> dict[Any, Any]:
    """``swap_activations``, with names such as ``"relu"`` made into functions."""
    if swaps is not None and not isinstance(swaps, Mapping):
        raise refuse(
            "swap_activations",
            f"expected a dict, got {swaps!r}. Write {{'relu': {swaps!r}}}.",
        )
    return {_activation(old): _activation(new) for old, new in (swaps or {}).items()}


def _activation(value: Any) -> Any:
    if value is None or isinstance(value, str):
        value = getattr(keras.activations, value or "linear", value)
    if isinstance(value, NeuronType) or (
        callable(value) and not isinstance(value, type)
    ):
        return value
    hint = ""
    if isinstance(value, type) and issubclass(value, NeuronType):
        hint = f" Write {value.__name__}()."
    elif isinstance(value, type):
        hint = " The key nengo.RectifiedLinear() matches every ReLU, layers included."
    raise refuse(
        "swap_activations",
        f"expected an activation function, its name or a neuron type's instance, got "
        f"{value!r}.{hint}",
    )


def checked_scales(scales: Any, graph: Graph) -> dict[Any, float]:
    """
    The scale for each layer that ``scale_firing_rates`` covers.

    A nested model stands for its layers, unless they are named too.
    """
    argument = "Converter.scale_firing_rates"
    if not isinstance(scales, Mapping):
        scale = 1.0 if scales is None else positive(scales, argument)
        return dict.fromkeys(graph.by_layer, scale)
    result: dict[Any, float] = {}
    given = {
        _layer(key, graph): x if isinstance(x, Trimmed) else positive(x, argument)
        for key, x in scales.items()
    }
    for call in reversed(list(walk(graph.calls))):  # outer calls first
        if call.layer in given:
            covered = [inner.layer for inner in walk([call])]
            result.update(dict.fromkeys(covered, given[call.layer]))
    return result


def _layer(key: Any, graph: Graph) -> Any:
    found = [x for x in graph.by_layer if x is key or x.name == str(key)]
    if len(found) != 1:
        raise refuse(
            "scale_firing_rates",
            f"expected each key to be one layer of the model, or its name, but "
            f"{getattr(key, 'name', key)!r} matches {len(found)}. Use model.layers.",
        )
    return found[0]


def checked_feedback(feedback: object, temporal: bool) -> bool:
    """``feedback``, which is off until calibration turns it on."""
    if not isinstance(feedback, bool | np.bool_ | None):
        raise refuse(
            "feedback", f"expected True, False or None, got {brief(feedback)}."
        )
    if feedback and temporal:
        raise refuse(
            "feedback",
            "it carries each step's input into the next, so needs inputs that are "
            "held. With temporal_model=True, leave it out.",
        )
    return bool(feedback)


def network_dtype(graph: Graph) -> str:
    """The precision of the network: float64 if any layer computes in it."""
    layers = [x for x in graph.by_layer if isinstance(x, keras.Layer)]
    used = {layer.compute_dtype: layer.name for layer in reversed(layers)}
    dtype = "float64" if "float64" in used else "float32"
    for short in sorted(used.keys() & {"float16", "bfloat16"}):
        warn(
            f"Layer {used[short]!r} computes in {short}, but the network computes in "
            f"{dtype}, so their results differ by the rounding of {short}."
        )
    return dtype


def check_sharing(graph: Graph) -> None:
    """Refuse trainable weights that two layers share: each would get its own copy."""
    owners: dict[int, keras.Layer] = {}
    for layer, calls in graph.by_layer.items():
        for weight in () if calls[0].body else getattr(layer, "trainable_weights", ()):
            if (first := owners.setdefault(id(weight), layer)) is not layer:
                raise ValueError(
                    f"Layers {first.name!r} and {layer.name!r} share the weight "
                    f"{weight.path!r}, and Nengo objects cannot. Use "
                    "split_shared_weights=True to give each its own copy."
                )


def warn_of_idle_layers(
    scales: object, graph: Graph, scaled: Container[keras.Operation]
) -> None:
    """Warn of each layer that ``scale_firing_rates`` names and that has no neurons."""
    for key in scales if isinstance(scales, Mapping) else ():
        layer = _layer(key, graph)
        if not any(call.layer in scaled for call in walk(graph.by_layer[layer])):
            warn(
                f"scale_firing_rates names layer {layer.name!r}, which has no "
                "neurons. Name the layer that holds the activation."
            )
