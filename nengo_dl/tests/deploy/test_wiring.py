import pickle
import warnings

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.tests.deploy.wired import connect, in_nengo


def tangle(rng):
    """Nodes in series and in loops, with functions and rules at either end of them."""
    with nengo.Network(seed=rng.randint(2**31)) as net:
        nengo_dl.configure_settings(dtype="float64")
        net.x = nengo.Node(np.zeros(2))
        pools = [nengo.Ensemble(n, 2) for n in (2, 12, 9)]
        sums = [nengo.Node(size_in=2) for _ in range(4)]
        direct = nengo.Ensemble(1, 2, neuron_type=nengo.Direct())
        order = [
            net.x,
            nengo.Node([0.3, -0.2]),
            *rng.permutation([0, 1, 2, 3, 4, 5, 6, 7]),
        ]
        order[2:] = [[*pools, *sums, direct][i] for i in order[2:]]
        for j in [*range(2, len(order))] * 2:
            i = rng.randint(len(order))
            synapse = [0.003, 0, None, None][rng.randint(4 if i < j else 2)]
            pre, post = order[i], order[j]
            if rng.rand() < 0.3:
                pre = pre[[1, 0]]
            connect(pre, post, rng.uniform(-0.4, 0.4, (2,) * rng.randint(3)), synapse)
        connect(net.x, sums[0])
        connect(direct, sums[1], function=np.square, synapse=0.002)
        rule = nengo.PES(1e-3)
        learned = connect(pools[1], sums[2], synapse=0.002, learning_rule_type=rule)
        connect(sums[0], learned.learning_rule, synapse=0.004)
        connect(sums[3][0], pools[2].neurons[[4]], synapse=0.002)
        for obj in [*pools, *sums]:
            nengo.Probe(obj, synapse=[None, 0.005][rng.randint(2)])
    return net


@pytest.mark.parametrize("seed", range(8))
def test_a_network_made_of_the_links_gives_the_originals_results(seed, tmp_path):
    rng = np.random.RandomState(seed)
    net, x = tangle(rng), rng.uniform(-1, 1, (30, 2))
    with nengo_dl.Simulator(net) as sim, warnings.catch_warnings(action="ignore"):
        path = sim.export(tmp_path / "net", "loihi", inputs=net.x).path
    loaded = pickle.loads(path.read_bytes())
    actual = in_nengo(loaded, {loaded.inputs["node"]: x}, loaded.outputs.values())
    for a, b in zip(actual, in_nengo(net, {net.x: x}, net.probes), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-8)
