"""
Sparse spiking networks, beside Brian2 in C++ standalone mode.

Brian2 needs an environment of its own, and a C++ compiler::

    python -m venv brian && brian/bin/pip install brian2==2.9.0 "numpy<2.3" setuptools
    BRIAN2_PYTHON=brian/bin/python python -m nengo_dl.benchmarks spiking
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nengo
import numpy as np
import scipy.sparse

import nengo_dl
from nengo_dl.benchmarks.fresh import in_fresh_process, peak_mib

Row = dict[str, object]

DT = 1e-4


def _sparse(
    rng: np.random.RandomState, posts: int, pres: int, per_post: int, weight: float
) -> nengo.Sparse:
    rows = np.repeat(np.arange(posts), per_post)
    columns = rng.randint(pres, size=rows.size)
    entries = np.full(rows.size, weight), (rows, columns)
    matrix = scipy.sparse.csr_matrix(entries, (posts, pres))
    return nengo.Sparse(matrix.shape, init=matrix)


def _population(n: int, bias: float, tau_ref: float) -> nengo.Ensemble:
    """Neurons, and a probe of their mean rate."""
    cells = nengo.LIF(tau_rc=0.02, tau_ref=tau_ref, min_voltage=-100)
    pool = nengo.Ensemble(
        n, 1, neuron_type=cells, gain=np.ones(n), bias=np.full(n, bias)
    )
    rate = nengo.Node(size_in=1)
    nengo.Connection(pool.neurons, rate, transform=np.full((1, n), 1 / n), synapse=None)
    nengo.Probe(rate)
    return pool


def cuba(n: int = 4000) -> nengo.Network:
    """The current-based network of Brette et al. 2007, in plain Nengo."""
    rng, excitatory = np.random.RandomState(0), 4 * n // 5
    with nengo.Network(seed=0) as net:
        neurons = _population(n, bias=1.1, tau_ref=0.005).neurons
        for pre, per_post, jump, tau in (
            (neurons[:excitatory], 64, 0.162, 0.005),
            (neurons[excitatory:], 16, -0.9, 0.01),
        ):
            weights = _sparse(rng, n, pre.size_out, per_post, jump * tau)
            nengo.Connection(pre, neurons, transform=weights, synapse=tau)
    return net


def delayed() -> nengo.Network:
    """After Brunel 2000: 10 million synapses, delayed by 1.5 ms, in plain Nengo."""
    rng = np.random.RandomState(0)
    delay = nengo.LinearFilter([1], [1] + [0] * 14, analog=False)
    with nengo.Network(seed=0) as net:
        neurons = _population(10_000, bias=3.0, tau_ref=0.002).neurons
        late = nengo.Node(size_in=10_000)
        nengo.Connection(neurons, late, synapse=delay)
        for pre, per_post, jump in (
            (late[:8000], 800, 0.01),
            (late[8000:], 200, -0.05),
        ):
            weights = _sparse(rng, 10_000, pre.size_out, per_post, jump * 0.02)
            nengo.Connection(pre, neurons, transform=weights, synapse=0.001)
    return net


def plastic() -> nengo.Network:
    """The same with delays of 0.5 to 2.5 ms, and STDP on the excitatory synapses."""
    tau, delays = 0.001, nengo.dists.Choice(np.arange(5, 26) * DT)
    rule = nengo_dl.STDP(0.02, 0.02, 0.002 * tau, 0.0021 * tau, 0, 0.4 * tau)
    with nengo.Network(seed=0) as net:
        neurons = _population(10_000, bias=3.0, tau_ref=0.002).neurons
        project = partial(nengo_dl.Projection, post=neurons, delays=delays, synapse=tau)
        project(neurons[:8000], fan_in=800, weights=0.2 * tau, plasticity=rule)
        project(neurons[8000:], fan_in=200, weights=-tau)
    return net


#: Each network, and the seconds that are simulated.
NETWORKS: dict[str, tuple[Callable[[], nengo.Network], float]] = {
    "cuba": (cuba, 5.0),
    "cuba_large": (partial(cuba, 100_000), 0.5),
    "delayed": (delayed, 1.0),
    "plastic": (plastic, 0.5),
}
#: For "recorded": neurons, and the seconds for which all their spikes are kept.
RECORDED = ((10_000, 10.0), (100_000, 10.0), (1_000_000, 0.5))


def _pin(n_cores: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:n_cores])


def _ours(
    name: str, dtype: str, n_cores: int, engine: str | None
) -> tuple[float, float]:
    _pin(n_cores)
    make, seconds = NETWORKS[name]
    net = make()
    with nengo_dl.Simulator(
        net, DT, dtype=dtype, engine=engine, progress_bar=False
    ) as sim:
        sim.step()
        # On one core, both sides count the processor's time.
        clock = time.process_time if n_cores == 1 else time.perf_counter
        start = clock()
        sim.run(seconds)
        elapsed = clock() - start
    rates = sim.data[net.probes[0]]
    return elapsed / seconds * DT * 1e6, float(rates[len(rates) // 2 :].mean())


def brian2(*arguments: object) -> dict:
    """What ``brian2_peer.py`` prints, on one core."""
    python = os.environ.get("BRIAN2_PYTHON", sys.executable)
    script = Path(__file__).with_name("brian2_peer.py")
    command = [python, "-P", str(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{done.stderr[-2000:]}\nBrian2 did not run.\n{__doc__}")
    return json.loads(done.stdout.splitlines()[-1])


def beside_brian2(name: str, engine: str | None) -> list[Row]:
    """One row. Neither side's times include building or compiling."""
    peer = brian2(name, NETWORKS[name][1])
    us, hz = in_fresh_process(_ours, name, "float32", 1, engine)
    us_64, _ = in_fresh_process(_ours, name, "float64", 1, engine)
    us_2, _ = in_fresh_process(_ours, name, "float32", 2, engine)
    row = {"name": name, "brian2_hz": peer["hz"], "hz": hz, "brian2_us": peer["us"]}
    row |= {"us": us, "us_64": us_64, "us_2_cores": us_2}
    return [row | {"speedup": peer["us"] / us, "speedup_64": peer["us"] / us_64}]


def _recorded(n: int, seconds: float, engine: str | None) -> Row:
    with cuba(n) as net:
        probe = nengo.Probe(net.ensembles[0].neurons)
    with nengo_dl.Simulator(net, DT, engine=engine, progress_bar=False) as sim:
        sim.step()
        start = time.perf_counter()
        sim.run(seconds)
        elapsed = time.perf_counter() - start
        spikes = sim.spikes(probe)
    assert not isinstance(spikes, list)
    count = len(spikes.times)
    row = {"neurons": n, "simulated_s": seconds, "spikes": count, "s": elapsed}
    return row | {"ns_per_event": elapsed / (80 * count) * 1e9, "mib": peak_mib()}


def by_size(name: str, engine: str | None) -> list[Row]:
    """``cuba`` with every spike recorded, at three sizes."""
    return [in_fresh_process(_recorded, *size, engine) for size in RECORDED]
