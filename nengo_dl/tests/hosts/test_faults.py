"""After a fault, a simulator stands at a whole step and goes on as if unharmed."""

import copy
import os
import signal
import threading

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError

import nengo_dl
from nengo_dl.storage.store import Store
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference


@pytest.fixture(autouse=True)
def _ctrl_c_interrupts():
    """A process that a shell starts in the background ignores the signal otherwise."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


class BrokenError(Exception):
    pass


def faulty(fault, step, closed_loop):
    """A noisy network with a node that calls ``fault`` once, and that node's calls."""
    calls, pending = [], [fault] if fault else []

    def node(t, x=0.0):
        if round(t / 0.001) == step and pending:
            return pending.pop()()
        calls.append(round(t / 0.001))
        return np.sin(20 * t) - 0.5 * x

    with nengo.Network(seed=1) as net:
        noise = nengo.processes.WhiteNoise(nengo.dists.Gaussian(0, 0.01))
        ensemble = nengo.Ensemble(20, 1, noise=noise)
        plant = nengo.Node(node, size_in=int(closed_loop), size_out=1, label="plant")
        nengo.Connection(nengo.Node(nengo.processes.BrownNoise()), ensemble)
        nengo.Connection(plant, ensemble)
        if closed_loop:
            nengo.Connection(ensemble, plant)
        probe = nengo.Probe(ensemble, synapse=0.01)
    return net, probe, calls


def broken():
    raise BrokenError


FAULTS = {
    "exception": (broken, BrokenError, None),
    "ctrl-c": (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt, None),
    "nan": (lambda: np.nan, SimulationError, "plant.*non-finite"),
    "none": (lambda: None, SimulationError, "plant.*non-finite"),
    "shape": (lambda: [1, 2], SimulationError, "plant.*invalid value"),
}


@pytest.mark.parametrize("closed_loop", [False, True])
@pytest.mark.parametrize(
    "engine, fault",
    [*(("native", name) for name in FAULTS), ("graph", "exception")],
)
def test_a_run_goes_on_after_a_fault_in_a_node(engine, fault, closed_loop):
    action, error, message = FAULTS[fault]
    net, probe, calls = faulty(action, 1234, closed_loop)
    with nengo_dl.Simulator(net, dtype="float64", engine=engine) as sim:
        with pytest.raises(error, match=message):
            sim.run_steps(1500)
        assert sim.n_steps == len(sim.trange()) == len(sim.data[probe]) == 1233
        sim.run_steps(1300 - sim.n_steps)

    sound, sound_probe, _ = faulty(None, None, closed_loop)
    assert_matches(sim.data[probe], reference(sound, 1300)[sound_probe], 1e-9)
    assert calls[:1233] == list(range(1, 1234))
    if closed_loop or error is not SimulationError:
        assert calls[1233:] == list(range(1234, 1301))


def test_ctrl_c_outside_any_node_waits_for_the_end_of_a_step(monkeypatch):
    net, probe, calls = faulty(None, None, closed_loop=True)
    advanced = Store.advanced

    def interrupted(store, step):
        signal.raise_signal(signal.SIGINT)
        advanced(store, step)

    with nengo_dl.Simulator(net, dtype="float64") as sim:
        with monkeypatch.context() as patch:
            patch.setattr(Store, "advanced", interrupted)
            with pytest.raises(KeyboardInterrupt):
                sim.run_steps(10)
        assert sim.n_steps == len(sim.data[probe]) == 10
        sim.run_steps(30)
    assert calls == list(range(1, 41))
    assert_matches(sim.data[probe], reference(net, 40)[probe], 1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_nodes_that_share_python_state_are_called_in_nengos_order(engine):
    def robot():
        position = [0.0]

        def move(t, x):
            position[0] += 0.1 * (x[0] - position[0])

        with nengo.Network() as net:
            sensor = nengo.Node(lambda t: position[0], size_out=1)
            motor = nengo.Node(move, size_in=1, size_out=0)
            nengo.Connection(nengo.Node(lambda t: np.sin(50 * t)), motor, synapse=None)
            nengo.Connection(sensor, motor, transform=-0.5, synapse=0.002)
            return net, nengo.Probe(sensor)

    (net, probe), (other, other_probe) = robot(), robot()
    with nengo_dl.Simulator(net, dtype="float64", engine=engine) as sim:
        sim.run_steps(50)
    assert_matches(sim.data[probe], reference(other, 50)[other_probe], 1e-12)


def test_functions_that_share_a_generator_draw_as_in_nengo():
    def drawing():
        rng = np.random.RandomState(0)
        with nengo.Network() as net:
            for _ in range(3):
                nengo.Probe(nengo.Node(lambda t: rng.rand(), size_out=1))
        return net

    with nengo_dl.Simulator(net := drawing(), dtype="float64") as sim:
        sim.run_steps(5)
    for probe, right in zip(net.probes, reference(drawing(), 5).values(), strict=True):
        np.testing.assert_array_equal(sim.data[probe], right)


def test_a_connections_function_sees_the_step_that_an_input_node_is_at():
    def sharing():
        last = [0.0]
        with nengo.Network() as net:
            source = nengo.Node(lambda t: last.append(t) or 1.0)
            target = nengo.Node(size_in=1)
            nengo.Connection(
                source, target, function=lambda x: x * last[-1], synapse=None
            )
            return net, nengo.Probe(target)

    net, probe = sharing()
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        sim.run_steps(40)
    assert_matches(sim.data[probe], sim.trange()[:, None], 1e-12)


def fussy(t, x):
    if x[0] > 50:
        raise BrokenError
    return x


def test_corrected_data_replaces_the_data_that_caused_a_fault():
    with nengo.Network() as net:
        double, check = nengo.Node(lambda t, x: 2 * x, 1), nengo.Node(fussy, 1)
        nengo.Connection(nengo.Node([0]), double, synapse=None)
        nengo.Connection(double, check, synapse=None)
        probe = nengo.Probe(check)
    with nengo_dl.Simulator(net) as sim:
        with pytest.raises(BrokenError):
            sim.run_steps(3, data=[[[1], [2], [99]]])
        sim.run_steps(2, data=[[[3], [4]]])
    assert sim.data[probe].tolist() == [[2], [4], [6], [8]]


def test_a_copy_made_after_a_fault_goes_on_with_the_same_noise():
    net, probe, _ = faulty(broken, 4, closed_loop=True)
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        with pytest.raises(BrokenError):
            sim.run_steps(50)
        with copy.deepcopy(sim) as other:
            other.run_steps(77)
    assert_matches(other.data[other.model.probes[0]], reference(net, 80)[probe], 1e-9)


@pytest.mark.parametrize("step", [1, 2, 17, 40])
def test_large_learned_state_goes_back_to_the_step_before_a_fault(step):
    def learning(fault):
        net, probe, calls = faulty(fault, step, closed_loop=True)
        with net:
            many = nengo.Ensemble(1000, 1, n_eval_points=50)
            nengo.Connection(net.nodes[0], many, synapse=None)
            nengo.Connection(
                many.neurons,
                net.ensembles[0].neurons,
                transform=np.zeros((20, 1000)),
                learning_rule_type=nengo.BCM(1e-9),
            )
        return net, probe, calls

    net, probe, calls = learning(broken)
    with nengo_dl.Simulator(net, dtype="float64", minibatch_size=1) as sim:
        with pytest.raises(BrokenError):
            sim.run_steps(60)
        assert sim._stepper._engine._trail.period > 17
        sim.run_steps(60 - sim.n_steps)
    sound, sound_probe, _ = learning(None)
    assert_matches(sim.data[probe][0], reference(sound, 60)[sound_probe], 1e-9)
    assert calls == list(range(1, 61))


def test_ctrl_c_in_a_loop_of_single_steps_arrives_once_and_at_once():
    net, probe, _ = faulty(None, None, closed_loop=False)
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        sim.step()
        for _ in range(30):
            timer = threading.Timer(0.001, os.kill, (os.getpid(), signal.SIGINT))
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                while True:
                    sim.step()
                    sim.data[probe]
            assert not sim._stepper._interrupts.waiting
            assert sim.n_steps == len(sim.data[probe])
