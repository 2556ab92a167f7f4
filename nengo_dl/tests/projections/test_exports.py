"""Exports take the delays that a projection has now."""

import nengo
import numpy as np

import nengo_dl
from nengo_dl.projections.operators import TUNED_RANGE
from nengo_dl.tests.deploy.c import built
from nengo_dl.tests.projections.networks import reference, simulator


def test_c_and_nir_follow_changed_delays(tmp_path, rng):
    steps, weights, x = np.array([3, 0, 5]), [1.0, -2, 0.5], rng.randn(12, 1)
    with nengo.Network() as net:
        projection = nengo_dl.Projection(
            nengo.Node([0]),
            y := nengo.Node(size_in=1),
            indices=[[0, 0]] * 3,
            weights=weights,
            delays=0.001,
            max_delay=0.005,
            synapse=None,
        )
        nengo.Probe(y)
    expected = np.convolve(x[:, 0], np.bincount(steps, weights))[:12, None]
    with simulator(net) as sim:
        sim.signals[sim.model.sig[projection]["delays"]] = TUNED_RANGE * steps / 5
        source = sim.export(tmp_path / "model.c", inputs=net.nodes[:1]).path
        graph = sim.export(tmp_path / "model.nir", inputs=net.nodes[:1]).path
    np.testing.assert_allclose(built.run(source, 12, x)[0], expected, atol=1e-6)
    loaded = nengo_dl.from_nir(graph)
    (node,), (probe,) = loaded.inputs.values(), loaded.outputs.values()
    node.output = lambda t: x[round(t * 1000) - 1]
    np.testing.assert_allclose(reference(loaded, 12)[probe], expected, atol=1e-6)
