import nengo
import numpy as np
import pytest
from scipy.signal import butter

import nengo_dl
from nengo_dl.tests.oracle import assert_matches, reference

DIGITAL = [
    butter(3, [8, 12], "band", fs=1000),
    butter(4, 2, fs=1000),
    butter(8, 30, fs=1000),
]
ANALOG = [
    butter(10, 2000, analog=True),
    butter(8, 100, analog=True),
    butter(2, [50, 70], "band", analog=True),
    ([1], [1, 0, 0]),
    ([1], np.poly([-100] * 4) / 100**4),
]


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-4), ("float64", 1e-6)])
def test_filters_of_high_order_match_nengo(dtype, tolerance):
    with nengo.Network() as net:
        source = nengo.Node(lambda t: 1 + np.sin(60 * t))
        for filters, analog in [(DIGITAL, False), (ANALOG, True)]:
            for num, den in filters:
                nengo.Probe(source, synapse=nengo.LinearFilter(num, den, analog=analog))
    with nengo_dl.Simulator(net, dtype=dtype) as sim:
        sim.run_steps(1000)
    for i, (probe, right) in enumerate(reference(net, 1000).items()):
        assert_matches(sim.data[probe], right, tolerance, i)
