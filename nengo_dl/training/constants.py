"""Feeding ``keras_model`` the constant nodes that a caller leaves out."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import keras
import numpy as np
from keras import ops

from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.plan.circuit import Circuit, Input

#: What Keras takes for a model's inputs, outputs or targets.
Nest: TypeAlias = "Tensor | Sequence[Tensor] | Mapping[str, Tensor]"


def with_constants(circuit: Circuit, names: Sequence[str], inputs: Nest) -> Nest:
    """
    The model's ``inputs``, which go by ``names``, the last of them ``n_steps``.

    A dict may leave out any node whose output is a constant other than zero, and a list
    the last such nodes. Whatever else is wrong is left for Keras to refuse.
    """
    if isinstance(inputs, Mapping):
        given = dict(inputs)
    elif isinstance(inputs, list | tuple) and 1 < len(inputs) < len(names):
        given = dict(zip(names, inputs[:-1], strict=False)) | {names[-1]: inputs[-1]}
    else:
        return inputs
    nodes = dict(zip(names, circuit.inputs, strict=False))
    missing = {name: node for name, node in nodes.items() if name not in given}
    timed = [x for name, x in given.items() if name in names and len(np.shape(x)) == 3]
    if not (missing and timed and all(map(_is_constant, missing.values()))):
        return inputs
    for name, node in missing.items():
        assert node.signal is not None
        value = np.ravel(node.signal.initial_value).astype(circuit.settings.dtype)
        given[name] = _at_every_step(value, timed[0])
    return given if isinstance(inputs, Mapping) else [given[name] for name in names]


def _is_constant(node: Input) -> bool:
    if node.operator is not None or node.signal is None:
        return False
    return bool(np.any(node.signal.initial_value))


def _at_every_step(value: np.ndarray, like: Tensor | keras.KerasTensor) -> Tensor:
    nothing = ops.cast(like[:, :, :0], value.dtype.name)
    return ops.add(ops.sum(nothing, axis=2, keepdims=True), value)
