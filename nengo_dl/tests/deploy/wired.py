"""Small networks with every kind of wiring, for the Loihi and NIR exports."""

import nengo
import numpy as np


def layer(size, neuron_type, gain=1.0, bias=0.0, label=None):
    gain, bias = np.broadcast_to(gain, size), np.broadcast_to(bias, size)
    ensemble = nengo.Ensemble(
        size, 1, gain=gain, bias=bias, neuron_type=neuron_type, label=label
    )
    return ensemble.neurons


def connect(pre, post, transform=None, synapse=None, **keywords):
    return nengo.Connection(pre, post, transform=transform, synapse=synapse, **keywords)


def convolution(rng, filters, shape, cls=nengo.Convolution, scale=0.4, **keywords):
    kernel_shape = cls(filters, shape, **keywords).kernel_shape
    return cls(filters, shape, init=rng.normal(0.1, scale, kernel_shape), **keywords)


def average_pool(shape):
    """A 2 by 2 average of a channels-last image, as a sparse transform."""
    rows, columns, channels = shape
    halves = [np.kron(np.eye(n // 2), [[0.5, 0.5]]) for n in (rows, columns)]
    matrix = np.kron(np.kron(*halves), np.eye(channels))
    return nengo.Sparse(matrix.shape, np.argwhere(matrix), matrix[matrix != 0])


def convolutional(neuron_type, gain, synapse=None, pooled=True):
    """As the converter makes them: shared biases from a node, and linear nodes."""
    rng = np.random.RandomState(0)
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node(np.zeros(8 * 8 * 2), label="image")
        one = nengo.Node([1.0])
        net.first = layer(8 * 8 * 2, neuron_type, gain, label="first")
        connect(net.x, net.first, 2.0)
        conv = convolution(rng, 3, (8, 8, 2), padding="same")
        net.second = previous = layer(conv.size_out, neuron_type, gain, label="second")
        connect(net.first, net.second, conv, synapse)
        connect(one, bias := nengo.Node(size_in=3), rng.uniform(0, 0.5, (3, 1)))
        connect(bias[np.tile(np.arange(3), 64)], net.second)
        if pooled:
            previous = nengo.Node(size_in=48)
            connect(net.second, previous, average_pool((8, 8, 3)))
        shape = (4, 4, 3) if pooled else (8, 8, 3)
        conv = convolution(rng, 4, shape, padding="same", strides=(2, 2), scale=0.2)
        net.third = layer(conv.size_out, neuron_type, gain, label="third")
        connect(previous, net.third, conv, synapse)
        out = nengo.Node(size_in=5)
        connect(net.third, out, rng.normal(0.2, 0.5, (5, conv.size_out)))
        connect(one, out, rng.normal(size=(5, 1)))
        net.p = nengo.Probe(out, label="scores")
    return net


def decoded(neuron_type):
    """Decoders, a weight solver, slices, a loop, nested networks and probes of each."""
    rng = np.random.RandomState(0)
    with nengo.Network(seed=0) as net:
        net.config[nengo.Ensemble].neuron_type = neuron_type
        net.config[nengo.Ensemble].max_rates = nengo.dists.Uniform(100, 150)
        net.x = nengo.Node(np.zeros(2), label="x")
        a = nengo.Ensemble(80, 2, radius=1.5)
        array = nengo.networks.EnsembleArray(50, 2)
        b = nengo.Ensemble(60, 1)
        connect(net.x, a, synapse=0.005)
        connect(a, array.input, [[0, 0.8], [0.8, 0]], synapse=0.005)
        connect(array.output[0], b, 0.7, synapse=0.005)
        connect(b, b, 0.2, synapse=0.005)
        solver = nengo.solvers.LstsqL2(weights=True)
        c = nengo.Ensemble(40, 1, radius=2)
        connect(a[1], c, synapse=0.005, function=lambda x: x + 0.5, solver=solver)
        connect(b.neurons[10:20], c.neurons[::4], rng.normal(0, 1e-3, (10, 10)), 0.005)
        nengo.Probe(array.output, synapse=0.02)
        nengo.Probe(a[1], synapse=0.02)
        nengo.Probe(b, synapse=0.02)
        nengo.Probe(c.neurons[:30], synapse=0.02)
    return net


def in_nengo(network, feeds, probes):
    """The probes' data in Nengo's own simulator, for (steps, size) arrays by node."""
    before = {node: node.output for node in feeds}
    for node, rows in feeds.items():
        node.output = nengo.processes.PresentInput(rows, 0.001)
    with nengo.Simulator(network, progress_bar=False, optimize=False) as sim:
        sim.run_steps(len(next(iter(feeds.values()))))
    for node, output in before.items():
        node.output = output
    return [sim.data[probe] for probe in probes]
