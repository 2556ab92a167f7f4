"""Small helpers, at the path where scripts look for them."""

import re
from typing import Any

__all__ = ["sanitize_name", "tf_gpu_installed"]  # noqa: F822 (made on first use)


def sanitize_name(name: Any) -> str:
    """
    Make ``str(name)`` fit to name a Keras input or output.

    Spaces and colons become ``_``, and then all but ASCII letters, digits and
    ``_ . - /`` is removed.
    """
    return re.sub(r"[^A-Za-z0-9_./-]", "", re.sub("[ :]", "_", str(name)))


def __getattr__(name: str) -> bool:
    """``tf_gpu_installed``: whether TensorFlow can use a GPU. Asking imports it."""
    if name != "tf_gpu_installed":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))
