"""
What a kernel is, and how it is compiled.

A kernel is ``f(a, m, c) -> instructions to skip``. ``a`` points to its arguments, all
integers: sizes, offsets into the batch element's memory ``m``, and addresses of packed
constants. ``c`` points to the context, whose fields are named below.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numba
import numpy as np
from numba import types
from numba.core.registry import cpu_target

# Numba leaves a third of a second of its own imports until the first kernel is loaded.
# They belong with the other imports, and not in the middle of a user's first run.
cpu_target.target_context.refresh()

#: Numba's raw pointers and vectors, which have no Python types.
Pointer: TypeAlias = Any
Vector: TypeAlias = Any
Kernel = Callable[[Pointer, Pointer, Pointer], int]

#: The step's number, the batch element, the step within the chunk, the chunk's length,
#: the steps before the chunk, and the seed.
STEP, ROW, INDEX, LENGTH, BEFORE, SEED = range(6)

#: Integers per instruction: the kernel's address, then its arguments.
WIDTH = 16

#: Decorates a function that kernels call.
helper: Callable[[Any], Any] = numba.njit(
    error_model="numpy",
    forceinline=True,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


@cache
def compiled(kernel: Kernel, dtype: str) -> Any:
    """A kernel as machine code, from Numba's cache on disk after the first time."""
    integers = types.CPointer(types.int64)
    memory = types.CPointer(numba.from_dtype(np.dtype(dtype)))
    signature = types.int64(integers, memory, integers)
    return numba.cfunc(signature, cache=True, error_model="numpy")(kernel)
