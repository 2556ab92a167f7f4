"""How time and memory grow with the size of a model and the length of a run."""

import time
from typing import Any

import nengo
from nengo.utils.progress import Progress, ProgressBar

import nengo_dl
from nengo_dl.benchmarks.fresh import (
    best_of,
    in_fresh_process,
    in_peer_process,
    peak_mib,
)
from nengo_dl.benchmarks.irregular import random_graph
from nengo_dl.benchmarks.workloads import integrator

#: Numbers of ensembles, each of 100 neurons.
SIZES = {"planning": (200, 500, 1000, 2000), "million": (1000, 10_000)}
LENGTHS = (10_000, 100_000, 1_000_000)
WARM_STEPS = 200


class _Stopwatch(ProgressBar):
    """Times the builder's part of making a simulator."""

    seconds = 0.0

    def update(self, progress: Progress) -> None:
        self.seconds = progress.elapsed_seconds()


def _nengo_build(n_ensembles: int) -> float:
    net = random_graph(n_ensembles)
    return best_of(1, lambda: nengo.builder.Model().build(net))


def _ours(n_ensembles: int, engine: str | None) -> dict[str, float]:
    net, builder = random_graph(n_ensembles), _Stopwatch()
    start = time.perf_counter()
    with nengo_dl.Simulator(net, engine=engine, progress_bar=builder) as sim:
        sim.step()
        ready_s = time.perf_counter() - start
        warm_s = best_of(3, lambda: sim.run_steps(WARM_STEPS, progress_bar=False))
    return {
        "build_s": builder.seconds,
        "plan_s": ready_s - builder.seconds,
        "plan_ms_each": 1e3 * (ready_s - builder.seconds) / n_ensembles,
        "ns": 1e9 * warm_s / (WARM_STEPS * net.n_neurons),
        "mib": peak_mib(),
    }


def by_size(name: str, engine: str | None) -> list[dict[str, Any]]:
    """A row for each size of ``random_graph`` that ``name`` stands for."""
    return [
        {
            "name": name,
            "ensembles": n,
            "nengo_build_s": in_peer_process(_nengo_build, n),
            **in_fresh_process(_ours, n, engine),
        }
        for n in SIZES[name]
    ]


def _peak_after(n_steps: int, engine: str | None) -> float:
    net = integrator(16)
    net.probe.sample_every = 1.0
    with nengo_dl.Simulator(net, engine=engine, progress_bar=False) as sim:
        sim.run_steps(n_steps)
    return peak_mib()


def by_length(name: str, engine: str | None) -> list[dict[str, Any]]:
    """A row for each length of run, with a probe that records once a second."""
    return [
        {"name": name, "steps": n, "mib": in_fresh_process(_peak_after, n, engine)}
        for n in LENGTHS
    ]
