"""Linear maps as chains of stages, each a sparse matrix or a Nengo convolution."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import nengo
import numpy as np
from scipy import sparse

Stage = Any  # a scipy.sparse.csr_matrix, a Convolution or a ConvolutionTranspose
CONVOLUTIONS = (nengo.Convolution, nengo.ConvolutionTranspose)


def is_convolution(stage: Stage) -> bool:
    """Whether ``stage`` shares its weights, rather than being a matrix."""
    return isinstance(stage, CONVOLUTIONS)


def selection(index: Any, size: int) -> sparse.csr_matrix:
    """The matrix that takes ``x[index]`` from a vector of ``size``."""
    return sparse.identity(size, format="csr")[np.atleast_1d(np.arange(size)[index])]


def from_transform(transform: Any, size_in: int) -> Stage:
    """The stage of a transform whose values are known."""
    if is_convolution(transform):
        return transform
    if isinstance(transform, nengo.transforms.NoTransform):
        return sparse.identity(size_in, format="csr")
    values = transform.sample()
    if isinstance(values, nengo.transforms.SparseMatrix):
        values = sparse.coo_matrix((values.data, values.indices.T), values.shape)
    elif values.ndim < 2:
        values = sparse.diags(np.broadcast_to(values, size_in).astype(float))
    return sparse.csr_matrix(values, dtype=float)


def with_kernel(conv: Any, kernel: np.ndarray) -> Any:
    """A convolution like ``conv``, with another kernel and in one group."""
    transposed = isinstance(conv, nengo.ConvolutionTranspose)
    return type(conv)(
        conv.n_filters,
        conv.input_shape,
        **({"output_shape": conv.output_shape} if transposed else {}),
        kernel_size=conv.kernel_size,
        strides=conv.strides,
        padding=conv.padding,
        channels_last=conv.channels_last,
        init=kernel,
    )


def full_kernel(conv: Any) -> np.ndarray:
    """The kernel, (*size, channels, filters), with zeros between its groups."""
    groups = getattr(conv, "groups", 1)
    kernel = np.asarray(conv.sample(), float)
    channels, filters = kernel.shape[-2], conv.n_filters // groups
    mask = np.kron(np.eye(groups), np.ones((channels, filters)))
    return np.concatenate([kernel] * groups, axis=-2) * mask


def positions(shape: nengo.transforms.ChannelShape) -> np.ndarray:
    """Each element's place in the flat vector, as (channels, *space)."""
    flat = np.arange(shape.size).reshape(shape.shape)
    return np.moveaxis(flat, -1, 0) if shape.channels_last else flat


def _sides(conv: Any) -> tuple[Any, Any]:
    """The shapes of the side that the kernel slides over, and of the other."""
    shapes = conv.input_shape, conv.output_shape
    return shapes[::-1] if isinstance(conv, nengo.ConvolutionTranspose) else shapes


def padding(conv: Any) -> list[tuple[int, int]]:
    """The zeros before and after each axis that the kernel slides along."""
    wide, narrow = (shape.spatial_shape for shape in _sides(conv))
    totals = [
        max((m - 1) * stride + k - n, 0) if conv.padding == "same" else 0
        for n, m, k, stride in zip(
            wide, narrow, conv.kernel_size, conv.strides, strict=True
        )
    ]
    return [(total // 2, total - total // 2) for total in totals]


def taps(conv: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The output pixel, input pixel and kernel place of each product, all flat."""
    wide, narrow = (shape.spatial_shape for shape in _sides(conv))
    here = np.indices(narrow).reshape(len(narrow), -1, 1)
    offset = np.indices(conv.kernel_size).reshape(len(narrow), 1, -1)
    before = np.array(padding(conv))[:, :1, None]
    there = here * np.reshape(conv.strides, (-1, 1, 1)) + offset - before
    inside = ((there >= 0) & (there < np.reshape(wide, (-1, 1, 1)))).all(axis=0)
    pixel, tap = np.nonzero(inside)
    other = np.ravel_multi_index(tuple(there[:, pixel, tap]), wide)
    if isinstance(conv, nengo.ConvolutionTranspose):
        return other, pixel, tap
    return pixel, other, tap


def as_matrix(stage: Stage) -> sparse.csr_matrix:
    """One stage as a matrix, without the weights that are zero."""
    if not is_convolution(stage):
        return stage
    kernel = full_kernel(stage)
    kernel = kernel.reshape(math.prod(stage.kernel_size), *kernel.shape[-2:])
    outs, ins = (
        positions(shape).reshape(shape.n_channels, -1).astype(np.int32)
        for shape in (stage.output_shape, stage.input_shape)
    )
    pixel_out, pixel_in, tap = taps(stage)
    channel, filter_ = np.nonzero(kernel.any(axis=0))
    rows, columns = outs[filter_][:, pixel_out], ins[channel][:, pixel_in]
    values = kernel[:, channel, filter_].T[:, tap]
    entries = values.ravel(), (rows.ravel(), columns.ravel())
    matrix = sparse.csr_matrix(entries, (stage.size_out, stage.size_in))
    matrix.eliminate_zeros()
    return matrix


def product(stages: Sequence[Stage]) -> sparse.csr_matrix:
    """A whole chain as one matrix."""
    return functools.reduce(lambda done, m: m @ done, map(as_matrix, stages)).tocsr()


def is_diagonal(stage: Stage) -> bool:
    """Whether ``stage`` only scales each element."""
    if is_convolution(stage) or stage.shape[0] != stage.shape[1]:
        return False
    return np.count_nonzero(stage.diagonal()) == stage.count_nonzero()


def per_channel(values: np.ndarray, shape: Any) -> np.ndarray | None:
    """One value for each channel of ``shape``, if all its pixels agree."""
    by_channel = values[positions(shape).reshape(shape.n_channels, -1)]
    return None if np.ptp(by_channel, axis=1).any() else by_channel[:, 0]


def _scaled(conv: Any, other: Stage, before: bool) -> Any:
    """``conv`` with a neighbour folded in, if that only scales each channel."""
    shape = conv.input_shape if before else conv.output_shape
    scales = per_channel(other.diagonal(), shape) if is_diagonal(other) else None
    if scales is None:
        return None
    if (scales == 1).all():
        return conv
    return with_kernel(
        conv, full_kernel(conv) * (scales[:, None] if before else scales)
    )


def _merged(first: Stage, second: Stage) -> Stage | None:
    """Two stages as one, unless that unshares weights or multiplies out factors."""
    if is_convolution(first):
        return _scaled(first, second, before=False)
    if is_convolution(second):
        return _scaled(second, first, before=True)
    paths = int(first.getnnz(axis=1).astype(np.int64) @ second.getnnz(axis=0))
    entries = min(paths, second.shape[0] * first.shape[1])
    return (second @ first).tocsr() if entries <= first.nnz + second.nnz else None


def shortened(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """The same map, in as few stages as it takes without more weights."""
    chain: list[Stage] = []
    for stage in stages:
        while chain and (both := _merged(chain[-1], stage)) is not None:
            chain.pop()
            stage = both
        chain.append(stage)
    return tuple(chain)
