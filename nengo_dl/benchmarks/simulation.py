"""One network in ``nengo.Simulator`` and in ours: time, memory and agreement."""

import functools
import importlib
import time
from dataclasses import dataclass
from typing import Any

import nengo
import numpy as np

import nengo_dl
from nengo_dl.benchmarks.fresh import (
    best_of,
    in_fresh_process,
    in_peer_process,
    peak_mib,
)
from nengo_dl.benchmarks.irregular import NETWORKS
from nengo_dl.benchmarks.workloads import WORKLOADS

WARM_STEPS, REPEATS, EXACT_STEPS = 2000, 5, 200

#: ``tiny`` again, driven by one ``step()`` call a step.
STEPPED = "tiny_by_step"
FACTORIES = {**WORKLOADS, STEPPED: WORKLOADS["tiny"], **NETWORKS}


@dataclass(frozen=True)
class Measured:
    first_s: float
    warm_us: float
    peak_mib: float
    output: np.ndarray


def _measure(name: str, ours: bool, engine: str | None) -> Measured:
    net = FACTORIES[name]()
    make = nengo.Simulator
    if ours:
        make = functools.partial(nengo_dl.Simulator, engine=engine)
    start = time.perf_counter()

    with make(net, progress_bar=False) as sim:

        def run(n_steps: int) -> np.ndarray:
            sim.clear_probes()
            if name == STEPPED:
                for _ in range(n_steps):
                    sim.step()
            else:
                sim.run_steps(n_steps)
            return sim.data[net.probe]

        output = np.array(run(1000))
        first_s = time.perf_counter() - start
        warm_us = 1e6 * best_of(REPEATS, lambda: run(WARM_STEPS)) / WARM_STEPS
    return Measured(first_s, warm_us, peak_mib(), output)


def _in_float64(name: str, engine: str | None) -> np.ndarray:
    net = FACTORIES[name]()
    with nengo_dl.Simulator(
        net, dtype="float64", engine=engine, progress_bar=False
    ) as sim:
        sim.run_steps(EXACT_STEPS)
    return np.array(sim.data[net.probe])


def _import_seconds() -> float:
    return best_of(1, lambda: importlib.import_module("nengo_dl.simulator"))


def compare(name: str, engine: str | None) -> list[dict[str, Any]]:
    """One row of figures for the network called ``name``."""
    peer = in_peer_process(_measure, name, False, None)
    ours = in_fresh_process(_measure, name, True, engine)
    exact = in_fresh_process(_in_float64, name, engine)
    error = np.linalg.norm(ours.output - peer.output) / np.linalg.norm(peer.output)
    row = {
        "name": name,
        "nengo_us": peer.warm_us,
        "us": ours.warm_us,
        "speedup": peer.warm_us / ours.warm_us,
        "nengo_first_s": peer.first_s,
        "first_s": ours.first_s,
        "import_s": in_peer_process(_import_seconds),
        "nengo_mib": peer.peak_mib,
        "mib": ours.peak_mib,
        "rms_32": float(error),
        "max_64": float(np.abs(exact - peer.output[:EXACT_STEPS]).max()),
    }
    return [row]
