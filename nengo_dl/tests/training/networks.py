"""Small networks whose right answers NumPy can give."""

import nengo
import numpy as np

import nengo_dl

WEIGHTS = np.array([[0.5, -1.0, 0.25], [1.5, 0.75, -0.5]])


def linear(**settings):
    """``out = WEIGHTS @ x``, with one probe on it and one on ``x``."""
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(**settings)
        net.x = nengo.Node(np.zeros(3), label="x")
        out = nengo.Node(size_in=2)
        net.conn = nengo.Connection(net.x, out, transform=WEIGHTS, synapse=None)
        net.out = nengo.Probe(out, label="out")
        net.echo = nengo.Probe(net.x, label="echo")
    return net


def recurrent(neuron_type=None, **settings):
    """An ensemble that feeds itself through a synapse."""
    with nengo.Network(seed=1) as net:
        nengo_dl.configure_settings(**settings)
        net.x = nengo.Node(np.zeros(3), label="x")
        kind = neuron_type or nengo.Sigmoid()
        net.ens = nengo.Ensemble(12, 2, neuron_type=kind, label="pool")
        net.conn = nengo.Connection(net.x, net.ens, transform=WEIGHTS, synapse=None)
        nengo.Connection(net.ens, net.ens, transform=0.5, synapse=0.005)
        net.out = nengo.Probe(net.ens, synapse=0.002, label="out")
    return net


def simulator(net, minibatch_size=4, **options):
    return nengo_dl.Simulator(
        net, minibatch_size=minibatch_size, progress_bar=False, **options
    )


def data(count=10, steps=2, seed=0):
    rng = np.random.RandomState(seed)
    return rng.uniform(-1, 1, (count, steps, 3)), rng.uniform(-1, 1, (count, steps, 2))


def descend(x, y, rate, size=4, weight=None, start=WEIGHTS):
    """The weights of `linear` after one epoch of SGD on the mean squared error."""
    weights = start.copy()
    for i in range(0, len(x), size):
        error = x[i : i + size] @ weights.T - y[i : i + size]
        if weight is not None:
            error = error * weight[i : i + size, None, None]
        weights -= (
            rate * 2 * np.einsum("nto,nti->oi", error, x[i : i + size]) / error.size
        )
    return weights
