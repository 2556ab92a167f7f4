"""
Networks without the regular structure of ``workloads.py``, in plain Nengo.

Each function returns a network whose ``probe`` attribute is its one output.
"""

from collections.abc import Callable

import nengo
import numpy as np

from nengo_dl.benchmarks.workloads import wave


def _mixing(rng: np.random.RandomState, size_out: int, size_in: int) -> np.ndarray:
    return rng.uniform(-0.6, 0.6, (size_out, size_in)) / np.sqrt(size_in)


def _tangle(ensembles: list[nengo.Ensemble], synapses: list) -> nengo.Probe:
    """Decodes each ensemble into two random others, drives some and reads some."""
    rng = np.random.RandomState(1)
    for i, pre in enumerate(ensembles):
        for offset in 1 + rng.choice(len(ensembles) - 1, 2, replace=False):
            post = ensembles[(i + offset) % len(ensembles)]
            transform = _mixing(rng, post.dimensions, pre.dimensions)
            synapse = synapses[rng.randint(len(synapses))]
            nengo.Connection(pre, post, transform=transform, synapse=synapse)
    source, output = wave(4), nengo.Node(size_in=4)
    for ens in ensembles[::10]:
        nengo.Connection(source, ens, transform=3 * _mixing(rng, ens.dimensions, 4))
        nengo.Connection(ens, output, transform=_mixing(rng, 4, ens.dimensions))
    return nengo.Probe(output, synapse=0.01)


def random_graph(n_ensembles: int = 200) -> nengo.Network:
    """Ensembles of 100 neurons in 1 to 4 dimensions, each decoded into two others."""
    rng = np.random.RandomState(0)
    with nengo.Network(seed=0) as net:
        ensembles = [nengo.Ensemble(100, rng.randint(1, 5)) for _ in range(n_ensembles)]
        net.probe = _tangle(ensembles, [0.005])
    return net


def irregular() -> nengo.Network:
    """80 ensembles, hardly two of one size, of 1 to 16 dimensions, with inhibition."""
    rng = np.random.RandomState(0)
    with nengo.Network(seed=0) as net:
        sizes = rng.choice([1, 1, 1, 2, 2, 3, 5, 8, 16], 80)
        ensembles = [nengo.Ensemble(rng.randint(20, 60) * d + 10, d) for d in sizes]
        net.probe = _tangle(ensembles, [0.005, 0.01, 0.1, nengo.Alpha(0.005)])
        for pre, post in zip(ensembles[::7], ensembles[3::7], strict=False):
            inhibition = -rng.rand(post.n_neurons, 1)
            nengo.Connection(pre[0], post.neurons, function=abs, transform=inhibition)
    return net


def mixed_neurons() -> nengo.Network:
    """64 ensembles of eight neuron types, spiking and not."""
    types = [
        nengo.LIF(),
        nengo.LIF(tau_rc=0.05, tau_ref=0.001),
        nengo.AdaptiveLIF(),
        nengo.LIFRate(),
        nengo.RectifiedLinear(),
        nengo.SpikingRectifiedLinear(),
        nengo.Sigmoid(),
        nengo.RegularSpiking(nengo.Tanh(tau_ref=0.002)),
    ]
    rng = np.random.RandomState(0)
    with nengo.Network(seed=0) as net:
        ensembles = [
            nengo.Ensemble(rng.randint(50, 200), rng.randint(1, 4), neuron_type=kind)
            for kind in 8 * types
        ]
        net.probe = _tangle(ensembles, [0.005, 0.02])
    return net


def spa_routing(dimensions: int = 32) -> nengo.Network:
    """A nengo-spa model that stores a bound pair, then answers a question about it."""
    import nengo_spa as spa

    vocab = spa.Vocabulary(dimensions, pointer_gen=np.random.RandomState(0))
    vocab.populate("STORE; ASK; RED; CIRCLE")
    words = [vocab.parse(text).v for text in ("STORE + RED * CIRCLE", "ASK + RED")]
    with spa.Network(seed=0) as net:
        net.config[spa.Bind].neurons_per_dimension = 100
        vision, motor = spa.State(vocab), spa.State(vocab)
        memory = spa.State(vocab, feedback=1.0)
        nengo.Connection(nengo.Node(lambda t: words[int(t / 0.3) % 2]), vision.input)
        with spa.ActionSelection():
            spa.ifmax(spa.dot(vision, spa.sym.STORE), vision - spa.sym.STORE >> memory)
            spa.ifmax(spa.dot(vision, spa.sym.ASK), memory * ~vision >> motor)
        net.probe = nengo.Probe(motor.output, synapse=0.03)
    return net


def spa_sequence(dimensions: int = 64) -> nengo.Network:
    """A nengo-spa model that steps through five states by action selection."""
    import nengo_spa as spa

    vocab = spa.Vocabulary(dimensions, pointer_gen=np.random.RandomState(0))
    vocab.populate("A; B; C; D; E")
    with spa.Network(seed=0) as net:
        state = spa.State(vocab)
        spa.Transcode(lambda t: "A" if t < 0.05 else "0", output_vocab=vocab) >> state
        with spa.ActionSelection():
            for now, then in zip("ABCDE", "BCDEA", strict=True):
                spa.ifmax(spa.dot(state, vocab[now]), vocab[then] >> state)
        net.probe = nengo.Probe(state.output, synapse=0.03)
    return net


NETWORKS: dict[str, Callable[..., nengo.Network]] = {
    f.__name__: f
    for f in (random_graph, irregular, mixed_neurons, spa_routing, spa_sequence)
}
