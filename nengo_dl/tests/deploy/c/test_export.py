import os
import re
import subprocess

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.deploy.c import eight_bits
from nengo_dl.tests.deploy import wired
from nengo_dl.tests.deploy.c import built
from nengo_dl.tests.deploy.wired import connect, in_nengo, layer


def export(net, path, dtype="float32", **options):
    with nengo_dl.Simulator(net, dtype=dtype) as sim:
        return sim.export(path, **options)


def small(label=None):
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node(np.zeros(2), label=label)
        net.pool = nengo.Ensemble(300, 2, label="pool")
        connect(net.x, net.pool)
        connect(nengo.Node([0.1, 0], label=label and f"{label}!"), net.pool)
        nengo.Probe(net.pool, synapse=0.01, label=label)
    return net


def assert_as_in_nengo(net, path, x, tolerance=1e-6):
    expected = in_nengo(net, {net.x: x}, net.all_probes)
    for a, b in zip(built.run(path, len(x), x), expected, strict=True):
        assert np.ptp(b) > 0
        assert_allclose(a, b.reshape(a.shape), atol=tolerance * np.abs(b).max())


def sparse_and_delayed():
    rng = np.random.RandomState(0)
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node(np.zeros(5))
        a, b = (layer(n, nengo.LIF(), 2, 1.5) for n in (30, 40))
        connect(net.x, a[10:], rng.normal(size=(20, 5)))
        for source, scale in (a, 1e-3), (net.x, 1):
            places = np.argwhere(rng.rand(35, source.size_out) < 0.7)
            thin = nengo.Sparse(
                (35, source.size_out), places, rng.normal(0, scale, len(places))
            )
            connect(source, b[3:38], thin)
        for steps in 3, 12, 12, 40:
            delay = nengo.LinearFilter([1], [1] + [0] * steps, analog=False)
            connect(b[2:6], out := nengo.Node(size_in=4), synapse=delay)
            nengo.Probe(out)
    return net


@pytest.mark.parametrize(
    "make",
    [
        sparse_and_delayed,
        lambda: wired.convolutional(nengo.SpikingRectifiedLinear(0.01), 100, 0.005),
        lambda: wired.decoded(nengo_dl.NirLIF()),
    ],
)
def test_whole_networks_give_nengos_answer(make, tmp_path, rng):
    net = make()
    result = export(net, tmp_path / "model.c", "float64")
    assert result.format == "c" and result.error < 1e-5
    x = rng.rand(2, net.x.size_out).astype("float32").repeat(40, axis=0)
    assert_as_in_nengo(net, result.path, x)


@pytest.mark.parametrize(
    "make",
    [
        sparse_and_delayed,
        lambda: wired.convolutional(nengo.LIFRate(0.02, 0.002, 0.01), 2),
    ],
)
def test_eight_bit_weights_are_smaller_and_their_cost_is_measured(make, tmp_path, rng):
    net = make()
    x = rng.rand(1, net.x.size_out).astype("float32").repeat(80, axis=0)
    full = export(net, tmp_path / "full.c", "float64")
    result = export(
        net, tmp_path / "model.c", "float64", weights="int8", sample={net.x: x[None]}
    )
    pairs = zip(
        built.run(result.path, 80, x),
        in_nengo(net, {net.x: x}, net.all_probes),
        strict=True,
    )
    sums = [(a.cumsum(axis=0), b.cumsum(axis=0)) for a, b in pairs]
    cost = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in sums)
    assert 0 < cost < 0.05 and result.weight_error == pytest.approx(cost, rel=1e-2)
    assert f"{cost:.2%}" in result.note and full.weight_error is None
    assert result.error < 1e-5 and result.flash < full.flash - 1000


def test_it_goes_on_learning_from_what_was_trained_and_learned(tmp_path):
    with nengo.Network(seed=0) as net:
        net.x, out, error = (
            nengo.Node([0.5]),
            nengo.Node(size_in=1),
            nengo.Node(size_in=1),
        )
        connect(net.x, pool := nengo.Ensemble(50, 1))
        conn = connect(pool, out, 0, 0.01, learning_rule_type=nengo.PES(3e-4))
        connect(out, error)
        connect(net.x, error, -1)
        connect(error, conn.learning_rule)
        probe = nengo.Probe(out)
    with nengo_dl.Simulator(net) as sim:
        sim.run_steps(50)
        path = sim.export(tmp_path / "model.c").path
        sim.reset(include_trainable=False)
        sim.run_steps(600)
    (values,) = built.run(path, 600, np.full((600, 1), 0.5))
    assert_allclose(values, sim.data[probe], atol=1e-3)
    assert values[-100:].mean() == pytest.approx(0.5, abs=0.02)


def test_slow_state_keeps_its_precision_in_float(tmp_path):
    with nengo.Network() as net:
        nengo.Probe(nengo.Node([1.0]), synapse=nengo.Lowpass(30))
    with nengo_dl.Simulator(net, dt=1e-4) as sim:
        path = sim.export(tmp_path / "model.c", inputs=[]).path
    (values,) = built.run(path, 2_000_000)
    assert values[-1, 0] == pytest.approx(-np.expm1(-200 / 30), abs=1e-5)


def test_random_spikes_and_a_softmax_are_the_simulators(tmp_path):
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node([0.0])
        for wrapper in nengo.PoissonSpiking, nengo.StochasticSpiking:
            pool = nengo.Ensemble(6, 1, neuron_type=wrapper(nengo.Tanh()))
            connect(net.x, pool)
            nengo.Probe(pool.neurons)
        head = nengo_dl.Layer(keras.layers.Softmax())
        nengo.Probe(head(pool.neurons, transform=1e-3, shape_in=(2, 3)))
    with nengo_dl.Simulator(net) as sim:
        path = sim.export(tmp_path / "model.c").path
        sim.run_steps(40)
    for values, probe in zip(
        built.run(path, 40, np.zeros((40, 1))), net.probes, strict=True
    ):
        assert np.ptp(values) > 0
        assert_allclose(values, sim.data[probe], rtol=1e-5)


def test_a_converted_softmax_needs_no_keras(tmp_path, rng):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")])
    net = nengo_dl.Converter(model, inference_only=True, allow_fallback=False).net
    x = rng.rand(5, 4).astype("float32")
    (values,) = built.run(export(net, tmp_path / "model.c").path, 5, x)
    assert_allclose(values, model(x), rtol=1e-5)


def test_users_numpy_code_runs_as_c(tmp_path, rng):
    def mine(t, x):
        a, b = x
        trig = np.arctan2(a, b), np.tan(a), np.arcsin(b), np.arccos(a), np.sin(99 * t)
        rounded = np.trunc(9 * a), np.rint(9 * b), np.floor(9 * a), 9 * a % b
        return [*trig, *rounded, abs(a) ** b, np.sqrt(b) if b > 0 else np.expm1(a)]

    with nengo.Network() as net:
        net.x, y = nengo.Node([0, 0]), nengo.Node(mine, 2)
        connect(net.x, y)
        nengo.Probe(y)
    path = export(net, tmp_path / "model.c", "float64").path
    assert_as_in_nengo(
        net, path, rng.uniform(-1, 1, (50, 2)).astype("float32") + np.zeros(2)
    )


def test_the_sizes_are_the_compilers_and_nothing_is_global(tmp_path):
    result = export(small(), tmp_path / "model.c")
    (tmp_path / "state.c").write_text('#include "model.h"\nmodel_state state = {1};')
    compile_ = ["cc", "-c", "-Os", "-fno-asynchronous-unwind-tables"]
    subprocess.run([*compile_, "model.c", "state.c"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["nm", "-S", "model.o", "state.o"], cwd=tmp_path)
    symbols = re.findall(r"^\w+ (\w+) (\w) (\w+)$", listed.decode(), re.M)
    sizes = {name: int(size, 16) for size, _, name in symbols}
    assert 0 < result.ram - sizes.pop("state") < 512
    assert sum(sizes.values()) <= result.flash <= sum(sizes.values()) + 5120
    assert {kind for _, kind, name in symbols if name != "state"} <= set("Ttr")
    assert set(re.findall(r" U (\w+)", listed.decode())) <= {
        "expm1f",
        "log1pf",
        "memset",
    }


@pytest.mark.parametrize(
    "option, part",
    [
        ("ram", "state of ensembles.0. 'pool'"),
        ("flash", "encoders of <Ensemble 'pool'"),
    ],
)
def test_a_model_that_will_not_fit_is_refused_with_its_largest_parts(
    option, part, tmp_path, monkeypatch
):
    monkeypatch.setenv("CC", "none")
    with pytest.warns(UserWarning, match="not checked.*no C compiler"):
        result = export(small(), tmp_path / "model.c")
        needed = getattr(result, option)
        assert not export(small(), tmp_path / "model.c", **{option: needed}).checked
    with pytest.raises(ValidationError, match=f"(?s)needs {needed:,}.*2,400: .*{part}"):
        export(small(), tmp_path / "other.c", **{option: needed - 1})
    assert sorted(os.listdir(tmp_path)) == ["model.c", "model.h"]


def test_labels_stay_inside_comments_and_names(tmp_path):
    label = '*/ int é; /* "??/\n#error\u202e\\'
    net = small(label)
    path = export(net, tmp_path / "model", "float64", format="c").path
    assert_as_in_nengo(net, path, np.full((30, 2), 0.5))
    header = path.with_suffix(".h").read_text(encoding="utf-8")
    assert header.count("int é;") == 3 and re.search(
        r"constants:\n.*2 values.*!", header
    )


@pytest.mark.parametrize(
    "name, prefix", [("my modèle-2.h", "my_mod_le_2"), ("3d.c", "model_3d")]
)
def test_the_files_name_becomes_a_c_name(name, prefix, tmp_path):
    path = export(small(), tmp_path / name).path
    assert path.suffix == ".c" and f"void {prefix}_step(" in path.read_text("utf-8")


def wrong_weights(monkeypatch):
    monkeypatch.setattr(eight_bits, "stored", lambda weights, *_: (2 * weights, None))


def source_cannot_move(monkeypatch):
    replace = os.replace

    def failing(old, new):
        if str(new).endswith(".c"):
            raise OSError("The disk is full")
        replace(old, new)

    monkeypatch.setattr(os, "replace", failing)


@pytest.mark.parametrize(
    "fault, message",
    [
        (wrong_weights, "differs from the simulator"),
        (source_cannot_move, "disk is full"),
        (lambda monkeypatch: monkeypatch.setenv("CC", "false"), "false failed.*CC"),
    ],
)
def test_both_files_stay_if_anything_fails(fault, message, tmp_path, monkeypatch):
    for name in "model.c", "model.h":
        (tmp_path / name).write_text("earlier")
    fault(monkeypatch)
    with pytest.raises((SimulationError, OSError), match=message):
        export(small(), tmp_path / "model.c")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 2


def keras_layer(net):
    nengo.Probe(nengo_dl.Layer(keras.layers.Dense(2))(net.x, label="mine"))


def noise(net):
    net.pool.noise = nengo.processes.WhiteNoise()


@pytest.mark.parametrize(
    "name, options, change, message",
    [
        ("model.c", {"weights": "int4"}, id, "'float' or 'int8', got 'int4'"),
        ("model.c", {"ram": "64K"}, id, "ram.*whole number"),
        ('a"b.c', {}, id, "#include"),
        ("model.c", {}, keras_layer, "Keras code.*mine"),
        ("model.c", {}, noise, "pool.*draws noise"),
    ],
)
def test_what_c_cannot_take_is_named(name, options, change, message, tmp_path):
    with small() as net:
        change(net)
    with pytest.raises((ValidationError, SimulationError), match=message):
        export(net, tmp_path / name, **options)
    assert not os.listdir(tmp_path)
