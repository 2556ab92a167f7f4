"""Spike trains as input data: from recorded events, and from encoded values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from nengo.exceptions import ValidationError
from numpy.typing import ArrayLike

from nengo_dl._support import entries
from nengo_dl._support.checks import finite, positive, real_array, whole_number
from nengo_dl._support.messages import brief

__all__ = ["SpikeTrains", "delta", "from_events", "latency", "rate"]

#: No example may have more steps. Beyond it, the unit of the times is surely wrong.
MOST_STEPS = 10**6
# 0.043 / 0.001 is just below 43 in floating point.
_SLACK = 1 + 1e-12


class SpikeTrains(list[scipy.sparse.csr_array]):
    """
    A sparse ``(steps, channels)`` matrix of spike counts for each example.

    ``fit``, ``evaluate``, ``predict`` and ``calibrate`` take it in place of an array,
    and make one minibatch dense at a time.
    """

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return SpikeTrains(found) if isinstance(index, slice) else found

    def toarray(self) -> np.ndarray:
        """All of it, as ``(examples, steps, channels)``."""
        return np.stack([matrix.toarray() for matrix in self])

    def mask(self) -> np.ndarray:
        """For ``sample_weight``: 0 after an example's last spike, if it has any."""
        return np.array([m.indptr[:-1] < max(m.nnz, 1) for m in self], "float32")


def _matrix(
    steps: np.ndarray, channels: np.ndarray, shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    places = steps.astype(np.int32), channels.astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(steps), "float32"), places), shape)


def from_events(
    recordings: Iterable[ArrayLike],
    channels: int | Sequence[int],
    *,
    dt: float = 0.001,
    n_steps: int | None = None,
    time_unit: float | None = None,
    truncate: bool = False,
) -> SpikeTrains:
    """
    Count each recording's events in steps of ``dt``.

    Parameters
    ----------
    recordings
        For each example, ``(time, channel)`` pairs, or a structured array of Tonic's,
        with the fields ``t`` and ``x``, and perhaps ``y`` and ``p``.
    channels
        The number of channels, or Tonic's ``sensor_size``: (width, height, polarities).
        The channel of an event is then its place in (height, width, polarities).
    dt
        The simulator's step, in seconds. An event at time ``t`` is in step ``t // dt``.
    n_steps
        The steps of every example. By default, as many as the longest needs.
    time_unit
        The seconds in one unit of time: by default 1 for pairs, and 1e-6 for Tonic's.
    truncate
        If True, events after ``n_steps`` are left out. Otherwise they are an error.

    Examples
    --------
    >>> from_events([[(0.0, 1), (0.0012, 0)]], 2).toarray()
    array([[[0., 1.],
            [1., 0.]]], dtype=float32)
    """
    sizes = [whole_number(n, "from_events.channels", 1) for n in np.ravel(channels)]
    dt = positive(dt, "from_events.dt")
    if len(sizes) not in (1, 3):
        message = f"expected a number or (width, height, polarities), got {channels}."
        raise ValidationError(message, attr="from_events.channels")
    if time_unit is not None:
        time_unit = positive(time_unit, "from_events.time_unit")
    limit = MOST_STEPS
    if n_steps is not None:
        limit = whole_number(n_steps, "from_events.n_steps", 1)
    found = SpikeTrains()
    for i, recording in enumerate(recordings):
        argument = f"from_events.recordings[{i}]"
        times, places, unit = _events(recording, sizes, argument)
        steps = np.floor(times * ((time_unit or unit) / dt * _SLACK))
        if not (kept := steps < limit).all() and not (truncate and n_steps):
            raise ValidationError(
                f"expected times within {limit} steps of {dt:g} s, got one at "
                f"{times.max() * (time_unit or unit):g} s. Check time_unit, raise "
                "n_steps, or with n_steps pass truncate=True.",
                attr=argument,
            )
        shape = n_steps or int(steps.max(initial=0)) + 1, int(np.prod(sizes))
        found.append(_matrix(steps[kept], places[kept], shape))
    if not found:
        raise ValidationError("there are none.", attr="from_events.recordings")
    longest = max(matrix.shape for matrix in found)
    for matrix in found:
        matrix.resize(longest)
    return found


def _events(
    recording: ArrayLike, sizes: list[int], argument: str
) -> tuple[np.ndarray, np.ndarray, float]:
    """The times, the channels, and the unit of time that is usual in this form."""
    width, height, polarities = (*sizes, 1, 1)[:3]
    names = getattr(getattr(recording, "dtype", None), "names", None)
    if names and {"t", "x"} <= set(names):
        fields, unit = {name: np.asarray(recording)[name] for name in names}, 1e-6
    else:
        pairs = real_array(recording, "the events", argument)
        pairs = pairs if pairs.size else pairs.reshape(0, 2)
        if pairs.shape[1:] != (2,):
            raise ValidationError(
                "expected (time, channel) pairs, of shape (events, 2), or "
                f"the fields t and x, got {brief(pairs)}. Join two lists with "
                "np.column_stack([times, channels]), and put one recording in a list.",
                attr=argument,
            )
        fields, unit = {"t": pairs[:, 0], "x": pairs[:, 1]}, 1.0
        width, height, polarities = int(np.prod(sizes)), 1, 1
    times = fields["t"].astype(float)
    # Rounding to float32 may have put a time just before a step, whatever its type now.
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = (times.astype(np.float32) == times).all() and (times % 1).any()
    if rounded:
        times *= 1 + float(np.finfo(np.float32).epsneg)
    entries.require(
        np.isfinite(times) & (times >= 0), times, "times from 0 on", argument
    )
    places = np.zeros(len(times), np.int64)
    for name, size in (("y", height), ("x", width), ("p", polarities)):
        values = np.asarray(fields.get(name, 0), float)
        if name == "p" and values.size and values.min() == values.max() and size == 1:
            continue  # Tonic's sounds have one polarity, which is 1.
        good = (values >= 0) & (values < size) & (values == np.floor(values))
        what = "channels" if len(fields) == 2 else f"values of {name}"
        entries.require(good, values, f"whole {what} from 0 to {size - 1}", argument)
        places = places * size + values.astype(np.int64)
    return times, places, unit


def _intensities(x: ArrayLike, argument: str) -> np.ndarray:
    values = real_array(x, "the encoder", argument)
    if values.ndim < 2 or not values.size:
        raise ValidationError(
            f"expected the shape (examples, values...), got {values.shape}. For one "
            "example, use x[None].",
            attr=argument,
        )
    expected = "values from 0 to 1 (divide 8-bit pixels by 255)"
    flat = values.ravel()
    entries.require((flat >= 0) & (flat <= 1), flat, expected, argument)
    return values.reshape(len(values), -1)


def rate(
    x: ArrayLike,
    n_steps: int,
    *,
    max_rate: float = 100,
    dt: float = 0.001,
    seed: int | None = None,
) -> SpikeTrains:
    """
    Random spikes, at rates in proportion to the values.

    Parameters
    ----------
    x
        Values from 0 to 1, of shape (examples, ...). Each example is flattened.
    n_steps
        The steps of each example.
    max_rate
        The rate for a value of 1, in Hz: at most one spike a step.
    dt
        The simulator's step, in seconds.
    seed
        Fixes the spikes.
    """
    values, n_steps = (
        _intensities(x, "rate.x"),
        whole_number(n_steps, "rate.n_steps", 1),
    )
    chance = positive(max_rate, "rate.max_rate") * positive(dt, "rate.dt")
    if chance > _SLACK:
        message = f"expected at most one spike a step, {1 / dt:g} Hz, got {max_rate}."
        raise ValidationError(message, attr="rate.max_rate")
    rng, shape = np.random.default_rng(seed), (n_steps, values.shape[1])
    places = (np.nonzero(rng.random(shape) < chance * row) for row in values)
    return SpikeTrains(_matrix(steps, channels, shape) for steps, channels in places)


def latency(x: ArrayLike, n_steps: int, *, threshold: float = 0) -> SpikeTrains:
    """
    One spike for each value: in the first step for 1, and in the last for nearly 0.

    Parameters
    ----------
    x, n_steps
        As in `rate`.
    threshold
        A value up to this gives no spike.
    """
    values = _intensities(x, "latency.x")
    shape = whole_number(n_steps, "latency.n_steps", 1), values.shape[1]
    found = SpikeTrains()
    for row in values:
        (channels,) = np.nonzero(row > threshold)
        steps = np.rint((1.0 - row[channels]) * (shape[0] - 1))
        found.append(_matrix(steps, channels, shape))
    return found


def delta(x: ArrayLike, threshold: float) -> SpikeTrains:
    """
    Spikes where a signal has moved, as in an event camera.

    Each channel keeps a level, which starts at its first value. When the signal is
    ``threshold`` or more from it, the level moves that far toward it, with a spike:
    on output ``2 * channel`` for a rise, and on the next for a fall.

    Parameters
    ----------
    x
        Signals of shape (examples, steps, channels).
    threshold
        The change that a spike stands for.
    """
    signals = real_array(x, "the encoder", "delta.x")
    threshold = positive(threshold, "delta.threshold")
    if signals.ndim != 3 or not signals.size:
        message = (
            f"expected the shape (examples, steps, channels), got {signals.shape}."
        )
        raise ValidationError(message, attr="delta.x")
    finite(signals, "float64", "the signals", "delta.x")
    found, (_, n_steps, size) = SpikeTrains(), signals.shape
    for first in range(0, len(signals), 256):
        block = signals[first : first + 256]
        level, moves = block[:, 0].astype(float), np.zeros(block.shape, np.int8)
        for step in range(1, n_steps):
            gap = (block[:, step] - level) / threshold
            moves[:, step] = np.sign(gap) * (np.abs(gap) * _SLACK >= 1)
            level += threshold * moves[:, step]
        for example in moves:
            steps, channels = np.nonzero(example)
            falls = example[steps, channels] < 0
            found.append(_matrix(steps, 2 * channels + falls, (n_steps, 2 * size)))
    return found
