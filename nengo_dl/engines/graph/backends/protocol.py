"""What the graph engine needs of TensorFlow or JAX, beyond ``keras.ops``."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    import keras

#: A tensor of whichever backend Keras runs on, or a number. They share no class.
Tensor = Any
Values = dict[str, Tensor]
#: A length or an index: a tensor, where it is not known while tracing.
Extent: TypeAlias = "int | Tensor"
#: What `Backend.new_stack` gives.
Stack = Any
#: Tensors in any nest of tuples and dicts.
Carry = TypeVar("Carry")


class Backend(Protocol):
    """The names that the module of each backend defines."""

    #: Whether a compiled loop can call Python. If not, it is compiled in pieces.
    COMPILES_HOST_CALLS: bool
    #: Whether the length of a loop may be a value that is not known while tracing.
    LOOPS_TO_A_TENSOR: bool
    #: Whether compiled functions that do not need each other run on cores of their own.
    RUNS_CALLS_AT_ONCE: bool

    def devices(self) -> list[str]:
        """The devices that can run a simulation, the default one first."""

    def device_name(self, device: str) -> str:
        """What the maker calls a device."""

    def check_dtype(self, dtype: str) -> None:
        """Refuse a precision that would be lowered silently."""

    def full_precision(self) -> AbstractContextManager[object]:
        """Within this, a GPU does not round float32 products."""

    def tracing(self, on_gpu: bool) -> AbstractContextManager[object]:
        """Surround the tracing of a step, for the precision of its products."""

    def is_tracing(self) -> bool:
        """Whether a function is being traced that keeps the variables that it uses."""

    def eagerly(self) -> AbstractContextManager[object]:
        """A context whose tensors outlast any function that is being traced."""

    def function(self, body: Callable[..., Any], xla: bool) -> Callable[..., Any]:
        """``body``, traced once per shape, and compiled if ``xla``."""

    def trace(self, body: Callable[[Values], Any], specs: Values) -> bool:
        """Call ``body`` on placeholders. May it be compiled and repeated?"""

    def known(self, value: Tensor) -> np.ndarray | None:
        """The value of a tensor, unless it is only a placeholder."""

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """``take`` for indices that are known to be in range."""

    def repeat(
        self,
        body: Callable[[Tensor, Carry], Carry],
        carry: Carry,
        start: Tensor,
        stop: Tensor,
    ) -> Carry:
        """``for i in range(start, stop): carry = body(i, carry)``."""

    def new_stack(self, length: Tensor, like: Tensor) -> Stack:
        """Room for ``length`` tensors, to be written one at a time in a loop."""

    def write(self, stack: Stack, index: Tensor, value: Tensor) -> Stack:
        """The stack, with ``value`` at ``index``."""

    def stacked(self, stack: Stack) -> Tensor:
        """A stack as one tensor."""

    def pull_back(
        self, body: Callable[[Values], Values], at: Values, slopes: Values
    ) -> Values:
        """The gradient of ``sum(slopes * body(at))``."""

    def attach_gradient(
        self,
        sources: Values,
        results: Values,
        kept: Carry,
        backward: Callable[[Carry, Values], Values],
    ) -> Values:
        """``results``, with ``backward(kept, slopes)`` as the slopes of ``sources``."""

    def call_host(
        self,
        body: Callable[..., Sequence[np.ndarray]],
        arguments: Sequence[Tensor],
        shapes: Sequence[tuple[Extent, ...]],
        dtype: str,
    ) -> list[Tensor]:
        """Call Python, in program order, even if nothing uses its new arrays."""

    def require(self, condition: Tensor, message: str) -> None:
        """Fail if ``condition``, which is about shapes, is false."""

    def call_function(
        self, func: Callable[..., Any], arguments: Sequence[Tensor]
    ) -> Any:
        """Call a user's function of tensors within the loop."""

    def read(self, variable: "keras.Variable") -> Tensor:
        """A Keras variable's value, which later assignments leave alone."""

    def wait(self, results: Values) -> None:
        """Wait until a call, and all that it does in Python, has finished or failed."""
