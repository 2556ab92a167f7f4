"""Networks of ``nengo_dl.networks``' layers export as they are."""

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.networks import Readout, SpikingConv, SpikingLayer
from nengo_dl.tests.deploy.wired import connect


def stack(max_delay=0.004, synapse=0.005, **options):
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node(np.zeros(36))
        conv = SpikingConv((6, 6, 1), 2, strides=2, synapse=synapse, **options)
        middle = SpikingLayer(
            18, 12, recurrent=True, max_delay=max_delay, synapse=synapse, **options
        )
        readout = Readout(12, 3, synapse=synapse)
        connect(net.x, conv.input)
        connect(conv.output, middle.input)
        connect(middle.output, readout.input)
        nengo.Probe(readout.output)
    return net


NIR = {"neuron_type": nengo_dl.NirLIF()}


@pytest.mark.parametrize(
    "name, layers, options",
    [
        ("a.c", {}, {}),
        ("a.nir", NIR, {}),
        ("a.nir", NIR | {"max_delay": 0, "synapse": None}, {"target": "norse"}),
        pytest.param("a.onnx", {}, {}, marks=pytest.mark.heavy),
        pytest.param("a.tflite", {}, {}, marks=pytest.mark.heavy),
    ],
)
def test_a_calibrated_stack_passes_its_check(name, layers, options, tmp_path, rng):
    net, x = stack(**layers), (rng.rand(4, 60, 36) < 0.2).astype("float32")
    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        sim.calibrate(x, rate=5)
        result = sim.export(tmp_path / name, sample=x, **options)
        sim.run_steps(60, data={net.x: x})
    assert result.error < 1e-3 and np.ptp(sim.data[net.probes[0]]) > 1
