"""Small networks with delays and plasticity, and how they are compared."""

import nengo
import numpy as np
from nengo.dists import Uniform

import nengo_dl

DT = 0.001
RULE = nengo_dl.STDP(0.02, 0.03, 2e-4, 2.4e-4, 0, 2e-3)


def pool(n, low=1.1, high=3.0, **kwargs):
    bias = np.linspace(low, high, n)
    return nengo.Ensemble(n, 1, gain=np.linspace(0.8, 1.2, n), bias=bias, **kwargs)


def forced(steps, size, amplitude=1):
    """Neurons that fire at these (step, neuron) pairs, whatever else reaches them."""
    kicks = np.full((max(step for step, _ in steps) + 2, size), -1e9)
    kicks[tuple(np.transpose(steps))] = 1e9
    node = nengo.Node(lambda t: kicks[min(round(t / DT), len(kicks) - 1)])
    cells = nengo.LIF(tau_ref=0, amplitude=amplitude)
    ensemble = nengo.Ensemble(
        size, 1, neuron_type=cells, gain=[1] * size, bias=[0] * size
    )
    nengo.Connection(node, ensemble.neurons, synapse=None)
    return ensemble.neurons


def mixed():
    """Every way through the engines, in one recurrent network."""
    rng, some = np.random.RandomState(0), Uniform(0, 2e-3)
    with nengo.Network(seed=1) as net:
        a = pool(70).neurons
        b = pool(37, neuron_type=nengo.LIF(amplitude=0.5)).neurons
        noise = nengo.Node(nengo_dl.PoissonInput(np.linspace(0, 300, 20), seed=2))
        total = nengo.Node(size_in=5)
        repeats = rng.randint(0, [37, 20], (300, 2))
        short, long = Uniform(0, 0.004), Uniform(0.001, 0.012)

        def project(pre, post, weights=some, **kwargs):
            way = {} if kwargs.keys() & {"indices", "fan_in"} else {"probability": 0.2}
            return nengo_dl.Projection(pre, post, weights=weights, **way, **kwargs)

        project(a[:50], b)
        project(a[50:], a, -1e-3, fan_in=11, synapse=0.01)
        project(noise, b, indices=repeats, delays=short, synapse=nengo.Alpha(0.003))
        project(b, b, -5e-4, delays=long, synapse=None)
        project(b[::2], a[[3, 60, 9]], delays=0.001)
        project(a, total, synapse=None)
        project(noise, a[:9], 1e-4, delays=short, max_delay=0.006)
        project(noise, a[9:20], 1e-4, max_delay=0.002)
        project(a, b, indices=[], plasticity=RULE)
        net.plastic = [
            project(a, b, fan_in=14, delays=short, plasticity=RULE),
            project(
                b[5:], a[::3], fan_in=6, delays=long, synapse=None, plasticity=RULE
            ),
            project(noise, b, indices=repeats, synapse=None, plasticity=RULE),
        ]
        reward = nengo.Node(nengo.processes.Piecewise({0: 1.5, 0.05: 0, 0.08: -1}))
        nengo.Connection(reward, net.plastic[1].reward, synapse=0.005)
        each = nengo_dl.Delay(np.arange(5) * 0.002)
        nengo.Connection(total, b[:5], transform=0.1, synapse=each)
        for start in (0, 5):
            late = nengo_dl.Delay(0.004)
            nengo.Connection(b[start : start + 5], total, transform=1e-3, synapse=late)
        net.spikes = [nengo.Probe(a), nengo.Probe(b)]
        for projection in net.plastic:
            nengo.Probe(projection, "weights")
        nengo.Probe(net.plastic[0], "weights", synapse=0.01)
        nengo.Probe(total, synapse=nengo_dl.Delay(0.003))
        nengo.Probe(net.plastic[1], "output")
    return net


def reference(net, n_steps, dt=DT):
    with nengo.Simulator(net, dt=dt, progress_bar=False) as sim:
        sim.run_steps(n_steps)
    return sim.data


def simulator(net, dtype="float64", **kwargs):
    return nengo_dl.Simulator(net, dtype=dtype, progress_bar=False, **kwargs)


def assert_same(net, found, expected, steps=slice(None)):
    for probe in net.all_probes:
        wanted = expected[probe][steps]
        np.testing.assert_allclose(
            found[probe], np.broadcast_to(wanted, found[probe].shape), 1e-9, 1e-12
        )
