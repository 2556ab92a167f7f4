"""Layers that treat each value by itself: activations, normalisation and dropout."""

from typing import Any

import keras
import numpy as np

from nengo_dl.converter.base import Verdict, Workshop, register
from nengo_dl.converter.layers.native import NativeConverter, family, to_numpy
from nengo_dl.neurons import LeakyReLU

layers = keras.layers
_AUGMENTATION = ("Random", "RandAugment", "AugMix", "CutMix", "MixUp")


@register(layers.Activation)
class ConvertActivation(NativeConverter):
    """Neurons with no bias."""

    def activation(self) -> Any:
        """The layer's function, or its neuron type."""
        return self.layer.activation

    def convert(self, node_id: int) -> Any:
        output = self.add_nengo_obj(node_id, activation=self.activation())
        self.add_connection(node_id, output)
        return output


@register(layers.LeakyReLU)
class ConvertLeakyReLU(ConvertActivation):
    """``nengo_dl.LeakyReLU`` neurons."""

    def activation(self) -> Any:
        return LeakyReLU(negative_slope=self.layer.negative_slope)


@register(layers.ReLU)
class ConvertReLU(ConvertLeakyReLU):
    """Rectifiers, which a swap of either spelling of ``relu`` replaces."""

    unsupported_args = [("threshold", 0)]

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        if layer.max_value is not None and layer.negative_slope != 0:
            return False, "it has both a max_value and a negative_slope"
        return super().convertible(layer, converter)

    def activation(self) -> Any:
        return super().activation() if self.layer.negative_slope else self.relu()

    def convert(self, node_id: int) -> Any:
        if self.layer.max_value is None:
            return super().convert(node_id)
        output = self.add_capped(node_id, float(self.layer.max_value))
        self.add_connection(node_id, output)
        return output


@register(layers.Softmax)
class ConvertSoftmax(ConvertActivation):
    """A plain node, where no TensorNode is allowed."""

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        if not converter.hosts_softmax:
            return False, "a softmax needs inference_only=True and allow_fallback=False"
        for call in converter.graph.by_layer.get(layer, ()):
            last = (-1, len(call.shapes_in[0]) - 1)
            if len(call.inputs) > 1 or layer.axis not in last:
                return False, "it has a mask, or is not over the last axis"
        return super().convertible(layer, converter)

    def activation(self) -> Any:
        return keras.activations.softmax


class ConvertAffine(NativeConverter):
    """A fixed scale and shift."""

    def coefficients(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        """The scale and the shift, which broadcast to a batch of ``rank`` axes."""
        raise NotImplementedError

    def convert(self, node_id: int) -> Any:
        shape = self.step_in(node_id)
        scale, shift = self.coefficients(len(shape) + 1)
        output = self.add_node(node_id)
        diagonal = np.broadcast_to(scale, (1, *shape)).ravel()
        self.add_connection(
            node_id, output, transform=scale.item() if scale.size == 1 else diagonal
        )
        shift = self.broadcast_shape(node_id, shift)
        self.add_bias(node_id, output, shift, trainable=False)
        return output


@register(layers.Rescaling)
class ConvertRescaling(ConvertAffine):
    """``x * scale + offset``."""

    def coefficients(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        scale = np.asarray(self.layer.scale, float)
        if scale.ndim and keras.config.image_data_format() == "channels_first":
            scale = scale.reshape(scale.shape + (1,) * (3 - scale.ndim))
        return scale, np.asarray(self.layer.offset, float)


@register(layers.Normalization)
class ConvertNormalization(ConvertAffine):
    """``(x - mean) / deviation``, or its inverse."""

    def coefficients(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        mean = to_numpy(self.layer.mean).astype(float)
        variance = to_numpy(self.layer.variance).astype(float)
        deviation = np.maximum(np.sqrt(variance), keras.config.epsilon())
        if self.layer.invert:
            return deviation, mean
        return 1 / deviation, -mean / deviation


def _outside_training(layer: Any, converter: Workshop, fixed: bool) -> Verdict:
    """Whether the layer will only ever act as it does in inference."""
    modes = {call.training for call in converter.graph.by_layer.get(layer, ())}
    if True in modes:
        return False, "the model calls it with training=True"
    if converter.inference_only or fixed:
        return True, None
    return False, "it acts differently in training, so needs inference_only=True"


@register(layers.BatchNormalization)
class ConvertBatchNormalization(ConvertAffine):
    """The scale and shift that the moving statistics give."""

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        # Keras runs a frozen one on its moving statistics whatever the mode.
        native, reason = _outside_training(layer, converter, fixed=False)
        if native or not layer.trainable:
            return super().convertible(layer, converter)
        return False, f"{reason} (or trainable=False)"

    def coefficients(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        layer, shape = self.layer, [1] * rank
        shape[layer.axis] = -1
        mean, variance = to_numpy(layer.moving_mean), to_numpy(layer.moving_variance)
        scale = 1 / np.sqrt(variance.astype(float) + layer.epsilon)
        scale *= to_numpy(layer.gamma) if layer.scale else 1
        shift = (to_numpy(layer.beta) if layer.center else 0) - mean * scale
        return scale.reshape(shape), shift.reshape(shape)


@register(layers.Identity, layers.Reshape, layers.ActivityRegularization)
class ConvertIdentity(NativeConverter):
    """No object: Nengo's vectors are flat already."""

    def convert(self, node_id: int) -> Any:
        return self.get_input_obj(node_id)


@register(
    layers.Dropout,
    layers.AlphaDropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
    *family("SpatialDropout"),
    *(getattr(layers, name) for name in dir(layers) if name.startswith(_AUGMENTATION)),
)
class ConvertDropout(ConvertIdentity):
    """Outside training, these layers do nothing."""

    @classmethod
    def convertible(cls, layer: Any, converter: Workshop) -> Verdict:
        calls = converter.graph.by_layer.get(layer, ())
        if any(call.shapes_in != call.shapes_out for call in calls):
            return False, "it changes the shape, or has several inputs"
        off = all(call.training is False for call in calls)
        verdict = _outside_training(layer, converter, fixed=off)
        return super().convertible(layer, converter) if verdict[0] else verdict
