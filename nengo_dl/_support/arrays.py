"""Locking arrays, and asking whether they fit."""

import numpy as np

# Less than this is not worth asking the system about.
_ALWAYS_FITS = 128 * 2**20


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that not even ``setflags`` can make writable."""
    return np.asarray(array.data.toreadonly())


def free_memory(wanted: int) -> int:
    """How many bytes are free, or at least are if that is no less than ``wanted``."""
    if wanted <= _ALWAYS_FITS:
        return _ALWAYS_FITS
    import psutil

    return int(psutil.virtual_memory().available)
