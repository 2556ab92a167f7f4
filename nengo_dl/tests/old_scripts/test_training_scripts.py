"""Training and inference as scripts for NengoDL 3.6 do them, against NumPy."""

import keras
import nengo
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nengo_dl

tf = pytest.importorskip("tensorflow")


def uniform(seed, *shape):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def around(layer, size, **kwargs):
    """A network with only `layer` in it, its input node and its probe."""
    with nengo.Network() as net:
        inp = nengo.Node(np.zeros(size))
        return net, inp, nengo.Probe(nengo_dl.Layer(layer)(inp, **kwargs))


@pytest.mark.parametrize("metrics", [None, ["mae"]], ids=["loss only", "with a metric"])
def test_a_compiled_keras_model_in_a_layer_leaves_evaluate_alone(metrics):
    """A model that was trained or loaded is compiled, with metrics of its own."""
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)])
    model.compile("sgd", loss="mae", metrics=metrics)
    x, y = uniform(0, 4, 1, 3), uniform(1, 4, 1, 2)
    kernel, bias = model.get_weights()
    net, inp, probe = around(model, 3)

    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        sim.compile(loss={probe: "mse"})
        log = sim.evaluate({inp: x}, {probe: y}, verbose=0)

    assert_allclose(log["loss"], np.mean((x @ kernel + bias - y) ** 2), rtol=1e-4)
    assert set(log) == {"loss", "probe_loss"}


def test_the_keras_model_of_a_converted_network_needs_no_bias_input():
    """Nobody should have to feed a constant that the converter made for itself."""
    inp = keras.Input((3,), name="x")
    model = keras.Model(inp, keras.layers.Dense(5, activation="relu")(inp))
    kernel, bias, x = uniform(2, 3, 5), uniform(3, 5), uniform(4, 4, 1, 3)
    model.set_weights([kernel, bias])

    with nengo_dl.Simulator(nengo_dl.Converter(model).net, minibatch_size=4) as sim:
        data = {"x": x, "n_steps": np.ones((4, 1), "int32")}
        got = sim.keras_model.predict(data, batch_size=4, verbose=0)

    assert_allclose(
        tf.nest.flatten(got)[0], np.maximum(x @ kernel + bias, 0), atol=1e-5
    )


def test_a_function_written_for_the_minibatch_size_serves_any_number_of_examples():
    """3.6 only ever called it on whole minibatches."""
    minibatch_size = 4

    def swap_halves(x):
        halves = tf.reshape(x, (minibatch_size, 2, 3))
        return tf.reshape(halves[:, ::-1], (minibatch_size, 6))

    net, inp, probe = around(swap_halves, 6, shape_out=(6,))
    x, y = uniform(5, 10, 2, 6), uniform(6, 10, 2, 6)
    expected = np.roll(x, 3, axis=-1)

    with nengo_dl.Simulator(net, minibatch_size=minibatch_size) as sim:
        got = sim.predict({inp: x}, verbose=0)[probe]
        sim.compile(loss={probe: "mse"})
        loss = sim.evaluate({inp: x}, {probe: y}, verbose=0)["loss"]

    assert len(got) == 10
    assert_allclose(got, expected[: len(got)])
    assert_allclose(loss, np.mean((expected - y)[: len(got)] ** 2), rtol=1e-4)


class HalvedInTraining(keras.layers.Layer):
    def call(self, inputs, training=None):
        return tf.cond(tf.cast(training, tf.bool), lambda: inputs / 2, lambda: inputs)


def test_a_layer_is_always_told_whether_it_is_training():
    """It never gets None: not to find its output shape, and not when it is built."""
    net, inp, probe = around(HalvedInTraining(), 3)
    x = uniform(7, 2, 1, 3)

    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        assert_allclose(sim.predict({inp: x}, verbose=0)[probe], x)


def test_regularize_can_be_called_without_a_target():
    """It ignores the target, so losses that wrap it pass None."""
    x = uniform(8, 4, 2, 3)

    got = nengo_dl.losses.Regularize()(None, tf.constant(x))

    assert_allclose(got, np.linalg.norm(x, axis=-1).mean(), rtol=1e-5)
