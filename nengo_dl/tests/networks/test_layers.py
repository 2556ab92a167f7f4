"""Spiking layers: on Nengo's simulator, calibrated, trained and frozen."""

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl.losses import PooledCrossEntropy
from nengo_dl.networks import Readout, SpikingConv, SpikingLayer


def stack(size, *makers, x=None, dt=0.001):
    with nengo.Network(seed=0) as net:
        given = np.zeros(size) if x is None else lambda t: x[round(t / dt) - 1]
        last = net.source = nengo.Node(given)
        net.layers = [make() for make in makers]
        for layer in net.layers:
            nengo.Connection(last, layer.input, synapse=None)
            last = layer.output
        net.outputs = [nengo.Probe(layer.output) for layer in net.layers]
    return net


def spikes(*shape, chance=0.03):
    return (np.random.RandomState(0).rand(*shape) < chance).astype("float32")


def which_first(n):
    """Two channels fire once each, and the label says which did so first."""
    rng = np.random.RandomState(n)
    x, y, start = np.zeros((n, 30, 2)), rng.randint(2, size=n), rng.randint(8, size=n)
    x[np.arange(n), start, y] = x[np.arange(n), start + 8, 1 - y] = 1
    return x, y


@pytest.mark.parametrize("dt", [0.001, 0.0025])
def test_layers_give_spikes_of_0_or_1_on_either_simulator(dt):
    net = stack(
        32,
        lambda: SpikingConv((4, 4, 2), 3, strides=2),
        lambda: SpikingLayer(12, 9, recurrent=True, neuron_type=nengo.LIF(amplitude=3)),
        lambda: Readout(9, 2),
        x=spikes(80, 32, chance=0.1),
        dt=dt,
    )
    assert net.layers[0].output_shape == (2, 2, 3)
    with nengo.Simulator(net, dt=dt) as right:
        right.run_steps(80)
    with nengo_dl.Simulator(net, dt=dt, dtype="float64") as sim:
        sim.run_steps(80)
    for probe in net.outputs:
        assert_allclose(sim.data[probe], right.data[probe], atol=1e-9)
    for probe in net.outputs[:2]:
        assert_allclose(np.unique(sim.data[probe]), [0, 1])


@pytest.mark.parametrize("chance", [0.002, 0.5])
def test_calibration_brings_every_layer_of_a_deep_stack_to_the_rate(chance):
    makers = [lambda i=i: SpikingLayer(40, 40, recurrent=i == 2) for i in range(6)]
    net, x = stack(40, *makers), spikes(8, 150, 40, chance=chance)
    with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        said = sim.calibrate(x, rate=30)
        assert sim.n_steps == 0
        sim.run_steps(150, data={net.source: x})
    rates = [1000 * sim.data[probe].mean() for probe in net.outputs]
    assert_allclose(rates, 30, rtol=0.11)
    assert_allclose(list(said.values()), rates, rtol=1e-3)


def test_a_plain_ensemble_is_calibrated_but_not_its_recurrent_weights():
    with nengo.Network(seed=0) as net:
        source = nengo.Node(np.zeros(10))
        pool = nengo.Ensemble(30, 1, gain=[2] * 30, bias=[0] * 30).neurons
        forward = nengo.Connection(source, pool, transform=nengo_dl.dists.Glorot())
        loop = nengo.Connection(pool, pool, transform=np.full((30, 30), -1e-5))
        probe = nengo.Probe(pool)
    x = spikes(4, 200, 10)
    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        before = np.array(sim.data[forward].weights)
        sim.calibrate(x)
        sim.run_steps(200, data={source: x})
    assert_allclose(sim.data[probe].mean(), 20, rtol=0.11)
    assert np.ptp(sim.data[forward].weights / before) < 1e-4
    assert_allclose(sim.data[loop].weights, -1e-5, rtol=1e-6)


def test_calibration_that_cannot_succeed_names_the_layer_and_changes_nothing():
    net = stack(5, lambda: SpikingLayer(5, 8), lambda: Readout(8, 1))
    with net:
        SpikingLayer(3, 4, label="orphan")
    with nengo_dl.Simulator(net) as sim:
        before = [np.array(sim.data[c].weights) for c in net.layers[0].connections]
        with pytest.raises(SimulationError, match=r"orphan.*0 Hz"):
            sim.calibrate(spikes(4, 50, 5))
        for conn, weights in zip(net.layers[0].connections, before, strict=True):
            assert_array_equal(sim.data[conn].weights, weights)


def test_a_calibrated_layer_learns_with_defaults_and_freezes_for_nengo(tmp_path):
    def make(x=None):
        layers = lambda: SpikingLayer(2, 32, recurrent=True), lambda: Readout(32, 2)
        return stack(2, *layers, x=x)

    (x, y), (test_x, test_y) = which_first(256), which_first(64)
    net = make()
    with nengo_dl.Simulator(net, minibatch_size=32) as sim:
        sim.calibrate(x)
        output = net.outputs[1]
        sim.compile("adam", {output: PooledCrossEntropy()}, metrics="accuracy")
        sim.fit(x, {output: y}, epochs=3, verbose=0)
        scores = sim.evaluate(test_x, {output: test_y}, verbose=0)
        logits = sim.predict(test_x, verbose=0)[output]
        sim.save_params(tmp_path / "trained")
    accuracy = np.mean(logits.mean(axis=1).argmax(axis=1) == test_y)
    assert scores["probe_1_accuracy"] == accuracy > 0.95

    net = make(test_x[0])
    with nengo_dl.Simulator(net) as sim:
        sim.load_params(tmp_path / "trained")
        sim.freeze_params(net)
    with nengo.Simulator(net) as frozen:
        frozen.run_steps(30)
    assert_allclose(frozen.data[net.outputs[1]], logits[0], atol=1e-4)


@pytest.mark.parametrize("level, state", [(0, "silent"), (1e4, "saturated")])
def test_fit_names_a_layer_that_is_silent_or_saturated(level, state):
    net = stack(1, lambda: SpikingLayer(1, 4, label="hidden"))
    net.layers[0].forward.transform = np.ones((4, 1))
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        sim.compile("adam", nengo_dl.losses.FiringRate())
        with pytest.warns(UserWarning, match=rf"hidden.* is {state}"):
            sim.fit(np.full((2, 20, 1), level), np.zeros(2), verbose=0)


def test_the_users_own_setting_of_surrogate_wins():
    net = stack(2, lambda: SpikingLayer(2, 3))
    assert nengo_dl.config.read_settings(net).surrogate is True
    with net:
        nengo_dl.configure_settings(surrogate=False)
    assert nengo_dl.config.read_settings(net).surrogate is False


def test_bad_arguments_are_refused_by_name():
    with nengo.Network() as net:
        with pytest.raises(ValidationError, match=r"neuron_type.*spiking"):
            SpikingLayer(2, 3, neuron_type=nengo.LIFRate())
        with pytest.raises(ValidationError, match="max_delay"):
            SpikingLayer(2, 3, max_delay=-1)
        with pytest.raises(ValidationError, match="input_shape"):
            SpikingConv(784, 3)
    assert not net.networks


def test_learned_delays_stay_whole_steps_that_nengo_runs():
    def make(x=None):
        layers = (lambda: SpikingLayer(2, 8, recurrent=True, max_delay=0.004),)
        return stack(2, *layers, lambda: Readout(8, 2), x=x)

    x, y = which_first(16)
    net = make(x[0])
    with nengo_dl.Simulator(net, minibatch_size=16, dtype="float64") as sim:
        sim.calibrate(x, rate=50)
        before = np.array(sim.data[net.layers[0].forward].delays)
        sim.compile(keras.optimizers.Adam(0.03), {net.outputs[1]: PooledCrossEntropy()})
        sim.fit(x, {net.outputs[1]: y}, epochs=4, verbose=0)
        logits = sim.predict(x, verbose=0)[net.outputs[1]]
        steps = 1000 * sim.data[net.layers[0].forward].delays
        sim.freeze_params(net)
    assert set(np.round(steps, 6)) <= set(range(5)) and (steps != 1000 * before).any()
    with nengo.Simulator(net) as frozen:
        frozen.run_steps(30)
    assert logits[0].any()
    assert_allclose(frozen.data[net.outputs[1]], logits[0], atol=1e-9)
