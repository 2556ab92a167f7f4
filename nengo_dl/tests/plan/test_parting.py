"""Groups that are cut for the graph give what they gave whole."""

import nengo
import numpy as np
import pytest

from nengo_dl.plan import parting
from nengo_dl.tests.engines.graph.tools import (
    Loss,
    check_against_finite_differences,
    simulator,
)
from nengo_dl.tests.oracle import assert_matches, reference
from nengo_dl.tests.random_networks import RandomNetwork

STEPS = 30


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(parting, "_LARGE", 1)


def layers(neuron_type, sizes=(9, 14, 6)):
    """Pools in a ring, whose filters, neurons and matrices each make one group."""
    rng = np.random.RandomState(0)
    with nengo.Network(seed=0) as net:
        net.source = nengo.Node(lambda t: np.sin([40 * t, 90 * t]))
        pools = [nengo.Ensemble(n, 1, neuron_type=neuron_type).neurons for n in sizes]
        for pre, post in zip([net.source, *pools], [*pools, pools[0]], strict=True):
            weights = rng.randn(post.size_in, pre.size_out) / 300
            nengo.Connection(pre, post, transform=weights, synapse=nengo.Alpha(0.002))
        for pool in pools:
            nengo.Probe(pool[1:], synapse=0.003)
    return net


def test_only_large_members_are_put_apart():
    with simulator(layers(nengo.LIF(), (9, 6, 300)), engine="native") as sim:
        plan = sim.tensor_graph.plan
    assert parting.parted(plan, 1) == (plan, {})
    cut = {whole.name: parts for whole, parts in parting.parted(plan, 16)[1].items()}
    (voltages,) = (parts for name, parts in cut.items() if name.endswith("voltage"))
    assert sorted(part.size for part in voltages) == [15, 300]


def test_state_in_pieces_passes_between_run_and_predict(all_large):
    net = layers(nengo.LIF())
    with simulator(net, engine="graph", dtype="float64") as sim:
        assert len(sim.tensor_graph.core.step.plan.state) > len(sim.tensor_graph.state)
        sim.run_steps(7)
        sim.run_steps(3)
        middle = sim.predict(n_steps=10, stateful=True, verbose=0)
        sim.run_steps(10)
    for probe, right in reference(net, STEPS).items():
        assert np.abs(right).max() > 1
        assert_matches(middle[probe][0], right[10:20], 1e-9, probe)
        assert_matches(sim.data[probe][-10:], right[20:], 1e-9, probe)


def test_gradients_pass_through_the_pieces(all_large):
    with simulator(layers(nengo.Tanh()), dtype="float64", minibatch_size=2) as sim:
        x = np.random.RandomState(0).randn(2, 12, 2)
        check_against_finite_differences(Loss(sim.tensor_graph, x), step=1e-6)


@pytest.mark.parametrize(
    "seed", [pytest.param(i, marks=[pytest.mark.heavy] * (i > 1)) for i in range(40)]
)
def test_a_random_network_in_pieces_matches_nengo(all_large, seed):
    net = RandomNetwork(6000 + seed)
    with simulator(net, engine="graph", dtype="float64", dt=net.dt) as sim:
        sim.run_steps(11)
        sim.run_steps(STEPS - 11)
    for probe, right in reference(net, STEPS, net.dt).items():
        assert_matches(sim.data[probe], right, 1e-7, probe)
