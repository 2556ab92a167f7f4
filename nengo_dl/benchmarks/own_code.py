"""Networks with neuron types, synapses, rules and functions as users write them."""

# Users write no annotations.
# mypy: allow-untyped-defs, no-check-untyped-defs

import collections

import nengo
import numpy as np
from nengo.builder import Builder, Operator, Signal


def _wave(dimensions: int) -> nengo.Node:
    signal = nengo.processes.WhiteSignal(2.0, high=4, rms=0.5 / dimensions**0.5, seed=1)
    return nengo.Node(signal, size_out=dimensions)


class AdEx(nengo.LIF):
    """Adaptive exponential integrate-and-fire, tuned as a LIF neuron would be."""

    state = {"voltage": nengo.dists.Uniform(0, 0.8), "w": nengo.dists.Choice([0])}

    def __init__(self, slope: float = 0.1, tau_w: float = 0.1, jump: float = 0.05):
        super().__init__()
        self.slope, self.tau_w, self.jump = slope, tau_w, jump

    def step(self, dt, J, output, voltage, w):
        upswing = self.slope * np.exp((voltage - 1) / self.slope)
        voltage += dt / self.tau_rc * (J - voltage + upswing - w)
        np.clip(voltage, 0, None, out=voltage)
        w -= dt / self.tau_w * w
        fired = voltage > 1.2
        output[:] = fired / dt
        voltage[fired] = 0
        w[fired] += self.jump


class Depressing(nengo.synapses.Synapse):
    """A lowpass filter whose resource is used up by its input, and recovers."""

    def __init__(self, tau: float = 0.01, recovery: float = 0.2, use: float = 0.002):
        super().__init__()
        self.tau, self.recovery, self.use = tau, recovery, use

    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"y": np.zeros(shape_out), "left": np.ones(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        y, left, decay = state["y"], state["left"], np.exp(-dt / self.tau)

        def step(t, x):
            y[...] = decay * y + (1 - decay) * left * x
            left[...] += dt * ((1 - left) / self.recovery - self.use * left * np.abs(x))
            return y

        return step


class PairRule(nengo.learning_rules.LearningRuleType):
    """Spike-timing-dependent plasticity from one trace on each side."""

    modifies = "weights"


class SimPairRule(Operator):
    def __init__(self, pre, post, pre_trace, post_trace, delta, rate):
        super().__init__()
        self.rate = rate
        self.sets, self.incs = [], []
        self.reads, self.updates = [pre, post], [pre_trace, post_trace, delta]

    def make_step(self, signals, dt, rng):
        pre, post = (signals[s] for s in self.reads)
        pre_trace, post_trace, delta = (signals[s] for s in self.updates)

        def step():
            pre_trace[...] += dt * (pre - pre_trace / 0.02)
            post_trace[...] += dt * (post - post_trace / 0.03)
            change = np.outer(post, pre_trace) - 0.7 * np.outer(post_trace, pre)
            delta[...] = self.rate * dt * change

        return step


@Builder.register(PairRule)
def _build_pair_rule(model, pair, rule):
    connection = rule.connection
    pre, post = (
        model.sig[connection.pre_obj]["out"],
        model.sig[connection.post_obj]["out"],
    )
    traces = Signal(shape=pre.shape, name="pre"), Signal(shape=post.shape, name="post")
    model.add_op(
        SimPairRule(pre, post, *traces, model.sig[rule]["delta"], pair.learning_rate)
    )


def own_neurons() -> nengo.Network:
    """An integrator of 64 ensembles, with a neuron type of the user's in each."""
    with nengo.Network(seed=0) as net:
        array = nengo.networks.EnsembleArray(100, 64, neuron_type=AdEx())
        nengo.Connection(_wave(64), array.input, transform=0.8, synapse=0.1)
        nengo.Connection(array.output, array.input, transform=0.8, synapse=0.1)
        net.probe = nengo.Probe(array.output, synapse=0.02)
    return net


def own_synapses() -> nengo.Network:
    """Twenty channels whose spikes pass through a synapse of the user's."""
    with nengo.Network(seed=0) as net:
        stimulus, output = _wave(20), nengo.Node(size_in=20)
        for i in range(20):
            pool, current = nengo.Ensemble(200, 1), nengo.Node(size_in=200)
            nengo.Connection(stimulus[i], pool, transform=8)
            nengo.Connection(pool.neurons, current, synapse=Depressing())
            nengo.Connection(
                current, output[i], transform=np.full((1, 200), 5e-5), synapse=None
            )
        net.probe = nengo.Probe(output, synapse=0.02)
    return net


def own_rule() -> nengo.Network:
    """400 by 400 weights under a learning rule of the user's."""
    with nengo.Network(seed=0) as net:
        pre, post = nengo.Ensemble(400, 2), nengo.Ensemble(400, 2)
        nengo.Connection(_wave(2), pre)
        nengo.Connection(pre, post)
        nengo.Connection(
            pre.neurons,
            post.neurons,
            transform=np.zeros((400, 400)),
            learning_rule_type=PairRule(learning_rate=1e-8),
        )
        net.probe = nengo.Probe(post, synapse=0.02)
    return net


def own_nodes() -> nengo.Network:
    """Sixteen pendulums and their controllers, with physics in pure node functions."""

    def swing(t, x):
        angle, speed, torque = x
        return [
            angle + 0.001 * speed,
            speed + 0.001 * (20 * torque - 9.8 * np.sin(angle) - 4 * speed),
        ]

    with nengo.Network(seed=0) as net:
        angles = nengo.Node(size_in=16)
        for i in range(16):
            target = nengo.Node(
                lambda t, i=i: 0.5 * np.sin(3 * t + i) if t > 0.1 else 0.0
            )
            body, controller = nengo.Node(swing, size_in=3), nengo.Ensemble(100, 1)
            nengo.Connection(body, body[:2], synapse=0)
            nengo.Connection(target, controller)
            nengo.Connection(body[0], controller, transform=-1)
            nengo.Connection(controller, body[2])
            nengo.Connection(body[0], angles[i], synapse=None)
        net.probe = nengo.Probe(angles)
    return net


# Other habits


class Tiring(nengo.LIF):
    """Builds on Nengo's step, with a constant for each neuron."""

    state = {
        **nengo.LIF.state,
        "fatigue": nengo.dists.Choice([0]),
        "cost": nengo.dists.Uniform(0, 0.02),
    }

    def step(self, dt, J, output, voltage, refractory_time, fatigue, cost):
        super().step(dt, J - fatigue, output, voltage, refractory_time)
        fatigue *= np.exp(-dt / 0.2)
        fired = np.flatnonzero(output)
        fatigue[fired] += cost[fired]


class Competing(nengo.RectifiedLinear):
    """Each neuron is inhibited by the mean of its ensemble."""

    state = {"inhibition": nengo.dists.Choice([0])}

    def rates(self, x, gain, bias):
        return np.maximum(self.current(x, gain, bias), 0)

    def step(self, dt, J, output, inhibition):
        np.maximum(J - inhibition, 0, out=output)
        inhibition += dt / 0.01 * (0.1 * output.mean() - inhibition)

    def __eq__(self, other):
        return False  # Or Nengo would merge the ensembles, and take one mean of all.

    __hash__ = nengo.RectifiedLinear.__hash__


class Asymmetric(nengo.synapses.Synapse):
    """Rises faster than it falls, and keeps its state in a closure."""

    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        y, gap = np.zeros(shape_out), np.empty(shape_out)

        def step(t, x):
            np.subtract(x, y, out=gap)
            y[:] += np.where(gap > 0, dt / 0.002, dt / 0.02) * gap
            return y

        return step


class SoftBounds(nengo.learning_rules.LearningRuleType):
    """Hebbian learning whose steps shrink near either limit of a weight."""

    modifies = "weights"


class SimSoftBounds(Operator):
    def __init__(self, pre, post, weights, delta):
        super().__init__()
        self.sets, self.incs = [], []
        self.reads, self.updates = [pre, post, weights], [delta]

    def make_step(self, signals, dt, rng):
        pre, post, weights, delta = (signals[s] for s in self.all_signals)

        def step():
            drive = 1e-6 * dt * (post[:, None] - 100) * pre
            delta[...] = drive * np.where(drive > 0, 1e-5 - weights, weights + 1e-5)

        return step


@Builder.register(SoftBounds)
def _build_soft_bounds(model, soft_bounds, rule):
    conn = rule.connection
    pre, post = (model.sig[obj]["out"] for obj in (conn.pre_obj, conn.post_obj))
    weights, delta = model.sig[conn]["weights"], model.sig[rule]["delta"]
    model.add_op(SimSoftBounds(pre, post, weights, delta))


class Arm:
    """Two links, whose tip follows a spring."""

    lengths, limit = np.array([0.6, 0.4]), 1.5

    def tip(self, angles):
        totals = np.cumsum(angles)
        return np.array([self.lengths @ np.cos(totals), self.lengths @ np.sin(totals)])

    def move(self, t, x):
        angles, force = x[:2], x[2:] - self.tip(x[:2]) + [0.8, 0]
        if np.linalg.norm(force) > self.limit:
            force *= self.limit / np.linalg.norm(force)
        return np.clip(angles + 0.01 * (force[::-1] - angles), -2, 2)


def _chain(count: int, neurons: int, **options: object) -> nengo.Network:
    synapse = options.pop("synapse", 0.005)
    with nengo.Network(seed=0) as net:
        previous = _wave(1)
        for _ in range(count):
            pool = nengo.Ensemble(neurons, 1, **options)
            nengo.Connection(previous, pool, synapse=synapse)
            previous = pool
        net.probe = nengo.Probe(previous, synapse=0.02)
    return net


def by_super() -> nengo.Network:
    """Sixteen ensembles of a subclass that calls Nengo's step."""
    return _chain(16, 200, neuron_type=Tiring())


def coupled() -> nengo.Network:
    """Sixteen ensembles whose neurons affect each other."""
    return _chain(16, 200, neuron_type=Competing())


def closures() -> nengo.Network:
    """Thirty-two ensembles, joined by a synapse that declares no state."""
    return _chain(32, 50, synapse=Asymmetric())


def dense_rule() -> nengo.Network:
    """200 by 200 weights under a rule that is no outer product."""
    with _chain(2, 200) as net:
        pre, post = (pool.neurons for pool in net.ensembles)
        weights = np.zeros((200, 200))
        nengo.Connection(pre, post, transform=weights, learning_rule_type=SoftBounds())
    return net


def arms() -> nengo.Network:
    """Eight plants that are methods, each steered through a Direct ensemble."""
    with nengo.Network(seed=0) as net:
        target, angles = _wave(2), nengo.Node(size_in=2)
        for i in range(8):
            body, pool = nengo.Node(Arm().move, size_in=4), nengo.Ensemble(100, 2)
            plan = nengo.Ensemble(1, 2, neuron_type=nengo.Direct())
            nengo.Connection(target, plan)
            nengo.Connection(plan, pool, function=lambda x, i=i: np.tanh((2 + i) * x))
            nengo.Connection(pool, body[2:])
            nengo.Connection(body, body[:2], synapse=0)
            nengo.Connection(body, angles, synapse=None)
        net.probe = nengo.Probe(angles)
    return net


# State in Python


class Counting(AdEx):
    """Counts its steps in an attribute."""

    calls = 0

    def step(self, dt, J, output, voltage, w):
        self.calls += 1
        super().step(dt, J, output, voltage, w)


def counting() -> nengo.Network:
    """One ensemble of a neuron type that changes itself."""
    return _chain(1, 400, neuron_type=Counting())


def queues() -> nengo.Network:
    """Eight delays, each a node with a queue."""
    with _chain(1, 100) as net:
        previous = net.ensembles[0]
        for _ in range(8):
            queue = collections.deque([np.zeros(1)], maxlen=10)
            node = nengo.Node(lambda t, x, q=queue: q.append(x) or q[0], 1, 1)
            nengo.Connection(previous, previous := node)
        net.probe = nengo.Probe(previous)
    return net


OWN_CODE = {f.__name__: f for f in (own_neurons, own_synapses, own_rule, own_nodes)}
HABITS = {f.__name__: f for f in (by_super, coupled, closures, dense_rule, arms)}
IMPURE = {f.__name__: f for f in (counting, queues)}
NETWORKS = OWN_CODE | HABITS | IMPURE
