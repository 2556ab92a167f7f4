"""Convolutions, always computed with channels last, as CPU libraries require."""

import nengo
from keras import ops

from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.packing import Packing
from nengo_dl.engines.graph.kernels.stage import Kernel, Mode, Traits, lower, split
from nengo_dl.plan.kinds import Convolve
from nengo_dl.plan.plan import Group

_LAYOUT = {"data_format": "channels_last"}


@lower.register
def _convolve(kind: Convolve, group: Group, packing: Packing) -> Kernel:
    conv = kind.operator.conv
    shape = tuple(map(int, conv.kernel_shape))
    key = packing.add(
        packing.stack([kind.kernel]).then(lambda w: ops.reshape(w, shape))
    )
    transposed = isinstance(conv, nengo.transforms.ConvolutionTranspose)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        x = split(given["x"], *map(int, conv.input_shape.shape))
        x = x if conv.channels_last else ops.moveaxis(x, 1, -1)
        y = (_transposed if transposed else _forward)(x, values[key], conv)
        y = y if conv.channels_last else ops.moveaxis(y, -1, 1)
        return {"y": split(y, int(conv.size_out))}

    # On a CPU, TensorFlow's own convolutions are faster than XLA's.
    return Kernel(apply, lambda _: Traits(place="xla" if packing.on_gpu else "library"))


def _forward(x: Tensor, kernel: Tensor, conv: nengo.Convolution) -> Tensor:
    strides, groups = tuple(map(int, conv.strides)), int(conv.groups)
    if groups == 1:
        return ops.conv(x, kernel, strides, conv.padding, **_LAYOUT)
    if groups == x.shape[-1] and conv.dimensions < 3 and len(set(strides)) == 1:
        kernel = ops.reshape(kernel, (*kernel.shape[:-2], groups, -1))
        return ops.depthwise_conv(x, kernel, strides, conv.padding, **_LAYOUT)
    # Not every runtime has a grouped convolution, or its gradient.
    pairs = zip(ops.split(x, groups, -1), ops.split(kernel, groups, -1), strict=True)
    ys = [ops.conv(*pair, strides, conv.padding, **_LAYOUT) for pair in pairs]
    return ops.concatenate(ys, -1)


def _transposed(x: Tensor, kernel: Tensor, conv: nengo.Convolution) -> Tensor:
    """``y[stride * i + k] += x[i] w[k]``, cut or padded to Nengo's output."""
    strides = tuple(map(int, conv.strides))
    y = ops.conv_transpose(x, ops.swapaxes(kernel, -1, -2), strides, "valid", **_LAYOUT)
    windows, padding = [slice(None)], [(0, 0)]
    for axis, wanted in enumerate(map(int, conv.output_shape.spatial_shape), start=1):
        reach = (x.shape[axis] - 1) * strides[axis - 1] + kernel.shape[axis - 1]
        start = max(reach - wanted, 0) // 2 if conv.padding == "same" else 0
        windows.append(slice(start, start + wanted))
        padding.append((0, max(start + wanted - y.shape[axis], 0)))
    return ops.pad(y, [*padding, (0, 0)])[tuple(windows)]
