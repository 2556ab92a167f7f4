"""Time as an axis of Keras tensors, and as the steps of a simulation."""

import math

import keras
import numpy as np

from nengo_dl._support.copying import sublayers
from nengo_dl.converter.graph import LayerCall, Shape, walk
from nengo_dl.converter.lookup import Graph

_ACROSS_AXIS_1 = (
    keras.layers.RNN,
    keras.layers.Attention,
    keras.layers.MultiHeadAttention,
    keras.layers.GroupQueryAttention,
    keras.layers.GroupNormalization,
)
_CONVOLUTIONS = (
    keras.layers.Conv1D,
    keras.layers.DepthwiseConv1D,
    keras.layers.SeparableConv1D,
)
# Each example of a trial is drawn from one of these ranges.
_RANGES = np.array([(0, 2), (-2, 0), (-1, 1), (0, 1e3), (-1e3, 0), (-30, 30)])


def step_shape(shape: Shape, timed: bool) -> Shape:
    """The shape of one example for one step. A time axis stays, with length 1."""
    return (1, *shape[2:]) if timed else tuple(shape[1:])


def step_size(shape: Shape, timed: bool) -> int:
    """The number of values in one example for one step."""
    return math.prod(step_shape(shape, timed))


def span(layer: keras.Layer) -> int:
    """How many steps back a 1-D convolution looks."""
    return (layer.kernel_size[0] - 1) * layer.dilation_rate[0]


def streams(call: LayerCall, graph: Graph) -> bool:
    """Whether it is a convolution over time, whose output keeps step with its input."""
    layer = call.layer
    if not (call.timed and _slides_over_time(layer) and span(layer)):
        return False
    before = (x for x in walk(graph.calls) if call.inputs[0] in x.outputs)
    return layer.padding == "causal" or any(pads_a_stream(x, graph) for x in before)


def pads_a_stream(call: LayerCall, graph: Graph) -> bool:
    """Whether it only adds the zeros that make the convolutions after it causal."""
    layer, value = call.layer, call.outputs[0]
    if not call.timed or type(layer) is not keras.layers.ZeroPadding1D:
        return False
    readers = (x.layer for x in walk(graph.calls) if value in x.inputs and not x.body)
    return (
        value not in graph.outputs
        and layer.data_format == "channels_last"
        and all(
            _slides_over_time(x)
            and (x.padding, *layer.padding) == ("valid", span(x), 0)
            for x in readers
        )
    )


def _slides_over_time(layer: keras.Operation) -> bool:
    return (
        type(layer) in _CONVOLUTIONS
        and layer.data_format == "channels_last"
        and tuple(layer.strides) == (1,)
    )


def check_stepwise(call: LayerCall) -> None:
    """Refuse a layer of a temporal model whose result at a step needs other steps."""
    if call.timed and not _is_stepwise(call):
        raise TypeError(
            f"Layer {call.layer.name!r} works across axis 1, which temporal_model=True "
            "makes time: a simulation sees one step at a time. Wrap the layer in "
            "keras.layers.TimeDistributed, or leave out temporal_model. A Conv1D needs "
            "padding='causal' and strides=1."
        )


def _is_stepwise(call: LayerCall) -> bool:
    shapes = call.shapes_in + call.shapes_out
    if any(len(shape) < 2 or None in shape[2:] for shape in shapes):
        return False
    if len({shape[1] for shape in shapes} - {None}) > 1:
        return False
    if call.shapes_in[0][1] == 1:
        return True
    return not _is_set_across_time(call.layer, call.shapes_in[0]) and _passes(call)


def _is_set_across_time(layer: keras.Operation, shape: Shape) -> bool:
    """Whether the settings of a layer, or of one in it, span axis 1 of its input."""
    if isinstance(layer, _ACROSS_AXIS_1):
        return True
    if (
        not isinstance(layer, keras.Layer)
        or type(layer) is keras.layers.TimeDistributed
    ):
        return False
    if any(cls.__module__.startswith("keras.") for cls in _own_classes(layer)):
        if _has_window_or_axis_on_time(layer, len(shape)):
            return True
    for inner in sublayers(layer):
        built = (inner.get_build_config() or {}).get("input_shape") or shape
        if built[1:2] and built[1] == shape[1] and _is_set_across_time(inner, built):
            return True
    return False


def _own_classes(layer: keras.Layer) -> set[type]:
    return set(type(layer).__mro__) - set(keras.Model.__mro__)


def _has_window_or_axis_on_time(layer: keras.Layer, rank: int) -> bool:
    window = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)
    if window and getattr(layer, "data_format", None) == "channels_first":
        return bool(layer.weights)  # time is the channels
    if window:
        return np.ravel(window)[0] > 1 or np.ravel(getattr(layer, "strides", 1))[0] > 1
    axes = keras.tree.flatten(getattr(layer, "axis", None))
    return any(axis is not None and axis % rank == 1 for axis in axes)


def _passes(call: LayerCall) -> bool:
    """
    Try the code, which has no settings to read.

    Moving the steps about must do the same to the output, and a NaN at one step must
    leave the others alone: it gets through a weight of zero, where a number does not.
    """
    steps, rng = call.shapes_in[0][1] or 16, np.random.RandomState(0)
    data = []
    for value, shape in zip(call.inputs, call.shapes_in, strict=True):
        ranges = _RANGES if "float" in value.dtype else _RANGES[[0] * len(_RANGES)]
        size = (steps, *shape[2:])
        data.append(np.array([rng.uniform(low, high, size) for low, high in ranges]))
    order, middle = np.r_[1, np.arange(steps - 1)[::-1]], steps // 2
    spoiled = [x.copy() for x in data]
    for value, x in zip(call.inputs, spoiled, strict=True):
        x[:, middle] = np.nan if "float" in value.dtype else 0
    others = np.arange(steps) != middle
    runs = [call.infer(x) for x in (data, [x[:, order] for x in data], spoiled)]
    return all(
        y.shape[1] == steps
        and _same(y[:, order], moved)
        and _same(y[:, others], beside[:, others])
        for y, moved, beside in zip(*runs, strict=True)
    )


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    """Equal but for rounding, which goes by the size of each example."""
    sizes = [np.abs(x[np.isfinite(x)], dtype=float).max(initial=1) for x in a]
    return all(
        np.allclose(x, y, 1e-3, 1e-5 * size, equal_nan=True)
        for x, y, size in zip(a, b, sizes, strict=True)
    )
