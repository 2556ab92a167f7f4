import re

import nengo
import nengo_loihi
import numpy as np
import pytest

import nengo_dl
from nengo_dl.tests.deploy.wired import connect, layer

RELU = nengo_loihi.LoihiSpikingRectifiedLinear(amplitude=0.01)


def check(change):
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(loihi_weights=True)
        nengo_loihi.add_params(net)
        net.x = nengo.Node(np.zeros(16))
        net.a, net.b = layer(16, RELU, 100, label="a"), layer(16, RELU, 100, label="b")
        net.config[net.a.ensemble].on_chip = False
        connect(net.x, net.a)
        net.conn = connect(net.a, net.b, np.eye(16), label="c")
        nengo.Probe(net.b)
        change(net)
    with nengo_dl.Simulator(net) as sim:
        return sim.check_loihi()


def on_b(name, value):
    return lambda net: setattr(net.b.ensemble, name, value)


def on_conn(name, value):
    return lambda net: setattr(net.conn, name, value)


def too_many_inputs(net):
    connect(layer(4100, RELU), net.b, np.ones((16, 4100)))


def oversized_block(net):
    big = layer(2000, RELU, label="big").ensemble
    net.config[big].block_shape = nengo_loihi.BlockShape((1500,), (2000,))


def learning(net):
    rule = nengo.BCM()
    connect(net.b, layer(3, RELU), np.ones((3, 16)), label="d", learning_rule_type=rule)


CONV = nengo.Convolution(1, (4, 4, 1), padding="same")
LINE = nengo.Convolution(1, (16, 1), (3,), (1,), padding="same")
CASES = [
    (on_b("neuron_type", nengo.AdaptiveLIF()), "error.*b.*no AdaptiveLIF.*on_chip"),
    (on_b("neuron_type", nengo.RectifiedLinear()), "error.*b.*no RectifiedLinear"),
    (on_b("neuron_type", nengo_dl.SpikingLeakyReLU()), "error.*b.*no SpikingLeaky"),
    (on_b("neuron_type", nengo.RegularSpiking(nengo.Tanh())), "error.*b.*no Regular"),
    (on_b("neuron_type", nengo.LIF()), "warning.*b.*overshoot.*LoihiLIF"),
    (on_b("noise", nengo.processes.WhiteNoise()), "error.*b.*noise"),
    (on_conn("synapse", nengo.Alpha(0.01)), "error.*c.*no Alpha.*Lowpass"),
    (on_conn("transform", LINE), "warning.*c.*cannot share.*2-D"),
    (on_conn("transform", 1e-4), "warning.*b.*keep 4 of their 8 bits"),
    (on_conn("transform", 1e-6), "error.*b.*cannot hold both"),
    (lambda net: connect(net.x, net.b, CONV, label="d"), "error.*d.*needs spikes"),
    (lambda net: connect(net.x, net.b, label="d"), "warning.*d.*clip at -1 and 1"),
    (lambda net: connect(net.a, net.b, 1, 0.01), r"warning.*b.*\[0.0, 0.01\]"),
    (
        lambda net: setattr(net.a.ensemble, "neuron_type", nengo.Tanh()),
        "error.*a.*only spikes",
    ),
    (lambda net: nengo.Node(lambda t, x: x, 1, label="n"), "error.*n.*would not load"),
    (lambda net: nengo.Probe(net.conn, "weights", label="p"), "error.*p.*'weights'"),
    (lambda net: nengo.Probe(net.b, "voltage", label="p"), "warning.*p.*integer"),
    (
        lambda net: setattr(net.config[net.b.ensemble], "on_chip", False),
        "error.*nothing",
    ),
    (lambda net: nengo_dl.configure_settings(loihi_weights=False), "warning.*8 bits"),
    (too_many_inputs, "error.*b.*4,10. axons in, and has 4,096.*smaller layers"),
    (oversized_block, "error.*big.*1,500 neurons.*block_shape"),
    (learning, "error.*d.*only decoders, by PES"),
]


def test_a_network_made_for_the_chip_has_no_findings():
    table = check(lambda net: None)
    assert table.rows == [] and "1 core(s), on 1 chip" in table.notes[-1]


@pytest.mark.parametrize("change, expected", CASES, ids=[case[1] for case in CASES])
def test_each_problem_is_named_with_its_object_and_remedy(change, expected):
    lines = [" | ".join(row) for row in check(change).rows]
    assert any(re.match(expected, line) for line in lines), lines
    assert expected.startswith("error") == lines[0].startswith("error")
