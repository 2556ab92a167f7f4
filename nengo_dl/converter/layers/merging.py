"""Layers that join several tensors."""

import math
from typing import Any

import keras
import numpy as np

from nengo_dl.converter.base import Verdict, Workshop, register
from nengo_dl.converter.layers.native import NativeConverter, pick


@register(keras.layers.Add)
class ConvertAdd(NativeConverter):
    """Nengo sums the connections into an object. Inputs broadcast, as in Keras."""

    def weight(self, index: int, count: int) -> float | None:
        """The factor on input ``index`` of ``count``; None for 1."""
        return None

    def convert(self, node_id: int) -> Any:
        output, count = self.add_node(node_id), len(self.calls[node_id].inputs)
        for i in range(count):
            pre, shape = self.get_input_obj(node_id, i), self.step_in(node_id, i)
            places = np.arange(pre.size_out).reshape(shape)
            places = np.broadcast_to(places, self.step_out(node_id))
            pre = pick(pre, places, pre.size_out)
            self.connect(pre, output, transform=self.weight(i, count))
        return output


@register(keras.layers.Average)
class ConvertAverage(ConvertAdd):
    """A sum with equal weights."""

    def weight(self, index: int, count: int) -> float | None:
        return 1 / count


@register(keras.layers.Subtract)
class ConvertSubtract(ConvertAdd):
    """A sum with the second input negated."""

    def weight(self, index: int, count: int) -> float | None:
        return -1 if index == 1 else None


def _operation_class(function: Any) -> type:
    """The class behind a symbolic operation, which Keras does not export by name."""
    x, y = keras.Input((1,), name="x"), keras.Input((1,), name="y")
    return type(keras.Function([x, y], function(x, y)).operations[-1])


def _between_tensors(layer: Any, converter: Workshop) -> Verdict:
    for call in converter.graph.by_layer.get(layer, ()):
        if len(call.inputs) != 2 or len({len(x) for x in call.shapes_in}) != 1:
            return False, "it is native only between two tensors of one rank"
    return True, None


@register(_operation_class(keras.ops.add))
class ConvertPlus(ConvertAdd):
    """``x + y``."""

    convertible = staticmethod(_between_tensors)  # type: ignore[assignment]


@register(_operation_class(keras.ops.subtract))
class ConvertMinus(ConvertSubtract):
    """``x - y``."""

    convertible = staticmethod(_between_tensors)  # type: ignore[assignment]


@register(keras.layers.Concatenate)
class ConvertConcatenate(NativeConverter):
    """Each input goes to its own places in the output."""

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        for call in converter.graph.by_layer.get(layer, ()):
            if layer.axis % len(call.shapes_out[0]) == 0:
                raise TypeError(
                    f"Layer {layer.name!r} concatenates along the batch axis, which a "
                    "simulation keeps fixed. Concatenate along another axis."
                )
        return super().convertible(layer, converter)

    def convert(self, node_id: int) -> Any:
        output, shape = self.add_node(node_id), self.step_out(node_id)
        axis = self.layer.axis % (len(shape) + 1) - 1
        count = len(self.calls[node_id].inputs)
        ends = np.cumsum([self.step_in(node_id, i)[axis] for i in range(count)])
        parts = np.split(np.arange(math.prod(shape)).reshape(shape), ends[:-1], axis)
        for i, places in enumerate(parts):
            self.add_connection(node_id, pick(output, places, output.size_in), i)
        return output
