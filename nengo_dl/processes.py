"""Poisson input. It also runs in ``nengo.Simulator``."""

from typing import Any

import nengo
import numpy as np
from nengo.exceptions import ValidationError
from nengo.params import NdarrayParam
from numpy.typing import ArrayLike
from scipy.sparse import coo_array

from nengo_dl._support import entries

__all__ = ["PoissonInput"]

# Spikes are drawn for a block of steps at a time, which has about this many at most.
_BLOCK_SPIKES, _BLOCK_STEPS = 2**14, 2**12
_MOST_PER_STEP = 1000


class Trains:
    """
    Poisson spike trains, as a function of time alone.

    A block of steps has a Poisson number of spikes, each at a step and a channel drawn
    by itself. Its generator follows from its number, so chunks cannot change it.
    """

    def __init__(self, rates: np.ndarray, dt: float, key: int) -> None:
        self._dt, self._key, self._size = dt, key, len(rates)
        self._ends = np.cumsum(rates) * dt
        self._equal = bool((rates == rates[0]).all())
        fitting = _BLOCK_SPIKES / max(self._ends[-1], 1)
        self._length = int(np.clip(fitting, 1, _BLOCK_STEPS))
        self._number, self._places = -1, np.zeros(0, np.int64)

    def _block(self, number: int) -> np.ndarray:
        """``step * size + channel`` of each spike in a block, in order."""
        if number != self._number:
            rng, total = np.random.RandomState([self._key, number]), self._ends[-1]
            count = rng.poisson(total * self._length)
            if self._equal:
                channels = rng.randint(self._size, size=count)
            else:
                draws = np.sort(rng.random_sample(count)) * total
                channels = np.searchsorted(self._ends, draws, side="right")
            steps = number * self._length + rng.randint(self._length, size=count)
            self._number, self._places = number, np.sort(steps * self._size + channels)
        return self._places

    def _places_in(self, first: int, n_steps: int) -> np.ndarray:
        """The same for these steps, counted from the first."""
        parts, end = [], first + n_steps
        for number in range(first // self._length, (end - 1) // self._length + 1):
            places = self._block(number)
            start, stop = places.searchsorted((first * self._size, end * self._size))
            parts.append(places[start:stop])
        return np.concatenate(parts) - first * self._size

    def rows(self, first: int, n_steps: int) -> coo_array:
        """The ``(n_steps, size)`` outputs from step ``first`` on."""
        places, counts = np.unique(self._places_in(first, n_steps), return_counts=True)
        entries = counts / self._dt, np.divmod(places, self._size)
        return coo_array(entries, shape=(n_steps, self._size))

    def __call__(self, t: float) -> np.ndarray:
        places = self._places_in(round(t / self._dt), 1)
        return np.bincount(places, minlength=self._size) / self._dt


class PoissonInput(nengo.Process):
    """
    Independent Poisson spike trains, as the output of a node.

    A spike has the height ``1 / dt``, as a neuron's has, and a channel may fire several
    times in one step. Random numbers are drawn for each spike, not for each channel.

    Parameters
    ----------
    rates
        In Hz, one for each channel. With one rate, give the node a ``size_out``.
    **kwargs
        Arguments of ``nengo.Process``, such as ``seed``.

    Examples
    --------
    >>> PoissonInput([10.0, 40.0], seed=0).run(1.0).shape
    (1000, 2)
    """

    rates = NdarrayParam("rates", shape=("...",))

    def __init__(self, rates: ArrayLike, **kwargs: Any) -> None:
        checked = entries.vector(rates, "PoissonInput.rates", "spikes per second")
        super().__init__(**{"default_size_out": checked.size} | kwargs)
        self.rates = checked

    def __repr__(self) -> str:
        each = f"<{self.rates.size} rates>"
        return f"{type(self).__name__}({each if self.rates.ndim else self.rates})"

    def make_step(
        self,
        shape_in: tuple[int, ...],
        shape_out: tuple[int, ...],
        dt: float,
        rng: np.random.RandomState,
        state: dict[str, np.ndarray],
    ) -> Trains:
        """The function that gives one step's spikes."""
        if shape_in != (0,) or self.rates.shape not in ((), shape_out):
            raise ValidationError(
                f"expected a node with no input and {self.rates.size} outputs, got "
                f"size_in={shape_in[0]} and size_out={shape_out[0]}. For rates that "
                "change, use an ensemble of nengo.PoissonSpiking neurons.",
                attr="PoissonInput.rates",
            )
        highest = _MOST_PER_STEP / dt
        expected = f"at most {highest:g} Hz, which is {_MOST_PER_STEP} spikes a step"
        entries.require(
            self.rates <= highest, self.rates, expected, "PoissonInput.rates"
        )
        return Trains(np.broadcast_to(self.rates, shape_out), dt, rng.randint(2**31))
