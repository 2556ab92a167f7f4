"""Reading Nengo's linear operators."""

import math
from typing import Any

import numpy as np
from nengo.builder import Signal
from nengo.exceptions import BuildError

from nengo_dl.plan import events, kinds
from nengo_dl.plan.affine import Affine
from nengo_dl.plan.circuit import sparse_entries
from nengo_dl.plan.flow import Flow

Shape = tuple[int, ...]

# A transform of up to this many entries costs less as terms than as a matrix product.
_FOLDED_ENTRIES = 4


def read_reset(flow: Flow, op: Any) -> None:
    """``dst = value``."""
    size, value = op.dst.size, op.value
    flow.write(op.dst, flow.constant(value, size) if value else Affine.zeros(size))


def _flat_index(signal: Signal, key: Any) -> np.ndarray:
    return np.arange(signal.size).reshape(signal.shape)[... if key is None else key]


def broadcast(flow: Flow, value: Affine, shape: Shape, to: Shape, op: Any) -> Affine:
    """A value of one shape as NumPy would assign it to another, for ``op``."""
    if shape == to:
        return value
    index = np.empty(to, int)
    try:
        index[...] = np.arange(value.size).reshape(shape)
    except ValueError as error:
        raise BuildError(f"{op} cannot broadcast the shape {shape} to {to}.") from error
    return value if index.size == value.size else flow.take(value, index.ravel())


def read_copy(flow: Flow, op: Any) -> None:
    """``dst[dst_slice] = src[src_slice]``, or ``+=``."""
    value, shape, to, where = flow.read(op.src), op.src.shape, op.dst.shape, None
    if op.src_slice is not None:
        index = _flat_index(op.src, op.src_slice)
        value, shape = flow.take(value, index.ravel()), index.shape
    if op.dst_slice is not None:
        key = op.dst_slice  # Nengo takes a tuple as a list here.
        index = _flat_index(op.dst, list(key) if isinstance(key, tuple) else key)
        where, to = index.ravel(), index.shape
    value = broadcast(flow, value, shape, to, op)
    if op.inc:
        flow.increment(
            op.dst, value if where is None else value.put(where, op.dst.size)
        )
    elif where is not None and len(np.unique(where)) < len(where):
        raise BuildError(f"{op} sets an element twice; use inc=True to add them up.")
    else:
        flow.write(op.dst, value, where)


def read_elementwise(flow: Flow, op: Any) -> None:
    """``Y += A * X``, with broadcasting."""
    a, x = (broadcast(flow, flow.read(s), s.shape, op.Y.shape, op) for s in op.reads)
    flow.increment(op.Y, flow.multiply(a, x))


def _check_product(op: Any, rows: int, columns: int) -> None:
    if (rows, columns) != (op.Y.size, op.X.size):
        raise BuildError(
            f"{op} has a matrix of shape {(rows, columns)} between {op.X.size} inputs "
            f"and {op.Y.size} outputs. Make the sizes agree."
        )


def _products(
    flow: Flow, matrix: Affine, rows: np.ndarray, columns: np.ndarray, op: Any
) -> None:
    """``Y[rows] += matrix * X[columns]``."""
    x = flow.take(flow.read(op.X), columns)
    flow.increment(op.Y, flow.multiply(matrix, x).put(rows, op.Y.size))


def read_dot(flow: Flow, op: Any, role: str) -> None:
    """``Y += dot(A, X)``."""
    if op.A.sparse:
        return read_sparse_dot(flow, op)
    if op.A.ndim == 0 or op.X.ndim == 0:
        return read_elementwise(flow, op)
    rows, columns = math.prod(op.A.shape[:-1]), op.A.shape[-1]
    if rows == 1 and op.Y.size > 1 and columns == op.X.size:  # One number goes to all.
        products = flow.multiply(flow.read(op.A), flow.read(op.X))
        total = products.put(np.zeros(columns, int), 1)
        return flow.increment(op.Y, broadcast(flow, total, (1,), op.Y.shape, op))
    _check_product(op, rows, columns)
    if role == "transform" and op.A.size <= _FOLDED_ENTRIES:
        i, j = np.indices((rows, columns)).reshape(2, -1)
        return _products(flow, flow.read(op.A), i, j, op)
    parameter = flow.parameter(op.A)
    x = flow.read(op.X)
    if parameter is None:
        kind = kinds.Product(rows, columns)
        flow.increment(op.Y, flow.compute(kind, rows, matrix=flow.read(op.A), x=x))
    elif len(x.terms):
        block = kinds.Block(parameter, rows, columns)
        flow.increment(op.Y, flow.compute(kinds.Matmul(role), rows, block, x=x))
    return None


def read_sparse_dot(flow: Flow, op: Any) -> None:
    """``Y += dot(A, X)`` for a sparse ``A``."""
    parameter = flow.parameter(op.A)
    if parameter is None:
        raise BuildError(f"{op} has a sparse matrix that changes; make it dense.")
    _check_product(op, *op.A.shape)
    if (product := events.sparse_product(flow, parameter, op.X)) is not None:
        flow.increment(op.Y, product)
        return
    rows, columns, _ = sparse_entries(op.A.initial_value)
    _products(flow, flow.values(parameter), rows, columns, op)


def read_block_dot(flow: Flow, op: Any) -> None:
    """``Y += dot(A, X)`` for the block-sparse ``A`` of Nengo's optimizer."""
    _, height, width = op.A.shape
    block, i, j = np.indices(op.A.shape).reshape(3, -1)
    block_rows = np.repeat(np.arange(len(op.indptr) - 1), np.diff(op.indptr))
    rows = block_rows[block] * height + i
    _products(
        flow, flow.read(op.A), rows, np.asarray(op.indices)[block] * width + j, op
    )


def read_convolution(flow: Flow, op: Any) -> None:
    """``Y += conv(W, X)``."""
    kernel = flow.parameter(op.W)
    if kernel is None or op.conv.dimensions > 3:
        raise BuildError(
            f"{op.conv} is not supported: a convolution has at most 3 dimensions and "
            "no learning rule. Use a dense transform."
        )
    kind = kinds.Convolve(op, kernel)
    flow.increment(op.Y, flow.compute(kind, op.Y.size, x=flow.read(op.X)))
