"""Delays, projections and STDP as C, against ``nengo.Simulator``."""

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError

import nengo_dl
from nengo_dl.deploy.c import groups
from nengo_dl.plan import kinds
from nengo_dl.tests.deploy.c import built
from nengo_dl.tests.projections import networks


@pytest.mark.parametrize("dtype, steps", [("float64", 150), ("float32", 40)])
def test_a_mixed_network_gives_nengos_answer(dtype, steps, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "none")  # The build below is the stricter one.
    with (net := networks.mixed()):
        fed = [node for node in net.nodes if not node.size_in]
        kept, taps = list(net.probes), [nengo.Probe(node) for node in fed]
    expected = networks.reference(net, steps)
    with networks.simulator(net, dtype) as sim, pytest.warns(match="not checked"):
        path = sim.export(tmp_path / "model.c", inputs=fed, outputs=kept).path
    actual = built.run(path, steps, *(expected[tap] for tap in taps))
    for probe, values in zip(kept, actual, strict=True):
        limit = 1e-4 * np.abs(expected[probe]).max()
        assert np.ptp(values) > 0
        assert np.abs(values - expected[probe].reshape(steps, -1)).max() < limit, probe


def delayed_weights():
    with nengo.Network(seed=0) as net:
        out = nengo.Node(size_in=30)
        nengo_dl.Projection(
            networks.pool(200).neurons,
            out,
            probability=0.5,
            weights=nengo.dists.Gaussian(1e-3, 1e-3),
            delays=nengo.dists.Uniform(0, 0.003),
            label="mine",
        )
        nengo.Probe(out)
    return net


def test_a_projection_takes_eight_bit_weights(tmp_path):
    with networks.simulator(net := delayed_weights()) as sim:
        full = sim.export(tmp_path / "full.c")
        small = sim.export(tmp_path / "model.c", weights="int8")
    assert full.flash - small.flash > 6 * 3000 and small.error < 1e-5
    expected = networks.reference(net, 60)[net.probes[0]]
    error = np.abs(built.run(small.path, 60)[0] - expected).max()
    assert 0 < error < 0.01 * expected.max()


def test_a_kind_without_code_is_refused_by_name(tmp_path, monkeypatch):
    unknown = groups.write_group.dispatch(kinds.Kind)
    monkeypatch.setattr("nengo_dl.deploy.c.text.write_group", unknown)
    with nengo.Network() as net:
        nengo.Probe(nengo.Ensemble(5, 1, label="mine").neurons)
    with nengo_dl.Simulator(net) as sim:
        with pytest.raises(SimulationError, match="no code for Neurons.*mine"):
            sim.export(tmp_path / "model.c")
    assert not list(tmp_path.iterdir())
