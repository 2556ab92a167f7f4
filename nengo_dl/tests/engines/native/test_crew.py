import threading
import time

import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.engines.native import assembler, compiling, crew, crew_kernels
from nengo_dl.tests.oracle import assert_matches, reference


def assorted(seed, closed):
    """Fused and plain neurons, and matrices that are tall, small or learned."""
    rng = np.random.RandomState(seed)
    types = [nengo.LIF(), nengo.LIFRate(), nengo.AdaptiveLIF()]
    with nengo.Network(seed=seed) as net:
        source = nengo.Node(lambda t: np.sin(50 * t + np.arange(9)))
        for i in range(36):
            d = rng.choice([1, 1, 2, 9])
            ens = nengo.Ensemble(
                rng.choice([16, 24, 21]),
                d,
                neuron_type=types[i // 12],
                n_eval_points=30,
            )
            nengo.Connection(source[:d], ens, synapse=0.002)
            nengo.Probe(ens, synapse=0.005)
        for pre, rows in zip(net.ensembles[::9], (333, 70, 257, 3), strict=True):
            post = nengo.Node(size_in=rows)
            weights = rng.normal(size=(rows, pre.n_neurons))
            nengo.Connection(pre.neurons, post, transform=weights)
            nengo.Connection(source[0], post, transform=rng.rand(rows, 1))
            nengo.Connection(source, post, transform=rng.rand(rows, 9))
            nengo.Probe(post)
        for columns in (3, 3, 21):
            pre, post = nengo.Ensemble(columns, 1), nengo.Ensemble(67, 1)
            weights = 1e-4 * rng.rand(67, columns)
            learned = nengo.Connection(
                pre.neurons,
                post.neurons,
                transform=weights,
                learning_rule_type=nengo.Oja(),
            )
            nengo.Probe(learned, "weights")
        if closed:
            python = nengo.Node(lambda t, x: np.unique(x).tolist(), size_in=1)
            nengo.Connection(net.ensembles[0][0], python)
            nengo.Connection(python, net.ensembles[1][0])
    return net


def run(net, dtype, n_steps=40):
    with nengo_dl.Simulator(net, dtype=dtype, engine="native") as sim:
        sim.run_steps(n_steps - 1)
        sim.step()
    return sim.data


@pytest.fixture
def eager(monkeypatch):
    """Even the smallest work is shared, and with helpers from the first step on."""
    monkeypatch.setattr(assembler, "_THREAD_WORK", 20)
    monkeypatch.setattr(crew.Pace, "together", True, raising=False)
    monkeypatch.setattr(crew.Pace, "__init__", lambda self: None)
    monkeypatch.setattr(crew.Pace, "n_steps", lambda self, most: min(most, 7))
    monkeypatch.setattr(crew.Pace, "note", lambda *args: None)


def wait_for_helpers(before):
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize("dtype, closed", [("float32", False), ("float64", True)])
def test_the_number_of_threads_changes_no_bit(dtype, closed, eager, monkeypatch):
    net, before = assorted(closed + 1, closed), set(threading.enumerate())
    monkeypatch.setenv(crew.LIMIT, "1")
    alone = run(net, dtype)
    if dtype == "float64":
        for probe, right in reference(net, 40).items():
            assert_matches(alone[probe], right, 1e-9, probe)
    for threads in (2, 3, 7):
        monkeypatch.setenv(crew.LIMIT, str(threads))
        shared = run(net, dtype)
        assert all(np.array_equal(shared[p], alone[p]) for p in net.probes)
    wait_for_helpers(before)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_parts_may_run_in_any_order(dtype, monkeypatch):
    """A part that wrote past its end would spoil one that has already run."""
    net, constant = assorted(3, False), assembler.Assembler.constant
    alone, widths = run(net, dtype), []

    def backwards(asm, values, dtype=None):
        if dtype is np.int64 and isinstance(values, list):
            widths.append(len(values))
            values = values[::-1]
        return constant(asm, values, dtype)

    monkeypatch.setattr(assembler.Assembler, "constant", backwards)
    monkeypatch.setattr(assembler, "_THREAD_WORK", 20)
    monkeypatch.setenv(crew.LIMIT, "5")
    shared = run(net, dtype)
    assert widths.count(5) >= 6
    assert all(np.array_equal(shared[p], alone[p]) for p in net.probes)


def test_a_helper_takes_a_part_while_the_leader_is_busy(eager):
    seen, helped = {}, threading.Event()

    def part(i):
        @compiling.ENTRY
        def routine(*_):
            seen[i] = threading.get_ident()
            helped.set() if i else helped.wait(30)
            return 0

        return routine

    routines = [part(0), part(1)]
    codes = [np.array([np.frombuffer(r, np.int64)[0], 2]) for r in routines]
    parts = np.array([[code.ctypes.data, 2] for code in codes])
    share = compiling.compiled(crew_kernels.share, "float32")
    given = {"count": 2, "parts": parts.ctypes.data}
    arguments = np.array([given[name] for name in share.arguments])

    def take(n_steps, boxes):
        context = np.array([0] * compiling.CREW + [boxes])
        compiling.ENTRY(share.address)(arguments.ctypes.data, None, context.ctypes.data)

    crew.Crew(1, "float32").run(take, 1)
    assert seen[0] == threading.get_ident() != seen[1]


def test_helpers_leave_after_a_fault_in_python(eager, monkeypatch):
    monkeypatch.setenv(crew.LIMIT, "2")
    before, during = set(threading.enumerate()), set()

    def faulty(t, x):
        during.update(threading.enumerate())
        time.sleep(0)
        return 1 // (t < 0.0045)

    with nengo.Network(seed=0) as net:
        ens = nengo.networks.EnsembleArray(32, 4)
        nengo.Connection(ens.output[0], nengo.Node(faulty, size_in=1))
    with nengo_dl.Simulator(net) as sim:
        with pytest.raises(ZeroDivisionError):
            sim.run_steps(9)
        assert sim.n_steps == 4 and during - before
        wait_for_helpers(before)


def spend(pace, seconds, alone, together):
    """The time that passes with helpers, and the steps taken, at these step times."""
    passed = helped = steps = 0
    while passed < seconds:
        n = pace.n_steps(1000)
        took = n * (together if pace.together else alone)
        passed, helped, steps = passed + took, helped + took * pace.together, steps + n
        pace.note(n, took)
    return helped / passed, steps / passed


@pytest.mark.parametrize("step", [1e-5, 1e-3, 0.03])
def test_the_pace_follows_the_load_of_the_machine(step):
    pace, seconds = crew.Pace(), max(10, 2000 * step)
    for ratio in (0.5, 20, 0.6, 0.97, 1.5):
        spend(pace, 5 * seconds, step, ratio * step)
        helped, rate = spend(pace, seconds, step, ratio * step)
        assert helped > 0.9 if ratio < 0.9 else helped < 0.06
        assert rate > 0.93 / (min(ratio, 1) * step)


@pytest.mark.parametrize("text", ["0", "two", "1.5"])
def test_a_bad_limit_is_named(text, monkeypatch):
    monkeypatch.setenv(crew.LIMIT, text)
    with pytest.raises(ValidationError, match=crew.LIMIT):
        run(nengo.networks.EnsembleArray(9, 2), "float32")
