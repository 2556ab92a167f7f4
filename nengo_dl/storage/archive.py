"""Reads named arrays from a file, showing their shapes before reading any values."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from nengo.exceptions import ValidationError

HEADER = "header"

_NPY_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}
# What zipfile, NumPy and h5py raise on bytes that are not what they claim to be.
_DAMAGE = (
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Entry:
    """An unread array. ``read(first_only)`` gives all of it, or its first row."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[bool], np.ndarray]


@dataclass(frozen=True)
class Archive:
    """The arrays of one file, by name. ``source`` names the file in messages."""

    source: str
    entries: Mapping[str, Entry]

    def read(self, name: str, first_only: bool = False) -> np.ndarray:
        """The values of one entry."""
        with reading(self.source):
            return self.entries[name].read(first_only)


def refusal(source: str, problem: str) -> ValidationError:
    """The error for a file that cannot be loaded."""
    return ValidationError(f"{source} {problem} Nothing was loaded.", attr="path")


@contextlib.contextmanager
def reading(source: str) -> Iterator[None]:
    """Within this, what damaged bytes cause becomes a `refusal`."""
    try:
        yield
    except ValidationError:
        raise
    except _DAMAGE as error:
        raise refusal(
            source,
            f"is cut short, damaged or not a parameter file ({error}). Expected a file "
            "from save_params, save_weights or ModelCheckpoint: copy or save it again.",
        ) from error


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Open an ``.npz`` file, or our part of a ``.weights.h5`` or ``.keras`` file."""
    source = repr(str(path))
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(path.open("rb"))
        with reading(source):
            entries = _entries(stream, source, stack)
        yield Archive(source, entries)


def _entries(
    stream: IO[bytes], source: str, stack: contextlib.ExitStack
) -> dict[str, Entry]:
    if stream.read(4) == b"\x89HDF":
        return _hdf_entries(stream, source, stack)
    zipped = stack.enter_context(zipfile.ZipFile(stream))
    if "model.weights.h5" in zipped.namelist():
        inner = stack.enter_context(zipped.open("model.weights.h5"))
        return _hdf_entries(inner, source, stack)
    return {
        name.removesuffix(".npy"): _npy_entry(zipped, name)
        for name in zipped.namelist()
    }


def _npy_entry(zipped: zipfile.ZipFile, name: str) -> Entry:
    with zipped.open(name) as stream:
        version = np.lib.format.read_magic(stream)
        shape, fortran, dtype = _NPY_HEADERS[version](stream)
        start = stream.tell()

    def read(first_only: bool) -> np.ndarray:
        with zipped.open(name) as stream:
            if not first_only:
                return np.lib.format.read_array(stream, allow_pickle=False)
            if fortran:
                raise ValueError(f"{name} is not in row-major order")
            stream.seek(start)
            data = stream.read(math.prod(shape[1:]) * dtype.itemsize)
            return np.frombuffer(data, dtype).reshape(shape[1:])

    return Entry(shape, dtype, read)


def _hdf_entries(
    stream: IO[bytes], source: str, stack: contextlib.ExitStack
) -> dict[str, Entry]:
    import h5py

    groups = []

    def visit(name: str, item: Any) -> None:
        if name.endswith(f"vars/{HEADER}"):
            groups.append(item.parent)

    file = stack.enter_context(h5py.File(stream, "r"))
    file.visititems(visit)
    if "model_weights" in file and not groups:
        raise refusal(
            source,
            "is in Keras' legacy format and from the first release, so its arrays do "
            "not go by Nengo object. Use sim.keras_model.load_weights.",
        )
    if len(groups) != 1:
        raise ValueError(f"this Keras file holds {len(groups)} Nengo networks, not one")
    for name in groups[0]:
        link = groups[0].get(name, getlink=True)
        if not isinstance(link, h5py.HardLink):
            raise ValueError(f"{name} is a link")
        data = groups[0][name]
        if not isinstance(data, h5py.Dataset) or data.external or data.is_virtual:
            raise ValueError(f"{name} is not an array kept in this file")
    return {name: array_entry(data) for name, data in groups[0].items()}


def array_entry(data: Any) -> Entry:
    """The entry for an array, or for an HDF5 dataset."""
    return Entry(
        data.shape, data.dtype, lambda first: np.asarray(data[0] if first else data[()])
    )
