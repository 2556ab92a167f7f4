"""A temporal model runs a frame at a time and equals Keras, or is refused."""

import keras
import numpy as np
import pytest
from keras import layers, ops

from nengo_dl import Converter
from nengo_dl.tests.converter.support import chain

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back")


class Gated(keras.Layer):
    def build(self, shape):
        self.conv = layers.Conv1D(shape[-1], 3, padding="same", activation="relu")
        self.conv.build(shape)

    def call(self, x):
        return x + self.conv(x)


def earlier(x):
    return ops.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1]


ACROSS_TIME = {
    "convolution": lambda: layers.Conv1D(2, 3, padding="same", activation="relu"),
    "depthwise": lambda: layers.DepthwiseConv1D(3, padding="same"),
    "inside a custom layer": Gated,
    "attention": lambda: Wrapped(layers.MultiHeadAttention(1, 2)),
    "normalisation": lambda: layers.LayerNormalization(axis=[1, 2]),
    "code on negative values": lambda: layers.Lambda(lambda x: ops.relu(-earlier(x))),
    "code with a zero gate": lambda: layers.Lambda(lambda x: x + 0 * earlier(x)),
    "position": lambda: layers.Lambda(lambda x: x + ops.arange(5.0)[:, None]),
}


class Wrapped(keras.Layer):
    def __init__(self, attention):
        super().__init__()
        self.attention = attention

    def call(self, x):
        return self.attention(x, x)


@pytest.mark.parametrize("case", ACROSS_TIME)
def test_a_layer_that_spans_time_is_refused_even_if_its_weights_hide_that(case):
    layer = ACROSS_TIME[case]()
    model = chain((5, 2), layer)
    model.set_weights([np.zeros(w.shape) for w in model.weights])
    with pytest.raises(TypeError, match=f"'{layer.name}' works across axis 1"):
        Converter(model, temporal_model=True)
