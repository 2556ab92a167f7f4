"""
A Keras model as a list of calls.

Keras' one public way to walk a model is ``clone_model``, so we clone it with stand-ins
for the layers, and note each call. The model and its layers are left as they were.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

Shape = tuple[Any, ...]
#: The positional and keyword arguments of a call, with a slot for each tensor.
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True, eq=False)
class ModelTensor:
    """
    A tensor of the model, at one place in its graph.

    One that is ``final`` comes from the last state of an RNN in a temporal model. It
    has no time axis, and the network reaches it at the last step.
    """

    shape: Shape
    dtype: str
    final: bool = False


@dataclass(frozen=True)
class InputSlot:
    """The place of input number ``index`` among the arguments of a call."""

    index: int


@dataclass(frozen=True, eq=False)
class LayerCall:
    """
    One application of a layer, or of an operation such as ``x + y``.

    ``shapes_in`` and ``shapes_out`` begin with the batch axis and, if ``timed``, the
    time axis. ``body`` holds the calls inside a nested model or a ``TimeDistributed``,
    whose ``outputs`` are then values made by those calls.
    """

    layer: Any
    arguments: Arguments
    inputs: tuple[ModelTensor, ...]
    outputs: tuple[ModelTensor, ...]
    shapes_in: tuple[Shape, ...]
    shapes_out: tuple[Shape, ...]
    timed: bool
    body: tuple["LayerCall", ...] | None = None

    @property
    def training(self) -> bool | None:
        """The mode that the model forces on this call, if it forces one."""
        return self.arguments[1].get("training")

    @property
    def timed_out(self) -> bool:
        """Whether the outputs have a time axis."""
        return self.timed and not self.outputs[0].final

    def infer(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The results of the model's own layer: see `infer`."""
        return infer(self.layer, self.arguments, arrays, self.specs())

    def specs(self) -> list[keras.KerasTensor]:
        """Symbolic stand-ins for the inputs."""
        pairs = zip(self.shapes_in, self.inputs, strict=True)
        return [keras.KerasTensor(shape, value.dtype) for shape, value in pairs]


def apply(
    layer: keras.Operation, arguments: Arguments, tensors: list[Any]
) -> list[Any]:
    """Call ``layer`` with ``tensors`` in the slots of ``arguments``."""
    args, kwargs = keras.tree.map_structure(
        lambda x: tensors[x.index] if isinstance(x, InputSlot) else x, arguments
    )
    return keras.tree.flatten(layer(*args, **kwargs))


def infer(
    layer: keras.Operation,
    arguments: Arguments,
    arrays: Sequence[np.ndarray],
    specs: Sequence[keras.KerasTensor],
) -> list[np.ndarray]:
    """The results of ``layer`` outside training. Its statistics and seeds stay put."""
    args, kwargs = arguments
    if isinstance(layer, keras.Layer):
        kwargs = {"training": False} | kwargs  # augmentation is on unless it is told
    tensors = [keras.ops.cast(x, s.dtype) for x, s in zip(arrays, specs, strict=True)]
    with keras.StatelessScope():
        results = apply(layer, (args, kwargs), tensors)
    return [keras.ops.convert_to_numpy(y) for y in results]


def has_graph(layer: Any) -> bool:
    """Whether ``layer`` is a built model that does nothing but run its graph."""
    if isinstance(layer, keras.Sequential):
        return type(layer).call is keras.Sequential.call and hasattr(layer, "outputs")
    if isinstance(layer, keras.Model) and isinstance(layer, keras.Function):
        return type(layer).call is type(functional(layer)).call
    return False


def functional(model: keras.Model) -> keras.Model:
    """A plain, uncompiled Functional model with the same layers and tensors."""
    return keras.Model(model.inputs, model.outputs, name=model.name)


class _StandIn(keras.Layer):
    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = lambda: result

    def call(self, inputs: Any) -> Any:
        return self.result()

    compute_output_spec = call


def trace(
    model: keras.Model,
    inputs: Iterable[ModelTensor],
    shapes: Iterable[Shape],
    timed: bool,
    training: bool | None = None,
) -> tuple[tuple[LayerCall, ...], list[Any], list[ModelTensor]]:
    """The calls of ``model`` in running order, and its outputs' specs and values."""
    values = {
        keras.Input(batch_shape=shape, dtype=tensor.dtype): value
        for tensor, value, shape in zip(model.inputs, inputs, shapes, strict=True)
    }
    calls = []

    def note(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if training is not None and isinstance(layer, keras.Layer):
            kwargs = {"training": training} | kwargs
        tensors = [x for x in keras.tree.flatten((args, kwargs)) if _is_tensor(x)]
        call, specs = _call(layer, (args, kwargs), [values[x] for x in tensors], timed)
        calls.append(call)
        results = _StandIn(specs)(tensors)
        values.update(zip(keras.tree.flatten(results), call.outputs, strict=True))
        return results

    clone = keras.models.clone_model(
        functional(model), list(values), lambda layer: layer, note
    )
    return tuple(calls), clone.outputs, [values[x] for x in clone.outputs]


def _is_tensor(x: Any) -> bool:
    return isinstance(x, keras.KerasTensor)


def _call(
    layer: Any, given: Any, inputs: list[ModelTensor], timed: bool
) -> tuple[LayerCall, list[Any]]:
    """Describe ``layer(*given[0], **given[1])``; also gives its symbolic results."""
    flat = keras.tree.flatten(given)
    shapes = tuple(x.shape for x in flat if _is_tensor(x))
    slots = (InputSlot(i) for i in range(len(shapes)))
    arguments = keras.tree.pack_sequence_as(
        given, [next(slots) if _is_tensor(x) else x for x in flat]
    )
    training = given[1].get("training")
    body: tuple[LayerCall, ...] | None = None
    final = any(value.final for value in inputs)
    if final and not all(value.final for value in inputs):
        raise TypeError(
            f"Layer {layer.name!r} joins a sequence to an RNN's last state, which with "
            "temporal_model=True is known only at the last time step. Leave that out."
        )
    timed = timed and not final
    if has_graph(layer) and len(inputs) == len(layer.inputs):
        body, specs, outputs = trace(layer, inputs, shapes, timed, training)
    else:
        specs = keras.tree.flatten(_result_spec(layer, *given))
        final |= timed and not getattr(layer, "return_sequences", True)
        outputs = [ModelTensor(x.shape, x.dtype, final) for x in specs]
    if timed and type(layer) is keras.layers.TimeDistributed:
        step = keras.KerasTensor(shapes[0][:1] + shapes[0][2:], inputs[0].dtype)
        forced = {} if training is None else {"training": training}
        inner, _ = _call(layer.layer, ((step,), forced), inputs[:1], timed=False)
        body, outputs = (inner,), list(inner.outputs)
    shapes_out = tuple(x.shape for x in specs)
    call = LayerCall(
        layer, arguments, tuple(inputs), tuple(outputs), shapes, shapes_out, timed, body
    )
    return call, [keras.KerasTensor(x.shape, x.dtype) for x in specs]


def _result_spec(layer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    # Keras takes `training` for any layer that is called, but not for shape inference.
    kwargs = {name: x for name, x in kwargs.items() if name != "training"}
    return layer.compute_output_spec(*args, **kwargs)


def walk(calls: Iterable[LayerCall]) -> Iterator[LayerCall]:
    """Every call at any depth, each after those of its body."""
    for call in calls:
        yield from walk(call.body or ())
        yield call


def evaluate(
    calls: Iterable[LayerCall], given: dict[ModelTensor, np.ndarray]
) -> dict[ModelTensor, np.ndarray]:
    """
    Run Keras, in inference mode, and keep every value.

    Arrays are (examples, steps, size), with one step if there is no time axis.
    """
    values = dict(given)
    for call in walk(calls):
        if call.body is None:
            count, steps, _ = values[call.inputs[0]].shape
            lead: Shape = (count, -1) if call.timed else (-1,)
            arrays = [
                values[x].reshape(lead + shape[len(lead) :])
                for x, shape in zip(call.inputs, call.shapes_in, strict=True)
            ]
            for value, result in zip(call.outputs, call.infer(arrays), strict=True):
                if call.timed:
                    steps = result.shape[1] if call.timed_out else 1
                values[value] = result.reshape(count, steps, -1)
    return values
