"""Ways in which training on spike trains could go wrong in silence."""

import re
from typing import Any

import keras
import nengo
import numpy as np
import pytest
import scipy.sparse
from nengo.exceptions import NengoException
from numpy.testing import assert_allclose

import nengo_dl


def spike_trains(*shape: int) -> np.ndarray:
    return (np.random.RandomState(0).rand(*shape) < 0.1).astype("float32")


def wire(size: int) -> nengo.Network:
    """A network whose probe gives back its input."""
    with nengo.Network(seed=0) as net:
        source, output = nengo.Node(np.zeros(size)), nengo.Node(size_in=size)
        nengo.Connection(source, output, synapse=None)
        nengo.Probe(output)
    return net


def test_default_recurrent_lif_does_not_train_to_nan_in_silence():
    """The first recurrent network that a user writes, with Glorot weights."""
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(surrogate=True)
        source, output = nengo.Node(np.zeros(20)), nengo.Node(size_in=2)
        pool = nengo.Ensemble(64, 1).neurons
        for pre, post in ((source, pool), (pool, pool), (pool, output)):
            nengo.Connection(pre, post, transform=nengo_dl.dists.Glorot())
        nengo.Probe(output)
    x, y = spike_trains(16, 200, 20), np.zeros((16, 200, 2))

    with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        sim.compile("adam", loss="mse")
        before = [np.array(w.numpy()) for w in sim.keras_model.trainable_weights]
        try:
            history = sim.fit(x, y, epochs=2, verbose=0).history
        except NengoException as error:
            history = None
            assert re.search("gradient", str(error), re.IGNORECASE), error
        after = [np.array(w.numpy()) for w in sim.keras_model.trainable_weights]

    assert all(np.isfinite(w).all() for w in after), (
        "fit left weights that are not finite"
    )
    if history is not None:
        assert np.isfinite(history["loss"]).all()
        moved = [np.any(old != new) for old, new in zip(before, after, strict=True)]
        assert any(moved), "fit skipped every update, and did not stop"


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("pool", ["mean", "max"])
def test_time_mask_with_a_loss_that_pools_over_time_is_applied_or_refused(
    pool, keepdims
):
    """Padding must not count, nor reweight the sequences."""
    rng = np.random.RandomState(1)
    x, y = rng.rand(4, 6, 3), rng.rand(4, 1, 3)
    lengths = [2, 3, 5, 6]
    mask = np.arange(6) < np.array(lengths)[:, None]
    x[~mask] = 9
    pooled = [
        getattr(np, pool)(row[:n], axis=0) for row, n in zip(x, lengths, strict=True)
    ]
    expected = np.mean((np.array(pooled) - y[:, 0]) ** 2)

    def loss(y_true: Any, y_pred: Any) -> Any:
        error = getattr(keras.ops, pool)(y_pred, axis=1, keepdims=True) - y_true
        squares = keras.ops.mean(keras.ops.square(error), axis=-1)
        return squares if keepdims else squares[:, 0]

    with nengo_dl.Simulator(wire(3), minibatch_size=4) as sim:
        sim.compile(loss=loss)
        try:
            got = sim.evaluate(x, y, sample_weight=mask.astype("float32"), verbose=0)
        except NengoException as error:
            assert re.search("sample.weight", str(error)), error
            return
    assert_allclose(got["loss"], expected, rtol=1e-5)


@pytest.mark.parametrize("form", ["one array", "a matrix per example"])
def test_sparse_input_gives_the_results_of_dense_input(form):
    """``np.asarray`` wraps a SciPy sparse array in an object array."""
    x = spike_trains(4, 10, 5)
    if form == "a matrix per example":
        sparse = [scipy.sparse.csr_matrix(example) for example in x]
    else:
        pytest.importorskip("scipy", minversion="1.15")  # for three axes
        sparse = scipy.sparse.coo_array(x)
    net = wire(5)

    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        got = sim.predict({net.nodes[0]: sparse}, verbose=0)
    assert_allclose(got[net.probes[0]], x)
