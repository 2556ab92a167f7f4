"""What can be learned about the function of a TensorNode before it is simulated."""

import contextlib
import inspect
from typing import Any

import keras
import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.copying import blank_copy


def is_cell(func: Any) -> bool:
    """Whether ``func`` is one step of a Keras RNN, as opposed to a whole sequence."""
    return (
        isinstance(func, keras.Layer)
        and hasattr(func, "state_size")
        and not isinstance(func, keras.layers.RNN)
    )


def initial_states(func: Any) -> list[np.ndarray]:
    """The flat states with which an RNN cell begins; none for any other function."""
    if not is_cell(func):
        return []
    if not hasattr(func, "get_initial_state"):
        return [np.zeros(size) for size in keras.tree.flatten(func.state_size)]
    states = keras.tree.flatten(func.get_initial_state(batch_size=1))
    return [keras.ops.convert_to_numpy(state).ravel() for state in states]


def describe(func: Any) -> str:
    """The name of a layer or function, for messages."""
    return repr(getattr(func, "name", None) or getattr(func, "__name__", func))


def output_shape(
    func: Any, shape_in: tuple[int, ...] | None, pass_time: bool, dtype: str
) -> tuple[int, ...]:
    """The shape of the result of ``func`` for one example."""
    shapes: list[tuple[int, ...]] = [()] if pass_time else []
    if shape_in is not None:
        shapes.append((1, *map(int, shape_in)))
    try:
        if is_cell(func):
            size = getattr(func, "output_size", None)
            return (size or keras.tree.flatten(func.state_size)[0],)
        if isinstance(func, keras.Layer):
            result = _layer_result(func, shapes, dtype)
        else:
            result = func(*(keras.ops.zeros(shape, dtype) for shape in shapes))
    except Exception as error:
        given = " and ".join(["t"] * pass_time + ["x"] * (shape_in is not None))
        hint = " If it takes only x, use pass_time=False." if len(shapes) == 2 else ""
        raise ValidationError(
            f"could not find the output shape of {describe(func)}, called on {given} "
            f"with shape_in={shape_in}. Check shape_in, or give shape_out.{hint} "
            f"The cause: {type(error).__name__}: {error}",
            attr="TensorNode.shape_out",
        ) from error
    return _example_shape(func, result)


def _layer_result(layer: keras.Layer, shapes: list[Any], dtype: str) -> Any:
    """
    The symbolic result of a layer, found without building it if that is possible.

    The simulator builds layers, under its seed.
    """
    tensors = [keras.KerasTensor(shape, dtype) for shape in shapes]
    inputs = tensors[0] if len(tensors) == 1 else tensors
    if layer.built:
        told = "training" in inspect.signature(layer.call).parameters
        return layer.compute_output_spec(inputs, **{"training": False} if told else {})
    # A layer with no get_config cannot be copied, and so is built now.
    with contextlib.suppress(NotImplementedError, TypeError, ValueError):
        layer = blank_copy(layer)
    return layer(inputs, training=False)


def _example_shape(func: Any, result: Any) -> tuple[int, ...]:
    if not (keras.ops.is_tensor(result) or isinstance(result, keras.KerasTensor)):
        problem = f"one tensor, got {type(result).__name__}"
        if type(result).__module__.startswith("tensorflow") and (
            keras.config.backend() != "tensorflow"
        ):
            problem += (
                f". It calls TensorFlow, but Keras is running on "
                f"{keras.config.backend()}: write it with keras.ops"
            )
    elif len(result.shape) == 0 or result.shape[0] not in (1, None):
        problem = (
            f"a batch axis first, got shape {tuple(result.shape)} for a batch of 1"
        )
    elif None in tuple(result.shape)[1:]:
        problem = f"a known shape, got {tuple(result.shape)}. Give shape_out"
    else:
        return tuple(map(int, result.shape[1:]))
    raise ValidationError(
        f"expected {describe(func)} to return {problem}.", attr="TensorNode.tensor_func"
    )
