"""Processes that are drawn many steps at a time give what Nengo's calls give."""

import cloudpickle
import nengo
import numpy as np
import pytest
from nengo import dists, processes

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference


def ramp(t):
    return [t, 0, 1]


SOURCES = [
    processes.WhiteNoise(default_size_out=3),
    processes.WhiteNoise(dists.Uniform(-1, 2), scale=False, default_size_out=3),
    processes.WhiteNoise(dists.Exponential(0.1), default_size_out=3),
    processes.FilteredNoise(default_size_out=3, seed=4),
    processes.FilteredNoise(nengo.Alpha(0.01), scale=False, default_size_out=3),
    processes.FilteredNoise(nengo.Triangle(0.004), default_size_out=3),
    processes.FilteredNoise(
        dist=dists.Uniform(0, 2, integer=True), scale=False, default_size_out=3
    ),
    processes.BrownNoise(default_size_out=3),
    # Times on a step, between two, and half way.
    processes.Piecewise({0.02: [1, 2, 3], 0.003: [4, 5, 6], 0.0105: [7, 8, 9]}),
    processes.Piecewise({0: [1, 2, 3], 0.0172: ramp}),
    processes.Piecewise({0: [1, 2, 3], 0.03: [0, 0, 0]}, interpolation="linear"),
]


def network():
    with nengo.Network(seed=2) as net:
        for process in SOURCES:
            nengo.Probe(nengo.Node(process))
            ensemble = nengo.Ensemble(3, 1, noise=process)
            nengo.Probe(ensemble.neurons, "input")
        nengo.Probe(nengo.Node(processes.Piecewise({0.005: 1, 0.015: -2.5})))
    return net


@pytest.mark.parametrize("engine", ENGINES)
def test_processes_follow_nengo_across_runs_and_after_a_reset(engine):
    net = network()
    expected = reference(net, 40)
    with nengo_dl.Simulator(net, dtype="float64", engine=engine) as sim:
        for lengths in ((1, 12, 27), (40,)):
            sim.reset()
            for n_steps in lengths:
                sim.run_steps(n_steps)
            for probe, values in expected.items():
                assert_matches(sim.data[probe], values, 1e-12, probe)


def test_a_copy_draws_on_from_where_the_original_stood():
    with nengo_dl.Simulator(network(), dtype="float64", minibatch_size=2) as sim:
        sim.run_steps(13)
        saved = cloudpickle.dumps(sim)  # an interpolating Piecewise holds a module
        sim.run_steps(27)
    with cloudpickle.loads(saved) as copy:
        copy.run_steps(27)
    for probe, twin in zip(sim.model.probes, copy.model.probes, strict=True):
        np.testing.assert_array_equal(copy.data[twin], sim.data[probe])
