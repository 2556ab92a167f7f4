import subprocess
import sys
from pathlib import Path

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.tests.runtime.test_freeze import perturb

tf = pytest.importorskip("tensorflow")

FORMATS = ("saved_model", "litert", "onnx")


def recurrent():
    with nengo.Network(seed=0) as net:
        node = nengo.Node(lambda t: [t, t], label='Stim "é"/a-b.c')
        pool = nengo.Ensemble(40, 2)
        nengo.Connection(node, pool, transform=0.5)
        nengo.Connection(nengo.Node([0.2]), pool[0])
        nengo.Connection(pool, pool, synapse=nengo.Alpha(0.01))
        nengo.Probe(pool, synapse=0.01, label="Décodé/x-1")
        nengo.Probe(pool.neurons, label="spikes")
    return net, node


def converted():
    keras.utils.set_random_seed(0)
    image = keras.Input((6, 6, 2), name="image")
    x = keras.layers.Conv2D(3, 3, activation="relu", bias_initializer="ones")(image)
    x = keras.layers.AveragePooling2D(2)(x)
    x = keras.layers.Dense(4)(keras.layers.Flatten()(x))
    converter = nengo_dl.Converter(
        keras.Model(image, x),
        swap_activations={keras.activations.relu: nengo.SpikingRectifiedLinear()},
        scale_firing_rates=200,
        synapse=0.005,
    )
    return converter.net, converter.inputs[image]


def test_exports_stream_to_the_simulators_answers_without_this_package(tmp_path, rng):
    expected = {}
    for make in (recurrent, converted):
        (net, node), stem = make(), tmp_path / make.__name__
        x = rng.uniform(-1, 1, (3, 30, node.size_out)).astype("float32")
        with nengo_dl.Simulator(net, minibatch_size=3) as sim:
            perturb(sim)
            sim.run_steps(30, data={node: x})
            np.savez(stem, **{sim.get_name(node): x})
            for format in FORMATS:
                options = {"batch_size": 3} if format == "litert" else {}
                assert sim.export(f"{stem}.{format}", format, **options).checked
            assert sim.n_steps == 30
            expected[stem] = {sim.get_name(p): sim.data[p] for p in net.all_probes}
    script = Path(__file__).with_name("run_exported.py")
    subprocess.run([sys.executable, script, tmp_path], check=True)
    for stem, probes in expected.items():
        for format in (*FORMATS, "saved_model.whole"):
            with np.load(f"{stem}.{format}.npz") as got:
                assert set(got) == set(probes)
                for name, values in probes.items():
                    scale = np.abs(values).max()
                    assert_allclose(got[name] / scale, values / scale, atol=1e-4)


def many_parts():
    """Every kind of kernel that a portable step can hold."""
    with nengo.Network(seed=1) as net:
        nengo_dl.configure_settings(keep_history=True)
        node = nengo.Node(np.zeros(4))
        for neurons, synapse in (
            (nengo.AdaptiveLIF(), nengo.Triangle(0.004)),
            (nengo.Izhikevich(), None),
            (nengo_dl.SoftLIFRate(), nengo.LinearFilter([1], [1e-4, 0.01, 1])),
            (nengo.RegularSpiking(nengo.Sigmoid()), 0),
            (nengo_dl.SpikingLeakyReLU(), 0.002),
        ):
            pool = nengo.Ensemble(12, 1, neuron_type=neurons)
            nengo.Connection(node[0], pool, synapse=synapse)
            nengo.Probe(pool, synapse=0.005)
        end = nengo.Node(size_in=1)
        learned = nengo.Connection(pool, end, learning_rule_type=nengo.PES(1e-2))
        nengo.Connection(node[1], learned.learning_rule)
        nengo.Probe(end, sample_every=0.003)
        net.config[nengo.Probe(learned, "weights")].keep_history = False
        x = nengo_dl.Layer(keras.layers.GRUCell(3))(node)
        x = nengo_dl.Layer(keras.layers.Dropout(0.5))(x)
        timed = nengo_dl.TensorNode(lambda t, x: x * t, shape_in=(3,))
        nengo.Connection(x, timed)
        nengo.Probe(timed)
    return net


def random_spikes():
    with nengo.Network(seed=2) as net:
        node = nengo.Node([0])
        for wrapper in (nengo.PoissonSpiking, nengo.StochasticSpiking):
            pool = nengo.Ensemble(8, 1, neuron_type=wrapper(nengo.Tanh()))
            nengo.Connection(node, pool)
            nengo.Probe(pool.neurons)
    return net


def no_inputs():
    with nengo.Network(seed=3) as net:
        nengo.Probe(nengo.Ensemble(8, 1), synapse=0.01)
    return net


def no_state():
    with nengo.Network(seed=4) as net:
        pool = nengo.Ensemble(8, 1, neuron_type=nengo.LIFRate())
        nengo.Connection(nengo.Node([0.5]), pool, synapse=None)
        nengo.Probe(pool)
    return net


def cases(*rows):
    """One row of each kind is quick, and the rest are heavy."""
    formats = [(format, {}) for format in (*FORMATS, "stablehlo")]
    formats += [("litert", {"n_steps": None}), ("onnx", {"n_steps": None})]
    formats += [("stablehlo", {"n_steps": 7, "batch_size": 2})]
    for make in (many_parts, random_spikes, no_inputs, no_state):
        for format, options in formats:
            quick = (make, format, *options) in rows
            marks = () if quick else pytest.mark.heavy
            name = "-".join([make.__name__, format, *options])
            yield pytest.param(make, format, options, marks=marks, id=name)


@pytest.mark.parametrize(
    ("make", "format", "options"),
    list(
        cases(
            (many_parts, "onnx"),
            (no_inputs, "saved_model"),
            (no_state, "litert", "n_steps"),
        )
    ),
)
def test_an_export_passes_its_check(tmp_path, make, format, options):
    with nengo_dl.Simulator(make()) as sim:
        sim.run_steps(3)
        result = sim.export(tmp_path / "my modèle", format, **options)
    assert result.error < 1e-3
    assert "stayed 0" not in result.note
    assert list(tmp_path.iterdir()) == [result.path]


def test_a_wrong_export_never_replaces_the_earlier_one(tmp_path, monkeypatch):
    from nengo_dl.deploy.stream import StreamingStep

    path, advance = tmp_path / "model.onnx", StreamingStep.advance
    path.write_text("earlier")

    def forget_the_state(self, packed, given, *args, **kwargs):
        given = given | {"sim_step": given["sim_step"] * 0}
        return advance(self, packed, given, *args, **kwargs)

    monkeypatch.setattr(StreamingStep, "advance", forget_the_state)
    with nengo_dl.Simulator(recurrent()[0]) as sim:
        with pytest.raises(SimulationError, match="differs from the simulator's"):
            sim.export(path, "onnx")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


def test_a_missing_runtime_is_reported_and_a_missing_converter_refused(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    monkeypatch.setitem(sys.modules, "iree", None)
    with nengo_dl.Simulator(no_state()) as sim:
        with pytest.raises(ImportError, match=r'pip install "\.\[onnx\]"'):
            sim.export(tmp_path / "a", "onnx")
        with pytest.warns(UserWarning, match=r"not checked.*\[iree\]"):
            result = sim.export(tmp_path / "b", "stablehlo")
    assert not result.checked
    assert list(tmp_path.iterdir()) == [result.path]
    assert "stablehlo." in result.path.read_text()


def python_node(pool):
    nengo.Connection(
        pool, nengo.Node(lambda t, x: x + np.random.rand(), size_in=1, label='ré"')
    )


def python_function(pool):
    nengo.Connection(nengo.Node([1]), pool, function=np.unique, label='ré"')


def noise(pool):
    pool.noise, pool.label = nengo.processes.WhiteNoise(), 'ré"'


def hidden_python(pool):
    def func(x):
        return tf.reshape(tf.numpy_function(np.square, [x], x.dtype), (-1, 1))

    nengo.Probe(nengo_dl.Layer(func)(pool, label='ré"'))


def unfed(pool):
    nengo.Connection(nengo.Node(np.sin, label='ré"'), pool)


@pytest.mark.parametrize(
    "add", [python_node, python_function, noise, hidden_python, unfed]
)
def test_python_in_a_network_is_refused_by_name(tmp_path, add):
    with no_state() as net:
        add(net.ensembles[0])
    with nengo_dl.Simulator(net) as sim:
        with pytest.raises(SimulationError, match='cannot run Python.*ré"'):
            sim.export(tmp_path / "model", inputs=net.nodes[0])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "error", "text"),
    [
        ("a", {"format": "tflite"}, ValidationError, "litert.*got 'tflite'"),
        ("a.h5", {}, ValidationError, r"\.onnx.*got 'a.h5'.*format="),
        ("a", {"steps": 3}, ValidationError, "steps.*It takes"),
        (
            "a",
            {"format": "litert", "batch_size": None},
            ValidationError,
            "whole number",
        ),
        ("a", {"inputs": "stim"}, ValidationError, r"'stim'.*\('node'\)"),
        ("a", {"sample": np.ones((2, 1))}, ValidationError, "time axis"),
        ("a", {"tolerance": "low"}, ValidationError, "tolerance"),
        ("a", {"train": (1, 2)}, SimulationError, "Call compile"),
        ("absent/a", {}, FileNotFoundError, "absent"),
        ("mine", {}, ValidationError, "'notes', which would be lost"),
        ("mine", {"format": "onnx"}, ValidationError, "is a folder"),
        ("mine/notes", {}, ValidationError, "is a file"),
    ],
)
def test_bad_arguments_leave_the_disk_as_it_was(tmp_path, name, options, error, text):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").touch()
    with nengo_dl.Simulator(no_state()) as sim, pytest.raises(error, match=text):
        sim.export(tmp_path / name, **options)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "notes"]


@pytest.mark.parametrize("labels", [["名 1"], ["a-b", "a_b"], ["self"]])
def test_names_that_tensorflow_cannot_take_are_refused_there_only(tmp_path, labels):
    import onnx

    with nengo.Network() as net:
        for label in labels:
            nengo.Probe(nengo.Node([0], label=label))
    with nengo_dl.Simulator(net) as sim:
        with pytest.raises(ValidationError, match=f"{labels[-1]}.*Give it a label"):
            sim.export(tmp_path / "model")
        model = onnx.load(sim.export(tmp_path / "model", "onnx").path)
        names = [sim.get_name(node) for node in net.nodes]
    found = {value.name: value.doc_string for value in model.graph.input}
    assert found == {**dict(zip(names, labels, strict=True)), "sim_step": ""}


def test_the_ending_of_the_name_chooses_the_format_unless_one_is_given(tmp_path):
    with nengo.Network() as net:
        nengo.Probe(nengo.Node([0]), synapse=0.01)
    with nengo_dl.Simulator(net) as sim:
        assert sim.export(tmp_path / "a.ONNX").format == "onnx"
        assert sim.export(tmp_path / "b.onnx", "saved_model").format == "saved_model"
    assert (tmp_path / "a.ONNX").is_file() and (tmp_path / "b.onnx").is_dir()
