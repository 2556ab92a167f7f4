import sys
from pathlib import Path

import keras
import nengo
import nir
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.deploy.nir import write
from nengo_dl.tests.deploy import wired
from nengo_dl.tests.deploy.wired import connect, convolution, in_nengo, layer

LIF, IF = nengo_dl.NirLIF(amplitude=0.005), nengo_dl.NirIF(amplitude=0.01)


def export(net, path, **options):
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        return sim.export(path, "nir", **options)


def kinds(path):
    return [type(node).__name__ for node in nir.read(path).nodes.values()]


def awkward_convolutions():
    """Shapes that NIR's square kernels and even padding do not take as they are."""
    rng = np.random.RandomState(0)
    with nengo.Network() as net:
        net.x = nengo.Node(np.zeros(2 * 7 * 6))
        keywords = {"channels_last": False, "padding": "same"}
        a = convolution(rng, 4, (2, 7, 6), kernel_size=(1, 3), groups=2, **keywords)
        b = convolution(
            rng, 2, (4, 7, 6), kernel_size=(2, 3), strides=(2, 2), **keywords
        )
        c = convolution(rng, 1, (2, 4, 3), nengo.ConvolutionTranspose, **keywords)
        previous = net.x
        for conv, bias in (a, 1.5), (b, rng.uniform(size=b.size_out)), (c, 1.2):
            connect(previous, previous := layer(conv.size_out, LIF, 2, bias), conv)
        nengo.Probe(previous)
    return net


@pytest.mark.parametrize(
    "make, convolutions",
    [
        (lambda: wired.convolutional(IF, 100, synapse=0.005), 4),
        (lambda: wired.decoded(nengo_dl.NirLIF()), 0),
        (awkward_convolutions, 1),
    ],
)
def test_the_graph_gives_nengos_result_step_by_step(make, convolutions, tmp_path, rng):
    net, path = make(), tmp_path / "net.nir"
    x = np.repeat(rng.uniform(size=(2, net.x.size_out)), 30, axis=0)
    assert export(net, path, sample=x[None]).error < 1e-9
    assert kinds(path).count("Conv2d") == convolutions

    loaded = nengo_dl.from_nir(path)
    (node,) = loaded.inputs.values()
    images = x.reshape(-1, 8, 8, 2).transpose(0, 3, 1, 2) if x.shape[1] == 128 else x
    probes = [loaded.outputs[name] for name in sorted(loaded.outputs)]
    actual = in_nengo(loaded, {node: images.reshape(x.shape)}, probes)
    for a, b in zip(actual, in_nengo(net, {net.x: x}, net.all_probes), strict=True):
        assert np.ptp(b, axis=0).any()
        np.testing.assert_allclose(a, b, atol=1e-8)


def chain(neuron_type=LIF, synapse=None, label=None, gain=3):
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node(np.zeros(3), label=label)
        net.a = layer(20, neuron_type, gain, np.linspace(0, 2, 20), label=label)
        net.conn = connect(net.x, net.a, np.ones((20, 3)), synapse, label="in")
        nengo.Probe(net.a, label=label)
    return net


@pytest.mark.parametrize(
    "net, named, low, high",
    [
        (chain(nengo.LIF()), "refractory period.*of LIF", 0.1, 0.6),
        (
            chain(nengo.SpikingRectifiedLinear(), gain=200),
            "subtractive reset",
            0.05,
            0.5,
        ),
        (chain(synapse=nengo.Alpha(0.003)), "Connection in.*Alpha", 0.001, 0.1),
    ],
)
def test_what_nir_lacks_is_refused_or_measured(net, named, low, high, tmp_path):
    with pytest.raises(ValidationError, match=f"(?s){named}.*approximate=True"):
        export(net, tmp_path / "net.nir")
    assert not list(tmp_path.iterdir())
    result = export(net, tmp_path / "net.nir", approximate=True)
    assert low < result.error < high and "left out of" in result.note


def test_an_approximation_joins_a_synapse_to_its_neurons(tmp_path):
    result = export(chain(synapse=0.005), tmp_path / "net.nir", approximate=True)
    assert sorted(kinds(result.path)) == [
        "Affine",
        "CubaLIF",
        "Input",
        "Linear",
        "Output",
    ]
    assert 0 < result.error < 0.1


def python_node(net):
    connect(net.x, node := nengo.Node(lambda t, x: x, 3, label="mine"))
    nengo.Probe(node)


@pytest.mark.parametrize(
    "change, named",
    [
        (python_node, "mine.*Python function"),
        (lambda net: setattr(net.a.ensemble, "neuron_type", nengo.Tanh()), "Tanh"),
        (
            lambda net: setattr(net.conn, "function", np.sin),
            "Connection in.*Python function",
        ),
        (
            lambda net: setattr(net.conn, "synapse", nengo.synapses.Triangle(0.01)),
            "Tri",
        ),
        (lambda net: nengo.Probe(net.a, "voltage"), "a probe of 'voltage'"),
        (lambda net: net.probes.clear(), "at least one probe"),
    ],
)
def test_what_has_no_approximation_is_refused_by_name(change, named, tmp_path):
    with chain() as net:
        change(net)
    (path := tmp_path / "net.nir").write_text("earlier")
    with pytest.raises(ValidationError, match=named):
        export(net, path, approximate=True)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_constants_are_part_of_the_graph_and_other_probes_can_be_left_out(tmp_path):
    with chain() as net:
        level, out = nengo.Node([0.3, 0.1]), nengo.Node(size_in=2)
        connect(level, net.a[:2], synapse=0.01)
        connect(level, out)
        connect(layer(2, LIF, bias=3.3), out)
        kept = [net.probes[0], nengo.Probe(out, synapse=0.005)]
        nengo.Probe(net.a, "voltage")
    assert export(net, tmp_path / "net.nir", outputs=kept).error < 1e-9
    assert kinds(tmp_path / "net.nir").count("Input") == 1
    with pytest.raises(ValidationError, match="not an input of the export"):
        export(net, tmp_path / "n", outputs=kept, sample={level: np.ones((1, 5, 2))})


def test_labels_survive_as_text(tmp_path):
    label = 'é/"ü". <b>\\'
    loaded = nengo_dl.from_nir(export(chain(label=label), tmp_path / "é 'a'.nir").path)
    objects = [*loaded.inputs.values(), *loaded.ensembles, *loaded.outputs.values()]
    assert [obj.label for obj in objects] == [label] * 3


def test_a_matrix_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "MAX_WEIGHTS", 59)
    with pytest.raises(
        ValidationError, match=r"Connection in.*dense \(20, 3\).*limit of 59"
    ):
        export(chain(), tmp_path / "net.nir")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nir", None)
    with pytest.raises(ImportError, match=r"install .*\[nir\]"):
        export(chain(), tmp_path / "net.nir")


@pytest.mark.parametrize("name", ["format_1.nir", "format_2_sinabs.nir"])
def test_a_file_of_each_format_still_runs(name):
    net, original = nengo_dl.from_nir(Path(__file__).with_name(name)), chain()
    x = np.full((50, 3), 0.41)
    with nengo_dl.Simulator(net, dt=net.dt) as sim:
        sim.run_steps(50, data={net.inputs["node"]: x[None]})
    actual = sim.data[net.outputs["probe"]]
    (expected,) = in_nengo(original, {original.x: x}, original.probes)
    assert expected.any() and np.allclose(actual, expected)


def test_a_trained_time_constant_reaches_the_file(tmp_path, rng):
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(trainable=False, trainable_tau=True)
        connect(nengo.Node(np.zeros(3)), a := layer(3, nengo_dl.NirLIF(0.02, 0.01)))
        net.config[a.ensemble].trainable, net.config[a].trainable = True, False
        nengo.Probe(a)
    x = rng.uniform(2, 4, (8, 1, 3))
    at_half_the_tau = 0.01 / (0.01 * np.log(x / (x - 1)))
    with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        sim.compile(keras.optimizers.Adam(0.05), loss="mse")
        sim.fit(x, at_half_the_tau, epochs=10, verbose=0)
        graph = nir.read(sim.export(tmp_path / "net.nir").path)
    (lif,) = (node for node in graph.nodes.values() if isinstance(node, nir.LIF))
    assert np.all((0.006 < lif.tau) & (lif.tau < 0.017))


def delayed():
    rng, taus = np.random.RandomState(0), np.linspace(0.005, 0.03, 12)
    with nengo.Network(seed=0) as net:
        net.x, out = nengo.Node(np.zeros(3)), nengo.Node(size_in=4)
        a, b = (layer(12, nengo_dl.NirLIF(taus, 0.005), 3, 1.5) for _ in range(2))
        connect(net.x, a, rng.normal(size=(12, 3)), nengo_dl.Delay(0.004))
        each = nengo_dl.Delay(np.arange(4) * 0.003)
        connect(a, out, rng.normal(size=(4, 12)), each)
        connect(out, b, rng.normal(0, 0.2, (12, 4)))
        weights, delays = nengo.dists.Gaussian(0, 0.2), nengo.dists.Uniform(0, 0.004)
        for pre, synapse in (a, None), (out, 0.003):
            nengo_dl.Projection(
                pre, b, probability=0.5, weights=weights, delays=delays, synapse=synapse
            )
        loop = {"fan_in": 3, "weights": -0.1, "delays": 0.002, "synapse": None}
        net.loop = nengo_dl.Projection(b, b, label="loop", **loop)
        nengo.Probe(b)
        nengo.Probe(out, synapse=each)
    return net


def test_delays_and_time_constants_survive_the_trip_out_and_back(tmp_path, rng):
    net, x = delayed(), np.repeat(rng.uniform(size=(2, 3)), 30, axis=0)
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        sim.signals[sim.model.sig[net.loop]["weights"]] = -0.2
        loaded = nengo_dl.from_nir(sim.export(tmp_path / "net.nir").path)
        sim.run_steps(60, data={net.x: x[None]})
    probes = [loaded.outputs[name] for name in sorted(loaded.outputs)]
    actual = in_nengo(loaded, {loaded.inputs["node"]: x}, probes)
    for values, probe in zip(actual, net.probes, strict=True):
        assert np.count_nonzero(np.ptp(values, axis=0)) >= 4
        np.testing.assert_allclose(values, sim.data[probe], atol=1e-8)


def test_a_plastic_projection_is_refused_by_name(tmp_path):
    net = delayed()
    net.loop.plasticity = nengo_dl.STDP(0.02, 0.02, 1e-3, 1e-3, -1, 1)
    with pytest.raises(ValidationError, match="Projection.*loop.*plasticity"):
        export(net, tmp_path / "net.nir", approximate=True)


class Squaring(nengo.transforms.Transform):
    size_in = size_out = 3


@nengo.builder.Builder.register(Squaring)
def build_squaring(model, transform, x, **_):
    y = nengo.builder.Signal(shape=3)
    model.add_op(nengo.builder.operator.SimPyFunc(y, np.square, None, x))
    return y, None


def test_a_transform_with_an_operator_of_its_own_is_not_left_out(tmp_path):
    with chain() as net:
        connect(net.x, net.a[:3], Squaring(), 0.005, label="mine")
    with pytest.raises(ValidationError, match="Squaring.*mine"):
        export(net, tmp_path / "net.nir", approximate=True)
