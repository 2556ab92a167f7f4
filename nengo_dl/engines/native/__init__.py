"""
Running a plan on the CPU, for inference.

A step is a short list of instructions, each a compiled routine with its arguments, so
it costs no dispatch from Python. A routine depends on an equation or a kind of product,
and never on a size or a value, so each is compiled once in a process.
"""

from nengo_dl.engines.native.machine import Machine
from nengo_dl.engines.native.program import obstacle

__all__ = ["Machine", "obstacle"]
