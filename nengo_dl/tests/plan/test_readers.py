"""Operators that look like Nengo's usual ones, and do something else."""

import nengo
import numpy as np
import pytest
from nengo.builder import Builder, Model, Operator, Signal
from nengo.builder.operator import Copy, DotInc, ElementwiseInc, Reset, TimeUpdate
from nengo.builder.processes import SimProcess
from nengo.exceptions import BuildError

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*no top-level network", "ignore:.*in Python"
)


def cells(biases, neuron_type=None):
    n = len(biases)
    return nengo.Ensemble(
        n,
        1,
        neuron_type=neuron_type or nengo.RectifiedLinear(),
        bias=biases,
        gain=np.ones(n),
        encoders=np.ones((n, 1)),
    )


def assert_equals_nengo(net, engine="native"):
    with nengo_dl.Simulator(net, dtype="float64", engine=engine) as sim:
        sim.run_steps(40)
    for probe, right in reference(net, 40).items():
        assert_matches(sim.data[probe], right, 1e-9, probe)


@pytest.mark.parametrize("rule", [nengo.BCM(1e-6), nengo.Oja(1e-6), nengo.RLS()])
def test_a_rule_that_nengo_gives_unsliced_neurons_is_refused(rule):
    with nengo.Network(seed=0) as net:
        pre, post = cells([20, 40, 60, 80, 100]), cells([30, 50, 70])
        nengo.Connection(
            pre.neurons[2:4],
            post.neurons,
            transform=np.full((3, 2), 0.01),
            learning_rule_type=rule,
        )
    with pytest.raises(BuildError, match=r"shape \(3, 2\).*unsliced"):
        nengo_dl.Simulator(net)


@pytest.mark.parametrize("probe_change", [False, True])
@pytest.mark.parametrize("engine", ENGINES)
def test_rls_into_neurons_learns_and_spares_other_connections(engine, probe_change):
    with nengo.Network(seed=0) as net:
        pre, post = cells([20, 40, 60, 80]), cells([30, 50, 70])
        for rule in (nengo.Oja(1e-6), nengo.RLS()):
            conn = nengo.Connection(
                pre.neurons,
                post.neurons,
                transform=np.full((3, 4), 0.01),
                learning_rule_type=rule,
            )
            nengo.Probe(conn, "weights")
        nengo.Connection(nengo.Node(lambda t: np.sin(90 * t)), conn.learning_rule)
        if probe_change:
            nengo.Probe(conn.learning_rule, "delta")
    assert_equals_nengo(net, engine)


class Custom(Operator):
    """Calls ``function`` on the arrays of its reads and then of its updates."""

    def __init__(self, function, reads=(), updates=()):
        super().__init__()
        self.function = function
        self.sets, self.incs, self.reads, self.updates = [], [], [*reads], [*updates]

    def make_step(self, signals, dt, rng):
        arrays = [signals[signal] for signal in self.all_signals]
        return lambda: self.function(*arrays)


class Capped(nengo.learning_rules.LearningRuleType):
    modifies = "weights"


@Builder.register(Capped)
def build_capped(model, capped, rule):
    def cap(weights, delta):
        np.minimum(weights, 0.1, out=weights)
        delta[...] = 0.01
        if capped.learning_rate:  # which keeps it in Python
            np.random.RandomState(0).rand()

    weights, delta = model.sig[rule.connection]["weights"], model.sig[rule]["delta"]
    model.add_op(Custom(cap, [weights], [delta]))


@pytest.mark.parametrize("in_python", [0, 1])
def test_weights_that_a_rule_clips_in_place_stay_clipped(in_python):
    with nengo.Network(seed=0) as net:
        conn = nengo.Connection(
            cells([10, 20]).neurons,
            cells([30]).neurons,
            transform=np.zeros((1, 2)),
            learning_rule_type=Capped(in_python),
        )
        probe = nengo.Probe(conn, "weights")
    assert reference(net, 40)[probe].max() == pytest.approx(0.1)
    assert_equals_nengo(net)


@pytest.mark.parametrize("in_python", [False, True])
def test_a_probe_sees_what_a_neuron_type_did_to_its_current(in_python):
    calls = []

    class Halving(nengo.RectifiedLinear):
        def rates(self, x, gain, bias):
            return self.current(x, gain, bias)

        def step(self, dt, J, output):
            J /= 2
            output[...] = J
            if in_python:
                calls.append(dt)

    with nengo.Network(seed=0) as net:
        nengo.Probe(cells([10, 20], Halving()).neurons, "input")
    assert_equals_nengo(net)


def ramp(model, size):
    x = Signal(np.zeros(size))
    model.add_op(Copy(Signal(0.37 * np.arange(1.0, size + 1)), x, inc=True))
    return x


def add(model, y, *operators):
    for op in operators:
        model.add_op(op)
    return y


def one_product_for_all(model):
    y, x = Signal(shape=3), ramp(model, 6)
    return add(model, y, Reset(y), DotInc(Signal(np.arange(6.0)), x, y, reshape=False))


def copy_to_whole_numbers(model):
    y = Signal(np.zeros(3, int))
    return add(model, y, Copy(ramp(model, 3), y))


def second_clock(model):
    step, time = Signal(np.array(7)), Signal(np.array(0.0))
    return add(model, time.reshape(1), TimeUpdate(step, time))


def patched_instance(model):
    x, y = ramp(model, 2), Signal(shape=2)
    op = Copy(x, y)
    op.make_step = lambda signals, *_: lambda: np.negative(signals[x], signals[y])
    return add(model, y, op)


def filtered(model, y):
    state = {"X": Signal(shape=(1, 2))}
    synapse = nengo.Lowpass(0.002)
    model.add_op(SimProcess(synapse, ramp(model, 2), y, model.time, "update", state))
    return state["X"]


def state_of_a_synapse(model):
    return filtered(model, Signal(shape=2))


def synapse_whose_output_starts_high(model):
    y = Signal(np.ones(2))
    filtered(model, y)
    return y


def synapse_whose_output_is_added_to(model):
    y = Signal(shape=2)
    filtered(model, y)
    return add(model, y, Copy(Signal(np.ones(2)), y, inc=True))


def voltage_that_another_operator_raises(model):
    J, out, voltage = ramp(model, 2), Signal(shape=2), Signal(shape=2)
    state = {"voltage": voltage, "refractory_time": Signal(shape=2)}
    neurons = nengo.builder.neurons.SimNeurons(nengo.LIF(), J, out, state)
    return add(
        model, voltage, neurons, Copy(Signal(np.full(2, 0.1)), voltage, inc=True)
    )


def change_that_another_operator_adds_to(model):
    weights, delta, x = Signal(shape=(2, 2)), Signal(shape=(2, 2)), ramp(model, 2)
    rule = nengo.builder.learning_rules.SimPES(x, x, delta, 1.0)
    more = Copy(Signal(np.eye(2)), delta, inc=True)
    return add(model, weights, rule, more, Copy(delta, weights, inc=True))


def change_that_starts_high(model):
    weights, delta, x = Signal(shape=(2, 2)), Signal(np.eye(2)), ramp(model, 2)
    rule = nengo.builder.learning_rules.SimPES(x, x, delta, 1.0)
    return add(model, weights, rule, Copy(delta, weights, inc=True))


def run(simulator, make, **options):
    model = Model()
    node = nengo.Node([0], add_to_container=False)
    probe = nengo.Probe(node, add_to_container=False)
    model.sig[probe]["in"], model.params[probe] = make(model), []
    model.probes.append(probe)
    with simulator(None, model=model, progress_bar=False, **options) as sim:
        sim.run_steps(6)
    return np.array(sim.data[probe])


@pytest.mark.parametrize(
    "make",
    [
        one_product_for_all,
        copy_to_whole_numbers,
        second_clock,
        patched_instance,
        state_of_a_synapse,
        synapse_whose_output_starts_high,
        synapse_whose_output_is_added_to,
        voltage_that_another_operator_raises,
        change_that_another_operator_adds_to,
        change_that_starts_high,
    ],
)
def test_an_unusual_use_of_nengos_operators_matches_nengo(make):
    right = run(nengo.Simulator, make, optimize=False)
    assert_matches(run(nengo_dl.Simulator, make, dtype="float64"), right, 1e-12)


def test_shapes_of_equal_size_that_do_not_broadcast_are_refused():
    def make(model):
        y = Signal(shape=(2, 3))
        return add(model, y, ElementwiseInc(Signal(np.ones((3, 2))), ramp(model, 1), y))

    with pytest.raises(BuildError, match=r"broadcast the shape \(3, 2\) to \(2, 3\)"):
        run(nengo_dl.Simulator, make)


def test_a_complex_signal_between_operators_is_refused():
    def make(model):
        z = Signal(np.ones(2, complex))
        return add(model, z, Custom(lambda z: np.multiply(z, 1j, out=z), updates=[z]))

    with pytest.raises(BuildError, match="complex"):
        run(nengo_dl.Simulator, make)
