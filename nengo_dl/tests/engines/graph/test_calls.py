"""``TensorGraph`` as a Keras layer: batches, state, and what it refuses."""

import subprocess
import sys

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.engines.graph.tools import call, only_tensorflow, simulator

X = np.random.RandomState(0).uniform(-1, 1, (5, 4, 1))


def accumulator(**settings):
    """Its probe is the sum of the inputs so far."""
    with nengo.Network() as net:
        nengo_dl.configure_settings(**settings)
        total = nengo.Node(size_in=1)
        nengo.Connection(nengo.Node([0]), total, synapse=None)
        nengo.Connection(total, total, synapse=0)
        nengo.Probe(total)
    return net


def learner(trainable=None):
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(trainable=False)
        source, out = nengo.Node([0]), nengo.Node(size_in=1)
        ens = nengo.Ensemble(6, 1, neuron_type=nengo.Sigmoid())
        nengo.Connection(source, ens, synapse=None)
        rule = nengo.PES(1e-2, pre_synapse=None)
        net.learned = nengo.Connection(ens, out, synapse=None, learning_rule_type=rule)
        nengo.Connection(source, net.learned.learning_rule, synapse=None)
        if trainable:
            net.config[net.learned].trainable = True
        nengo.Probe(out)
    return net


def check_batches(run, graph):
    sums = np.cumsum(X, axis=1)
    call(graph, X[:2], stateful=True)
    saved = np.r_[sums[:2, -1:], np.zeros((1, 1, 1))]
    np.testing.assert_allclose(run(X[:3]), saved + sums[:3], atol=1e-6)
    np.testing.assert_allclose(run(X[:1]), saved[:1] + sums[:1], atol=1e-6)
    np.testing.assert_allclose(run(X), sums, atol=1e-6)
    assert graph.step_count.numpy() == 4


def test_a_small_batch_has_the_first_rows_of_state_and_a_large_one_starts_afresh():
    with simulator(accumulator(), minibatch_size=3) as sim:
        check_batches(lambda x: call(sim.tensor_graph, x)[0], sim.tensor_graph)


@only_tensorflow
@pytest.mark.parametrize("jit_compile", [False, True])
def test_that_holds_when_the_batch_is_not_known_while_tracing(jit_compile):
    import tensorflow as tf

    with simulator(accumulator(), minibatch_size=3) as sim:
        graph = sim.tensor_graph
        run = tf.function(
            lambda x: graph([x, tf.fill((tf.shape(x)[0], 1), 4)])[0],
            input_signature=[tf.TensorSpec((None, None, 1))],
            jit_compile=jit_compile,
        )
        check_batches(lambda x: run(x.astype("float32")), graph)


@pytest.mark.parametrize("make, stateful", [(accumulator, True), (learner, False)])
def test_a_large_batch_that_would_keep_state_is_refused(make, stateful):
    with simulator(make(), minibatch_size=3) as sim:
        with pytest.raises(ValidationError, match="at most minibatch_size=3 examples"):
            call(sim.tensor_graph, X, stateful=stateful)


def test_learned_weights_outlast_a_call_that_keeps_no_other_state():
    net = learner()
    with simulator(net, minibatch_size=3) as sim:
        before = sim.data[net.learned].weights
        call(sim.tensor_graph, X[:2])
        changed = np.any(sim.data[net.learned].weights != before, axis=(1, 2))
        assert changed.tolist() == [True, True, False]
        assert sim.n_steps == 0


def test_what_training_changes_is_added_to_what_was_learned_online():
    net = learner(trainable=True)
    with simulator(net, minibatch_size=2, dtype="float64") as sim:
        graph, silence = sim.tensor_graph, np.zeros((2, 1, 1))
        call(graph, X[:2])
        learned = sim.data[net.learned].weights
        (bank,) = graph.trainable_weights
        bank.assign_add(0.25 * np.ones(bank.shape))
        for _ in range(2):
            call(graph, silence)
            np.testing.assert_allclose(sim.data[net.learned].weights, learned + 0.25)


def test_without_a_loop_a_call_runs_exactly_the_unrolled_steps():
    with simulator(accumulator(use_loop=False), unroll_simulation=4) as sim:
        (found,) = call(sim.tensor_graph, X[:1])
        with pytest.raises(ValidationError, match="unroll_simulation=4 steps, got 3"):
            call(sim.tensor_graph, X[:1, :3])
    np.testing.assert_allclose(found, np.cumsum(X[:1], axis=1), atol=1e-6)


def test_a_users_model_gets_the_probes_and_the_steps_run():
    with simulator(accumulator(keep_history=False), minibatch_size=5) as sim:
        nodes, n_steps = sim.tensor_graph.build_inputs()
        inputs = [*nodes.values(), n_steps]
        model = keras.Model(inputs, sim.tensor_graph(inputs))
        last, steps = model.predict([X, np.full((5, 1), 4)], verbose=0)
    assert [y.shape for y in model.outputs] == [(None, 1, 1), (None,)]
    np.testing.assert_allclose(last, X.sum(axis=1, keepdims=True), atol=1e-6)
    assert steps.tolist() == [4] * 5


def test_with_no_input_node_the_length_is_the_value_or_the_shape_of_n_steps():
    with nengo.Network() as net:
        clock = nengo_dl.TensorNode(
            lambda t: keras.ops.ones((2, 1)) * t, shape_out=(1,)
        )
        nengo.Probe(clock)
    with simulator(net, minibatch_size=2) as sim:
        for n_steps in (np.full((2, 1), 3), np.zeros((1, 3, 0))):
            times, _ = sim.tensor_graph([n_steps.astype("int32")])
            expected = np.tile([0.001, 0.002, 0.003], (len(n_steps), 1))
            np.testing.assert_allclose(times[..., 0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "shapes, message",
    [
        ([(1, 4, 1)], "a list of 2 tensors"),
        ([(1, 4, 2), (1, 1)], r"'node' must have shape \(batch, steps, 1\)"),
        ([(1, 4, 1), (1, 3, 0)], "one number of steps"),
        ([(1, 0, 1), (1, 1)], "that is not 0"),
    ],
)
def test_inputs_of_the_wrong_shape_are_refused(shapes, message):
    with simulator(accumulator()) as sim, pytest.raises(ValidationError, match=message):
        sim.tensor_graph([np.zeros(shape, "float32") for shape in shapes])


def test_random_spikes_differ_between_calls_that_keep_no_state_until_a_reset():
    with nengo.Network(seed=0) as net:
        nengo.Node([0])
        kind = nengo.StochasticSpiking(nengo.RectifiedLinear())
        ens = nengo.Ensemble(30, 1, neuron_type=kind, gain=[1] * 30, bias=[500] * 30)
        nengo.Probe(ens.neurons)
    with simulator(net) as sim:
        first, second = (call(sim.tensor_graph, X[:1])[0] for _ in range(2))
        sim.reset()
        np.testing.assert_array_equal(call(sim.tensor_graph, X[:1])[0], first)
    assert 0.3 < np.mean(first != second) < 0.7


def test_a_nodes_name_may_hold_a_slash():
    net = accumulator()
    net.nodes[1].label = "left/eye"
    with simulator(net) as sim:
        found = sim.predict({"left/eye": X[:1]}, verbose=0)[net.probes[0]]
        named = {"left.slash.eye": X[:1], "n_steps": np.full((1, 1), 4)}
        np.testing.assert_array_equal(sim.keras_model(named)[0], found)
    np.testing.assert_allclose(found, np.cumsum(X[:1], axis=1), atol=1e-6)


def test_many_simulators_in_a_row_draw_no_warning_about_retracing():
    script = """
import nengo, nengo_dl
with nengo.Network() as net:
    nengo.Probe(nengo.Node(1))
for _ in range(6):
    with nengo_dl.Simulator(net, engine="graph") as sim:
        sim.step()
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True
    )
    assert b"retracing" not in done.stderr + done.stdout
