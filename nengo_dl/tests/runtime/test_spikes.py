import pickle

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError

import nengo_dl
from nengo_dl.runtime import recording
from nengo_dl.tests.projections.networks import pool, reference, simulator


def firing():
    several = nengo_dl.SpikingLeakyReLU(amplitude=0.1)
    with nengo.Network(seed=0) as net:
        nengo.Probe(pool(30).neurons[::2])
        nengo.Probe(pool(5, -9000, 3000, neuron_type=several).neurons)
        nengo.Probe(nengo.Node(nengo_dl.PoissonInput([800, 0], seed=1)))
        nengo.Probe(pool(3, 0, 0).neurons)
    return net


def test_events_and_the_dense_array_both_equal_nengos_spikes():
    net = firing()
    expected = reference(net, 60)
    with simulator(net) as sim:
        for n_steps in (25, 1, 34):
            sim.run_steps(n_steps)
            for probe in net.probes:
                np.testing.assert_allclose(
                    sim.data[probe], expected[probe][: sim.n_steps]
                )
    for probe, amplitude in zip(net.probes, (1, 0.1, 1, 1), strict=True):
        spikes, counts = sim.spikes(probe), np.zeros_like(expected[probe])
        times, indices = spikes
        assert (np.diff(times) >= 0).all()
        np.add.at(counts, (np.searchsorted(sim.trange(), times), indices), spikes.signs)
        np.testing.assert_allclose(counts * amplitude / sim.dt, expected[probe])
        for train, column in zip(spikes.trains(), abs(counts).T, strict=True):
            np.testing.assert_array_equal(
                train, sim.trange().repeat(column.astype(int))
            )


def test_spikes_keep_their_times_through_clearing_and_pickling():
    net = firing()
    with simulator(net, minibatch_size=2) as sim:
        sim.run_steps(20)
        sim.clear_probes()
        sim.run_steps(20)
        with pickle.loads(pickle.dumps(sim)) as copy:
            copy.run_steps(5)
        sim.run_steps(5)
    probe = copy.model.probes[2]
    for spikes, dense in zip(copy.spikes(probe), sim.data[net.probes[2]], strict=True):
        counts = np.rint(dense[:, 0] * sim.dt).astype(int)
        np.testing.assert_array_equal(spikes.times, sim.trange()[20:].repeat(counts))


def test_spikes_are_kept_where_a_dense_array_would_not_fit(monkeypatch):
    monkeypatch.setattr(recording, "free_memory", lambda wanted: 10_000)
    with nengo.Network(seed=0) as net:
        probe = nengo.Probe(pool(10).neurons)
    with simulator(net) as sim:
        sim.run_steps(1500)
    assert len(sim.spikes(probe).times) == np.count_nonzero(reference(net, 1500)[probe])
    with pytest.raises(SimulationError, match=r"Use sim\.spikes"):
        sim.data[probe]


def test_a_probe_of_anything_but_all_the_spikes_is_refused():
    with nengo.Network(seed=0) as net:
        cells = pool(3)
        nengo.Probe(cells.neurons, synapse=0.01)
        nengo.Probe(cells.neurons, sample_every=0.002)
        nengo.Probe(cells.neurons, "voltage")
        nengo.Probe(pool(3, neuron_type=nengo.LIFRate()).neurons)
    with simulator(net) as sim:
        for probe in (*net.probes, cells, []):
            with pytest.raises(ValidationError, match="on spiking neurons"):
                sim.spikes(probe)
