"""Layers that hold other layers, and layers that stay Keras code."""

import functools
from typing import Any

import keras
import nengo
import numpy as np

from nengo_dl._support.marks import mark_internal
from nengo_dl.converter.base import (
    LayerConverter,
    Verdict,
    Workshop,
    register,
    spellings,
)
from nengo_dl.converter.graph import InputSlot, LayerCall
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.temporal import check_stepwise, step_shape, step_size
from nengo_dl.converter.wrapping import (
    FlatCall,
    Signature,
    ends_with_activation,
    trained_copy,
)
from nengo_dl.tensor_node import TensorNode


class ConvertModel(LayerConverter):
    """A nested Functional or Sequential model becomes a subnetwork."""

    @classmethod
    def handles_time(cls, call: LayerCall, graph: Graph) -> bool:
        return True  # each of its layers is checked

    def convert(self, node_id: int) -> list[Any]:
        call = self.calls[node_id]
        with nengo.Network(label=self.label(node_id)):
            self.converter.convert_calls(call.body or ())
        return [self.converter.objects[value] for value in call.outputs]


@register(keras.layers.TimeDistributed)
class ConvertTimeDistributed(LayerConverter):
    """The wrapped layer, which a simulation applies at each step anyway."""

    allow_fallback = False

    @classmethod
    def handles_time(cls, call: LayerCall, graph: Graph) -> bool:
        return True

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        if not all(call.timed for call in converter.graph.by_layer.get(layer, ())):
            return False, "it needs temporal_model=True, and there is one time axis"
        return super().convertible(layer, converter)

    def convert(self, node_id: int) -> list[Any]:
        call = self.calls[node_id]
        self.converter.convert_calls(call.body or ())
        return [self.converter.objects[value] for value in call.outputs]


class ConvertFallback(LayerConverter):
    """A TensorNode that holds a copy of the layer. All applications share the copy."""

    def convert(self, node_id: int) -> list[Any]:
        call = self.calls[node_id]
        if _is_recurrent(call):
            return [self._add_cell(node_id)]
        check_stepwise(call)
        if any(None in shape[1 + call.timed :] for shape in call.shapes_out):
            raise TypeError(
                f"Layer {self.layer.name!r} has the output shape {call.shapes_out[0]}, "
                "and a Nengo object needs a fixed size. Give its class a "
                "compute_output_shape."
            )
        if self._is_simple(call):
            shapes = self.input_shape(node_id), self.output_shape(node_id)
            node = TensorNode(self._copy, *shapes, False, self.label(node_id))
            self.add_connection(node_id, node)
            results = [node]
        else:
            results = self._add_flat_call(node_id)
        if not self._spares_activation:
            return results
        neurons = self.add_nengo_obj(node_id, activation=self.layer.activation)
        mark_internal(getattr(neurons, "ensemble", neurons))
        mark_internal(self.connect(results[0], neurons))
        return [neurons]

    @functools.cached_property
    def _spares_activation(self) -> bool:
        """Whether the layer ends with a ReLU, which can then be neurons outside it."""
        layer, call = self.layer, self.calls[0]
        if vars(layer).get("activation") not in spellings("relu") + spellings("relu6"):
            return False
        if not layer.variables or len(call.outputs) > 1:
            return False
        if layer.activity_regularizer and not self.converter.inference_only:
            return False
        return ends_with_activation(self._whole_copy, call.arguments, call.specs())

    @functools.cached_property
    def _whole_copy(self) -> Any:
        call = self.calls[0]
        copy = trained_copy(self.layer, call.arguments, call.specs())
        if copy is not self.layer:
            self.converter.copies[self.layer] = copy
        return copy

    @functools.cached_property
    def _copy(self) -> Any:
        if self._spares_activation:
            self._whole_copy.activation = keras.activations.linear
        return self._whole_copy

    def _is_simple(self, call: LayerCall) -> bool:
        """Whether the layer itself has the form that a TensorNode calls."""
        values = call.inputs + call.outputs
        return (
            isinstance(self.layer, keras.Layer)
            and _takes_one_tensor(call)
            and not call.timed
            and [value.dtype for value in values] == [self.converter.dtype] * 2
        )

    def _add_flat_call(self, node_id: int) -> list[Any]:
        call = self.calls[node_id]
        signature = Signature(
            call.arguments,
            [step_shape(shape, call.timed) for shape in call.shapes_in],
            [value.dtype for value in call.inputs],
        )
        name, dtype = f"{self.layer.name}_call", self.converter.dtype
        layer = FlatCall(self._copy, signature, name=name, dtype=dtype)
        ins, outs = _spans(call.shapes_in, call), _spans(call.shapes_out, call)
        node = TensorNode(
            layer, ins[-1].stop, outs[-1].stop, False, self.label(node_id)
        )
        for i, span in enumerate(ins):
            self.add_connection(node_id, node[span], input_idx=i)
        if len(outs) == 1:
            return [node]
        parts = []
        for i, span in enumerate(outs):
            label = self.label(node_id, f"output{i}")
            parts.append(nengo.Node(size_in=span.stop - span.start, label=label))
            self.connect(node[span], parts[-1])
        return parts

    def _add_cell(self, node_id: int) -> TensorNode:
        shapes = self.input_shape(node_id), self.output_shape(node_id)
        node = TensorNode(self._copy.cell, *shapes, False, self.label(node_id))
        self.add_connection(node_id, node)
        return node


def _takes_one_tensor(call: LayerCall) -> bool:
    args, kwargs = call.arguments
    return len(args) == 1 and isinstance(args[0], InputSlot) and not kwargs


def _is_recurrent(call: LayerCall) -> bool:
    """Whether it is an RNN of a temporal model, whose cell the simulation can step."""
    layer = call.layer
    if not (call.timed and isinstance(layer, keras.layers.RNN)):
        return False
    if not (layer.go_backwards or layer.return_state):
        if _takes_one_tensor(call) and len(call.shapes_in[0]) == 3:
            return True
    raise TypeError(
        f"Layer {layer.name!r} cannot be stepped by a simulation. With "
        "temporal_model=True an RNN needs no go_backwards or return_state, "
        "and a flat sequence as its only argument."
    )


def _spans(shapes: Any, call: LayerCall) -> list[slice]:
    ends = np.cumsum([0] + [step_size(shape, call.timed) for shape in shapes]).tolist()
    return list(map(slice, ends[:-1], ends[1:]))
