"""Values that compiled code reads from outside, and that then change."""

import pickle
import threading
from types import SimpleNamespace

import cloudpickle
import nengo
import numpy as np
import pytest
from nengo.exceptions import BuildError, SimulationError

from nengo_dl.tests.oracle import ENGINES, assert_matches
from nengo_dl.tests.plan.traced import test_classes as classes
from nengo_dl.tests.plan.traced.support import in_python, simulator, wave


def in_both(scenario, **options):
    """Play ``scenario(start)`` here and in Nengo, and give our closed simulator."""
    sims = []

    def nengos(net):
        sims.append(nengo.Simulator(net, progress_bar=False, optimize=False))
        return sims[-1]

    def ours(net):
        sims.append(simulator(net, **options))
        return sims[-1]

    for start in (nengos, ours):
        scenario(start)
        sims[-1].close()
    for theirs, probe in zip(*(sim.model.probes for sim in sims), strict=True):
        assert_matches(sims[1].data[probe], sims[0].data[theirs], 1e-9, probe)
    return sims[1]


def through(*functions):
    with nengo.Network(seed=0) as net:
        previous = wave(2)
        for function in functions:
            node = nengo.Node(function, size_in=2, size_out=2)
            nengo.Connection(previous, node, synapse=0.003)
            nengo.Probe(previous := node)
    return net


@pytest.mark.parametrize("engine", ENGINES)
def test_whatever_changes_between_runs_takes_effect(engine):
    def scenario(start):
        scope = {"np": np, "GAIN": 2.0, "act": np.tanh}
        exec("f = lambda t, x: act(GAIN * x)", scope)
        offset, neurons = np.zeros(2), classes.Exponential()
        settings = {"on": False, "levels": [1.0]}
        net = through(
            scope["f"],
            lambda t, x: x + offset if settings["on"] else x * settings["levels"][-1],
        )
        with net:
            classes.populations(neurons)
            nengo.Probe(nengo.Node(lambda t: np.sin(t * scope["GAIN"])))
        changes = [
            lambda: scope.update(GAIN=-1.0, act=np.sin),
            lambda: settings["levels"].append(3.0),
            lambda: settings.update(on=True) or setattr(neurons, "jump", 0.7),
            lambda: offset.fill(0.5),
        ]
        sim = start(net)
        for change in changes[:: 1 if engine == "native" else 2]:
            sim.run_steps(510)
            change()
        sim.run_steps(20)

    assert in_python(in_both(scenario, engine=engine)) == []


def test_code_whose_values_change_at_every_step_goes_back_to_python():
    def scenario(start):
        command, synapse = SimpleNamespace(value=0.0), classes.Depressing()
        with through(lambda t, x: x * command.value) as net:
            nengo.Probe(nengo.Node(lambda t: command.value), synapse=synapse)
        sim = start(net)
        for i in range(30):
            command.value, synapse.use = np.sin(i), i
            sim.step()

    reasons = in_python(in_both(scenario))
    assert len(reasons) == 2 and all("changes every few steps" in r for r in reasons)


def test_what_make_step_read_counts_again_only_after_a_reset():
    def scenario(reset, start):
        synapse = classes.Depressing()
        sim = start(classes.filtered(synapse))
        sim.run_steps(10)
        synapse.tau = 0.002
        if reset:
            sim.reset()
        synapse.tau, synapse.use = 0.5, 3.0
        sim.run_steps(10)

    for reset in (False, True):
        assert in_python(in_both(lambda start, r=reset: scenario(r, start))) == []


@pytest.mark.filterwarnings("ignore:.*no compiled kernel")
def test_a_rule_keeps_its_pending_change_when_its_form_changes():
    def scenario(start):
        calls, now = [], SimpleNamespace(change=classes.paired)
        sim = start(classes.learning(lambda *args: now.change(*args)))

        def logging(*args):
            calls.append(classes.paired(*args))

        for change in (classes.decaying, classes.bounded, classes.paired, logging):
            sim.run_steps(510)
            now.change = change
        sim.run_steps(10)
        assert len(calls) == 10

    in_both(scenario)


def test_state_in_a_closure_is_kept_by_a_new_trace_and_never_lost_in_silence():
    class Scaled(classes.Hidden):
        scale = staticmethod(lambda x: x)

        def make_step(self, *args):
            step = super().make_step(*args)
            return lambda t, x: step(t, self.scale(x))

    def scenario(start):
        sim = start(classes.filtered(synapse := Scaled()))
        sim.run_steps(10)
        synapse.scale = np.tanh
        sim.run_steps(10)

    in_both(scenario)
    with simulator(classes.filtered(synapse := Scaled())) as sim:
        synapse.scale = lambda x: x * np.random.rand()
        with pytest.raises(BuildError, match="trace=False"):
            sim.step()


class Plant:
    def __init__(self):
        self.gain, self.history, self.other = 1.0, np.zeros(2), 0.5

    def observe(self, t, x):
        self.gain, self.history[:] = 1 + x[0], x
        return x


@pytest.mark.parametrize(
    "reader, stays",
    [
        (lambda plant: lambda t, x: plant.gain * x, True),
        (lambda plant: lambda t, x, past=plant.history[::-1]: past + x, True),
        (lambda plant: lambda t, x: plant.other * np.tanh(x), False),
    ],
)
def test_a_reader_of_what_python_changes_stays_in_python(reader, stays):
    def scenario(start):
        plant = Plant()
        with through(plant.observe, reader(plant)) as net:
            nengo.Probe(nengo.Node(lambda t: plant.gain))
        start(net).run_steps(40)

    assert len(in_python(in_both(scenario))) == 2 + stays


@pytest.mark.parametrize("route", ["network", "node"])
def test_python_may_reach_a_value_through_one_of_nengos_objects(route):
    class Gain:
        value = 1.0

        def __call__(self, t, x):
            return self.value * shared["gain"] * x

        def choose(self, value):
            self.value = value

    def scenario(start):
        def by_network(t):
            net.options["gain"] = 1.0 + (0.01 < t < 0.02)
            return 0

        def by_node(t):
            net.nodes[1].output.choose(1.0 + (0.01 < t < 0.02))
            return 0

        with through(Gain()) as net:
            net.options = shared
            writer = nengo.Node(
                by_network if route == "network" else by_node, size_out=1
            )
            nengo.Connection(writer, net.nodes[1][0], synapse=None)
        start(net).run_steps(30)

    shared = {"gain": 1.0}
    assert any("may change" in reason for reason in in_python(in_both(scenario)))


@pytest.mark.parametrize("route", ["switch", "callback"])
def test_an_input_node_may_begin_to_change_what_compiled_code_reads(route):
    def scenario(start):
        gain, callbacks, now = np.ones(2), [], SimpleNamespace(learning=False)

        def writer(t):
            if now.learning:
                gain[:] = 1 + 10 * t
            for callback in callbacks:
                callback(t)
            return 0

        with through(lambda t, x: gain * x) as net:
            nengo.Connection(nengo.Node(writer), net.nodes[1][0], synapse=None)
        sim = start(net)
        sim.run_steps(20)
        if route == "switch":
            now.learning = True
        else:
            callbacks.append(gain.fill)
        sim.run_steps(20)

    assert any("may change" in reason for reason in in_python(in_both(scenario)))


def test_a_change_that_no_analysis_foresaw_is_an_error():
    box, asked, done = [1.0], threading.Semaphore(0), threading.Semaphore(0)

    def change():
        asked.acquire(timeout=60)
        box[0] = 2.0
        done.release()

    def ask(t, x):
        if t == 0.005:
            asked.release()
            done.acquire(timeout=60)
        return x

    with simulator(through(ask, lambda t, x: x * box[0])) as sim:
        threading.Thread(target=change).start()
        with pytest.raises(SimulationError, match="box changed.*trace=False"):
            sim.run_steps(10)


def test_a_copy_and_a_saved_state_go_on_as_the_original(tmp_path):
    with classes.learning(classes.paired, classes.bounded) as net:
        classes.filtered(classes.Hidden(), classes.Depressing())
        classes.populations(classes.Exponential())
    with (
        simulator(net, dtype="float32") as sim,
        simulator(net, dtype="float32") as other,
    ):
        sim.run_steps(20)
        sim.save_params(tmp_path / "state", include_state=True)
        other.load_params(tmp_path / "state", include_state=True)
        with pickle.loads(cloudpickle.dumps(sim)) as copy:
            for each in (sim, other, copy):
                each.run_steps(20)
    for probe, copied in zip(sim.model.probes, copy.model.probes, strict=True):
        np.testing.assert_array_equal(other.data[probe], sim.data[probe][20:])
        np.testing.assert_array_equal(copy.data[copied], sim.data[probe])


def test_a_node_that_reads_the_simulator_sees_it_move():
    def scenario(start):
        sim = None
        sim = start(through(lambda t, x: x * sim.n_steps if sim else x))
        sim.run_steps(30)

    in_both(scenario)
