"""A converted network trains as its Keras model does."""

import keras
import numpy as np
import pytest
from keras import layers
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.converter import support
from nengo_dl.tests.converter.support import chain

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back to a TensorNode")


def assert_trains_like_keras(model, x, y, loss, rate, **options):
    converter = nengo_dl.Converter(model, **options)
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


def test_regularisers_add_their_losses_as_in_keras(rng):
    rows = keras.regularizers.OrthogonalRegularizer(0.5, "rows")
    model = chain(
        (6, 2),
        layers.SeparableConv1D(3, 2, dilation_rate=2, depthwise_regularizer="l1"),
        layers.Dense(4, "relu", kernel_regularizer="l2"),
        layers.Flatten(),
        layers.Dense(3, kernel_regularizer=rows, bias_regularizer="l2"),
    )
    x, y = rng.rand(4, 6, 2), rng.rand(4, 3)
    assert_trains_like_keras(model, x, y, "mse", 0.1, allow_fallback=False)


def test_trained_weights_go_back_to_keras_and_fold_into_plain_nengo(rng):
    inner = keras.Sequential([layers.Dense(3, "relu"), layers.Lambda(lambda x: 2 * x)])
    model = chain(
        (5, 2),
        layers.Conv1DTranspose(3, 2),
        layers.BatchNormalization(momentum=0.5),
        layers.ReLU(6, name="relu"),
        layers.SeparableConv1D(4, 2, depth_multiplier=2),
        layers.MaxPooling1D(),
        inner,
        lambda x: x + layers.Dense(3)(x),
        layers.Flatten(),
        layers.Dropout(0.2),
        layers.Dense(2),
    )
    before, data = model.get_weights(), support.samples(model, rng, 8)
    converter = nengo_dl.Converter(model, scale_firing_rates={"relu": 30})
    feed, (probe,) = support.feed(converter, data), support.probes(converter)
    with nengo_dl.Simulator(converter.net, minibatch_size=8) as sim:
        sim.compile(keras.optimizers.Adam(0.02), loss="mse")
        sim.fit(feed, np.ones((8, 1, 2)), epochs=2, verbose=0)
        wanted = sim.predict(feed, verbose=0)[probe]
        folded = converter.fold(sim)
        with pytest.raises(ValidationError, match="Simulator of this net"):
            folded.to_keras(sim)
    trained = folded.model
    for old, kept, new in zip(
        before, model.get_weights(), trained.get_weights(), strict=True
    ):
        assert np.array_equal(old, kept) and not np.array_equal(old, new)
    support.assert_same(support.in_keras(trained, data), [wanted])
    support.assert_same(support.in_nengo_dl(folded, data), [wanted])
    assert folded.scales[trained.get_layer("relu")] == 30
    left = [x for x in folded.net.all_nodes if isinstance(x, nengo_dl.TensorNode)]
    assert [type(x.tensor_func) for x in left] == [layers.Lambda]


def test_training_that_keras_cannot_hold_is_not_dropped_in_silence(rng):
    shared, x = layers.Dense(2, name="twice"), keras.Input((2,))
    model = keras.Model(x, layers.Rescaling(2, name="fixed")(shared(shared(x))))
    converter = nengo_dl.Converter(model, split_shared_weights=True)
    net = converter.net
    ends = converter.layers[model.layers[-1].input], converter.layers[model.output]
    (fixed,) = [c for c in net.connections if (c.pre_obj, c.post_obj) == ends]
    for trains, message in (False, "trained apart"), (True, "no Keras weight"):
        net.config[fixed].trainable = trains
        with nengo_dl.Simulator(net, minibatch_size=2) as sim:
            sim.compile(keras.optimizers.SGD(0.1), loss="mse")
            sim.fit(rng.rand(2, 1, 2), np.ones((2, 1, 2)), verbose=0)
            with pytest.raises(ValidationError, match=message):
                converter.to_keras(sim)


def test_a_temporal_model_folds_with_the_scale_of_a_wrapped_layer():
    model = chain((None, 2), layers.TimeDistributed(layers.Dense(3, "relu")))
    converter = nengo_dl.Converter(model, scale_firing_rates=7, temporal_model=True)
    with nengo_dl.Simulator(converter.net) as sim:
        folded = converter.fold(sim)
    assert folded.scales == {folded.model.layers[1].layer: 7}
    assert np.allclose(folded.model.get_weights()[0], model.get_weights()[0])
