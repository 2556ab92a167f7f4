"""Compiled loops for noise: NumPy's own Gaussian samples, and filtering."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from nengo_dl.expr.llvm import I32, I64, Function, Type, Value, address_of
from nengo_dl.hosts.copies import state_of

_DOUBLE = Type(True, 64)

# The Mersenne Twister's words of state, and how far back its recurrence also reaches.
_WORDS, _MIDDLE = 624, 397

# Pairs are drawn so many at a time, which keeps the words in the cache.
_PAIRS = 8192

# Fewer samples than this are sooner drawn by NumPy than its state is fetched.
_FEWEST = 4000


def _compiled(f: Function, result: Value | None = None) -> Callable[..., int]:
    """The function, to be called on contiguous arrays."""
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * len(f.parameters))
    function = signature(address_of(f.source(result)))
    return lambda *arrays: function(*(array.ctypes.data for array in arrays))


def _signed(word: int) -> int:
    return (word + 2**31) % 2**32 - 2**31


@cache
def _polar_method() -> Callable[..., int]:
    """
    Marsaglia's method on MT19937 (Matsumoto and Nishimura, 1998), giving pairs.

    ``words`` starts with the generator's state, and gets those that follow it.
    ``counts`` is the place of the next word, which advances, the number of words, and
    the pairs that are wanted. It gives how many it made. The last two are scratch.
    """
    f = Function(I32, I64, _DOUBLE, _DOUBLE, I64)
    words, counts, pairs, points, inside = f.parameters
    end, wanted = counts[1], counts[2]
    for i in f.range(0, end - _WORDS, 16):
        y = (words.load(i) & -(2**31)) | (words.load(i + 1) & 2**31 - 1)
        twisted = (y >> 1) ^ (-(y & 1) & _signed(0x9908B0DF))
        words.store(i + _WORDS, words.load(i + _MIDDLE) ^ twisted)
    start, tried, found = counts[0], f.cell(0), f.cell(0)
    with f.as_long_as(
        lambda: (found.value < wanted) & (start + 4 * tried.value + 32 <= end)
    ):
        y = words.load(start + 4 * tried.value, 32)
        y ^= y >> 11
        y ^= (y << 7) & _signed(0x9D2C5680)
        y ^= (y << 15) & _signed(0xEFC60000)
        y ^= y >> 18
        high, low = (y.shuffled(range(i, 32, 2)) for i in range(2))
        bits = (high >> 5).to(_DOUBLE) * 2.0**26 + (low >> 6).to(_DOUBLE)
        points.store(2 * tried.value, point := bits * 2.0**-52 - 1, 16)
        a, b = (point.shuffled(range(i, 16, 2)) for i in range(2))
        flags = ((a * a + b * b < 1) & (a * a + b * b > 0)).bit_set()
        for lane in range(8):  # A point outside the circle is overwritten by the next.
            inside[found.value] = tried.value + lane
            found.value += (flags >> lane) & 1
        tried.value += 8
    with f.when(found.value >= wanted):
        found.value, tried.value = wanted, inside[wanted - 1] + 1
    for i in f.range(0, found.value):
        a, b = points[2 * inside[i]], points[2 * inside[i] + 1]
        square = a * a + b * b
        # The C library's logarithm is the one that NumPy's generator takes.
        factor = (-2 * f.call("log", _DOUBLE, square) / square).intrinsic("sqrt")
        pairs[2 * i], pairs[2 * i + 1] = factor * b, factor * a
    counts[0] = start + 4 * tried.value
    return _compiled(f, found.value)


def standard_normal(rng: np.random.RandomState, n: int) -> np.ndarray:
    """What ``rng.standard_normal(n)`` gives and leaves behind, several times sooner."""
    if n < _FEWEST:
        return rng.standard_normal(n)
    _, key, place, done, spare = state_of(rng)
    words = np.empty(_WORDS * (_PAIRS // 120 + 2), np.uint32)
    values, scratch = np.empty(n + 1), np.empty((2, len(words) // 2))
    values[0], words[:_WORDS] = spare, key
    while done < n:
        wanted = min(_PAIRS, (n - done + 1) // 2)
        counts = np.array([place, _WORDS * (wanted // 120 + 2), wanted], np.int64)
        done += 2 * _polar_method()(words, counts, values[done:], *scratch)
        start = (counts[0] - 1) // _WORDS * _WORDS
        words[:_WORDS], place = words[start : start + _WORDS], int(counts[0] - start)
    rng.set_state(
        (
            "MT19937",
            words[:_WORDS],
            place,
            done - n,
            float(values[n]) if done > n else 0.0,
        )
    )
    return values[:n]


@cache
def _filter(order: int) -> Callable[..., int]:
    f = Function(_DOUBLE, _DOUBLE, _DOUBLE, I64)
    matrix, X, values, shape = f.parameters
    size, n = shape[1], order + 1
    rows = [[matrix[n * i + j] for j in range(n)] for i in range(n)]
    for step in f.range(0, shape[0]):
        for i in f.range(0, size):
            places = [X + (k * size + i) for k in range(order)]
            places.append(values + (step * size + i))
            old = [place[0] for place in places]
            for place, row in zip(places, rows, strict=True):
                terms = [a * x for a, x in zip(row, old, strict=True)]
                place[0] = sum(terms[1:], terms[0])
    return _compiled(f)


def filtered(matrix: np.ndarray, X: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Filter (steps, size) values in place. ``matrix`` maps [X, u] to [X, y]."""
    arrays = [np.ascontiguousarray(x, float) for x in (matrix, X, u)]
    _filter(len(X))(*arrays, np.array(u.shape, np.int64))
    X[...] = arrays[1]
    return arrays[2]
