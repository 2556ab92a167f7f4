import itertools
import warnings

import h5py
import nengo
import nir
import numpy as np
import pytest
import scipy.signal
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.plan.trainability import trainability
from nengo_dl.tests.deploy.wired import in_nengo

DT = 0.001


def line(shape, *nodes):
    nodes = [nir.Input(np.array(shape)), *nodes, nir.Output(np.array([1]))]
    names = ["input", *(f"n{i}" for i in range(len(nodes) - 2)), "output"]
    edges = list(zip(names, names[1:], strict=False))
    nodes = dict(zip(names, nodes, strict=True))
    return nir.NIRGraph(nodes, edges, {"dt": DT}, type_check=False)


def wired(nodes, edges, size):
    """``edges`` holds words such as "input>a"."""
    graph = line([size])
    graph.nodes |= nodes
    graph.edges = [tuple(edge.split(">")) for edge in edges.split()]
    return graph


def leaky(tau, rest=0.0):
    return nir.LI(np.full(2, tau), np.ones(2), np.full(2, rest))


def run(graph, x):
    net = nengo_dl.from_nir(graph)
    feeds = {net.inputs["input"]: x.reshape(len(x), -1)}
    return in_nengo(net, feeds, [net.outputs["output"]])[0]


def euler(node, x):
    """NIR's equations, one Euler step per row."""
    v, current, rows = getattr(node, "v_leak", 0.0), 0.0, []
    for drive in x:
        if hasattr(node, "tau_syn"):
            drive = current = current + DT / node.tau_syn * (
                node.w_in * drive - current
            )
        if hasattr(node, "v_leak"):
            tau = node.tau_mem if hasattr(node, "tau_mem") else node.tau
            v = v + DT / tau * (node.v_leak - v + node.r * drive)
        else:
            v = v + DT * node.r * drive
        rows.append(v > node.v_threshold if hasattr(node, "v_threshold") else v)
        if hasattr(node, "v_threshold"):
            v = np.where(rows[-1], node.v_reset, v)
    return np.array(rows, float)


@pytest.mark.parametrize("kind", ["I", "IF", "LI", "LIF", "CubaLI", "CubaLIF"])
def test_dynamics_follow_nirs_equations_with_values_per_neuron(kind, rng):
    ranges = {"v_leak": (-0.3, 0.3), "v_reset": (-0.5, 0.2), "w_in": (0.5, 2)}
    ranges |= {"r": (1, 3) if "L" in kind else (50, 200), "v_threshold": (0.5, 1.5)}
    names = set(getattr(nir, kind).__annotations__) - {
        "input_type",
        "output_type",
        "metadata",
    }
    node = getattr(nir, kind)(
        **{n: rng.uniform(*ranges.get(n, (0.002, 0.02)), 6) for n in sorted(names)}
    )
    x = rng.normal(1, 1, (80, 6))
    expected = euler(node, x)
    assert expected.any()
    np.testing.assert_allclose(run(line([6], node), x), expected, atol=1e-9)


def test_scales_delays_and_thresholds_act_on_each_element(rng):
    x, scale, steps = (
        rng.normal(size=(20, 3)),
        np.array([1, -2, 3.0]),
        np.array([0, 3, 1]),
    )
    graph = line([3], nir.Scale(scale), nir.Delay(steps * DT), nir.Threshold(scale / 4))
    late = np.stack([np.pad(x[:, i], (n, 0))[:20] for i, n in enumerate(steps)], axis=1)
    np.testing.assert_allclose(run(graph, x), late * scale > scale / 4)


@pytest.mark.parametrize(
    "padding, stride, dilation", [(1, 2, 1), ("same", 1, 2), (0, 1, 1)]
)
def test_convolutions_and_pools_match_scipy(padding, stride, dilation, rng):
    x, weight, bias = (rng.normal(size=s) for s in [(4, 7, 7), (2, 2, 3, 3), 2])
    conv = nir.Conv2d(None, weight, stride, padding, dilation, 2, bias)
    pool = nir.AvgPool2d(np.array([2, 2]), np.array([1, 1]), np.array([0, 0]))
    actual = run(line(x.shape, conv, pool, nir.Flatten(None, 0)), x[None])

    kernels = np.zeros((2, 2, 2 * dilation + 1, 2 * dilation + 1))
    kernels[..., ::dilation, ::dilation] = weight
    padded = np.pad(
        x, [(0, 0), *[(dilation if padding == "same" else padding,) * 2] * 2]
    )
    y = [
        scipy.signal.correlate(padded[2 * g : 2 * g + 2], kernels[g], "valid")
        for g in (0, 1)
    ]
    y = np.concatenate(y)[:, ::stride, ::stride] + bias[:, None, None]
    expected = scipy.signal.correlate(y, np.full((1, 2, 2), 0.25), "valid")
    np.testing.assert_allclose(actual[0], expected.ravel(), atol=1e-9)


def test_a_loop_in_an_inner_graph_takes_one_step(rng, tmp_path):
    weight, x = rng.normal(0, 0.4, (3, 3)), rng.normal(size=(10, 3))
    inner = line([3], nir.Scale(np.full(3, 0.5)))
    inner.nodes |= {"back": nir.Linear(weight), "output": nir.Output(np.array([3]))}
    inner.edges += [("n0", "back"), ("back", "n0")]
    nir.write(tmp_path / "loop.nir", line([3], inner))
    expected = [np.zeros(3)]
    for row in x:
        expected.append(0.5 * (row + weight @ expected[-1]))
    np.testing.assert_allclose(run(tmp_path / "loop.nir", x), expected[1:], atol=1e-12)


@pytest.mark.parametrize("read", ["li", "back"])
def test_a_loop_starts_from_the_resting_state_and_with_its_bias(read, rng):
    weight, bias, x = rng.normal(0, 0.4, (2, 2)), rng.normal(size=2), rng.rand(6, 2)
    nodes = {"li": leaky(0.004, 0.3), "back": nir.Affine(weight, bias)}
    nodes["half"] = nir.Scale(np.full(2, 0.5))
    graph = wired(nodes, f"input>li li>back back>half half>li {read}>output", 2)
    v, expected = np.full(2, 0.3), []
    for now in x:
        v = v + (0.3 - v + now + (weight @ v + bias) / 2) / 4
        expected.append(v if read == "li" else weight @ v + bias)
    np.testing.assert_allclose(run(graph, x), expected, atol=1e-12)
    assert set(nengo_dl.from_nir(graph).layers) == set(graph.nodes)


@pytest.mark.parametrize("name", ["a", "z"])
def test_an_input_into_a_loops_weights_is_not_delayed_whatever_their_name(name, rng):
    nodes, x = {"li": leaky(0.002), name: nir.Scale(-ONE / 2)}, rng.rand(5, 2)
    graph = wired(nodes, f"input>li input>{name} li>{name} {name}>li li>output", 2)
    v, expected = np.zeros(2), []
    for now in x:
        expected.append(v := v + (now - (now + v) / 2 - v) / 2)
    np.testing.assert_allclose(run(graph, x), expected, atol=1e-12)


def test_the_order_of_edges_and_nodes_changes_nothing(rng):
    nodes = {"a": leaky(0.002), "b": leaky(0.004)}
    nodes |= {"ab": nir.Linear(np.eye(2) / 2), "ba": nir.Linear(-np.eye(2))}
    graph = wired(nodes, "input>a input>b a>ab ab>b b>ba ba>a b>output", 2)
    a, b, expected, x = 0, 0, [], rng.rand(6, 2)
    for now in x:
        a = a + (now - b - a) / 2
        expected.append(b := b + (now + a / 2 - b) / 4)
    for _ in range(4):
        rng.shuffle(graph.edges)
        graph.nodes = dict(reversed(graph.nodes.items()))
        np.testing.assert_allclose(run(graph, x), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_numbers_fire_above_the_threshold_and_not_at_it(dtype, rng):
    threshold, x = np.arange(1.0, 301), rng.randint(-1, 4, (700, 300))
    net = nengo_dl.from_nir(line([300], nir.IF(np.ones(300), threshold)), dt=1)
    (node,), (probe,) = net.inputs.values(), net.outputs.values()
    with nengo_dl.Simulator(net, dt=1, dtype=dtype) as sim:
        sim.run_steps(len(x), data={node: x[None]})
    voltage = 0
    for given, spikes in zip(x, sim.data[probe], strict=True):
        fires = voltage + given > threshold
        voltage = np.where(fires, 0, voltage + given)
        assert np.array_equal(spikes, fires)


def test_a_missing_dt_is_reported_where_it_matters():
    for node, dt in itertools.product([leaky(0.01), nir.Scale(ONE)], [None, 1e-4]):
        (graph := line([2], node)).metadata.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert nengo_dl.from_nir(graph, dt).dt == (dt or 0.001)
        guessed = dt is None and isinstance(node, nir.LI)
        assert ["records no dt" in str(w.message) for w in caught] == [True] * guessed


def test_the_batch_axis_of_a_traced_graph_is_left_to_the_simulator(rng):
    conv = nir.Conv2d(None, rng.normal(size=(2, 1, 2, 2)), 1, 0, 1, 1, np.ones(2))
    dense, x = nir.Linear(rng.normal(size=(2, 8))), rng.rand(5, 9)
    wide = nir.LI(np.full((4, 2), 0.002), np.ones((4, 2)), np.zeros((4, 2)))
    traced = line([4, 1, 3, 3], conv, nir.Flatten(None, 1), dense, wide)
    plain = line([1, 3, 3], conv, nir.Flatten(None, 0), dense, leaky(0.002))
    np.testing.assert_array_equal(run(traced, x), run(plain, x))


def test_only_weights_and_biases_are_trainable():
    one = np.ones(4)
    lif = nir.CubaLIF(one / 200, one / 50, one, 0 * one, one)
    net = nengo_dl.from_nir(line([3], nir.Affine(np.ones((4, 3)), one), lif))
    trainable = [obj for obj, on in trainability(net).items() if on]
    assert [conn.transform.init.shape for conn in trainable] == [(4, 3), (4, 1)]


class Unheard(nir.Scale):
    pass


ONE = np.ones(2)
DANGLING, STRAY = line([2]), line([2])
DANGLING.edges.append(("input", "ghost"))
STRAY.nodes["stray"] = nir.Scale(ONE)


@pytest.mark.parametrize(
    "graph, message",
    [
        (line([2], Unheard(ONE)), "Unheard node 'n0': expected one of Affine"),
        (line([2], nir.Linear(np.ones((2, 3)))), r"'n0'.*2 inputs, got \(2, 3\)"),
        (line([2], nir.Scale(np.ones(3))), r"'n0': scale has shape \(3,\)"),
        (line([2], nir.Scale(ONE * np.nan)), "'n0': scale must be finite"),
        (line([2], nir.Delay(ONE * 0.0015)), "'n0'.*1.5 steps. Pass a dt"),
        (line([2], nir.Delay(ONE * 1e6)), "'n0'.*0 to 100000 whole steps"),
        (line([2], nir.LI(ONE * 1e-4, ONE, ONE)), "'n0'.*tau of at least dt"),
        (line([2], nir.IF(ONE, ONE, 2 * ONE)), "'n0'.*v_threshold above v_reset"),
        (DANGLING, "an edge ends at 'ghost'"),
        (STRAY, r"no Input leads to \['stray'\]"),
        (nir.Scale(ONE), "expected a NIRGraph or a path, got a Scale"),
    ],
)
def test_a_bad_graph_names_its_node_and_adds_nothing(graph, message):
    with nengo.Network() as outer, pytest.raises(ValidationError, match=message):
        nengo_dl.from_nir(graph)
    assert not outer.all_objects


def test_bad_files_are_named(tmp_path):
    path = tmp_path / "graph.nir"
    with pytest.raises(FileNotFoundError, match="graph.nir"):
        nengo_dl.from_nir(path)
    nir.write(path, line([2], nir.Scale(ONE)))
    whole = path.read_bytes()
    with h5py.File(path, "a") as file:
        del file["node/nodes/n0/scale"]
    for content in path.read_bytes(), whole[: len(whole) // 2], b"", b"some text":
        path.write_bytes(content)
        with pytest.raises(ValidationError, match="graph.nir' is not a graph that nir"):
            nengo_dl.from_nir(str(path))
    with pytest.raises(ValidationError, match="dt.*above 0, got -1"):
        nengo_dl.from_nir(line([2]), dt=-1)
