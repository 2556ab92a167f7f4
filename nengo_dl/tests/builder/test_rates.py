import nengo
import numpy as np
import pytest

from nengo_dl.builder.rates import rates_of, room_for_rates
from nengo_dl.tests.builder.test_build import NEURON_TYPES

OWN = [kind for kind in NEURON_TYPES if rates_of(kind)]
CURRENTS = [
    -1e3,
    -1,
    0,
    np.nextafter(1, 0),
    1,
    np.nextafter(1, 2),
    1.001,
    7,
    1e3,
    1e200,
]


def test_all_of_nengos_types_but_direct_have_tuning_curves():
    others = [type(kind).__name__ for kind in NEURON_TYPES if kind not in OWN]
    assert others == ["Direct", "Normalized"]


@pytest.mark.parametrize("kind", OWN, ids=repr)
@pytest.mark.filterwarnings("ignore:overflow")
def test_tuning_curves_are_nengos_for_any_width_and_at_the_threshold(kind):
    rng = np.random.RandomState(0)
    for n in (1, 2, 3, 7, 8, 9, 16, 50):
        gain, bias = rng.uniform(0.1, 9, n), rng.uniform(-9, 9, n)
        gain[-1], bias[-1] = 1, 0
        x = room_for_rates(len(CURRENTS) + 1, n)
        x[...] = rng.uniform(-1, 1, x.shape)
        x[1:, -1] = CURRENTS
        expected = kind.rates(x, gain, bias)
        rates_of(kind)(x, gain, bias)
        np.testing.assert_allclose(x, expected, rtol=1e-14, atol=1e-300)


def test_izhikevich_neurons_settle_as_in_nengo():
    kind, x = nengo.Izhikevich(), room_for_rates(3, 2)
    x[...], gain, bias = [[0], [1], [2]], np.array([5.0, 9]), np.ones(2)
    expected = kind.rates(x, gain, bias)
    rates_of(kind)(x, gain, bias)
    assert expected.any() and np.array_equal(x, expected)


def test_a_parents_patched_step_is_left_to_nengo(monkeypatch):
    monkeypatch.setattr(nengo.LIFRate, "step", lambda *args: None)
    assert rates_of(nengo.LIF()) is None
