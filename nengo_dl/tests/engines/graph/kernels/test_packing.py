import nengo
import numpy as np
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.engines.graph.kernels.packing import Packing, bank_key


def test_terms_that_crowd_one_place_are_summed_without_a_scatter(rng):
    values = rng.randn(200)
    with nengo.Network() as net:
        out = nengo.Node(size_in=200)
        nengo.Connection(nengo.Node(np.zeros(200)), out, transform=values)
        nengo.Probe(out)
    with nengo_dl.Simulator(net, progress_bar=False) as sim:
        graph = sim.tensor_graph
        packing = Packing(graph.plan, graph.hosts, 1, False)
        places = rng.permutation(np.r_[np.full(120, 7), rng.randint(90, size=80)])
        recipe = packing.sums(1 + np.arange(200)[:, None], places, 100)
        got = recipe.make(packing.tables | {bank_key(0): graph.banks[0].value})
    assert_allclose(got, np.bincount(places, values, 100), atol=1e-5)
    # Padding every place to the fullest would take 60 entries for each term.
    assert sum(table.size for table in packing.tables.values()) < 10 * len(places)
