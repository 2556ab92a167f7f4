import json
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError
from numpy.testing import assert_allclose

import nengo_dl

DATA = Path(__file__).with_name("storage") / "data"


def memory():
    with nengo.Network(seed=0) as net:
        net.source = nengo.Node(lambda t: [0, 0], label="source")
        pool, end = nengo.Ensemble(20, 2), nengo.Node(size_in=2)
        nengo.Connection(net.source, pool, synapse=None)
        nengo.Connection(nengo.Node([0.2]), pool[1])
        nengo.Connection(pool, pool, synapse=0.02, transform=0.5)
        learned = nengo.Connection(pool, end, learning_rule_type=nengo.PES(1e-3))
        nengo.Connection(net.source, learned.learning_rule)
        nengo.Probe(end)
    return net


def in_nengo(net, x):
    """What each sequence gives in a simulator of its own."""
    results = []
    for sequence in x:
        net.source.output = nengo.processes.PresentInput(sequence, 0.001)
        with nengo.Simulator(net, progress_bar=False) as sim:
            sim.run_steps(len(sequence))
        results.append(sim.data[net.probes[0]])
    return np.array(results)


def test_every_sequence_gets_nengos_answer_at_any_batch_size(rng):
    net, x = memory(), rng.uniform(-1, 1, (5, 25, 2))
    layer = nengo_dl.NetworkLayer(net, dtype="float64")
    inputs = keras.Input((None, 2), dtype="float64")
    model = keras.Model(inputs, layer(inputs))
    assert model.output_shape == layer.compute_output_shape((None, None, 2))
    expected = in_nengo(net, x)
    assert_allclose(model.predict(x, batch_size=4, verbose=0), expected, atol=1e-9)
    assert_allclose(layer(x[:1]), expected[:1], atol=1e-9)


RELOAD = """
import sys, keras, nengo_dl, numpy as np
model = keras.models.load_model(sys.argv[1] + "/model.keras", safe_mode=True)
x = np.load(sys.argv[1] + "/x.npy")
before = model.predict(x, verbose=0)
model.fit(x, x, shuffle=False, verbose=0)
np.save(sys.argv[1] + "/y.npy", [before, model.predict(x, verbose=0)])
"""


def test_a_trained_model_reloads_in_a_new_process_and_goes_on_training(tmp_path, rng):
    with nengo.Network(seed=1) as net:
        pool = nengo.Ensemble(12, 3, neuron_type=nengo.LIFRate())
        nengo.Connection(nengo.Node(np.zeros(3)), pool, synapse=0.002)
        nengo.Probe(nengo_dl.Layer(keras.layers.Dense(2))(pool))
    layers = [keras.layers.Dense(3), nengo_dl.NetworkLayer(net)]
    model = keras.Sequential([keras.Input((6, 2)), *layers])
    x, built = rng.uniform(-1, 1, (8, 6, 2)), layers[0].get_weights()[0]
    model.compile("adam", "mse")
    losses = model.fit(x, x, epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert (layers[0].get_weights()[0] != built).all()
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "x.npy", x)
    subprocess.run([sys.executable, "-c", RELOAD, tmp_path], check=True)
    before, after = np.load(tmp_path / "y.npy")
    assert_allclose(before, model.predict(x, verbose=0), atol=1e-5)
    model.fit(x, x, shuffle=False, verbose=0)
    assert_allclose(after, model.predict(x, verbose=0), atol=1e-5)
    with nengo_dl.Simulator(net) as sim:
        sim.load_params(tmp_path / "model.keras")
        assert not np.allclose(
            sim.data[pool].bias, sim.model.params[pool].bias, 0, 1e-3
        )


def everything():
    with nengo.Network(seed=2) as net:
        nengo_dl.configure_settings(trainable_tau=True)
        image = nengo.Node(np.zeros(9))
        pools = [
            nengo.Ensemble(9, 1, neuron_type=neurons)
            for neurons in (
                nengo.AdaptiveLIF(),
                nengo.PoissonSpiking(nengo_dl.LeakyReLU()),
            )
        ]
        convolution = nengo.Convolution(1, (3, 3, 1), padding="same")
        sparse = nengo.Sparse((9, 9), [[1, 2], [0, 5]], [0.5, -1])
        nengo.Connection(image, pools[0].neurons, transform=convolution)
        nengo.Connection(image[::-1], pools[1].neurons, transform=sparse)
        nengo.Connection(image[[4]], pools[0], synapse=nengo.Alpha(0.003))
        nengo.Connection(
            *(pool.neurons for pool in pools),
            transform=np.full((9, 9), 1e-5),
            learning_rule_type=nengo.Oja(),
        )
        relu = nengo_dl.Layer(keras.activations.relu)(pools[0])
        nengo.Probe(relu, synapse=nengo.Triangle(0.003))
        nengo.Probe(pools[1], synapse=0.01)
    return net


X = np.sin(np.arange(2 * 12 * 9)).reshape(2, 12, 9)


def test_a_version_1_file_gives_the_answers_of_its_network():
    expected = nengo_dl.NetworkLayer(everything())(X)
    model = keras.models.load_model(DATA / "circuit_v1.keras")
    for got, values in zip(model(X), expected, strict=True):
        assert np.abs(values).max() > 0
        assert_allclose(got, values, atol=1e-4)


def test_a_config_is_json_and_a_newer_one_is_refused():
    config = json.loads(json.dumps(nengo_dl.NetworkLayer(everything()).get_config()))
    again = nengo_dl.NetworkLayer.from_config(config).get_config()
    assert len(again["graph"]["circuit"]["objects"]) == len(
        config["graph"]["circuit"]["objects"]
    )
    config["graph"]["circuit"]["version"] = 3
    with pytest.raises(ValidationError, match="version 3.*Upgrade"):
        nengo_dl.NetworkLayer.from_config(config)


def squash(t, x):
    return np.tanh(x)


def test_python_functions_are_asked_for_again_and_never_stored(tmp_path, rng):
    with nengo.Network(seed=3) as net:
        source, python = nengo.Node(np.zeros(2)), nengo.Node(squash, size_in=2)
        clock = nengo.Node(lambda t: 100 * t)
        table = nengo.Node(nengo.processes.Piecewise({0.002: [1, 2]}))
        for pre, post in ((source, python), (clock, python[0]), (table, python)):
            nengo.Connection(pre, post, synapse=None)
        probe = nengo.Probe(python)
    layer = nengo_dl.NetworkLayer(net, source, [probe], name="brain")
    inputs = keras.Input((None, 2))
    keras.Model(inputs, layer(inputs)[0]).save(tmp_path / "m.keras")
    with zipfile.ZipFile(tmp_path / "m.keras") as file:
        assert b"__lambda__" not in file.read("config.json")
    with pytest.raises((TypeError, ValueError)) as error:
        keras.models.load_model(tmp_path / "m.keras")
    assert "'squash': ..." in str(error.value)
    assert "'brain/nodes[2]': ..." in str(error.value)
    functions = {"squash": squash, "brain/nodes[2]": clock.output}
    model = keras.models.load_model(tmp_path / "m.keras", functions)
    x, steps = rng.randn(3, 4, 2), np.arange(1, 5)[:, None]
    expected = np.tanh(x + steps * [0.1, 0] + (steps >= 2) * [1, 2])
    assert_allclose(model.predict(x, verbose=0), expected, atol=1e-6)


def test_bad_ports_and_shapes_are_named():
    net = memory()
    with pytest.raises(ValidationError, match="Ensemble.*input node.*'source'"):
        nengo_dl.NetworkLayer(net, inputs=net.ensembles[0])
    with pytest.raises(ValidationError, match="network's probes.*another network"):
        nengo_dl.NetworkLayer(net, outputs=memory().probes)
    with pytest.raises(ValidationError, match="input node.*got none"):
        nengo_dl.NetworkLayer(nengo.Network())
    layer = nengo_dl.NetworkLayer(net)
    with pytest.raises(ValidationError, match=r"\(batch, steps, 2\).*time axis"):
        layer(keras.Input((2,)))
    with pytest.raises(ValidationError, match=r"\['source'\], got 2"):
        layer([keras.Input((3, 2))] * 2)
