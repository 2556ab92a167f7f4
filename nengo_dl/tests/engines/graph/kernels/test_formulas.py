"""Neurons in training: on their rates, and on their spikes."""

import nengo
import numpy as np
import pytest
from keras import ops

import nengo_dl
from nengo_dl.engines.graph import backends
from nengo_dl.expr import keras as rendering
from nengo_dl.tests.engines.graph.tools import Loss, call, simulator

SPIKING = (
    nengo.LIF(amplitude=0.5),
    nengo.AdaptiveLIF(),
    nengo.SpikingRectifiedLinear(),
    nengo_dl.SpikingLeakyReLU(),
    nengo.RegularSpiking(nengo.LIFRate(), amplitude=2),
    nengo.StochasticSpiking(nengo.Sigmoid()),
    nengo.PoissonSpiking(nengo.Tanh()),
)


def driven(neuron_types, size, **settings):
    """Each type, with the input as its current."""
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(**settings)
        source = nengo.Node(np.zeros(size))
        for kind in neuron_types:
            ens = nengo.Ensemble(
                size, 1, neuron_type=kind, gain=[1] * size, bias=[0] * size
            )
            nengo.Connection(source, ens.neurons, synapse=None)
            nengo.Probe(ens.neurons)
    return net


def rates(kind, J):
    return kind.rates(0.0, np.ones(len(J)), np.asarray(J, float)).ravel()


def slopes(sim, J, n_steps):
    """The derivative of the mean output of each probe by a constant current."""
    graph = sim.tensor_graph

    def total(given):
        x = ops.broadcast_to(given["J"], (1, n_steps, len(J)))
        y = graph([x, ops.zeros((1, n_steps, 0))], training=True)[0]
        return {"y": ops.sum(y) / n_steps}

    at = {"J": ops.convert_to_tensor(J, graph.dtype)}
    return np.array(backends.current().pull_back(total, at, {"y": ops.ones(())})["J"])


def test_training_gives_each_type_its_rate_and_leaves_its_voltage_alone():
    J = np.array([-3, 0.5, 1.2, 9])
    with simulator(driven(SPIKING, 4), dtype="float64") as sim:
        before = {name: v.numpy() for name, v in sim.tensor_graph.state.items()}
        found = call(sim.tensor_graph, J[None, None], training=True, stateful=True)
        after = sim.tensor_graph.state
        moved = [name for name in before if np.any(before[name] != after[name].numpy())]
    for kind, y in zip(SPIKING, found, strict=True):
        scale = kind.amplitude if hasattr(kind, "base_type") else 1
        expected = scale * rates(getattr(kind, "base_type", kind), J)
        np.testing.assert_allclose(y[0, 0], expected, rtol=1e-12, err_msg=str(kind))
    assert moved and not [n for n in moved if "voltage" in n or "refractory" in n]


@pytest.mark.parametrize("surrogate", [False, True])
def test_lif_smoothing_reaches_every_lif_rate_in_training_alone(surrogate):
    J = np.array([-3, 0.9, 1.2])
    kinds = [nengo.LIFRate(), nengo.AdaptiveLIFRate()]
    if not surrogate:
        kinds += nengo.LIF(), nengo.AdaptiveLIF(), nengo.RegularSpiking(nengo.LIFRate())
    net = driven(kinds, 3, lif_smoothing=0.1, surrogate=surrogate)
    with simulator(net, dtype="float64") as sim:
        trained = call(sim.tensor_graph, J[None, None], training=True)
        plain = call(sim.tensor_graph, J[None, None])[0]
    excess = 0.1 * np.log1p(np.exp((J - 1) / 0.1))
    for y in trained:
        np.testing.assert_allclose(y[0, 0], 1 / (0.002 + 0.02 * np.log1p(1 / excess)))
    np.testing.assert_allclose(plain[0, 0], rates(nengo.LIFRate(), J))


@pytest.mark.parametrize("surrogate", [False, True])
def test_gradients_are_finite_for_silent_and_saturated_neurons(surrogate):
    J = np.array([-1e6, -50, 0, 1, 1 + 1e-7, 50, 1e6])
    kinds = (*SPIKING, nengo_dl.SoftLIFRate(sigma=0.002), nengo.Izhikevich())
    with simulator(driven(kinds, len(J), surrogate=surrogate)) as sim:
        gradient = Loss(sim.tensor_graph, np.tile(J, (1, 3, 1))).gradient()
    assert all(np.isfinite(x).all() for x in gradient.values())
    assert np.any(gradient["x"])


def test_training_on_spikes_fires_the_spikes_of_inference(rng):
    x = rng.uniform(-20, 400, (1, 20, 5))
    with simulator(driven((*SPIKING, nengo.Izhikevich()), 5, surrogate=True)) as sim:
        trained = call(sim.tensor_graph, x, training=True)
        sim.reset()
        for found, expected in zip(trained, call(sim.tensor_graph, x), strict=True):
            assert np.any(expected)
            np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("kind", [nengo.LIF(), nengo.SpikingRectifiedLinear()])
def test_the_default_surrogate_has_about_the_slope_of_the_rate_curve(kind):
    J = np.array([1.5, 3, 6, 12])
    with simulator(driven([kind], 4, surrogate=True)) as sim:
        ratios = slopes(sim, J, 1000) / (
            (rates(kind, J + 1e-4) - rates(kind, J)) / 1e-4
        )
    awake = 1 - rates(kind, J) * getattr(kind, "tau_ref", 0)
    np.testing.assert_allclose(ratios * awake, 1, atol=1 / 3)


def test_a_surrogate_of_ones_own_is_the_slope_of_a_spike():
    kind, J = (
        nengo.LIF(initial_state={"voltage": np.array([0.5, 0.9])}),
        np.array([2, 9]),
    )
    with simulator(driven([kind], 2, surrogate=lambda x: ops.exp(-ops.abs(x)))) as sim:
        found = slopes(sim, J, 1)
    gain = -np.expm1(-0.001 / kind.tau_rc)
    voltage = [0.5, 0.9] + (J - [0.5, 0.9]) * gain
    np.testing.assert_allclose(
        found, np.exp(-abs(voltage - 1)) * gain / 0.001, rtol=1e-5
    )


def test_poisson_counts_are_scipys_quantiles_even_for_large_means(rng):
    from scipy.stats import poisson

    mean, u = np.array([0, 1e-3, 0.7, 12, 900]), rng.uniform(size=(200, 5))
    given = (ops.convert_to_tensor(x, "float64") for x in np.broadcast_arrays(mean, u))
    np.testing.assert_array_equal(rendering.poisson(*given), poisson.ppf(u, mean))
