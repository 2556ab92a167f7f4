"""
What ``keras.ops`` cannot say, once for TensorFlow and once for JAX.

The modules ``tensorflow`` and ``jax`` here are each a `Backend`. Neither is imported
until it is asked for, so that each works on a machine that lacks the other.
"""

import contextlib
import re

from nengo.exceptions import BuildError, ValidationError

from nengo_dl.engines.graph.backends.protocol import Backend, Extent, Tensor, Values

__all__ = [
    "Backend",
    "Extent",
    "Tensor",
    "Values",
    "current",
    "device_scope",
    "find_device",
    "has_gpu",
]


def current() -> Backend:
    """The module for the backend that Keras runs on."""
    import keras

    name = keras.backend.backend()
    if name == "tensorflow":
        from nengo_dl.engines.graph.backends import tensorflow

        return tensorflow
    if name == "jax":
        from nengo_dl.engines.graph.backends import jax

        return jax
    raise BuildError(
        f"nengo_dl runs on Keras' 'tensorflow' and 'jax' backends, got {name!r}. "
        "Set the environment variable KERAS_BACKEND before importing Keras."
    )


def has_gpu() -> bool:
    """Whether the backend's default device is a GPU."""
    return current().devices()[0].startswith("gpu")


def find_device(device: str | None) -> str | None:
    """Keras' name, such as ``"gpu:1"``, for ``"/gpu:1"``, ``"/device:GPU:1"`` etc."""
    if device is None:
        return None
    available = current().devices()
    match = re.fullmatch(
        r"(?:.*/)?(?:device:)?([a-z]+)(?::(\d+))?", str(device).lower()
    )
    name = f"{match[1]}:{match[2] or 0}" if match else None
    if name not in available:
        raise ValidationError(
            f"expected one of this machine's devices, {available}, got {device!r}. "
            "Choose one of those, or None for the default.",
            attr="Simulator.device",
        )
    return name


def device_scope(device: str | None) -> contextlib.AbstractContextManager[object]:
    """A context in which ``device``, however it is spelled, is the current one."""
    import keras

    name = find_device(device)
    return keras.device(name) if name else contextlib.nullcontext()
