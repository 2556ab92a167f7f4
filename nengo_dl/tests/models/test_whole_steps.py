"""Loihi's and NIR's neurons, and the 8-bit weights that go with them."""

import nengo
import nengo_loihi
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.models import model_of
from nengo_dl.plan import loihi_weights
from nengo_dl.tests.deploy.wired import connect, in_nengo, layer

# Each type, and a gain that gives it a wide range of rates.
TYPES = [
    (
        nengo_loihi.LoihiLIF(tau_rc=0.03, tau_ref=0.0024, min_voltage=-1, amplitude=2),
        10,
    ),
    (nengo_loihi.LoihiSpikingRectifiedLinear(amplitude=2), 500),
    (nengo_dl.NirLIF(np.linspace(0.001, 0.03, 9), amplitude=2), 10),
    (nengo_dl.NirIF(amplitude=2), 500),
]


def network(**settings):
    with nengo.Network() as net:
        nengo_dl.configure_settings(dtype="float64", **settings)
        net.x = nengo.Node(np.zeros(9))
        for kind, gain in TYPES:
            connect(net.x, neurons := layer(9, kind, gain))
            nengo.Probe(neurons)
    return net


def test_the_kernels_fire_as_the_types_do_in_nengo(rng):
    net, x = network(), rng.normal(0.3, 1, (20, 9)).repeat(10, axis=0)
    with nengo_dl.Simulator(net) as sim:
        assert "native" in sim.explain().notes[0]
        sim.run_steps(200, data=x[None])
    for probe, expected in zip(
        net.probes, in_nengo(net, {net.x: x}, net.probes), strict=True
    ):
        assert expected.any(axis=0).all()
        np.testing.assert_allclose(sim.data[probe], expected)


def test_training_sees_the_rates_at_which_they_fire(rng):
    net, x = network(learning_phase=True), np.linspace(-0.11, 2.31, 9)
    spikes = in_nengo(net, {net.x: np.tile(x, (1000, 1))}, net.probes)
    with nengo_dl.Simulator(net) as sim:
        rates = sim.predict(x[None, None])
    for probe, fired in zip(net.probes, spikes, strict=True):
        # Where one second cuts the last period short, a spike of area 2 is at stake.
        np.testing.assert_allclose(rates[probe][0, 0], fired.mean(axis=0), atol=2)
        kind, gain = probe.obj.ensemble.neuron_type, probe.obj.ensemble.gain
        np.testing.assert_allclose(rates[probe][0], kind.rates(x[None], gain, 0 * x))


@pytest.mark.parametrize("surrogate", [False, True])
def test_gradients_pass_the_stairs_and_the_spikes(surrogate):
    import keras

    net, x = network(surrogate=surrogate), np.full((1, 30 if surrogate else 1, 9), 0.31)
    with nengo_dl.Simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(1e-3), loss=lambda _, y: -keras.ops.mean(y))
        sim.fit(x, [x] * 4, verbose=0)
        for ensemble in net.ensembles:
            bias = sim.data[ensemble].bias
            assert np.isfinite(bias).all() and (bias >= 0).all() and bias[-1] > 0


def test_a_subclass_with_its_own_step_gets_no_kernel():
    class Mine(nengo_loihi.LoihiLIF):
        def step(self, dt, J, output, voltage, refractory_time):
            output[...] = J

    assert model_of(nengo_loihi.LoihiLIF) and not model_of(Mine)


def test_nir_types_fire_with_the_period_of_their_euler_steps():
    J, dt, tau = np.array([1.5, 3.1, 10]), 0.001, 0.02
    leaky = np.floor(np.log(1 - 1 / J) / np.log(1 - dt / tau)) + 1
    with nengo.Network() as net:
        for kind, gain in ((nengo_dl.NirLIF(tau), 1), (nengo_dl.NirIF(), 33)):
            connect(nengo.Node(J), neurons := layer(3, kind, gain))
            nengo.Probe(neurons)
    with nengo_dl.Simulator(net) as sim:
        sim.run_steps(100)
    for probe, period in zip(net.probes, (leaky, 1 // (33 * J * dt) + 1), strict=True):
        fired = np.arange(1, 101)[:, None] % period == 0
        np.testing.assert_allclose(sim.data[probe], fired / dt)


@pytest.mark.parametrize("kind", [nengo_dl.NirLIF(), nengo_dl.NirIF()])
def test_nir_types_represent_values_in_nengo(kind):
    with nengo.Network(seed=0) as net:
        x, ensemble = nengo.Node([0]), nengo.Ensemble(100, 1, neuron_type=kind)
        connect(x, ensemble)
        probe = nengo.Probe(ensemble)
    (decoded,) = in_nengo(net, {x: np.full((400, 1), 0.6)}, [probe])
    assert decoded[100:].mean() == pytest.approx(0.6, abs=0.03)
    tuning = [50, 300], [-0.5, 0.7]
    np.testing.assert_allclose(
        kind.max_rates_intercepts(*kind.gain_bias(*tuning)), tuning
    )


def test_nir_types_refuse_what_a_step_cannot_do():
    with pytest.raises(ValidationError, match="tau_rc.*at least dt"):
        nengo_dl.NirLIF(tau_rc=1e-4)
    with pytest.raises(ValidationError, match="one spike a step"):
        nengo_dl.NirIF().gain_bias([2000], [0])
    with pytest.raises(ValidationError, match="dt=0.001, got dt=0.002"):
        nengo_dl.NirIF().step(0.002, *np.zeros((3, 1)))


@pytest.mark.parametrize("engine", ["native", "graph"])
def test_runs_and_frozen_networks_use_8_bit_weights(engine, rng):
    matrices = rng.normal(size=(2, 4, 5)) * [[[1]], [[100]]]
    with nengo.Network() as net:
        nengo_dl.configure_settings(loihi_weights=True, dtype="float64")
        x, outs = nengo.Node(np.zeros(5)), [nengo.Node(size_in=4) for _ in matrices]
        conns = [connect(x, *pair) for pair in zip(outs, matrices, strict=True)]
        probes = list(map(nengo.Probe, outs))
    with nengo_dl.Simulator(net, engine=engine) as sim:
        sim.run_steps(5, data=np.eye(5)[None])
        for weights, conn, probe in zip(matrices, conns, probes, strict=True):
            unit = abs(weights).max() / 127
            expected = np.round(weights / unit) * unit
            np.testing.assert_allclose(sim.data[probe].T, expected)
            np.testing.assert_allclose(
                sim.get_nengo_params(conn)["transform"], expected
            )
            np.testing.assert_array_equal(sim.data[conn].weights, weights)
            np.testing.assert_allclose(loihi_weights.quantise(expected), expected)


def test_the_gradient_passes_the_rounding_unchanged():
    import keras

    with nengo.Network() as net:
        nengo_dl.configure_settings(loihi_weights=True)
        x, out = nengo.Node(np.zeros(2)), nengo.Node(size_in=1)
        conn = connect(x, out, [[127.0, 0.4]])
        nengo.Probe(out)
    with nengo_dl.Simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(0.25), loss="mse")
        # The rounded weight is 0, so the error is -1 and the gradient is -2.
        history = sim.fit(np.array([[[0.0, 1]]]), np.ones((1, 1, 1)), verbose=0)
        assert history.history["loss"] == [1]
        np.testing.assert_allclose(sim.data[conn].weights, [[127, 0.9]], rtol=1e-6)
