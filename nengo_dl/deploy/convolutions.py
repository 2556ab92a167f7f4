"""The geometry of Nengo's convolutions: where each weight meets each value."""

import math
from typing import TypeAlias

import nengo
import numpy as np
from nengo.transforms import ChannelShape
from scipy import sparse

AnyConvolution: TypeAlias = nengo.Convolution | nengo.ConvolutionTranspose


def with_kernel(conv: AnyConvolution, kernel: np.ndarray) -> AnyConvolution:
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


def full_kernel(conv: AnyConvolution) -> np.ndarray:
    """The kernel, (*size, channels, filters), with zeros between its groups."""
    groups = getattr(conv, "groups", 1)
    kernel = np.asarray(conv.sample(), float)
    channels, filters = kernel.shape[-2], conv.n_filters // groups
    mask = np.kron(np.eye(groups), np.ones((channels, filters)))
    return np.concatenate([kernel] * groups, axis=-2) * mask


def positions(shape: ChannelShape) -> np.ndarray:
    """Each element's place in the flat vector, as (channels, *space)."""
    flat = np.arange(shape.size).reshape(shape.shape)
    return np.moveaxis(flat, -1, 0) if shape.channels_last else flat


def _sides(conv: AnyConvolution) -> tuple[ChannelShape, ChannelShape]:
    """The shapes of the side that the kernel slides over, and of the other."""
    shapes = conv.input_shape, conv.output_shape
    return shapes[::-1] if isinstance(conv, nengo.ConvolutionTranspose) else shapes


def padding(conv: AnyConvolution) -> list[tuple[int, int]]:
    """The zeros before and after each axis that the kernel slides along."""
    wide, narrow = (shape.spatial_shape for shape in _sides(conv))
    totals = [
        max((m - 1) * stride + k - n, 0) if conv.padding == "same" else 0
        for n, m, k, stride in zip(
            wide, narrow, conv.kernel_size, conv.strides, strict=True
        )
    ]
    return [(total // 2, total - total // 2) for total in totals]


def taps(conv: AnyConvolution) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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


def unrolled(conv: AnyConvolution) -> sparse.csr_matrix:
    """The convolution as a matrix, without the weights that are zero."""
    kernel = full_kernel(conv)
    kernel = kernel.reshape(math.prod(conv.kernel_size), *kernel.shape[-2:])
    outs, ins = (
        positions(shape).reshape(shape.n_channels, -1).astype(np.int32)
        for shape in (conv.output_shape, conv.input_shape)
    )
    pixel_out, pixel_in, tap = taps(conv)
    channel, filter_ = np.nonzero(kernel.any(axis=0))
    rows, columns = outs[filter_][:, pixel_out], ins[channel][:, pixel_in]
    values = kernel[:, channel, filter_].T[:, tap]
    entries = values.ravel(), (rows.ravel(), columns.ravel())
    matrix = sparse.csr_matrix(entries, (conv.size_out, conv.size_in))
    matrix.eliminate_zeros()
    return matrix


def per_channel(values: np.ndarray, shape: ChannelShape) -> np.ndarray | None:
    """One value for each channel of ``shape``, if all its pixels agree."""
    by_channel = values[positions(shape).reshape(shape.n_channels, -1)]
    alike = np.allclose(by_channel, by_channel[:, :1], rtol=1e-12, atol=0)
    return by_channel[:, 0] if alike else None
