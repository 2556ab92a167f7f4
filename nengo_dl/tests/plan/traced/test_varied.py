"""The constants of users' own neuron types, trained or given per neuron."""

import math
import pickle

import cloudpickle
import keras
import nengo
import numpy as np
import pytest
from nengo.dists import Choice
from nengo.exceptions import BuildError
from nengo.params import NumberParam
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl import PerNeuron
from nengo_dl.tests.engines.graph.tools import (
    Loss,
    check_against_finite_differences,
    simulator,
)
from nengo_dl.tests.oracle import reference

STEPS, BIAS = 80, np.array([1.5, 3.0, 6.0])


class Curveless(nengo.neurons.NeuronType):
    def max_rates_intercepts(self, gain, bias):
        return gain, bias


class Tiring(Curveless):
    """Declared and plain constants, through ``math``, masks and a comparison."""

    state = {"v": Choice([0]), "w": Choice([0])}
    spiking = True
    jump = NumberParam("jump", low=0, high=1)

    def __init__(self, tau=0.01, threshold=1, jump=0.3):
        super().__init__()
        self.tau, self.threshold, self.jump, self.floor = tau, threshold, jump, 0.0

    def step(self, dt, J, output, v, w):
        v += (J - w - v) * (1 - math.exp(-dt / self.tau))
        fired = v > self.threshold
        output[:] = fired / dt
        v[fired] = self.floor
        w *= 0.95
        w[fired] += self.jump


class Soft(Curveless):
    state = {"v": Choice([0])}

    def __init__(self, tau=0.01, slope=0.3):
        super().__init__()
        self.tau, self.slope, self.unused = tau, slope, 2.0

    def step(self, dt, J, output, v):
        v += (J - v) * dt / self.tau
        output[:] = np.tanh(self.slope * v)


class Damped(nengo.LIF):
    def __init__(self, tau_rc=0.02, share=0.8):
        super().__init__(tau_rc, initial_state={"voltage": Choice([0])})
        self.share = share

    def step(self, dt, J, output, voltage, refractory_time):
        super().step(dt, J * self.share, output, voltage, refractory_time)


class Rivals(Soft):
    def step(self, dt, J, output, v):
        super().step(dt, J - J.mean(), output, v)


class Talkative(Soft):
    def step(self, dt, J, output, v):
        super().step(dt, J + 0 * np.random.rand(), output, v)


def network(*pools, **settings):
    """Each pool is a neuron type, and the biases of its ensemble."""
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(**{"dtype": "float64", **settings})
        source = nengo.Node(lambda t: np.sin(150 * t))
        for kind, bias in pools:
            ones = np.ones(len(bias))
            pool = nengo.Ensemble(len(bias), 1, neuron_type=kind, gain=ones, bias=bias)
            nengo.Connection(
                source, pool.neurons, transform=ones[:, None], synapse=None
            )
            nengo.Probe(pool.neurons)
    return net


def one_by_one(cls, constants):
    """What Nengo gives for an ensemble of each neuron's own plain type."""
    kinds = (cls(**{k: x[i] for k, x in constants.items()}) for i in range(3))
    net = network(*((kind, BIAS[i : i + 1]) for i, kind in enumerate(kinds)))
    right = np.hstack(list(reference(net, STEPS).values()))
    assert np.abs(right).max(axis=0).min() > 0
    return right


@pytest.mark.parametrize(
    "cls, names",
    [
        (Tiring, ["tau", "threshold", "jump"]),
        (Soft, ["tau", "slope"]),
        (Damped, ["tau_rc", "share"]),
    ],
)
def test_each_neuron_trains_saves_and_freezes_its_own(cls, names, tmp_path):
    settings = {"trainable_constants": names, "trainable": False, "surrogate": True}
    net = network((cls(), BIAS), **settings)
    (pool,), (probe,) = net.ensembles, net.probes
    with simulator(net) as sim:
        sim.compile(keras.optimizers.Adam(0.03), loss="mse")
        sim.fit(y=np.zeros((1, STEPS, 3)), n_steps=STEPS, epochs=3, verbose=0)
        trained = {name: sim.data.get_params((pool, name))[0] for name in names}
        sim.save_params(tmp_path / "trained")
        graph = sim.keras_model.predict(
            [np.sin(0.15 * np.arange(1, STEPS + 1))[None, :, None], np.zeros((1, 1))],
            verbose=0,
        )[0][0]
        sim.freeze_params(net)
    for name, values in trained.items():
        assert len(set(values) - {getattr(cls(), name)}) == 3, name
    right = one_by_one(cls, trained)
    assert_allclose(graph, right, atol=1e-9)

    frozen = pool.neuron_type
    assert isinstance(frozen, PerNeuron)
    assert_allclose(reference(net, STEPS)[probe], right, atol=1e-9)
    again = network((pickle.loads(pickle.dumps(frozen)), BIAS))
    for other in (again, net, loading := network((cls(), BIAS))):
        with simulator(other) as sim:
            if other is loading:
                sim.load_params(tmp_path / "trained")
            sim.run_steps(STEPS)
            assert not sim.tensor_graph.plan.tracing.reasons
        assert_allclose(sim.data[other.probes[0]], right, atol=1e-9)


@pytest.mark.parametrize("names", [["slope"], ["tau"], ["slope", "tau"]])
def test_a_type_that_holds_an_array_trains_freezes_and_is_stored(names, tmp_path):
    kind = Soft(slope=np.array([0.1, 0.2, 0.4]))
    net = network((kind, BIAS), trainable_constants=names, trainable=False)
    (pool,), (probe,) = net.ensembles, net.probes
    with simulator(net) as sim:
        sim.compile(keras.optimizers.Adam(0.03), loss="mse")
        sim.fit(y=np.zeros((1, STEPS, 3)), n_steps=STEPS, verbose=0)
        trained = {name: sim.data.get_params((pool, name))[0] for name in names}
        name = sim.tensor_graph.name
        sim.keras_model.save(tmp_path / "model.keras")
        with pickle.loads(cloudpickle.dumps(sim)) as copy:
            (copied,) = copy.predict(n_steps=STEPS, verbose=0).values()
        sim.freeze_params(net)
    assert all((trained[name] != getattr(kind, name)).all() for name in names)
    right = one_by_one(Soft, {"slope": kind.slope} | trained)
    x = np.sin(0.15 * np.arange(1, STEPS + 1))[None, :, None]
    code = {"Soft": Soft, f"{name}/nodes[0]": net.nodes[0].output}
    loaded = keras.saving.load_model(tmp_path / "model.keras", custom_objects=code)
    stored = loaded.predict([x, np.zeros((1, 1))], verbose=0)[0]
    with simulator(net) as sim:
        sim.run_steps(STEPS)
    for got in (copied[0], stored[0], sim.data[probe], reference(net, STEPS)[probe]):
        assert_allclose(got, right, atol=1e-9)


def test_the_gradient_of_a_constant_is_that_of_the_output():
    net = network((Soft(), BIAS), trainable_constants=["tau", "slope"])
    with simulator(net) as sim:
        x = np.random.RandomState(0).randn(1, 20, 1)
        check_against_finite_differences(Loss(sim.tensor_graph, x))


def test_the_other_attributes_can_still_be_changed():
    net = network((kind := Tiring(), BIAS), trainable_constants=["tau"], surrogate=True)
    with simulator(net) as sim:
        kind.floor = -1.0
        sim.run_steps(STEPS)
    assert_allclose(sim.data[net.probes[0]], reference(net, STEPS)[net.probes[0]])


def test_code_that_stays_in_python_takes_given_constants_too():
    constants = {"tau": [0.005, 0.01, 0.03]}
    net = network((PerNeuron(Talkative(), **constants), BIAS))
    with simulator(net) as sim:
        sim.run_steps(STEPS)
    assert_allclose(sim.data[net.probes[0]], one_by_one(Talkative, constants))


@pytest.mark.parametrize(
    "cls, cause", [(Rivals, "affect each other"), (Talkative, "random")]
)
def test_a_step_that_cannot_be_trained_by_neuron_says_why(cls, cause):
    with pytest.raises(BuildError, match=f"{cls.__name__}.*{cause}"):
        simulator(network((cls(), BIAS), trainable_constants=["tau"]))


def test_a_constant_that_the_step_does_not_read_is_named_and_harmless():
    kinds = Soft(), PerNeuron(Soft(), unused=[1, 2, 3]), Soft()
    net = network(*((kind, BIAS) for kind in kinds), trainable_constants=False)
    net.config[net.ensembles[0]].trainable_constants = ["unused"]
    with pytest.warns(UserWarning, match="No gradient reaches unused"):
        sim = nengo_dl.Simulator(net, progress_bar=False)
    with sim:
        sim.run_steps(STEPS)
        assert_allclose(sim.data.get_params((net.ensembles[0], "unused"))[0], 2)
    for probe, right in reference(net, STEPS).items():
        assert_allclose(sim.data[probe], right)
