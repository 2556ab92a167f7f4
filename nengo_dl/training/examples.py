"""Checked data on the host, and its conversion to the arrays that one step takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from nengo.builder.processes import SimProcess
from nengo.exceptions import ValidationError

from nengo_dl.plan.circuit import Input
from nengo_dl.runtime import feeds


@dataclass(frozen=True)
class Examples:
    """Inputs by node, and targets and sample weights by probe name."""

    count: int
    n_steps: int
    inputs: Mapping[Input, np.ndarray]
    targets: Mapping[str, np.ndarray] = field(default_factory=dict)
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)

    def take(self, index: slice | np.ndarray) -> "Examples":
        """Some of the examples."""
        chosen = range(self.count)[index] if isinstance(index, slice) else index
        parts: list[Any] = [
            {key: array[index] for key, array in arrays.items()}
            for arrays in (self.inputs, self.targets, self.weights)
        ]
        return Examples(len(chosen), self.n_steps, *parts)


class Batch(NamedTuple):
    """
    One minibatch. An input with a batch axis of 1 is shared by all examples.

    ``extent`` is empty, with shape (examples, steps, 0): compiled code sees shapes.
    """

    extent: Any
    inputs: tuple[Any, ...]
    targets: dict[str, Any]
    weights: dict[str, Any]


def by_name(given: Mapping[Any, Any], probes: Any, argument: str) -> dict[str, Any]:
    """A dict by probe or by name, as one by name."""
    values, places = list(given.values()), {key: i for i, key in enumerate(given)}
    found = feeds.by_port(places, probes, "probe", argument)
    return {port.name: values[int(place)] for port, place in found.items()}


def read_inputs(simulation: Any, x: Any, n_steps: Any, method: str) -> Examples:
    """The examples of ``x``, in any of the forms made of arrays."""
    inputs, count, n_steps = feeds.check_inputs(simulation, x, n_steps, f"{method}.x")
    return Examples(count, n_steps, inputs)


def with_targets(
    simulation: Any, examples: Examples, y: Any, weight: Any, method: str
) -> Examples:
    """``examples`` with their targets and sample weights."""
    probes = simulation.circuit.outputs
    given = feeds.by_port(y, probes, "probe", f"{method}.y")
    targets = {port.name: target for port, target in given.items()}
    if targets and not examples.inputs:  # nothing else says how many examples there are
        examples = replace(
            examples, count=len(np.atleast_1d(next(iter(targets.values()))))
        )
    for name, target in targets.items():
        _check_target(target, name, examples, f"{method}.y")
    weights = _weights(weight, probes, targets, examples, f"{method}.sample_weight")
    return replace(examples, targets=targets, weights=weights)


def _numbers(value: Any, name: str, argument: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise ValidationError(
            f"data for probe {name!r} must be a rectangular array of real numbers, got "
            f"{type(value).__name__} of {array.dtype}.",
            attr=argument,
        )
    return array


def _check_target(
    target: np.ndarray, name: str, examples: Examples, argument: str
) -> None:
    if target.ndim >= 3 and len(target) == examples.count > 0:
        return
    hints = {
        1: " For class labels, use y[:, None, None].",
        2: " Add a time axis: y[:, None, :].",
    }
    raise ValidationError(
        f"targets for probe {name!r} must have shape ({examples.count}, steps, size), "
        f"one for each example, got {target.shape}.{hints.get(target.ndim, '')}",
        attr=argument,
    )


def _weights(
    given: Any,
    probes: Any,
    targets: Mapping[str, Any],
    examples: Examples,
    argument: str,
) -> dict[str, np.ndarray]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        given = by_name(given, probes, argument)
    elif _one_per_probe(given, len(probes), examples.count):
        given = {port.name: w for port, w in zip(probes, given, strict=True)}
    else:
        given = dict.fromkeys(targets, given)
    weights = {n: _numbers(w, n, argument) for n, w in given.items() if w is not None}
    for name, weight in weights.items():
        shape = weight.shape[:2] if weight.shape[2:] == (1,) else weight.shape
        n = examples.count
        if shape not in ((n,), (n, 1), (n, examples.n_steps)):
            raise ValidationError(
                f"weights for probe {name!r} must have shape ({n},) or ({n}, "
                f"{examples.n_steps}), got {weight.shape}.",
                attr=argument,
            )
        weights[name] = weight.reshape(shape)
    return weights


def _one_per_probe(given: Any, probes: int, count: int) -> bool:
    """Whether a list holds an array for each probe, not a weight for each example."""
    if not isinstance(given, list | tuple) or len(given) != probes:
        return False
    return all(w is None or np.shape(w)[:1] == (count,) for w in given)


def with_class_weights(examples: Examples, class_weight: Any, method: str) -> Examples:
    """``examples``, weighted by their class, which is a label or a one-hot target."""
    if class_weight is None:
        return examples
    if (
        not isinstance(class_weight, Mapping)
        or examples.weights
        or len(examples.targets) != 1
    ):
        raise ValidationError(
            "expected a dict from class to weight, targets for one probe only, and no "
            "sample weights. Otherwise give sample_weight by probe.",
            attr=f"{method}.class_weight",
        )
    ((name, target),) = examples.targets.items()
    labels = np.rint(target[..., 0]) if target.shape[-1] == 1 else target.argmax(-1)
    weight = np.ones(labels.shape)
    for label, value in class_weight.items():
        weight[labels == int(label)] = value
    return replace(examples, weights={name: weight})


class Filler:
    """Makes the minibatches of one call, with nodes' own values where none came."""

    def __init__(self, simulation: Any, stateful: bool, probes: set[str]) -> None:
        self.simulation, self.stateful, self.probes = simulation, stateful, probes
        self.first_step = simulation.store.step + 1
        self._shared: dict[int, dict[Input, np.ndarray]] = {}

    def follow_clock(self) -> None:
        """Start the next minibatch at the simulator's time, if that moves on."""
        if self.stateful:
            self.first_step = self.simulation.store.step + 1
            self._shared.clear()

    def batch(self, examples: Examples, blank: bool = False) -> Batch:
        """The next minibatch. A ``blank`` one has its shapes, and calls no node."""
        dtype, ports = self.simulation.settings.dtype, self.simulation.circuit.inputs
        exact = "float32" if dtype == "float16" else dtype
        missing = [port for port in ports if port not in examples.inputs]
        inputs = {**self._own(missing, examples, blank), **examples.inputs}
        targets = {n: y for n, y in examples.targets.items() if n in self.probes}
        weights = {n: w for n, w in examples.weights.items() if n in targets}
        return Batch(
            np.zeros((examples.count, examples.n_steps, 0), dtype),
            tuple(np.asarray(inputs[port], dtype) for port in ports),
            {name: _target(y, exact) for name, y in targets.items()},
            {name: np.asarray(weight, exact) for name, weight in weights.items()},
        )

    def _own(
        self, ports: list[Input], examples: Examples, blank: bool
    ) -> dict[Input, np.ndarray]:
        hosts, count, n_steps = self.simulation.hosts, examples.count, examples.n_steps
        # In a closed loop, the step itself calls these nodes, and adds what we feed.
        hosts.live = hosts.stepped_inputs & {port.operator for port in ports}
        noisy = [port for port in ports if isinstance(port.operator, SimProcess)]
        values = {
            port: np.zeros((count if port in noisy else 1, n_steps, port.size))
            for port in ports
            if blank or port.operator in hosts.live
        }
        fresh = [port for port in noisy if port not in values]
        values |= hosts.own_values(fresh, self.first_step, n_steps, count)
        shared = self._shared.setdefault(n_steps, {})
        new = [port for port in ports if port not in values and port not in shared]
        for port, array in hosts.own_values(new, self.first_step, n_steps, 1).items():
            shared[port] = np.array(array, self.simulation.settings.dtype)
        return shared | values


def _target(y: np.ndarray, dtype: str) -> np.ndarray:
    """Integers stay integers, for losses that index with them."""
    return np.asarray(
        y, "int32" if np.can_cast(y.dtype, "int32") or _fits(y) else dtype
    )


def _fits(y: np.ndarray) -> bool:
    return (
        y.dtype.kind in "iu"
        and -(2**31) <= y.min(initial=0)
        and y.max(initial=0) < 2**31
    )
