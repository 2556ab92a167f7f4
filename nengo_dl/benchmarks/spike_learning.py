"""
How well one spiking layer learns with every default, on three tasks.

Usage: python -m nengo_dl.benchmarks.spike_learning [yin_yang digits timing] [--seeds 3]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import nengo
import numpy as np

import nengo_dl
from nengo_dl.benchmarks.spike_trains import BATCH, HIDDEN, Labelled, digits
from nengo_dl.losses import PooledCrossEntropy
from nengo_dl.networks import Readout, SpikingLayer


def yin_yang(n: int, seed: int, steps: int = 50) -> Labelled:
    """
    Yin (0), yang (1) and their dots (2), after Kriener et al. 2022, arXiv:2102.08211.

    Each of x, y, 1 - x and 1 - y is the time of one spike, in the first 60% of the
    steps. A fifth channel fires at step 0. The classes are equally frequent.
    """
    rng, drawn = np.random.RandomState(seed), 20 * n + 500
    y = rng.permutation(n) % 3
    z = 0.5 * np.sqrt(rng.rand(drawn)) * np.exp(2j * np.pi * rng.rand(drawn))
    left, right = abs(z + 0.25), abs(z - 0.25)  # the distances to the dots' centres
    yin = (left <= 0.25) | ((z.imag > 0) & (right > 0.25))
    region = np.where(np.minimum(left, right) < 0.1, 2, np.where(yin, 0, 1))
    points = np.zeros(n, complex)
    for label in range(3):
        points[y == label] = z[region == label][: np.sum(y == label)]
    values = 0.5 + np.stack([points.real, points.imag, -points.real, -points.imag], 1)
    times = np.pad(np.rint(values * 0.6 * steps), ((0, 0), (0, 1)))
    return (np.arange(steps)[:, None] == times[:, None]).astype("uint8"), y


def timing(n: int, seed: int) -> Labelled:
    """
    Ten classes, each of which gives 16 channels a lag of up to 20 of 80 steps.

    Every channel fires once at its lag, give or take a step, after a random start, and
    twice at random. So only the channels' timing against each other tells the class.
    """
    lags, rng = (
        np.random.RandomState(0).randint(21, size=(10, 16)),
        np.random.RandomState(seed),
    )
    x, y = np.zeros((n, 80, 16), "uint8"), rng.permutation(n) % 10
    pattern = lags[y] + rng.randint(30, size=(n, 1)) + rng.randint(3, size=(n, 16))
    for steps in (pattern, *rng.randint(80, size=(2, n, 16))):
        x[np.arange(n)[:, None], steps, np.arange(16)] = 1
    return x, y


@dataclass(frozen=True)
class Task:
    """The data, the budget, and the two things that the layer is told."""

    make: Callable[[int, int], Labelled]
    examples: int
    epochs: int
    recurrent: bool = False
    max_delay: float = 0


TASKS = {
    "yin_yang": Task(yin_yang, 4096, 20),
    "digits": Task(digits, 2048, 8, recurrent=True),
    "timing": Task(timing, 4096, 10, max_delay=0.025),
}


def accuracy(task: Task, seed: int) -> float:
    """The percentage of new examples, as many again, that are named rightly."""
    (x, y), test = task.make(task.examples, 0), task.make(task.examples, 1)
    with nengo.Network(seed=seed) as net:
        layer = SpikingLayer(
            x.shape[2], HIDDEN, recurrent=task.recurrent, max_delay=task.max_delay
        )
        readout = Readout(HIDDEN, y.max() + 1)
        nengo.Connection(nengo.Node(np.zeros(x.shape[2])), layer.input, synapse=None)
        nengo.Connection(layer.output, readout.input, synapse=None)
        nengo.Probe(readout.output, label="out")
    with nengo_dl.Simulator(net, minibatch_size=BATCH, progress_bar=False) as sim:
        sim.calibrate(x)
        sim.compile("adam", PooledCrossEntropy(), metrics="accuracy")
        sim.fit(x, y, epochs=task.epochs, verbose=0)
        return 100 * float(sim.evaluate(*test, verbose=0)["out_accuracy"])


def yin_yang_limit() -> float:
    """
    What a perfect classifier scores on the same new examples.

    Spike times round each point to a grid, some of whose cells hold two classes.
    """
    counts = np.zeros((31, 31, 3))

    def cells(x: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(x.argmax(axis=1)[:, :2].T)

    for seed in range(2, 12):
        x, y = yin_yang(100_000, seed)
        np.add.at(counts, (*cells(x), y), 1)
    x, y = yin_yang(TASKS["yin_yang"].examples, 1)
    return 100 * float(np.mean(counts.argmax(axis=2)[cells(x)] == y))


def main(arguments: list[str] | None = None) -> None:
    """The command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help="by default, all")
    parser.add_argument("--seeds", type=int, default=3, help="networks for each task")
    options = parser.parse_args(arguments)
    if unknown := set(options.tasks) - set(TASKS):
        parser.error(
            f"there is no task {min(unknown)!r}. The tasks: {', '.join(TASKS)}"
        )
    for name in options.tasks:
        found = [accuracy(TASKS[name], seed) for seed in range(options.seeds)]
        print(f"{name}: mean {np.mean(found):.1f}% of {np.round(found, 1)}", flush=True)
        if name == "yin_yang":
            print(f"yin_yang: a perfect classifier scores {yin_yang_limit():.1f}%")


if __name__ == "__main__":
    main()
