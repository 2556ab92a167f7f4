"""Keras layers and functions inside a network, against plain Keras and NumPy."""

import copy

import keras
import nengo
import numpy as np
import pytest
from keras import layers, ops
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl import Layer, TensorNode
from nengo_dl.plan.trainability import trainability


def around(func, size, **layer_args):
    with nengo.Network(seed=0) as net:
        source = nengo.Node(np.zeros(size))
        return net, source, nengo.Probe(Layer(func)(source, **layer_args))


class Timed(keras.Layer):
    def call(self, inputs):
        t, x = inputs
        return t * x


def test_functions_and_layers_get_the_time_and_a_shaped_input():
    values = np.arange(6.0).reshape(2, 3)
    with nengo.Network() as net:
        source = nengo.Node(values.ravel())
        both = TensorNode(lambda t, x: ops.transpose(x, (0, 2, 1)) + t, shape_in=(2, 3))
        layer = TensorNode(Timed(), shape_in=6)
        clock = TensorNode(lambda t: ops.reshape(ops.sin(t), (1, 1)))
        for node in (both, layer):
            nengo.Connection(source, node, synapse=None)
        probes = [nengo.Probe(node) for node in (both, layer, clock)]
    assert (both.shape_out, both.size_in, clock.size_in) == ((3, 2), 6, 0)
    with nengo_dl.Simulator(net) as sim:
        sim.run_steps(4)
    t = sim.trange()[:, None]
    wanted = [values.T.ravel() + t, values.ravel() * t, np.sin(t)]
    for probe, y in zip(probes, wanted, strict=True):
        assert_allclose(sim.data[probe], y, rtol=1e-5)


def test_a_whole_model_trains_as_in_keras_with_statistics_and_regularisers(rng):
    def make():
        dense = layers.Dense(3, "tanh", kernel_regularizer=keras.regularizers.L2(0.1))
        return keras.Sequential([keras.Input((4,)), dense, layers.BatchNormalization()])

    inside, plain = make(), make()
    plain.set_weights(inside.get_weights())
    x, y = rng.randn(8, 4), rng.randn(8, 3)
    net, source, probe = around(inside, 4)
    with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        sim.compile(keras.optimizers.SGD(0.1), loss="mse")
        ours = sim.fit(x[:, None], y[:, None], epochs=3, verbose=0).history["loss"]
        sim.reset()  # the weights are the layer's, and outlast this
        got = sim.predict(x[:, None], verbose=0)[probe][:, 0]
    plain.compile(keras.optimizers.SGD(0.1), loss="mse")
    assert_allclose(ours, plain.fit(x, y, 8, 3, verbose=0).history["loss"], rtol=1e-4)
    for mine, theirs in zip(inside.get_weights(), plain.get_weights(), strict=True):
        assert_allclose(mine, theirs, atol=1e-5)
    assert_allclose(got, plain(x), atol=1e-5)


def test_dropout_acts_in_training_only():
    net, _, probe = around(layers.Dropout(0.5), 1000)
    ones = np.ones((1, 3, 1000))
    with nengo_dl.Simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(0.0), loss="mse")
        assert sim.evaluate(ones, ones, verbose=0)["loss"] == 0
    with net:
        nengo_dl.configure_settings(learning_phase=True)
    with nengo_dl.Simulator(net) as sim:
        (got,) = sim.predict(ones, verbose=0)[probe]
    assert set(np.unique(got)) == {0, 2} and len(np.unique(got, axis=0)) == 3


class StartsAtOne(layers.SimpleRNNCell):
    def get_initial_state(self, batch_size=None):
        return [ops.ones((batch_size, self.units))]


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.StackedRNNCells([layers.LSTMCell(4), layers.GRUCell(2)]),
        lambda: StartsAtOne(2),
    ],
)
def test_an_rnn_cell_steps_with_the_simulation_and_keeps_its_state(make, rng):
    cell, x = make(), rng.randn(2, 6, 3).astype("float32")
    net, source, probe = around(cell, 3)
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        sim.run_steps(3, data={source: x[:, :3]})
        sim.run_steps(3, data={source: x[:, 3:]})
        pieces = sim.data[probe]
        sim.reset()
        sim.run_steps(3, data={source: x[:, :3]})
    wanted = np.asarray(layers.RNN(cell, return_sequences=True)(x))
    assert_allclose(pieces, wanted, atol=1e-5)
    assert_allclose(sim.data[probe], wanted[:, :3], atol=1e-5)


class Custom(keras.Layer):
    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], 2))

    def call(self, x):
        return x @ self.kernel


@pytest.mark.parametrize("make", [lambda: layers.Dense(2), Custom])
def test_the_simulators_seed_fixes_the_weights_of_a_layer_that_it_builds(make):
    kernels = []
    for seed in (1, 1, 2):
        layer = make()
        net, _, probe = around(layer, 3)
        assert probe.size_in == 2 and not layer.built
        nengo_dl.Simulator(net, seed=seed).close()
        kernels.append(layer.get_weights()[0])
    assert np.array_equal(kernels[0], kernels[1])
    assert not np.array_equal(kernels[0], kernels[2])


def test_a_function_that_xla_cannot_compile_runs_at_every_step():
    tf = pytest.importorskip("tensorflow")
    seen = []

    def note(x):
        seen.append(x.item())
        return 2 * x

    def func(x):
        return tf.ensure_shape(tf.numpy_function(note, [x], x.dtype), x.shape)

    net, source, probe = around(func, 1, shape_out=(1,))
    with nengo_dl.Simulator(net) as sim:
        sim.run_steps(3, data={source: np.array([[[1], [2], [3]]])})
    assert seen[-3:] == [1, 2, 3]
    assert_allclose(sim.data[probe][:, 0], [2, 4, 6])


def test_layer_sizes_its_object_and_freezes_its_connection():
    conv = nengo.Convolution(2, (3, 3, 1), (2, 2))
    with nengo.Network() as net:
        source = nengo.Node(np.zeros(9))
        with nengo.Network():
            neurons, frozen = Layer(nengo.LIF())(
                source, conv, return_conn=True, label="x"
            )
            node, freed = Layer(ops.tanh)(neurons, np.ones((5, 8)), return_conn=True)
            net.config[freed].trainable = True
    assert (neurons.size_in, neurons.ensemble.label, node.shape_in) == (8, "x", (5,))
    trainable = trainability(net)
    assert (trainable[frozen], trainable[freed], frozen.synapse) == (False, True, None)
    assert str(Layer(ops.tanh)) == "Layer(tanh)"
    assert str(Layer(layers.Dense(1, name="d"))) == "Layer(d)"
    with net, pytest.warns(DeprecationWarning):
        assert nengo_dl.tensor_layer(source, ops.tanh).size_out == 9


def test_a_layer_that_does_not_fit_its_input_leaves_nothing_behind():
    with nengo.Network() as net:
        source = nengo.Node(np.zeros(4))
        for func in (ops.tanh, nengo.LIF()):
            with pytest.raises(ValidationError, match=r"the 4 values.*got \(5,\)"):
                Layer(func)(source, shape_in=(5,))
        with pytest.raises(ValidationError, match="got ndarray"):
            Layer(ops.tanh)(np.zeros(4))
    assert net.all_objects == [source]


@pytest.mark.parametrize(
    ("func", "args", "message"),
    [
        (3, {}, "function or a Keras layer"),
        (layers.ReLU, {}, "Make an instance"),
        (ops.tanh, {"pass_time": False}, "would get no argument"),
        (ops.tanh, {"shape_in": (2,)}, "'tanh'.*use pass_time=False"),
        (ops.tanh, {"shape_in": (None, 2)}, "Leave out the batch"),
        (lambda t: [t, t], {}, "one tensor, got list"),
        (lambda t, x: x[0], {"shape_in": (2,)}, "a batch axis first"),
        (layers.GRUCell(1), {"shape_in": (2,), "pass_time": True}, "takes no time"),
        (
            layers.Conv2D(1, 1, name="c"),
            {"shape_in": (9,), "pass_time": False},
            "'c'.*shape_in",
        ),
    ],
)
def test_a_bad_function_is_refused_at_once(func, args, message):
    with nengo.Network() as net, pytest.raises(ValidationError, match=message):
        TensorNode(func, **args)
    assert net.nodes == []


@pytest.mark.parametrize(
    "func", [lambda x: x[:, :1], lambda x: x[:1], lambda x: ops.cast(x, "int32")]
)
def test_a_wrong_result_is_refused_when_the_simulator_is_made(func):
    net, _, _ = around(func, 2, shape_out=(2,), label="culprit")
    with pytest.raises(ValidationError, match="culprit"):
        nengo_dl.Simulator(net, minibatch_size=3)


def test_a_network_with_a_tensor_node_can_be_copied_but_not_run_by_nengo():
    net, _, _ = around(ops.tanh, 6, shape_in=(2, 3))
    node = copy.deepcopy(net).nodes[1]
    assert (node.tensor_func, node.shape_out, node.pass_time) == (
        ops.tanh,
        (2, 3),
        False,
    )
    with pytest.raises(SimulationError, match="nengo_dl.Simulator"):
        nengo.Simulator(net, progress_bar=False)
