"""
The networks of ``spiking.py`` in Brian2, in C++ standalone mode on one core.

``python brian2_peer.py NAME SECONDS`` prints microseconds a step and the mean rate, as
JSON. ``python brian2_peer.py pairs`` prints random spike trains, and the weights that
Brian2 learns from them. This script runs alone, in Brian2's environment.
"""

import json
import os
import sys
import tempfile

import brian2 as b
import numpy as np


def _synapses(
    pre: b.Group, post: b.Group, effect: str, rule: tuple | None, **kwargs: object
) -> b.Synapses:
    """``rule`` has the arguments of ``nengo_dl.STDP``."""
    if rule is None:
        return b.Synapses(pre, post, "w : 1", on_pre=effect, **kwargs)
    tau_plus, tau_minus, a_plus, a_minus, low, high = rule
    model = f"""w : 1
        dx/dt = -x / ({tau_plus} * second) : 1 (event-driven)
        dy/dt = -y / ({tau_minus} * second) : 1 (event-driven)"""
    arrive = f"{effect}\nx += 1\nw = clip(w - {a_minus} * y, {low}, {high})"
    fire = f"y += 1\nw = clip(w + {a_plus} * x, {low}, {high})"
    return b.Synapses(pre, post, model, on_pre=arrive, on_post=fire, **kwargs)


def timed(name: str, seconds: float) -> dict:
    """The speed and the rate of one network."""
    b.defaultclock.dt, rng = 0.1 * b.ms, np.random.RandomState(0)
    if name.startswith("cuba"):
        n, bias, tau_ref = 100_000 if name == "cuba_large" else 4000, 1.1, 5
        equations = f"""dv/dt = ({bias} + ge + gi - v) / (20*ms) : 1 (unless refractory)
            dge/dt = -ge / (5*ms) : 1
            dgi/dt = -gi / (10*ms) : 1"""
        pathways = [(0, 4 * n // 5, 64, "ge", 0.162), (4 * n // 5, n, 16, "gi", -0.9)]
    else:
        n, bias, tau_ref = 10_000, 3.0, 2
        equations = f"""dv/dt = ({bias} + ge - v) / (20*ms) : 1 (unless refractory)
            dge/dt = -ge / ms : 1"""
        pathways = [(0, 8000, 800, "ge", 0.2), (8000, n, 200, "ge", -1.0)]
    firing = {"threshold": "v > 1", "reset": "v = 0", "refractory": tau_ref * b.ms}
    pool = b.NeuronGroup(n, equations, method="exact", **firing)
    pool.v, rate = rng.rand(n), b.PopulationRateMonitor(pool)
    network = b.Network(pool, rate)
    for first, last, per_post, target, jump in pathways:
        learns = name == "plastic" and jump > 0
        rule = (0.02, 0.02, 0.002, 0.0021, 0, 0.4) if learns else None
        shared = 1.5 * b.ms if name == "delayed" else None
        synapses = _synapses(pool, pool, f"{target} += w", rule, delay=shared)
        posts = np.repeat(np.arange(n), per_post)
        pres = rng.randint(first, last, size=posts.size)
        order = np.argsort(pres, kind="stable")  # It is fastest with sources in order.
        synapses.connect(i=pres[order], j=posts[order])
        synapses.w = jump
        if name == "plastic":
            synapses.delay = rng.randint(5, 26, size=posts.size) * 0.1 * b.ms
        network.add(synapses)
    network.run(seconds * b.second)
    late = np.asarray(rate.rate)[len(rate.rate) // 2 :]
    return {"us": b.device._last_run_time / seconds * 100, "hz": float(late.mean())}


def pairs() -> dict:
    """Spikes are (step, neuron), with steps of 1 ms. Delays are in steps."""
    b.defaultclock.dt, rng = b.ms, np.random.RandomState(0)
    size, n_steps, rule = 4, 300, (0.02, 0.03, 0.05, 0.04, 0, 1)
    pre, post = (
        np.argwhere(rng.rand(n_steps - 20, size) < 0.08) + [1, 0] for _ in "ab"
    )
    groups = [b.SpikeGeneratorGroup(size, s[:, 1], s[:, 0] * b.ms) for s in (pre, post)]
    indices, delays = rng.randint(size, size=(24, 2)), rng.randint(8, size=24)
    synapses, weights = _synapses(groups[0], groups[1], "", rule), rng.rand(24).round(2)
    synapses.connect(i=indices[:, 1], j=indices[:, 0])
    synapses.w, synapses.delay = weights, delays * b.ms
    b.Network(*groups, synapses).run(n_steps * b.ms)
    arrays = {"pre": pre, "post": post, "indices": indices, "delays": delays}
    arrays |= {"weights": weights, "learned": synapses.w[:]}
    settings = {"brian2": b.__version__, "size": size, "n_steps": n_steps, "rule": rule}
    return settings | {name: array.tolist() for name, array in arrays.items()}


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as folder:
        b.set_device("cpp_standalone", directory=folder)
        b.prefs.devices.cpp_standalone.extra_make_args_unix = []
        what, *seconds = sys.argv[1:]
        print(json.dumps(pairs() if what == "pairs" else timed(what, float(*seconds))))
