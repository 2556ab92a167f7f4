"""
Machine code, through LLVM.

``values`` and ``function`` let Python write a function's code by running through it,
``render`` adds a formula to one, and ``jit`` compiles it.
"""

from nengo_dl.expr.llvm.function import Cell, Function
from nengo_dl.expr.llvm.jit import address_of
from nengo_dl.expr.llvm.render import render
from nengo_dl.expr.llvm.values import BYTES, I32, I64, Pointer, Type, Value

__all__ = [
    "BYTES",
    "I32",
    "I64",
    "Cell",
    "Function",
    "Pointer",
    "Type",
    "Value",
    "address_of",
    "render",
]
