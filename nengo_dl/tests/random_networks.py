"""Seeded random networks that mix all the ways in which Nengo objects can connect."""

import nengo
import numpy as np
from nengo.dists import Uniform

import nengo_dl

NEURON_TYPES = [
    nengo.LIF(),
    nengo.LIF(),
    nengo.LIF(tau_rc=0.05, min_voltage=-1, amplitude=0.5),
    nengo.LIFRate(),
    nengo.AdaptiveLIF(),
    nengo.AdaptiveLIFRate(),
    nengo.RectifiedLinear(),
    nengo.SpikingRectifiedLinear(),
    nengo.Sigmoid(),
    nengo.Tanh(),
    nengo.RegularSpiking(nengo.Tanh()),
    nengo_dl.SoftLIFRate(sigma=0.1),
    nengo_dl.SpikingLeakyReLU(),
]
SYNAPSES = [
    nengo.Lowpass(0.005),
    nengo.Lowpass(0.005),
    nengo.Lowpass(0.05),
    nengo.Lowpass(0),
    nengo.Alpha(0.004),
    nengo.Triangle(0.008),
    nengo.LinearFilter([0.002, 1], [2e-5, 0.01, 1]),
]


class RandomNetwork(nengo.Network):
    """Has ``dt``, and ``source``: an input node that plays ``wave(example)``."""

    def __init__(self, seed, example=0):
        super().__init__(seed=seed)
        self.rng = np.random.RandomState(seed)
        self.dt = self.pick([0.001, 0.001, 0.0007, 0.0013, 1 / 3000])
        self.python = self.chance(0.3)
        with self:
            self.source = nengo.Node(self.wave(example))
            self.parts = [self.source, nengo.Node(self.rng.uniform(-1, 1, 2))]
            for _ in range(self.rng.randint(3, 10)):
                with nengo.Network() if self.chance(0.2) else self:
                    self.parts.append(self.part())
            for post in range(2, len(self.parts)):
                self.connect(self.rng.randint(post), post)
                for _ in range(self.rng.randint(3)):
                    self.connect(self.rng.randint(len(self.parts)), post)
            for _ in range(self.rng.randint(3)):
                self.learn()
            self.observe()

    @staticmethod
    def wave(example):
        return lambda t: np.sin((60 + 25 * example) * t * np.arange(1, 4) + example)

    def chance(self, probability):
        return self.rng.rand() < probability

    def pick(self, options):
        return options[self.rng.randint(len(options))]

    def part(self):
        size = self.pick([1, 1, 2, 3, 5, 17])
        if self.python and self.chance(0.15):
            return nengo.Ensemble(1, size, neuron_type=nengo.Direct())
        if self.python and self.chance(0.2):
            return nengo.Node(lambda t, x: np.tanh(x + t), size_in=size)
        if self.chance(0.35):
            return nengo.Node(size_in=size)
        noise = nengo.processes.WhiteNoise(scale=False, seed=self.rng.randint(99))
        n_neurons = self.pick([1, 5, 12, 12, 33])
        return nengo.Ensemble(
            n_neurons,
            size,
            # Nengo cannot decode from a lone neuron that never fires.
            intercepts=[0] if n_neurons == 1 else nengo.params.Default,
            radius=self.pick([1, 1.7]),
            neuron_type=self.pick(NEURON_TYPES),
            noise=noise if self.chance(0.1) else None,
        )

    def populations(self):
        return [
            part
            for part in self.parts
            if isinstance(part, nengo.Ensemble) and part.neuron_type != nengo.Direct()
        ]

    def view(self, obj):
        """``obj`` or its neurons, whole or in part."""
        if obj in self.populations() and self.chance(0.3):
            obj = obj.neurons
        n = obj.size_out
        start = self.rng.randint(n)
        indices = self.rng.permutation(n)[: self.rng.randint(1, 5)].tolist()
        keys = [
            start,
            slice(start, None),
            slice(None, None, -1),
            slice(0, n, 2),
            indices,
        ]
        return obj[self.pick(keys)] if self.chance(0.5) else obj

    def transform(self, size_out, size_in, scale):
        values = Uniform(-scale / np.sqrt(size_in), scale / np.sqrt(size_in))
        cells = np.argwhere(self.rng.rand(size_out, size_in) < 0.4)
        options = [values, values]
        if len(cells):
            options.append(nengo.Sparse((size_out, size_in), cells, values))
        if size_in == size_out:
            options += [-0.6 * scale, scale * self.rng.uniform(-1, 1, size_in)]
            options += [None] * 3 if scale == 1 else []
        return self.pick(options)

    def connect(self, i, j):
        pre, post = self.view(self.parts[i]), self.view(self.parts[j])
        owner, size, function = getattr(pre, "obj", pre), pre.size_out, None
        decoded = isinstance(owner, nengo.Ensemble)
        if decoded and self.chance(0.3):
            size, function = 2, lambda x: [np.sin(x[0]), x[0] * x[-1]]
        spikes = isinstance(owner, nengo.ensemble.Neurons)
        transform = self.transform(post.size_in, size, 0.002 if spikes else 1)
        if decoded and isinstance(transform, nengo.Sparse):
            transform = Uniform(-0.5, 0.5)  # Nengo has no sparse decoders
        # Only a connection that points forward can do without a synapse.
        synapse = None if i < j and self.chance(0.5) else self.pick(SYNAPSES)
        conn = nengo.Connection(
            pre, post, function=function, transform=transform, synapse=synapse
        )
        if self.chance(0.1):
            nengo.Probe(conn, "output")

    def learn(self):
        if not self.populations():
            return
        pre, post = self.pick(self.populations()), self.pick(self.populations())
        rule = self.pick(
            [nengo.PES(), nengo.RLS(), nengo.Voja(1e-4), nengo.BCM(), nengo.Oja(1e-8)]
        )
        ends, scale = (pre, post), 0.3
        if rule.modifies == "weights":
            ends, scale = (pre.neurons, post.neurons), 1e-4
        elif isinstance(rule, nengo.RLS) and post.dimensions == 1 and self.chance(0.7):
            ends, scale = (pre.neurons, post.neurons), 1e-4  # One error for all rows.
        elif isinstance(rule, nengo.PES) and self.chance(0.5):
            ends, scale = (pre.neurons[::2], post.neurons[post.n_neurons // 2 :]), 1e-4
        conn = nengo.Connection(
            *ends, transform=Uniform(-scale, scale), learning_rule_type=rule
        )
        if conn.learning_rule.size_in:
            error = self.pick(self.parts)
            nengo.Connection(error, conn.learning_rule, transform=Uniform(-0.2, 0.2))
        nengo.Probe(conn, "weights", sample_every=3 * self.dt)

    def observe(self):
        """Leaves some parts unprobed, so that they can be folded away."""
        for part in self.parts:
            if part is self.parts[-1] or self.chance(0.6):
                synapse = self.pick(SYNAPSES) if self.chance(0.5) else None
                nengo.Probe(self.view(part), synapse=synapse)


class Primed(nengo.Process):
    """A sum whose start is set in ``make_step``."""

    def make_state(self, shape_in, shape_out, dt, dtype=None):
        return {"total": np.zeros(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        state["total"][...] = 0.5
        return lambda t, x: np.add(0.9 * state["total"], dt * x, out=state["total"])


class Capping(nengo.learning_rules.LearningRuleType):
    """Clips the weights in place, at a limit that ``init_signals`` may lower."""

    modifies = "weights"


class SimCapping(nengo.builder.Operator):
    limit = 5e-5

    def __init__(self, weights, delta):
        super().__init__()
        self.sets, self.incs, self.reads, self.updates = [], [], [weights], [delta]

    def make_step(self, signals, dt, rng):
        weights, delta, limit = *(signals[s] for s in self.all_signals), self.limit

        def step():
            np.minimum(weights, limit, out=weights)
            delta[...] = 1e-6

        return step


class SimLowerCapping(SimCapping):
    def init_signals(self, signals):
        super().init_signals(signals)
        self.limit = 2e-5


@nengo.builder.Builder.register(Capping)
def build_capping(model, capping, rule):
    cls = SimLowerCapping if capping.learning_rate else SimCapping
    model.add_op(cls(model.sig[rule.connection]["weights"], model.sig[rule]["delta"]))


class UnusualNetwork(RandomNetwork):
    """Also has operators that do more than they declare, and rules on slices."""

    #: Whether it has a rule that Nengo gives more neurons than its connection has.
    misfit = False

    def part(self):
        if self.chance(0.15):
            return nengo.Node(Primed(), size_in=2, size_out=2)
        return super().part()

    def learn(self):
        if not (pools := self.populations()) or self.chance(0.3):
            return super().learn()
        pre, post = self.pick(pools).neurons, self.pick(pools).neurons
        rule = self.pick([Capping(0), Capping(1), nengo.BCM(), nengo.Oja(1e-8)])
        if self.chance(0.4):
            self.misfit |= len(pre) > 1 and not isinstance(rule, Capping)
            pre = pre[1:] if len(pre) > 1 else pre
        weights = Uniform(-1e-4, 1e-4)
        conn = nengo.Connection(pre, post, transform=weights, learning_rule_type=rule)
        return nengo.Probe(conn, "weights")
