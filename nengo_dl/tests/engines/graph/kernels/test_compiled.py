"""A registered kernel stands in for its class's NumPy code."""

import nengo
import numpy as np
import pytest
from keras import ops
from nengo.builder import Builder, Operator
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.engines.graph.tools import Loss, call, simulator
from nengo_dl.tests.oracle import assert_matches, reference
from nengo_dl.tests.storage import stored_networks


class Charger(stored_networks.Charger):
    """A class of its own, since this one gets a kernel."""


@nengo_dl.register_kernel(Charger, rate=lambda neuron_type, dt, J: ops.relu(J))
def _charge(neuron_type, dt, J, charge):
    charge += dt * ops.relu(J)
    fired = ops.cast(charge > 1, J.dtype)
    return fired / dt, {"charge": charge * (1 - fired)}


class Peak(nengo.synapses.Synapse):
    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"peak": np.zeros(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        def step(t, x):
            state["peak"][:] = np.maximum(0.9 * state["peak"], x)
            return state["peak"] + t

        return step


@nengo_dl.register_kernel(Peak)
def _peak(process, dt, t, x, peak):
    peak = ops.maximum(0.9 * peak, x)
    return peak + t, {"peak": peak}


class Ramp(nengo.Process):
    def make_step(self, shape_in, shape_out, dt, rng, state):
        return lambda t: np.full(shape_out, 9 * t)


@nengo_dl.register_kernel(Ramp)
def _ramp(process, dt, t, x):
    return 9 * t * ops.ones((1, 10), t.dtype), {}


class Fading(nengo.learning_rules.LearningRuleType):
    modifies = "decoders"


class SimFading(Operator):
    def __init__(self, weights, time, delta):
        super().__init__()
        self.sets, self.incs, self.reads, self.updates = (
            [],
            [],
            [weights, time],
            [delta],
        )

    def make_step(self, signals, dt, rng):
        weights, time, delta = (signals[s] for s in (*self.reads, *self.updates))
        return lambda: np.copyto(delta, -time * weights)


@Builder.register(Fading)
def _build_fading(model, fading, rule):
    weights = model.sig[rule.connection]["weights"]
    model.add_op(SimFading(weights, model.time, model.sig[rule]["delta"]))


@nengo_dl.register_kernel(SimFading)
def _fade(op, dt, values):
    weights, time = (values[signal] for signal in op.reads)
    return {op.updates[0]: -time[:, None, None] * weights}


def chargers(kind, **settings):
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(**settings)
        ens = nengo.Ensemble(3, 1, neuron_type=kind, gain=[1] * 3, bias=[0] * 3)
        nengo.Connection(nengo.Node(np.zeros(3)), ens.neurons, synapse=None)
        nengo.Probe(ens.neurons)
    return net


def test_kernels_for_a_neuron_a_synapse_a_process_and_a_rule_give_nengos_answers():
    with nengo.Network(seed=0) as net:
        ens = nengo.Ensemble(10, 1, neuron_type=Charger(), noise=Ramp())
        out = nengo.Node(size_in=1)
        nengo.Connection(nengo.Node(lambda t: np.sin(90 * t)), ens, synapse=Peak())
        conn = nengo.Connection(ens, out, learning_rule_type=Fading())
        for target in ((out,), (ens.neurons, "charge"), (conn, "weights")):
            nengo.Probe(*target)
    with nengo_dl.Simulator(net, dtype="float64", minibatch_size=2) as sim:
        sim.run_steps(40)
        assert sim.tensor_graph.compile_outside
    for probe, expected in reference(net, 40).items():
        assert_matches(sim.data[probe][1], expected, 1e-10, probe)


@pytest.mark.parametrize("surrogate", [False, True])
def test_training_follows_the_slope_of_the_rate_on_rates_and_on_spikes(surrogate):
    x = np.tile([-5.0, 300, 700], (1, 6, 1))
    with simulator(chargers(Charger(), surrogate=surrogate)) as sim:
        graph = sim.tensor_graph
        expected = call(graph, x)[0] if surrogate else np.maximum(x, 0)
        np.testing.assert_array_equal(call(graph, x, training=True)[0], expected)
        gradient = Loss(graph, x).gradient()["x"]
    weights = np.random.RandomState(1).randn(*x.shape)
    np.testing.assert_allclose(gradient, weights * (x > 0), rtol=1e-6)


@pytest.mark.parametrize(
    "kernel, message",
    [
        (lambda kind, dt, J, charge: J, r"must return \(output, a dict .*'charge'"),
        (lambda kind, dt, J, charge: (J[:, :2], {"charge": J}), "must return shape"),
        (lambda kind, dt, J: J, "failed on a batch of 1: .*charge"),
    ],
)
def test_a_faulty_kernel_is_refused_when_the_simulator_is_made(kernel, message):
    class Faulty(Charger):
        pass

    nengo_dl.register_kernel(Faulty)(kernel)
    with pytest.raises(ValidationError, match=f"(?s)kernel for Faulty {message}"):
        simulator(chargers(Faulty()))
