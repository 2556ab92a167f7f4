"""Pooling layers, as fixed sparse averages."""

import math
from typing import Any

import nengo
import numpy as np

from nengo_dl.converter.base import Verdict, Workshop, register
from nengo_dl.converter.layers.native import NativeConverter, family


@register(*family("AveragePooling", "GlobalAveragePooling"))
class ConvertAvgPool(NativeConverter):
    """Each output is the mean of the inputs in its window; padding does not count."""

    def convert(self, node_id: int) -> Any:
        layer, shape = self.layer, self.step_in(node_id)
        last = layer.data_format == "channels_last"
        space = shape[:-1] if last else shape[1:]
        sizes = getattr(layer, "pool_size", space)
        strides = getattr(layer, "strides", space)
        same = getattr(layer, "padding", "valid") == "same"
        axes = [
            _windows(*each, same) for each in zip(space, sizes, strides, strict=True)
        ]
        channels = _windows(shape[-1 if last else 0], 1, 1, same=False)
        axes.insert(len(axes) if last else 0, channels)

        output = self.add_node(node_id)
        self.add_connection(node_id, output, transform=_average(axes, shape))
        return output


@register(*family("MaxPooling", "GlobalMaxPooling"))
class ConvertMaxPool(ConvertAvgPool):
    """The average in place of the maximum, if the user accepts that."""

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        if not converter.max_to_avg_pool:
            return False, "a maximum is not linear (max_to_avg_pool=True averages)"
        return super().convertible(layer, converter)


def _windows(length: int, size: int, stride: int, same: bool) -> np.ndarray:
    """The (output, input) pairs along one axis."""
    count = math.ceil((length if same else length - size + 1) / stride)
    before = max((count - 1) * stride + size - length, 0) // 2 if same else 0
    inputs = np.arange(count)[:, None] * stride - before + np.arange(size)
    outputs, offsets = np.nonzero((inputs >= 0) & (inputs < length))
    return np.array([outputs, inputs[outputs, offsets]])


def _average(axes: list[np.ndarray], shape: tuple[int, ...]) -> nengo.Sparse:
    """The matrix that averages over every combination of the pairs of each axis."""
    rows = columns = np.zeros(1, int)
    for (outputs, inputs), length in zip(axes, shape, strict=True):
        rows = np.add.outer(rows * (outputs[-1] + 1), outputs).ravel()
        columns = np.add.outer(columns * length, inputs).ravel()
    order = np.lexsort((columns, rows))
    rows, columns, counts = rows[order], columns[order], np.bincount(rows)
    return nengo.Sparse(
        (len(counts), math.prod(shape)),
        np.column_stack([rows, columns]),
        1 / counts[rows],
    )
