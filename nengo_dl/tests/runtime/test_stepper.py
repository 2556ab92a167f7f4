"""Python code cannot tell that a run works ahead, and an interrupted run goes on."""

import os
import signal
import sys
import threading

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference


def ours(net, **options):
    return nengo_dl.Simulator(net, progress_bar=False, dtype="float64", **options)


def theirs(net):
    return nengo.Simulator(net, progress_bar=False, optimize=False)


def with_a_node(act, size_in):
    """A network whose node calls ``act(sim, step)``, once ``net.sim`` is set."""

    def node(t, x=None):
        return act(net.sim, round(t * 1000)) or 0

    with nengo.Network(seed=0) as net:
        ens = nengo.Ensemble(10, 1, neuron_type=nengo.LIFRate())
        nengo.Connection(nengo.Node(node, size_in=size_in, size_out=1), ens)
        net.probe = nengo.Probe(ens, synapse=0.005)
    return net


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("size_in", [0, 1])
def test_a_node_can_close_a_loop_through_the_simulators_time_and_data(engine, size_in):
    def act(sim, step):
        data = sim.data[sim.model.toplevel.probe]
        assert sim.n_steps == len(data) == len(sim.trange()) == step - 1
        return 10 * sim.time - (data[-1][0] if len(data) else 0)

    results = []
    for make in (theirs, lambda net: ours(net, engine=engine)):
        net = with_a_node(act, size_in)
        with make(net) as net.sim:
            net.sim.run_steps(15)
            net.sim.step()
            net.sim.run_steps(15)
        results.append(net.sim.data[net.probe])
    assert_matches(results[1], results[0], 1e-9)


@pytest.mark.parametrize("size_in", [0, 1])
def test_a_node_can_clear_the_probes_as_in_nengo(size_in):
    results = []
    for make in (theirs, ours):
        net = with_a_node(lambda sim, step: step == 25 and sim.clear_probes(), size_in)
        with make(net) as net.sim:
            net.sim.run_steps(30)
        results.append(net.sim.data[net.probe])
    assert_matches(results[1], results[0], 1e-9)


@pytest.mark.parametrize(
    "size_in, engine", [(0, "native"), (1, "native"), (1, "graph")]
)
def test_a_node_that_closes_the_simulator_ends_the_run_with_that_step(size_in, engine):
    net = with_a_node(lambda sim, step: step == 11 and sim.close(), size_in)
    net.sim = sim = ours(net, engine=engine)
    sim.run_steps(50)
    assert sim.closed and sim.n_steps == len(sim.data[net.probe]) == 11


@pytest.mark.parametrize("method", ["reset", "step", "predict", "__getstate__"])
def test_a_node_may_not_do_what_needs_a_whole_step(method):
    pending = [method]
    net = with_a_node(
        lambda sim, step: step == 5 and pending and getattr(sim, pending.pop())(), 1
    )
    with ours(net) as net.sim:
        with pytest.raises(SimulationError, match="in the middle of a step"):
            net.sim.run_steps(10)
        assert net.sim.n_steps == 4
        net.sim.run_steps(6)
    assert_matches(net.sim.data[net.probe], reference(net, 10)[net.probe], 1e-9)


def test_one_nan_from_an_input_node_costs_none_of_the_samples_after_it():
    def played(make):
        samples = iter(np.where(np.arange(200) == 30, np.nan, np.arange(200)))
        with nengo.Network() as net:
            probe = nengo.Probe(nengo.Node(lambda t: next(samples), size_out=1))
        with make(net) as sim:
            with pytest.raises(SimulationError, match="finite"):
                sim.run_steps(100)
            sim.run_steps(20)
        return sim.data[probe]

    np.testing.assert_array_equal(played(ours), played(theirs))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_loop_that_overflows_is_named_though_neurons_would_hide_it(engine):
    with nengo.Network(seed=0) as net:
        loop, ens = nengo.Node(size_in=2), nengo.Ensemble(10, 1)
        nengo.Connection(nengo.Node([1, 1]), loop, synapse=None)
        spin = [[1e3, -1e3], [1e3, 1e3]]
        nengo.Connection(loop, loop, transform=spin, synapse=0, label="runaway")
        nengo.Connection(loop[0], ens, synapse=None)
        probe = nengo.Probe(ens, synapse=0.01)
    with ours(net, engine=engine) as sim:
        with pytest.raises(
            SimulationError, match=r"infinity appeared at t=0.09\d.*runaway"
        ):
            sim.run_steps(200)
        assert 90 < sim.n_steps == len(sim.data[probe]) < 100
        assert np.isfinite(sim.data[probe]).all()


@pytest.mark.parametrize(
    "bad, message",
    [
        (np.full((1, 3, 1), 1e300), "stimulus.*float32"),
        (np.ma.masked_equal([[[1.0], [-999], [3]]], -999), "stimulus.*masked"),
    ],
)
def test_data_that_would_not_arrive_as_given_is_refused(bad, message):
    with nengo.Network() as net:
        nengo.Probe(nengo.Node([0], label="stimulus"))
    with nengo_dl.Simulator(net) as sim:
        with pytest.raises(ValidationError, match=message):
            sim.run_steps(3, data=bad)
        assert sim.n_steps == 0


def noisy(closed_loop):
    with nengo.Network(seed=0) as net:
        noise = nengo.processes.FilteredNoise(synapse=nengo.Alpha(0.01))
        ens = nengo.Ensemble(300, 2, n_eval_points=100, neuron_type=nengo.LIFRate())
        nengo.Connection(nengo.Node(noise, size_out=2), ens, transform=0.1)
        if closed_loop:
            total = np.zeros(2)
            plant = nengo.Node(lambda t, x: np.add(total / 2, x, out=total), 2, 2)
            nengo.Connection(ens, plant, transform=0.1)
            nengo.Connection(plant, ens)
        nengo.Probe(ens, synapse=0.02)
    return net


@pytest.mark.skipif(sys.platform == "win32", reason="sends itself SIGINT")
@pytest.mark.parametrize(
    "closed_loop, options",
    [
        (False, {"minibatch_size": 16}),
        (True, {}),
        (False, {"engine": "graph"}),
        (True, {"engine": "graph"}),
    ],
)
def test_ctrl_c_at_any_moment_changes_no_result(closed_loop, options, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    monkeypatch.setattr("nengo_dl.engines.native.machine._THREADED_OPERATIONS", 0)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ours(net := noisy(closed_loop), **options) as sim:
            sim.step()
            for delay in (0.003, 0.01, 0.02):
                timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
                with pytest.raises(KeyboardInterrupt):
                    timer.start()
                    while True:
                        sim.run_steps(300)
                sim.run_steps(10)
    finally:
        signal.signal(signal.SIGINT, before)
    options = {**options, "engine": "native"}
    with ours(other := noisy(closed_loop), **options) as unbroken:
        unbroken.run_steps(sim.n_steps)
    assert_matches(sim.data[net.probes[0]], unbroken.data[other.probes[0]], 1e-9)
