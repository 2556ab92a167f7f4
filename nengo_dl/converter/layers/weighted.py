"""Dense and convolution layers, whose weights become trainable transforms."""

import math
from typing import Any

import keras
import nengo
import numpy as np

from nengo_dl.converter.base import Verdict, Workshop, register
from nengo_dl.converter.layers.native import NativeConverter, family, to_numpy


class ConvertWeighted(NativeConverter):
    """A linear map, then a bias for each channel, then an activation."""

    has_weights = True
    unsupported_args = [("dilation_rate", 1), "quantization_mode"]
    unsupported_training_args = [
        ("lora_enabled", False),
        *(
            f"{weights}_{rule}"
            for weights in ("kernel", "bias", "depthwise", "pointwise")
            for rule in ("regularizer", "constraint")
        ),
    ]

    def convert(self, node_id: int) -> Any:
        layer = self.layer
        output = self.add_nengo_obj(node_id, activation=layer.activation)
        self.add_weights(node_id, output)
        if layer.use_bias:
            bias = to_numpy(layer.bias)
            if not self.channels_last:
                bias = bias.reshape(-1, *[1] * len(layer.kernel_size))
            bias = self.broadcast_shape(node_id, bias)
            self.add_bias(node_id, output, bias, self.trains(layer.bias))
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
        trainable = self.trains(self.layer.kernel)
        self.add_connection(node_id, output, trainable=trainable, transform=transform)


@register(*family("Conv"))
class ConvertConv(ConvertWeighted):
    """A ``nengo.Convolution``, grouped or not."""

    def add_weights(self, node_id: int, output: Any) -> None:
        kernel = self.layer.kernel
        self.convolve(node_id, output, kernel, to_numpy(kernel), self.layer.groups)

    def convolve(
        self, node_id: int, post: Any, variable: Any, kernel: np.ndarray, groups: int
    ) -> nengo.Convolution:
        """Connect the input to ``post`` with the layer's strides and padding."""
        pre, shape = self.get_input_obj(node_id), self.step_in(node_id)
        padding = self.layer.padding
        if padding == "causal":
            padding = "valid"
            pre, shape = self._pad_front(node_id)
        transform = nengo.Convolution(
            kernel.shape[-1],
            shape,
            self.layer.kernel_size,
            self.layer.strides,
            padding,
            self.channels_last,
            kernel,
            groups,
        )
        self.connect(pre, post, self.trains(variable), transform=transform)
        return transform

    def _pad_front(self, node_id: int) -> tuple[nengo.Node, tuple[int, ...]]:
        widths = [(self.layer.kernel_size[0] - 1, 0), (0, 0)]
        filled = np.pad(
            np.ones(self.step_in(node_id)), widths[:: 1 if self.channels_last else -1]
        )
        padded = nengo.Node(size_in=filled.size, label=self.label(node_id, "padded"))
        self.add_connection(node_id, padded[np.flatnonzero(filled)])
        return padded, filled.shape

    def convolve_depthwise(self, node_id: int, post: Any, variable: Any) -> Any:
        """The same for a depthwise kernel: each channel is a group."""
        *window, channels, _ = variable.shape
        kernel = to_numpy(variable).reshape(*window, 1, -1)
        return self.convolve(node_id, post, variable, kernel, channels)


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
        size = output.size_in // layer.filters * kernel.shape[-2]
        middle = nengo.Node(size_in=size, label=self.label(node_id, "depthwise"))
        first = self.convolve_depthwise(node_id, middle, layer.depthwise_kernel)
        ones = kernel.shape[:-2]
        transform = nengo.Convolution(
            layer.filters,
            first.output_shape,
            ones,
            ones,
            "valid",
            self.channels_last,
            kernel,
        )
        self.connect(
            middle, output, self.trains(layer.pointwise_kernel), transform=transform
        )


@register(*(getattr(keras.layers, f"Conv{rank}DTranspose") for rank in (1, 2, 3)))
class ConvertConvTranspose(ConvertWeighted):
    """A ``nengo.ConvolutionTranspose``."""

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        for call in converter.graph.by_layer.get(layer, ()):
            if not _inverts(layer, call.shapes_in[0], call.shapes_out[0]):
                return False, (
                    f"with output_padding={layer.output_padding} it is not the "
                    "transpose of a convolution"
                )
        return super().convertible(layer, converter)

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
        trainable = self.trains(layer.kernel)
        self.add_connection(node_id, output, trainable=trainable, transform=transform)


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
