"""A picture of the comparison with Nengo."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

PANELS = (
    ("us", "Warm time per step (µs)"),
    ("first_s", "From a new process to one simulated second (s)"),
)


def save_plot(rows: list[dict[str, Any]], path: Path) -> None:
    """Draws each network's times in both simulators, joined by a line."""
    figure = Figure(figsize=(10, 1.4 + 0.35 * len(rows)), layout="constrained")
    places = np.arange(len(rows))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (key, label) in zip(panels, PANELS, strict=True):
        ours, peer = (np.array([row[k] for row in rows]) for k in (key, f"nengo_{key}"))
        axes.hlines(places, ours, peer, color="0.8", zorder=1)
        axes.scatter(peer, places, color="0.4", marker="s", label="nengo.Simulator")
        axes.scatter(ours, places, color="tab:blue", label="nengo_dl.Simulator")
        for place, a, b in zip(places, ours, peer, strict=True):
            text, where = f"{b / a:.1f}×", (max(a, b), place)
            axes.annotate(text, where, (8, 0), textcoords="offset points", va="center")
        axes.set(xscale="log", xlabel=label, ylim=(len(rows) - 0.5, -0.5))
        axes.margins(x=0.2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(places, [row["name"] for row in rows])
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=150)
