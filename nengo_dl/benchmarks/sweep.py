"""A sweep of small models, beside a loop over ``nengo.Simulator``."""

import time
from typing import Any

import nengo
import numpy as np

from nengo_dl.benchmarks.fresh import in_fresh_process, in_peer_process

SECONDS = 2.0
CASES = [{"seed": i, "gain": 0.1 + i / 400} for i in range(200)]


def leaky_square(seed: int, gain: float) -> nengo.Network:
    """300 neurons that integrate a sine, and square the result."""
    with nengo.Network(seed=seed) as net:
        first, memory, last = (nengo.Ensemble(100, 1) for _ in range(3))
        nengo.Connection(nengo.Node(lambda t: np.sin(6 * t)), first)
        nengo.Connection(first, memory, transform=gain, synapse=0.1)
        nengo.Connection(memory, memory, transform=0.9, synapse=0.1)
        nengo.Connection(memory, last, function=lambda x: x * x)
        net.probe = nengo.Probe(last, synapse=0.02)
    return net


def _loop(cases: list[dict[str, Any]]) -> tuple[float, np.ndarray]:
    start, outputs = time.perf_counter(), []
    for case in cases:
        net = leaky_square(**case)
        with nengo.Simulator(net, progress_bar=False) as sim:
            sim.run(SECONDS)
        outputs.append(sim.data[net.probe])
    return time.perf_counter() - start, np.array(outputs)


def _sweep(cases: list[dict[str, Any]], engine: str | None) -> tuple[float, np.ndarray]:
    from nengo_dl.sweeps import sweep

    start = time.perf_counter()
    results = sweep(leaky_square, cases, SECONDS, engine=engine, progress_bar=False)
    return time.perf_counter() - start, np.array([row["probe"] for row in results])


def beside_a_loop(name: str, engine: str | None) -> list[dict[str, Any]]:
    """One row. Both times include making and building the networks."""
    nengo_s, expected = in_peer_process(_loop, CASES)
    seconds, found = in_fresh_process(_sweep, CASES, engine)
    row = {"name": name, "cases": len(CASES), "nengo_s": nengo_s, "s": seconds}
    error = float(np.linalg.norm(found - expected) / np.linalg.norm(expected))
    return [row | {"speedup": nengo_s / seconds, "rms_32": error}]
