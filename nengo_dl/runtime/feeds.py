"""Matching users' arrays to input nodes and probes, and checking them."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import real_array, whole_number
from nengo_dl._support.messages import warn
from nengo_dl.plan.circuit import Input
from nengo_dl.runtime.ports import NODE, Port, Role, count_expected, find
from nengo_dl.runtime.simulation import Simulation

#: Makes the array for a port from a value, the port's owner and the argument's name.
ArrayReader = Callable[[Any, Any, str], Any]


def _is_one_array(data: Sequence[Any]) -> bool:
    """Whether a list is one array written out, and not one array for each port."""
    if data and scipy.sparse.issparse(data[0]) and data[0].ndim == 2:
        return True
    item, depth = data, 0
    while isinstance(item, list | tuple) and item:
        item, depth = item[0], depth + 1
    return isinstance(item, numbers.Number) and depth <= 3


def by_port(
    data: Any,
    ports: Sequence[Port],
    role: Role,
    argument: str,
    read: ArrayReader = real_array,
) -> dict[Port, np.ndarray]:
    """
    The arrays in ``data``, by input or output, neither copied nor cast.

    ``data`` is None, a dict by object or name, a list by position, or one array for the
    first port.
    """
    if data is None:
        return {}
    if isinstance(data, Mapping):
        ports, values = find(ports, data, role, argument), list(data.values())
    else:
        several = isinstance(data, list | tuple) and not _is_one_array(data)
        values = data if several else [data]
        _check_count(len(values), ports, role, argument)
    pairs = zip(ports, values, strict=False)
    return {port: read(value, port.owner, argument) for port, value in pairs}


def _check_count(count: int, ports: Sequence[Port], role: Role, argument: str) -> None:
    if count and not ports:
        raise ValidationError(
            f"got data, but the network has no {role.noun} to take it.", attr=argument
        )
    if count > len(ports):
        raise ValidationError(
            f"expected at most {len(ports)} array(s), one for each {role.noun}, got "
            f"{count}. For several minibatches, join them with np.concatenate, or pass "
            "iter(batches) to predict, fit or evaluate.",
            attr=argument,
        )
    if count < count_expected(ports):
        warn(
            f"{argument} has {count} array(s) for {len(ports)} {role.noun}(s); they go "
            f"in order, from {ports[0].owner}. Use a dict to choose."
        )


def _check_shape(source: Input, shape: tuple[int, ...], argument: str) -> None:
    if len(shape) == 3 and shape[2] == source.size and shape[0] and shape[1]:
        return
    hint = "Reshape it."
    if len(shape) == 2 and shape[1] == source.size:
        hint = "Add a time axis, x[:, None, :], or a batch axis, x[None]."
    elif len(shape) > 2 and np.prod(shape[1:]) == source.size:
        hint = "Flatten each example and add a time axis: x.reshape(len(x), 1, -1)."
    elif 0 in shape[:2]:
        hint = "Give at least one example and one step."
    raise ValidationError(
        f"data for {source.owner} must have shape (batch, steps, {source.size}), got "
        f"{shape}. {hint}",
        attr=argument,
    )


def check_inputs(
    simulation: Simulation,
    x: Any,
    n_steps: int | None,
    argument: str,
    read: ArrayReader = real_array,
) -> tuple[dict[Input, np.ndarray], int, int]:
    """The arrays in ``x`` by input, with the number of examples and of steps."""
    arrays = by_port(x, simulation.circuit.inputs, NODE, argument, read)
    method = argument.rpartition(".")[0]
    if n_steps is not None:
        n_steps = whole_number(n_steps, f"{method}.n_steps", 1)
    elif not arrays:
        raise ValidationError(
            "is needed when there is no input data to take it from. Give one of them.",
            attr=f"{method}.n_steps",
        )
    for source, array in arrays.items():
        _check_shape(source, array.shape, argument)
    shapes = {array.shape[:2] for array in arrays.values()}
    if len(shapes) > 1:
        sizes = ", ".join(f"{a.shape[:2]} for {s.owner}" for s, a in arrays.items())
        raise ValidationError(
            f"all inputs must have the same (batch, steps), got {sizes}.", attr=argument
        )
    n_examples, length = next(iter(shapes), (simulation.minibatch_size, n_steps))
    if n_steps not in (None, length):
        raise ValidationError(
            f"data for {next(iter(arrays)).owner} has {length} steps, but {n_steps} "
            "were asked for. Make them agree.",
            attr=argument,
        )
    if not simulation.settings.use_loop and length != simulation.unroll:
        raise ValidationError(
            f"with use_loop=False a call runs exactly unroll_simulation="
            f"{simulation.unroll} steps, got {length}. Change one of the two settings.",
            attr=f"{method}.n_steps",
        )
    assert length is not None
    return arrays, n_examples, length
