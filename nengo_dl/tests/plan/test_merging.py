"""Ensembles of a user's neuron type share a call only where that changes nothing."""

import pickle

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError

import nengo_dl
from nengo_dl.plan import kinds
from nengo_dl.tests.graph.tools import Loss, check_against_finite_differences, simulator
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference

SIZES = (6, 6, 9, 6)


class Tiring(nengo.RectifiedLinear):
    state = {"fatigue": nengo.dists.Uniform(0, 1)}

    def __init__(self, speed=20.0):
        super().__init__()
        self.speed = speed

    def rates(self, x, gain, bias):
        return np.maximum(self.current(x, gain, bias), 0)

    def step(self, dt, J, output, fatigue):
        output[:] = np.maximum(J - fatigue, 0)
        fatigue += dt * self.speed * (0.1 * output - fatigue)


class CompiledTiring(Tiring):
    pass


@nengo_dl.register_kernel(CompiledTiring)
def _tire(neuron_type, dt, J, fatigue):
    output = (J - fatigue + abs(J - fatigue)) / 2
    speed = dt * neuron_type.speed
    return output, {"fatigue": fatigue + speed * (0.1 * output - fatigue)}


class WinnerTakesAll(Tiring):
    def step(self, dt, J, output, fatigue):
        super().step(dt, J, output, fatigue)
        output[output < output.max()] = 0


class Inhibiting(Tiring):
    """Any active neuron rests the whole ensemble, and there nearly always is one."""

    def step(self, dt, J, output, fatigue):
        super().step(dt, J, output, fatigue)
        if (J > 0).any():
            fatigue[:] = 0


class LateToShare(Tiring):
    def step(self, dt, J, output, fatigue):
        output[:] = np.maximum(J, 0)
        fatigue += 0.05
        output[fatigue > 2] = output.mean()


class Graded(Tiring):
    def step(self, dt, J, output, fatigue):
        super().step(dt, J * np.linspace(1, 2, len(J)), output, fatigue)


class SixOrNine(Tiring):
    def step(self, dt, J, output, fatigue):
        super().step(dt, J * {6: 1, 9: 1}[len(J)], output, fatigue)


class Counting(Tiring):
    calls = 0

    def step(self, dt, J, output, fatigue):
        self.calls += 1
        super().step(dt, J, output, fatigue)


class RarelyRandom(Tiring):
    def step(self, dt, J, output, fatigue):
        super().step(dt, J * (np.random.rand(len(J)) > 1e-12), output, fatigue)


def wave(t):
    return np.sin(80 * t)


def network(types):
    """Three ensembles side by side, and a fourth that reads them in the same step."""
    with nengo.Network(seed=0) as net:
        stimulus = nengo.Node(wave)
        *first, last = (
            nengo.Ensemble(n, 1, neuron_type=kind, label=f"e{i}")
            for i, (n, kind) in enumerate(zip(SIZES, types, strict=True))
        )
        for ensemble in first:
            nengo.Connection(stimulus, ensemble, synapse=None)
            nengo.Connection(ensemble, last, transform=0.3, synapse=None)
        for ensemble in net.ensembles:
            nengo.Probe(ensemble.neurons)
            nengo.Probe(ensemble.neurons, "fatigue")
    return net


def calls(sim):
    """How many ensembles each call to a neuron type serves."""
    groups = sim._simulation.plan.groups
    return sorted(len(g.members) for g in groups if isinstance(g.kind, kinds.Call))


def assert_as_nengo(sim, net, n_steps):
    for probe, expected in reference(net, n_steps).items():
        for row in sim.data[probe]:
            assert_matches(row, expected, 1e-10, probe)


@pytest.mark.parametrize(
    "cls, engine",
    [*((Tiring, engine) for engine in ENGINES), (CompiledTiring, "graph")],
)
def test_equal_types_share_a_call_and_give_nengos_answers(cls, engine):
    net = network([cls() for _ in SIZES])
    with simulator(net, dtype="float64", minibatch_size=2, engine=engine) as sim:
        assert calls(sim) == [1, 3]
        sim.run_steps(30)
        assert_as_nengo(sim, net, 30)


@pytest.mark.filterwarnings("ignore:.*kernel")
def test_a_pickled_simulator_goes_on_from_the_merged_state():
    with simulator(network([Tiring()] * 4), dtype="float64", minibatch_size=2) as sim:
        sim.run_steps(10)
        saved = pickle.dumps(sim)
    with pickle.loads(saved) as copy:
        copy.run_steps(10)
        assert_as_nengo(copy, copy.model.toplevel, 20)


@pytest.mark.parametrize(
    "cls", [WinnerTakesAll, LateToShare, Graded, SixOrNine, Counting, RarelyRandom]
)
def test_a_type_that_is_not_one_rule_for_each_neuron_keeps_a_call_per_ensemble(cls):
    net = network([cls()] * 4)
    with simulator(net, dtype="float64", minibatch_size=2) as sim:
        assert calls(sim) == [1, 1, 1, 1]
        sim.run_steps(30)
        assert_as_nengo(sim, net, 30)


def test_a_coupling_is_found_in_ensembles_so_large_that_they_all_behave_alike():
    with nengo.Network(seed=0) as net:
        for intercept, drive in ((-0.5, 1), (0.5, 0)):
            intercepts = nengo.dists.Choice([intercept])
            ens = nengo.Ensemble(
                300, 1, neuron_type=Inhibiting(), intercepts=intercepts
            )
            nengo.Connection(nengo.Node(drive), ens, synapse=None)
            nengo.Probe(ens.neurons, "fatigue")
    with simulator(net, dtype="float64", minibatch_size=2) as sim:
        sim.run_steps(5)
        assert_as_nengo(sim, net, 5)


def test_types_that_nengo_calls_equal_stay_apart_if_an_attribute_differs():
    types = [Tiring(20.0), Tiring(20.0), Tiring(20.000001), Tiring(20.0)]
    assert types[0] == types[2]
    net = network(types)
    with simulator(net, dtype="float64", minibatch_size=2) as sim:
        assert calls(sim) == [1, 1, 2]
        sim.run_steps(30)
        assert_as_nengo(sim, net, 30)


def test_gradients_pass_through_a_merged_kernel(rng):
    with simulator(network([CompiledTiring()] * 4), dtype="float64") as sim:
        check_against_finite_differences(Loss(sim.tensor_graph, rng.randn(1, 6, 1)))


@pytest.mark.filterwarnings("ignore:.*kernel")
def test_a_refused_export_names_each_ensemble_of_a_merged_call(tmp_path):
    with simulator(network([Tiring()] * 4)) as sim:
        with pytest.raises(SimulationError, match="cannot run Python") as caught:
            sim.export(tmp_path / "model", format="saved_model")
    assert all(f"e{i}" in str(caught.value) for i in range(4))
