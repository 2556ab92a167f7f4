"""Users' processes and operators keep their habits, and the state that they share."""

import nengo
import numpy as np
import pytest
from nengo.builder import Builder, Operator, Signal
from nengo.exceptions import BuildError, NengoException, SimulationError

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference

pytestmark = pytest.mark.filterwarnings("ignore:.*no compiled kernel")


def assert_equals_nengo(make, engine="native"):
    """Each simulator gets a new network, so that they share no Python state."""
    with nengo_dl.Simulator(net := make(), dtype="float64", engine=engine) as sim:
        sim.run_steps(15)
        sim.run_steps(15)
    for probe, right in zip(net.probes, reference(make(), 30).values(), strict=True):
        assert_matches(sim.data[probe], right, 1e-9)


def through(output):
    with nengo.Network(seed=0) as net:
        node = nengo.Node(output, size_in=1, size_out=1)
        nengo.Connection(
            wave := nengo.Node(lambda t: np.sin(90 * t)), node, synapse=None
        )
        nengo.Probe(node)
        nengo.Probe(wave)
    return net


class Summing(nengo.Process):
    """Adds up its input, from a start that ``make_step`` draws."""

    def make_state(self, shape_in, shape_out, dt, dtype=None):
        return {"total": np.zeros(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        total = state["total"]
        total[...] = 5 + rng.rand()
        return lambda t, x: np.add(total, x, out=total)


@pytest.mark.parametrize("engine", ENGINES)
def test_state_that_a_process_sets_in_make_step_is_kept(engine):
    assert_equals_nengo(lambda: through(Summing()), engine)


def test_such_state_is_each_batch_elements_own_and_follows_a_new_seed():
    net = through(Summing())
    with nengo_dl.Simulator(net, minibatch_size=2, dtype="float64") as sim:
        sim.step()
        first = sim.data[net.probes[0]]
        with pytest.warns(UserWarning, match="seed"):
            sim.reset(seed=9)
        sim.step()
    with nengo.Simulator(net, seed=9, progress_bar=False) as peer:
        peer.step()
    assert first[0] != first[1]
    assert_matches(sim.data[net.probes[0]][0], peer.data[net.probes[0]], 1e-12)


def test_complex_state_is_refused():
    class Turning(Summing):
        def make_state(self, shape_in, shape_out, dt, dtype=None):
            return {"total": np.zeros(shape_out, complex)}

    with pytest.raises(NengoException, match="complex"):
        nengo_dl.Simulator(through(Turning()))


class Custom(nengo.Process):
    def __init__(self, operator):
        super().__init__()
        self.operator = operator


@Builder.register(Custom)
def build_custom(model, custom, sig_in, sig_out, mode):
    model.add_op(custom.operator(sig_in, sig_out))


class Doubling(Operator):
    compiled = True  # an attribute of the user's own, which means nothing to us

    def __init__(self, x, y):
        super().__init__()
        self.sets, self.incs, self.reads, self.updates = [y], [], [x], []

    def make_step(self, signals, dt, rng):
        x, y = signals[self.reads[0]], signals[self.sets[0]]
        return lambda: np.multiply(2, x, out=y)


class Offset(Doubling):
    offset = 0

    def init_signals(self, signals):
        super().init_signals(signals)
        self.offset = 3

    def make_step(self, signals, dt, rng):
        x, y = signals[self.reads[0]], signals[self.sets[0]]
        return lambda: np.add(x, self.offset, out=y)


class Undeclared(Doubling):
    """Keeps a sum in a signal that only ``init_signals`` knows."""

    def init_signals(self, signals):
        super().init_signals(signals)
        self.total = Signal(np.ones(1))
        signals.init(self.total)

    def make_step(self, signals, dt, rng):
        x, y, total = (signals[s] for s in (*self.reads, *self.sets, self.total))
        return lambda: np.copyto(y, np.add(total, x, out=total))


class Scribbling(Doubling):
    """Uses its input, which nothing else reads, as scratch."""

    def make_step(self, signals, dt, rng):
        x, y = signals[self.reads[0]], signals[self.sets[0]]
        return lambda: np.copyto(y, np.square(x, out=x))


@pytest.mark.parametrize("cls", [Doubling, Offset, Undeclared, Scribbling])
def test_an_operator_runs_as_in_nengo(cls):
    assert_equals_nengo(lambda: through(Custom(cls)))


def test_a_change_to_a_read_that_others_would_see_is_refused():
    model = nengo.builder.Model()
    model.build(net := through(Custom(Scribbling)))
    model.sig[net.probes[1]]["in"] = model.sig[net.nodes[0]]["in"]
    with pytest.raises(SimulationError, match="lists only in its `reads`"):
        with nengo_dl.Simulator(None, model=model) as sim:
            sim.step()


def test_a_neuron_type_sees_the_present_of_a_node_that_modulates_it():
    def make():
        level = [1.0]

        class Modulated(nengo.RectifiedLinear):
            def step(self, dt, J, output):
                output[...] = level[0] * np.maximum(J, 0)

        def release(t):
            level[0] = 1 + 100 * t
            return 0

        with nengo.Network(seed=0) as net:
            ens = nengo.Ensemble(
                5, 1, neuron_type=Modulated(), gain=[1] * 5, bias=[9] * 5
            )
            nengo.Connection(nengo.Node(release), ens, synapse=None)  # it goes first
            nengo.Probe(ens.neurons)
        return net

    assert_equals_nengo(make)


def test_a_noise_process_hears_from_the_node_that_closes_its_loop():
    def make():
        heard = [0.0]

        class Echo(nengo.Process):
            def make_step(self, shape_in, shape_out, dt, rng, state):
                return lambda t: np.full(shape_out, 0.5 * heard[0])

        with nengo.Network(seed=0) as net:
            cell = nengo.RectifiedLinear()
            ens = nengo.Ensemble(
                1, 1, neuron_type=cell, gain=[1], bias=[9], noise=Echo()
            )
            ear = nengo.Node(lambda t, x: heard.insert(0, x[0]), size_in=1, size_out=0)
            nengo.Connection(ens.neurons, ear, synapse=None)
            nengo.Probe(ens.neurons)
        return net

    assert_equals_nengo(make)


def test_an_operator_that_uses_a_signal_without_listing_it_is_told_so():
    class Peeking(Doubling):
        def __init__(self, x, y):
            super().__init__(x, y)
            self.x, self.reads = x, []

        def make_step(self, signals, dt, rng):
            return signals[self.x].copy

    with pytest.raises(BuildError, match="in none of its `reads`"):
        nengo_dl.Simulator(through(Custom(Peeking)))
