"""The added neuron types, against their equations."""

import pickle

import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError
from numpy.testing import assert_allclose

from nengo_dl import LeakyReLU, SoftLIFRate, SpikingLeakyReLU

J = np.linspace(-4, 6, 41)


def curve(neuron, currents=J):
    return neuron.rates(currents, 1, 0).ravel()


def test_soft_lif_follows_its_equation_and_tends_to_lif():
    z = 0.5 * np.log1p(np.exp((J - 1) / 0.5))
    wanted = 3 / (0.001 + 0.03 * np.log1p(1 / z))
    assert_allclose(
        curve(SoftLIFRate(0.5, tau_rc=0.03, tau_ref=0.001, amplitude=3)), wanted
    )
    off_corner = J + 0.1
    assert_allclose(
        curve(SoftLIFRate(1e-6), off_corner),
        curve(nengo.LIFRate(), off_corner),
        atol=1e-3,
    )


@pytest.mark.filterwarnings("error")
def test_soft_lif_stays_finite_and_rising_far_from_threshold():
    rates = curve(SoftLIFRate(0.01), np.array([-1e6, -1e3, -5, 0, 1e3, 1e6]))
    assert np.all(np.diff(rates) > 0) and 0 < rates[0] and rates[-1] < 500


def test_leaky_spikes_average_to_the_leaky_rate():
    neuron, currents = SpikingLeakyReLU(0.2, amplitude=2), 500 * J
    wanted = 2 * np.where(J < 0, 0.2 * currents, currents)
    assert_allclose(curve(neuron, currents), wanted)
    assert_allclose(curve(LeakyReLU(0.2, amplitude=2), currents), wanted)
    voltage, spikes = np.zeros(41), np.zeros((1000, 41))
    for output in spikes:
        neuron.step(0.001, currents, output, voltage)
    assert_allclose(spikes.mean(axis=0), wanted, atol=2.001)
    assert set(np.unique(spikes / 2000)) == {-1, 0, 1, 2, 3}


@pytest.mark.parametrize("cls", [LeakyReLU, SpikingLeakyReLU, SoftLIFRate])
def test_the_added_constant_is_part_of_a_types_identity(cls):
    assert len({cls(0.1), cls(0.1), cls(0.2)}) == 2
    assert pickle.loads(pickle.dumps(cls(0.1))) == cls(0.1) != cls(0.2)
    assert eval(repr(cls(0.1, amplitude=2))) == cls(0.1, amplitude=2)


def test_a_sigma_of_zero_is_refused():
    with pytest.raises(ValidationError, match="sigma"):
        SoftLIFRate(0)
