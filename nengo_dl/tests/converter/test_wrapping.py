"""The copy in a TensorNode equals the user's layer, and shares nothing with it."""

import keras
import numpy as np
import pytest
from keras import layers

import nengo_dl
from nengo_dl import Converter
from nengo_dl.tests.converter import support
from nengo_dl.tests.converter.support import chain

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back")

DATA = np.random.RandomState(0).normal(5, 3, (8, 3)).astype("float32")


class Standardized(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.norm, self.dense = layers.Normalization(), layers.Dense(2)
        self.temperature = 1.0

    def call(self, x):
        return self.dense(self.norm(x)) / self.temperature


class RandomFeatures(keras.Layer):
    def build(self, shape):
        self.projection = np.random.normal(size=(shape[-1], 4)).astype("float32")
        self._phases = [keras.random.normal((4,))]
        self.gain = self.add_weight(shape=(4,), initializer="ones")

    def call(self, x):
        return self.gain * keras.ops.matmul(x, self.projection) + self._phases[0]


class Residual(keras.Layer):
    def __init__(self, inner, **kwargs):
        super().__init__(**kwargs)
        self.inner = inner

    def call(self, x):
        return x + self.inner(x)

    def get_config(self):
        return super().get_config() | {"inner": self.inner}


class LoadableResidual(Residual):
    @classmethod
    def from_config(cls, config):
        return cls(keras.saving.deserialize_keras_object(config.pop("inner")), **config)


def block():
    return keras.Sequential(
        [keras.Input((3,)), layers.Dense(5, "relu"), layers.Dense(3)]
    )


def test_copies_keep_statistics_and_attributes_and_train_apart_from_the_model():
    x, adapted = keras.Input((3,)), Standardized()
    made = [adapted, RandomFeatures()]
    made += [cls(block()) for cls in (Residual, LoadableResidual)]
    made += [cls(layers.Dense(3, "tanh")) for cls in (Residual, LoadableResidual)]
    model = keras.Model(x, [layer(x) for layer in made])
    adapted.norm.adapt(DATA)
    adapted.temperature, adapted.dense.trainable = 3.0, False
    before = support.in_keras(model, [DATA])

    converter = Converter(model)
    feed, probes = support.feed(converter, [DATA]), support.probes(converter)
    with nengo_dl.Simulator(converter.net, minibatch_size=8) as sim:
        assert support.n_trainable(sim.keras_model) == support.n_trainable(model)
        first = sim.predict(feed, verbose=0)
        sim.compile(keras.optimizers.Adam(0.1), loss="mse")
        sim.fit(feed, {p: np.zeros((8, 1, p.size_in)) for p in probes}, verbose=0)
        trained = sim.predict(feed, verbose=0)
    support.assert_same([first[probe] for probe in probes], before)
    assert not any(np.allclose(trained[p], first[p]) for p in probes[1:])
    for got, wanted in zip(support.in_keras(model, [DATA]), before, strict=True):
        np.testing.assert_array_equal(got, wanted)


class Opaque(keras.Layer):
    def build(self, shape):
        offset = np.random.rand()
        self.shift = lambda x: x + offset
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        return self.shift(self.gain * x)


def test_a_layer_whose_copy_gives_other_results_is_refused():
    x = keras.Input((3,))
    with pytest.raises(TypeError, match="'mine'.*copy gives other results"):
        Converter(keras.Model(x, Opaque(name="mine")(x)))


def test_a_weight_that_two_layers_share_is_not_untied_in_silence():
    dense = layers.Dense(3, name="tied")
    model = chain((3,), dense, Residual(dense, name="skip"))
    with pytest.raises(ValueError, match="'tied' and 'skip' share.*split_shared"):
        Converter(model)
    assert Converter(model, split_shared_weights=True).verify(inputs=DATA)


def test_verify_in_training_passes_for_a_model_without_weights():
    model = chain((4, 4, 1), layers.AveragePooling2D(2))
    assert Converter(model).verify(training=True)
