"""What probes have recorded."""

from collections.abc import Callable, Sequence

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.arrays import free_memory
from nengo_dl.plan.circuit import Output
from nengo_dl.plan.plan import Plan, Readout
from nengo_dl.runtime.spikes import Events, Spikes, amplitude_of, spikes_in


def period_of(output: Output, dt: float) -> float:
    """The steps from one of a probe's samples to the next."""
    every = output.sample_every
    return 1.0 if every is None else max(every / dt, 1.0)


def sampled(first: int, n_steps: int, period: float) -> np.ndarray:
    """Which of these steps are kept, by Nengo's rule."""
    return np.arange(first, first + n_steps) % period < 1


class _Track:
    def __init__(self, readout: Readout, plan: Plan, batch: int) -> None:
        output = self.output = readout.output
        self.period = period_of(output, plan.circuit.dt)
        shape = (1 if readout.value.constant else batch, 0, readout.value.size)
        self.rows = np.empty(shape, plan.circuit.settings.dtype)
        self.count = 0
        #: Whether the last row stands in for the last step of a call in progress.
        self.provisional = False
        #: Spikes are kept as events, which become ``rows`` only when those are read.
        self.amplitude = amplitude_of(output)
        self.events: list[Events] = []
        self.expanded = 0

    @property
    def row_bytes(self) -> int:
        return len(self.rows) * self.rows.shape[2] * self.rows.itemsize

    def needs(self, n_steps: int) -> int:
        """How many rows there may be after a run of this length."""
        if self.amplitude is not None:
            return 0
        if not self.output.keep_history:
            return self.count + 1 - self.provisional
        return self.count + (
            n_steps if self.period == 1 else int(n_steps / self.period) + 2
        )

    def grow(self, length: int) -> None:
        rows = np.zeros((len(self.rows), length, self.rows.shape[2]), self.rows.dtype)
        rows[:, : self.count] = self.rows[:, : self.count]
        self.rows = rows

    def expand(self) -> None:
        """Add the events that are not yet in the rows."""
        fresh = self.events[self.expanded :]
        length = self.count + sum(events.n_steps for events in fresh)
        if length > self.rows.shape[1]:
            needed = length * self.row_bytes
            if needed > (free := free_memory(2 * needed)):
                raise SimulationError(
                    f"As a dense array, the spikes of {self.output.owner} need "
                    f"{needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB of memory "
                    "is free. Use sim.spikes(probe), which gives times and indices."
                )
            self.grow(max(length, self.count * 3 // 2 if 2 * needed < free else 0))
        for events in fresh:
            rows = self.rows[:, self.count :]
            rows[events.where(len(rows), rows.shape[2])] = events.values
            self.count, self.expanded = self.count + events.n_steps, self.expanded + 1


class Recording:
    """
    One array per probe, made long enough before a long run starts, or its events.

    ``catch_up`` is called before anything is read, to add what an engine still holds.
    """

    def __init__(self, plan: Plan, batch: int) -> None:
        self._dt = plan.circuit.dt
        self._tracks = [_Track(readout, plan, batch) for readout in plan.readouts]
        self._by_probe = {track.output.owner: track for track in self._tracks}
        #: Whether any probe keeps one row for each call, and so needs ``end_call``.
        self.by_call = not all(track.output.keep_history for track in self._tracks)
        self.catch_up: Callable[[], None] = lambda: None

    def __contains__(self, probe: object) -> bool:
        return probe in self._by_probe

    def __getitem__(self, probe: object) -> np.ndarray:
        """A read-only view, as ``(batch, samples, ...)``."""
        self.catch_up()
        track = self._by_probe[probe]
        track.expand()
        shape = (len(track.rows), track.count, *track.output.shape)
        view = track.rows[:, : track.count].reshape(shape)
        view.flags.writeable = False
        return view

    def spikes(self, probe: object) -> list[Spikes]:
        """A probe's spikes, for each batch element."""
        self.catch_up()
        track = next((t for t in self._tracks if t.output.owner is probe), None)
        if track is None or track.amplitude is None:
            raise ValidationError(
                "expected a probe of this network, on spiking neurons or a "
                "PoissonInput node, with no synapse or sample_every and with its "
                f"history kept, got {probe}. Make one as nengo.Probe(ens.neurons).",
                attr="Simulator.spikes.probe",
            )
        batch, _, size = track.rows.shape
        return spikes_in(track.events, batch, size, self._dt, track.amplitude)

    def clear(self) -> None:
        """Forget everything. Arrays already handed out keep their values."""
        self.catch_up()
        for track in self._tracks:
            track.count, track.provisional = 0, False
            track.events, track.expanded = [], 0
            track.grow(0)

    def reserve(self, n_steps: int) -> None:
        """Make room for a run, or refuse it."""
        short = [
            (t, n) for t in self._tracks if (n := t.needs(n_steps)) > t.rows.shape[1]
        ]
        if not short:
            return
        needed = sum(track.row_bytes * n for track, n in short)
        free = free_memory(2 * needed)
        if needed > free:
            track, n = max(short, key=lambda pair: pair[0].row_bytes * pair[1])
            raise SimulationError(
                f"Recording {n_steps} more steps needs {needed / 2**30:.1f} GiB "
                f"({track.row_bytes * n / 2**30:.1f} GiB for {track.output.owner}), "
                f"and {free / 2**30:.1f} GiB of memory is free. Give probes a "
                "sample_every, set keep_history=False, or run in parts and call "
                "clear_probes() between."
            )
        for track, n in short:
            # Growing by half keeps many short runs linear in time.
            track.grow(max(n, track.count * 3 // 2 + 1 if 2 * needed < free else 0))

    def append(self, values: Sequence[np.ndarray], first: int) -> None:
        """Add each probe's ``(batch, steps, size)``, from step ``first`` on."""
        n_steps = values[0].shape[1] if values else 0
        self.reserve(n_steps)
        for track, rows in zip(self._tracks, values, strict=True):
            if track.amplitude is not None:
                track.events.append(Events.of(rows, first))
                continue
            if not track.output.keep_history:
                track.count, rows = track.count - track.provisional, rows[:, -1:]
                track.provisional = True
            elif track.period != 1:
                rows = rows[:, sampled(first, n_steps, track.period)]
            end = track.count + rows.shape[1]
            track.rows[:, track.count : end] = rows[: len(track.rows)]
            track.count = end

    def end_call(self) -> None:
        """Have probes without history keep the row that they have."""
        for track in self._tracks:
            track.provisional = False

    def arrays(self) -> list[np.ndarray | list[tuple]]:
        """Everything recorded, in the order of the probes."""
        self.catch_up()
        return [
            t.rows[:, : t.count] if t.amplitude is None else list(map(tuple, t.events))
            for t in self._tracks
        ]

    def load(self, arrays: Sequence[np.ndarray | list[tuple]]) -> None:
        """Take over the result of ``arrays``."""
        for track, rows in zip(self._tracks, arrays, strict=True):
            if isinstance(rows, list):
                track.events = [Events(*events) for events in rows]
                # The probe may have been edited since it recorded these.
                track.amplitude = track.amplitude or 1.0
            elif track.amplitude is not None:
                track.events = [Events.of(rows, 1)]
            else:
                track.rows, track.count = np.array(rows), rows.shape[1]
