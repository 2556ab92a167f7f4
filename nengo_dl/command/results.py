"""What a run recorded, as a table, an archive and a picture."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nengo
import numpy as np

from nengo_dl.storage.atomic import replacing
from nengo_dl.tables import Table

ARCHIVE_VERSION = 1
MAX_PANELS, MAX_LINES, MAX_RASTER_ROWS = 12, 32, 200


@dataclass(frozen=True)
class ProbeRecord:
    """One probe's values, and the times of their rows."""

    times: np.ndarray
    values: np.ndarray
    spikes: bool

    @classmethod
    def read(cls, sim: Any, probe: nengo.Probe, n_steps: int) -> "ProbeRecord":
        values = np.asarray(sim.data[probe])
        steps = np.arange(1, n_steps + 1)
        if probe.sample_every is not None:
            steps = steps[steps % (probe.sample_every / sim.dt) < 1]
        spikes = (
            isinstance(probe.obj, nengo.ensemble.Neurons)
            and probe.obj.ensemble.neuron_type.spiking
            and (probe.attr, probe.synapse) == ("output", None)
        )
        # Without keep_history, only the last step has a row.
        return cls(sim.dt * steps[len(steps) - len(values) :], values, spikes)


def summary(
    traces: dict[str, ProbeRecord], right: dict[str, ProbeRecord] | None
) -> Table:
    """Each probe's shape and range, and its distance from ``right`` if given."""
    columns = ["probe", "shape", "lowest", "highest"]
    rows = []
    for name, trace in traces.items():
        values = trace.values
        row: list[Any] = [name, values.shape]
        row += [values.min(), values.max()] if values.size else [None, None]
        if right is not None:
            expected = right[name].values[len(right[name].values) - len(values) :]
            row.append(np.abs(values - expected).max() if values.size else None)
        rows.append(row)
    if right is not None:
        columns.append("largest difference from Nengo")
    return Table("Probes", columns, rows)


def save_archive(traces: dict[str, ProbeRecord], times: np.ndarray, path: Path) -> None:
    """Each probe under its name, with ``t``, and ``NAME.t`` if it skips steps."""
    arrays: dict[str, Any] = {"version": ARCHIVE_VERSION, "t": times}
    for name, trace in traces.items():
        arrays[name] = trace.values
        if len(trace.times) != len(times):
            arrays[f"{name}.t"] = trace.times
    with replacing(path) as staged, staged.open("wb") as stream:
        np.savez(stream, **arrays)


def _draw(axes: Any, name: str, trace: ProbeRecord) -> None:
    from nengo.utils.matplotlib import rasterplot

    size = int(np.prod(trace.values.shape[1:]))
    limit = MAX_RASTER_ROWS if trace.spikes else MAX_LINES
    values = trace.values.reshape(len(trace.times), size)[:, :limit]
    if trace.spikes and len(values) > 1:
        rasterplot(trace.times, values, ax=axes)
    else:
        axes.plot(trace.times, values, marker="." if len(values) == 1 else None)
    title = name if size <= limit else f"{name} (first {limit} of {size})"
    axes.set_title(title, loc="left")


def save_plot(traces: dict[str, ProbeRecord], path: Path) -> None:
    """A panel for each probe: a raster for spikes, and otherwise lines."""
    from matplotlib.figure import Figure

    shown = list(traces.items())[:MAX_PANELS]
    figure = Figure(figsize=(8, 0.6 + 2 * len(shown)), layout="constrained")
    panels = figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0]
    for axes, (name, trace) in zip(panels, shown, strict=True):
        _draw(axes, name, trace)
    panels[-1].set_xlabel("Time (s)")
    if len(shown) < len(traces):
        figure.suptitle(f"The first {len(shown)} of {len(traces)} probes")
    with replacing(path) as staged:
        figure.savefig(staged)
