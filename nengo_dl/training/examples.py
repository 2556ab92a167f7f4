"""Users' inputs, targets and sample weights, checked and kept on the host."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import real_array
from nengo_dl.plan.circuit import Input
from nengo_dl.runtime import feeds, ports
from nengo_dl.runtime.simulation import Simulation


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


def by_name(given: Mapping[Any, Any], probes: Any, argument: str) -> dict[str, Any]:
    """A dict by probe or by name, as one by name."""
    found = ports.find(probes, given, ports.PROBE, argument)
    return {port.name: value for port, value in zip(found, given.values(), strict=True)}


def read_inputs(simulation: Simulation, x: Any, n_steps: Any, method: str) -> Examples:
    """The examples of ``x``, in any of the forms made of arrays."""
    inputs, count, n_steps = feeds.check_inputs(simulation, x, n_steps, f"{method}.x")
    return Examples(count, n_steps, inputs)


def with_targets(
    simulation: Simulation, examples: Examples, y: Any, weight: Any, method: str
) -> Examples:
    """``examples`` with their targets and sample weights."""
    probes = simulation.circuit.outputs
    given = feeds.by_port(y, probes, ports.PROBE, f"{method}.y")
    targets = {port.name: target for port, target in given.items()}
    if targets and not examples.inputs:  # nothing else says how many examples there are
        first = np.atleast_1d(next(iter(targets.values())))
        examples = replace(examples, count=len(first))
    for name, target in targets.items():
        _check_target(target, name, examples, f"{method}.y")
    weights = _weights(weight, probes, targets, examples, f"{method}.sample_weight")
    return replace(examples, targets=targets, weights=weights)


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
    weights = {
        name: real_array(weight, f"probe {name!r}", argument)
        for name, weight in given.items()
        if weight is not None
    }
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
