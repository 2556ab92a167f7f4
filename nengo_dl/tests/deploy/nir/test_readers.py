"""Files for named readers, read back here. ``test_peers`` runs them in the readers."""

import h5py
import nengo
import nir
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.tests.deploy.nir import lines
from nengo_dl.tests.deploy.wired import connect, in_nengo, layer

HAS = {
    "norse": {"Affine", "Conv2d", "CubaLIF", "Flatten", "IF", "LIF", "Linear"},
    "snntorch": {"Affine", "Conv2d", "CubaLIF", "Flatten", "LIF", "Linear"},
    "sinabs": {"Affine", "Conv2d", "Flatten", "IF", "LIF"},
}


def export(net, path, target, **options):
    with nengo_dl.Simulator(net) as sim:
        return sim.export(path / "net.nir", target=target, **options)


@pytest.mark.parametrize("target, name", lines.CASES)
def test_a_readers_file_has_its_nodes_and_reads_back_as_the_network(
    target, name, tmp_path, rng
):
    net = lines.NETWORKS[name]()
    path = export(net, tmp_path, target).path
    with h5py.File(path) as file:
        nodes = dict(file["node/nodes"])
        assert (
            list(nodes.pop("input")) == list(nodes.pop("output")) == ["shape", "type"]
        )
        assert {node["type"].asstr()[()] for node in nodes.values()} <= HAS[target]
        assert not any("v_reset" in node for node in nodes.values())
    x = rng.uniform(size=(2, net.x.size_out)).repeat(40, axis=0)
    (expected,) = in_nengo(net, {net.x: x}, net.probes)
    loaded = nengo_dl.from_nir(path)
    assert loaded.outputs["values"].label == "values"
    with nengo_dl.Simulator(loaded, dt=loaded.dt) as sim:
        sim.run_steps(80, data={loaded.inputs["keys"]: x[None]})
    actual = sim.data[loaded.outputs["values"]].sum(axis=0)
    assert expected.sum() > 50
    assert np.abs(actual - expected.sum(axis=0)).sum() < 0.01 * expected.sum()


def skipping(net):
    connect(net.x, net.last, np.ones((net.last.size_in, 6)), label="mine")


def second_input(net):
    connect(nengo.Node([0.0], label="mine"), net.last[0])


def unreached(net):
    connect(layer(1, nengo_dl.NirIF(), bias=9, label="mine"), net.last[0])


def looping(net):
    connect(net.last, net.last, -0.1, 0, label="mine")


def filtering(net):
    net.connections[0].synapse, net.connections[0].label = 0.005, "mine"


@pytest.mark.parametrize(
    "target, change, message",
    [
        ("norse", skipping, "mine.*: a branch|a branch, beside.*mine"),
        ("norse", second_input, "mine.*second input.*inputs="),
        ("sinabs", lambda net: nengo.Probe(net.last), "second output.*outputs="),
        ("snntorch", unreached, "mine.*no input leads to"),
        ("snntorch", looping, "snnTorch.*mine.*a loop"),
        ("sinabs", looping, "sinabs.*mine.*a loop"),
        ("norse", filtering, "Norse.*mine.*Lowpass.*approximate=True"),
        ("snn", id, r"one of \['norse', 'snntorch', 'sinabs'\].*got 'snn'"),
    ],
)
def test_what_a_reader_would_run_wrongly_is_refused_by_name(
    target, change, message, tmp_path
):
    with lines.NETWORKS["lif"]() as net:
        change(net)
    with pytest.raises(ValidationError, match=f"(?s){message}"):
        export(net, tmp_path, target)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", HAS)
def test_an_approximation_joins_or_leaves_out_filters_and_says_so(target, tmp_path):
    result = export(lines.filtered(), tmp_path, target, approximate=True)
    graph = nir.read(result.path)
    found = {type(node).__name__ for node in graph.nodes.values()}
    assert found - HAS[target] == {"Input", "Output"}
    assert ("CubaLIF" in found) == ("CubaLIF" in HAS[target])
    assert 0 < result.error < 0.4 and "left out of" in result.note
