"""What Keras layers and functions do inside the loop, over several steps."""

import keras
import nengo
import numpy as np
import pytest
from keras import ops
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.engines.graph.tools import (
    Loss,
    call,
    only_jax,
    only_tensorflow,
    simulator,
)

X = np.random.RandomState(0).randn(4, 3, 2).astype("float32")


def around(*funcs, **settings):
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(**settings)
        source = nengo.Node(np.zeros(2))
        for func in funcs:
            nengo.Probe(nengo_dl.Layer(func)(source))
    return net


def test_moving_statistics_advance_once_per_step_and_use_of_a_shared_layer():
    shared, twin = (keras.layers.BatchNormalization(momentum=0.5) for _ in range(2))
    with simulator(around(shared, shared), minibatch_size=4) as sim:
        call(sim.tensor_graph, X)
        assert not np.any(shared.moving_mean.numpy())
        call(sim.tensor_graph, X, training=True)
    for step in np.repeat(range(3), 2):
        twin(X[:, step], training=True)
    np.testing.assert_allclose(shared.get_weights(), twin.get_weights(), atol=1e-6)


def test_a_weight_penalty_counts_once_and_an_activity_penalty_is_a_mean_over_steps():
    layer = keras.layers.Dense(
        3,
        kernel_regularizer=keras.regularizers.L2(0.5),
        activity_regularizer=keras.regularizers.L2(2.0),
    )
    with simulator(around(layer), minibatch_size=4) as sim:
        (y,) = call(sim.tensor_graph, X, training=True)
        losses = sorted(map(float, sim.tensor_graph.losses))
    expected = [0.5 * np.sum(layer.kernel.numpy() ** 2), 2 * np.mean(np.sum(y**2, -1))]
    np.testing.assert_allclose(losses, sorted(expected), rtol=1e-5)


def test_each_layer_step_example_and_call_has_its_own_dropout_mask():
    with nengo.Network() as net:
        source = nengo.Node(np.zeros(64))
        for _ in range(2):
            nengo.Probe(nengo_dl.Layer(keras.layers.Dropout(0.5))(source))
    with simulator(net, minibatch_size=2) as sim:
        x = np.ones((2, 3, 64))
        masks = [call(sim.tensor_graph, x, training=True) for _ in range(2)]
        sim.reset()
        np.testing.assert_array_equal(
            call(sim.tensor_graph, x, training=True), masks[0]
        )
    assert len(np.unique(np.reshape(masks, (-1, 64)), axis=0)) == 2 * 2 * 2 * 3


def test_freezing_a_layer_later_stops_its_gradient():
    first, second = keras.layers.Dense(1), keras.layers.Dense(1)
    with simulator(around(first, second), minibatch_size=4) as sim:
        before = Loss(sim.tensor_graph, X).gradient()
        first.trainable = False
        after = Loss(sim.tensor_graph, X).gradient()
    assert (len(before), len(after)) == (5, 3)
    np.testing.assert_allclose(after["x"], before["x"], rtol=1e-5)


@only_tensorflow
def test_a_function_with_its_own_noise_gets_the_gradient_of_the_noise_that_it_drew():
    import tensorflow as tf

    with simulator(around(lambda x: x * tf.random.normal(tf.shape(x)))) as sim:
        x = tf.constant(X[:1])
        with tf.GradientTape() as tape:
            tape.watch(x)
            y, _ = sim.tensor_graph([x, tf.constant([[3]])], training=True)
        assert not sim.tensor_graph.compile_outside
    np.testing.assert_allclose(tape.gradient(y, x), y / x, rtol=1e-5)
    assert len(np.unique(y / x)) == x.shape.num_elements()


@only_jax
def test_tensorflow_code_on_jax_is_refused_with_the_remedy():
    module = {
        "__name__": "tensorflow.python.ops",
        "np": np,
    }  # stands in for the real one
    exec("def tanh(x): return np.tanh(np.asarray(x))", module)
    with nengo.Network() as net:
        nengo_dl.Layer(module["tanh"])(nengo.Node([0]), shape_out=(1,))
    with pytest.raises(
        ValidationError, match="'tanh' in .* calls TensorFlow.*keras.ops"
    ):
        simulator(net)


@only_jax
def test_a_function_that_hides_a_random_layer_is_refused_on_jax():
    dropout = keras.layers.Dropout(0.5)
    with pytest.raises(ValidationError, match="Make it a keras.Layer"):
        simulator(around(lambda x: ops.sin(dropout(x, training=True))))
