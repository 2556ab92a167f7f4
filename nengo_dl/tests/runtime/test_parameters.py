import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl.tests.runtime.test_freeze import every_transform, learner, perturb

DATA = Path(__file__).parents[1] / "storage" / "data"


def channel(neurons=None, synapse=0.005, n=6, probes=1, label="a", seed=3):
    with nengo.Network(seed=seed) as net:
        node = nengo.Node(lambda t: [np.sin(50 * t), 0.3])
        with nengo.Network():
            net.a = nengo.Ensemble(
                n, 2, neuron_type=neurons or nengo.LIFRate(), label=label
            )
        end = nengo.Node(size_in=2)
        net.inward = nengo.Connection(node, net.a, transform=0.7, synapse=synapse)
        net.outward = nengo.Connection(net.a, end, synapse=synapse)
        net.probe = nengo.Probe(end)
        for _ in range(probes - 1):
            nengo.Probe(net.a, synapse=0.01)
    return net


def values(sim, net):
    built = sim.data[net.a]
    weights = [sim.data[conn].weights for conn in (net.inward, net.outward)]
    return np.concatenate(
        [np.ravel(a) for a in (built.scaled_encoders, built.bias, *weights)]
    )


@pytest.fixture
def saved(tmp_path):
    net = channel()
    with nengo_dl.Simulator(net) as sim:
        perturb(sim)
        sim.save_params(tmp_path / "params")
        return tmp_path / "params.npz", values(sim, net)


def rewrite(path, header=None, **arrays):
    with np.load(path) as file:
        contents = {**file, **arrays}
    text = json.dumps({**json.loads(contents["header"].tobytes()), **(header or {})})
    np.savez(path, **{**contents, "header": np.frombuffer(text.encode(), np.uint8)})


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ({}, {"minibatch_size": 3}),
        ({"neurons": nengo.LIF(), "label": "other"}, {}),
        ({"neurons": nengo.RegularSpiking(nengo.Tanh())}, {}),
        ({"synapse": None, "probes": 3}, {}),
        ({"synapse": nengo.Alpha(0.01)}, {"dtype": "float64"}),
    ],
)
def test_a_file_loads_into_a_variant_of_its_network(saved, variant, options):
    net = channel(**variant)
    with nengo_dl.Simulator(net, **options) as sim:
        sim.load_params(saved[0])
        assert_array_equal(values(sim, net), saved[1])


def test_every_kind_of_transform_comes_back_with_the_same_answers(tmp_path):
    results = []
    for first in (True, False):
        net = every_transform()
        with nengo_dl.Simulator(net) as sim:
            if first:
                perturb(sim)
            (sim.save_params if first else sim.load_params)(tmp_path / "p")
            sim.run_steps(10)
        results.append(np.hstack([sim.data[probe] for probe in net.all_probes]))
    assert_array_equal(*results)


def test_the_listing_names_the_arrays_of_a_file_that_needs_no_pickle(saved):
    with nengo_dl.Simulator(channel(label='ré"seau')) as sim:
        table = sim.list_params()
    shapes = dict(zip(table.column("name"), table.column("shape"), strict=True))
    assert shapes == {
        "networks[0].ensembles[0].scaled_encoders": (6, 2),
        "networks[0].ensembles[0].bias": (6,),
        "networks[0].ensembles[0].gain": (6,),
        "connections[0].weights": (),
        "connections[1].weights": (2, 6),
    }
    assert 'ré"seau' in str(table)
    with np.load(saved[0], allow_pickle=False) as file:
        assert {k: v.shape for k, v in file.items() if k != "header"} == shapes


def test_a_version_1_file_still_loads():
    net = channel(nengo.LIF())
    with nengo_dl.Simulator(net) as sim:
        perturb(sim)
        expected = values(sim, net)
        sim.reset()
        sim.load_params(DATA / "params_v1", include_state=True)
        assert sim.n_steps == 5
        assert_allclose(values(sim, net), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("given", "written", "asked"),
    [
        ("my ré seau", "my ré seau.npz", "my ré seau.npz"),
        ("x.npz", "x.npz", "x"),
        ("lr0.01", "lr0.01.npz", "lr0.01"),
        ("x.npz.npz", "x.npz.npz", "x.npz"),
    ],
)
def test_the_suffix_is_added_only_when_missing(tmp_path, given, written, asked):
    with nengo_dl.Simulator(channel()) as sim:
        sim.save_params(str(tmp_path / given))
        assert [path.name for path in tmp_path.iterdir()] == [written]
        sim.load_params(tmp_path / asked)


def test_saved_state_resumes_a_run_at_any_minibatch_size(tmp_path):
    net = channel(nengo.LIF())
    with nengo.Simulator(net, progress_bar=False) as reference:
        reference.run_steps(40)
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        sim.run_steps(15)
        sim.save_params(tmp_path / "p", include_state=True)
    with nengo_dl.Simulator(net, dtype="float64", minibatch_size=2) as sim:
        sim.load_params(tmp_path / "p")
        assert sim.n_steps == 0
        sim.load_params(tmp_path / "p", include_state=True)
        assert sim.n_steps == 15
        sim.run_steps(25)
    assert_allclose(sim.data[net.probe][1], reference.data[net.probe][15:], atol=1e-9)


def test_state_that_does_not_fit_is_refused(tmp_path, saved):
    net = channel()
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        sim.run_steps(2, data=np.arange(8).reshape(2, 2, 2))
        sim.save_params(tmp_path / "p", include_state=True)
    for net, path, error, text in (
        (channel(), saved[0], SimulationError, "has no state"),
        (channel(), tmp_path / "p", ValidationError, "each of 2 minibatch"),
        (channel(nengo.LIF()), tmp_path / "p", SimulationError, "same neuron types"),
    ):
        with nengo_dl.Simulator(net) as sim, pytest.raises(error, match=text):
            sim.load_params(path, include_state=True)


def test_learned_weights_load_whole_or_as_their_first_copy(tmp_path):
    net = learner()
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        sim.run_steps(30, data=np.arange(60).reshape(2, 30, 1))
        learned = sim.data[net.conn].weights
        sim.save_params(tmp_path / "p")
        sim.reset()
        sim.load_params(tmp_path / "p")
        assert_array_equal(sim.data[net.conn].weights, learned)
    with nengo_dl.Simulator(net, minibatch_size=3) as sim:
        with pytest.warns(UserWarning, match="2 learned copies"):
            sim.load_params(tmp_path / "p")
        assert_array_equal(sim.data[net.conn].weights, [learned[0]] * 3)


def test_time_constants_load_whether_or_not_the_network_tunes_them(tmp_path):
    net = channel()
    with net:
        nengo_dl.configure_settings(trainable_tau=True)
    with nengo_dl.Simulator(net) as sim:
        perturb(sim)
        synapse = sim.get_nengo_params(net.inward)["synapse"]
        sim.save_params(tmp_path / "p")
        sim.reset()
        sim.load_params(tmp_path / "p")
        assert sim.get_nengo_params(net.inward)["synapse"].tau == synapse.tau
    assert abs(synapse.tau - 0.005) > 1e-4
    with nengo_dl.Simulator(net := channel()) as sim:
        sim.load_params(tmp_path / "p")
        assert sim.get_nengo_params(net.inward)["synapse"].tau == synapse.tau
    with nengo_dl.Simulator(channel(nengo.RectifiedLinear())) as sim:
        with pytest.warns(UserWarning, match="do not have.*ensembles.0..log_tau"):
            sim.load_params(tmp_path / "p")


def layered(seed):
    with nengo.Network(seed=seed) as net:
        shared = keras.layers.Dense(3)
        x = nengo_dl.Layer(shared)(nengo.Node(np.zeros(3)))
        x = nengo_dl.Layer(keras.layers.BatchNormalization())(x)
        x = nengo_dl.Layer(shared)(x, transform=np.eye(3))
        end = nengo.Node(lambda t, x: x, size_in=1)
        nengo.Connection(x[0], end, synapse=None)
        net.probe = nengo.Probe(x)
        net.config[net.connections[2]].trainable = True
    return net


def test_layers_weights_load_from_our_file_and_from_keras_checkpoints(tmp_path, rng):
    x, net = rng.randn(4, 2, 3), layered(0)
    checkpoints = [
        keras.callbacks.ModelCheckpoint(tmp_path / "a.keras"),
        keras.callbacks.ModelCheckpoint(
            tmp_path / "b.weights.h5", save_weights_only=True
        ),
    ]
    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        sim.compile("adam", loss="mse")
        sim.fit(x, x + 1, epochs=3, verbose=0, callbacks=checkpoints)
        sim.save_params(tmp_path / "c")
        expected = sim.predict(x, verbose=0)[net.probe]
    net = layered(1)
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        sim.save_params(tmp_path / "fresh")
        loads = [(sim.load_params, name) for name in ("a.keras", "b.weights.h5", "c")]
        for load, name in [*loads, (sim.keras_model.load_weights, "b.weights.h5")]:
            sim.load_params(tmp_path / "fresh")
            assert not np.allclose(sim.predict(x, verbose=0)[net.probe], expected)
            load(tmp_path / name)
            assert_allclose(sim.predict(x, verbose=0)[net.probe], expected, atol=1e-6)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-300])


def flip_a_weight(path):
    with np.load(path) as file:
        last = file["connections[1].weights"].tobytes()
    path.write_bytes(path.read_bytes().replace(last, last[::-1]))


def declare_a_terabyte(path):
    header = io.BytesIO()
    description = {"descr": "<f4", "fortran_order": False, "shape": (2, 2**37)}
    np.lib.format.write_array_header_1_0(header, description)
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["connections[1].weights.npy"] = header.getvalue()
    with zipfile.ZipFile(path, "w") as new:
        for name, data in members.items():
            new.writestr(name, data)


def save_other(path, net):
    with nengo_dl.Simulator(net) as sim:
        sim.save_params(path)


OBJECTS = {"connections[1].weights": np.full((2, 6), None)}
NAN = {"connections[1].weights": np.full((2, 6), np.nan)}
INFINITE = {"connections[1].weights": np.full((2, 6), -np.inf)}
HUGE = {"connections[1].weights": np.full((2, 6), 1e300)}


@pytest.mark.parametrize(
    ("spoil", "error", "text"),
    [
        (truncate, ValueError, "cut short"),
        (flip_a_weight, ValueError, "damaged"),
        (lambda p: p.write_text(""), ValueError, "not a parameter file"),
        (lambda p: p.unlink(), FileNotFoundError, "params.npz"),
        (lambda p: np.savez(p, x=[1]), ValueError, "did not write it"),
        (lambda p: rewrite(p, {"version": 3}), ValueError, "version 3.*Upgrade"),
        (lambda p: rewrite(p, {"objects": 1}), ValueError, "damaged 'objects'"),
        (lambda p: rewrite(p, **OBJECTS), ValueError, "got object"),
        (lambda p: rewrite(p, **HUGE), ValueError, "too large for float32"),
        (lambda p: rewrite(p, **NAN), ValueError, r"NaN in connections\[1\]"),
        (lambda p: rewrite(p, **INFINITE), ValueError, "infinity in conn"),
        (lambda p: rewrite(p, {"draws": {"a": 1}}), ValueError, "damaged 'draws'"),
        (declare_a_terabyte, ValueError, r"connections\[1\].*137438953472"),
        (lambda p: save_other(p, channel(n=7)), ValueError, r"'a'.*\(2, 6\).*\(2, 7\)"),
        (lambda p: save_other(p, learner()), SimulationError, "lacks.*no place.*'a'"),
    ],
)
def test_a_bad_file_names_its_fault_and_changes_nothing(saved, spoil, error, text):
    spoil(saved[0])
    net = channel()
    with nengo_dl.Simulator(net) as sim:
        before = values(sim, net)
        with pytest.raises(error, match=text):
            sim.load_params(saved[0])
        assert_array_equal(values(sim, net), before)


@pytest.mark.parametrize("dtype", ["int64", ">f8"])
def test_arrays_that_a_user_replaced_load(saved, dtype):
    weights = np.asfortranarray(np.arange(12).reshape(2, 6).astype(dtype))
    rewrite(saved[0], **{"connections[1].weights": weights})
    net = channel()
    with nengo_dl.Simulator(net) as sim:
        sim.load_params(saved[0])
        assert_array_equal(sim.data[net.outward].weights, weights)


def test_saving_where_there_is_no_folder_names_the_path(tmp_path):
    with nengo_dl.Simulator(channel()) as sim:
        with pytest.raises(FileNotFoundError, match="absent.p.npz"):
            sim.save_params(tmp_path / "absent" / "p")
        with pytest.raises(ValidationError, match="file name"):
            sim.save_params(None)


STALL_WHILE_SAVING = """
import sys, nengo, nengo_dl, numpy as np
write, written = np.lib.format.write_array, []
def stall(stream, *args, **kwargs):
    write(stream, *args, **kwargs)
    written.append(1)
    if len(written) == 2:
        print("keras" in sys.modules, flush=True)
        sys.stdin.read()
with nengo.Network() as net:
    nengo.Connection(nengo.Node([1]), nengo.Ensemble(5000, 1))
np.lib.format.write_array = stall
nengo_dl.Simulator(net, progress_bar=False).save_params(sys.argv[1])
"""


def test_a_kill_during_saving_leaves_the_earlier_file_whole(saved):
    before = saved[0].read_bytes()
    command = [sys.executable, "-c", STALL_WHILE_SAVING, saved[0]]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as child:
        imported_keras = child.stdout.readline()
        child.kill()
    assert imported_keras == "False\n"
    (partial,) = saved[0].parent.glob(".nengo_dl-*/new/params.npz")
    assert partial.stat().st_size > 0
    assert saved[0].read_bytes() == before


def test_a_version_1_file_written_on_numpy_2_0_loads():
    path, net = DATA / "params_v1_numpy_2_0.npz", channel()
    with nengo_dl.Simulator(net) as sim, np.load(path) as file:
        assert "allow_pickle" in file
        sim.load_params(path)
        assert_array_equal(sim.data[net.a].bias, file["networks[0].ensembles[0].bias"])


def test_state_from_another_dt_is_refused_with_advice_that_works(tmp_path):
    with nengo_dl.Simulator(channel()) as sim:
        sim.save_params(tmp_path / "state", include_state=True)
    with nengo_dl.Simulator(channel(), dt=0.002) as sim:
        with pytest.raises(ValueError, match="dt=0.001.*dt=0.002.*include_state=False"):
            sim.load_params(tmp_path / "state", include_state=True)
        sim.load_params(tmp_path / "state", include_state=False)


@pytest.mark.parametrize("name", ["results/", "results/.", "results.npz"])
def test_a_folder_is_not_taken_for_a_file(tmp_path, name):
    (folder := tmp_path / name).mkdir()
    with nengo_dl.Simulator(channel()) as sim:
        with pytest.raises(ValidationError, match="got the folder"):
            sim.save_params(f"{tmp_path}/{name}")
    assert list(tmp_path.rglob("*")) == [folder]


def test_a_save_under_the_name_of_an_older_checkpoint_loads_again(tmp_path):
    net, path = channel(), tmp_path / "model.weights.h5"
    with nengo_dl.Simulator(net) as sim:
        sim.keras_model.save_weights(path)
        os.utime(path, (0, 0))
        perturb(sim)
        sim.save_params(path)
        expected = values(sim, net)
        sim.reset()
        with pytest.warns(UserWarning, match="h5.npz', which is newer"):
            sim.load_params(path)
        assert_array_equal(values(sim, net), expected)


def test_a_legacy_keras_file_is_not_called_damaged(tmp_path):
    with nengo_dl.Simulator(channel()) as sim:
        keras.saving.save_model(sim.keras_model, tmp_path / "model.h5")
        with pytest.raises(ValidationError, match="^path: '.*' is in Keras' legacy"):
            sim.load_params(tmp_path / "model.h5")
