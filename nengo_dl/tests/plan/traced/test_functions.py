"""Functions of nodes and connections, in many habits."""

import collections
import dataclasses
import enum
import functools
import logging
import math
import pickle
import random
import time
from types import SimpleNamespace

import nengo
import numpy as np
import pytest
import scipy.signal
import scipy.special
from nengo.exceptions import SimulationError
from nengo.utils.numpy import rms

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference
from nengo_dl.tests.plan.traced.support import (
    assert_compiled_as_in_nengo,
    in_python,
    simulator,
    wave,
)

MATRIX = np.arange(12.0).reshape(3, 4) / 7 - 0.6
TABLE = np.cos(np.arange(80.0)).reshape(40, 2)
GAINS = {"p": 2.0, "d": [0.5, -1.0]}
CUBIC = np.poly1d([1, 0, -2, 0.5])
LEVELS = [0.2, -0.7, 1.0]
Point = collections.namedtuple("Point", "x y")
TARGET, OPTIONS = Point(0.3, -0.2), SimpleNamespace(limit=0.4, debug=False)


class Mode(enum.Enum):
    SOFT, HARD = 1, 2


@dataclasses.dataclass
class Arm:
    length: float = 0.7
    mode: Mode = Mode.SOFT
    GRAVITY = 9.8

    @property
    def reach(self):
        return 2 * self.length

    @staticmethod
    def wrap(angle):
        return (angle + np.pi) % (2 * np.pi) - np.pi

    @classmethod
    def weight(cls, mass):
        return cls.GRAVITY * mass

    def tip(self, t, q):
        angles = np.cumsum(q[:2])
        return self.length * np.array([np.cos(angles).sum(), np.sin(angles).sum()])

    def __call__(self, t, x):
        y = self.wrap(self.reach * 9 * x[0]) + self.weight(x[1])
        return np.tanh(y) if self.mode is Mode.SOFT else np.sign(y)


def lorenz(t, x, sigma=10, *, rho=28):
    dx = np.zeros(3)
    dx[0] = sigma * (x[1] - x[0])
    dx[1] = x[0] * (rho - x[2]) - x[1]
    dx[2] = x[0] * x[1] - 8 / 3 * x[2]
    return x[:3] + 0.01 * dx


def runge_kutta(t, x):
    def slope(y):
        return np.array([y[1], (1 - y[0] ** 2) * y[1] - y[0]])

    y, h = x[:2], 0.1
    k1 = slope(y)
    k2 = slope(y + h / 2 * k1)
    k3 = slope(y + h / 2 * k2)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))


def branches(t, x):
    if OPTIONS.debug:
        print(x)
    if t < 0.02 and x[0] > 0:
        return 1
    elif abs(x[1]) > OPTIONS.limit or not x[2] > 0:
        return -x[1]
    return max(x[0], x[3], 0.1)


def in_place(t, x):
    view = x[1:3]
    view *= 2
    x[x < -0.5] = -0.5
    x[[0, 3]] += x[::-1][:2]
    np.negative(x, out=x, where=x > 1)
    return x


def winner(t, x):
    y = np.zeros_like(x)
    y[np.argmax(x)] = 1
    return y


def two_winners(t, x):
    y, best = np.zeros(4), np.argsort(x)[-2:]
    y[best] = x[best]
    return y


def loops(t, x):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, reversed(x), strict=True)):
        total += i * a * b if a > b else -a
    return [total, sum(v**2 for v in x), len(x), min(x)]


def normalised(t, x):
    from numpy.linalg import norm

    with np.errstate(divide="ignore"):
        size = norm(x)
    return x / size if size > 1.2 else x


def typed(t, x):
    scale = 2 if isinstance(x, np.ndarray) and np.isscalar(t) else 3
    y = np.asarray(x, dtype=float).reshape(2, 2).T @ np.ones(2, dtype=np.float64)
    return scale * y + float(x[0]) + int(3 * x[1]) + (x > 0).astype(int)[:2]


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **options):
        return 2 * function(*args, **options)

    return wrapper


SLOWER = functools.partial(lorenz, sigma=3)
PURE = [
    *(lorenz, runge_kutta, branches, in_place, winner, loops, normalised, typed),
    *(Arm(), Arm().tip, doubled(lorenz), lambda t, x: SLOWER(t, x)),
    lambda t, x: x,
    lambda t, x: {0: x[0], 1: -1.0}[int(t * 100) % 2] + LEVELS[np.argmin(x[:3])],
    lambda t, x: (
        MATRIX[np.argmax(x[:3]), np.argmin(x)] + max(range(3), key=lambda i: x[i])
    ),
    lambda t, x: np.linalg.solve(
        np.tanh(np.outer(x[:3], x[1:])) + 4 * np.eye(3), x[:3]
    ),
    lambda t, x: np.cumprod(x) + math.prod(x) + math.hypot(*x) + CUBIC(x),
    lambda t, x: x * scipy.signal.square(200 * t) + scipy.special.logsumexp(x) + rms(x),
    two_winners,
    lambda t, x: Arm(x[0]).tip(t, x),
    lambda t, x: (x[0] * x[1], 1.0, t),
    lambda t, x: MATRIX @ x + MATRIX.dot(x**2) - np.dot(x[:3], MATRIX)[1:],
    lambda t, x: np.outer(x[:2], x[2:]).flatten(),
    lambda t, x: np.concatenate([x[2:], np.hstack((x[0], -x[1])), [t]]),
    lambda t, x: np.exp(x) / np.exp(x).sum() + scipy.special.softmax(x),
    lambda t, x: 1 / (1 + np.exp(-400 * x)) + np.log(1 + np.exp(x)),
    lambda t, x: np.where(x > 0, np.sqrt(np.abs(x)), np.expm1(x)) + x.clip(-0.3, 0.5),
    lambda t, x: (x - x.mean()) / (x.std() + 1e-9) + x.max() - np.ptp(x),
    lambda t, x: math.atan2(x[0], x[1]) + math.exp(-t) * math.hypot(x[2], x[3]),
    lambda t, x: np.round(3 * x) + x // 0.3 + np.floor(x) + np.sign(x) * x % 0.4,
    lambda t, x: np.interp(x, [-1, 0, 0.5], [2, 0, 1]) + np.polyval([1, 0, -2], x),
    lambda t, x: np.roll(x, 1) - np.diff(x, prepend=0) + np.convolve(x, [1, 2], "same"),
    lambda t, x: np.cross(x[:3], x[1:]) + np.einsum("ij,j->i", MATRIX, x),
    lambda t, x: np.linalg.solve([[2, x[0]], [x[1], 3]], x[2:]),
    lambda t, x: np.sum(x[x > 0]) + np.count_nonzero(x < 0) + np.all(x > -0.9),
    lambda t, x: np.select([x < -0.5, x < 0.5], [-x, x**2], 1.0),
    lambda t, x: np.piecewise(x, [x < 0], [lambda v: -v, 0.5]),
    lambda t, x: GAINS["p"] * (TARGET.x - x[:2]) + np.multiply(GAINS["d"], x[2:]),
    lambda t, x: x * np.sin(2 * np.pi * 40 * t) if t % 0.02 < 0.01 else x * 0,
    lambda t, x: x[:2] * TABLE[int(t * 1000) % 40] + LEVELS[int(t / 0.007) % 3],
    lambda t, x: x * np.log(t - 0.02) if t > 0.03 else x,
    lambda t, x: np.eye(4)[np.argmin(x)] + np.sort(x) + np.median(x),
    lambda t, x: np.fft.irfft(np.fft.rfft(x) * np.fft.rfft(x[::-1]), n=4),
    lambda t, x: np.r_[x[0], x[2:], 1] + np.linspace(0, x[1], 4),
    lambda t, x: np.arcsinh(x) + np.cosh(x) + 2**x + np.log10(2 + x) + np.cbrt(x),
    lambda t, x: [1, -1, 0.5][int(x[0] > 0) + int(x[1] > 0)],
]
OF_TIME = [
    lambda t: np.sin(2 * np.pi * t * np.arange(1, 4)),
    lambda t: [math.cos(30 * t), t**2, 1],
    lambda t: 1 if 0.01 < t <= 0.03 else -1,
    lambda t: LEVELS[int(t // 0.011) % len(LEVELS)],
    lambda t: TABLE[min(round(t / 0.001), 39)],
    lambda t: scipy.special.j0(100 * t) * (int(t * 1000) & 2),
    lambda t: np.interp(t, np.linspace(0, 0.05, 80), TABLE.ravel()),
]


def network(functions, size_in=4):
    with nengo.Network() as net:
        source = wave(4)
        for i, function in enumerate(functions):
            node = nengo.Node(function, size_in=size_in)
            if size_in:
                nengo.Connection(source, node, synapse=None)
            nengo.Probe(node, label=f"function {i}")
    return net


@pytest.mark.parametrize("function", PURE)
def test_a_pure_function_is_compiled(function):
    assert_compiled_as_in_nengo(network([function]))


@pytest.mark.parametrize("engine", ENGINES)
def test_functions_run_together_on_a_batch(engine):
    net = network(PURE if engine == "native" else PURE[::2])
    with simulator(net, engine=engine, minibatch_size=2) as sim:
        sim.run_steps(40)
    for probe, right in reference(net, 40).items():
        assert_matches(sim.data[probe][1], right, 1e-9, probe)


def test_functions_of_time_are_not_called_in_a_long_run():
    net = network(OF_TIME, size_in=0)
    sim = assert_compiled_as_in_nengo(net)
    ahead = sim._simulation.plan.tracing.ahead
    assert len(ahead) == len(OF_TIME) + 1
    assert all(many(1, 100) is not None for many in ahead.values())


def test_a_wave_keeps_its_phase_late_in_a_float32_run():
    net = network([lambda t, x: np.sin(2 * np.pi * 250.25 * t) + 0 * x[0]])
    with simulator(net, dtype="float32") as sim:
        sim._simulation.store.step = 10**7
        sim.run_steps(20)
    t = (10**7 + np.arange(1, 21)) * 0.001
    assert_matches(sim.data[net.probes[0]][:, 0], np.sin(2 * np.pi * 250.25 * t), 1e-6)


@pytest.mark.parametrize(
    "function, compiled",
    [
        (lambda t, x: np.exp(200 * x) / (1 + np.exp(200 * x)), True),
        (lambda t, x: np.exp(200 * x) / np.exp(200 * x).sum(), True),
        (lambda t, x: np.log(np.cosh(200 * x)), False),
    ],
)
def test_what_would_overflow_float32_on_the_way_is_still_right(function, compiled):
    net = network([function])
    with simulator(net, dtype="float32") as sim:
        assert (in_python(sim) == []) == compiled, in_python(sim)
        sim.run_steps(40)
    assert_matches(sim.data[net.probes[0]], reference(net, 40)[net.probes[0]], 1e-4)


def test_direct_ensembles_and_connections_from_nodes_are_compiled():
    with nengo.Network() as net:
        source, out = wave(2), nengo.Node(size_in=1)
        direct = nengo.Ensemble(1, 2, neuron_type=nengo.Direct())
        nengo.Connection(source, direct, function=np.tanh)
        nengo.Connection(direct, direct, function=lambda x: [x[1], -x[0] * x[1]])
        nengo.Connection(direct, out, function=np.prod)
        nengo.Probe(out)
    assert_compiled_as_in_nengo(net)


def test_an_array_that_came_through_pickle_is_compiled_in():
    weights = pickle.loads(pickle.dumps(np.array([0.7]), protocol=5))
    assert_compiled_as_in_nengo(network([lambda t, x: np.tanh(weights * x)]))


def test_functions_that_differ_in_their_numbers_run_as_one_group():
    net = network([lambda t, x, k=k: np.tanh(k * x) for k in (2, 3, 4.5)])
    groups = assert_compiled_as_in_nengo(net)._simulation.plan.groups
    assert [len(group.members) for group in groups] == [3]


CALLS, COUNTS, QUEUE = [], np.zeros(1), collections.deque([0.0], maxlen=3)
TOTAL, SHARED = 0, np.frombuffer(BUFFER := bytearray(8))


def counts_in_a_global(t, x):
    global TOTAL
    TOTAL += 1
    return x


def counts_in_an_array(t, x):
    COUNTS[0] += 1
    return x


def counts_in_an_attribute(t, x):
    OPTIONS.calls = getattr(OPTIONS, "calls", 0) + 1
    return x


def counts_in_a_default(t, x, seen=[]):  # noqa: B006
    seen += [t]
    return x


def _counter():
    count = 0

    def counts_in_a_cell(t, x):
        nonlocal count
        count += 1
        return x

    return counts_in_a_cell


def marks_a_class(t, x, arm=Arm()):  # noqa: B008
    arm.__class__.last = 1
    return x


def logs_rarely(t, x):
    if x[0] > 100:
        CALLS.append(t)
    return x


def forgives(t, x):
    try:
        return math.sqrt(x[0])
    except ValueError:
        return 0.0


def insists(t, x):
    if x[0] > 100:
        raise ValueError("too much")
    return x


def searches(t, x):
    while x[0] > 0.1:
        x = x / 2
    return x


IMPURE = [
    (counts_in_a_global, 2, "changes TOTAL"),
    (counts_in_an_array, 1, "changes COUNTS"),
    (counts_in_an_attribute, 1, "changes OPTIONS.calls"),
    (counts_in_a_default, 1, "changes a default argument"),
    (_counter(), 2, "changes count"),
    (marks_a_class, 1, "changes Arm.last"),
    (lambda t, x: x + SHARED, 0, "memory belongs to something else"),
    (lambda t, x: x.astype(np.float32) * 3, 0, "rounds to float32"),
    (lambda t, x: x if (0.011 < t < 0.013) is True else -x, 0, "is True"),
    (logs_rarely, 2, "changes CALLS"),
    (forgives, 3, "handles an exception"),
    (insists, 2, "can raise ValueError"),
    (searches, 1, "more than 64 ways"),
    (lambda t, x: QUEUE.append(x[0]) or QUEUE[0], 0, "QUEUE.append"),
    (lambda t, x: np.add(COUNTS, 1, out=COUNTS) * 0, 0, "changes COUNTS"),
    (lambda t, x: x + 0 * np.random.rand(), 0, "np.random.rand"),
    (lambda t, x: x + 0 * random.random(), 0, "random.random"),
    (lambda t, x: x + 0 * time.time(), 0, "time.time"),
    (lambda t, x: print(end="") or x, 0, "calls print"),
    (lambda t, x: logging.debug("step") or x, 0, "logging.debug"),
    (lambda t, x: (int(x[0] * 1e4) * 1103515245 + 12345) % 97, 0, "whole numbers"),
]


@pytest.mark.parametrize("function, offset, reason", IMPURE)
def test_any_other_function_stays_in_python_and_is_not_tried(function, offset, reason):
    def marks():
        return TOTAL, COUNTS[0], len(CALLS), list(QUEUE), dict(vars(OPTIONS))

    net = network([function])
    before = marks()
    with simulator(net, seed=1) as sim:
        assert marks() == before
        (why,) = in_python(sim)
        line = function.__code__.co_firstlineno + offset
        assert why.startswith(f"{__file__}:{line} ") and reason in why
        sim.run_steps(20)
    if "QUEUE" not in reason:
        probe = net.probes[0]
        assert_matches(sim.data[probe], reference(net, 20)[probe], 1e-12)


@pytest.mark.parametrize(
    "function",
    [
        lambda t, x: np.sqrt(x[0]),
        lambda t, x: math.log(x[0]),
        lambda t, x: 1 if x[0] > 0 else None,
    ],
)
def test_a_result_that_is_not_finite_is_an_error_that_names_the_node(function):
    with nengo.Network() as net:
        node = nengo.Node(function, size_in=1, size_out=1, label="culprit")
        nengo.Connection(wave(1), node, synapse=None)
    with simulator(net) as sim:
        assert in_python(sim) == []
        with pytest.raises(SimulationError, match=r"t=0\.041.*culprit"):
            sim.run_steps(100)


def test_tracing_can_be_turned_off_for_a_network_or_an_object():
    with nengo.Network() as net:
        nengo_dl.configure_settings(trace=True)
        first, second = (nengo.Node(lorenz, size_in=3) for _ in range(2))
        conn = nengo.Connection(first, second, function=np.tanh)
        net.config[first].trace = net.config[conn].trace = False
        with nengo.Network():
            nengo_dl.configure_settings(trace=False)
            nengo.Node(runge_kutta, size_in=2)
    with simulator(net) as sim:
        tracing = sim._simulation.plan.tracing
        assert [op.output for op in tracing.codes] == [sim.model.sig[second]["out"]]
        assert in_python(sim) == ["tracing is turned off for it"] * 3
