"""Layers that only move, repeat or drop values, or add zeros."""

from typing import Any

import keras
import numpy as np

from nengo_dl.converter.base import register
from nengo_dl.converter.graph import LayerCall
from nengo_dl.converter.layers.native import NativeConverter, family, to_numpy
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.temporal import pads_a_stream


@register(
    keras.layers.Permute,
    keras.layers.RepeatVector,
    *family("Cropping", "UpSampling", "ZeroPadding"),
)
class ConvertRearrangement(NativeConverter):
    """A sliced connection. The layer itself says where each value goes."""

    unsupported_args = [("interpolation", "nearest")]

    @classmethod
    def handles_time(cls, call: LayerCall, graph: Graph) -> bool:
        return pads_a_stream(call, graph)

    def sources(self, node_id: int) -> np.ndarray:
        """For each output, the place of the input that it copies; -1 for a zero."""
        shape = self.step_in(node_id)
        places = np.arange(1, np.prod(shape) + 1).reshape(1, *shape)
        moved = self.layer.call(keras.ops.convert_to_tensor(places, "int32"))
        return to_numpy(moved).astype(int).ravel() - 1

    def convert(self, node_id: int) -> Any:
        pre = self.get_input_obj(node_id)
        if pads_a_stream(self.calls[node_id], self.converter.graph):
            return pre  # a convolution's history begins as zeros
        output = self.add_node(node_id)
        self.rearrange(pre, self.sources(node_id), output)
        return output


@register(keras.layers.Flatten)
class ConvertFlatten(ConvertRearrangement):
    """No object, unless channels come first: Keras then moves them to the end."""

    def convert(self, node_id: int) -> Any:
        if self.layer.data_format == "channels_first":
            return super().convert(node_id)
        return self.get_input_obj(node_id)
