"""Raw memory access for kernels. Nothing here checks bounds: ``memory`` leaves room."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nengo_dl.engines.native.vectors import BYTES, I32, Vector, repeat


def _vector_of(pointer: Any) -> Vector:
    return Vector(pointer.dtype, 8 * BYTES // pointer.dtype.bitwidth)


@intrinsic
def lanes(typing: Any, pointer: Any) -> Any:
    """How many of a pointer's elements a vector holds."""
    count = ir.IntType(64)(_vector_of(pointer).lanes)
    return types.int64(pointer), lambda *_: count


@intrinsic
def at(typing: Any, pointer: Any, offset: Any) -> Any:
    """A pointer so many elements further on."""
    return pointer(pointer, types.int64), lambda _, b, s, a: b.gep(a[0], [a[1]])


def _from_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))


@intrinsic
def like(typing: Any, address: Any, pointer: Any) -> Any:
    """An address, as a pointer of the same type as another."""
    return pointer(types.int64, pointer), _from_address


@intrinsic
def indices(typing: Any, address: Any) -> Any:
    """An address, as a pointer to 32-bit integers."""
    return types.CPointer(types.int32)(types.int64), _from_address


@intrinsic
def doubles(typing: Any, address: Any) -> Any:
    """An address, as a pointer to 64-bit floats."""
    return types.CPointer(types.float64)(types.int64), _from_address


@intrinsic
def load(typing: Any, pointer: Any, offset: Any) -> Any:
    """The vector that starts at ``pointer[offset]``."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        start = builder.gep(arguments[0], [arguments[1]])
        return builder.load(builder.bitcast(start, vector.as_pointer()), align=4)

    return _vector_of(pointer)(pointer, types.int64), code


@intrinsic
def store(typing: Any, pointer: Any, offset: Any, value: Any) -> Any:
    """Write a vector from ``pointer[offset]`` on."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, vector = builder.gep(arguments[0], [arguments[1]]), arguments[2]
        builder.store(vector, builder.bitcast(start, vector.type.as_pointer()), align=4)

    return types.void(pointer, types.int64, value), code


@intrinsic
def filled(typing: Any, pointer: Any, value: Any) -> Any:
    """A vector of the pointer's precision, with ``value`` in every lane."""
    vector = _vector_of(pointer)
    signature = vector(pointer, pointer.dtype)
    return signature, lambda _, b, s, a: repeat(b, a[1], vector.lanes)


@intrinsic
def copy_eight(typing: Any, target: Any, source: Any, addend: Any) -> Any:
    """``target[:8] = source[:8] + addend``, for 32-bit integers."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        eight = ir.VectorType(I32, 8).as_pointer()
        values = builder.load(builder.bitcast(arguments[1], eight), align=4)
        values = builder.add(values, repeat(builder, arguments[2], 8))
        builder.store(values, builder.bitcast(arguments[0], eight), align=4)

    return types.void(target, source, types.int32), code


@intrinsic
def call(typing: Any, address: Any, a: Any, m: Any, c: Any) -> Any:
    """Call the kernel at an address."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kernel = ir.FunctionType(ir.IntType(64), [x.type for x in arguments[1:]])
        function = builder.inttoptr(arguments[0], kernel.as_pointer())
        return builder.call(function, arguments[1:])

    return types.int64(types.int64, a, m, c), code


@intrinsic
def as_indices(typing: Any, pointer: Any) -> Any:
    """The same memory, as 32-bit integers."""
    integers = types.CPointer(types.int32)
    return integers(pointer), lambda _, b, s, a: b.bitcast(a[0], I32.as_pointer())
