"""Weights and spikes in flight, through files, pickles, faults and freezing."""

import pickle

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError

import nengo_dl
from nengo_dl.plan import events
from nengo_dl.tests.projections import networks
from nengo_dl.tests.projections.networks import assert_same, reference, simulator


@pytest.fixture(scope="module")
def mixed():
    net = networks.mixed()
    return net, reference(net, 90)


def test_spikes_in_flight_survive_a_file_and_a_pickle(mixed, tmp_path):
    net, expected = mixed
    with simulator(net) as sim:
        sim.run_steps(47)
        sim.save_params(tmp_path / "a", include_state=True)
        pickled = pickle.dumps(sim)
        sim.run_steps(11)
        sim.load_params(tmp_path / "a", include_state=True)
        sim.clear_probes()
        for _ in range(43):
            sim.step()
    assert_same(net, sim.data, expected, slice(47, None))
    with pickle.loads(pickled) as copy:
        copy.run_steps(43)
    pairs = zip(net.all_probes, copy.model.toplevel.all_probes, strict=True)
    assert_same(net, {ours: copy.data[theirs] for ours, theirs in pairs}, expected)


def test_an_interrupt_loses_no_spike():
    pending = []

    def interrupt(t, x):
        if pending and t > pending[0]:
            pending.pop(0)
            raise KeyboardInterrupt

    with networks.mixed() as net:
        nengo.Connection(
            net.ensembles[0].neurons[0],
            nengo.Node(interrupt, size_in=1, size_out=0),
            synapse=None,
        )
    expected = reference(net, 60)
    pending += [0.03, 0.031]
    with simulator(net) as sim:
        while pending:
            with pytest.raises(KeyboardInterrupt):
                sim.run_steps(60)
        sim.run_steps(60 - sim.n_steps)
    assert_same(net, sim.data, expected)


def test_a_file_brings_its_own_synapses_to_a_network_with_another_seed(mixed, tmp_path):
    net, expected = mixed
    with simulator(net) as sim:
        sim.run_steps(47)
        sim.save_params(tmp_path / "a", include_state=True)
    other = networks.mixed()
    other.seed = 5
    with simulator(other) as again:
        again.run_steps(3)
        again.load_params(tmp_path / "a", include_state=True)
        for ours, theirs in zip(net.plastic, other.plastic, strict=True):
            for a, b in zip(sim.data[ours][:3], again.data[theirs][:3], strict=True):
                np.testing.assert_array_equal(a, b)
        again.clear_probes()
        again.run_steps(43)
    pairs = zip(net.all_probes, other.all_probes, strict=True)
    found = {ours: again.data[theirs] for ours, theirs in pairs}
    assert_same(net, found, expected, slice(47, None))


def test_synapses_that_do_not_fit_are_refused(tmp_path):
    def make(size, max_delay):
        with nengo.Network(seed=0) as net:
            ends = nengo.Node([1] * size), nengo.Node(size_in=2)
            nengo_dl.Projection(*ends, probability=1, weights=1, max_delay=max_delay)
        return simulator(net)

    with make(3, 0.01) as sim:
        sim.save_params(tmp_path / "a")
    for other in (make(2, 0.01), make(3, 0.02), make(3, None)):
        with (
            other,
            pytest.raises((SimulationError, ValidationError), match="does not fit"),
        ):
            other.load_params(tmp_path / "a")


def test_a_probe_of_weights_keeps_their_number(tmp_path):
    with nengo.Network(seed=0) as net:
        ends = nengo.Node([1] * 30), nengo.Node(size_in=30)
        nengo.Probe(nengo_dl.Projection(*ends, probability=0.5, weights=1), "weights")
    with simulator(net) as sim:
        sim.save_params(tmp_path / "a")
    net.seed = 1
    with simulator(net) as sim, pytest.raises(ValidationError, match="one seed"):
        sim.load_params(tmp_path / "a")


def test_a_frozen_network_has_the_learned_synapses_whatever_its_seed():
    net = networks.mixed()
    with simulator(net, "float32") as sim:
        sim.run_steps(200)
        keywords = sim.get_nengo_params(first := net.plastic[0])
        sim.freeze_params(net)
    with net:
        twin = nengo_dl.Projection(first.pre, first.post, **keywords)
    net.seed = 9
    frozen = reference(net, 1)
    for old, new in (*zip(net.plastic, net.plastic, strict=True), (first, twin)):
        for a, b in zip(sim.data[old][:3], frozen[new][:3], strict=True):
            np.testing.assert_allclose(a, b, 1e-6)


@pytest.mark.parametrize("batch", [None, 2])
def test_a_delay_that_was_saved_as_a_filter_goes_on(batch, tmp_path, monkeypatch):
    with nengo.Network() as net:
        noise = nengo.Node(nengo.processes.WhiteNoise(), size_out=2)
        for order in (2, 9):
            delay = nengo.LinearFilter([1], [1] + [0] * order, analog=False)
            nengo.Probe(noise, synapse=delay)
    with monkeypatch.context() as patch:
        patch.setattr(events, "_lags", lambda op, dt: None)
        with simulator(net, minibatch_size=batch, seed=0) as old:
            old.run_steps(13)
            old.save_params(tmp_path / "a", include_state=True)
            pickled = pickle.dumps(old)
            old.run_steps(12)
    with (
        simulator(net, minibatch_size=batch, seed=0) as new,
        pickle.loads(pickled) as copy,
    ):
        new.load_params(tmp_path / "a", include_state=True)
        for sim in (new, copy):
            sim.run_steps(12)
            for ours, theirs in zip(net.probes, sim.model.probes, strict=True):
                found, expected = sim.data[theirs], old.data[ours]
                np.testing.assert_allclose(found[..., -12:, :], expected[..., -12:, :])
