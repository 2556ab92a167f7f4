"""Ensembles of a user's neuron type share a call only where that changes nothing."""

import pickle

import nengo
import nengo_loihi
import numpy as np
import pytest
from nengo.builder.neurons import SimNeurons
from nengo.exceptions import SimulationError

import nengo_dl
from nengo_dl.tests.engines.graph.tools import (
    Loss,
    check_against_finite_differences,
    simulator,
)
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference

SIZES = (6, 6, 9, 6)


class Tiring(nengo.RectifiedLinear):
    elementwise = True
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
    elementwise = True


@nengo_dl.register_kernel(CompiledTiring)
def _tire(neuron_type, dt, J, fatigue):
    output = (J - fatigue + abs(J - fatigue)) / 2
    speed = dt * neuron_type.speed
    return output, {"fatigue": fatigue + speed * (0.1 * output - fatigue)}


class WinnerTakesAll(Tiring):
    def step(self, dt, J, output, fatigue):
        super().step(dt, J, output, fatigue)
        output[output < output.max()] = 0


class Delaying(nengo.RectifiedLinear):
    elementwise = True

    def rates(self, x, gain, bias):
        return np.maximum(self.current(x, gain, bias), 0)

    def make_state(self, n_neurons, rng=np.random, dtype=None):
        return {"past": np.zeros((3, n_neurons))}

    def step(self, dt, J, output, past):
        output[:] = np.maximum(past[0], 0)
        past[:] = [*past[1:], J]


def wave(t):
    return np.sin(80 * t)


def network(types):
    """Three ensembles side by side, and a fourth that reads them in the same step."""
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(trace=False)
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
            for name in ensemble.neuron_type.state:
                nengo.Probe(ensemble.neurons, name)
    return net


def calls(sim):
    """How many ensembles each call to a neuron type serves."""
    groups = sim._simulation.plan.groups
    operators = ((getattr(g.kind, "operator", None), g) for g in groups)
    return sorted(len(g.members) for op, g in operators if isinstance(op, SimNeurons))


def assert_as_nengo(sim, net, n_steps):
    for probe, expected in reference(net, n_steps).items():
        for row in sim.data[probe]:
            assert_matches(row, expected, 1e-10, probe)


@pytest.mark.parametrize(
    "cls, engine",
    [*((Tiring, engine) for engine in ENGINES), (CompiledTiring, "graph")],
)
def test_an_elementwise_type_shares_a_call_and_gives_nengos_answers(cls, engine):
    net = network([cls()] * 4)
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


@pytest.mark.parametrize("cls", [WinnerTakesAll, Delaying])
def test_a_subclass_and_a_state_of_another_shape_keep_a_call_per_ensemble(cls):
    net = network([cls()] * 4)
    with simulator(net, dtype="float64", minibatch_size=2) as sim:
        assert calls(sim) == [1, 1, 1, 1]
        sim.run_steps(30)
        assert_as_nengo(sim, net, 30)


def test_equal_instances_stay_apart_so_that_one_can_be_changed_between_runs():
    shared, changed = Tiring(), Tiring()
    net = network([shared, changed, shared, shared])
    with simulator(net, dtype="float64") as sim:
        with nengo.Simulator(net, progress_bar=False, optimize=False) as nengos:
            for changed.speed in (20.0, 500.0):
                sim.run_steps(10)
                nengos.run_steps(10)
        assert calls(sim) == [1, 1, 2]
    for probe in net.probes:
        assert_matches(sim.data[probe], nengos.data[probe], 1e-10, probe)


@pytest.mark.parametrize(
    "make",
    [
        lambda i, n: nengo_dl.NirIF(),
        lambda i, n: nengo_dl.NirLIF(0.02 + 1e-7 * (i == 1)),
        lambda i, n: nengo_dl.NirLIF(np.linspace(0.01, 0.02, n)),
        lambda i, n: nengo_loihi.LoihiLIF(),
    ],
)
def test_the_chips_types_need_no_call_whatever_their_constants(make):
    net = network([make(i, n) for i, n in enumerate(SIZES)])
    with simulator(net, dtype="float64", minibatch_size=2) as sim:
        assert calls(sim) == []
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
