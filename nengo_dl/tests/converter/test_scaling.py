"""Firing-rate scaling changes the rates and not the function."""

import nengo
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.converter.scaling import scaled, spike_size, without_spikes

CURRENTS = np.array([-2, -0.5, 0.3, 1.2, 2, 4])


def average(neuron, gain, dt, seconds):
    with nengo.Network(seed=0) as net:
        ens = nengo.Ensemble(6, 1, neuron_type=neuron, gain=[gain] * 6, bias=[0] * 6)
        nengo.Connection(nengo.Node(CURRENTS), ens.neurons, synapse=None)
        probe = nengo.Probe(ens.neurons)
    with nengo.Simulator(net, dt=dt, progress_bar=False) as sim:
        sim.run(seconds)
    return sim.data[probe].mean(axis=0)


@pytest.mark.filterwarnings("ignore:.*at most once a step", "ignore::RuntimeWarning")
@pytest.mark.filterwarnings("ignore:Non-finite")
@pytest.mark.parametrize(
    "neuron",
    [
        nengo.SpikingRectifiedLinear(amplitude=0.1),
        nengo_dl.SpikingLeakyReLU(0.2),
        nengo.LIF(amplitude=0.01),
        nengo_dl.SoftLIFRate(0.5),
        nengo.RegularSpiking(nengo.Sigmoid(tau_ref=1)),
        nengo.RegularSpiking(nengo.Tanh(tau_ref=0.5), amplitude=2),
        nengo.RegularSpiking(nengo.LIFRate(), amplitude=0.1),
        nengo.RegularSpiking(nengo_dl.LeakyReLU(), amplitude=3),
    ],
    ids=repr,
)
def test_more_and_smaller_spikes_have_the_same_average(neuron):
    twin = without_spikes(neuron)
    assert not twin.spiking
    faster, gain = scaled(neuron, 400)
    assert spike_size(faster) == spike_size(neuron) / 400
    lif = type(neuron) is nengo.LIF  # its step must stay below its refractory period
    got = average(faster, gain, *((2.5e-6, 2.5e-3) if lif else (1e-3, 0.5)))
    wanted = twin.rates(CURRENTS, 1, 0).ravel()
    assert_allclose(got, wanted, atol=0.01 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("neuron", "message", "gain"),
    [
        (nengo.Sigmoid(tau_ref=1), "is not scaled", 1),
        (nengo.Izhikevich(), "no amplitude.*changes the function", 10),
        (nengo.LIF(), "scale above 2 loses", 1),
    ],
)
def test_a_type_that_cannot_follow_the_scale_warns(neuron, message, gain):
    with pytest.warns(UserWarning, match=message):
        assert scaled(neuron, 10)[1] == gain
