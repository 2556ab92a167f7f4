"""What holds inside ``with sim:``."""

import contextlib
from collections.abc import Iterator
from typing import Any

import wrapt

from nengo_dl.engines.graph import backends


@contextlib.contextmanager
def _float_type(keras: Any, dtype: str) -> Iterator[None]:
    # Keras derives its policy from the float type once, on first use, so both are set.
    floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
    try:
        keras.config.set_floatx(dtype)
        if dtype != floatx:
            keras.config.set_dtype_policy(dtype)
        yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_dtype_policy(policy)


@contextlib.contextmanager
def keras_defaults(dtype: str, device: str | None) -> Iterator[None]:
    """Make these Keras' defaults: now, or when the block comes to import Keras."""
    inside = True

    def apply(keras: Any) -> None:
        if inside:
            stack.enter_context(_float_type(keras, dtype))

    with contextlib.ExitStack() as stack:
        if device is not None:
            stack.enter_context(backends.device_scope(device))
        wrapt.register_post_import_hook(apply, "keras")
        try:
            yield
        finally:
            inside = False
