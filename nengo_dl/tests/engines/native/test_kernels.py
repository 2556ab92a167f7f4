"""The kernels at the sizes and values where their vector code has special cases."""

import nengo
import numpy as np
import pytest
import scipy.sparse
import scipy.stats

import nengo_dl
from nengo_dl.tests.oracle import assert_matches, reference

TOLERANCES = {"float32": 2e-6, "float64": 1e-13}
SIZES = (1, 2, 7, 8, 9, 15, 16, 17, 33, 49, 64, 65, 130)


def run(net, n_steps, dtype="float32", **options):
    with nengo_dl.Simulator(net, dtype=dtype, engine="native", **options) as sim:
        sim.run_steps(n_steps)
    return sim.data


def driven(neuron_type, currents):
    n = len(currents)
    ensemble = nengo.Ensemble(
        n, 1, gain=np.ones(n), bias=np.zeros(n), neuron_type=neuron_type
    )
    # As a bias, the currents would be constants, and rates would be computed ahead.
    nengo.Connection(nengo.Node(currents), ensemble.neurons, synapse=None)
    return ensemble.neurons


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("spikes", [False, True])
def test_products_of_every_shape_match_nengo(dtype, spikes, rng):
    with nengo.Network(seed=0) as net:
        for columns in SIZES:
            source = nengo.Node(rng.randn(columns))
            if spikes:
                source = driven(
                    nengo.SpikingRectifiedLinear(), rng.uniform(0, 900, columns)
                )
            for rows in SIZES:
                target, weights = nengo.Node(size_in=rows), rng.rand(rows, columns)
                nengo.Connection(source, target, transform=weights, synapse=None)
                nengo.Probe(target)
    data = run(net, 6, dtype)
    for probe, right in reference(net, 6).items():
        assert_matches(data[probe], right, 20 * TOLERANCES[dtype], probe)


def test_a_sparse_transform_of_spikes_matches_nengo(rng):
    with nengo.Network(seed=0) as net:
        source = driven(nengo.LIF(), rng.uniform(0, 20, 75))
        weights = scipy.sparse.random(50, 70, density=0.2, format="csr", random_state=0)
        target = nengo.Node(size_in=50)
        transform = nengo.Sparse((50, 70), init=weights)
        nengo.Connection(source[5:], target, transform=transform, synapse=None)
        probe = nengo.Probe(target)
    assert_matches(run(net, 30)[probe], reference(net, 30)[probe], 1e-6)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(
    "neuron_type",
    [nengo.LIFRate(), nengo.Sigmoid(), nengo.Tanh(), nengo_dl.SoftLIFRate(sigma=0.5)],
)
def test_rate_curves_are_exact_over_many_orders_of_magnitude(neuron_type, dtype):
    sizes = np.logspace(-5, 6, 200).astype("float32").astype(float)
    currents = np.concatenate([sizes, -sizes, (1 + sizes).astype("float32"), [0, 1]])
    with nengo.Network() as net:
        probe = nengo.Probe(driven(neuron_type, currents))
    with np.errstate(over="ignore"):
        right = reference(net, 1)[probe]
    # Rounding the argument of an exponential costs as many digits as it has.
    rtol = TOLERANCES[dtype] * (1 if dtype == "float32" else 10)
    np.testing.assert_allclose(run(net, 1, dtype)[probe], right, rtol=rtol, atol=1e-20)


@pytest.mark.parametrize("tau_rc, start", [(0.02, 0), (0.002, 0), (0.02, 3)])
def test_lif_spike_times_are_exact_for_any_time_constant_and_start(tau_rc, start):
    lif = nengo.LIF(tau_rc, initial_state={"voltage": nengo.dists.Choice([start])})
    with nengo.Network(seed=0) as net:
        probe = nengo.Probe(driven(lif, np.linspace(4, 90, 40)), "refractory_time")
    assert_matches(run(net, 20)[probe], reference(net, 20)[probe], 2e-5)


@pytest.mark.parametrize("mean", [0.2, 4, 900])
def test_poisson_counts_have_the_right_distribution(mean):
    poisson = nengo.PoissonSpiking(nengo.RectifiedLinear())
    with nengo.Network(seed=0) as net:
        probe = nengo.Probe(driven(poisson, np.full(200, 1000 * mean)))
    counts = np.round(run(net, 200)[probe] * 0.001).ravel()
    levels = np.unique(counts)
    seen = np.searchsorted(np.sort(counts), levels, side="right") / len(counts)
    assert np.abs(seen - scipy.stats.poisson.cdf(levels, mean)).max() < 0.01


def test_an_overflow_in_one_ensemble_does_not_reach_its_neighbours():
    with nengo.Network(seed=0) as net:
        probes = []
        for gain in (1, 1e30, 1):
            ensemble = nengo.Ensemble(21, 1, neuron_type=nengo.RectifiedLinear())
            nengo.Connection(nengo.Node([0.5]), ensemble)
            nengo.Connection(ensemble, ensemble, transform=0.5 * gain, label=str(gain))
            probes.append(nengo.Probe(ensemble))
    with nengo_dl.Simulator(net, engine="native") as sim:
        with pytest.raises(nengo.exceptions.SimulationError, match=r"1e\+30"):
            sim.run_steps(20)
    data = sim.data
    with np.errstate(all="ignore"):
        right = reference(net, 20)
    assert not np.isfinite(data[probes[1]][-1])
    for probe in probes[::2]:
        assert_matches(data[probe], right[probe], 1e-4)


def test_a_batch_run_in_threads_equals_its_examples(rng):
    with nengo.Network(seed=0) as net:
        source = nengo.Node([0])
        ensemble = nengo.Ensemble(500, 1, neuron_type=nengo.LIFRate())
        nengo.Connection(source, ensemble)
        probe = nengo.Probe(ensemble, synapse=0.01)
    x = rng.uniform(-1, 1, (5, 1000, 1))
    with nengo_dl.Simulator(net, minibatch_size=5) as sim:
        sim.run_steps(1000, data={source: x})
    with nengo_dl.Simulator(net) as single:
        for row, got in zip(x, sim.data[probe], strict=True):
            single.reset()
            single.run_steps(1000, data={source: row[None]})
            np.testing.assert_array_equal(got, single.data[probe])


@pytest.mark.parametrize("seed", range(4))
def test_random_convolutions_match_nengo(seed):
    rng = np.random.RandomState(seed)
    with nengo.Network(seed=0) as net:
        for _ in range(15):
            rank, last, groups = (
                rng.randint(1, 3),
                rng.rand() < 0.5,
                rng.choice([1, 1, 3]),
            )
            channels, filters = groups * rng.choice([1, 2, 18], 2)
            image = tuple(rng.randint(4, 8, rank))
            shape = (*image, channels) if last else (channels, *image)
            options = {
                "kernel_size": tuple(rng.randint(1, 5, rank)),
                "strides": tuple(rng.randint(1, 4, rank)),
                "padding": str(rng.choice(["same", "valid"])),
                "channels_last": last,
            }
            if groups == 1 and rng.rand() < 0.6:
                conv = nengo.transforms.ConvolutionTranspose(filters, shape, **options)
            else:
                conv = nengo.Convolution(filters, shape, groups=groups, **options)
            neuron_type = (nengo.LIF(), nengo.LIFRate())[rng.randint(2)]
            source = driven(neuron_type, rng.uniform(0, 60, conv.size_in))
            target = nengo.Node(size_in=conv.size_out)
            nengo.Connection(source, target, transform=conv, synapse=None)
            nengo.Probe(target)
    data = run(net, 4, "float64")
    for probe, right in reference(net, 4).items():
        assert_matches(data[probe], right, 1e-12, probe)
