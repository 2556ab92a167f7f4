"""Matching users' arrays to input nodes and probes, and checking them."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl.plan.circuit import Input, Output

if TYPE_CHECKING:
    from nengo_dl.runtime.simulation import Simulation

Port = TypeVar("Port", Input, Output)


def _is_one_array(data: Sequence[Any]) -> bool:
    """Whether a list is one array written out, and not one array for each port."""
    item, depth = data, 0
    while isinstance(item, list | tuple) and item:
        item, depth = item[0], depth + 1
    return isinstance(item, numbers.Number) and depth <= 3


def _as_array(value: Any, port: Port, argument: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise ValidationError(
            f"data for {port.owner} must be a rectangular array of real numbers, got "
            f"{type(value).__name__} of {array.dtype}. Convert it with np.asarray.",
            attr=argument,
        )
    return array


def _by_key(
    data: Mapping[Any, Any], ports: Sequence[Port], what: str, argument: str
) -> dict[Port, Any]:
    known = {key: port for port in ports for key in (port.owner, port.name)}
    found: dict[Port, Any] = {}
    for key, value in data.items():
        if key not in known:
            names = ", ".join(repr(port.name) for port in ports[:20]) or "it has none"
            raise ValidationError(
                f"{key!r} is not one of this network's {what}s ({names}). Use the "
                f"{what} itself, or its name, as the key.",
                attr=argument,
            )
        if known[key] in found:
            raise ValidationError(
                f"{known[key].owner} is given twice, as itself and by name. Keep one.",
                attr=argument,
            )
        found[known[key]] = value
    return found


def by_port(
    data: Any, ports: Sequence[Port], what: str, argument: str
) -> dict[Port, np.ndarray]:
    """
    The arrays in ``data``, by input or output, neither copied nor cast.

    ``data`` is None, a dict by object or name, a list by position, or one array for the
    first port. ``what`` is "input node" or "probe"; errors name ``argument``.
    """
    if data is None:
        return {}
    if isinstance(data, Mapping):
        found = _by_key(data, ports, what, argument)
    else:
        several = isinstance(data, list | tuple) and not _is_one_array(data)
        arrays = data if several else [data]
        if not ports and len(arrays):
            raise ValidationError(
                f"got data, but the network has no {what} to take it.", attr=argument
            )
        if len(arrays) != len(ports):
            warnings.warn(
                f"{argument} has {len(arrays)} array(s) for {len(ports)} {what}(s); "
                f"they go in order, from {ports[0].owner}. Use a dict to choose.",
                stacklevel=4,
            )
        found = dict(zip(ports, arrays, strict=False))
    return {port: _as_array(value, port, argument) for port, value in found.items()}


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


def whole_number(value: Any, argument: str, low: int) -> int:
    """``value`` as an int, if it is a whole number of at least ``low``."""
    if type(value) is int and value >= low:
        return value
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (number and float(value).is_integer() and value >= low):
        raise ValidationError(
            f"must be a whole number of at least {low}, got {value!r}.", attr=argument
        )
    return int(value)


def check_inputs(
    simulation: "Simulation", x: Any, n_steps: int | None, argument: str
) -> tuple[dict[Input, np.ndarray], int, int]:
    """The arrays in ``x`` by input, with the number of examples and of steps."""
    arrays = by_port(x, simulation.circuit.inputs, "input node", argument)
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
    n_examples, length = (
        shapes.pop() if shapes else (simulation.minibatch_size, n_steps)
    )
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
