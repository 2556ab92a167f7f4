"""Seeded random code of users', pure and impure, in a network that runs all of it."""

import collections
import re
import textwrap

import nengo
import numpy as np
from nengo.builder import Builder, Operator, Signal

SIZE = 4

# In these, A and B stand for vectors, S for a number, and K for a value from outside.
VECTORS = [
    *("A + B", "A - K * B", "A * B", "K * A", "-A", "A / (1 + B**2)", "S * A"),
    *("np.sin(A)", "np.tanh(3 * A)", "np.exp(-abs(A))", "np.sqrt(1 + A * A)"),
    *("np.maximum(A, B)", "np.clip(A, -0.3, K)", "np.where(A > 0.1, B, -A)"),
    *("A * (B < 0.2)", "A[::-1]", "np.roll(A, 1)", "A[[2, 0, 0, 3]]", "A - S"),
    *("MATRIX @ A", "A * WEIGHTS", "helper(A)", "np.array([S, 0.5, S, K])"),
    *("np.concatenate([A[1:], B[:1]])", "(A if S > 0.05 else B)", "np.cumsum(A) / 3"),
]
NUMBERS = [
    *("A[1]", "A.mean()", "np.max(A)", "A @ B / 4", "float(A[-1])", "math.cos(S)"),
    *("max(S, 0.1)", "np.linalg.norm(A)", "K", "np.sum(A[A > 0.1])"),
]
OUTSIDE = ["GAIN", "options.scale", 'TABLE["level"]', "LEVELS[1]", "WEIGHTS[2]", "0.7"]
# Y is an array that the code may change.
CHANGES = [
    *("Y += 0.3 * A", "Y *= 0.8", "Y[:] = A", "Y[Y > 0.3] = K", "Y[1:3] -= A[:2]"),
    *("np.minimum(Y, A, out=Y)", "m = A < 0.1; Y[m] += B[m]", "Y[0], Y[3] = Y[3], S"),
    *(
        "if S > 0.1: Y[2] = S",
        "v = Y[::2]; v *= 0.5",
        "c = Y.copy(); c += 1; Y -= c / 9",
    ),
    *("for i in range(2): Y[i] = Y[i + 1] * K", "Y[np.argmax(A + 1e-3 * RAMP)] = 0.2"),
]
EFFECTS = [
    "options.calls += 1; Y += 0.01 * (options.calls % 3)",
    "COUNTS[0] += 1; Y *= np.cos(COUNTS[0])",
    "QUEUE.append(Y.copy()); Y[:] = QUEUE[0]",
    "Y += 0.1 * RNG.randn()",
    "LOG.append(S)",
    "if S > 0.2: LOG.append(1.0)",
    "globals()['GAIN'] = 0.5 + 0.3 * math.sin(len(LOG)); LOG.append(0.0)",
    "set_gain(0.5 + 0.3 * math.sin(len(LOG))); LOG.append(0.0)",
    "options.scale = 0.4 + 0.2 * math.sin(len(LOG)); LOG.append(0.0)",
    "WEIGHTS[2] = 0.3 * math.cos(len(LOG)); LOG.append(0.0)",
    "TABLE['level'] = 0.5 * math.cos(len(LOG)); LOG.append(0.0)",
]
BETWEEN_RUNS = [
    *("GAIN = -GAIN", "options.scale += 0.2", "WEIGHTS *= 0.5", "MATRIX = MATRIX.T"),
    *("TABLE['level'] = 0", "LEVELS.reverse()", "helper = np.cos", "pass"),
]

PRELUDE = """
import math, types
GAIN, LEVELS, TABLE, LOG = 0.6, [0.2, 0.9], {"level": 0.4}, []
RAMP, COUNTS, RNG = np.arange(4), np.zeros(1), np.random.RandomState(0)
WEIGHTS, MATRIX = np.linspace(0.5, -0.4, 4), np.sin(np.arange(16.0)).reshape(4, 4) / 2
QUEUE = collections.deque([np.zeros(4)], maxlen=3)
options = types.SimpleNamespace(scale=0.5, calls=0)

def helper(v):
    return GAIN * v / (1 + abs(v))

def set_gain(value):
    global GAIN
    GAIN = value
"""
TEMPLATES = {
    "source": (
        ("y",),
        """
def NAME(t):
    y = np.sin(60 * t * (1 + RAMP))
    BODY
    return np.tanh(y)
""",
    ),
    "function": (
        ("y", "x"),
        """
def NAME(t, x):
    y = np.sin(x + 40 * t)
    BODY
    return np.tanh(y)
""",
    ),
    "neurons": (
        ("level", "drive"),
        """
class NAME(nengo.Tanh):
    state = {"level": nengo.dists.Uniform(-1, 1)}

    def rates(self, x, gain, bias):
        return np.tanh(self.current(x, gain, bias))

    def step(self, dt, J, output, level):
        drive = np.sin(J)
        BODY
        np.tanh(level, out=level)
        super().step(dt, drive + level, output)
""",
    ),
    "synapse": (
        ("y", "x"),
        """
class NAME(nengo.synapses.Synapse):
    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"memory": np.full(shape_out, 0.1)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        def step(t, x):
            y = state["memory"]
            BODY
            y[...] = np.tanh(0.7 * y + x)
            return y

        return step
""",
    ),
    "rule": (
        ("trace", "pre"),
        """
def NAME(pre, post, weights, trace, delta):
    pre = np.tanh(pre / 300)
    BODY
    trace[...] = np.tanh(trace)
    delta[...] = 1e-7 * np.outer(post, trace) - 0.01 * DECAY
""",
    ),
}


class Rule(nengo.learning_rules.LearningRuleType):
    modifies = "weights"

    def __init__(self, function):
        super().__init__()
        self.function = function


class SimRule(Operator):
    def __init__(self, function, reads, updates):
        super().__init__()
        self.function = function
        self.sets, self.incs, self.reads, self.updates = [], [], reads, updates

    def make_step(self, signals, dt, rng):
        arrays = [signals[signal] for signal in self.all_signals]
        return lambda: self.function(*arrays)


@Builder.register(Rule)
def build_rule(model, kind, rule):
    conn, sig = rule.connection, model.sig
    reads = [sig[conn.pre_obj]["out"], sig[conn.post_obj]["out"], sig[conn]["weights"]]
    model.add_op(
        SimRule(kind.function, reads, [Signal(shape=SIZE), sig[rule]["delta"]])
    )


class RandomCode:
    """``source`` is the code, ``scope`` its globals, and ``net`` uses it all."""

    def __init__(self, seed):
        self.rng = np.random.RandomState(seed)
        self.impurity = self.pick([0, 0, 0.3])
        self.scope = {"np": np, "nengo": nengo, "collections": collections}
        self.scope["__name__"], self.source = "users_script", PRELUDE
        exec(PRELUDE, self.scope)
        with nengo.Network(seed=seed) as self.net:
            previous = nengo.Node(self.define("source"), size_out=SIZE)
            for _ in range(self.rng.randint(2, 5)):
                previous = self.after(previous)
                nengo.Probe(previous)

    def pick(self, options):
        return options[self.rng.randint(len(options))]

    def fill(self, text, names, depth):
        """``text``, with an expression for each letter that stands for one."""
        made = {}

        def expression(letter):
            if letter == "K":
                return self.pick(OUTSIDE)
            if letter == "S":
                return self.fill(self.pick(NUMBERS), names, depth - 1)
            if depth <= 0 or self.rng.rand() < 0.3:
                return self.pick(names)
            return f"({self.fill(self.pick(VECTORS), names, depth - 1)})"

        def replace(match):
            return made.get(match[0]) or made.setdefault(match[0], expression(match[0]))

        return re.sub(r"\b[ABSK]\b", replace, text)

    def define(self, kind):
        names, template = TEMPLATES[kind]
        lines = [self.pick(CHANGES) for _ in range(self.rng.randint(1, 4))]
        if self.rng.rand() < self.impurity:
            lines.insert(self.rng.randint(len(lines)), self.pick(EFFECTS))
        lines = [
            re.sub(r"\bY\b", names[0], self.fill(line, names, 2)) for line in lines
        ]
        indent = re.search("( *)BODY", template)[1]
        name, body = (
            f"{kind}{len(self.source)}",
            textwrap.indent("\n".join(lines), indent),
        )
        text = template.replace(f"{indent}BODY", body).replace("NAME", name)
        text = text.replace("DECAY", self.pick(["weights", "abs(weights)", "1e-4"]))
        self.source += text
        exec(text, self.scope)
        return self.scope[name]

    def population(self, neuron_type):
        ones = np.ones(SIZE)
        return nengo.Ensemble(
            SIZE, 1, neuron_type=neuron_type, gain=ones, bias=0.2 * ones
        )

    def after(self, previous):
        """An object with values of the order of 1, through some new code."""
        kind = self.pick(["function", "neurons", "synapse", "rule"])
        made, synapse = self.define(kind), self.pick([None, 0.003])
        if kind == "function":
            node = nengo.Node(made, size_in=SIZE, size_out=SIZE)
            nengo.Connection(previous, node, synapse=synapse)
            return node
        node = nengo.Node(size_in=SIZE)
        if kind == "synapse":
            nengo.Connection(previous, node, synapse=made())
            return node
        last = first = self.population(made() if kind == "neurons" else nengo.Tanh())
        nengo.Connection(previous, first.neurons, synapse=synapse)
        if kind == "rule":
            last, weights = self.population(nengo.Tanh()), np.eye(SIZE) / 1000
            nengo.Connection(
                first.neurons,
                last.neurons,
                transform=weights,
                learning_rule_type=Rule(made),
            )
        nengo.Connection(last.neurons, node, transform=0.002, synapse=None)
        return node

    def play(self, sim):
        """Run, with changes to the code's globals in between."""
        for n_steps in (17, 1, 1, 20):
            sim.run_steps(n_steps)
            exec(self.pick(BETWEEN_RUNS), self.scope)

    def effects(self):
        """All that shows how often the impure code was called."""
        scope = self.scope
        calls = scope["options"].calls, scope["COUNTS"][0], len(scope["LOG"])
        return *calls, scope["RNG"].rand()
