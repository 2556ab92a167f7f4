"""One network in ``nengo.Simulator`` and in ours: time, memory and agreement."""

import contextlib
import functools
import io
import time
from dataclasses import dataclass
from typing import Any

import nengo
import numpy as np

import nengo_dl
from nengo_dl.benchmarks import own_code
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
FACTORIES = {**WORKLOADS, STEPPED: WORKLOADS["tiny"], **NETWORKS, **own_code.NETWORKS}


@dataclass(frozen=True)
class Measured:
    first_s: float
    warm_us: float
    peak_mib: float
    output: np.ndarray


def _measure(name: str, launched: float, options: dict[str, Any] | None) -> Measured:
    """Our simulator with these options, or without any, Nengo's."""
    net = FACTORIES[name]()
    make = nengo.Simulator
    if options is not None:
        make = functools.partial(nengo_dl.Simulator, **options)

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
        first_s = time.time() - launched
        warm_us = 1e6 * best_of(REPEATS, lambda: run(WARM_STEPS)) / WARM_STEPS
    return Measured(first_s, warm_us, peak_mib(), output)


def _explained(name: str, engine: str | None) -> tuple[float, float]:
    with nengo_dl.Simulator(
        FACTORIES[name](), engine=engine, progress_bar=False
    ) as sim:
        sim.run_steps(1000)
        with contextlib.redirect_stdout(io.StringIO()):
            explained = sum(sim.explain().column("µs per step"))
        seconds = best_of(REPEATS, lambda: sim.run_steps(WARM_STEPS))
    return 1e6 * seconds / WARM_STEPS, explained


def beside_explain(name: str, engine: str | None) -> list[dict[str, Any]]:
    """For each network, the step of a run and the total of ``explain``."""
    names = (*WORKLOADS, *NETWORKS, *own_code.NETWORKS)
    pairs = {name: _explained(name, engine) for name in names}
    return [
        {"name": name, "us": us, "explained_us": said, "ratio": said / us}
        for name, (us, said) in pairs.items()
    ]


def compare(name: str, engine: str | None) -> list[dict[str, Any]]:
    """One row of figures for the network called ``name``."""
    peer = in_peer_process(_measure, name, time.time(), None)
    ours, exact = (
        in_fresh_process(
            _measure, name, time.time(), {"engine": engine, "dtype": dtype}
        )
        for dtype in ("float32", "float64")
    )
    error = np.linalg.norm(ours.output - peer.output) / np.linalg.norm(peer.output)
    row = {
        "name": name,
        "nengo_us": peer.warm_us,
        "us": ours.warm_us,
        "speedup": peer.warm_us / ours.warm_us,
        "speedup_64": peer.warm_us / exact.warm_us,
        "nengo_first_s": peer.first_s,
        "first_s": ours.first_s,
        "nengo_mib": peer.peak_mib,
        "mib": ours.peak_mib,
        "rms_32": float(error),
        "max_64": float(np.abs(exact.output - peer.output)[:EXACT_STEPS].max()),
    }
    return [row]
