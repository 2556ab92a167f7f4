"""``nengo-dl run``: simulate a script's model, and compare with Nengo if asked."""

import functools
import pickle
import random
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle
import nengo
import numpy as np
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.command import results
from nengo_dl.command.script import Script, load
from nengo_dl.tables import Table

WARM_STEPS = 1000


@dataclass(frozen=True)
class Run:
    traces: dict[str, results.ProbeRecord]
    total_s: float
    warm_us: float | None


def _simulate(make: Callable[..., Any], script: Script, args: Namespace) -> Run:
    n_steps, warm_us = round(args.time / args.dt), None
    start = time.perf_counter()
    with make(script.model, dt=args.dt) as sim:
        if args.compare:  # node functions may draw from the global generators
            np.random.seed(script.model.seed)
            random.seed(int(script.model.seed))
        sim.run_steps(n_steps)
        traces = {
            name: results.ProbeRecord.read(sim, probe, n_steps)
            for name, probe in script.probes.items()
        }
        total_s = time.perf_counter() - start
        if args.compare:
            # From time 0, since an input may be defined only for the time asked for.
            sim.reset()
            again, start = min(n_steps, WARM_STEPS), time.perf_counter()
            sim.run_steps(again, progress_bar=False)
            warm_us = 1e6 * (time.perf_counter() - start) / again
    return Run(traces, total_s, warm_us)


def _twin(script: Script) -> Script:
    """A copy with its own Python state, so that neither run disturbs the other."""
    try:
        # Nengo warns about each pass-through node that it unpickles.
        with warnings.catch_warnings(action="ignore"):
            return pickle.loads(cloudpickle.dumps(script))
    except (TypeError, pickle.PicklingError) as error:
        raise ValidationError(
            f"Nengo needs its own copy of the model, which failed: {error}. Leave "
            "--compare out for a model that holds files or devices.",
            attr="--compare",
        ) from error


def _speeds(ours: Run, theirs: Run) -> Table:
    assert ours.warm_us is not None and theirs.warm_us is not None
    return Table(
        "Speed",
        ["simulator", "build and run (s)", "warm (us per step)"],
        [
            ["nengo", theirs.total_s, theirs.warm_us],
            ["nengo_dl", ours.total_s, ours.warm_us],
        ],
        [
            f"Warm, nengo_dl runs at {theirs.warm_us / ours.warm_us:.1f} times Nengo's "
            "speed. Its first run also compiles its kernels."
        ],
    )


def run(args: Namespace) -> None:
    """Carry out the command."""
    n_steps = round(args.time / args.dt)
    if n_steps < 1:
        raise ValidationError(
            f"expected at least one step of {args.dt} s, got {args.time} s.", "--time"
        )
    script = load(args.script)
    if script.probes_added:
        print("The model has no probes, so its top-level objects are recorded.")
    if not script.probes and (args.out or args.plot or args.compare):
        raise ValidationError(
            "the model has nothing to record. Add a nengo.Probe to it.", "script"
        )

    make = functools.partial(nengo_dl.Simulator, dtype=args.dtype)
    if args.compare:
        nengo.rc["decoder_cache"]["enabled"] = "False"  # it would favour the second
        if script.model.seed is None:
            script.model.seed = 0
        twin = _twin(script)
    ours = _simulate(make, script, args)
    print(f"Simulated {n_steps * args.dt:g} s in {ours.total_s:.2f} s, build included.")
    if args.out:
        results.save_archive(ours.traces, args.dt * np.arange(1, n_steps + 1), args.out)
        print(f"Wrote {args.out}")
    if args.plot:
        results.save_plot(ours.traces, args.plot)
        print(f"Wrote {args.plot}")

    if not args.compare:
        print(f"\n{results.summary(ours.traces, None)}")
        return
    make = functools.partial(nengo.Simulator, progress_bar=sys.stdout.isatty())
    theirs = _simulate(make, twin, args)
    print(f"\n{results.summary(ours.traces, theirs.traces)}")
    if any(trace.values.dtype != np.float64 for trace in ours.traces.values()):
        print("In float32 some spikes move by a step. --dtype float64 removes that.")
    print(f"\n{_speeds(ours, theirs)}")
