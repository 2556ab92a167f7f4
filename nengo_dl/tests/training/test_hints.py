"""Products ahead of the loop, sparse inputs, shares and rooms change no result."""

import keras
import nengo
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.engines.graph.kernels import program, shares
from nengo_dl.tests.engines.graph.tools import only_tensorflow
from nengo_dl.tests.training.networks import simulator
from nengo_dl.training import hints

RNG = np.random.RandomState(0)
W, READ, KEPT = RNG.randn(32, 40), slice(47, 7, -1), np.exp(-1 / 5)


def filtered(**settings):
    """Part of an input, backwards, through a matrix and a lowpass filter."""
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(**settings)
        x, out = nengo.Node(np.zeros(50)), nengo.Node(size_in=32)
        net.conn = nengo.Connection(x[READ], out, transform=W, synapse=0.005)
        net.out = nengo.Probe(out)
    return net


def descend(weights, x, y):
    """The loss, and the weights after a step of SGD."""
    lag = np.subtract.outer(*[np.arange(x.shape[1])] * 2) - 1
    seen = np.where(lag >= 0, (1 - KEPT) * KEPT ** abs(lag), 0) @ x[..., READ]
    error = seen @ weights.T - y
    slope = 2 * np.einsum("nto,nti->oi", error, seen) / error.size
    return np.mean(error**2), weights - 10 * slope


def follow(sim, net, minibatches):
    weights = W
    for x in minibatches:
        y = RNG.randn(*x.shape[:2], 32)
        loss, weights = descend(weights, x, y)
        log = sim.fit(x, y, shuffle=False, verbose=0).history
        assert log["loss"] == pytest.approx([loss], 1e-5)
        assert_allclose(sim.data[net.conn].weights, weights, atol=1e-5)
    assert np.abs(weights - W).max() > 1e-2


def test_sparse_and_dense_minibatches_train_alike(monkeypatch):
    used, convert = [], hints.as_sparse
    monkeypatch.setattr(hints, "_CALL_COST", 0)
    monkeypatch.setattr(hints, "n_cores", lambda: 1)
    monkeypatch.setattr(
        hints, "as_sparse", lambda *args: used.append(convert(*args)) or used[-1]
    )
    spikes = RNG.rand(4, 6, 50) < 0.04
    mixed = np.concatenate([spikes[:1], RNG.randn(3, 6, 50)])
    with simulator(net := filtered()) as sim:
        assert sim.tensor_graph.core.step.products
        sim.compile(keras.optimizers.SGD(10.0), loss="mse")
        follow(sim, net, [spikes, spikes * RNG.randn(4, 6, 50), 0 * spikes, mixed])
    assert list(map(bool, used)) == [True, True, True, False]


@pytest.mark.parametrize("own_loss", [False, True])
def test_inputs_of_many_lengths_share_a_program(monkeypatch, own_loss):
    def static(y_true, y_pred):
        return keras.ops.sum((y_true - y_pred) ** 2, axis=1) / y_pred.shape[1]

    monkeypatch.setattr(hints, "_FEW_LENGTHS", 0)
    net = filtered(checkpoint_steps=4 if own_loss else False)
    with simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(10.0), loss=static if own_loss else "mse")
        follow(sim, net, [RNG.randn(4, steps, 50) for steps in (7, 32, 4)])
        sim.fit(np.ones((4, 5, 50)), np.ones((4, 5, 32)), stateful=True, verbose=0)
        assert sim.n_steps == 5


@only_tensorflow
@pytest.mark.parametrize("few_lengths", [0, 3])
def test_shares_of_a_minibatch_train_as_the_whole_does(monkeypatch, few_lengths):
    counts, divide = [], program.in_shares
    monkeypatch.setattr(hints, "_FEW_LENGTHS", few_lengths)
    monkeypatch.setattr(hints, "n_cores", lambda: 3)
    monkeypatch.setattr(shares, "_LEAST_IN_A_STEP", 0)
    monkeypatch.setattr(shares, "_LEAST_IN_ALL", 0)
    monkeypatch.setattr(
        program, "in_shares", lambda *args: counts.append(args[2]) or divide(*args)
    )
    with simulator(net := filtered(), minibatch_size=6, engine="graph") as sim:
        sim.compile(keras.optimizers.SGD(10.0), loss="mse")
        follow(sim, net, [RNG.randn(count, 7, 50) for count in (6, 4, 5, 2)])
        assert counts == [3, 2, 2]

        x, weights = RNG.randn(6, 14, 50), sim.data[net.conn].weights
        halves = [sim.predict(h, stateful=True, verbose=0) for h in np.split(x, 2, 1)]
    got = np.concatenate([half[net.out] for half in halves], axis=1)
    assert descend(weights, x, got)[0] < 1e-10


def test_a_layer_that_mixes_examples_sees_them_all(monkeypatch):
    monkeypatch.setattr(hints, "n_cores", lambda: 2)
    monkeypatch.setattr(shares, "_LEAST_IN_A_STEP", 0)
    monkeypatch.setattr(shares, "_LEAST_IN_ALL", 0)
    with nengo.Network() as net:
        centre = nengo_dl.Layer(lambda x: x - keras.ops.mean(x, axis=0))
        probe = nengo.Probe(centre(nengo.Node([0, 0])))
    x = RNG.randn(4, 3, 2)
    with simulator(net) as sim:
        assert_allclose(sim.predict(x, verbose=0)[probe], x - x.mean(0), atol=1e-6)


def test_a_masked_pooled_loss_takes_any_length(monkeypatch):
    monkeypatch.setattr(hints, "_FEW_LENGTHS", 0)
    with nengo.Network() as net:
        nengo.Probe(nengo.Node([0, 0]), label="out")
    with simulator(net, engine="graph") as sim:
        loss = nengo_dl.losses.PooledCrossEntropy("last")
        sim.compile(loss=loss, metrics=["accuracy"])
        for steps in (5, 9):
            x, y, lengths = RNG.randn(4, steps, 2), np.array([0, 1, 1, 0]), [1, 2, 4, 5]
            mask = np.arange(steps) < np.c_[lengths]
            got = sim.evaluate(x, y, sample_weight=mask, verbose=0)
            last = x[range(4), np.subtract(lengths, 1)]
            errors = np.logaddexp(*last.T) - last[range(4), y]
            assert got["loss"] == pytest.approx(errors.mean(), 1e-5)
            assert got["out_accuracy"] == np.mean(last.argmax(1) == y)
