import itertools

import keras
import nengo
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl.storage.places import moves
from nengo_dl.tests.runtime.test_freeze import perturb
from nengo_dl.tests.runtime.test_parameters import rewrite


def by_place(labels):
    return {f"nodes[{i}]": repr(x) if x else "?" for i, x in enumerate(labels)}


@pytest.mark.parametrize(
    ("saved", "ours", "sources"),
    [
        (["a", "b", "c"], ["c", "a", "b"], [2, 0, 1]),
        (["a", "b", "c"], ["b", "a", "new"], [1, 0, 2]),
        (["a", "b"], ["b", "c"], [1, 0]),
        (["a", "b"], ["c", "d"], [0, 1]),
        (["a", None, None], [None, None, "a"], [1, 2, 0]),
        (["a", None, None], [None, None, None], [0, 1, 2]),
        (["a", None], [None, "b"], [0, 1]),
        (["a", "a", "b"], ["b", "a", "a"], [2, 0, 1]),
        (["layer1", "layer2"], ["layer2", "layer1"], [1, 0]),
        (["dense", "dense_1", "dense_2"], ["dense_1", "dense_2", "dense_3"], [0, 1, 2]),
    ],
)
def test_objects_go_by_label_unless_they_were_only_renamed(saved, ours, sources):
    moved = moves(by_place(saved), by_place(ours))
    now = [moved.get(f"nodes[{i}]", f"nodes[{i}]") for i in sources]
    assert now == list(by_place(ours))


def branches(order, nested=False):
    """Equal branches, told apart only by the labels of ensembles or networks."""
    with nengo.Network(seed=0) as net:
        x, net.probes_by_label = nengo.Node([0.4]), {}
        for label in order:
            with nengo.Network(label) if nested else net:
                pool = nengo.Ensemble(6, 1, label=None if nested else label)
                end = nengo.Node(size_in=1)
                nengo.Connection(x, pool)
                nengo.Connection(pool, end)
                net.probes_by_label[label] = nengo.Probe(end), nengo.Probe(pool)
    return net


def recorded(sim, net):
    sim.run_steps(30)
    return [sim.data[p][-30:] for label in "abc" for p in net.probes_by_label[label]]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("state", [False, True])
def test_labelled_objects_made_in_any_order_get_their_own_arrays(
    tmp_path, nested, state
):
    with nengo_dl.Simulator(net := branches("abc", nested), dtype="float64") as sim:
        perturb(sim)
        sim.run_steps(7 * state)
        sim.save_params(tmp_path / "p", include_state=state)
        expected = recorded(sim, net)
    assert all(np.any(values) for values in expected)
    for order in itertools.permutations("abc"):
        with nengo_dl.Simulator(net := branches(order, nested), dtype="float64") as sim:
            sim.load_params(tmp_path / "p", include_state=state)
            assert_allclose(recorded(sim, net), expected, atol=1e-9)


def transforms(**by_label):
    with nengo.Network() as net:
        x, end = nengo.Node([0, 0]), nengo.Node(size_in=2)
        for label, transform in by_label.items():
            nengo.Connection(x, end, transform=transform, label=label)
        nengo.Probe(end)
    return net


@pytest.mark.parametrize("version", [1, 2])
def test_labelled_connections_that_changed_places_get_their_own_weights(
    tmp_path, version
):
    with nengo_dl.Simulator(transforms(a=[1, 2], b=[3, 4])) as sim:
        sim.save_params(tmp_path / "p")
    if version == 1:
        rewrite(tmp_path / "p.npz", {"version": 1, "labels": {}})
    with nengo_dl.Simulator(net := transforms(b=[0, 0], a=[0, 0])) as sim:
        sim.load_params(tmp_path / "p")
        assert_array_equal(sim.data[net.connections[0]].weights, [3, 4])


def test_keras_refuses_layers_that_changed_places_with_advice_that_works(tmp_path):
    def make(*labels):
        layers = {label: keras.layers.Dense(2) for label in labels}
        with nengo.Network() as net:
            x = nengo.Node([0, 0])
            for label, layer in layers.items():
                nengo.Probe(nengo_dl.Layer(layer)(x, label=label))
        return nengo_dl.Simulator(net), layers

    (sim, saved), path = make("a", "b"), tmp_path / "p.weights.h5"
    with sim:
        sim.keras_model.save_weights(path)
    sim, layers = make("b", "a")
    with sim:
        with pytest.raises(ValueError, match="another order.*load_params"):
            sim.keras_model.load_weights(path)
        sim.load_params(path)
    for label in "ab":
        assert_array_equal(layers[label].kernel, saved[label].kernel)
