import copy
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path
from threading import Event, Thread

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, SimulatorClosed, ValidationError

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference


def learner():
    """A noisy network that learns online, and that pickles."""
    with nengo.Network(seed=3) as net:
        net.source = nengo.Node(nengo.processes.BrownNoise(), label="source")
        net.pre, post = nengo.Ensemble(15, 1), nengo.Node(size_in=1)
        nengo.Connection(net.source, net.pre)
        net.learned = nengo.Connection(
            net.pre, post, learning_rule_type=nengo.PES(1e-3)
        )
        nengo.Connection(post, net.learned.learning_rule)
        net.probe = nengo.Probe(post, synapse=0.01)
    return net


PLAIN_RUN = """
import sys, nengo, nengo_dl
with nengo.Network() as net:
    nengo.Probe(nengo.Ensemble(5, 1))
with nengo_dl.Simulator(net, dtype="float64") as sim:
    sim.step()
    print({"keras", "tensorflow", "jax"} & set(sys.modules))
    import keras
    print(keras.layers.Dense(1).dtype)
print(keras.layers.Dense(1).dtype)
"""


def test_a_plain_simulation_leaves_keras_until_the_program_imports_it():
    command = [sys.executable, "-c", PLAIN_RUN]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout.split() == ["set()", "float64", "float32"], result.stderr


def test_state_and_learning_carry_over_when_the_keras_layer_appears():
    net = learner()
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        sim.run_steps(20)
        assert int(sim.tensor_graph.step_count.numpy()) == 20
        sim.run_steps(20)
        last = sim.predict(n_steps=20, verbose=0)[net.probe][0]
    right = reference(net, 60)[net.probe]
    assert_matches(np.concatenate([sim.data[net.probe], last]), right, 1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_run_that_is_not_stateful_keeps_only_what_was_learned(engine):
    net, x = learner(), np.full((1, 30, 1), 0.5)
    with nengo_dl.Simulator(net, engine=engine) as sim:
        built = sim.data[net.learned].weights
        sim.run_steps(30, data=x, stateful=False)
        assert sim.n_steps == 0
        assert not np.allclose(sim.data[net.learned].weights, built, atol=0)
        first = sim.data[net.probe]
        sim.reset()
        np.testing.assert_array_equal(sim.data[net.learned].weights, built)
        sim.run_steps(30, data=x)
    np.testing.assert_array_equal(sim.data[net.probe], first)


def test_reset_replays_noise_unless_told_not_to():
    net = learner()
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        runs = []
        for options in [{}, {"include_processes": False}, {}]:
            sim.reset(**options)
            sim.run_steps(50)
            runs.append(sim.data[net.probe])
    np.testing.assert_array_equal(runs[0], runs[2])
    assert not np.array_equal(runs[0], runs[1])
    assert not np.array_equal(runs[0][0], runs[0][1])


@pytest.mark.parametrize("engine", ENGINES)
def test_probes_keep_the_samples_that_they_ask_for(engine):
    with nengo.Network() as net:
        nengo_dl.configure_settings(keep_history=True)
        clock = nengo.Node(lambda t: t)
        thinned, last = nengo.Probe(clock, sample_every=0.0037), nengo.Probe(clock)
        net.config[last].keep_history = False
    with nengo_dl.Simulator(net, dtype="float64", engine=engine) as sim:
        assert len(sim.data[thinned]) == 0
        sim.run_steps(3)
        sim.run_steps(2100)
    np.testing.assert_array_equal(sim.data[thinned], reference(net, 2103)[thinned])
    np.testing.assert_array_equal(sim.data[thinned][:, 0], sim.trange(0.0037))
    np.testing.assert_allclose(sim.data[last], [[0.003], [2.103]])
    assert not sim.data[last].flags.writeable


def test_only_a_probe_on_shared_weights_lacks_the_batch():
    with nengo.Network() as net:
        idle, target = nengo.Node(size_in=2), nengo.Node(size_in=3)
        weights = nengo.Connection(idle, target, transform=np.ones((3, 2)))
        probes = nengo.Probe(idle), nengo.Probe(weights, "weights")
    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        sim.run_steps(5)
        predicted = sim.predict(n_steps=5, verbose=0)
    for data in (sim.data, predicted):
        assert [data[probe].shape for probe in probes] == [(4, 5, 2), (1, 5, 3, 2)]


def test_a_recording_that_cannot_fit_is_refused_before_the_run():
    net = learner()
    with nengo_dl.Simulator(net, minibatch_size=1000) as sim:
        with pytest.raises(SimulationError, match=r"GiB.*sample_every.*keep_history"):
            sim.run_steps(2 * 10**9)
        assert sim.n_steps == 0


def test_memory_does_not_grow_with_the_length_of_a_run():
    with nengo.Network() as net:
        nengo.Probe(nengo.Node(np.ones(100)), sample_every=100)
    peaks = []
    with nengo_dl.Simulator(net) as sim:
        sim.step()
        for n_steps in (2_000, 200_000):
            tracemalloc.start()
            sim.run_steps(n_steps)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 50_000


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))]
)
def test_a_copy_goes_on_where_the_original_was(clone):
    net = learner()
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        sim.run_steps(20)
        with clone(sim) as other:
            other.run_steps(20)
    other = clone(other)
    assert (other.closed, other.n_steps) == (True, 40)
    assert_matches(
        other.data[other.model.probes[0]], reference(net, 40)[net.probe], 1e-9
    )


def test_a_simulator_pickled_in_format_1_still_runs():
    with pickle.loads(
        (Path(__file__).parent / "data/simulator_1.pkl").read_bytes()
    ) as sim:
        sim.run_steps(20)
    net = learner()
    assert_matches(sim.data[sim.model.probes[0]], reference(net, 40)[net.probe], 1e-7)


@pytest.mark.parametrize(
    "data, message",
    [
        (np.zeros((5, 1)), r"'source'.*\(batch, steps, 1\), got \(5, 1\).*time axis"),
        (np.zeros((1, 5, 2)), r"'source'.*\(batch, steps, 1\)"),
        (np.zeros((1, 4, 1)), "4 steps, but 5"),
        (np.zeros((2, 5, 1)), "minibatch_size=2"),
        (np.full((1, 5, 1), np.nan), "must be finite"),
        ({"sauce": np.zeros((1, 5, 1))}, "'sauce' is not one of.*'source'"),
        ({"source": [[[1], [1, 2]]]}, "rectangular array"),
        ({"source": np.full((1, 5, 1), "1")}, "real numbers"),
    ],
)
def test_bad_data_is_refused_and_changes_nothing(data, message):
    with nengo_dl.Simulator(learner()) as sim:
        with pytest.raises(ValidationError, match=message):
            sim.run_steps(5, data=data)
        assert sim.n_steps == 0


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.tolist(),
        lambda x: [x],
        lambda x: (x.tolist(),),
        lambda x: {"node": x.astype("uint8")},
        lambda x: {"node": np.asfortranarray(x, ">f8")},
    ],
)
def test_data_may_come_in_any_ordinary_form(form):
    with nengo.Network() as net:
        probe = nengo.Probe(nengo.Node([0, 0]))
    x = np.arange(12).reshape(2, 3, 2)
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        sim.run_steps(3, data=form(x))
    np.testing.assert_array_equal(sim.data[probe], x)


@pytest.mark.parametrize(
    "name, value",
    [
        ("dt", 0),
        ("seed", -1),
        ("minibatch_size", 0),
        ("minibatch_size", 2.5),
        ("unroll_simulation", 0),
        ("engine", "fast"),
        ("device", "/tpu:99"),
        ("network", "net.py"),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(ValidationError, match=f"Simulator.{name}"):
        nengo_dl.Simulator(**{"network": nengo.Network(), name: value})


def test_a_closed_simulator_keeps_its_data_and_refuses_to_run():
    net = learner()
    with nengo_dl.Simulator(net) as sim:
        built = sim.data[net.learned].weights
        sim.run_steps(30)
        learned = sim.data[net.learned].weights
    assert (sim.n_steps, len(sim.trange()), len(sim.data[net.probe])) == (30, 30, 30)
    assert not np.allclose(learned, built)
    np.testing.assert_array_equal(sim.data[net.learned].weights, learned)
    solver = sim.get_nengo_params(net.learned)["solver"]
    np.testing.assert_allclose(solver.values.T, learned)
    for action in (sim.step, sim.reset, sim.predict, sim.__enter__):
        with pytest.raises(SimulatorClosed):
            action()


def test_the_dtype_is_keras_default_inside_the_with_block():
    import keras

    with nengo_dl.Simulator(nengo.Network(), dtype="float64"):
        assert keras.config.floatx() == keras.layers.Dense(1).dtype == "float64"
    assert keras.config.floatx() == keras.layers.Dense(1).dtype == "float32"


def test_gain_and_encoders_follow_the_scaled_encoders():
    with nengo.Network(seed=0) as net:
        ensemble = nengo.Ensemble(6, 2, radius=3)
        nengo.Connection(nengo.Node([0, 0]), ensemble)
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        built = sim.data[ensemble]
        (encoders,) = [
            v for v in sim.tensor_graph.trainable_weights if v.shape == (6, 2)
        ]
        encoders.assign(2 * built.scaled_encoders)
        now = sim.data[ensemble]
    np.testing.assert_allclose(now.gain, 2 * built.gain)
    np.testing.assert_allclose(now.encoders, built.encoders)
    np.testing.assert_allclose(now.intercepts, built.intercepts / 2)


def test_calls_written_for_nengos_simulator_work():
    with nengo.Network() as net:
        probe = nengo.Probe(nengo.Node(nengo.processes.WhiteNoise(), size_out=1))

    def script(simulator):
        with simulator(net, seed=7, progress_bar=False) as sim:
            assert sim.data[probe].shape == (0,)
            sim.run_steps(steps=3)
            sim.run_steps(3, False)
            sim.run(0.003, False)
            sim.data.reset()
            drawn, kept = sim.rng.rand(), sim.data[probe]
            sim.seed = 8
            sim.reset()
            sim.step()
        return [
            *kept[:, 0],
            drawn,
            sim.seed,
            sim.data[probe][0, 0],
            len(sim.step_order),
        ]

    np.testing.assert_allclose(
        script(nengo_dl.Simulator), script(nengo.Simulator), 1e-6
    )


@pytest.mark.parametrize("seconds", [None, "1", np.nan, -1, [1, 2], 1j])
def test_a_bad_length_of_time_is_named(seconds):
    with nengo_dl.Simulator(nengo.Network()) as sim:
        with pytest.raises(ValidationError, match="time_in_seconds"):
            sim.run(seconds)


def test_a_minibatch_too_large_for_memory_is_refused_by_name():
    with pytest.raises(ValidationError, match="minibatch_size"):
        nengo_dl.Simulator(learner(), minibatch_size=10**12)


@pytest.mark.parametrize("device", ["/gpu:0", "/device:GPU:1", "gpu"])
def test_a_script_for_a_gpu_warns_and_runs_where_there_is_none(device, monkeypatch):
    monkeypatch.setattr("nengo_dl.engines.graph.backends.has_gpu", lambda: False)
    with pytest.warns(UserWarning, match="no GPU"):
        sim = nengo_dl.Simulator(net := learner(), device=device, dtype="float64")
    with sim:
        sim.run_steps(10)
    assert_matches(sim.data[net.probe], reference(net, 10)[net.probe], 1e-9)


def test_blocks_that_end_in_any_order_leave_keras_float_type_as_it_was():
    import keras

    def block(dtype, opened, leave):
        with nengo_dl.Simulator(nengo.Network(), dtype=dtype):
            opened.set()
            leave.wait(60)

    blocks = [(dtype, Event(), Event()) for dtype in ("float64", "float32")]
    threads = [Thread(target=block, args=args) for args in blocks]
    for thread, (_, opened, _) in zip(threads, blocks, strict=True):
        thread.start()
        opened.wait(60)
    for thread, (*_, leave) in zip(threads, blocks, strict=True):
        leave.set()
        thread.join()
        assert keras.config.floatx() == "float32"
