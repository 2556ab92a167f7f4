"""In float32, slow state moves as Nengo's does in float64, on both engines."""

import nengo
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, reference

each_engine = pytest.mark.parametrize("engine", ENGINES)


def run(net, n_steps, engine, dt=0.001, dtype="float32"):
    with nengo_dl.Simulator(net, dt=dt, engine=engine, dtype=dtype) as sim:
        sim.run_steps(n_steps)
    return sim.data


def cells(biases, neuron_type=None):
    n, neuron_type = len(biases), neuron_type or nengo.RectifiedLinear()
    return nengo.Ensemble(n, 1, neuron_type=neuron_type, bias=biases, gain=np.ones(n))


@each_engine
def test_slow_synapses_reach_their_input(engine):
    dt, tau, times = 1e-4, 3, np.arange(1, 41)
    with nengo.Network() as net:
        one, out = nengo.Node(1), nengo.Node(nengo.Lowpass(tau), size_in=1, size_out=1)
        nengo.Connection(one, out, synapse=None)
        synapses = nengo.Lowpass(tau), nengo.Alpha(tau), nengo.LinearFilter([1], [1, 0])
        probes = [nengo.Probe(one, synapse=s, sample_every=1) for s in synapses]
        probes.append(nengo.Probe(out, sample_every=1))
    data, decay = run(net, 400_000, engine, dt), np.exp(-times / tau)
    right = 1 - decay, 1 - decay * (1 + times / tau), times, 1 - decay
    for probe, values in zip(probes, right, strict=True):
        assert_allclose(data[probe][3:, 0], values[3:], rtol=4e-5, err_msg=str(probe))


@each_engine
def test_a_synapse_that_feedback_makes_slow_reaches_its_input(engine):
    tau, leak = 0.1, 0.02
    with nengo.Network() as net:
        x = nengo.Ensemble(1, 1, neuron_type=nengo.Direct())
        nengo.Connection(nengo.Node(1), x, transform=leak, synapse=tau)
        nengo.Connection(x, x, transform=1 - leak, synapse=tau)
        probe = nengo.Probe(x, sample_every=10)
    pole = 1 + leak * np.expm1(-1e-4 / tau)
    right = 1 - pole ** (np.arange(1, 6) * 100_000 - 1)
    assert_allclose(run(net, 500_000, engine, 1e-4)[probe][:, 0], right, rtol=1e-4)


@each_engine
def test_a_slow_filter_of_high_order_settles_where_it_does_in_float64(engine):
    synapse = nengo.Lowpass(10).combine(nengo.Lowpass(0.003))
    for tau in np.linspace(0.004, 0.02, 5):
        synapse = synapse.combine(nengo.Lowpass(tau))
    with nengo.Network() as net:
        probe = nengo.Probe(nengo.Node(1), synapse=synapse, sample_every=10)
    right = run(net, 100_000, "native", dtype="float64")[probe]
    assert right[-1] > 0.9
    assert_allclose(run(net, 100_000, engine)[probe], right, rtol=2e-5)


@each_engine
def test_slow_neuron_state_does_not_stall(engine):
    start = {"voltage": nengo.dists.Choice([0])}
    with nengo.Network() as net:
        adapting = cells([5.0], nengo.AdaptiveLIFRate(tau_n=20, inc_n=0.01)).neurons
        leaking = cells([0.9], nengo.LIF(tau_rc=10, initial_state=start)).neurons
        n = nengo.Probe(adapting, "adaptation", sample_every=200)
        v = nengo.Probe(leaking, "voltage", sample_every=200)
    data = run(net, 200_000, engine)
    rate = 1 / (0.002 + 0.02 * np.log1p(1 / (4 - float(data[n][0, 0]))))
    assert_allclose(data[n][0], 0.01 * rate, rtol=5e-6)
    assert_allclose(data[v][0], 0.9, rtol=1e-6)


@each_engine
@pytest.mark.parametrize(
    "rule",
    [nengo.BCM(5e-10, theta_synapse=100), nengo.Oja(2e-8, beta=0), nengo.PES(2e-6)],
    ids=lambda rule: type(rule).__name__,
)
def test_changes_under_the_last_digit_of_a_weight_add_up(rule, engine):
    with nengo.Network(seed=0) as net:
        pre, post = cells([10, 20]).neurons, cells([10]).neurons
        conn = nengo.Connection(
            pre, post, transform=np.ones((1, 2)), learning_rule_type=rule
        )
        if conn.learning_rule.size_in:
            nengo.Connection(nengo.Node(0.5), conn.learning_rule)
        probe = nengo.Probe(conn, "weights", sample_every=1)
    right = reference(net, 3000)[probe] - 1
    assert 1e-5 < np.abs(right).max() < 3000 * 2.0**-23
    assert_allclose(run(net, 3000, engine)[probe] - 1, right, atol=2.0**-23, rtol=1e-4)


@pytest.mark.parametrize("dtype, rtol", [("float32", 1e-5), ("float64", 1e-9)])
def test_a_filter_passes_very_small_values(dtype, rtol):
    with nengo.Network() as net:
        probe = nengo.Probe(nengo.Node(6.6e-34), synapse=0.005)
    got = run(net, 40, "native", dtype=dtype)[probe]
    assert_allclose(got, reference(net, 40)[probe], rtol=rtol)


def test_a_run_leaves_pythons_own_subnormal_numbers_alone():
    seen = []
    with nengo.Network() as net:
        node = nengo.Node(
            lambda t, x: seen.append(5e-324 * (2 + float(x[0]))), size_in=1
        )
        nengo.Probe(cells([1.0]).neurons)
        nengo.Connection(nengo.Node(0), node)
    run(net, 3, "native")
    assert seen[-1] == np.float64(5e-324) * 2 > 0
