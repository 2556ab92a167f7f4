"""Nengo's random draws, bit for bit, without two slow paths in NumPy."""

from typing import Any

import numpy as np
from nengo import dists


class _NoEntropy(np.random.bit_generator.ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [0] * n_words


def random_state(seed: int) -> np.random.RandomState:
    """
    ``np.random.RandomState(seed)``.

    That constructor first fills the state from the system's entropy, which takes 25
    times as long as the seeding that then overwrites it.
    """
    rng = np.random.RandomState(np.random.MT19937(_NoEntropy()))  # type: ignore[arg-type]
    rng.seed(seed)
    return rng


class _RowShuffler:
    """A generator that shuffles a matrix by one gather, not three copies a row."""

    def __init__(self, rng: np.random.RandomState) -> None:
        self._rng = rng

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rng, name)

    def shuffle(self, rows: np.ndarray) -> None:
        rows[...] = rows.take(self._rng.permutation(len(rows)), axis=0)


def drawing_from(distribution: Any, rng: np.random.RandomState) -> Any:
    """What to hand ``distribution`` in place of ``rng``, which advances as it would."""
    if type(distribution) is dists.ScatteredHypersphere:
        distribution = distribution.base
    return _RowShuffler(rng) if type(distribution) is dists.QuasirandomSequence else rng
