"""The figure of a diagnosis."""

from typing import Any

import numpy as np

from nengo_dl._support.extras import require
from nengo_dl.converter.measurement import LayerRecord

_PLAIN, _BLAMED = "tab:blue", "tab:red"


def plot_diagnosis(diagnosis: Any, records: dict[str, LayerRecord]) -> Any:
    """A row for each record, and a last one for the outputs over time."""
    plt = require("matplotlib.pyplot", "plots")
    rows = len(records) + 1
    figure, axes = plt.subplots(
        rows, 2, figsize=(9, 2.3 * rows), squeeze=False, layout="constrained"
    )
    for (left, right), (name, record) in zip(axes, records.items(), strict=False):
        color = _BLAMED if record.call.layer is diagnosis.layer else _PLAIN
        _rates(left, name, record, color)
        _values(right, name, record, color)
    _over_time(axes[-1, 0], diagnosis.agreement, "same class as Keras (%)")
    axes[-1, 0].set_ylim(0, 105)
    _over_time(axes[-1, 1], diagnosis.error, "output error (%)")
    return figure


def _title(axis: Any, text: str) -> None:
    axis.set_title(text, fontsize="medium", parse_math=False)


def _rates(axis: Any, name: str, record: LayerRecord, color: str) -> None:
    if record.neuron is None:
        axis.text(0.5, 0.5, f"{name}: no neurons", ha="center", parse_math=False)
        axis.set_axis_off()
        return
    axis.hist(record.rates, bins=40, range=(0, record.rates.max() or 1), color=color)
    axis.set(xlabel="mean firing rate (Hz)", ylabel="neurons")
    _title(
        axis, f"{name}: mean {record.rates.mean():.3g} Hz, {record.silent:.0%} silent"
    )


def _values(axis: Any, name: str, record: LayerRecord, color: str) -> None:
    wanted, got = record.points
    axis.plot(wanted, got, ".", color=color, markersize=3, alpha=0.5)
    ends = [wanted.min(), wanted.max()]
    axis.plot(ends, ends, color="black", linewidth=0.8)
    axis.set(xlabel="Keras", ylabel="network, averaged")
    _title(axis, f"{name}: error {record.error:.1%}")


def _over_time(axis: Any, curves: dict[str, np.ndarray], label: str) -> None:
    if not curves:
        axis.set_axis_off()
        return
    lines = [axis.plot(np.arange(1, len(y) + 1), 100 * y)[0] for y in curves.values()]
    axis.set(xlabel="step", ylabel=label, ylim=(0, None))
    for text in axis.legend(lines, list(curves), fontsize="small").get_texts():
        text.set_parse_math(False)
