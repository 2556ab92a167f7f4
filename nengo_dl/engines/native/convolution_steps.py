"""Instructions for convolutions: a matrix product with each position's patch."""

from typing import Any

import numpy as np

from nengo_dl.engines.native import matrix_kernels
from nengo_dl.engines.native.assembler import Assembler
from nengo_dl.engines.native.map_steps import locate, permute, reordered
from nengo_dl.engines.native.matrix_steps import panels, reads_spikes
from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Group


def _sources(n_in: int, n_out: int, width: int, stride: int, same: bool) -> np.ndarray:
    """Along one axis, the input position for each output and tap."""
    padding = max((n_out - 1) * stride + width - n_in, 0) if same else 0
    return stride * np.arange(n_out)[:, None] + np.arange(width) - padding // 2


def _transposed_sources(
    n_in: int, n_out: int, width: int, stride: int, same: bool
) -> np.ndarray:
    """The same for a transposed convolution, with -1 between the inputs."""
    padding = 2 * (width - 1)
    if same:
        padding = min(max(n_out + width - 2 - (n_in - 1) * stride, 0), padding)
    spread = np.arange(n_out)[:, None] + np.arange(width)[::-1] - (padding + 1) // 2
    return np.where((spread % stride == 0) & (spread < n_out), spread // stride, -1)


def _patches(op: Any) -> np.ndarray:
    """For each output position and tap, the flat input position, or -1 for none."""
    conv, table = op.conv, np.zeros((1, 1), int)
    along = _transposed_sources if op.is_transpose else _sources
    shapes = conv.input_shape.spatial_shape, conv.output_shape.spatial_shape
    same = conv.padding == "same"
    axes = zip(*shapes, conv.kernel_size, conv.strides, strict=True)
    for n_in, n_out, width, stride in axes:
        axis = along(n_in, n_out, width, stride, same)[None, :, None, :]
        outer = table[:, None, :, None]
        table = np.where(
            (outer >= 0) & (axis >= 0) & (axis < n_in), outer * n_in + axis, -1
        )
        table = table.reshape(table.shape[0] * table.shape[1], -1)
    return table


def _by_group(shape: Any, groups: int) -> np.ndarray:
    """The flat indices of an image, as (group, position, channel)."""
    index = np.arange(shape.size).reshape(shape.shape)
    index = index if shape.channels_last else np.moveaxis(index, 0, -1)
    return index.reshape(-1, groups, shape.n_channels // groups).swapaxes(0, 1)


def convolve(asm: Assembler, group: Group) -> None:
    """One convolution of any kind."""
    kind = group.kind
    assert isinstance(kind, kinds.Convolve)
    op: Any = kind.operator
    groups, patches = getattr(op.conv, "groups", 1), _patches(op)
    inputs = _by_group(op.conv.input_shape, groups)
    outputs = _by_group(op.conv.output_shape, groups)
    channels, filters = inputs.shape[2], outputs.shape[2]
    columns = patches.shape[1] * channels
    weights = (
        asm.value(kind.kernel).reshape(columns, groups, filters).transpose(1, 2, 0)
    )

    value, y = group.inputs["x"], asm.offset(group.outputs["y"])
    x = locate(asm, reordered(value, inputs.ravel()))
    in_order = np.array_equal(outputs.ravel(), np.arange(outputs.size))
    target = y if in_order else asm.reserve(outputs.size)
    spikes = bool(reads_spikes(asm, value, np.array([value.size]))[0])
    shared = asm.spike_search(columns) | {
        "positions": len(patches),
        "taps": patches.shape[1],
        "channels": channels,
        "filters": filters,
        "sources": asm.indices(np.where(patches < 0, -1, patches * channels)),
        "patch": asm.reserve(columns),
    }
    for i, packed in enumerate(panels(weights, asm.lanes)):
        places = {"x": x + i * inputs[0].size, "y": target + i * outputs[0].size}
        matrix = asm.constant(packed)
        asm.emit(matrix_kernels.by_patches, spikes, matrix=matrix, **places, **shared)
    if not in_order:
        permute(asm, target, y, outputs.ravel())
