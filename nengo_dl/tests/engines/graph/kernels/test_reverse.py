"""Gradients through time."""

import keras
import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.benchmarks.fresh import in_fresh_process
from nengo_dl.engines.graph.kernels import reverse
from nengo_dl.tests.engines.graph.tools import (
    Loss,
    check_against_finite_differences,
    only_tensorflow,
    simulator,
)

X = np.random.RandomState(0).uniform(-1, 1, (2, 7, 2))


def network(fill, **settings):
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(dtype="float64", **settings)
        fill(net, nengo.Node(np.zeros(2)))
    return net


def recurrent(source, neuron_type=None, synapse=0.005):
    ens = nengo.Ensemble(8, 2, neuron_type=neuron_type or nengo.Tanh())
    nengo.Connection(source, ens, synapse=None)
    loop = nengo.Connection(ens, ens, synapse=synapse)
    nengo.Probe(ens)
    return ens, loop


def neurons(net, source):
    for neuron_type in (
        nengo.SpikingRectifiedLinear(amplitude=0.5),
        nengo_dl.SpikingLeakyReLU(),
        nengo.Sigmoid(),
        nengo.LIF(),
        nengo_dl.SoftLIFRate(sigma=0.1),
        nengo.AdaptiveLIF(tau_n=0.01),
        nengo.RegularSpiking(nengo.Tanh()),
        nengo.PoissonSpiking(nengo.AdaptiveLIFRate()),
    ):
        recurrent(source, neuron_type)


def synapses(net, source):
    seventh_order = nengo.LinearFilter([0.3, 0.2], np.poly([0.1] * 7), analog=False)
    for synapse in (nengo.Alpha(0.003), nengo.Triangle(0.003), 0, seventh_order):
        recurrent(source, synapse=synapse)


def time_constants(net, source):
    nengo_dl.configure_settings(trainable_tau=True)
    recurrent(source, nengo.LIF())
    recurrent(source, synapse=nengo.Alpha(0.003))


def transforms(net, source):
    rng, wide = np.random.RandomState(3), nengo.Node(size_in=32)
    nengo.Connection(source, wide, transform=rng.randn(32, 2), synapse=None)
    for transform in (
        nengo.Convolution(2, (4, 4, 2), padding="same"),
        nengo.Convolution(4, (2, 4, 4), channels_last=False, groups=2),
        nengo.transforms.ConvolutionTranspose(1, (4, 4, 2), strides=(2, 2)),
        nengo.Sparse((3, 32), indices=[[0, 1], [0, 5], [2, 5]]),
        nengo.Dense((32, 32), init=rng.randn(32)),
        nengo.Dense((32, 32), init=0.5),
        nengo.Dense((40, 32), init=rng.randn(40, 32)),
    ):
        out = nengo.Node(size_in=transform.size_out)
        nengo.Connection(wide, out, transform=transform, synapse=0.002)
        nengo.Connection(out[:2], wide[3:5], synapse=0.002)
        nengo.Probe(out)


def rules(net, source):
    nengo_dl.configure_settings(trainable=None)
    pre, post = recurrent(source)[0], recurrent(source)[0]
    for rule in (nengo.PES(1e-3), nengo.RLS(1e-3)):
        learned = nengo.Connection(pre, post, learning_rule_type=rule)
        nengo.Connection(source, learned.learning_rule, synapse=None)
    net.config[learned].trainable = True
    weights = np.full((8, 8), 1e-4)
    oja = nengo.Oja(1e-7)
    nengo.Connection(
        pre.neurons, post.neurons, transform=weights, learning_rule_type=oja
    )


def layers(net, source):
    x = nengo_dl.Layer(keras.layers.Dense(3, "tanh", dtype="float64"))(source)
    x = nengo_dl.Layer(keras.layers.GaussianDropout(0.3, dtype="float64"))(x)
    x = nengo_dl.Layer(keras.layers.GRUCell(2, dtype="float64"))(x)
    recurrent(nengo_dl.Layer(keras.ops.sin)(x))


def last_step_only(net, source):
    nengo_dl.configure_settings(keep_history=False)
    recurrent(source)


@pytest.mark.parametrize(
    "fill",
    [neurons, synapses, time_constants, transforms, rules, layers, last_step_only],
)
def test_gradients_match_finite_differences(fill):
    with simulator(network(fill), minibatch_size=2) as sim:
        check_against_finite_differences(Loss(sim.tensor_graph, X))


@pytest.mark.parametrize(
    "steps, training, options",
    [(1, True, {}), (7, False, {}), (7, True, {"unroll_simulation": 3})],
)
def test_so_do_those_of_one_step_of_inference_and_of_an_unrolled_loop(
    steps, training, options
):
    def fill(net, source):
        ens = nengo.Ensemble(8, 2, neuron_type=nengo.Tanh())
        nengo.Connection(source, ens, synapse=None)
        out = nengo.Node(size_in=3)
        nengo.Connection(ens.neurons, out, transform=np.ones((3, 8)), synapse=None)
        nengo.Probe(out, synapse=0.003 if steps > 1 else None)

    with simulator(network(fill), minibatch_size=2, **options) as sim:
        check_against_finite_differences(Loss(sim.tensor_graph, X[:, :steps], training))


def test_checkpointed_gradients_equal_plain_ones_and_call_python_once(monkeypatch):
    calls = []

    def fill(net, source):
        ens, _ = recurrent(source, nengo.LIF())
        node = nengo.Node(
            lambda t, x: calls.append(t) or np.sin(x), size_in=2, size_out=2
        )
        nengo.Connection(ens, node)
        nengo.Connection(node, ens, transform=0.5)

    def gradient(segment):
        net = network(fill, checkpoint_steps=segment, surrogate=True)
        with simulator(net, minibatch_size=2) as sim:
            calls.clear()
            return Loss(sim.tensor_graph, X).gradient()

    plain = gradient(False)
    monkeypatch.setattr(reverse, "_KEEP_ALL", 0)
    for segment in (2, None):
        for key, found in zip(plain, gradient(segment).values(), strict=True):
            assert np.any(plain[key])
            np.testing.assert_allclose(found, plain[key], rtol=1e-10, atol=1e-14)
        np.testing.assert_allclose(calls, np.repeat(np.arange(1, 8), 2) * 0.001)


@only_tensorflow
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("shape", [(2, 7, 2), (None, None, 2)])
def test_a_tape_gives_the_same_gradient_in_a_tf_function(
    jit_compile, shape, monkeypatch
):
    import tensorflow as tf

    monkeypatch.setattr(reverse, "_KEEP_ALL", 0)
    net = network(lambda net, source: recurrent(source, nengo.LIF()))
    with simulator(net, minibatch_size=2) as sim:
        model = sim.keras_model

        def gradient(x):
            with tf.GradientTape() as tape:
                y, _ = model([x, tf.fill((tf.shape(x)[0], 1), 7)], training=True)
                loss = tf.reduce_sum(y**2)
            return tape.gradient(loss, model.trainable_weights)

        signature = [tf.TensorSpec(shape, "float64")]
        traced = tf.function(
            gradient, input_signature=signature, jit_compile=jit_compile
        )
        for found, eager in zip(traced(X), gradient(tf.constant(X)), strict=True):
            assert np.any(eager)
            np.testing.assert_allclose(found, eager, rtol=1e-9)


@only_tensorflow
def test_a_tape_works_outside_a_compiled_function_that_holds_the_loop():
    import tensorflow as tf

    def fill(net, source):
        out, conv = nengo.Node(size_in=2), nengo.Convolution(2, (1, 2), (1,), (1,))
        nengo.Connection(source, out, transform=conv)
        nengo.Probe(out)

    with simulator(network(fill), minibatch_size=2) as sim:
        graph, gradients = sim.tensor_graph, []

        def loss():
            return tf.reduce_sum(graph([X, np.zeros((2, 7, 0))])[0] ** 2)

        for function in (loss, tf.function(loss, jit_compile=True)):
            with tf.GradientTape() as tape:
                value = function()
            gradients.append(tape.gradient(value, graph.trainable_weights))
    assert np.all(gradients[0])
    np.testing.assert_allclose(*gradients, rtol=1e-9)


def peak_of_training(n_steps):
    from nengo_dl.benchmarks.fresh import peak_mib

    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(surrogate=True)
        source, ens = nengo.Node([0]), nengo.Ensemble(2000, 1)
        nengo.Connection(source, ens)
        nengo.Connection(ens, ens, synapse=0.1)
        nengo.Probe(ens, synapse=0.01)
    x = np.random.RandomState(0).uniform(-1, 1, (32, n_steps, 1))
    with simulator(net, minibatch_size=32) as sim:
        before = sim.data[ens].bias
        sim.compile("adam", loss="mse")
        sim.fit(x, x, verbose=0)
        assert np.all(np.isfinite(sim.data[ens].bias))
        assert np.any(sim.data[ens].bias != before)
    return peak_mib()


@pytest.mark.heavy
def test_training_on_5000_steps_of_spikes_takes_little_more_memory_than_on_10():
    short, long = (in_fresh_process(peak_of_training, n) for n in (10, 5000))
    print(f"peak: {short:.0f} MiB at 10 steps, {long:.0f} MiB at 5,000")
    assert long - short < 500
