"""Pooling layers: fixed sparse averages, and maxima made of rectifiers."""

import math
from typing import Any

import nengo
import numpy as np

from nengo_dl._support.marks import mark_internal
from nengo_dl.converter.base import register
from nengo_dl.converter.layers.native import NativeConverter, family, pick


@register(*family("AveragePooling", "GlobalAveragePooling"))
class ConvertAvgPool(NativeConverter):
    """Each output is the mean of the inputs in its window; padding does not count."""

    def windows(self, node_id: int) -> list[np.ndarray]:
        """For each axis, the (output, input) pairs."""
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
        return axes

    def convert(self, node_id: int) -> Any:
        output = self.add_node(node_id)
        average = _average(self.windows(node_id), self.step_in(node_id))
        self.add_connection(node_id, output, transform=average)
        return output


@register(*family("MaxPooling", "GlobalMaxPooling"))
class ConvertMaxPool(ConvertAvgPool):
    """
    A knockout along each axis, in rounds of ``max(a, b) = a + relu(b - a)``.

    With ``max_to_avg_pool``, the average.
    """

    def convert(self, node_id: int) -> Any:
        if self.converter.max_to_avg_pool:
            return super().convert(node_id)
        shape = self.step_in(node_id)
        obj = nengo.Node(size_in=math.prod(shape), label=self.label(node_id, "input"))
        self.add_connection(node_id, obj)
        places: np.ndarray = np.arange(obj.size_out).reshape(shape)
        for axis, pairs in enumerate(self.windows(node_id)):
            places = np.moveaxis(places.take(_filled(pairs), axis), axis + 1, -1)
            while places.shape[-1] > 1:
                obj, places = self._round(
                    node_id, obj, places, f"{axis}_{places.shape[-1]}"
                )
            places = places[..., 0]
        output = mark_internal(self.add_node(node_id))
        mark_internal(self.connect(pick(obj, places, obj.size_out), output))
        return output

    def _round(
        self, node_id: int, pre: Any, places: np.ndarray, name: str
    ) -> tuple[nengo.Node, np.ndarray]:
        """Halve the last axis of ``pre[places]``. An odd one out goes through."""
        pairs = places.shape[-1] // 2
        a, b = places[..., :-pairs], places[..., -pairs:]
        label = self.label(node_id, f"max{name}")
        winners = mark_internal(nengo.Node(size_in=a.size, label=label))
        excess = self.add_rectifiers(node_id, b.size, f"excess{name}")
        seats, size = np.arange(a.size).reshape(a.shape), pre.size_out
        for source, post, transform in [
            (pick(pre, a, size), winners, None),
            (pick(pre, b, size), excess, None),
            (pick(pre, a[..., :pairs], size), excess, -1),
            (excess, pick(winners, seats[..., :pairs], a.size), None),
        ]:
            mark_internal(self.connect(source, post, transform=transform))
        return winners, seats


def _filled(pairs: np.ndarray) -> np.ndarray:
    """The inputs of each output. A window that padding cuts short repeats its last."""
    counts = np.bincount(pairs[0])[:, None]
    starts = np.cumsum(counts)[:, None] - counts
    return pairs[1][starts + np.minimum(np.arange(counts.max()), counts - 1)]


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
