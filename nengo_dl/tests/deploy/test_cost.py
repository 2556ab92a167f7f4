import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.deploy.wired import connect, convolution, in_nengo, layer


def rows_of(table):
    return {row[0]: dict(zip(table.columns, row, strict=True)) for row in table.rows}


def test_counts_are_those_of_a_run_in_nengo(rng):
    kind = nengo.SpikingRectifiedLinear(amplitude=0.01)
    weights = rng.normal(size=(3, 16)) * (rng.uniform(size=(3, 16)) < 0.5)
    with nengo.Network(seed=0) as net:
        x = nengo.Node(np.zeros(16), label="x")
        a, b = layer(16, kind, 2000, label="a"), layer(32, kind, 100, label="b")
        connect(x, a)
        connect(a, b, convolution(rng, 2, (4, 4, 1), padding="same"))
        connect(a, out := nengo.Node(size_in=3), weights)
        probes = [nengo.Probe(a), nengo.Probe(b)]
        nengo.Probe(out), nengo.Probe(out, synapse=0.01)
    data = rng.uniform(-0.5, 1, (19, 1, 16)).clip(0).repeat(20, axis=1)
    runs = [in_nengo(net, {x: example}, probes) for example in data]
    counts = [
        np.mean(found, axis=0).sum(axis=0) / 10 for found in zip(*runs, strict=True)
    ]
    with nengo_dl.Simulator(net, dtype="float64", minibatch_size=2) as sim:
        rows = rows_of(sim.cost_report(data, energy_per_synop=2, energy_per_update=3))
        assert sim.n_steps == 0 and len(sim.data[probes[0]]) == 0

    fan_out = 2 * np.outer([2, 3, 3, 2], [2, 3, 3, 2]).ravel() + (weights != 0).sum(0)
    synops = counts[0] @ fan_out
    assert counts[0].max() > 10 and counts[1].any()
    assert [rows[name]["spikes"] for name in "ab"] == pytest.approx(
        list(map(sum, counts))
    )
    assert rows["a"]["rate (Hz)"] == pytest.approx(counts[0].mean() / 0.02)
    assert rows["total"]["synaptic operations"] == pytest.approx(synops)
    assert rows["x"]["multiplies"] == pytest.approx(np.count_nonzero(data) / 19)
    assert rows["total"]["estimated energy (J)"] == pytest.approx(
        2 * synops + 3 * 48 * 20
    )


def test_decoders_are_synapses_and_encoders_are_multiplies():
    with nengo.Network(seed=0) as net:
        a = nengo.Ensemble(30, 2, label="<a>")
        b = nengo.Ensemble(20, 2, neuron_type=nengo.LIFRate(), label="b")
        connect(a, b)
        connect(b, nengo.Node(lambda t, x: None, 2, label="sink"))
    with nengo_dl.Simulator(net) as sim:
        table = sim.cost_report(n_steps=1500)
    rows = rows_of(table)
    assert rows["<a>"]["synaptic operations"] == 2 * rows["<a>"]["spikes"] > 0
    assert rows["b"]["spikes"] is None and 1 < rows["b"]["multiplies"] / 60000 <= 2
    assert "estimate" in table.notes[0] and "sink" in table.notes[1]
    assert "&lt;a&gt;" in table._repr_html_()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({}, "n_steps"),
        ({"x": np.zeros((2, 1))}, "Add a time axis"),
        ({"x": np.full((1, 2, 1), np.nan)}, "finite"),
        (
            {"n_steps": 1, "energy_per_synop": -1},
            "energy_per_synop.*at least 0, got -1",
        ),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with nengo.Network() as net:
        connect(nengo.Node([0]), nengo.Ensemble(5, 1))
    with nengo_dl.Simulator(net) as sim, pytest.raises(ValidationError, match=message):
        sim.cost_report(**arguments)


def test_each_synapse_of_a_projection_counts_once_whatever_its_delay():
    with nengo.Network(seed=0) as net:
        ens = nengo.Ensemble(20, 1, bias=[3] * 20, gain=[1] * 20, label="pool")
        delays, out = nengo.dists.Uniform(0, 0.004), nengo.Node(size_in=7)
        nengo_dl.Projection(ens.neurons, out, probability=1, weights=1, delays=delays)
        nengo.Probe(out)
        spikes = nengo.Probe(ens.neurons)
    with nengo_dl.Simulator(net) as sim:
        report = sim.cost_report(n_steps=50)
        sim.run_steps(50)
    count = np.count_nonzero(sim.data[spikes])
    assert count > 50
    assert report.rows[-1][2:7] == (count, None, 7 * count, 20 * 50, 0)
