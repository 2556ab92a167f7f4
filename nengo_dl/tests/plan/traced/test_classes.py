"""Users' neuron types, synapses and learning rules, in many habits."""

import nengo
import numpy as np
import pytest
from nengo.builder import Builder, Operator, Signal
from nengo.dists import Choice, Uniform
from nengo.params import NumberParam
from nengo.utils.numpy import clip

from nengo_dl.plan import kinds
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference
from nengo_dl.tests.plan.traced.support import (
    assert_compiled_as_in_nengo,
    in_python,
    simulator,
    wave,
)

N = 20


class Exponential(nengo.LIF):
    state = {"voltage": Uniform(0, 0.8), "w": Choice([0])}

    def __init__(self, jump=0.05):
        super().__init__()
        self.jump = jump

    def upswing(self, voltage):
        return 0.1 * np.exp((voltage - 1) / 0.1)

    def step(self, dt, J, output, voltage, w):
        voltage += dt / self.tau_rc * (J - voltage + self.upswing(voltage) - w)
        np.clip(voltage, 0, None, out=voltage)
        w *= 1 - dt / 0.1
        fired = voltage > 1.2
        output[:] = fired / dt
        voltage[fired] = 0
        w[fired] += self.jump


class Tiring(nengo.LIF):
    state = {**nengo.LIF.state, "fatigue": Choice([0])}
    tau = NumberParam("tau", default=0.05, readonly=True)

    def step(self, dt, J, output, voltage, refractory_time, fatigue):
        super().step(dt, J - fatigue, output, voltage, refractory_time)
        fatigue += dt / self.tau * (0.02 * output - fatigue)


class Varied(nengo.AdaptiveLIF):
    scales = np.linspace(0.5, 1.5, N)

    def step(self, dt, J, output, **state):
        J *= self.scales
        nengo.AdaptiveLIF.step(self, dt, J, output, **state)


class Refractory(nengo.LIF):
    def step(self, dt, J, output, voltage, refractory_time):
        output.fill(0)
        awake = refractory_time <= 1e-9
        voltage[awake] += dt * (J[awake] - voltage[awake]) / self.tau_rc
        refractory_time[~awake] -= dt
        (spiked,) = np.where((voltage >= 1) & awake)
        if len(spiked) > 0:
            output[spiked] = 1 / dt
            voltage[spiked] -= 1
            refractory_time[spiked] = self.tau_ref


class Competing(nengo.RectifiedLinear):
    def rates(self, x, gain, bias):
        return np.maximum(self.current(x, gain, bias), 0)

    def step(self, dt, J, output):
        np.maximum(J - 0.3 * J.mean() - 0.1 * np.roll(J, 1), 0, out=output)
        output[:] += 0.1 * output * (J == J.max())


class Counting(nengo.LIF):
    def make_state(self, n_neurons, rng=np.random, dtype=None):
        return {"voltage": np.zeros(n_neurons), "wait": np.zeros(n_neurons, int)}

    def step(self, dt, J, output, voltage, wait):
        voltage[:] = np.where(wait > 0, 0, voltage + (J - voltage) * dt / self.tau_rc)
        output[:] = 0.5 * output + (voltage > 1)
        wait[:] = np.where(voltage > 1, 3, np.maximum(wait - 1, 0))


NEURONS = Exponential, Tiring, Varied, Refractory, Competing, Counting


def populations(*types):
    with nengo.Network(seed=0) as net:
        source = wave(1)
        for neuron_type in types:
            ensemble = nengo.Ensemble(N, 1, neuron_type=neuron_type)
            nengo.Connection(source, ensemble)
            nengo.Probe(ensemble, synapse=0.01)
            nengo.Probe(ensemble.neurons)
    return net


@pytest.mark.parametrize("cls", NEURONS)
def test_a_neuron_type_is_compiled(cls):
    assert_compiled_as_in_nengo(populations(cls()))


def test_equal_types_with_other_attributes_share_a_group_and_keep_their_values():
    assert Exponential(0.05) == Exponential(0.5)
    net = populations(Exponential(0.05), Exponential(0.5))
    groups = assert_compiled_as_in_nengo(net)._simulation.plan.groups
    assert [len(g.members) for g in groups if isinstance(g.kind, kinds.Neurons)] == [2]


class Depressing(nengo.synapses.Synapse):
    def __init__(self, tau=0.01):
        super().__init__()
        self.tau, self.use = tau, 20.0

    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"y": np.zeros(shape_out), "left": np.ones(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        assert shape_in == shape_out
        y, decay = state["y"], np.exp(-dt / self.tau)

        def step(t, x):
            y[...] = decay * y + (1 - decay) * state["left"] * x
            state["left"] += dt * (1 - state["left"] * (1 + self.use * np.abs(x)))
            return y

        return step


class Shifting(nengo.synapses.Synapse):
    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"past": np.zeros((4, *shape_in))}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        past = state["past"]

        def step(t, x):
            past[1:] = past[:-1]
            past[0] = x
            return past.mean(axis=0) + past[-1]

        return step


class Hidden(nengo.synapses.Synapse):
    """Keeps its state, and a scratch array, in the closure."""

    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        y, scratch, order = np.full(shape_out, 0.2), np.empty(shape_out), np.arange(3)

        def step(t, x):
            np.subtract(x[order[::-1]], y, out=scratch)
            y[:] += np.where(scratch > 0, 0.5, 0.1) * scratch
            return y

        return step


class Stepping(Depressing):
    """Its step is an object, around a closure that rebinds its state in place."""

    class Step:
        def __init__(self, inner, size):
            self._name, self._real = inner, np.zeros(size)

        def __call__(self, t, x):
            self._real += 0.2 * (self._name(x) - self._real)
            return clip(self._real, -0.5, 0.5)

    def make_step(self, shape_in, shape_out, dt, rng, state):
        y = state["y"]

        def integrate(x):
            nonlocal y
            y += type(self).RATE * (x - y)
            return y

        return self.Step(integrate, shape_out)

    RATE = 0.3


class HighPass(Hidden):
    def make_step(self, shape_in, shape_out, dt, rng, state):
        low = nengo.Lowpass(0.01)
        inner = low.make_step(
            shape_in, shape_out, dt, rng, low.make_state(shape_in, shape_out, dt)
        )
        return lambda t, x: x - inner(t, x)


class Rectifying(nengo.LinearFilter):
    def make_step(self, shape_in, shape_out, dt, rng, state):
        inner = super().make_step(shape_in, shape_out, dt, rng, state)
        return lambda t, x: inner(t, np.maximum(x, 0))


SYNAPSES = (
    Depressing(),
    Shifting(),
    Hidden(),
    Stepping(),
    HighPass(),
    Rectifying([1], [0.01, 1]),
)
SYNAPSES += Rectifying([1], [1e-5, 0.01, 1]), Rectifying([0.002, 1], [0.01, 1])


def filtered(*synapses):
    with nengo.Network() as net:
        source = wave(3)
        for synapse in synapses:
            end, node = (
                nengo.Node(size_in=3),
                nengo.Node(synapse, size_in=3, size_out=3),
            )
            nengo.Connection(source, end, synapse=synapse)
            nengo.Connection(end, node, synapse=None)
            nengo.Probe(node, synapse=synapse)
    return net


@pytest.mark.parametrize("synapse", SYNAPSES)
def test_a_synapse_is_compiled(synapse):
    assert_compiled_as_in_nengo(filtered(synapse))


class Own(nengo.learning_rules.LearningRuleType):
    """``change(dt, pre, post, trace, weights, delta)`` is its operator's step."""

    modifies = "weights"
    probeable = ("delta",)

    def __init__(self, change):
        super().__init__()
        self.change = change


class SimOwn(Operator):
    def __init__(self, change, pre, post, trace, weights, delta):
        super().__init__()
        self.change, self.sets, self.incs = change, [], []
        self.reads, self.updates = [pre, post, weights], [trace, delta]

    @property
    def trace(self):
        return self.updates[0]

    def make_step(self, signals, dt, rng):
        pre, post, weights = (signals[signal] for signal in self.reads)

        def step():
            signals[self.trace] += 0.1 * (pre - signals[self.trace])
            self.change(
                dt, pre, post, signals[self.trace], weights, signals[self.updates[1]]
            )

        return step


@Builder.register(Own)
def build_own(model, own, rule):
    conn = rule.connection
    pre, post = model.sig[conn.pre_obj]["out"], model.sig[conn.post_obj]["out"]
    weights, delta = model.sig[conn]["weights"], model.sig[rule]["delta"]
    model.add_op(
        SimOwn(own.change, pre, post[:], Signal(shape=pre.shape), weights, delta)
    )


def paired(dt, pre, post, trace, weights, delta):
    delta[...] = 1e-7 * dt * (np.outer(post, trace) - 0.7 * np.outer(post > 0, pre))


def decaying(dt, pre, post, trace, weights, delta):
    np.multiply(post[:, None], trace, out=delta)
    delta -= 100 * post[:, None] ** 2 * weights
    delta *= 1e-7 * dt


def bounded(dt, pre, post, trace, weights, delta):
    change = 1e-3 * dt * np.outer(post, trace - 100)
    delta[...] = np.where(change > 0, 1e-3 - weights, weights) * change


def clipping(dt, pre, post, trace, weights, delta):
    np.clip(weights, 0, 2e-4, out=weights)
    delta[...] = 0.9 * delta + 1e-8 * dt * np.outer(post, pre)


RULES = paired, decaying, bounded, clipping


def learning(*changes, also=()):
    with nengo.Network(seed=0) as net:
        pre, post = (nengo.Ensemble(n, 1, neuron_type=nengo.LIFRate()) for n in (7, 5))
        nengo.Connection(wave(1), pre)
        for change in changes:
            conn = nengo.Connection(
                pre.neurons,
                post.neurons,
                transform=np.full((5, 7), 1e-4),
                learning_rule_type=[Own(change), *also],
            )
            nengo.Probe(conn, "weights")
        nengo.Probe(post.neurons)
    return net


@pytest.mark.parametrize("also", [(), (nengo.BCM(),), (nengo.Oja(1e-8),)])
@pytest.mark.parametrize("change", RULES)
def test_a_rule_is_compiled(change, also):
    plan = assert_compiled_as_in_nengo(learning(change, also=also))._simulation.plan
    if not also:
        assert bool(plan.factored) == (change in (paired, decaying))


def test_all_of_them_run_on_the_graph():
    with nengo.Network() as net:
        populations(*(cls() for cls in NEURONS))
        filtered(*SYNAPSES[:4])
        learning(*RULES)
    assert_compiled_as_in_nengo(net, 30, engine="graph")


def factored_drift(dt, pre, post, trace, weights, delta):
    delta[...] = 1e-12


def dense_drift(dt, pre, post, trace, weights, delta):
    delta[...] = 1e-12 * np.sign(weights)


class Slow(nengo.synapses.Synapse):
    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"y": np.ones(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        def step(t, x):
            state["y"][:] = (1 - 1e-8) * state["y"] + 1e-8 * (x + 2)
            return state["y"]

        return step


@pytest.mark.parametrize("engine", ENGINES)
def test_changes_below_the_last_digit_of_float32_add_up(engine):
    net = learning(factored_drift, dense_drift)
    with net:
        nengo.Probe(nengo.Node([0.0]), synapse=Slow())
    right = reference(net, 1000)
    with simulator(net, dtype="float32", engine=engine) as sim:
        assert in_python(sim) == []
        sim.run_steps(1000)
    for probe in (*net.probes[:2], net.probes[-1]):
        ours, theirs = sim.data[probe].astype(float), right[probe]
        assert_matches(ours[-1] - ours[1], theirs[-1] - theirs[1], 0.02, probe)


class Timer(nengo.synapses.Synapse):
    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"last": np.zeros(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        def step(t, x):
            due = t - state["last"] >= 0.01
            state["last"][due] = t
            return due

        return step


class Scrambler(nengo.synapses.Synapse):
    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"n": np.ones(shape_out, int)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        def step(t, x):
            state["n"][:] = (state["n"] * 75 + 74) % 1000003
            return state["n"]

        return step


@pytest.mark.filterwarnings("ignore:.*no compiled kernel")
@pytest.mark.parametrize("cls", [Timer, Scrambler])
def test_state_that_float32_would_round_gives_nengos_answers(cls):
    with nengo.Network() as net:
        probe = nengo.Probe(wave(1), synapse=cls())
    with simulator(net, dtype="float32") as sim:
        sim.run_steps(300)
    np.testing.assert_array_equal(sim.data[probe], reference(net, 300)[probe])


class Noisy(nengo.LIFRate):
    def make_state(self, n_neurons, rng=np.random, dtype=None):
        return {"rng": rng}

    def step(self, dt, J, output, rng):
        super().step(dt, J + rng.normal(size=J.size), output)


class Announcing(Depressing):
    made = []

    def make_step(self, *args):
        self.made.append(args[0])
        return super().make_step(*args)


def test_a_class_that_is_not_compiled_says_why_and_is_made_only_once():
    with nengo.Network() as net:
        populations(Noisy())
        nengo.Probe(wave(2), synapse=Announcing())
    with pytest.warns(UserWarning) as caught, simulator(net) as sim:
        sim.run_steps(20)
    assert Announcing.made == [(2,)]
    text = "".join(str(warning.message) for warning in caught)
    assert "rng" in text and "changes self.made" in text, text
    assert __file__ in text
    for probe, right in reference(net, 20).items():
        assert_matches(sim.data[probe], right, 1e-9, probe)
