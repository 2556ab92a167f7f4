"""Both engines against ``nengo.Simulator``."""

import nengo
import numpy as np
import pytest
import scipy.sparse

import nengo_dl
from nengo_dl.tests.projections import networks
from nengo_dl.tests.projections.networks import assert_same, reference, simulator

ENGINES = ["native", "graph"]


@pytest.fixture(scope="module")
def mixed():
    net = networks.mixed()
    return net, reference(net, 150)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_mixed_network_equals_nengo_spike_for_spike(mixed, engine):
    net, expected = mixed
    assert all(np.count_nonzero(expected[probe]) > 200 for probe in net.spikes)
    with simulator(net, engine=engine, minibatch_size=2) as sim:
        for _ in range(3):
            sim.run_steps(50)
        assert_same(net, sim.data, expected)
        for projection in net.connections[:9]:
            found, built = sim.data[projection].indices, expected[projection].indices
            np.testing.assert_array_equal(found, built, strict=True)
        for projection in net.plastic:
            weights = sim.data[projection].weights
            assert np.mean(weights != expected[projection].weights) > 0.5


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("equal", [True, False])
def test_a_large_sparse_transform_of_spikes_equals_nengo(engine, equal, rng):
    matrix = scipy.sparse.random(150, 130, 0.5, "csr", random_state=rng)
    matrix.data = np.full(matrix.nnz, -1e-4) if equal else -2e-4 * matrix.data
    delay = nengo.LinearFilter([1], [1] + [0] * 9, analog=False)
    with nengo.Network(seed=0) as net:
        neurons, late = networks.pool(150).neurons, nengo.Node(size_in=130)
        nengo.Connection(neurons[20:], late, synapse=delay)
        for pre in (neurons[:130], late):
            sparse = nengo.Sparse(matrix.shape, init=matrix)
            nengo.Connection(pre, neurons, transform=sparse)
        nengo.Probe(neurons)
        nengo.Probe(neurons, "input")
    with simulator(net, engine=engine) as sim:
        sim.run_steps(100)
        assert_same(net, sim.data, reference(net, 100))
        assert str(sim.explain()).count("Scatter") == 2
        assert "Delay" in str(sim.explain())


@pytest.mark.parametrize("size", [64, 43])
def test_filters_that_only_neurons_read_decay_once_in_each_step(size):
    with nengo.Network(seed=0) as net:
        cells = networks.pool(size).neurons
        for weight, tau in ((3e-4, 0.005), (-5e-4, 0.01)):
            nengo_dl.Projection(cells, cells, fan_in=9, weights=weight, synapse=tau)
        nengo.Probe(cells, "voltage")
    with simulator(net, engine="native") as sim:
        sim.run_steps(80)
    assert_same(net, sim.data, reference(net, 80))


def test_with_a_short_step_every_spike_is_still_decoded():
    with nengo.Network(seed=0) as net:
        ensembles = [networks.pool(size, high=9) for size in (21, 50, 19, 40)]
        for ensemble in ensembles:
            nengo.Probe(ensemble)
        ends = ensembles[0].neurons, ensembles[1].neurons
        nengo_dl.Projection(*ends, fan_in=3, weights=1e-3)
    with simulator(net, dt=1e-4, engine="native") as sim:
        sim.run_steps(400)
    assert_same(net, sim.data, reference(net, 400, 1e-4))


@pytest.mark.parametrize("delays", [0, nengo.dists.Uniform(0, 0.003)])
def test_targets_beyond_16_bits_get_their_spikes(delays):
    with nengo.Network(seed=0) as net:
        noise = nengo.Node(nengo_dl.PoissonInput(500, seed=0), size_out=9)
        for size in (2**16, 2**16 + 1):
            wide = nengo.Node(size_in=size)
            nengo_dl.Projection(noise, wide, fan_in=1, weights=1, delays=delays)
            nengo.Probe(wide)
    with simulator(net, engine="native") as sim:
        sim.run_steps(8)
        assert_same(net, sim.data, reference(net, 8))
