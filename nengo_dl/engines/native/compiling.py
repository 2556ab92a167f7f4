"""
What a routine is, and how it is compiled.

A routine is a Python function that writes its machine code into a `Frame`. Its further
arguments are settings, for each value of which it is compiled anew. What varies from
one instruction to the next, it asks the frame for by name.
"""

import ctypes
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache

import numpy as np

from nengo_dl.expr.llvm import (
    BYTES,
    I32,
    I64,
    Function,
    Pointer,
    Type,
    Value,
    address_of,
)
from nengo_dl.expr.llvm.values import Number

#: The context: the step's number, the batch element, the step within the chunk, the
#: chunk's length, the steps before the chunk, the seed, and the helpers' boxes or 0.
STEP, ROW, INDEX, LENGTH, BEFORE, SEED, CREW = range(7)

#: How Python calls a routine: with its arguments, the memory and the context.
ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3)


class Frame(Function):
    """
    A routine in the making.

    ``m`` is the memory of one batch element, and ``context`` has the fields above.
    """

    def __init__(self, dtype: str) -> None:
        self.real = Type(True, 8 * np.dtype(dtype).itemsize)
        super().__init__(I64, self.real, I64)
        self._arguments, self.m, self.context = self.parameters
        self.lanes = 8 * BYTES // self.real.bits
        self.vector = self.real.times(self.lanes)
        self.zeros = self.value(self.vector, 0)
        self.named: dict[str, Value] = {}

    def integer(self, name: str) -> Value:
        """An argument: a size, an offset or an address."""
        if name not in self.named:
            with self.at_start():
                self.named[name] = self._arguments[len(self.named)]
        return self.named[name]

    def memory(self, name: str) -> Pointer:
        """An argument that is an offset into ``m``."""
        return self.m + self.integer(name)

    def constants(self, name: str, element: Type | None = None) -> Pointer:
        """An argument that is the address of an array: by default, of real numbers."""
        return self.pointer(self.integer(name), element or self.real)

    def indices(self, name: str) -> Pointer:
        """An argument that is the address of 32-bit integers."""
        return self.constants(name, I32)

    def before(self, count: Value) -> Value:
        """Flags that are set in the first ``count`` lanes."""
        return self.lane_numbers(self.lanes) < count.to(I32)


#: It may give how many integers of the instructions after its own are to be skipped.
Routine = Callable[..., Number | None]


@dataclass(frozen=True)
class MachineCode:
    """Where a compiled routine is, and the names of its arguments, in order."""

    address: int
    arguments: tuple[str, ...]


@cache
def compiled(routine: Routine, dtype: str, *settings: Hashable) -> MachineCode:
    """A routine as machine code."""
    frame = Frame(dtype)
    source = frame.source(routine(frame, *settings))
    return MachineCode(address_of(source), tuple(frame.named))
