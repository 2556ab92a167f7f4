"""Dense and convolution layers, whose weights become trainable transforms."""

import math
from typing import Any

import keras
import nengo
import numpy as np

from nengo_dl._support.marks import set_penalty
from nengo_dl.converter import temporal
from nengo_dl.converter.base import Verdict, Workshop, register
from nengo_dl.converter.graph import LayerCall
from nengo_dl.converter.layers.native import NativeConverter, family, pick, to_numpy
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.weights import KerasPenalty, Tie


class ConvertWeighted(NativeConverter):
    """A linear map, then a bias for each channel, then an activation."""

    has_weights = True
    unsupported_args = ["quantization_mode"]
    unsupported_training_args = [
        ("lora_enabled", False),
        *(f"{x}_constraint" for x in ("kernel", "bias", "depthwise", "pointwise")),
    ]

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        verdict = super().convertible(layer, converter)
        if not verdict[0] or not converter.allow_fallback:
            return verdict
        # Released parameter files hold the trained weights of these in TensorNodes.
        dilated = np.max(getattr(layer, "dilation_rate", 1)) > 1
        calls = converter.graph.by_layer.get(layer, ())
        if any(cls.handles_time(call, converter.graph) for call in calls):
            return verdict
        penalised = any(x.regularizer for x in layer.weights)
        if dilated or (penalised and not converter.inference_only):
            what = "dilation" if dilated else "a regulariser"
            return False, f"with {what} it is native only with allow_fallback=False"
        return verdict

    def convert(self, node_id: int) -> Any:
        layer = self.layer
        output = self.add_nengo_obj(node_id, activation=layer.activation)
        self.add_weights(node_id, output)
        if layer.use_bias:
            bias = to_numpy(layer.bias)
            if not self.channels_last:
                bias = bias.reshape(-1, *[1] * len(layer.kernel_size))
            bias = self.broadcast_shape(node_id, bias)
            conn = self.add_bias(node_id, output, bias, self.trains(layer.bias))
            self.tie(conn, layer.bias)
        return output

    def add_weights(self, node_id: int, output: Any) -> None:
        """Connect the input to ``output`` through the linear map."""
        raise NotImplementedError

    @property
    def channels_last(self) -> bool:
        """Whether the channels are the last axis."""
        return getattr(self.layer, "data_format", "channels_last") == "channels_last"

    def trains(self, variable: Any) -> bool:
        """Whether Keras would train ``variable``."""
        return any(variable is x for x in self.layer.trainable_weights)

    def tie(self, conn: nengo.Connection, variable: Any, swapped: bool = False) -> None:
        """Note that ``conn`` holds ``variable``, and give it the variable's penalty."""
        if not isinstance(variable, keras.Variable):
            return  # with LoRA, a sum of several
        self.converter.ties.append(Tie(conn, variable, swapped))
        if self.trains(variable) and variable.regularizer is not None:
            shape, share = tuple(variable.shape), 1 / len(self.calls)
            set_penalty(conn, KerasPenalty(variable.regularizer, shape, swapped, share))

    def add_kernel(
        self, pre: Any, post: Any, variable: Any, transform: Any, swapped: bool = False
    ) -> None:
        """Connect through a transform that is made of ``variable``."""
        conn = self.connect(pre, post, self.trains(variable), transform=transform)
        self.tie(conn, variable, swapped)


@register(keras.layers.Dense)
class ConvertDense(ConvertWeighted):
    """A matrix; on more than one axis, a convolution of width 1 to share it."""

    def add_weights(self, node_id: int, output: Any) -> None:
        kernel = to_numpy(self.layer.kernel)
        *places, size = self.step_in(node_id)
        transform: Any = kernel.T
        if math.prod(places) > 1:
            transform = nengo.Convolution(
                self.layer.units,
                (math.prod(places), size),
                (1,),
                (1,),
                init=kernel[None],
            )
        pre, matrix = self.get_input_obj(node_id), isinstance(transform, np.ndarray)
        self.add_kernel(pre, output, self.layer.kernel, transform, swapped=matrix)


@register(*family("Conv"))
class ConvertConv(ConvertWeighted):
    """A ``nengo.Convolution``, grouped or not."""

    @classmethod
    def handles_time(cls, call: LayerCall, graph: Graph) -> bool:
        return temporal.streams(call, graph)

    def add_weights(self, node_id: int, output: Any) -> None:
        kernel = self.layer.kernel
        self.convolve(node_id, output, kernel, to_numpy(kernel), self.layer.groups)

    def convolve(
        self, node_id: int, post: Any, variable: Any, kernel: np.ndarray, groups: int
    ) -> None:
        """Connect the input to ``post`` with the layer's strides and padding."""
        layer, shape = self.layer, self.step_in(node_id)
        pre, strides, padding = self.get_input_obj(node_id), layer.strides, "valid"
        wanted = None
        if temporal.streams(self.calls[node_id], self.converter.graph):
            pre, shape = self._history(node_id), (layer.kernel_size[0], shape[-1])
        elif max(layer.dilation_rate) > 1:
            (pre, shape, wanted), strides = self._phases(node_id), (1,) * len(strides)
        elif layer.padding == "causal":
            places = self._padded(node_id)
            pre, shape = self._gathered(node_id, places), places.shape
        else:
            padding = layer.padding
        transform = nengo.Convolution(
            kernel.shape[-1],
            shape,
            layer.kernel_size,
            strides,
            padding,
            self.channels_last,
            kernel,
            groups,
        )
        if wanted is None:
            self.add_kernel(pre, post, variable, transform)
            return
        mixed = nengo.Node(size_in=transform.size_out, label=self.label(node_id, "all"))
        self.add_kernel(pre, mixed, variable, transform)
        places = np.arange(mixed.size_in).reshape(transform.output_shape.shape)
        for axis, indices in enumerate(wanted, start=not self.channels_last):
            places = places.take(indices, axis)
        self.rearrange(mixed, places, post)

    def _history(self, node_id: int) -> Any:
        """The frames that the kernel sees at this step, from a shift register."""
        width, span = self.step_in(node_id)[-1], temporal.span(self.layer)
        size = (span + 1) * width
        frames = nengo.Node(size_in=size, label=self.label(node_id, "history"))
        self.add_connection(node_id, frames[-width:])
        self.connect(frames[width:], frames[:-width], synapse=nengo.Lowpass(0))
        seen = np.arange(size).reshape(-1, width)[:: self.layer.dilation_rate[0]]
        return pick(frames, seen, size)

    def _padded(self, node_id: int) -> np.ndarray:
        """The place of each input, amid the layer's padding, which is -1."""
        layer, shape = self.layer, self.step_in(node_id)
        widths = [(0, 0)] * len(shape)
        axes = zip(layer.kernel_size, layer.dilation_rate, layer.strides, strict=True)
        for axis, (k, d, s) in enumerate(axes, start=not self.channels_last):
            total = max((k - 1) * d - (shape[axis] - 1) % s, 0)
            widths[axis] = {
                "same": (total // 2, total - total // 2),
                "causal": ((k - 1) * d, 0),
                "valid": (0, 0),
            }[layer.padding]
        places = np.arange(math.prod(shape)).reshape(shape)
        return np.pad(places, widths, constant_values=-1)

    def _phases(
        self, node_id: int
    ) -> tuple[nengo.Node, tuple[int, ...], list[np.ndarray]]:
        """
        The input in an order that makes a dilated convolution a plain one.

        Along each axis, every d-th value from the first comes before every d-th from
        the second, and so on. Also gives the outputs that are wanted, by axis.
        """
        layer, places, wanted = self.layer, self._padded(node_id), []
        axes = zip(layer.kernel_size, layer.dilation_rate, layer.strides, strict=True)
        for axis, (k, d, s) in enumerate(axes, start=not self.channels_last):
            length = places.shape[axis]
            order = np.argsort(np.arange(length) % d, kind="stable")
            places = places.take(order, axis)
            wanted.append(np.argsort(order)[: length - (k - 1) * d : s])
        return self._gathered(node_id, places), places.shape, wanted

    def _gathered(self, node_id: int, places: np.ndarray) -> nengo.Node:
        node = nengo.Node(size_in=places.size, label=self.label(node_id, "padded"))
        self.rearrange(self.get_input_obj(node_id), places, node)
        return node

    def convolve_depthwise(self, node_id: int, post: Any, variable: Any) -> None:
        """The same for a depthwise kernel: each channel is a group."""
        *window, channels, _ = variable.shape
        kernel = to_numpy(variable).reshape(*window, 1, -1)
        self.convolve(node_id, post, variable, kernel, channels)


@register(*family("DepthwiseConv"))
class ConvertDepthwiseConv(ConvertConv):
    """A convolution with as many groups as input channels."""

    def add_weights(self, node_id: int, output: Any) -> None:
        self.convolve_depthwise(node_id, output, self.layer.kernel)


@register(*family("SeparableConv"))
class ConvertSeparableConv(ConvertConv):
    """A depthwise convolution, then one of width 1."""

    def add_weights(self, node_id: int, output: Any) -> None:
        layer, kernel = self.layer, to_numpy(self.layer.pointwise_kernel)
        shape = list(self.step_out(node_id))
        shape[-1 if self.channels_last else 0] = kernel.shape[-2]
        label = self.label(node_id, "depthwise")
        middle = nengo.Node(size_in=math.prod(shape), label=label)
        self.convolve_depthwise(node_id, middle, layer.depthwise_kernel)
        ones = kernel.shape[:-2]
        transform = nengo.Convolution(
            layer.filters,
            tuple(shape),
            ones,
            ones,
            "valid",
            self.channels_last,
            kernel,
        )
        self.add_kernel(middle, output, layer.pointwise_kernel, transform)


@register(*(getattr(keras.layers, f"Conv{rank}DTranspose") for rank in (1, 2, 3)))
class ConvertConvTranspose(ConvertWeighted):
    """A ``nengo.ConvolutionTranspose``."""

    unsupported_args = [("dilation_rate", 1), "quantization_mode"]

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        verdict = super().convertible(layer, converter)
        for call in converter.graph.by_layer.get(layer, ()):
            if verdict[0] and not _inverts(
                layer, call.shapes_in[0], call.shapes_out[0]
            ):
                return False, (
                    f"with output_padding={layer.output_padding} it is not the "
                    "transpose of a convolution"
                )
        return verdict

    def add_weights(self, node_id: int, output: Any) -> None:
        layer = self.layer
        transform = nengo.ConvolutionTranspose(
            layer.filters,
            self.step_in(node_id),
            self.step_out(node_id),
            layer.kernel_size,
            layer.strides,
            layer.padding,
            self.channels_last,
            to_numpy(layer.kernel).swapaxes(-1, -2),
        )
        pre = self.get_input_obj(node_id)
        self.add_kernel(pre, output, layer.kernel, transform, swapped=True)


def _inverts(layer: Any, shape_in: Any, shape_out: Any) -> bool:
    """Whether a convolution with the layer's settings maps the output to the input."""
    axes = slice(1, -1) if layer.data_format == "channels_last" else slice(2, None)
    lost = [k - 1 if layer.padding == "valid" else 0 for k in layer.kernel_size]
    return all(
        small is None or math.ceil((large - n) / stride) == small
        for small, large, n, stride in zip(
            shape_in[axes], shape_out[axes], lost, layer.strides, strict=True
        )
    )
