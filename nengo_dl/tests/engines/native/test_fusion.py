"""Neurons that encode and decode for themselves, among those that do not."""

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.engines.native import formula_steps, fusion
from nengo_dl.tests.oracle import assert_matches, reference


def mixed(rng):
    """Mostly narrow ensembles, of sizes around those of a vector."""
    with nengo.Network(seed=0) as net:
        net.config[nengo.Ensemble].n_eval_points = 40
        net.config[nengo.Ensemble].neuron_type = (nengo.LIF(), nengo.Tanh())[
            rng.randint(2)
        ]
        net.config[nengo.Ensemble].intercepts = nengo.dists.Uniform(-1, 0)
        source, usual = nengo.Node(rng.uniform(-0.4, 0.4, 9)), rng.randint(1, 4)
        for _ in range(rng.randint(1, 25)):
            size = rng.choice([1, 3, 7, 8, 9, 15, 16, 17, 31, 32, 50, 100, 100])
            ens = nengo.Ensemble(
                size, usual if rng.rand() < 0.8 else rng.choice([1, 9])
            )
            if rng.rand() < 0.9:
                nengo.Connection(source[: ens.dimensions], ens, synapse=0.002)
            if rng.rand() < 0.2:
                weights = rng.uniform(-1, 1, (size, 1))
                nengo.Connection(source[0], ens.neurons, transform=weights)
            for rows in rng.choice([1, 1, 1, 2, 20], rng.randint(3)):
                target, weights = (
                    nengo.Node(size_in=rows),
                    rng.rand(rows, ens.dimensions),
                )
                nengo.Connection(ens, target, transform=weights, synapse=None)
                nengo.Probe(target)
            if rng.rand() < 0.1:
                nengo.Probe(ens.neurons, rng.choice(["input", "output"]))
        nengo.Probe(source)
    return net


@pytest.mark.parametrize("threads", [1, 3])
def test_random_mixtures_match_nengo(threads, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(threads))
    monkeypatch.setattr("nengo_dl.engines.native.assembler._THREAD_WORK", 500)
    if threads > 1:
        monkeypatch.setattr(formula_steps, "_BEYOND_THE_CACHE", 0)
    widths, arrange = set(), fusion.arrange

    def spy(asm):
        arrange(asm)
        widths.update((f.n_in, f.n_out) for f in asm.fusions.values())

    monkeypatch.setattr(fusion, "arrange", spy)
    for seed in range(20):
        net = mixed(np.random.RandomState([seed, threads]))
        right = reference(net, 8)
        for dtype, tolerance in (("float64", 1e-11), ("float32", 2e-3)):
            with nengo_dl.Simulator(net, dtype=dtype, engine="native") as sim:
                sim.run_steps(8)
            for probe in net.probes:
                assert_matches(sim.data[probe], right[probe], tolerance, (seed, probe))
    assert len(widths) >= 4
