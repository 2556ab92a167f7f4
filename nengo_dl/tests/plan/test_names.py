import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.plan.names import distinct_names


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (["Δx", "x"], ["x_1", "x"]),
        (["a b", "a_b"], ["a_b_1", "a_b"]),
        ([None, "node", "Δ"], ["node_1", "node", "node_2"]),
        (["x", "x", "x_1"], ["x", "x_2", "x_1"]),
        (["X", "x", "a b:c!"], ["X", "x_1", "a_b_c"]),
        (["time", "time_1"], ["time_2", "time_1"]),
    ],
)
def test_no_name_is_the_label_of_another_object(labels, names):
    assert distinct_names(labels, reserved=["time"]) == names


@pytest.mark.parametrize(
    "labels",
    [
        ("Δx", "x"),
        ("x'", "x"),
        ("X", "x"),
        ("a b", "a_b"),
        ("x", "x", "x_1"),
        ("α", "β"),
    ],
)
def test_data_keyed_by_a_label_goes_to_the_node_with_that_label(labels):
    with nengo.Network() as net:
        probes = [nengo.Probe(nengo.Node([0], label=label)) for label in labels]
    for label in labels:
        with nengo_dl.Simulator(net) as sim:
            sim.step(data={label: np.ones((1, 1, 1))})
        fed = [sim.data[probe].item() for probe in probes]
        assert fed == [i == labels.index(label) for i in range(len(labels))]


def test_a_node_that_is_only_labelled_bias_is_an_input_like_any_other():
    with nengo.Network() as net:
        nengo.Node([0])
        nengo.Probe(nengo.Node([1], label="bias"))
    one = np.ones((1, 1, 1))
    with nengo_dl.Simulator(net) as sim:
        with pytest.warns(UserWarning, match="1 array.*2 input node"):
            sim.step(data=one)
        with pytest.raises(ValidationError, match="at most 2.*got 3.*concatenate"):
            sim.step(data=[one] * 3)


def test_no_key_of_a_nir_file_is_the_label_of_another_object(tmp_path):
    nir = pytest.importorskip("nir")
    labels = {None: 1, "lif": 2, "a b": 3, "a_b": 4}
    with nengo.Network() as net:
        for name, size in (("x-1", 1), ("x_1", 2)):
            last = nengo.Node(np.zeros(size), label=name)
            nengo.Probe(last)
        for label, n in labels.items():
            pool = nengo.Ensemble(n, 1, neuron_type=nengo_dl.NirLIF(), label=label)
            weights = np.ones((n, last.size_out))
            nengo.Connection(
                last, last := pool.neurons, transform=weights, synapse=None
            )
        nengo.Probe(last)
    with nengo_dl.Simulator(net) as sim:
        sim.export(tmp_path / "net.nir")
    nodes = nir.read(tmp_path / "net.nir").nodes
    assert [nodes[key].input_type["input"][0] for key in ("x_1", "lif", "a_b")] == [
        2,
        2,
        4,
    ]


def test_no_tensorboard_tag_has_the_label_of_another_object(tmp_path):
    pytest.importorskip("tensorboard")
    with nengo.Network() as net:
        pools = [nengo.Ensemble(2, 1, label=label) for label in ("Δx", "x")]
    with nengo_dl.Simulator(net) as sim:
        found = nengo_dl.callbacks.NengoSummaries(tmp_path, sim, pools).summaries
    assert found["Ensemble_x_encoders"].owner is pools[1]
