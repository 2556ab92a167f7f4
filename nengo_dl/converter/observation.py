"""Runs sample data through a converted network, watching chosen objects."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import nengo
import numpy as np

from nengo_dl._support.checks import count_or_none
from nengo_dl.converter.conversion import Conversion
from nengo_dl.converter.options import refuse
from nengo_dl.simulator import Simulator

# Every step of every watched object is held for one minibatch; this bounds that.
_VALUES_PER_MINIBATCH = 2**24
_LARGEST_MINIBATCH = 200
DEFAULT_STEPS = 50


def checked_steps(argument: str, n_steps: object, length: int | None) -> int | None:
    """The steps of an example: the ``length`` of temporal data, or else ``n_steps``."""
    steps = count_or_none(n_steps, f"Converter.{argument}")
    if length and steps not in (None, length):
        raise refuse(
            argument, f"the data has {length} steps, not {steps}. Leave n_steps out."
        )
    return length or steps


@contextmanager
def _probing(network: nengo.Network, objects: list[Any]) -> Iterator[list[nengo.Probe]]:
    """Probes that are in ``network`` only for the time being."""
    with network:
        probes = [
            obj if isinstance(obj, nengo.Probe) else nengo.Probe(obj, synapse=None)
            for obj in objects
        ]
    try:
        yield probes
    finally:
        for probe, obj in zip(probes, objects, strict=True):
            if probe is not obj:
                network.probes.remove(probe)


def observe(
    converter: Conversion,
    objects: list[Any],
    samples: list[np.ndarray],
    steps: int,
    dt: float,
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
    """
    Yield each minibatch of ``samples``, with what ``objects`` put out for it.

    All arrays are (examples, steps, size). A sample with one step is held for all.
    """
    nodes = [converter.inputs[tensor] for tensor in converter.model.inputs]
    size = sum(getattr(obj, "size_out", 0) or obj.size_in for obj in objects + nodes)
    count = len(samples[0])
    batch = max(
        1, min(count, _LARGEST_MINIBATCH, _VALUES_PER_MINIBATCH // (size * steps))
    )
    batch = -(-count // -(-count // batch))
    with _probing(converter.net, objects) as probes:
        sim = Simulator(converter.net, dt=dt, minibatch_size=batch, progress_bar=False)
    # The generator may wait between yields, so `with sim` must not be left open.
    try:
        for start in range(0, count, batch):
            part = [x[start : start + batch] for x in samples]
            rows = np.arange(batch) % len(part[0])  # repeats fill the last minibatch
            held = [np.broadcast_to(x[rows], (batch, steps, x.shape[2])) for x in part]
            sim.reset(include_trainable=False)
            sim.run_steps(steps, data=dict(zip(nodes, held, strict=True)))
            seen = [sim.data[probe][: len(part[0])] for probe in probes]
            if any(x.shape[1] != steps for x in seen):
                raise nengo.exceptions.SimulationError(
                    "Every step is needed: use configure_settings(keep_history=True)."
                )
            yield part, seen
    finally:
        sim.close()
