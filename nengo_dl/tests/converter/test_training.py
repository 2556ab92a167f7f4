"""A converted network trains as its Keras model does."""

import keras
import numpy as np
import pytest
from keras import layers

import nengo_dl
from nengo_dl.tests.converter.support import chain

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back to a TensorNode")


def assert_trains_like_keras(model, x, y, loss, rate):
    converter = nengo_dl.Converter(model)
    flat = [array.reshape(len(x), 1, -1) for array in (x, y)]
    with nengo_dl.Simulator(converter.net, minibatch_size=len(x)) as sim:
        sim.compile(keras.optimizers.SGD(rate), loss=loss)
        ours = sim.fit(*flat, epochs=4, verbose=0).history["loss"]
    model.compile(keras.optimizers.SGD(rate), loss)
    theirs = model.fit(x, y, epochs=4, verbose=0).history["loss"]
    np.testing.assert_allclose(ours, theirs, rtol=1e-3)


@pytest.mark.parametrize(
    ("activation", "kernel", "label", "loss"),
    [
        ("softmax", [100, -100], 1, "sparse_categorical_crossentropy"),
        ("sigmoid", [30], 0, "binary_crossentropy"),
    ],
)
def test_a_head_learns_from_a_confident_mistake(activation, kernel, label, loss):
    model = chain((1,), layers.Dense(len(kernel), activation))
    model.set_weights([np.array([kernel]), np.zeros(len(kernel))])
    x, y = np.ones((2, 1), "float32"), np.full((2, 1), label, "float32")
    assert_trains_like_keras(model, x, y, loss, rate=1.0)
