"""
Keeps convolutions as convolutions in NIR.

NIR can flatten an image but cannot reshape or transpose, so a population is an image,
channels first, only if all that feeds it is convolutions that end in that shape.
Everything else goes through matrices, which is always right but can be large.
"""

from collections.abc import Iterator

import nengo
import numpy as np
from nengo.transforms import ChannelShape
from scipy import sparse

from nengo_dl.deploy import chains, convolutions
from nengo_dl.deploy.wiring import Link, LinkEnd, owner


def same_layout(a: ChannelShape | None, b: ChannelShape | None) -> bool:
    """Whether two images have their elements in the same places."""
    if a is None or b is None:
        return False
    return np.array_equal(convolutions.positions(a), convolutions.positions(b))


def squared(conv: nengo.Convolution) -> tuple[np.ndarray, list[int]] | None:
    """
    An equal kernel, (filters, channels, *size), and its padding, if there is one.

    NIR pads both ends alike and infers shapes as if kernels were square, so the kernel
    gets rows of zeros to suit.
    """
    kernel, largest = convolutions.full_kernel(conv), max(conv.kernel_size)
    for size in range(largest, largest + max(conv.strides) + 2):
        fits = [next(_fits(conv, i, size), None) for i in range(conv.dimensions)]
        if None not in fits:
            zeros, pads = zip(*filter(None, fits), strict=True)
            kernel = np.pad(kernel, [*zeros, (0, 0), (0, 0)])
            return np.moveaxis(kernel, (-1, -2), (0, 1)), list(pads)
    return None


def _fits(
    conv: nengo.Convolution, axis: int, size: int
) -> Iterator[tuple[tuple[int, int], int]]:
    n, m = (s.spatial_shape[axis] for s in (conv.input_shape, conv.output_shape))
    spare = size - conv.kernel_size[axis]
    for lead in range(spare + 1):
        pad = convolutions.padding(conv)[axis][0] + lead
        if (n + 2 * pad - size) // conv.strides[axis] + 1 == m:
            yield (lead, spare - lead), pad


def _pooling(
    matrix: sparse.csr_matrix, shape: ChannelShape
) -> nengo.Convolution | None:
    """The convolution that scales or pools each channel as ``matrix`` does, if any."""
    ndim, channels = shape.dimensions, shape.n_channels
    side = round(matrix.getnnz(axis=1).max() ** (1 / ndim))
    if not 0 < side <= min(shape.spatial_shape):
        return None
    for stride in range(1, side + 1):
        conv = nengo.Convolution(
            channels,
            shape,
            (side,) * ndim,
            (stride,) * ndim,
            "valid",
            shape.channels_last,
        )
        if conv.size_out == matrix.shape[0]:
            corners = convolutions.positions(conv.output_shape).reshape(channels, -1)[
                :, 0
            ]
            scales = np.ravel(matrix[corners].sum(axis=1)) / side**ndim
            kernel = np.broadcast_to(np.diag(scales), conv.kernel_shape)
            conv = convolutions.with_kernel(conv, kernel)
            if abs(chains.as_matrix(conv) - matrix).max() <= 1e-12 * abs(scales).max():
                return conv
    return None


def native_start(
    chain: chains.Chain, shape: ChannelShape | None
) -> list[nengo.Convolution]:
    """The longest start of ``chain`` that NIR can run on an image of ``shape``."""
    found = []
    for part in chain if shape is not None and shape.dimensions <= 2 else ():
        conv = part if chains.is_convolution(part) else _pooling(part, shape)
        if conv is None or type(conv) is not nengo.Convolution:
            break
        if not same_layout(conv.input_shape, shape) or squared(conv) is None:
            break
        found.append(conv)
        shape = conv.output_shape
    return found


def _hoped(by_link: dict[Link, chains.Chain]) -> dict[LinkEnd, ChannelShape]:
    """The shape that the convolutions around each population suggest."""
    shapes: dict[LinkEnd, ChannelShape] = {}
    for link, chain in by_link.items():
        if chains.is_convolution(chain[-1]):
            shapes.setdefault(owner(link.target), chain[-1].output_shape)
    for link, chain in by_link.items():
        if chains.is_convolution(chain[0]):
            shapes.setdefault(owner(link.source), chain[0].input_shape)
    while True:
        known = len(shapes)
        for link, chain in by_link.items():
            source, target = owner(link.source), owner(link.target)
            if target in shapes and len(chain) == 1 and chains.is_diagonal(chain[0]):
                shapes.setdefault(source, shapes[target])
            elif source in shapes and target not in shapes:
                if len(found := native_start(chain, shapes[source])) == len(chain):
                    shapes[target] = found[-1].output_shape
        if len(shapes) == known:
            return shapes


def image_shapes(
    by_link: dict[Link, chains.Chain], offsets: dict[LinkEnd, np.ndarray], fewest: int
) -> dict[LinkEnd, ChannelShape]:
    """
    The populations that are images, of ``fewest`` axes of space or 2.

    ``offsets`` has what is added to each.
    """
    shapes = {
        unit: shape
        for unit, shape in _hoped(by_link).items()
        if fewest <= shape.dimensions <= 2
        and (
            unit not in offsets
            or convolutions.per_channel(offsets[unit], shape) is not None
        )
    }

    def ends_in_shape(link: Link) -> bool:
        found = native_start(by_link[link], shapes.get(owner(link.source)))
        whole = len(found) == len(by_link[link])
        return whole and same_layout(found[-1].output_shape, shapes[owner(link.target)])

    while flat := {
        owner(k.target)
        for k in by_link
        if owner(k.target) in shapes and not ends_in_shape(k)
    }:
        shapes = {unit: shape for unit, shape in shapes.items() if unit not in flat}
    return shapes
