"""The files named here were written by NengoDL 3.6, with its output beside each."""

import ast
from pathlib import Path

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl.storage import export_old_params
from nengo_dl.storage.old_format import SCRIPT
from nengo_dl.tests.runtime.test_freeze import every_transform, learner, perturb

DATA = Path(__file__).with_name("data")


def chain(*sizes):
    with nengo.Network(seed=0) as net:
        last = nengo.Node(lambda t: np.sin(150 * t))
        for n in sizes:
            pool = nengo.Ensemble(n, 1, neuron_type=nengo.RectifiedLinear())
            nengo.Connection(last, pool, synapse=None)
            last = pool
        output = nengo.Node(size_in=1)
        nengo.Connection(last, output, synapse=None)
        nengo.Probe(output)
    return net


def keras_layers():
    with nengo.Network(seed=0) as net:
        x = nengo.Node(lambda t: np.sin(150 * t * np.arange(1, 5)))
        x = nengo_dl.Layer(keras.layers.Dense(4))(x)
        x = nengo_dl.Layer(nengo.RectifiedLinear(amplitude=0.01))(x)
        nengo.Probe(nengo_dl.Layer(keras.layers.Dense(4))(x))
    return net


def conv_hidden(**options):
    image = keras.Input((5, 5, 1))
    x = keras.layers.Conv2D(3, 2, activation="relu")(image)
    x = keras.layers.Dense(7, activation="relu")(keras.layers.Flatten()(x))
    model = keras.Model(image, keras.layers.Dense(2)(x))
    converter = nengo_dl.Converter(model, **options)
    converter.inputs[image].output = lambda t: np.sin(30 * t * np.arange(1, 26)) ** 2
    return converter.net


def test_a_hidden_layers_old_bias_includes_the_firing_rate_scale(tmp_path):
    with np.load(DATA / "conv_hidden.npz") as file:
        arrays = [a * (20 if a.shape == (7,) else 1) for a in file.values()]
    np.savez(tmp_path / "old", *arrays)
    with nengo_dl.Simulator(net := conv_hidden(scale_firing_rates=20)) as sim:
        with pytest.warns(UserWarning, match="taken to be 20"):
            sim.load_params(tmp_path / "old")
        sim.run_steps(20)
    expected = np.load(DATA / "conv_hidden.expected.npy")
    assert_allclose(sim.data[net.probes[0]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("one_ensemble", lambda: chain(9)),
        ("keras_layers", keras_layers),
        ("conv_hidden", conv_hidden),
    ],
)
def test_an_old_file_with_one_assignment_gives_its_output(name, make):
    net = make()
    with nengo_dl.Simulator(net) as sim:
        sim.load_params(DATA / name)
        sim.run_steps(20)
    expected = np.load(DATA / f"{name}.expected.npy")
    assert_allclose(sim.data[net.probes[0]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("equal_ensembles", (5, 5, 5)), ("one_ensemble", (8,)), ("keras_layers", (9,))],
)
def test_an_old_file_that_leaves_a_doubt_points_to_the_script(name, sizes):
    net = chain(*sizes)
    with nengo_dl.Simulator(net) as sim:
        before = sim.data[net.ensembles[0]].bias
        with pytest.raises(SimulationError, match="export_old_params.py"):
            sim.load_params(DATA / name)
        assert_array_equal(sim.data[net.ensembles[0]].bias, before)


def test_equal_shapes_and_possible_stacks_are_never_guessed(tmp_path):
    def transforms(trainable, *rows):
        with nengo.Network() as net:
            nengo_dl.configure_settings(trainable=trainable)
            for n in rows:
                ends = nengo.Node([1, 2]), nengo.Node(size_in=n)
                nengo.Connection(*ends, transform=np.ones((n, 2)))
        return nengo_dl.Simulator(net)

    np.savez(tmp_path / "two", np.zeros((3, 2)), np.zeros((3, 2)))
    with transforms(True, 3, 3) as sim, pytest.raises(SimulationError, match=" or "):
        sim.load_params(tmp_path / "two")
    np.savez(tmp_path / "one", np.zeros((3, 2)))
    with (
        transforms(False, 3, 1, 2) as sim,
        pytest.raises(SimulationError, match="stack"),
    ):
        sim.load_params(tmp_path / "one")
    with transforms(False, 3, 2) as sim:
        sim.load_params(tmp_path / "one")
        assert not sim.data[sim.model.toplevel.connections[0]].weights.any()


@pytest.mark.parametrize("arrangement", ["chain", "parallel", "synapse"])
def test_layers_are_ordered_by_data_flow_and_only_where_that_is_known(
    tmp_path, arrangement
):
    layers = [keras.layers.BatchNormalization() for _ in range(2)]
    with nengo.Network() as net:
        source = nengo.Node([1, 2])
        late, early = (
            nengo_dl.TensorNode(layer, shape_in=(2,), pass_time=False)
            for layer in layers
        )
        nengo.Connection(source, early, synapse=None)
        pre = source if arrangement == "parallel" else early
        nengo.Connection(pre, late, synapse=0.1 if arrangement == "synapse" else None)
    np.savez(tmp_path / "old", *(np.full(2, i) for i in range(8)))
    with nengo_dl.Simulator(net) as sim:
        if arrangement != "chain":
            with pytest.raises(SimulationError, match="could be"):
                sim.load_params(tmp_path / "old")
            return
        sim.load_params(tmp_path / "old")
    assert [w[0] for w in layers[1].get_weights()] == [0, 1, 4, 5]
    assert [w[0] for w in layers[0].get_weights()] == [2, 3, 6, 7]


@pytest.mark.parametrize("make", [every_transform, learner, keras_layers])
def test_the_script_writes_what_save_params_does(tmp_path, make):
    with nengo_dl.Simulator(make(), minibatch_size=2) as sim:
        perturb(sim)
        sim.save_params(tmp_path / "ours")
        export_old_params.export_params(sim, tmp_path / "script")
    with nengo_dl.Simulator(make(), minibatch_size=2) as sim:
        sim.load_params(tmp_path / "script")
        sim.save_params(tmp_path / "again")
    with (
        np.load(tmp_path / "ours.npz") as ours,
        np.load(tmp_path / "again.npz") as again,
    ):
        assert set(ours) == set(again)
        for name in set(ours) - {"header"}:
            assert_array_equal(again[name], ours[name])


def test_the_script_converts_a_file_and_never_overwrites_one(tmp_path):
    model = tmp_path / "my model.py"
    model.write_text(f"from {__name__} import chain\ndef make(): return chain(9), 0")
    arguments = [model, "make", DATA / "one_ensemble.npz", tmp_path / "new"]
    export_old_params.main(list(map(str, arguments)))
    with pytest.raises(FileExistsError):
        export_old_params.main(list(map(str, arguments)))
    net = chain(9)
    with nengo_dl.Simulator(net) as sim:
        sim.load_params(tmp_path / "new")
        sim.run_steps(20)
    expected = np.load(DATA / "one_ensemble.expected.npy")
    assert_allclose(sim.data[net.probes[0]], expected, atol=1e-5)
    ast.parse(SCRIPT.read_text(), feature_version=(3, 8))


@pytest.mark.parametrize("filters", [(2,), (2, 4)])
def test_a_converted_convolutional_network_loads_from_the_old_layout(
    tmp_path, rng, filters
):
    """This file is made here, in the order that the old Converter was seen to write."""
    layers = [keras.layers.Conv2D(n, 3, activation="relu") for n in filters]
    x = image = keras.Input((6, 6, 1))
    for layer in (*layers, keras.layers.Flatten(), dense := keras.layers.Dense(3)):
        x = layer(x)
    model = keras.Model(image, x)
    converter = nengo_dl.Converter(model)
    model.set_weights([rng.uniform(-1, 1, w.shape) for w in model.get_weights()])
    kernels, biases = zip(*(layer.get_weights() for layer in layers[::-1]), strict=True)
    ones = np.ones(sum(np.prod(layer.output.shape[1:]) for layer in layers))
    weights, bias = dense.get_weights()
    columns = [b[:, None] for b in (bias, *biases)]
    np.savez(tmp_path / "old", weights.T, *kernels, *columns, ones)
    images = rng.uniform(-1, 1, (1, 6, 6, 1))
    with nengo_dl.Simulator(converter.net) as sim:
        sim.load_params(tmp_path / "old")
        sim.step(data={converter.inputs[image]: images.reshape(1, 1, -1)})
    assert_allclose(sim.data[converter.outputs[x]], model(images), atol=1e-5)
