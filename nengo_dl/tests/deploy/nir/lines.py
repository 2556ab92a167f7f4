"""Lines of layers for the named readers. Their outputs are spikes of height 1."""

import nengo
import numpy as np

import nengo_dl
from nengo_dl.tests.deploy.wired import connect, convolution, layer

IF, LIF = nengo_dl.NirIF(amplitude=0.001), nengo_dl.NirLIF(amplitude=0.001)


def line(size, make_layers):
    """Its ends are named after attributes of PyTorch's modules."""
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node(np.zeros(size), label="keys")
        net.last = make_layers(net.x, np.random.RandomState(0))
        nengo.Probe(net.last, label="values")
    return net


def dense(neuron_type, gain, depth=2, back=()):
    def make_layers(x, rng):
        layers = [x]
        for i in range(depth):
            gains, biases = gain * rng.uniform((1, 0), (2, 0.5), (20, 2)).T
            layers.append(layer(20, neuron_type, gains, biases, label=f"layer {i}"))
            weights = rng.normal(0.1, 0.3, (20, layers[-2].size_out))
            connect(layers[-2], layers[-1], weights)
        for a, b in back:
            connect(layers[a], layers[b], rng.normal(-0.1, 0.3, (20, 20)), synapse=0)
        return layers[-1]

    return line(6, make_layers)


def convolutional(neuron_type, gain, shape=(2, 8, 8)):
    def make_layers(x, rng):
        size, last = shape, x
        for stride in 1, 2:
            axes = len(shape) - 1
            options = {"kernel_size": (3,) * axes, "strides": (stride,) * axes}
            conv = convolution(
                rng, 3, size, padding="same", channels_last=False, **options
            )
            neurons = layer(conv.size_out, neuron_type, gain, gain / 2)
            connect(last, last := neurons, conv)
            size = conv.output_shape.shape
        weights = rng.normal(0.05, 0.2, (10, last.size_out))
        connect(last, last := layer(10, neuron_type, gain, gain), weights)
        return last

    return line(np.prod(shape), make_layers)


def ties():
    """Voltages that land exactly on the threshold, where we do not fire."""

    def make_layers(x, rng):
        connect(x, last := layer(3, IF, bias=[500, 250, 0]), [[0], [0], [900]])
        return last

    return line(1, make_layers)


def filtered():
    """Filters in series, on a bias and on the probe."""

    def make_layers(x, rng):
        between, last = nengo.Node(size_in=6), layer(20, LIF, 4, 1)
        connect(x, between, synapse=0.002)
        connect(between, last, rng.normal(0.1, 0.3, (20, 6)), 0.004)
        connect(nengo.Node([1.0]), last, np.full((20, 1), 0.2), 0.003)
        return last

    net = line(6, make_layers)
    net.probes[0].synapse = 0.002
    return net


EACH = nengo_dl.PerNeuron(
    LIF, tau_rc=np.geomspace(0.001, 0.05, 20), threshold=np.linspace(1.3, 0.7, 20)
)
NETWORKS = {
    "if": lambda: dense(IF, 200),
    "lif": lambda: dense(LIF, 4),
    "lif, constants by neuron, deep": lambda: dense(EACH, 2, depth=6),
    "if, convolutional": lambda: convolutional(IF, 100),
    "lif, convolutional": lambda: convolutional(LIF, 3),
    "lif, convolutional in 1-D": lambda: convolutional(LIF, 3, (2, 9)),
    "if, ties": ties,
    "lif, recurrent": lambda: dense(LIF, 4, back=[(1, 1), (2, 2)]),
    "if, recurrent over two layers": lambda: dense(IF, 200, 3, back=[(3, 1), (2, 2)]),
}
CASES = [
    (target, name)
    for target in ("norse", "snntorch", "sinabs")
    for name in NETWORKS
    if target == "norse" or "recurrent" not in name
]
