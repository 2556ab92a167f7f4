"""The jobs of ``jobs.py`` beside the same arithmetic written by hand in TensorFlow."""

import functools
import time
from typing import Any

import nengo_dl
from nengo_dl.benchmarks.fresh import (
    best_of,
    in_fresh_process,
    in_peer_process,
    peak_mib,
)
from nengo_dl.benchmarks.jobs import JOBS


def _by_hand(name: str) -> dict[str, float]:
    from nengo_dl.benchmarks.by_hand import BY_HAND

    call = BY_HAND[name]()
    return {
        "by_hand_ms": 1e3 * best_of(10, lambda: call().numpy()),
        "by_hand_mib": peak_mib(),
    }


def _ours(name: str) -> dict[str, float]:
    import keras

    job = JOBS[name]()
    x, y = job.data()
    start = time.perf_counter()
    with nengo_dl.Simulator(
        job.net, minibatch_size=job.minibatch_size, progress_bar=False
    ) as sim:
        call = functools.partial(sim.predict, {job.source: x}, verbose=0)
        if job.method == "fit":
            sim.compile(keras.optimizers.Adam(1e-4), loss={job.probe: "mse"})
            call = functools.partial(
                sim.fit, {job.source: x}, {job.probe: y}, verbose=0
            )
        call()
        first_s = time.perf_counter() - start
        warm_ms = 1e3 * best_of(3, call) / job.n_minibatches
    return {"ms": warm_ms, "first_s": first_s, "mib": peak_mib()}


def compare(name: str, engine: str | None) -> list[dict[str, Any]]:
    """One row of figures for the job called ``name``. It always runs on the graph."""
    peer, ours = in_peer_process(_by_hand, name), in_fresh_process(_ours, name)
    return [{"name": name, **peer, **ours, "ratio": ours["ms"] / peer["by_hand_ms"]}]
