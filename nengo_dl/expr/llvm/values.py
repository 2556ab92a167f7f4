"""
Numbers, vectors and pointers within a function that is being written.

Arithmetic on them adds instructions. LLVM's own vectoriser leaves loops over a few
dozen neurons mostly scalar, so vectors are explicit. LLVM splits them to fit the CPU.
"""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

#: The size of a vector of floats.
BYTES = 64


@dataclass(frozen=True)
class Type:
    """``lanes`` integers or floats of so many bits; one lane is a scalar."""

    is_float: bool
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        floats = {32: "float", 64: "double"}
        one = floats[self.bits] if self.is_float else f"i{self.bits}"
        return one if self.lanes == 1 else f"<{self.lanes} x {one}>"

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic for this type ends."""
        vector = f"v{self.lanes}" if self.lanes > 1 else ""
        return f"{vector}{'f' if self.is_float else 'i'}{self.bits}"

    def times(self, lanes: int) -> "Type":
        """The type of this many of its elements."""
        return replace(self, lanes=lanes)

    def literal(self, number: float) -> str:
        """The text of a value with ``number`` in every lane."""
        if self.lanes > 1:
            return f"splat ({self.times(1)} {self.times(1).literal(number)})"
        if not self.is_float:
            return str(int(number))
        with np.errstate(over="ignore"):
            rounded = float(np.dtype(f"float{self.bits}").type(number))
        return "0x" + struct.pack(">d", rounded).hex()


FLAG, I32, I64 = Type(False, 1), Type(False, 32), Type(False, 64)


class Listing:
    """The instructions written so far, and the outside functions that they call."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._count = 0

    def name(self) -> str:
        """A new name for a value or a block."""
        self._count += 1
        return f"n{self._count}"

    def assign(self, text: str) -> str:
        """Add an instruction, and give the name of its result."""
        self.lines.append(f"%{(name := self.name())} = {text}")
        return f"%{name}"

    def emit(self, type: Type, text: str) -> "Value":
        """Add an instruction with a result of this type."""
        return Value(self, type, self.assign(text))

    def value(self, type: Type, x: "Number") -> "Value":
        """``x`` as a value of ``type``, of whose elements it must be one or many."""
        if not isinstance(x, Value):
            return Value(self, type, type.literal(x))
        if x.type == type:
            return x
        assert x.type == type.times(1), f"{x.type} is no element of {type}"
        first = self.emit(type, f"insertelement {type} poison, {x}, i32 0")
        return first.shuffled([0] * type.lanes)

    def call(self, name: str, result: Type, *args: "Value") -> "Value":
        """Call a function of LLVM or of the C library."""
        types = ", ".join(str(arg.type) for arg in args)
        self.declarations[f"declare {result} @{name}({types})"] = None
        return self.emit(result, f"call {result} @{name}({', '.join(map(str, args))})")


def _binary(
    for_integers: str, for_floats: str = "", swapped: bool = False
) -> Callable[["Value", "Number"], "Value"]:
    def method(a: "Value", b: "Number") -> "Value":
        x, y = a.alike(b)[:: -1 if swapped else 1]
        op = for_floats if x.type.is_float else for_integers
        # In single precision a product and a sum may become one instruction. In double,
        # each rounds as in NumPy, so that a tie with a threshold falls as in Nengo.
        op += (
            " contract" if op in ("fadd", "fsub", "fmul") and x.type.bits == 32 else ""
        )
        result = FLAG.times(x.type.lanes) if "cmp" in op else x.type
        return a.code.emit(result, f"{op} {x}, {y.text}")

    return method


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector. Scalars and Python's numbers mix freely with vectors."""

    code: Listing
    type: Type
    text: str

    __add__ = __radd__ = _binary("add", "fadd")
    __mul__ = __rmul__ = _binary("mul", "fmul")
    __sub__ = _binary("sub", "fsub")
    __rsub__ = _binary("sub", "fsub", swapped=True)
    __truediv__, __mod__ = _binary("", "fdiv"), _binary("srem", "frem")
    __lt__, __le__ = _binary("icmp slt", "fcmp olt"), _binary("icmp sle", "fcmp ole")
    __gt__, __ge__ = _binary("icmp sgt", "fcmp ogt"), _binary("icmp sge", "fcmp oge")
    equals, differs = _binary("icmp eq", "fcmp oeq"), _binary("icmp ne", "fcmp une")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("lshr")

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __neg__(self) -> "Value":
        return (
            self.code.emit(self.type, f"fneg {self}")
            if self.type.is_float
            else 0 - self
        )

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def alike(self, other: "Number") -> tuple["Value", "Value"]:
        """This and another, in one type."""
        wider = isinstance(other, Value) and other.type.lanes > self.type.lanes
        type = other.type if isinstance(other, Value) and wider else self.type
        return self.code.value(type, self), self.code.value(type, other)

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        """One of LLVM's functions, whose arguments and result have one type."""
        return self.code.call(
            f"llvm.{name}.{self.type.suffix}", self.type, self, *others
        )

    def choose(self, a: "Number", b: "Number") -> "Value":
        """``a`` where this flag is set, else ``b``. One of the two must be a value."""
        x, y = a.alike(b) if isinstance(a, Value) else b.alike(a)[::-1]  # type: ignore[union-attr]
        type = x.type.times(max(x.type.lanes, self.type.lanes))
        x, y = self.code.value(type, x), self.code.value(type, y)
        return self.code.emit(type, f"select {self}, {x}, {y}")

    def to(self, element: Type) -> "Value":
        """The same numbers, as elements of another type."""
        old, new = self.type, element.times(self.type.lanes)
        if old == new:
            return self
        if old.is_float != new.is_float:
            op = "fptosi" if old.is_float else "sitofp"
        elif new.bits < old.bits:
            op = "fptrunc" if old.is_float else "trunc"
        else:
            op = "fpext" if old.is_float else "sext"
        return self.code.emit(new, f"{op} {self} to {new}")

    def bits_as(self, type: Type) -> "Value":
        """The same bits, as another type."""
        return self.code.emit(type, f"bitcast {self} to {type}")

    def shuffled(self, lanes: Sequence[int]) -> "Value":
        """A vector of these lanes."""
        picks = ", ".join(f"i32 {lane}" for lane in lanes)
        text = f"shufflevector {self}, {self.type} poison, {I32.times(len(lanes))}"
        return self.code.emit(self.type.times(len(lanes)), f"{text} <{picks}>")

    def lane(self, index: "Number") -> "Value":
        """One element of a vector."""
        at = self.code.value(I64, index)
        return self.code.emit(self.type.times(1), f"extractelement {self}, {at}")

    def with_lane(self, index: "Value", x: "Value") -> "Value":
        """This vector, with one element replaced."""
        return self.code.emit(self.type, f"insertelement {self}, {x}, {index}")

    def total(self) -> "Value":
        """The sum of the lanes."""
        x = self
        while (half := x.type.lanes // 2) > 1:
            x = x.shuffled(range(half)) + x.shuffled(range(half, 2 * half))
        return x.lane(0) + x.lane(1)

    def bit_set(self) -> "Value":
        """A vector of flags, as an integer with one bit for each."""
        bits = self.bits_as(Type(False, self.type.lanes))
        return self.code.emit(I64, f"zext {bits} to i64")

    def any(self) -> "Value":
        """Whether any of a vector of flags is set."""
        return self.bit_set().differs(0)


Number: TypeAlias = Value | float


@dataclass(frozen=True, eq=False)
class Pointer:
    """The address of some elements. Nothing checks bounds. Integers read as 64 bits."""

    code: Listing
    element: Type
    text: str

    def __add__(self, offset: Number) -> "Pointer":
        by = self.code.value(I64, offset)
        text = self.code.assign(f"getelementptr {self.element}, ptr {self.text}, {by}")
        return replace(self, text=text)

    def __getitem__(self, index: Number) -> Value:
        x = self.load(index, 1)
        return x if x.type.is_float else x.to(I64)

    def __setitem__(self, index: Number, x: Number) -> None:
        self.store(index, x, 1)

    def _many(self, lanes: int | None) -> Type:
        return self.element.times(lanes or 8 * BYTES // self.element.bits)

    def load(self, index: Number, lanes: int | None = None) -> Value:
        """The vector that starts at ``self[index]``."""
        type = self._many(lanes)
        return self.code.emit(type, f"load {type}, ptr {(self + index).text}, align 1")

    def prefetch(self) -> None:
        """Ask for this place to be brought into the cache. It need not exist."""
        self.code.declarations["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"] = (
            None
        )
        self.code.lines.append(
            f"call void @llvm.prefetch.p0(ptr {self.text}, i32 0, i32 3, i32 1)"
        )

    def store(self, index: Number, x: Number, lanes: int | None = None) -> None:
        """Write a vector from ``self[index]`` on."""
        value, where = self.code.value(self._many(lanes), x), self + index
        self.code.lines.append(f"store {value}, ptr {where.text}, align 1")
