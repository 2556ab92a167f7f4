"""What holds inside ``with sim:``."""

import contextlib
import threading
from collections.abc import Iterator
from types import ModuleType

import wrapt

from nengo_dl.engines.graph import backends

# Keras has one float type for all threads, whose blocks may end in any order. This has
# the type from before the first open block, and then that of each.
_float_types: dict[object, str] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def _float_type(keras: ModuleType, dtype: str) -> Iterator[None]:
    block = object()
    with _lock:
        if not _float_types:
            _float_types[None] = keras.config.floatx()
        _float_types[block] = dtype
        keras.config.set_floatx(dtype)
    try:
        yield
    finally:
        with _lock:
            del _float_types[block]
            keras.config.set_floatx([*_float_types.values()][-1])
            if len(_float_types) == 1:
                _float_types.clear()


@contextlib.contextmanager
def _policy(keras: ModuleType, dtype: str) -> Iterator[None]:
    """Keras derives each thread's policy from the float type once, on first use."""
    policy = keras.config.dtype_policy()
    try:
        if dtype != policy.variable_dtype:
            keras.config.set_dtype_policy(dtype)
        yield
    finally:
        keras.config.set_dtype_policy(policy)


@contextlib.contextmanager
def keras_defaults(dtype: str, device: str | None) -> Iterator[None]:
    """Make these Keras' defaults: now, or when the block comes to import Keras."""
    thread: int | None = threading.get_ident()

    def apply(keras: ModuleType) -> None:
        if thread == threading.get_ident():
            stack.enter_context(_policy(keras, dtype))
            stack.enter_context(_float_type(keras, dtype))

    with contextlib.ExitStack() as stack:
        if device is not None:
            stack.enter_context(backends.device_scope(device))
        wrapt.register_post_import_hook(apply, "keras")
        try:
            yield
        finally:
            thread = None
