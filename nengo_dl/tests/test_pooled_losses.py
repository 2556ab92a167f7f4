"""Losses over time equal NumPy and SciPy on the steps that are not padding."""

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import nengo_dl
from nengo_dl.losses import FiringRate, PooledAccuracy, PooledCrossEntropy

POOLS = {
    "mean": lambda x: x.mean(0),
    "max": lambda x: x.max(0),
    "last": lambda x: x[-1],
}
_rng = np.random.RandomState(0)
X, Y = _rng.randn(6, 7, 3).astype("float32"), np.array([0, 1, 2, 2, 1, 0])
MASK = np.arange(7) < np.array([1, 3, 7, 4, 6, 2])[:, None]
MASK[3, 1] = False
PADDED = np.where(MASK[..., None], X, np.float32(50) * np.arange(3, dtype="float32"))


def right(pooling, mask):
    logits = np.array([POOLS[pooling](x[m]) for x, m in zip(X, mask, strict=True)])
    losses = -log_softmax(logits, axis=1)[np.arange(6), Y]
    return losses, logits.argmax(axis=1) == Y


@pytest.fixture(scope="module")
def wire():
    with nengo.Network() as net:
        nengo.Probe(nengo.Node(np.zeros(3)), label="out")
    with nengo_dl.Simulator(net, minibatch_size=4, dt=0.002) as sim:
        yield sim


@pytest.mark.parametrize("pooling", POOLS)
def test_the_simulator_pools_labels_with_and_without_a_mask(wire, pooling):
    wire.compile(loss=PooledCrossEntropy(pooling), metrics=["accuracy"])
    for x, weight, mask in ((X, None, np.ones_like(MASK)), (PADDED, MASK, MASK)):
        got = wire.evaluate(x, Y, sample_weight=weight, verbose=0)
        losses, hits = right(pooling, mask)
        assert_allclose(got["loss"], losses.mean(), rtol=1e-5)
        assert_allclose(got["out_accuracy"], hits.mean(), rtol=1e-5)


@pytest.mark.parametrize("pooling", POOLS)
def test_they_work_in_plain_keras_too_with_weights_and_one_hot_targets(pooling):
    scale, (losses, hits) = np.arange(1.0, 7), right(pooling, MASK)
    loss = keras.saving.deserialize_keras_object(
        keras.saving.serialize_keras_object(PooledCrossEntropy(pooling))
    )
    for y in (Y, np.eye(3)[Y], Y[:, None, None]):
        weight, metric = MASK * scale[:, None], PooledAccuracy(pooling)
        assert_allclose(loss(y, PADDED, weight), np.mean(losses * scale), rtol=1e-5)
        assert_allclose(metric(y, PADDED, weight), np.average(hits, 0, scale), 1e-5)


@pytest.mark.parametrize("labels", [Y + 1, Y - 1, Y / 2, MASK[..., None] * 1])
def test_labels_that_name_no_one_class_are_refused(wire, labels):
    wire.compile(loss=PooledCrossEntropy())
    with pytest.raises(ValidationError, match="label"):
        wire.evaluate(X, labels, verbose=0)


def test_a_firing_rate_is_in_hz_for_spikes_of_1_and_for_neurons(wire):
    wire.compile(loss={"out": FiringRate(40)})
    rates = np.array([(x > 0)[m].mean(0) / 0.002 for x, m in zip(X, MASK, strict=True)])
    for y, mask in ((np.zeros(6), MASK), (None, MASK), (None, {"out": MASK})):
        got = wire.evaluate(PADDED > 0, y, sample_weight=mask, verbose=0)
        assert_allclose(got["loss"], np.mean((rates / 40 - 1) ** 2), rtol=1e-5)

    with nengo.Network() as net:
        kind = nengo.RectifiedLinear(amplitude=0.01)
        ens = nengo.Ensemble(2, 1, neuron_type=kind, gain=[1, 1], bias=[40, 120])
        probe = nengo.Probe(ens.neurons)
    with nengo_dl.Simulator(net) as sim:
        sim.compile(loss={probe: FiringRate(40)})
        assert_allclose(sim.evaluate(n_steps=3, verbose=0)["loss"], 2, rtol=1e-5)
