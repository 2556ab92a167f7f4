import json
import pickle
import sys
import warnings
from pathlib import Path

import keras
import nengo
import nengo_loihi
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError

import nengo_dl
from nengo_dl._support.marks import internal_node
from nengo_dl.deploy import loihi
from nengo_dl.tests.deploy import wired
from nengo_dl.tests.deploy.environments import run_in
from nengo_dl.tests.deploy.wired import connect, convolution, in_nengo, layer

RELU = nengo_loihi.LoihiSpikingRectifiedLinear(amplitude=0.01)


def off_chip(net, neurons):
    nengo_loihi.add_params(net)
    net.config[neurons.ensemble].on_chip = False
    return net


def convolutional(**keywords):
    net = wired.convolutional(RELU, 100, **keywords)
    return off_chip(net, net.first)


def exported(net, path, **options):
    with nengo_dl.Simulator(net) as sim, warnings.catch_warnings(action="ignore"):
        sim.export(path, "loihi", **options)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize(
    "make", [convolutional, lambda: wired.decoded(nengo_loihi.LoihiLIF())]
)
def test_the_exported_network_computes_what_the_original_does(make, tmp_path, rng):
    net = make()
    with net:
        nengo_dl.configure_settings(dtype="float64")
    loaded = exported(net, tmp_path / "net.pkl")
    x = np.repeat(rng.uniform(size=(2, net.x.size_out)), 40, axis=0)
    (node,) = loaded.inputs.values()
    actual = in_nengo(loaded, {node: x}, loaded.outputs.values())
    for a, b in zip(actual, in_nengo(net, {net.x: x}, net.all_probes), strict=True):
        assert np.ptp(b, axis=0).any()
        np.testing.assert_allclose(a, b, atol=1e-8)


def test_an_export_without_the_emulator_says_that_it_was_not_checked(tmp_path):
    with nengo_dl.Simulator(convolutional()) as sim:
        with pytest.warns(UserWarning) as caught:
            result = sim.export(tmp_path / "net.pkl", "loihi")
    assert not result.checked
    assert "loihi_weights=True" in str(caught[0].message)
    assert "numpy<2" in str(caught[1].message)


@pytest.mark.filterwarnings("ignore:Loihi will give")
def test_the_emulator_follows_the_simulator_or_the_old_file_stays(emulator, tmp_path):
    path = tmp_path / "net.pkl"
    x = np.random.RandomState(0).uniform(size=(2, 1, 128)).repeat(100, axis=1)
    with nengo_dl.Simulator(convolutional(synapse=0.005)) as sim:
        assert sim.export(path, "loihi", emulator=emulator, sample=x).error < 0.03
    before = path.read_bytes()

    # Rates of over 1,000 Hz are the usual reason why a good network fails on the chip.
    net = wired.convolutional(nengo.SpikingRectifiedLinear(amplitude=1e-3), 1000)
    with nengo_dl.Simulator(off_chip(net, net.first)) as sim:
        with pytest.raises(SimulationError, match="emulator differs.*check_loihi"):
            sim.export(path, "loihi", emulator=emulator, sample=x[:1, :30])
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore:Loihi will give")
def test_decoded_and_learning_networks_run_in_the_emulator(emulator, tmp_path):
    net = wired.decoded(nengo_loihi.LoihiLIF())
    with net:
        learner, error = nengo.Ensemble(100, 1), nengo.Node(size_in=1)
        learned = nengo.Node(size_in=1)
        connect(net.x[0], learner, synapse=0.005)
        rule = nengo.PES(1e-3)
        conn = connect(learner, learned, 0, 0.005, learning_rule_type=rule)
        connect(learned, error)
        connect(net.x[0], error, -1)
        connect(error, conn.learning_rule, synapse=0.005)
        nengo.Probe(learned, synapse=0.02)
    with nengo_dl.Simulator(net) as sim:
        x = np.tile([0.6, 0.7], (1, 400, 1))
        assert (
            sim.export(tmp_path / "n", "loihi", emulator=emulator, sample=x).error
            < 0.25
        )


@pytest.mark.filterwarnings("ignore:Loihi will give")
def test_the_first_layer_and_a_softmax_head_stay_on_the_host(emulator, tmp_path, rng):
    with nengo.Network(seed=0) as net:
        first, second = layer(8, RELU, 100, label="a"), layer(6, RELU, 100, label="b")
        connect(nengo.Node(np.zeros(18)), first, convolution(rng, 2, (3, 6, 1)))
        connect(first, second, rng.uniform(0, 0.5, (6, 8)), 0.005)
        connect(internal_node([0.4], "bias"), second, np.ones((6, 1)), 0.005)
        head = nengo_dl.Layer(keras.layers.Softmax())
        nengo.Probe(head(second, shape_in=(2, 3), synapse=0.1))
    with nengo_dl.Simulator(net) as sim:
        x = rng.uniform(size=(1, 1, 18)).repeat(500, axis=1)
        result = sim.export(tmp_path / "n", "loihi", emulator=emulator, sample=x)
    loaded = pickle.loads(result.path.read_bytes())
    assert [e.label for e in loaded.ensembles if loaded.config[e].on_chip] == ["b"]
    assert result.error < 0.02 and np.allclose(loaded.ensembles[-1].bias, 40)


SCRIPT = Path(loihi.__file__).with_name("emulator_script.py")
PRELUDE = f"""
import json, pickle, runpy, sys, numpy as np
nengo_loihi = runpy.run_path({str(SCRIPT)!r})["import_emulator"]()
"""
LOADS = """
for path in sys.argv[1:]:
    network = pickle.load(open(path, "rb"))
    with nengo_loihi.Simulator(network, target="sim") as sim:
        blocks = {e.label: sim.model.objs[e]["in"] for e in network.ensembles
                  if network.config[e].on_chip}
    print(json.dumps({label: [len(found), *np.max(
        [[used for used, _ in block.utilization().values()] for block in found], axis=0
    ).tolist()] for label, found in blocks.items()}))
"""


def large(rng, last):
    def shape(side, channels):
        return (side, side, channels) if last else (channels, side, side)

    with nengo.Network(seed=0) as net:
        first = layer(26 * 26, RELU, label="host")
        connect(nengo.Node(np.zeros(26 * 26)), first)
        a = convolution(rng, 6, shape(26, 1), channels_last=last)
        b = convolution(rng, 40, shape(24, 6), strides=(3, 3), channels_last=last)
        layers = [layer(n, RELU, 100, label=str(n)) for n in (3456, 2560, 90, 1100)]
        indices = np.unique(rng.randint(90, size=(3000, 2)) * [12, 1], axis=0)
        thin = nengo.Sparse((1100, 90), indices, rng.normal(size=len(indices)))
        transforms = a, b, rng.normal(size=(90, 2560)), thin
        for pre, post, transform in zip(
            [first, *layers], layers, transforms, strict=False
        ):
            connect(pre, post, transform)
        nengo.Probe(layers[-1])
    return off_chip(net, first)


def test_large_layers_get_blocks_whose_load_is_the_builders_own(
    emulator, tmp_path, rng
):
    nets = [large(rng, last) for last in (True, False)]
    paths = [tmp_path / f"{i}.pkl" for i in range(2)]
    predicted = []
    for net, path in zip(nets, paths, strict=True):
        exported(net, path)
        with nengo_dl.Simulator(net) as sim:
            layers = loihi._survey(sim._simulation, None, None, "export").layers
        predicted.append({k.obj.label: [k.cores, *k.load.values()] for k in layers})
    built = map(json.loads, run_in(emulator, PRELUDE + LOADS, *paths).splitlines())
    for ours, theirs in zip(predicted, built, strict=True):
        assert ours == theirs
        assert min(cores for cores, *_ in ours.values()) > 1


WEIGHTS = """
network = pickle.load(open(sys.argv[1], "rb"))
with nengo_loihi.Simulator(network, target="sim") as sim:
    (synapse,) = sim.model.objs[network.ensembles[1]]["in"][0].synapses
print([(w[0] // synapse.synapse_cfg.scale // 2).tolist() for w in synapse.weights])
"""


def test_the_chip_gets_the_integers_that_the_simulator_used(emulator, tmp_path, rng):
    weights = rng.normal(size=(7, 20))
    with nengo.Network() as net:
        nengo_dl.configure_settings(loihi_weights=True)
        first, second = layer(20, RELU), layer(7, RELU, 100)
        connect(nengo.Node(np.zeros(20)), first)
        connect(first, second, weights)
    exported(off_chip(net, first), tmp_path / "net.pkl")
    on_chip = json.loads(run_in(emulator, PRELUDE + WEIGHTS, tmp_path / "net.pkl"))
    assert np.array_equal(on_chip, np.round(weights / abs(weights).max() * 127).T)


@pytest.mark.filterwarnings("ignore:Loihi will give")
@pytest.mark.parametrize("decoded", [False, True])
def test_the_emulator_gives_the_same_in_this_python(emulator, decoded, tmp_path):
    net = wired.decoded(nengo_loihi.LoihiLIF()) if decoded else convolutional()
    path, x = tmp_path / "net.pkl", np.full((1, 200, net.x.size_out), 0.6)
    with nengo_dl.Simulator(net) as sim:
        assert sim.export(path, "loihi", emulator=sys.executable, sample=x).checked
        inputs = {sim.get_name(net.x): x[0]}
    here, there = (loihi.emulate(p, path, inputs) for p in (sys.executable, emulator))
    for ours, theirs in zip(here, there, strict=True):
        assert np.ptp(theirs) > 0
        np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_file_of_the_first_format_still_runs(emulator):
    path = Path(__file__).with_name("format_1.pkl")
    assert pickle.loads(path.read_bytes()).format_version == 1
    (spikes,) = loihi.emulate(emulator, path, {"x": np.full((100, 1), 120.0)})
    # The input fires every 9 steps, and the two neurons need 2 and 3 of its spikes.
    assert np.count_nonzero(spikes, axis=0).tolist() == [5, 3]


def test_labels_stay_text_and_listed_inputs_lose_their_functions(tmp_path):
    label = 'é/"ü" <b>\\'
    with nengo.Network() as net:
        node = nengo.Node(lambda t: t, label=label)
        connect(node, nengo.Ensemble(10, 1, label=label))
    with pytest.raises(ValidationError, match=r"é/.*<lambda>.*inputs=\["):
        exported(net, tmp_path / "net.pkl")
    assert not list(tmp_path.iterdir())
    loaded = exported(net, tmp_path / "ü 'net'.pkl", inputs=[node])
    assert [obj.label for obj in loaded.nodes + loaded.ensembles] == [label, label]
    assert loaded.nodes[0].output == 0


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"inputs": ["nothing"]}, ValidationError, "'nothing'.*input node.*'image'"),
        ({"emulator": "no/python"}, ValidationError, "interpreter, got 'no/python'"),
        ({"sample": np.zeros((1, 5, 128))}, ValidationError, "emulator="),
        ({"tolerance": "low"}, ValidationError, "tolerance.*'low'"),
    ],
)
def test_bad_options_leave_no_file(options, error, message, tmp_path):
    with pytest.raises(error, match=message):
        exported(convolutional(), tmp_path / "net.pkl", **options)
    assert not list(tmp_path.iterdir())


def test_only_the_export_needs_the_extra(tmp_path, monkeypatch):
    with nengo.Network() as net:
        nengo.Ensemble(10, 1)
    monkeypatch.setitem(sys.modules, "nengo_loihi", None)
    with nengo_dl.Simulator(net) as sim:
        assert "error" not in sim.check_loihi().column("level")
        with pytest.raises(ImportError, match=r"install .*\[loihi\]"):
            sim.export(tmp_path / "net.pkl", "loihi")
