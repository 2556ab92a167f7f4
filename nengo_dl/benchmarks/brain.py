"""Large networks: the wait for a first result, and the step of a whole brain."""

import os
import time
from collections.abc import Callable
from typing import Any

import nengo
import numpy as np

import nengo_dl
from nengo_dl.benchmarks import irregular
from nengo_dl.benchmarks.fresh import (
    best_of,
    in_fresh_process,
    in_peer_process,
    peak_mib,
)

STEPS = 100
# What a LIF neuron cannot do without, in float32: it reads an encoder, a bias and
# a decoder, and reads and writes its voltage and refractory time.
ARRAYS, BYTES_MOVED = 5, 28


def brain(areas: int = 24, dimensions: int = 64) -> nengo.Network:
    """
    Gated memories and bindings under one action selection, in Spaun's proportions.

    It has 550,000 neurons, nearly all in ensembles of 50 in one dimension.
    """
    networks, rng = nengo.networks, np.random.RandomState(0)
    radius = 3.5 / dimensions**0.5
    with nengo.Network(seed=0) as net:
        signal = nengo.processes.WhiteSignal(2.0, 4, 0.5 / dimensions**0.5, seed=1)
        stimulus = previous = nengo.Node(signal, size_out=dimensions)
        selector = networks.BasalGanglia(areas, 100)
        thalamus = networks.Thalamus(areas, 50)
        nengo.Connection(selector.output, thalamus.input)
        output = nengo.Node(size_in=dimensions)
        for i in range(areas):
            gate, memory, route = (
                networks.EnsembleArray(50, dimensions, radius=radius) for _ in range(3)
            )
            binding = networks.CircularConvolution(100, dimensions)
            nengo.Connection(stimulus, binding.input_a, transform=2)
            nengo.Connection(previous, binding.input_b, transform=2)
            nengo.Connection(binding.output, gate.input)
            nengo.Connection(memory.output, gate.input, transform=-1)
            nengo.Connection(gate.output, memory.input, transform=2, synapse=0.1)
            nengo.Connection(memory.output, memory.input, synapse=0.1)
            closed = nengo.Ensemble(50, 1, intercepts=nengo.dists.Uniform(0.3, 1))
            nengo.Connection(thalamus.output[i], closed)
            silence = np.full((50 * dimensions, 1), -2.0)
            nengo.Connection(closed, gate.add_neuron_input(), transform=silence)
            nengo.Connection(memory.output, route.input)
            utility = rng.normal(size=(1, dimensions)) / dimensions**0.5
            nengo.Connection(route.output, selector.input[i], transform=utility)
            nengo.Connection(route.output, output)
            previous = route.output if i % 3 == 0 else stimulus
        net.probe = nengo.Probe(output, synapse=0.02)
    return net


def wide() -> nengo.Network:
    """One ensemble of 12,800 neurons in 16 dimensions. Nengo needs 13 GiB for it."""
    with nengo.Network(seed=0) as net:
        net.probe = nengo.Probe(nengo.Ensemble(12_800, 16), synapse=0.01)
    return net


#: Each name has a prefix, to tell it from the benchmark of the same network's step.
BUILDS: dict[str, Callable[[], nengo.Network]] = {
    f"build_{make.__name__}": make
    for make in (*irregular.NETWORKS.values(), brain, wide)
}


def _nengos(name: str) -> dict[str, float]:
    net = BUILDS[name]()
    seconds = best_of(1, lambda: nengo.builder.Model().build(net))
    return {"neurons": net.n_neurons, "nengo_build_s": seconds, "nengo_mib": peak_mib()}


def _ours(name: str, engine: str | None) -> dict[str, float]:
    net = BUILDS[name]()
    start = time.perf_counter()
    with nengo_dl.Simulator(net, engine=engine, progress_bar=False) as sim:
        sim.run_steps(STEPS)
        return {"first_s": time.perf_counter() - start, "mib": peak_mib()}


def first_result(name: str, engine: str | None) -> list[dict[str, Any]]:
    """The row of one of ``BUILDS``."""
    row = in_peer_process(_nengos, name) | in_fresh_process(_ours, name, engine)
    return [{"name": name, **row, "ratio": row["first_s"] / row["nengo_build_s"]}]


def _nengos_step() -> float:
    with nengo.Simulator(brain(), progress_bar=False) as sim:
        return best_of(3, lambda: sim.run_steps(20)) / 20


def _bound(n_neurons: int) -> float:
    """The seconds in which one core moves a step's bytes, in arrays as large in all."""
    x, y = np.ones((2, ARRAYS * n_neurons // 2), np.float32)
    seconds = best_of(100, lambda: np.add(x, y, out=x))
    return seconds * BYTES_MOVED * n_neurons / (3 * x.nbytes)


def _our_steps(engine: str | None) -> dict[str, float]:
    from nengo_dl.engines.native.crew import LIMIT

    net, model, seconds = brain(), nengo.builder.Model(), {}
    for name, network in (("all", net), ("one", None)):
        options = {"model": model, "engine": engine, "progress_bar": False}
        with nengo_dl.Simulator(network, **options) as sim:
            seconds[name] = best_of(4, lambda: sim.run_steps(1000)) / 1000
        os.environ[LIMIT] = "1"
    return seconds | {"bound": _bound(net.n_neurons), "neurons": net.n_neurons}


def step(name: str, engine: str | None) -> list[dict[str, Any]]:
    """One row for the step of `brain`."""
    peer, ours = in_peer_process(_nengos_step), in_fresh_process(_our_steps, engine)
    each = 1e9 / ours["neurons"]
    row = {
        "name": name,
        "nengo_us": 1e6 * peer,
        "us": 1e6 * ours["all"],
        "speedup": peer / ours["all"],
        "ns": each * ours["all"],
        "one_core_ns": each * ours["one"],
        "one_core_bound_ns": each * ours["bound"],
    }
    return [row]
