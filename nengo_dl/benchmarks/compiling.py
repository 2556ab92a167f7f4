"""What compiling costs in training: the first wait, and memory for each length."""

import time
from typing import Any

import nengo
import numpy as np
import psutil

import nengo_dl
from nengo_dl.benchmarks.fresh import in_fresh_process

ENSEMBLES, LENGTHS, BATCH = 100, 100, 16


def _ring(sizes: list[int]) -> nengo.Network:
    with nengo.Network(seed=0) as net:
        source, output = nengo.Node([0]), nengo.Node(size_in=1)
        pools = [nengo.Ensemble(size, 1) for size in sizes]
        for pool, after in zip(pools, pools[1:] + pools[:1], strict=True):
            nengo.Connection(source, pool)
            nengo.Connection(pool, after)
            nengo.Connection(pool, output)
        nengo.Probe(output)
    return net


def _first_step(sizes: list[int]) -> float:
    import keras

    net, x = _ring(sizes), np.ones((BATCH, 20, 1))
    optimizer, start = keras.optimizers.Adam(), time.perf_counter()
    with nengo_dl.Simulator(net, minibatch_size=BATCH, progress_bar=False) as sim:
        sim.compile(optimizer, loss="mse")
        sim.fit(x, x, verbose=0)
    return time.perf_counter() - start


def unequal(name: str, engine: str | None) -> list[dict[str, Any]]:
    """The seconds to a first training step, beside ensembles of one size."""
    equal_s = in_fresh_process(_first_step, [70] * ENSEMBLES)
    first_s = in_fresh_process(_first_step, list(range(20, 20 + ENSEMBLES)))
    return [{"name": name, "equal_s": equal_s, "first_s": first_s}]


def _lengths(method: str) -> dict[str, Any]:
    lengths, marks = np.random.RandomState(0).permutation(LENGTHS) + 50, []
    with nengo_dl.Simulator(
        _ring([100]), minibatch_size=BATCH, progress_bar=False
    ) as sim:
        sim.compile("adam", loss="mse")
        for length in lengths:
            x = np.ones((BATCH, length, 1))
            getattr(sim, method)(*[x] * (1 if method == "predict" else 2), verbose=0)
            marks.append(
                (psutil.Process().memory_info().rss / 2**20, time.perf_counter())
            )
    mib, seconds = np.subtract(marks[-1], marks[9]) / (LENGTHS - 10)
    # By then, each power of two has had its loop compiled.
    late = (marks[-1][0] - marks[LENGTHS // 2 - 1][0]) / (LENGTHS // 2)
    return {"name": method, "mib_each": mib, "s_each": seconds, "late_mib_each": late}


def by_length(name: str, engine: str | None) -> list[dict[str, Any]]:
    """What each new length of input costs, after the first ten and the first half."""
    return [in_fresh_process(_lengths, m) for m in ("fit", "evaluate", "predict")]
