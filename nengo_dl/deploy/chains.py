"""A linear map as a chain of parts, each a sparse matrix or a Nengo convolution."""

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy import sparse

from nengo_dl.deploy.convolutions import (
    AnyConvolution,
    full_kernel,
    per_channel,
    unrolled,
    with_kernel,
)

LinearPart: TypeAlias = sparse.csr_matrix | AnyConvolution
Chain = tuple[LinearPart, ...]


def is_convolution(part: object) -> bool:
    """Whether ``part`` shares its weights, rather than being a matrix."""
    return isinstance(part, AnyConvolution)


def as_matrix(part: LinearPart) -> sparse.csr_matrix:
    """One part as a matrix."""
    return unrolled(part) if is_convolution(part) else part


def product(parts: Sequence[LinearPart]) -> sparse.csr_matrix:
    """A whole chain as one matrix."""
    return functools.reduce(lambda done, m: m @ done, map(as_matrix, parts)).tocsr()


def is_diagonal(part: LinearPart) -> bool:
    """Whether ``part`` only scales each element."""
    if is_convolution(part) or part.shape[0] != part.shape[1]:
        return False
    return np.count_nonzero(part.diagonal()) == part.count_nonzero()


def _scaled(
    conv: AnyConvolution, other: LinearPart, before: bool
) -> AnyConvolution | None:
    """``conv`` with a neighbour folded in, if that only scales each channel."""
    shape = conv.input_shape if before else conv.output_shape
    scales = per_channel(other.diagonal(), shape) if is_diagonal(other) else None
    if scales is None:
        return None
    if np.allclose(scales, 1, rtol=1e-12, atol=0):
        return conv
    return with_kernel(
        conv, full_kernel(conv) * (scales[:, None] if before else scales)
    )


def _merged(first: LinearPart, second: LinearPart) -> LinearPart | None:
    """Two parts as one, unless that unshares weights or multiplies out factors."""
    if is_convolution(first):
        return _scaled(first, second, before=False)
    if is_convolution(second):
        return _scaled(second, first, before=True)
    paths = int(first.getnnz(axis=1).astype(np.int64) @ second.getnnz(axis=0))
    entries = min(paths, second.shape[0] * first.shape[1])
    return (second @ first).tocsr() if entries <= first.nnz + second.nnz else None


def shortened(parts: Sequence[LinearPart]) -> Chain:
    """The same map, in as few parts as it takes without more weights."""
    chain: list[LinearPart] = []
    for part in parts:
        while chain and (both := _merged(chain[-1], part)) is not None:
            chain.pop()
            part = both
        chain.append(part)
    return tuple(chain)
