"""Keras layers and operations in the form that a TensorNode runs."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from nengo_dl._support.copying import blank_copy
from nengo_dl.converter.graph import Slot, apply


def trained_copy(layer: Any, build: Callable[[Any], Any]) -> Any:
    """A copy of ``layer`` with equal weights; ``build`` calls the copy symbolically."""
    if not getattr(layer, "variables", None):
        return layer  # nothing that a simulator could change
    try:
        copy = blank_copy(layer)
        build(copy)
        copy.set_weights(layer.get_weights())
    except Exception as error:
        raise TypeError(
            f"Layer {layer.name!r} has no native form and could not be copied into a "
            "TensorNode. Give its class a get_config that returns the constructor's "
            f"arguments. The cause: {type(error).__name__}: {error}"
        ) from error
    for ours, theirs in zip(copy.weights, layer.weights, strict=True):
        if ours.trainable != theirs.trainable:
            ours.trainable = theirs.trainable
    return copy


@dataclass(frozen=True)
class Signature:
    """How a flat input becomes arguments. Keras would rewrite bare lists and dicts."""

    arguments: Any
    shapes: list[Any]
    dtypes: list[str]


@keras.saving.register_keras_serializable("nengo_dl")
class FlatCall(keras.Layer):
    """
    Any call of a layer or operation, with its inputs and its outputs laid end to end.

    A TensorNode has one input and one output, both of the simulator's dtype.
    """

    def __init__(self, operation: Any, signature: Signature, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.operation = operation
        self.signature = signature
        self.supports_jit = getattr(operation, "supports_jit", True)

    def build(self, input_shape: Any) -> None:
        """Build the wrapped layer, which is needed after loading."""
        if not getattr(self.operation, "built", True):
            pairs = zip(self.signature.shapes, self.signature.dtypes, strict=True)
            specs = [keras.KerasTensor((None, *shape), dtype) for shape, dtype in pairs]
            apply(self.operation, self.signature.arguments, specs)

    def call(self, x: Any, training: bool | None = None) -> Any:
        """Split ``x``, call, and join. Keras passes ``training`` on by itself."""
        shapes, dtypes = self.signature.shapes, self.signature.dtypes
        ends = np.cumsum([0] + [math.prod(shape) for shape in shapes]).tolist()
        tensors = [
            ops.cast(ops.reshape(x[:, ends[i] : ends[i + 1]], (-1, *shape)), dtypes[i])
            for i, shape in enumerate(shapes)
        ]
        results = apply(self.operation, self.signature.arguments, tensors)
        flat = [ops.reshape(y, (ops.shape(x)[0], -1)) for y in results]
        return ops.concatenate([ops.cast(y, x.dtype) for y in flat], axis=1)

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that Keras can save."""
        arguments = keras.tree.map_structure(
            lambda x: f"<input {x.index}>" if isinstance(x, Slot) else x,
            self.signature.arguments,
        )
        signature = asdict(self.signature) | {"arguments": arguments}
        own = {"operation": self.operation, "signature": signature}
        return super().get_config() | keras.saving.serialize_keras_object(own)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FlatCall":
        """The inverse of `get_config`."""
        config = dict(config)
        load = keras.saving.deserialize_keras_object
        operation = load(config.pop("operation"))
        signature = load(config.pop("signature"))
        slots = {f"<input {i}>": Slot(i) for i in range(len(signature["shapes"]))}
        signature["arguments"] = keras.tree.map_structure(
            lambda x: slots.get(x, x) if isinstance(x, str) else x,
            signature["arguments"],
        )
        return cls(operation, Signature(**signature), **config)
