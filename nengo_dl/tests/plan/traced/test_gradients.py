"""Training and exporting networks that hold users' code."""

import keras
import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.runtime.recording import Recording
from nengo_dl.runtime.stepper import Stepper
from nengo_dl.tests.engines.graph.tools import (
    Loss,
    call,
    check_against_finite_differences,
    only_tensorflow,
)
from nengo_dl.tests.oracle import assert_matches
from nengo_dl.tests.plan.traced import test_classes as classes
from nengo_dl.tests.plan.traced.support import in_python, simulator


class Saturating(nengo.Tanh):
    state = {"fatigue": nengo.dists.Choice([0])}

    def rates(self, x, gain, bias):
        return np.log1p(np.maximum(self.current(x, gain, bias), 0))

    def step(self, dt, J, output, fatigue):
        drive = J - fatigue
        output[:] = 0
        on = drive > 0
        output[on] = np.log(1 + drive[on]) + 0.1 * np.sqrt(drive[on])
        fatigue += 0.2 * (output - fatigue)


def plant(t, x):
    size = np.linalg.norm(x)
    y = x / size if size > 0.8 else x
    return [
        y[0] * np.cos(40 * t) + y[1] % 5,
        1 / (1 + np.exp(-y[1])) if t > 0.005 else 0,
    ]


def network(neuron_type, bias=0.5, scale=0.3):
    rng = np.random.RandomState(0)
    with nengo.Network(seed=0) as net:
        source, body = nengo.Node(np.zeros(2)), nengo.Node(plant, size_in=2)
        pool = nengo.Ensemble(
            8, 2, neuron_type=neuron_type, gain=np.full(8, 2), bias=np.full(8, bias)
        )
        nengo.Connection(source, pool, synapse=None)
        weights = scale * rng.rand(2, 8)
        nengo.Connection(
            pool.neurons, body, transform=weights, synapse=classes.Depressing()
        )
        nengo.Probe(body)
    return net


def test_gradients_through_a_neuron_a_synapse_and_a_node_are_finite_differences(rng):
    with simulator(network(Saturating(), scale=1.5), minibatch_size=2) as sim:
        assert in_python(sim) == []
        check_against_finite_differences(Loss(sim.tensor_graph, rng.randn(2, 12, 2)))


class Charger(nengo.RectifiedLinear):
    state = {"charge": nengo.dists.Uniform(0, 1)}

    def rates(self, x, gain, bias):
        return np.maximum(self.current(x, gain, bias), 0)

    def step(self, dt, J, output, charge):
        charge += dt * np.maximum(J, 0)
        output[:] = np.floor(charge) / dt
        charge %= 1


def test_spikes_have_the_slope_of_their_rate_or_train_as_the_rates_written_for_them():
    types = classes.Exponential(0), classes.Refractory(), classes.Tiring(), Charger()
    with nengo.Network(seed=0) as net:
        source = nengo.Node(np.zeros(4))
        for i, neuron_type in enumerate(types):
            pool = nengo.Ensemble(1, 1, neuron_type=neuron_type, gain=[1], bias=[0])
            nengo.Connection(source[i], pool.neurons, synapse=None)
            nengo.Probe(pool.neurons)
    x = np.ones((1, 400, 1)) * [3, 3, 3, 30]

    class Count(Loss):
        def _tensor(self, point):
            probes = self.graph(
                [point["x"], np.zeros((1, 400, 0), "int32")], training=True
            )
            return {"loss": sum(keras.ops.sum(y) for y in probes[:-1]) * 0.001}

    with simulator(net) as sim:
        graph = sim.tensor_graph
        slopes = Count(graph, x).gradient()["x"].sum(axis=(0, 1))
        spikes, trained = call(graph, x), call(graph, x, training=True)
        more, fewer = (
            np.sum(call(graph, x + d), axis=(1, 2, 3)) / 1e3 for d in (1, -1)
        )
    for ours, theirs in zip(trained[:3], spikes, strict=False):
        assert_matches(ours, theirs, 1e-12)
    assert_matches(trained[3], x[..., 3:], 1e-12)
    assert slopes[3] == pytest.approx(0.4)
    ratios = slopes[:3] / ((more - fewer)[:3] / 2)
    assert ((ratios > 0.4) & (ratios < 2.5)).all(), ratios


def test_fit_learns_through_spikes_and_follows_a_changed_attribute(rng):
    neurons = classes.Exponential()
    with network(neurons, bias=2, scale=0.002) as net:
        nengo_dl.configure_settings(surrogate=True, trainable=False)
        net.config[net.ensembles[0]].trainable = True
    x, y = np.tile(rng.randn(4, 1, 2), (1, 40, 1)), np.tile([0, 0.5], (4, 40, 1))
    with simulator(net, minibatch_size=4, dtype="float32") as sim:
        sim.compile(keras.optimizers.Adam(0.1), loss="mse")
        losses = sim.fit(x, y, epochs=25, verbose=0).history["loss"]
        assert losses[-1] < 0.8 * losses[0]
        before = sim.predict(x, verbose=0)[net.probes[0]]
        neurons.jump = 50.0
        assert np.abs(sim.predict(x, verbose=0)[net.probes[0]] - before).max() > 1e-3


@only_tensorflow
@pytest.mark.parametrize(
    "format", ["onnx", "c", pytest.param("litert", marks=pytest.mark.heavy)]
)
def test_users_code_is_exported(tmp_path, format):
    with network(Saturating(), scale=1.5) as net:
        classes.populations(classes.Exponential())
    with simulator(net, dtype="float32") as sim:
        result = sim.export(tmp_path / "model", format)
    assert result.checked and result.error < 1e-3


def test_a_threshold_of_time_falls_on_nengos_step_in_an_export():
    with nengo.Network() as net:
        gates = nengo.Node(
            lambda t, x: [t > 0.009, t >= 0.013, 0.018 < t, t <= 0.026], 1
        )
        probe = nengo.Probe(gates)
    with nengo.Simulator(net, progress_bar=False) as reference:
        reference.run_steps(30)
    with simulator(net, dtype="float32") as sim:
        circuit = sim._simulation.circuit
        alone = sim._simulation.variant(circuit.outputs, 1, None, self_contained=True)
    assert not alone.plan.tracing.ahead
    Stepper(alone, recording := Recording(alone.plan, 1)).run(30, None, False, True)
    np.testing.assert_array_equal(recording[probe][0], reference.data[probe])
