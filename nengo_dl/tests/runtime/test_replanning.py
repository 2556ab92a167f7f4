"""A simulation goes on under another plan as if it had always had it."""

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.plan import calls, make_plan, precision
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference


def network(made):
    class Counting(nengo.Process):
        def make_step(self, shape_in, shape_out, dt, rng, state):
            made.append(count := [0])

            def step(t, x):
                count[0] += 1
                return x + count[0] / 100

            return step

    with nengo.Network(seed=0) as net:
        noise = nengo.processes.FilteredNoise(synapse=nengo.Alpha(0.01))
        ens = nengo.Ensemble(10, 1, neuron_type=nengo.LIFRate(), noise=noise)
        out = nengo.Node(Counting(), size_in=1, size_out=1)
        nengo.Connection(nengo.Node([0.5]), ens, synapse=0.02)
        net.conn = nengo.Connection(ens, out, learning_rule_type=nengo.PES())
        nengo.Connection(out, net.conn.learning_rule)
        net.probe = nengo.Probe(out, synapse=0.01)
    return net


def replan(sim, monkeypatch):
    """Noise comes into the loop, and every filter gains a residual."""
    monkeypatch.setattr(calls, "runs_ahead", lambda op: False)
    monkeypatch.setattr(precision, "SLOWEST", 1)
    old = sim._simulation.plan
    sim._simulation.replan(make_plan(old.circuit))
    assert set(sim._simulation.plan.named_state) > set(old.named_state)


@pytest.mark.filterwarnings("ignore:.*kernel")
@pytest.mark.parametrize("engine", ENGINES)
def test_state_processes_and_held_arrays_go_on(engine, monkeypatch):
    net = network(made := [])
    with nengo_dl.Simulator(net, engine=engine) as sim:
        weights = sim.signals[sim.model.sig[net.conn]["weights"]]
        sim.run_steps(20)
        replan(sim, monkeypatch)
        sim.run_steps(20)
        np.testing.assert_array_equal(weights, sim.data[net.conn].weights)
    assert made == [[40]]
    assert_matches(sim.data[net.probe], reference(net, 40)[net.probe], 1e-5)


def test_a_compiled_model_and_its_optimizer_go_on(monkeypatch):
    def trained(between):
        with nengo.Network(seed=0) as net:
            out = nengo.Node(size_in=1)
            conn = nengo.Connection(
                nengo.Node([0]), out, transform=[[2]], synapse=0.002
            )
            nengo.Probe(out)
        x = np.ones((1, 5, 1))
        with nengo_dl.Simulator(net) as sim:
            sim.compile("adam", loss="mse")
            sim.fit(x, x, stateful=True, verbose=0)
            between(sim)
            sim.fit(x, 5 * x, stateful=True, verbose=0)
            sim.step()
        return sim.data[conn].weights - 2, sim.data[net.probes[0]]

    expected = trained(lambda sim: None)
    for got, right in zip(
        trained(lambda sim: replan(sim, monkeypatch)), expected, strict=True
    ):
        assert_matches(got, right, 1e-3)
