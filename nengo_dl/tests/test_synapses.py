import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.projections.networks import assert_same, reference, simulator


def through(synapse, size=3):
    with nengo.Network() as net:
        ramp = nengo.Node(lambda t: np.full(size, round(t * 1000)))
        late = nengo.Node(size_in=size)
        nengo.Connection(ramp, late, synapse=synapse)
        net.probe = nengo.Probe(late)
    return net


@pytest.mark.parametrize(
    ("seconds", "steps"),
    [(0.004, 4), (0, 1), ([0.0025, 0.00249, 0.0004], [3, 2, 1]), ([[0.007]] * 3, 7)],
)
def test_a_delay_lasts_the_nearest_whole_steps_and_at_least_one(seconds, steps):
    net = through(nengo_dl.Delay(seconds))
    expected = np.maximum(np.arange(1, 21)[:, None] - np.broadcast_to(steps, 3), 0)
    np.testing.assert_array_equal(reference(net, 20)[net.probe], expected)
    with simulator(net) as sim:
        sim.run_steps(7)
        sim.run_steps(13)
    np.testing.assert_array_equal(sim.data[net.probe], expected)


def test_as_a_filter_or_a_node_a_delay_shifts_by_all_its_steps():
    delay = nengo_dl.Delay([0, 0.002])
    x = np.arange(1.0, 9).reshape(4, 2)
    np.testing.assert_array_equal(delay.filt(x, y0=9), [[1, 9], [3, 9], [5, 2], [7, 4]])
    with nengo.Network() as net:
        node = nengo.Node(delay)
        nengo.Connection(nengo.Node(lambda t: [t, -t]), node, synapse=None)
        nengo.Probe(node)
    with simulator(net) as sim:
        sim.run_steps(9)
    assert_same(net, sim.data, reference(net, 9))


@pytest.mark.parametrize(
    ("num", "den", "pure"),
    [
        ([1], [1, 0, 0], True),
        ([2, 0], [2, 0, 0, 0, 0], True),
        ([1], [2, 0, 0], False),
        ([1, 1], [1, 0, 0, 0], False),
        ([1], [1, 0, 0.5], False),
    ],
)
def test_a_discrete_filter_is_a_delay_only_if_it_does_nothing_else(num, den, pure):
    net = through(nengo.LinearFilter(num, den, analog=False))
    with simulator(net) as sim:
        sim.run_steps(12)
        assert ("Delay" in str(sim.explain())) == pure
    assert_same(net, sim.data, reference(net, 12))


@pytest.mark.parametrize(
    ("seconds", "message"),
    [
        ([0.1, -0.2, 0], "-0.2 at entry 1"),
        ([0, 0, np.nan], "nan at entry 2"),
        ("soon", "real numbers"),
        ([0.1, 0.2], r"each channel of the shape \(3,\), got 2"),
        (1e9, "not milliseconds"),
    ],
)
def test_a_bad_delay_is_named(seconds, message):
    with pytest.raises(ValidationError, match=message):
        simulator(through(nengo_dl.Delay(seconds)))
