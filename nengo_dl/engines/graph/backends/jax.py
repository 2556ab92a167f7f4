"""The `Backend` on JAX."""

import contextlib
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np
from jax.experimental import io_callback
from nengo.exceptions import BuildError

from nengo_dl.engines.graph.backends.protocol import (
    Carry,
    Extent,
    Stack,
    Tensor,
    Values,
)

#: A compiled loop can call Python here, so a step is always compiled whole.
COMPILES_HOST_CALLS = True
#: The length of a loop must be known while tracing.
LOOPS_TO_A_TENSOR = False
#: Functions within a compiled one are copied into it, and run one after another.
RUNS_CALLS_AT_ONCE = False


def devices() -> list[str]:
    return [
        f"{kind}:{index}"
        for kind in dict.fromkeys((jax.default_backend(), "cpu"))
        for index in range(len(jax.local_devices(backend=kind)))
    ]


def device_name(device: str) -> str:
    kind, index = device.split(":")
    return jax.local_devices(backend=kind)[int(index)].device_kind


def check_dtype(dtype: str) -> None:
    if dtype == "float64" and not (
        jax.dtypes.canonicalize_dtype("float64") == dtype
        and keras.backend.result_type(dtype, dtype) == dtype
    ):
        raise BuildError(
            "float64 on JAX needs two global switches. Before making the simulator, "
            'call jax.config.update("jax_enable_x64", True) and '
            'keras.config.set_x64_mode("explicit_x64"), or use float32.'
        )


def full_precision() -> contextlib.AbstractContextManager[object]:
    """Keep a GPU from rounding float32 products, unless the user has asked for it."""
    return jax.default_matmul_precision(_precision() or "highest")


def _precision() -> str | None:
    return jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]


def tracing(on_gpu: bool) -> contextlib.AbstractContextManager[object]:
    """Surround the tracing of a step, which fixes the precision of its products."""
    return full_precision() if on_gpu else contextlib.nullcontext()


def is_tracing() -> bool:
    """Never: a trace on JAX holds values, and no variable."""
    return False


def eagerly() -> contextlib.AbstractContextManager[object]:
    return jax.ensure_compile_time_eval()


def function(body: Callable[..., Any], xla: bool) -> Callable[..., Any]:
    return jax.jit(body) if xla else body


def trace(body: Callable[[Values], Any], specs: Values) -> bool:
    """Call ``body`` on placeholders. Whatever JAX can trace, it can compile."""
    specs = {
        k: jax.ShapeDtypeStruct(spec.shape, spec.dtype) for k, spec in specs.items()
    }
    try:
        jax.eval_shape(body, specs)
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
        if any(name.startswith("tensorflow.") for name in modules):
            raise TypeError(
                "it calls TensorFlow, but Keras is running on JAX. Write it with "
                "keras.ops, or set KERAS_BACKEND=tensorflow"
            ) from error
        raise
    return True


def known(value: Tensor) -> np.ndarray | None:
    return None if isinstance(value, jax.core.Tracer) else np.asarray(value)


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    if jnp.ndim(indices) == 0:
        return jax.lax.dynamic_index_in_dim(x, indices, axis, keepdims=False)
    return jnp.take(x, indices, axis=axis, mode="clip")


def repeat(
    body: Callable[[Tensor, Carry], Carry], carry: Carry, start: Tensor, stop: Tensor
) -> Carry:
    return jax.lax.fori_loop(
        start, stop, lambda i, old: body(jnp.asarray(i, "int32"), old), carry
    )


def new_stack(length: Tensor, like: Tensor) -> Stack:
    return jnp.zeros((length, *like.shape), like.dtype)


def write(stack: Stack, index: Tensor, value: Tensor) -> Stack:
    return jax.lax.dynamic_update_index_in_dim(stack, value, index, 0)


def stacked(stack: Stack) -> Tensor:
    return stack


def pull_back(body: Callable[[Values], Values], at: Values, slopes: Values) -> Values:

    def targets(values: Values) -> Values:
        results = body(values)
        return {key: results[key] for key in slopes}

    return jax.vjp(targets, at)[1](slopes)[0]


def attach_gradient(
    sources: Values,
    results: Values,
    kept: Carry,
    backward: Callable[[Carry, Values], Values],
) -> Values:
    precision = _precision()

    def back(kept: Carry, slopes: Values) -> tuple[Values, None, None]:
        # JAX traces this later, outside the context that the forward pass was in.
        with jax.default_matmul_precision(precision):
            return backward(kept, slopes), None, None

    identity = jax.custom_vjp(lambda sources, results, kept: results)
    identity.defvjp(lambda sources, results, kept: (results, kept), back)
    return identity(sources, results, kept)


def call_host(
    body: Callable[..., Sequence[np.ndarray]],
    arguments: Sequence[Tensor],
    shapes: Sequence[tuple[Extent, ...]],
    dtype: str,
) -> list[Tensor]:

    def call(*arrays: Tensor) -> list[np.ndarray]:
        results = zip(body(*map(np.array, arrays)), shapes, strict=True)
        return [np.asarray(x, dtype).reshape(shape) for x, shape in results]

    specs = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return io_callback(call, specs, *jax.lax.stop_gradient(arguments), ordered=True)


def require(condition: Tensor, message: str) -> None:
    """Fail if ``condition`` is false. It is about shapes, which JAX always knows."""
    if not condition:
        raise ValueError(message)


def call_function(func: Callable[..., Any], arguments: Sequence[Tensor]) -> Any:
    """Call a user's function, which cannot assign to a variable within a loop."""
    with keras.StatelessScope() as scope:
        result = func(*arguments)
    if scope.state_mapping:
        raise TypeError(
            "it changes a Keras variable, such as a seed or a moving mean, which a "
            "plain function cannot do on JAX. Make it a keras.Layer that holds them"
        )
    return result


def read(variable: keras.Variable) -> Tensor:
    """The value that a Keras variable has now."""
    return variable.value


def wait(results: Values) -> None:
    jax.block_until_ready(results)
    jax.effects_barrier()
