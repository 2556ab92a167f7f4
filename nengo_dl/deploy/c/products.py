"""
Fixed matrices and convolutions in C.

Each goes through its inputs and adds the weights of those that are not zero. So a
neuron that did not fire costs one comparison, and its weights are never read.
"""

import contextlib
import itertools
import math
from collections import Counter

import nengo
import numpy as np
from nengo.transforms import ChannelShape

from nengo_dl._support.frozen_objects import replaced
from nengo_dl.deploy import convolutions
from nengo_dl.deploy.c import eight_bits
from nengo_dl.deploy.c.step import StepWriter
from nengo_dl.deploy.c.sums import GroupInputs
from nengo_dl.deploy.naming import describe_parameter
from nengo_dl.plan import kinds
from nengo_dl.plan.plan import Group


def write_matmul(
    kind: kinds.Matmul, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """One loop for each run of members that have one shape and are stored alike."""
    result, x, members = group.outputs["y"], given["x"], []
    known = step.known[result] = np.full(result.size, np.nan)
    row = column = 0
    for block in group.members:
        part = x.part(column, block.columns)
        weights = step.values.of(block.parameter).reshape(block.rows, block.columns)
        if not part.summands:
            known[row : row + block.rows] = weights @ part.offset
        outputs = np.arange(block.rows * block.columns) % block.rows
        stored = eight_bits.stored(weights.T.ravel(), outputs, block.rows, step.int8)
        family = weights.shape, stored[1] is None, bool(part.summands)
        members.append((family, row, column, stored, block.parameter))
        row, column = row + block.rows, column + block.columns

    code = step.code
    y = code.zeros(result) if np.isnan(known).any() else ""
    for ((rows, columns), floats, changes), run in itertools.groupby(
        members, lambda m: m[0]
    ):
        if not changes:
            continue
        _, (row, *_), (column, *_), stored, parameters = zip(*run, strict=True)
        owners = Counter[str]()
        for parameter in parameters:
            owners[describe_parameter(parameter)] += rows * columns
        table = code.table(np.concatenate([weights for weights, _ in stored]), owners)
        part = step.ready(x.part(column, columns * len(stored)))
        first = f"{row} + i / {columns} * {rows}" if len(stored) > 1 else row
        with code.loop("i", len(part.offset)):
            step.define(part, "x")
            code.add("if (x == 0) continue;")
            with code.loop("k", rows):
                code.add(f"{y}[{first} + k] += {table}[i * {rows} + k] * x;")
        if not floats:
            scales = np.concatenate([scales for _, scales in stored])
            _rescale(f"{y}[{row} + i]", scales, step)


def _rescale(element: str, scales: np.ndarray, step: StepWriter) -> None:
    with step.code.loop("i", len(scales)):
        scale = step.code.lookup(scales, "i", eight_bits.SCALES)
        step.code.add(f"{element} *= {scale};")


def _strides(shape: ChannelShape) -> list[int]:
    """How far apart neighbours are: among channels, and along each axis of space."""
    strides = [math.prod(shape.shape[i + 1 :]) for i in range(len(shape.shape))]
    return [strides[-1], *strides[:-1]] if shape.channels_last else strides


def write_convolution(
    kind: kinds.Convolve, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """Each input that is not zero is added, times a kernel, to the pixels it meets."""
    code, conv, result = step.code, kind.operator.conv, group.outputs["y"]
    kernel = step.values.of(kind.kernel)
    if not given["x"].summands:
        matrix = convolutions.unrolled(replaced(conv, init=kernel))
        step.known[result] = matrix @ given["x"].offset
        return
    channels, filters = kernel.shape[-2:]
    reached = filters // getattr(conv, "groups", 1)
    weights, scales = eight_bits.stored(
        kernel.ravel(), np.arange(kernel.size) % filters, filters, step.int8
    )
    table = code.table(weights, describe_parameter(kind.kernel))
    ins, outs = _strides(conv.input_shape), _strides(conv.output_shape)
    x, y = step.ready(given["x"]), code.zeros(result)
    with code.loop("i", conv.size_in), contextlib.ExitStack() as loops:
        step.define(x, "x")
        code.add("if (x == 0) continue;")
        code.add(f"const int32_t c = i / {ins[0]} % {conv.input_shape.n_channels};")
        tap, pixel = "0", []
        for a, (before, _) in enumerate(convolutions.padding(conv)):
            size, stride = conv.kernel_size[a], conv.strides[a]
            here = f"i / {ins[a + 1]} % {conv.input_shape.spatial_shape[a]}"
            code.add(f"const int32_t p{a} = {here};")
            if isinstance(conv, nengo.ConvolutionTranspose):
                first, by, there = "0", 1, f"p{a} * {stride} + k{a} - {before}"
            else:
                first, by = f"(p{a} + {before}) % {stride}", stride
                there = f"(p{a} + {before} - k{a}) / {stride}"
            head = f"for (int32_t k{a} = {first}; k{a} < {size}; k{a} += {by})"
            loops.enter_context(code.block(head))
            code.add(f"const int32_t q{a} = {there};")
            extent = conv.output_shape.spatial_shape[a]
            code.add(f"if (q{a} < 0 || q{a} >= {extent}) continue;")
            tap = f"({tap} * {size} + k{a})" if a else "k0"
            pixel.append(f"q{a} * {outs[a + 1]}")
        code.add(
            f"real *const y = {y} + {' + '.join(pixel)};",
            f"const int32_t row = ({tap} * {channels} + c % {channels}) * {filters};",
            f"const int32_t first = c / {channels} * {reached};",
        )
        with code.loop("f", f"first + {reached}", "first"):
            code.add(f"y[f * {outs[0]}] += {table}[row + f] * x;")
    if scales is not None:
        _rescale(f"{y}[i]", scales[np.arange(result.size) // outs[0] % filters], step)
