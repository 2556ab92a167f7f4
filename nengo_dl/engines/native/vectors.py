"""
A 64-byte vector type for Numba, with arithmetic.

LLVM's own vectoriser leaves loops over a few dozen neurons mostly scalar, and will not
vectorise ``exp`` or ``log``. Explicit vectors, which LLVM splits to fit the CPU, make
both fast. Numbers mix freely with vectors, and take their precision.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

BYTES = 64
I32 = ir.IntType(32)
_FLAGS = ("contract", "nsz")


class Vector(types.Type):
    """As many floats of one precision as fill ``BYTES``; or a flag for each."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def repeat(builder: Any, value: Any, count: int) -> Any:
    """Emit a vector with ``value`` in every lane."""
    empty = ir.Constant(ir.VectorType(value.type, count), None)
    zeros = ir.Constant(ir.VectorType(I32, count), None)
    return builder.shuffle_vector(
        builder.insert_element(empty, value, I32(0)), empty, zeros
    )


def _vector_among(kinds: Any) -> Any:
    floats = (k for k in kinds if isinstance(k, Vector) and k.dtype != types.boolean)
    return next(floats, None)


def _code(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's lowering for ``emit(builder, *vectors)``, with numbers made vectors."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = _vector_among(signature.args)
        vectors = [
            value
            if isinstance(kind, Vector)
            else repeat(
                builder, context.cast(builder, value, kind, vector.dtype), vector.lanes
            )
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return code


def _define(operation: Any, emit: Callable[..., Any], flags: bool = False) -> None:
    @type_callable(operation)
    def _(context: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            vector = _vector_among((a, b))
            return Vector(types.boolean, vector.lanes) if vector and flags else vector

        return result

    for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *pair)(_code(emit))


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_FLAGS)


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


for _name, _emitted in (
    ("add", "fadd"),
    ("sub", "fsub"),
    ("mul", "fmul"),
    ("truediv", "fdiv"),
):
    _define(getattr(operator, _name), _arithmetic(_emitted))
    _define(getattr(operator, f"i{_name}"), _arithmetic(_emitted))
for _name, _emitted in (("gt", ">"), ("ge", ">="), ("lt", "<")):
    _define(getattr(operator, _name), _comparison(_emitted), flags=True)


def _unary(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        full = f"llvm.{name}.v{x.type.count}{x.type.element.intrinsic_name}"
        module, signature = builder.module, ir.FunctionType(x.type, [x.type])
        return builder.call(
            module.globals.get(full) or ir.Function(module, signature, full), [x]
        )

    return intrinsic(lambda typing, x: (x(x), _code(emit)))


floor, trunc, absolute = _unary("floor"), _unary("trunc"), _unary("fabs")


@intrinsic
def where(typing: Any, flags: Any, a: Any, b: Any) -> Any:
    """``a`` in the lanes whose flag is set, else ``b``. One must be a vector."""
    return _vector_among((a, b))(flags, a, b), _code(ir.IRBuilder.select)


def _clamp(sign: str) -> Any:
    def emit(builder: Any, x: Any, limit: Any) -> Any:
        return builder.select(builder.fcmp_ordered(sign, limit, x), limit, x)

    return intrinsic(lambda typing, x, limit: (x(x, limit), _code(emit)))


#: ``maximum(x, limit)`` and ``minimum(x, limit)`` keep a NaN in ``x``, as NumPy's do.
maximum, minimum = _clamp(">"), _clamp("<")


@intrinsic
def first(typing: Any, x: Any, count: Any) -> Any:
    """``x`` in its first ``count`` lanes, and zero in the others."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(I32, x.lanes), list(range(x.lanes)))
        limit = repeat(
            builder, context.cast(builder, arguments[1], count, types.int32), x.lanes
        )
        zeros = ir.Constant(arguments[0].type, None)
        return builder.select(
            builder.icmp_signed("<", lanes, limit), arguments[0], zeros
        )

    return x(x, count), code


@intrinsic
def total(typing: Any, x: Any) -> Any:
    """The sum of the lanes."""

    def emit(builder: Any, value: Any) -> Any:
        while (half := value.type.count // 2) > 0:
            picks = (list(range(start, start + half)) for start in (0, half))
            masks = (ir.Constant(ir.VectorType(I32, half), pick) for pick in picks)
            value = builder.fadd(
                *(builder.shuffle_vector(value, value, m) for m in masks)
            )
        return builder.extract_element(value, I32(0))

    return x.dtype(x), _code(emit)


@intrinsic
def nonzero_bits(typing: Any, x: Any) -> Any:
    """An integer with one bit for each lane, set where it is not zero."""

    def emit(builder: Any, value: Any) -> Any:
        flags = builder.fcmp_unordered("!=", value, ir.Constant(value.type, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(x.lanes)), ir.IntType(64))

    return types.int64(x), _code(emit)


def _bit_fields(x: Vector) -> tuple[Any, int, int]:
    """A maker of integer vectors as wide as ``x``; its mantissa bits; its bias."""
    integers = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.lanes)
    mantissa, bias = (23, 127) if x.dtype == types.float32 else (52, 1023)
    return lambda number: ir.Constant(integers, [number] * x.lanes), mantissa, bias


@intrinsic
def two_to(typing: Any, n: Any) -> Any:
    """``2 ** n``, for whole numbers within the exponent's range."""
    constant, mantissa, bias = _bit_fields(n)

    def emit(builder: Any, value: Any) -> Any:
        exponent = builder.add(builder.fptosi(value, constant(0).type), constant(bias))
        return builder.bitcast(builder.shl(exponent, constant(mantissa)), value.type)

    return n(n), _code(emit)


@intrinsic
def exponent_of(typing: Any, x: Any) -> Any:
    """``floor(log2(x))``, for positive normal numbers."""
    constant, mantissa, bias = _bit_fields(x)

    def emit(builder: Any, value: Any) -> Any:
        bits = builder.lshr(
            builder.bitcast(value, constant(0).type), constant(mantissa)
        )
        return builder.sitofp(builder.sub(bits, constant(bias)), value.type)

    return x(x), _code(emit)
