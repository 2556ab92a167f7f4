import pickle

import nengo
import numpy as np
import pytest
import scipy.sparse
from nengo.exceptions import ValidationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.runtime.freeze import frozen_copy

STEPS = 30


def every_transform(seed=0):
    """One connection of each kind, each with a probe."""
    rng = np.random.RandomState(0)
    with nengo.Network(seed=seed) as net:
        nengo_dl.configure_settings(dtype="float64")
        net.config[nengo.Ensemble].neuron_type = nengo.LIFRate()
        image = nengo.Node(lambda t: np.sin(40 * t + np.arange(16)))
        a = nengo.Ensemble(12, 2, radius=1.5)
        with nengo.Network():
            b = nengo.Ensemble(10, 3, neuron_type=nengo.LIF())
        direct = nengo.Ensemble(1, 2, neuron_type=nengo.Direct())
        nengo.Connection(image[:2], a, transform=0.5)
        nengo.Connection(image[[3, 5]], direct, transform=[1, -2])
        nengo.Connection(direct, a, function=np.square, transform=0.3)
        nengo.Connection(a[1], b[0], function=np.square, transform=-1)
        nengo.Connection(a, b[1:], solver=nengo.solvers.LstsqL2(weights=True))
        nengo.Connection(a, b.neurons, transform=rng.randn(10, 2) * 0.1)
        nengo.Connection(a.neurons[:5], b.neurons[5:], transform=1e-3)
        nengo.Connection(b, a, transform=rng.randn(2, 3) * 0.1)
        nengo.Probe(a)
        nengo.Probe(b[1:], synapse=0.01)
        nengo.Probe(b.neurons)
        matrix = scipy.sparse.random(5, 16, 0.3, "csc", random_state=rng)
        for transform in (
            nengo.Dense((3, 16), nengo.dists.Uniform(-1, 1)),
            nengo.Sparse((4, 16), [[3, 1], [0, 9], [2, 2]], nengo.dists.Uniform(1, 2)),
            nengo.Sparse((5, 16), init=matrix),
            nengo.Convolution(2, (4, 4, 1), padding="same", strides=(2, 1)),
            nengo.Convolution(4, (2, 8), (3,), (1,), channels_last=False, groups=2),
            nengo.ConvolutionTranspose(2, (2, 2, 4), strides=(2, 2)),
        ):
            end = nengo.Node(size_in=transform.size_out)
            nengo.Connection(image, end, transform=transform, synapse=None)
            nengo.Probe(end)
    return net


def perturb(sim, seed=0):
    """Change every trainable parameter, as training would."""
    rng, simulation = np.random.RandomState(seed), sim._simulation
    simulation.store.set(
        {
            p: p.built * rng.uniform(0.8, 1.2, p.built.shape)
            for p in simulation.circuit.parameters
            if p.trainable and p in simulation.plan.slots
        }
    )


def outputs(simulator, net, **kwargs):
    with simulator(net, progress_bar=False, **kwargs) as sim:
        sim.run_steps(STEPS)
    return [sim.data[probe] for probe in net.all_probes]


def assert_all_close(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert np.abs(b).max() > 0
        assert_allclose(a, b, atol=1e-8)


def test_nengo_gives_the_trained_answers_for_every_transform():
    net = every_transform()
    untrained = outputs(nengo.Simulator, net)
    with nengo_dl.Simulator(net) as sim:
        perturb(sim)
        sim.run_steps(STEPS)
        sim.freeze_params(net)
        sim.freeze_params(net)
    trained = [sim.data[probe] for probe in net.all_probes]
    assert not any(np.allclose(a, b) for a, b in zip(trained, untrained, strict=True))
    assert_all_close(outputs(nengo.Simulator, net), trained)
    assert_all_close(outputs(nengo_dl.Simulator, net), trained)


def test_nengo_gives_the_answers_after_fit_with_tuned_time_constants():
    with nengo.Network(seed=1) as net:
        nengo_dl.configure_settings(dtype="float64", trainable_tau=True)
        node = nengo.Node(lambda t: np.sin(60 * t))
        a = nengo.Ensemble(8, 1)
        b = nengo.Ensemble(8, 1, neuron_type=nengo.RegularSpiking(nengo.LIFRate()))
        lowpass = nengo.Connection(node, a, synapse=0.004)
        alpha = nengo.Connection(a, b, synapse=nengo.Alpha(0.002))
        probe = nengo.Probe(b, synapse=0.003)
    with nengo_dl.Simulator(net) as sim:
        sim.compile("adam", loss="mse")
        sim.fit(y=np.ones((1, STEPS, 1)), n_steps=STEPS, epochs=10, verbose=0)
        sim.run_steps(STEPS)
        sim.freeze_params(net)
    tuned = [a.neuron_type.tau_rc, b.neuron_type.base_type.tau_rc]
    tuned += [lowpass.synapse.tau, alpha.synapse.tau]
    assert not np.isclose(tuned, [0.02, 0.02, 0.004, 0.002], rtol=1e-5, atol=0).any()
    assert_all_close(outputs(nengo.Simulator, net), [sim.data[probe]])


@pytest.mark.parametrize("tau", [0.01, [0.001] * 3 + [0.005, 0.01, 0.02]])
def test_nengo_gives_the_answers_of_tuned_nir_neurons(tau):
    with nengo.Network(seed=1) as net:
        nengo_dl.configure_settings(dtype="float64", trainable_tau=True)
        pool = nengo.Ensemble(
            6, 1, neuron_type=nengo_dl.NirLIF(tau), bias=[2] * 6, gain=[1] * 6
        )
        probe = nengo.Probe(pool.neurons, "voltage")
    with nengo_dl.Simulator(net) as sim:
        (log_tau,) = (w for w in sim.tensor_graph.weights if "log_tau" in w.name)
        log_tau.assign(np.log(np.ravel(tau) / 2))
        sim.run_steps(STEPS)
        sim.freeze_params(net)
    assert_allclose(pool.neuron_type.tau_rc, np.maximum(np.divide(tau, 2), 0.001))
    assert_all_close(outputs(nengo.Simulator, net), [sim.data[probe]])


class Reversal(nengo.transforms.Transform):
    size_in = size_out = 2


@nengo.builder.Builder.register(Reversal)
def build_reversal(model, transform, sig_in, **unused):
    result = nengo.builder.Signal(shape=2)
    model.add_op(nengo.builder.operator.Copy(sig_in, result, src_slice=[1, 0]))
    return result, None


def test_a_transform_with_no_weights_is_kept():
    with nengo.Network() as net:
        end = nengo.Node(size_in=2)
        nengo.Connection(nengo.Node([1, 2]), end, transform=Reversal(), synapse=None)
        nengo.Probe(end)
    with nengo_dl.Simulator(net) as sim:
        sim.freeze_params(net)
    assert_allclose(outputs(nengo.Simulator, net)[0][-1], [2, 1])


def learner(rule=nengo.PES(1e-3)):  # noqa: B008
    with nengo.Network(seed=2) as net:
        nengo_dl.configure_settings(dtype="float64")
        net.error = nengo.Node([0.5])
        a, end = nengo.Ensemble(7, 1, label="a"), nengo.Node(size_in=1)
        net.conn = nengo.Connection(a, end, learning_rule_type=rule, label="learned")
        nengo.Connection(net.error, net.conn.learning_rule)
        nengo.Probe(end)
    return net


def test_learned_decoders_of_a_minibatch_come_from_its_first_element():
    net = learner()
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        sim.run_steps(STEPS)
        agreed = sim.get_nengo_params(net.conn)["solver"].values
        assert_allclose(agreed.T, sim.data[net.conn].weights[1])
        sim.run_steps(STEPS, data={net.error: np.arange(60.0).reshape(2, STEPS, 1)})
        with pytest.warns(UserWarning, match="element 0"):
            sim.freeze_params(net.conn)
        assert_allclose(net.conn.solver.values.T, sim.data[net.conn].weights[0])


def test_keywords_come_singly_in_a_list_or_by_label_and_rebuild_the_object():
    net = learner()
    ensemble = net.ensembles[0]
    with nengo_dl.Simulator(net) as sim:
        perturb(sim)
        current = sim.data[ensemble]
        keywords = sim.get_nengo_params(ensemble.neurons)
        assert len(sim.get_nengo_params((ensemble, net.conn, ensemble))) == 3
        by_label = sim.get_nengo_params([ensemble, net.conn], as_dict=True)
        assert sim.get_nengo_params(net.connections[1]) == {"transform": None}
    assert list(by_label) == ["a", "learned"]
    with nengo.Network() as other:
        copy = nengo.Ensemble(7, 1, **keywords)
        nengo.Connection(copy, nengo.Node(size_in=1), **by_label["learned"])
    with nengo.Simulator(other, progress_bar=False) as reference:
        assert_allclose(reference.data[copy].scaled_encoders, current.scaled_encoders)
        assert_allclose(reference.data[copy].bias, current.bias)


def test_objects_that_cannot_be_frozen_are_refused_and_nothing_changes():
    net, stranger = every_transform(), learner()
    first, direct = net.ensembles
    with nengo_dl.Simulator(net) as sim:
        for obj in (direct, net.nodes[0], stranger.conn):
            with pytest.raises(ValueError, match="get_nengo_params"):
                sim.get_nengo_params(obj)
        with pytest.raises(ValueError, match="None is repeated"):
            sim.get_nengo_params(net.connections, as_dict=True)
        with pytest.raises(TypeError, match="Node"):
            sim.freeze_params([first, net.nodes[0]])
        with pytest.raises(ValueError, match="not part of"):
            sim.freeze_params([first, stranger])
        last = sim._simulation.parameter(net.connections[-1], "weights")
        sim._simulation.store.set({last: last.built * np.nan})
        with pytest.raises(ValidationError, match="diverged"):
            sim.freeze_params(net)
    assert first.gain is None


def test_a_frozen_copy_of_an_unseeded_network_runs_alike_and_leaves_it_alone():
    net = every_transform(seed=None)
    with nengo_dl.Simulator(net) as sim:
        perturb(sim)
        sim.run_steps(STEPS)
        copy, copies = frozen_copy(sim._simulation)
    assert net.ensembles[0].gain is None
    assert [copies[probe] for probe in net.all_probes] == copy.all_probes
    trained = [sim.data[probe] for probe in net.all_probes]
    assert_all_close(outputs(nengo.Simulator, copy), trained)


def test_a_frozen_copy_pickles_without_this_package():
    net = learner()
    with nengo_dl.Simulator(net) as sim:
        data = pickle.dumps(frozen_copy(sim._simulation)[0], protocol=4)
    assert b"nengo_dl" not in data
    expected = outputs(nengo.Simulator, net)
    assert_all_close(outputs(nengo.Simulator, pickle.loads(data)), expected)
