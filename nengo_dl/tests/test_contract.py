"""
Every neuron type, synapse, process, transform and rule gives Nengo's answer.

This file needs only pytest, Keras and Nengo. Select with ``-k``, by family, case,
engine and dtype: ``pytest nengo_dl/tests/test_contract.py -k "rules and graph"``.
"""

import functools
import warnings

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.tests.contract_cases import FAMILIES, SIZE
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference

STEPS, BATCH, DT = 60, 3, 0.001
CHUNKS = (1, 7, 52)
TOLERANCES = {"float64": 1e-9, "float32": 5e-4, "float16": 3e-2}

_rng = np.random.RandomState(0)
INPUTS = 0.7 * np.sin(
    _rng.uniform(0.02, 0.2, (BATCH, 1, SIZE)) * np.arange(STEPS)[:, None]
    + _rng.uniform(0, 6, (BATCH, 1, SIZE))
)


def network(family, example=0):
    """A family's network, its input node, and the probes of each case."""
    with nengo.Network(seed=1) as net:
        nengo_dl.configure_settings(trace=family != "python")
        source = nengo.Node(lambda t: INPUTS[example, (round(t / DT) - 1) % STEPS])
        probes = {name: case(source) for name, case in FAMILIES[family].items()}
    return net, source, probes


def by_case(probes, data):
    return {name: [np.array(data[p]) for p in some] for name, some in probes.items()}


@functools.cache
def expected(family, example):
    net, _, probes = network(family, example)
    return by_case(probes, reference(net, STEPS))


def simulator(net, **options):
    with warnings.catch_warnings():
        # Classes without a kernel, and float16, warn. Other files test that.
        warnings.simplefilter("ignore", UserWarning)
        return nengo_dl.Simulator(net, progress_bar=False, **options)


def once(function):
    """Like ``functools.cache``, but a failure is remembered too."""

    @functools.cache
    def outcome(*args):
        try:
            return function(*args)
        except Exception as error:
            return error

    def cached(*args):
        if isinstance(result := outcome(*args), Exception):
            raise result
        return result

    return cached


@once
def alone(family, engine):
    net, _, probes = network(family)
    with simulator(net, engine=engine, dtype="float64") as sim:
        sim.run_steps(STEPS)
    return by_case(probes, sim.data)


@once
def batched(family, engine, dtype):
    """The results of one whole run, and after a reset, of the same run in chunks."""
    net, source, probes = network(family)
    with simulator(net, engine=engine, dtype=dtype, minibatch_size=BATCH) as sim:
        sim.run_steps(STEPS, data={source: INPUTS})
        whole = by_case(probes, sim.data)
        sim.reset()
        for chunk in np.split(INPUTS, np.cumsum(CHUNKS)[:-1], axis=1):
            sim.run_steps(chunk.shape[1], data={source: chunk})
    return whole, by_case(probes, sim.data)


@once
def predicted(family):
    net, source, probes = network(family)
    with simulator(net, dtype="float64", minibatch_size=BATCH, engine="graph") as sim:
        return by_case(probes, sim.predict({source: INPUTS}, verbose=0))


def check_batch(results, family, case, dtype):
    for example in range(BATCH):
        right = expected(family, example)[case]
        for i, (got, want) in enumerate(zip(results[case], right, strict=True)):
            assert got.dtype == dtype
            # A parameter that the batch shares is recorded once.
            row = got[0] if len(got) == 1 else got[example]
            assert_matches(
                row, want, TOLERANCES[dtype], f"probe {i}, example {example}"
            )


CASES = [(family, case) for family, cases in FAMILIES.items() for case in cases]
RUNS = [(family, case, engine) for engine in ENGINES for family, case in CASES]
each_run = pytest.mark.parametrize("family, case, engine", RUNS)
each_dtype = pytest.mark.parametrize("dtype", ["float64", "float32"])


@pytest.mark.parametrize("family, case", CASES)
def test_the_case_shows_something(family, case):
    assert np.ptp(expected(family, 0)[case][0], axis=0).max() > 1e-3


@each_run
def test_a_single_float64_run_matches_nengo(family, case, engine):
    pairs = zip(alone(family, engine)[case], expected(family, 0)[case], strict=True)
    for i, (got, want) in enumerate(pairs):
        assert_matches(got, want, TOLERANCES["float64"], f"probe {i}")


@each_dtype
@each_run
def test_each_example_of_a_batch_matches_nengo(family, case, engine, dtype):
    check_batch(batched(family, engine, dtype)[0], family, case, dtype)


@each_dtype
@each_run
def test_chunks_after_a_reset_equal_the_whole_run(family, case, engine, dtype):
    whole, chunked = batched(family, engine, dtype)
    for got, want in zip(chunked[case], whole[case], strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("family, case", CASES)
def test_float64_predict_on_the_graph_matches_nengo(family, case):
    check_batch(predicted(family), family, case, "float64")


@pytest.mark.parametrize("case", ["RectifiedLinear", "Sigmoid", "Tanh", "LeakyReLU"])
def test_float16_on_the_graph_is_near_nengo(case):
    check_batch(batched("rates", "graph", "float16")[0], "rates", case, "float16")


@pytest.mark.parametrize("engine", ENGINES)
def test_unseeded_float64_noise_is_nengos_in_the_first_example_only(engine):
    noise = nengo.processes.WhiteNoise(scale=False)
    with nengo.Network(seed=2) as net:
        ens = nengo.Ensemble(10, 2, noise=noise)
        node = nengo.Node(nengo.processes.FilteredNoise(), size_out=2)
        nengo.Connection(node, ens, transform=0.1)
        signal = nengo.Node(nengo.processes.WhiteSignal(0.1, high=50))
        probes = [nengo.Probe(x) for x in (node, signal)]
        probes.append(nengo.Probe(ens.neurons, "input"))
    with simulator(net, engine=engine, dtype="float64", minibatch_size=2) as sim:
        for n_steps in CHUNKS:
            sim.run_steps(n_steps)

    right = reference(net, STEPS)
    for probe in probes:
        assert_matches(sim.data[probe][0], right[probe], TOLERANCES["float64"], probe)
        assert np.abs(sim.data[probe][1] - right[probe]).max() > 0.1


RANDOM_TYPES = [
    wrapper(base, amplitude=0.5)
    for wrapper in (nengo.StochasticSpiking, nengo.PoissonSpiking)
    for base in (nengo.RectifiedLinear(), nengo.Tanh(tau_ref=1 / 4000))
]
BIASES = {nengo.RectifiedLinear: [0, 40, 700, 2500], nengo.Tanh: [-0.5, -0.01, 0.2, 0]}
COPIES = 100


@once
def random_spikes(engine):
    """Spike counts, as (type, example, step, copy, rate): whole, and in chunks."""
    with nengo.Network(seed=3) as net:
        for kind in RANDOM_TYPES:
            bias = np.tile(BIASES[type(kind.base_type)], COPIES)
            ens = nengo.Ensemble(
                bias.size, 1, neuron_type=kind, gain=np.ones(bias.size), bias=bias
            )
            nengo.Probe(ens.neurons)
    runs = []
    with simulator(net, engine=engine, minibatch_size=2) as sim:
        for chunks in ([STEPS], CHUNKS):
            sim.reset()
            for n_steps in chunks:
                sim.run_steps(n_steps)
            counts = np.array([sim.data[p] for p in net.probes]) * DT / 0.5
            assert np.abs(counts - counts.round()).max() < 1e-3
            runs.append(counts.round().reshape(-1, 2, STEPS, COPIES, 4))
    return runs


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("index", range(len(RANDOM_TYPES)))
def test_float32_random_spikes_have_nengos_distribution(index, engine):
    kind, counts = RANDOM_TYPES[index], random_spikes(engine)[0][index]
    bias = np.array(BIASES[type(kind.base_type)], dtype=float)
    mean = DT * kind.base_type.rates(0.0, np.ones(4), bias).ravel()
    fraction = np.abs(mean) % 1
    poisson = isinstance(kind, nengo.PoissonSpiking)
    variance = np.abs(mean) if poisson else fraction * (1 - fraction)

    samples = counts.reshape(-1, 4)
    error = np.abs(samples.mean(axis=0) - mean)
    assert np.all(error <= 4 * np.sqrt(variance / len(samples)) + 1e-9)
    np.testing.assert_allclose(samples.var(axis=0), variance, rtol=0.2, atol=1e-9)
    for axis in range(3):  # examples, steps and neurons draw independently
        busy = np.moveaxis(counts[..., 2], axis, 0)
        assert abs(np.corrcoef(busy[1:].ravel(), busy[:-1].ravel())[0, 1]) < 0.06


@pytest.mark.parametrize("engine", ENGINES)
def test_float32_random_spikes_replay_whatever_the_chunks(engine):
    whole, chunked = random_spikes(engine)
    np.testing.assert_array_equal(chunked, whole)


def test_float32_random_spikes_are_the_same_in_native_and_graph():
    native, graph = (random_spikes(engine)[0] for engine in ENGINES)
    assert np.mean(native != graph) < 1e-4  # a draw on a boundary may round either way
