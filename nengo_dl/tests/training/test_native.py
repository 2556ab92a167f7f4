"""``predict`` and ``evaluate`` give the same on the native engine as in the graph."""

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.runtime import engines
from nengo_dl.tests.training.networks import (
    WEIGHTS,
    data,
    descend,
    linear,
    recurrent,
    simulator,
)
from nengo_dl.training.native import NativeMinibatches


@pytest.fixture(autouse=True)
def counts(monkeypatch):
    """The examples in each native minibatch, which takes several short chunks."""
    seen, run = [], NativeMinibatches.run
    monkeypatch.setattr(engines, "chunk_length", lambda plan, batch: 3)
    monkeypatch.setattr(
        NativeMinibatches, "run", lambda *args: seen.append(args[2]) or run(*args)
    )
    return seen


def test_noise_learning_and_state_go_as_in_the_graph(counts):
    net, (x, _) = recurrent(nengo.PoissonSpiking(nengo.Sigmoid())), data(6, 7)
    with net:
        out = nengo.Node(size_in=2)
        rule = nengo.Connection(net.ens, out, learning_rule_type=nengo.PES(1e-3))
        nengo.Connection(net.x[:2], rule.learning_rule)
        shaken = nengo.Ensemble(3, 1, noise=nengo.processes.WhiteNoise())
        nengo.Connection(nengo.Node(lambda t: 100 * t), shaken)
        nengo.Probe(shaken.neurons, "input")
        nengo.Probe(net.conn, "weights")
        nengo.Probe(out, sample_every=0.002)
        nengo_dl.configure_settings(keep_history=True)
        net.config[nengo.Probe(net.ens)].keep_history = False

    def everything(engine):
        with simulator(net, 2, engine=engine) as sim:
            calls = [(x[:5], False), (x[:2], True), (x[4:], False)]
            found = [sim.predict({net.x: a}, stateful=s, verbose=0) for a, s in calls]
            arrays = [array for results in found for array in results.values()]
            return [*arrays, sim.data[rule].weights, np.array(sim.n_steps)]

    expected = everything("graph")
    assert counts == []
    for got, wanted in zip(everything(None), expected, strict=True):
        assert got.shape == wanted.shape
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
    assert counts == [2, 2, 1, 2, 2]


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_bytes_count_as_the_numbers_that_they_hold(counts, precision):
    with nengo.Network() as net:
        probe = nengo.Probe(nengo.Node(np.zeros(37)))
    x = np.random.RandomState(0).randint(256, size=(4, 7, 37))
    with simulator(net, dtype=precision) as sim:
        for given in (x.astype("uint8"), x > 99, x.astype("int8"), x / 2):
            assert np.array_equal(sim.predict(given, verbose=0)[probe], given)
    assert counts == [4] * 4


def test_validation_sees_each_epochs_weights_and_training_goes_on_from_them(counts):
    net, (x, y) = linear(), data(6, 4)
    with simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(0.1), loss={"out": "mse"})
        options = {"validation_data": (x, {"out": y}), "shuffle": False, "verbose": 0}
        log = sim.fit(x, {"out": y}, epochs=2, **options).history
    first = descend(x, y, 0.1)
    losses = [
        np.mean((x @ w.T - y) ** 2) for w in (first, descend(x, y, 0.1, start=first))
    ]
    assert_allclose(log["val_loss"], losses, rtol=1e-5)
    assert counts == [4, 2, 4, 2]


def test_an_input_that_begins_sparse_may_go_on_dense(rng, counts):
    weights, x = rng.randn(70, 300), rng.randn(4, 5, 300)
    x[0] *= rng.rand(5, 300) < 0.02
    with nengo.Network() as net:
        out = nengo.Node(size_in=70)
        nengo.Connection(nengo.Node([0] * 300), out, transform=weights, synapse=None)
        probe = nengo.Probe(out)
    with simulator(net) as sim:
        assert_allclose(sim.predict(x, verbose=0)[probe], x @ weights.T, atol=1e-4)
    assert counts == [4]


def test_a_minibatch_larger_than_the_simulators_goes_to_the_graph(counts):
    net, (x, _) = linear(), data(9)
    with simulator(net) as sim:
        got = sim.predict(iter([(x[:6],), (x[6:],)]), verbose=0)[net.out]
    assert_allclose(got, x @ WEIGHTS.T, atol=1e-6)
    assert counts == [3]


def test_nan_that_arises_in_the_network_is_not_passed_off_as_silence():
    with nengo.Network(seed=0) as net:
        loop = nengo.Node(size_in=2)
        nengo.Connection(nengo.Node([1, 1]), loop, synapse=None)
        unstable = [[1e3, -1e3], [1e3, 1e3]]
        nengo.Connection(loop, loop, transform=unstable, synapse=0, label="unstable")
        nengo.Connection(loop[0], pool := nengo.Ensemble(10, 1), synapse=None)
        nengo.Probe(pool)
    with simulator(net) as sim:
        with pytest.raises(SimulationError, match="NaN or infinity.*unstable>"):
            sim.predict(n_steps=40, stateful=True, verbose=0)
        assert sim.n_steps == 0
