"""The `Backend` on TensorFlow."""

import contextlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nengo_dl._support.messages import warn
from nengo_dl.engines.graph.backends.protocol import (
    Carry,
    Extent,
    Stack,
    Tensor,
    Values,
)

#: XLA cannot call Python here, so a step that does is compiled in pieces.
COMPILES_HOST_CALLS = False
#: The length of a loop may be a value that is not known while tracing.
LOOPS_TO_A_TENSOR = True
#: A graph gives each compiled function that is ready a thread.
RUNS_CALLS_AT_ONCE = True


def devices() -> list[str]:
    return [
        f"{kind.lower()}:{index}"
        for kind in ("GPU", "CPU")
        for index in range(len(tf.config.list_logical_devices(kind)))
    ]


def device_name(device: str) -> str:
    kind, index = device.split(":")
    physical = tf.config.get_visible_devices(kind.upper())[int(index)]
    return tf.config.experimental.get_device_details(physical).get("device_name", kind)


def check_dtype(dtype: str) -> None:
    """Refuse a precision that would be lowered silently. TensorFlow has none."""


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Keep a GPU from rounding float32 products to TensorFloat-32 while this runs."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


@contextlib.contextmanager
def tracing(on_gpu: bool) -> Iterator[None]:
    """Surround the tracing of a step. Precision is chosen later, so this only warns."""
    if on_gpu and tf.config.experimental.tensor_float_32_execution_enabled():
        warn(
            "This GPU may round float32 products to 10 bits (TensorFloat-32). For "
            "Nengo's answers, run your model inside `with tensor_graph.scope():`."
        )
    yield


def is_tracing() -> bool:
    return not tf.executing_eagerly()


def eagerly() -> contextlib.AbstractContextManager[object]:
    return tf.init_scope()


def function(body: Callable[..., Any], xla: bool) -> Callable[..., Any]:
    """``body`` as a graph, traced once per shape, and compiled if ``xla``."""
    # TensorFlow counts traces by the function's code, which all simulators share, and
    # would warn of retracing at the fifth. A partial has a count of its own.
    return tf.function(partial(body), jit_compile=xla or None, autograph=False)


def trace(body: Callable[[Values], Any], specs: Values) -> bool:
    """
    Call ``body`` on placeholders. Return whether it may be compiled and repeated.

    It may not if it has an effect or a state of its own (``tf.print``, ``tf.random``,
    a variable), or uses an operation that XLA lacks.
    """
    specs = {key: tf.TensorSpec(spec.shape, spec.dtype) for key, spec in specs.items()}
    compiled = tf.function(body, jit_compile=True, autograph=False)
    operations = compiled.get_concrete_function(specs).graph.get_operations()
    if any(op.op_def.is_stateful and op.type != "Assert" for op in operations):
        return False
    with tf.init_scope():
        return compiles(compiled, specs)


def compiles(function: tf.types.experimental.PolymorphicFunction, *like: Any) -> bool:
    """
    Whether XLA takes ``function``, for arguments of the shapes and types ``like``.

    Call it eagerly. Within ``tf.init_scope``, a tape in ``function`` records nothing.
    """
    zeros = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), like)
    function.get_concrete_function(*zeros)  # its own faults are not XLA's
    try:
        function.experimental_get_compiler_ir(*zeros)(stage="hlo_serialized")
    except (ValueError, tf.errors.OpError):
        return False
    return True


def known(value: Tensor) -> np.ndarray | None:
    return tf.get_static_value(value)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return tf.gather(x, indices, axis=axis)


def repeat(
    body: Callable[[Tensor, Carry], Carry], carry: Carry, start: Tensor, stop: Tensor
) -> Carry:

    def keep_shape(new: Any, old: Any) -> Any:
        if isinstance(old, tf.Tensor):
            new.set_shape(old.shape)
        return new

    def advance(i: Tensor, old: Carry) -> tuple[Tensor, Carry]:
        return i + 1, tf.nest.map_structure(keep_shape, body(i, old), old)

    first = tf.convert_to_tensor(start, "int32")
    return tf.while_loop(
        lambda i, _: i < stop, advance, (first, carry), parallel_iterations=1
    )[1]


def new_stack(length: Tensor, like: Tensor) -> Stack:
    return tf.TensorArray(like.dtype, length, element_shape=like.shape)


def write(stack: Stack, index: Tensor, value: Tensor) -> Stack:
    return stack.write(index, value)


def stacked(stack: Stack) -> Tensor:
    return stack.stack()


def pull_back(body: Callable[[Values], Values], at: Values, slopes: Values) -> Values:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        at = {key: tf.identity(value) for key, value in at.items()}  # two may be one
        tape.watch(at)
        results = body(at)
        targets = [tf.identity(results[key]) for key in slopes]
    found = tape.gradient(targets, at, list(slopes.values())) if slopes else {}
    return {
        key: tf.zeros_like(value)
        if found.get(key) is None
        else tf.convert_to_tensor(found[key])
        for key, value in at.items()
    }


def attach_gradient(
    sources: Values,
    results: Values,
    kept: Carry,
    backward: Callable[[Carry, Values], Values],
) -> Values:
    if not sources or not results:
        return results

    def gradient(*slopes: Tensor) -> list[Tensor]:
        dense = {
            key: tf.zeros_like(value) if s is None else tf.convert_to_tensor(s)
            for (key, value), s in zip(results.items(), slopes, strict=True)
        }
        found = backward(kept, dense)
        return [found[key] for key in sources] + [None] * len(results)

    count, registered = len(sources), _owned_by_the_graph(gradient)

    @tf.custom_gradient
    def identity(*given: Tensor) -> tuple[list[Tensor], Callable[..., list[Tensor]]]:
        return [tf.identity(value) for value in given[count:]], registered

    return dict(
        zip(results, identity(*sources.values(), *results.values()), strict=True)
    )


def _owned_by_the_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """
    A stand-in for ``function`` that lets the graph being traced be freed.

    TensorFlow keeps a traced custom gradient in a global registry, for ever.
    """
    if tf.executing_eagerly():
        return function
    tf.compat.v1.add_to_collection("nengo_dl gradients", function)
    weak = weakref.proxy(function)
    return lambda *slopes: weak(*slopes)


def call_host(
    body: Callable[..., Sequence[np.ndarray]],
    arguments: Sequence[Tensor],
    shapes: Sequence[tuple[Extent, ...]],
    dtype: str,
) -> list[Tensor]:

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        return [np.zeros((), dtype), *(np.asarray(x, dtype) for x in body(*arrays))]

    arguments = [tf.stop_gradient(x) for x in arguments]
    _, *results = tf.numpy_function(call, arguments, [dtype] * (len(shapes) + 1))
    return [
        tf.stop_gradient(tf.reshape(x, shape))
        for x, shape in zip(results, shapes, strict=True)
    ]


def require(condition: Tensor, message: str) -> None:
    """Fail when the graph runs, if ``condition`` is false."""
    tf.debugging.Assert(condition, [message])


def call_function(func: Callable[..., Any], arguments: Sequence[Tensor]) -> Any:
    """Call a user's function. If it assigns to a variable, ``trace`` will see that."""
    return func(*arguments)


def read(variable: keras.Variable) -> Tensor:
    return tf.convert_to_tensor(variable.value)


def wait(results: Values) -> None:
    """Wait until a call has finished or failed. TensorFlow's calls always have."""
