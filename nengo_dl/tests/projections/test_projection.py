"""What a projection means, against plain Nengo, and what it refuses."""

import nengo
import numpy as np
import pytest
from nengo.dists import Gaussian, Uniform
from nengo.exceptions import BuildError, ValidationError

import nengo_dl
from nengo_dl.tests.projections.networks import RULE, pool, reference, simulator


@pytest.mark.parametrize("synapse", [None, 0.005])
def test_a_synapse_acts_as_a_connection_from_a_delayed_source(synapse, rng):
    indices, weights = rng.randint(6, size=(40, 2)), rng.randn(40)
    steps = rng.randint(4, size=40)
    with nengo.Network(seed=0) as net:
        pre, ours, theirs = pool(8, 5, 20).neurons, pool(7).neurons, pool(7).neurons
        delays = (steps + rng.uniform(-0.5, 0.49, 40)).clip(0) * 0.001
        nengo_dl.Projection(
            pre[2:],
            ours[1:],
            indices=indices,
            weights=weights,
            delays=delays,
            synapse=synapse,
        )
        source = pre[2:]
        for step in range(4):
            chosen = steps == step
            sparse = nengo.Sparse((6, 6), indices[chosen], weights[chosen])
            nengo.Connection(source, theirs[1:], transform=sparse, synapse=synapse)
            nengo.Connection(source, source := nengo.Node(size_in=6), synapse=0)
        found, expected = nengo.Probe(ours, "input"), nengo.Probe(theirs, "input")
    oracle = reference(net, 40)
    with simulator(net) as sim:
        sim.run_steps(40)
    for data in (oracle, sim.data):
        np.testing.assert_allclose(data[found], oracle[expected], atol=1e-9)
    np.testing.assert_allclose(sim.data[net.connections[0]].delays, steps * 0.001)


def built(sizes=(300, 200), seed=0, **kwargs):
    with nengo.Network(seed=seed) as net:
        post, pre = (nengo.Node(size_in=size) for size in sizes)
        projection = nengo_dl.Projection(pre, post, **{"weights": 1} | kwargs)
    model = nengo.builder.Model()
    model.build(net)
    return model.params[projection]


@pytest.mark.parametrize("probability", [0, 0.1, 1])
def test_each_pair_is_drawn_by_itself(probability):
    matrix = np.zeros((300, 200))
    np.add.at(matrix, tuple(built(probability=probability).indices.T), 1)
    assert matrix.max() <= 1
    variance = probability * (1 - probability)
    assert abs(matrix.mean() - probability) <= 4 * np.sqrt(variance / matrix.size)
    for axis, length in enumerate(matrix.shape):
        assert matrix.sum(axis).var() == pytest.approx(length * variance, rel=0.35)


@pytest.mark.parametrize("fan_in", [0, 1, 90, 150, 200])
def test_each_target_has_so_many_different_sources(fan_in):
    matrix = np.zeros((300, 200))
    np.add.at(matrix, tuple(built(fan_in=fan_in).indices.T), 1)
    assert matrix.max() <= 1 and (matrix.sum(1) == fan_in).all()
    share = fan_in / 200
    assert matrix.sum(0).var() == pytest.approx(300 * share * (1 - share), rel=0.35)


def test_a_draw_follows_the_seed_and_needs_no_dense_matrix():
    def draw(seed, weights):
        return built(
            (10**5, 10**6),
            seed,
            probability=1e-8,
            weights=weights,
            delays=Uniform(0, 0.002),
        )

    first, same, other = draw(1, 1), draw(1, Gaussian(0, 1)), draw(2, 1)
    assert 850 < len(first.indices) < 1150
    np.testing.assert_array_equal(first.indices, same.indices)
    np.testing.assert_array_equal(first.delays, same.delays)
    assert not np.array_equal(first.indices, other.indices)


PAIRS = [[0, 0], [1, 1], [2, 0]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"indices": [[0, 0], [3, 200]]}, r"pre from 0 to 199.*\[3, 200\] at entry 1"),
        ({"indices": [[-1, 0]]}, r"\[-1, 0\] at entry 0"),
        ({"indices": [[0.5, 0]]}, "whole numbers"),
        ({"indices": np.transpose(PAIRS)}, r"of shape \(2, 3\)"),
        ({"indices": PAIRS, "delays": [0, 0, -1]}, "-1.0 at entry 2"),
        ({"indices": PAIRS, "delays": [0, np.nan, 0]}, "nan at entry 1"),
        ({"indices": PAIRS, "delays": Uniform(-2, -1)}, "at entry 0"),
        ({"indices": PAIRS, "delays": 1e5}, "not milliseconds"),
        ({"indices": PAIRS, "delays": 0.2, "max_delay": 0.1}, "at most max_delay"),
        ({"indices": PAIRS, "max_delay": 0.0001}, "at least one step"),
        ({"indices": PAIRS, "weights": [1, 2]}, "each of the 3 synapses, got 2"),
        ({"indices": PAIRS, "weights": [1, 2, np.inf]}, "inf at entry 2"),
        ({"indices": PAIRS, "fan_in": 1}, "got indices and fan_in"),
        ({}, "got none"),
        ({"probability": 1.5}, "probability"),
        ({"fan_in": 201}, "at most the 200 sources"),
        ({"fan_in": 1, "plasticity": nengo.PES()}, "expected nengo_dl.STDP"),
        ({"fan_in": 1, "plasticity": RULE}, "needs the spikes of post"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ValidationError, match=message):
        built(**arguments)


def test_misplaced_parts_are_refused():
    with nengo.Network() as net:
        cells = pool(3)
        with pytest.raises(ValidationError, match="give ensemble.neurons"):
            nengo_dl.Projection(cells, cells.neurons, fan_in=1, weights=0)
        assert not net.connections
        ends = cells.neurons, cells.neurons
        with pytest.raises(ValidationError, match="no plasticity to reward"):
            nengo.Connection(
                cells, nengo_dl.Projection(*ends, fan_in=1, weights=0).reward
            )
        nengo.Connection(*ends, transform=np.eye(3), learning_rule_type=RULE)
    with pytest.raises(BuildError, match="plasticity=STDP"):
        simulator(net)
