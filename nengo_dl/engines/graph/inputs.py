"""The arguments of a call to a ``TensorGraph``: their shapes, checked."""

from collections.abc import Sequence
from typing import Any, NoReturn

import keras
from keras import ops
from nengo.exceptions import ValidationError

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.plan.circuit import Circuit, Input


class InputError(ValidationError):
    """Keras keeps the type of an error in a layer only if a message alone makes one."""

    def __init__(
        self, msg: str, attr: str = "TensorGraph.inputs", obj: Any = None
    ) -> None:
        super().__init__(msg, attr, obj)


def _refuse(problem: str) -> NoReturn:
    raise InputError(problem)


def placeholder(node: Input, dtype: str) -> Any:
    """A Keras input for a node, whose name may hold a slash, as a layer's may not."""
    name = node.name.replace("/", ".slash.")
    return keras.Input((None, node.size), dtype=dtype, name=name)


def check_shapes(circuit: Circuit, inputs: Sequence[Any]) -> None:
    """Refuse all but one (batch, steps, size) tensor per input node, then n_steps."""
    names = [*(node.name for node in circuit.inputs), "n_steps"]
    if not isinstance(inputs, list | tuple) or len(inputs) != len(names):
        got = len(inputs) if isinstance(inputs, list | tuple) else type(inputs).__name__
        _refuse(f"expected a list of {len(names)} tensors, for {names}, got {got}.")
    for node, x in zip(circuit.inputs, inputs, strict=False):
        if len(x.shape) != 3 or x.shape[2] not in (node.size, None):
            _refuse(
                f"data for {node.name!r} must have shape (batch, steps, {node.size}), "
                f"got {tuple(x.shape)}."
            )
    lengths = {x.shape[1] for x in inputs if len(x.shape) == 3} - {None}
    batches = {x.shape[0] for x in inputs if len(x.shape)} - {None, 1}
    if (
        len(lengths) > 1
        or 0 in lengths
        or len(batches) > 1
        or not len(inputs[-1].shape)
    ):
        shapes = {name: tuple(x.shape) for name, x in zip(names, inputs, strict=True)}
        _refuse(
            "expected one batch size, and one number of steps that is not 0, with "
            f"n_steps as (batch, 1) or (batch, steps, 0), got {shapes}."
        )


def batch_and_length(
    circuit: Circuit, inputs: Sequence[Tensor], unroll: int
) -> tuple[Any, Any]:
    """The number of examples and of steps: integers, where they are known already."""
    batch = _axis([x for x in inputs if x.shape[0] != 1] or inputs, 0)
    if timed := [x for x in inputs if len(x.shape) == 3]:
        length = _axis(timed, 1)
    else:
        length = _value(inputs[-1], circuit, unroll)
    if circuit.settings.use_loop:
        return batch, length
    message = f"with use_loop=False a call runs unroll_simulation={unroll} steps"
    if not isinstance(length, int):
        backends.current().require(ops.equal(length, unroll), message)
    elif length != unroll:
        _refuse(f"{message}, got {length}. Change either, or set use_loop=True.")
    return batch, unroll


def _axis(tensors: Sequence[Tensor], axis: int) -> Any:
    known = [x.shape[axis] for x in tensors if x.shape[axis] is not None]
    return known[0] if known else ops.shape(tensors[0])[axis]


def _value(n_steps: Tensor, circuit: Circuit, unroll: int) -> Any:
    backend = backends.current()
    if (value := backend.known(n_steps)) is not None:
        return int(value.flat[0])
    if not circuit.settings.use_loop:
        return unroll
    if not backend.LOOPS_TO_A_TENSOR:
        _refuse(
            "with no input node, a compiled function on JAX must get the number of "
            "steps from a shape. Pass n_steps as zeros of shape (batch, steps, 0)."
        )
    return ops.cast(ops.reshape(n_steps, (-1,))[0], "int32")
