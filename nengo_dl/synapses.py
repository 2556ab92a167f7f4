"""A synapse that delays. It also runs in ``nengo.Simulator``."""

import math
from collections.abc import Callable
from typing import Any

import nengo
import numpy as np
from nengo.builder import Builder, Model, Signal
from nengo.builder.processes import build_process
from nengo.exceptions import ValidationError
from nengo.params import NdarrayParam
from numpy.typing import ArrayLike, DTypeLike

from nengo_dl._support import entries
from nengo_dl._support.frozen_objects import replaced

__all__ = ["Delay"]

#: The most values that one object may have in flight: channels times steps of delay.
MOST_IN_FLIGHT = 2**29
# 0.00015 / 0.0001 is just below 1.5 in floating point.
_HALF = 0.5 + 1e-6


def delay_steps(
    seconds: np.ndarray, dt: float, channels: int, argument: str
) -> np.ndarray:
    """Delays as the nearest whole numbers of steps. Half a step rounds up."""
    longest = MOST_IN_FLIGHT // max(channels, 1) * dt
    expected = (
        f"a delay of at most {longest:g} seconds (not milliseconds), which is the "
        f"limit for {channels} channels at dt={dt:g}"
    )
    entries.require(seconds <= longest, seconds, expected, argument)
    return np.asarray(np.floor(seconds / dt + _HALF), np.int32)


class Delay(nengo.synapses.Synapse):
    """
    A synapse that gives its input unchanged, ``seconds`` later.

    A delay is rounded to the nearest whole number of steps, and half a step rounds up.
    On a connection or a probe it lasts at least one step, as every synapse does.

    Parameters
    ----------
    seconds
        One delay, or one for each channel.
    **kwargs
        Arguments of ``nengo.synapses.Synapse``.

    Examples
    --------
    >>> Delay(0.002).filt([1.0, 2.0, 3.0, 4.0], dt=0.001)
    array([0., 0., 1., 2.])
    """

    seconds = NdarrayParam("seconds", shape=("...",))

    def __init__(self, seconds: ArrayLike, **kwargs: Any) -> None:
        delays = entries.vector(seconds, "Delay.seconds", "seconds")
        super().__init__(**{"default_size_in": delays.size} | kwargs)
        self.seconds = delays

    def __repr__(self) -> str:
        each = f"<{self.seconds.size} delays>"
        return f"{type(self).__name__}({each if self.seconds.ndim else self.seconds})"

    def steps(self, shape: tuple[int, ...], dt: float) -> np.ndarray:
        """The delay in steps, for a signal of this shape: one, or one per channel."""
        if self.seconds.shape not in ((), shape):
            raise ValidationError(
                f"expected one delay, or one for each channel of the shape {shape}, "
                f"got {self.seconds.size}. On a connection, the synapse comes after "
                "the transform; for a delay per synapse, use nengo_dl.Projection.",
                attr="Delay.seconds",
            )
        return delay_steps(self.seconds, dt, math.prod(shape), "Delay.seconds")

    def make_state(
        self,
        shape_in: tuple[int, ...],
        shape_out: tuple[int, ...],
        dt: float,
        dtype: DTypeLike | None = None,
        y0: ArrayLike = 0,
    ) -> dict[str, np.ndarray]:
        """A ring of past inputs, all ``y0``, and the row that was written last."""
        length = int(self.steps(shape_in, dt).max()) + 1
        history = np.zeros((length, *shape_in), dtype)
        if np.any(y0):
            history[...] = y0
        return {"history": history, "newest": np.zeros(1, dtype)}

    def make_step(
        self,
        shape_in: tuple[int, ...],
        shape_out: tuple[int, ...],
        dt: float,
        rng: object,
        state: dict[str, np.ndarray],
    ) -> Callable[[float, np.ndarray], np.ndarray]:
        """The function that takes one step."""
        history, newest = state["history"], state["newest"]
        steps = self.steps(shape_in, dt)
        channels = (np.arange(steps.size),) if steps.ndim else ()

        def step(t: float, x: np.ndarray) -> np.ndarray:
            newest[0] = row = (int(newest[0]) + 1) % len(history)
            history[row] = x
            return history[(row - steps, *channels)].copy()

        return step


@Builder.register(Delay)
def _build_delay(
    model: Model,
    delay: Delay,
    sig_in: Signal,
    sig_out: Signal | None = None,
    mode: str = "set",
) -> Signal:
    """What an update writes is read in the next step, which counts toward the delay."""
    steps = delay.steps(sig_in.shape, model.dt)
    if mode == "update":
        delay = replaced(delay, seconds=np.array(np.maximum(steps - 1, 0) * model.dt))
    return build_process(model, delay, sig_in, sig_out, mode)
