"""Each format holds what the simulator has now, and not what its builder drew."""

import pickle
import warnings

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.tests.deploy.c import built
from nengo_dl.tests.deploy.wired import connect, in_nengo

X = np.linspace([-0.5, 0.9], [0.7, 0], 40).astype("float32").astype(float)


def unseeded(neuron_type):
    """Gains, encoders, a probe's decoders, weights and voltages are all drawn."""
    with nengo.Network() as net:
        net.x, net.level = nengo.Node(np.zeros(2), label="x"), nengo.Node([0.1, 0.2])
        pool = nengo.Ensemble(30, 2, neuron_type=neuron_type)
        connect(net.x, pool)
        connect(net.level, pool)
        connect(net.x, pool.neurons, nengo.dists.Gaussian(0, 0.1))
        nengo.Probe(pool, synapse=0.01, label="y")
    return net


def as_c(path):
    return built.run(path, len(X), X)[0]


def as_loihi(path):
    net = pickle.loads(path.read_bytes())
    return in_nengo(net, {net.inputs["x"]: X}, [net.outputs["y"]])[0]


def as_nir(path):
    net = nengo_dl.from_nir(path)
    return in_nengo(net, {net.inputs["x"]: X}, [net.outputs["y"]])[0]


def as_saved_model(path):
    import tensorflow as tf

    run = tf.saved_model.load(str(path)).signatures["serving_default"]
    return run(x=tf.constant(X[None]))["y"][0]


def as_stablehlo(path):
    from nengo_dl.deploy import stablehlo

    state = {"sim_state": np.zeros((1, 62)), "sim_step": np.zeros((), "int32")}
    return stablehlo._load(path)({"x": X[None], **state})["y"][0]


@pytest.mark.parametrize(
    "format, run",
    [
        ("c", as_c),
        ("loihi", as_loihi),
        ("nir", as_nir),
        pytest.param("saved_model", as_saved_model, marks=pytest.mark.heavy),
        pytest.param("stablehlo", as_stablehlo, marks=pytest.mark.heavy),
    ],
)
def test_an_unseeded_network_exports_what_was_put_into_it(format, run, tmp_path):
    neuron_type = nengo_dl.NirLIF() if format == "nir" else nengo.LIF()
    first, second = unseeded(neuron_type), unseeded(neuron_type)
    first.level.output = [0.3, -0.2]
    with nengo_dl.Simulator(first, dtype="float64") as sim:
        sim.save_params(tmp_path / "params")
        sim.run_steps(len(X), data={first.x: X[None]})
    expected, options = sim.data[first.probes[0]], {"inputs": "x"}
    options |= {"n_steps": len(X)} if format == "stablehlo" else {}
    with nengo_dl.Simulator(second, dtype="float64") as sim:
        sim.load_params(tmp_path / "params")
        sim.signals[sim.model.sig[second.level]["out"]] = [0.3, -0.2]
        with warnings.catch_warnings(action="ignore"):
            path = sim.export(tmp_path / "model", format, **options).path
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(run(path), expected, atol=1e-6)


@pytest.mark.parametrize("format, run", [("c", as_c), ("nir", as_nir)])
def test_delays_that_were_learned_are_exported(format, run, tmp_path):
    with nengo.Network(seed=0) as net:
        x, y = nengo.Node(np.zeros(2), label="x"), nengo.Node(size_in=2)
        pairs = {"indices": [[0, 0], [1, 1]], "weights": 1, "synapse": None}
        projection = nengo_dl.Projection(x, y, delays=0.003, max_delay=0.008, **pairs)
        nengo.Probe(y, label="y")
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        (delays,) = (
            p for p in sim._simulation.circuit.parameters if "delay" in p.attribute
        )
        sim._simulation.store.set({delays: delays.built * [0, 2]})
        assert np.allclose(sim.data[projection].delays, [0, 0.006])
        actual = run(sim.export(tmp_path / "model", format).path)
    np.testing.assert_allclose(actual[:, 0], X[:, 0])
    np.testing.assert_allclose(actual[:, 1], [0] * 6 + [*X[:-6, 1]])
