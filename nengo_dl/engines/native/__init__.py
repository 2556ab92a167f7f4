"""
Running a plan on the CPU with Numba, for inference.

A step is a short list of instructions, each a compiled kernel with its arguments. The
kernels do not depend on the network, so they are compiled once per installation, and a
step costs no dispatch from Python. They give the results of ``kernels/``.
"""

from nengo_dl.engines.native.machine import Machine
from nengo_dl.engines.native.memory import StateLayout
from nengo_dl.engines.native.program import obstacle

__all__ = ["Machine", "StateLayout", "obstacle"]
