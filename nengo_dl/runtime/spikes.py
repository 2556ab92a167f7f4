"""Spikes, recorded as events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import nengo
import numpy as np
from nengo.ensemble import Neurons

from nengo_dl.plan.circuit import Output
from nengo_dl.plan.elementwise import compact
from nengo_dl.processes import PoissonInput


@dataclass(frozen=True, eq=False)
class Spikes:
    """
    The spikes of ``size`` neurons, in order of time. It unpacks as ``times, indices``.

    A neuron that fired several times in one step has an entry for each.

    Attributes
    ----------
    times
        The end of each spike's step, in seconds, as in ``sim.trange()``.
    indices
        Its neuron, counted within the probe's slice.
    signs
        1, or -1 for a negative spike of a type such as ``SpikingLeakyReLU``.
    size
        How many neurons were probed.
    """

    times: np.ndarray
    indices: np.ndarray
    signs: np.ndarray
    size: int

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter((self.times, self.indices))

    def trains(self) -> list[np.ndarray]:
        """Each neuron's times, as ``plt.eventplot`` and ``neo.SpikeTrain`` take."""
        ends = np.cumsum(np.bincount(self.indices, minlength=self.size))
        return np.split(self.times[np.argsort(self.indices, kind="stable")], ends[:-1])


def amplitude_of(output: Output) -> float | None:
    """The area of one spike, if a probe records nothing but spikes, at every step."""
    probe = output.owner
    if not (
        isinstance(probe, nengo.Probe)
        and probe.attr in ("output", "spikes")
        and probe.synapse is output.sample_every is None
        and output.keep_history
    ):
        return None
    if isinstance(probe.obj, Neurons):
        kind = probe.obj.ensemble.neuron_type
        return float(np.min(getattr(kind, "amplitude", 1))) if kind.spiking else None
    return 1.0 if isinstance(getattr(probe.obj, "output", 0), PoissonInput) else None


class Events(NamedTuple):
    """
    The ``values`` that are not zero in ``n_steps`` from step ``first`` on.

    ``places`` are flat indices into (batch, steps, size). Equal values are kept as one.
    Pickled simulators hold these four, as a plain tuple.
    """

    first: int
    n_steps: int
    places: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, first: int) -> "Events":
        """The events in a (batch, steps, size) array."""
        places = np.flatnonzero(rows != 0)
        values = compact(rows[np.unravel_index(places, rows.shape)]).copy()
        return cls(
            first, rows.shape[1], places.astype(np.min_scalar_type(rows.size)), values
        )

    def where(self, batch: int, size: int) -> tuple[np.ndarray, ...]:
        """Each one's batch element, row and neuron."""
        return np.unravel_index(self.places, (batch, self.n_steps, size))


def spikes_in(
    record: Sequence[Events], batch: int, size: int, dt: float, amplitude: float
) -> list[Spikes]:
    """The spikes of each batch element."""

    def counted(events: Events) -> np.ndarray:
        counts = np.rint(np.abs(events.values) * (dt / amplitude)).clip(1).astype(int)
        return np.broadcast_to(counts, events.places.shape)

    totals = np.zeros(batch, int)
    for events in record:
        elements = events.where(batch, size)[0]
        totals += np.bincount(elements, counted(events), batch).astype(int)
    # The results are written in place, since they may be most of a process's memory.
    found = [
        Spikes(np.empty(n), np.empty(n, np.int32), np.empty(n, np.int8), size)
        for n in totals
    ]
    done = np.zeros(batch, int)
    for events in record:
        signs = np.broadcast_to(np.where(events.values < 0, -1, 1), events.places.shape)
        elements, rows, neurons, signs = (
            np.repeat(x, counted(events)) for x in (*events.where(batch, size), signs)
        )
        starts = np.searchsorted(elements, np.arange(batch + 1))
        for i, spikes in enumerate(found):
            part = slice(starts[i], starts[i + 1])
            to = slice(done[i], done[i] + part.stop - part.start)
            spikes.times[to] = dt * (events.first + rows[part])
            spikes.indices[to], spikes.signs[to] = neurons[part], signs[part]
        done += np.diff(starts)
    return found
