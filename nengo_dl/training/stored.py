"""Data that is too large to be made dense and whole: on disk, or sparse."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import real_array

#: Some examples, as a slice or by their indices.
ExampleIndex = slice | np.ndarray


@dataclass(frozen=True)
class StoredRows:
    """The examples at ``rows`` of an array, which ``fetch`` reads in rising order."""

    fetch: Callable[[ExampleIndex], np.ndarray]
    rows: np.ndarray
    example_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """As of an array."""
        return (len(self.rows), *self.example_shape)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, choice: ExampleIndex) -> "StoredRows":
        return replace(self, rows=self.rows[choice])

    def load(self) -> np.ndarray:
        """The values."""
        order = np.argsort(self.rows)
        rising = self.rows[order]
        first, last = int(rising[0]), int(rising[-1])
        whole = last - first + 1 == len(rising)
        return self.fetch(slice(first, last + 1) if whole else rising)[order.argsort()]


def open_array(value: Any, owner: object, argument: str) -> np.ndarray | StoredRows:
    """The data for ``owner``: unread, if reading it would make a copy of it all."""
    if isinstance(value, list | tuple) and value and scipy.sparse.issparse(value[0]):
        shapes = {np.shape(matrix) for matrix in value}
        if len(shapes) > 1 or not all(map(scipy.sparse.issparse, value)):
            raise ValidationError(
                f"data for {owner} must have a sparse (steps, size) matrix of one "
                f"shape for each example, got {sorted(shapes)[:3]}. Pad them.",
                attr=argument,
            )
        shape, count = value[0].shape, len(value)

        def dense(choice: ExampleIndex) -> Any:
            return [value[i].toarray() for i in np.arange(count)[choice]]

    elif scipy.sparse.issparse(value):
        count, shape = value.shape[0], value.shape[1:]
        flat = scipy.sparse.csr_array(value.reshape((count, -1)))

        def dense(choice: ExampleIndex) -> Any:
            return flat[choice].toarray().reshape(-1, *shape)

    elif hasattr(value, "chunks") and len(getattr(value, "shape", ())) >= 3:
        count, shape, dense = value.shape[0], value.shape[1:], value.__getitem__
    else:  # Only HDF5, Zarr, Dask and xarray have chunks. A memory map is an array.
        return real_array(value, owner, argument)
    return StoredRows(
        lambda choice: real_array(dense(choice), owner, argument),
        np.arange(count),
        tuple(shape),
    )


def loaded(array: np.ndarray | StoredRows) -> np.ndarray:
    """The values of either kind of array."""
    return array.load() if isinstance(array, StoredRows) else array
