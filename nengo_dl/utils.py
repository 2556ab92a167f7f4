"""Small helpers, at the path where scripts look for them."""

from nengo_dl.plan.names import sanitize_name

__all__ = ["sanitize_name", "tf_gpu_installed"]  # noqa: F822 (made on first use)


def __getattr__(name: str) -> bool:
    """``tf_gpu_installed``: whether TensorFlow can use a GPU. Asking imports it."""
    if name != "tf_gpu_installed":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import tensorflow as tf

    return bool(tf.config.list_physical_devices("GPU"))
