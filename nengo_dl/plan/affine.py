"""Vectors known symbolically, as sums of values times products of parameter entries."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

#: Columns of ``Affine.terms``; the rest, from ``FACTORS`` on, index parameter entries.
ROW, SOURCE, FACTORS = 0, 1, 2

#: The most parameter entries that one coefficient may be a product of.
MAX_DEPTH = 3

Index = slice | np.ndarray


class Affine:
    """
    ``y[row] = sum(source * factor * factor ...)``, with one line of ``terms`` each.

    Sources and factors are element numbers; 0 stands for the number 1 in both. Terms
    are sorted by row, and use at most their first ``depth`` factors. ``simple`` means
    that every row has exactly one term. Instances are never changed.
    """

    def __init__(
        self, size: int, terms: np.ndarray, depth: int = 0, simple: bool = False
    ) -> None:
        self.size, self.terms, self.depth, self.simple = size, terms, depth, simple

    @classmethod
    def zeros(cls, size: int) -> "Affine":
        """A vector with no terms."""
        return cls(size, _NO_TERMS)

    @classmethod
    def range(cls, column: int, start: int, size: int) -> "Affine":
        """Consecutive sources, or with ``column=FACTORS`` parameter entries."""
        terms = np.zeros((size, FACTORS + MAX_DEPTH), np.int32)
        terms[:, ROW] = rows = np.arange(size, dtype=np.int32)
        terms[:, column] = rows + start
        return cls(size, terms, int(column == FACTORS), simple=True)

    @classmethod
    def sum(cls, size: int, parts: Sequence["Affine"]) -> "Affine":
        """The sum of vectors of one size."""
        parts = [part for part in parts if len(part.terms)]
        if len(parts) <= 1:
            return parts[0] if parts else cls.zeros(size)
        terms = np.concatenate([part.terms for part in parts])
        return cls(size, _by_row(terms), max(part.depth for part in parts))

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each row's terms begin, and last where they all end."""
        return np.searchsorted(self.terms[:, ROW], np.arange(self.size + 1))

    @cached_property
    def n_variable(self) -> int:
        """How many terms are not constants."""
        return int(np.count_nonzero(self.terms[:, SOURCE]))

    def take(self, index: Index) -> "Affine":
        """``self[index]``, for an array or for a slice with both ends and no step."""
        if isinstance(index, slice):
            size = index.stop - index.start
            if size == self.size:
                return self
            ends = index.start, index.stop
            first, last = ends if self.simple else self.starts[list(ends)]
            terms = self.terms[first:last].copy()
            terms[:, ROW] -= index.start
            return Affine(size, terms, self.depth, self.simple)
        rows = np.arange(len(index))
        if self.simple:
            terms = self.terms[index]
        else:
            counts = self.starts[index + 1] - self.starts[index]
            shifts = self.starts[index] - (np.cumsum(counts) - counts)
            rows = np.repeat(rows, counts)
            terms = self.terms[np.arange(len(rows)) + shifts[rows]]
        terms[:, ROW] = rows
        return Affine(len(index), terms, self.depth, self.simple)

    def put(self, index: Index, size: int) -> "Affine":
        """Zeros of ``size``, with this vector added at ``index``, which may repeat."""
        if isinstance(index, slice) and size == self.size:
            return self
        terms = self.terms.copy()
        if isinstance(index, slice):
            terms[:, ROW] += index.start
            return Affine(size, terms, self.depth)
        terms[:, ROW] = index[terms[:, ROW]]
        return Affine(size, _by_row(terms), self.depth)

    def without(self, index: Index) -> "Affine":
        """This vector, with zeros at ``index``."""
        kept = np.ones(self.size, bool)
        kept[index] = False
        return Affine(self.size, self.terms[kept[self.terms[:, ROW]]], self.depth)

    def times(self, entries: np.ndarray) -> "Affine":
        """Each row times a parameter entry. There must be room for another factor."""
        terms = self.terms.copy()
        terms[:, FACTORS + self.depth] = entries[terms[:, ROW]]
        return Affine(self.size, terms, self.depth + 1, self.simple)

    def entries(self) -> np.ndarray | None:
        """The parameter entries that this vector consists of, if it is no more."""
        if self.simple and self.depth == 1 and self.n_variable == 0:
            return self.terms[:, FACTORS]
        return None


_NO_TERMS = np.zeros((0, FACTORS + MAX_DEPTH), np.int32)


def _by_row(terms: np.ndarray) -> np.ndarray:
    return terms[np.argsort(terms[:, ROW], kind="stable")]
