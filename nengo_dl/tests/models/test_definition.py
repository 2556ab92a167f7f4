"""Which definition a class has, and constants that differ from neuron to neuron."""

import nengo
import numpy as np
import pytest
from nengo.params import NdarrayParam

import nengo_dl
from nengo_dl.models import registry
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference


def driven(neuron_type, currents=(5, 7, 9)):
    n = len(currents)
    ens = nengo.Ensemble(n, 1, neuron_type=neuron_type, gain=[1] * n, bias=[0] * n)
    nengo.Connection(nengo.Node(currents), ens.neurons, synapse=None)
    return [nengo.Probe(ens.neurons, name) for name in neuron_type.probeable]


def check(net, engine="native", n_steps=40):
    with nengo_dl.Simulator(net, dtype="float64", engine=engine) as sim:
        sim.run_steps(n_steps)
        titles = [row[0] for row in sim.explain().rows]
    for probe, right in reference(net, n_steps).items():
        assert_matches(sim.data[probe], right, 1e-10, probe)
    return titles


class Varied(nengo.AdaptiveLIF):
    tau_n = NdarrayParam("tau_n", shape=("*",))


@pytest.mark.parametrize("engine", ENGINES)
def test_populations_merge_whatever_their_constants(engine):
    with nengo.Network(seed=0) as net:
        driven(Varied(tau_n=np.array([0.01, 0.1, 1]), inc_n=0.05))
        driven(nengo.AdaptiveLIF(tau_rc=0.01, amplitude=2))
        driven(nengo.AdaptiveLIF(tau_rc=0.001, tau_ref=0, min_voltage=-1))
    assert sum(title.startswith("Neurons") for title in check(net, engine)) == 1


@pytest.mark.filterwarnings("ignore:.*no compiled kernel")
def test_a_constant_that_is_a_property_is_read_at_every_step():
    class Fading(nengo.RectifiedLinear):
        calls = 0

        @property
        def amplitude(self):
            self.calls += 1
            return 1 / self.calls

        @amplitude.setter
        def amplitude(self, value):
            pass

    with nengo.Network(seed=0) as net:
        (probe,) = driven(kind := Fading())
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        kind.calls = 0
        sim.run_steps(4)
    assert_matches(sim.data[probe][:, 0], 5 / np.arange(1, 5), 1e-12)


def test_with_a_short_step_spikes_are_timed_as_in_nengo():
    """The kernel then looks for a spike before it works out its moment."""
    with nengo.Network(seed=0) as net:
        probes = driven(nengo.LIF(), np.linspace(0, 60, 37))
    with nengo.Simulator(net, dt=1e-4) as right:
        right.run_steps(300)
    with nengo_dl.Simulator(net, dt=1e-4, dtype="float64") as sim:
        sim.run_steps(300)
    for probe in probes:
        assert_matches(sim.data[probe], right.data[probe], 1e-10, probe)


def test_in_float64_a_tie_with_the_threshold_falls_as_in_nengo():
    start = {"voltage": nengo.dists.Choice([0])}
    with nengo.Network() as net:
        driven(
            nengo.SpikingRectifiedLinear(initial_state=start), np.arange(10, 700, 10)
        )
    check(net, n_steps=200)


def test_the_private_methods_that_shape_nengos_synapses_still_exist():
    """If Nengo renames one, a subclass that overrides it would get the wrong kernel."""
    for cls, name in (
        (nengo.LinearFilter, "_get_ss"),
        (nengo.Triangle, "_get_coefficients"),
    ):
        assert callable(getattr(cls, name))
        changed = type("Changed", (cls,), {name: lambda *args: None})
        assert registry.dynamics_of(changed, [cls]) is None
