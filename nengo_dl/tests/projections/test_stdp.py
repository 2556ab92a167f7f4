"""The pair rule, against its closed form and against Brian2."""

import json
from pathlib import Path

import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.projections.networks import DT, forced, pool, reference, simulator


def learned(net, projection, n_steps, where, dtype="float64"):
    if where == "nengo":
        with net:
            probe = nengo.Probe(projection, "weights")
        return reference(net, n_steps)[probe][-1]
    with simulator(net, dtype, engine=where) as sim:
        sim.run_steps(n_steps)
    return sim.data[projection].weights


@pytest.mark.parametrize("where", ["nengo", "native"])
@pytest.mark.parametrize("reward", [None, -0.5])
def test_weights_change_by_the_sum_over_all_pairs(where, reward):
    pre, post, delays = np.array([3, 10, 31]), np.array([8, 15, 16, 40]), np.arange(9)
    with nengo.Network() as net:
        projection = nengo_dl.Projection(
            forced([(step, 0) for step in pre], 1, amplitude=0.25),
            forced([(step, 0) for step in post], 1, amplitude=3),
            indices=[[0, 0]] * 9,
            weights=1,
            delays=delays * DT,
            plasticity=nengo_dl.STDP(0.01, 0.03, 0.2, 0.3, -np.inf, np.inf),
        )
        if reward is not None:
            nengo.Connection(nengo.Node(reward), projection.reward, synapse=None)
    s = (post[:, None, None] - pre[:, None] - delays) * DT
    each = np.where(s >= 0, 0.2 * np.exp(-s / 0.01), -0.3 * np.exp(s / 0.03))
    expected = 1 + (reward or 1) * each.sum((0, 1))
    np.testing.assert_allclose(learned(net, projection, 40, where), expected, 1e-12)


@pytest.mark.parametrize("where", ["nengo", "native", "graph"])
def test_weights_equal_those_of_brian2_for_the_same_spikes(where):
    """``benchmarks/brian2_peer.py pairs`` wrote the file."""
    case = json.loads((Path(__file__).parent / "data/brian2_pairs.json").read_text())
    with nengo.Network() as net:
        projection = nengo_dl.Projection(
            *(forced(case[side], case["size"]) for side in ("pre", "post")),
            indices=case["indices"],
            weights=case["weights"],
            delays=np.array(case["delays"]) * DT,
            plasticity=nengo_dl.STDP(*case["rule"]),
        )
    found = learned(net, projection, case["n_steps"], where)
    np.testing.assert_allclose(found, case["learned"], atol=1e-12)


@pytest.mark.parametrize("where", ["native", "graph"])
def test_changes_below_single_precision_add_up(where):
    with nengo.Network(seed=0) as net:
        rule = nengo_dl.STDP(0.002, 0.002, 2e-8, 0, 0, 2)
        ends = forced([(step, 0) for step in range(1, 600)], 1), pool(1, 50).neurons
        projection = nengo_dl.Projection(*ends, fan_in=1, weights=1, plasticity=rule)
    change = learned(net, projection, 600, "nengo") - 1
    assert change > 1e-5
    found = learned(net, projection, 600, where, "float32")
    np.testing.assert_allclose(found - 1, change, 0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a_minus": -0.1}, "a_minus.*at least 0"),
        ({"tau_plus": 0}, "tau_plus"),
        ({"w_max": np.nan}, "w_min < w_max"),
        ({"w_max": 0.6}, "w_max=0.6, got 0.7 at entry 1"),
    ],
)
def test_a_bad_rule_is_named(changes, message):
    good = {
        "tau_plus": 1,
        "tau_minus": 1,
        "a_plus": 1,
        "a_minus": 1,
        "w_min": 0,
        "w_max": 1,
    }
    with pytest.raises(ValidationError, match=message), nengo.Network() as net:
        cells, rule = pool(2).neurons, nengo_dl.STDP(**good | changes)
        nengo_dl.Projection(cells, cells, fan_in=1, weights=[0.5, 0.7], plasticity=rule)
        simulator(net)
