"""The compiled loops give NumPy's samples and Nengo's filtering."""

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.hosts import noise_kernels
from nengo_dl.tests.oracle import assert_matches, reference


@pytest.mark.parametrize("seed", range(3))
def test_samples_and_the_generator_after_them_are_numpys(seed, rng, monkeypatch):
    monkeypatch.setattr(noise_kernels, "_FEWEST", 2)
    ours, theirs = np.random.RandomState(seed), np.random.RandomState(seed)
    for n in [100_001, *rng.randint(1, 9000, 30), *rng.randint(1, 30, 400)]:
        got = noise_kernels.standard_normal(ours, n)
        # A compiler may have fused a product and a sum in NumPy's own loop.
        np.testing.assert_allclose(got, theirs.standard_normal(n), rtol=0, atol=1e-12)
        assert n % 3 or ours.bytes(4) == theirs.bytes(4)
    assert ours.rand() == theirs.rand()


@pytest.mark.parametrize(
    "synapse",
    [
        nengo.Lowpass(0),
        nengo.Lowpass(0.01),
        nengo.Alpha(0.01),
        nengo.LinearFilter([0.002, 1], [0.01, 1]),
        nengo.LinearFilter([1], [1e-6, 3e-4, 0.03, 1]),
    ],
    ids=repr,
)
def test_wide_noise_is_nengos_whether_drawn_at_once_or_step_by_step(synapse):
    noise = nengo.processes.FilteredNoise(synapse, nengo.dists.Gaussian(0.5, 2))
    with nengo.Network(seed=0) as net:
        probe = nengo.Probe(nengo.Node(noise, size_out=101))
    with nengo_dl.Simulator(net, dtype="float64") as sim:
        for n_steps in (51, 1, 1, 47):
            sim.run_steps(n_steps)
    assert_matches(sim.data[probe], reference(net, 100)[probe], 1e-12)
