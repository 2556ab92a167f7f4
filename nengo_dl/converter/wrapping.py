"""Keras layers and operations in the form that a TensorNode runs."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from nengo_dl._support.copying import full_copy
from nengo_dl.converter.graph import Arguments, InputSlot, apply, infer
from nengo_dl.engines.graph.backends import Tensor


def trained_copy(
    layer: keras.Operation, arguments: Arguments, specs: Sequence[keras.KerasTensor]
) -> keras.Operation:
    """A copy of ``layer`` that shares no weights with it, and gives its results."""
    if not getattr(layer, "variables", None):
        return layer  # nothing that a simulator could change
    try:
        copy = full_copy(layer, lambda blank: apply(blank, arguments, list(specs)))
        _compare(layer, copy, arguments, specs)
    except Exception as error:
        raise TypeError(
            f"Layer {layer.name!r} has no native form and could not be copied into a "
            "TensorNode. Give its class a get_config that returns the constructor's "
            "arguments, and keep what it draws or learns in weights or arrays. The "
            f"cause: {type(error).__name__}: {error}"
        ) from error
    return copy


def _compare(
    layer: keras.Layer,
    copy: keras.Layer,
    arguments: Arguments,
    specs: Sequence[keras.KerasTensor],
) -> None:
    rng = np.random.RandomState(0)
    data = [rng.uniform(-1, 2, [n or 3 for n in spec.shape]) for spec in specs]
    inference = arguments[0], arguments[1] | {"training": False}

    def same_as_layer(other: keras.Layer) -> bool:
        results = (infer(x, inference, data, specs) for x in (layer, other))
        pairs = zip(*results, strict=True)
        return all(np.allclose(y, z, equal_nan=True) for y, z in pairs)

    # A layer that is random outside training may not even equal itself.
    if not same_as_layer(copy) and same_as_layer(layer):
        raise ValueError("The copy gives other results.")


def ends_with_activation(
    layer: keras.Layer, arguments: Arguments, specs: Sequence[keras.KerasTensor]
) -> bool:
    """Whether the layer calls its ``activation`` once, and returns that very tensor."""
    activation, results = layer.activation, []

    def noted(x: Tensor) -> Tensor:
        results.append(activation(x))
        return results[-1]

    tensors = [ops.ones([n or 3 for n in spec.shape], spec.dtype) for spec in specs]
    layer.activation, returned = noted, []
    for training in (False, True):
        with keras.StatelessScope():
            mode = {"training": training} | arguments[1]
            returned += apply(layer, (arguments[0], mode), tensors)
    layer.activation = activation
    return list(map(id, results)) == list(map(id, returned))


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
            lambda x: f"<input {x.index}>" if isinstance(x, InputSlot) else x,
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
        slots = {f"<input {i}>": InputSlot(i) for i in range(len(signature["shapes"]))}
        signature["arguments"] = keras.tree.map_structure(
            lambda x: slots.get(x, x) if isinstance(x, str) else x,
            signature["arguments"],
        )
        return cls(operation, Signature(**signature), **config)
