"""Users' inputs, targets and sample weights, checked and kept on the host."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import finite, real_array
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.runtime import feeds, ports
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training.stored import ExampleIndex, StoredRows, loaded, open_array

#: The name of sample weights that were given for no probe in particular.
EVERY_PROBE = ""


@dataclass(frozen=True)
class Examples:
    """
    Inputs by node, and targets and sample weights by probe name.

    Inputs and targets may be `StoredRows`, until the examples are `loaded`.
    """

    count: int
    n_steps: int
    inputs: Mapping[Input, np.ndarray]
    targets: Mapping[str, np.ndarray] = field(default_factory=dict)
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)

    def each(self, function: Callable[[Any], Any]) -> "Examples":
        """These examples, with ``function`` of each array."""
        parts: list[Any] = [
            {key: function(array) for key, array in arrays.items()}
            for arrays in (self.inputs, self.targets, self.weights)
        ]
        return Examples(self.count, self.n_steps, *parts)

    def take(self, index: ExampleIndex) -> "Examples":
        """Some of the examples."""
        chosen = range(self.count)[index] if isinstance(index, slice) else index
        return replace(self.each(lambda array: array[index]), count=len(chosen))

    def loaded(self) -> "Examples":
        """These examples, in memory."""
        return self.each(loaded)


def by_name(
    given: Mapping[Any, Any], probes: Sequence[Output], argument: str
) -> dict[str, Any]:
    """A dict by probe, label or name, as one by name."""
    found = ports.find(probes, given, ports.PROBE, argument)
    return {port.name: value for port, value in zip(found, given.values(), strict=True)}


def read_inputs(
    simulation: Simulation, x: object, n_steps: int | None, method: str
) -> Examples:
    """The examples of ``x``, in any of the forms made of arrays."""
    inputs, count, n_steps = feeds.check_inputs(
        simulation, x, n_steps, f"{method}.x", read=open_array
    )
    return Examples(count, n_steps, inputs)


def with_targets(
    simulation: Simulation, examples: Examples, y: object, weight: object, method: str
) -> Examples:
    """``examples`` with their targets and sample weights."""
    probes = simulation.circuit.outputs
    given = feeds.by_port(y, probes, ports.PROBE, f"{method}.y", read=open_array)
    targets = {
        # One number for each example, such as a label, stands for all of its steps.
        port.name: np.reshape(y, (-1, 1, 1)) if len(y.shape) == 1 else y
        for port, y in given.items()
    }
    if targets and not examples.inputs:  # nothing else says how many examples there are
        shape = next(iter(targets.values())).shape
        examples = replace(examples, count=shape[0] if shape else 1)
    for name, target in targets.items():
        _check_target(target, name, examples, f"{method}.y")
    argument, dtype = f"{method}.sample_weight", simulation.settings.dtype
    weights = _weights(weight, probes, targets, examples, argument)
    for name, array in weights.items():
        finite(array, summing_dtype(dtype), f"the weights for probe {name!r}", argument)
    return replace(examples, targets=targets, weights=weights)


def summing_dtype(dtype: str) -> str:
    """The type of targets, weights and losses in a simulation of this type."""
    return "float32" if dtype == "float16" else dtype


def _check_target(
    target: np.ndarray | StoredRows, name: str, examples: Examples, argument: str
) -> None:
    if len(target.shape) >= 3 and len(target) == examples.count > 0:
        return
    hint = " Add a time axis: y[:, None, :]." * (len(target.shape) == 2)
    raise ValidationError(
        f"targets for probe {name!r} must have shape ({examples.count}, steps, size), "
        f"or ({examples.count},) for labels, got {target.shape}.{hint}",
        attr=argument,
    )


def _weights(
    given: Any,
    probes: Sequence[Output],
    targets: Mapping[str, object],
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
        given = dict.fromkeys([*targets, EVERY_PROBE], given)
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


def _one_per_probe(given: object, probes: int, count: int) -> bool:
    """Whether a list holds an array for each probe, not a weight for each example."""
    if not isinstance(given, list | tuple) or len(given) != probes:
        return False
    return all(w is None or np.shape(w)[:1] == (count,) for w in given)


def with_class_weights(examples: Examples, weights: Mapping[int, float]) -> Examples:
    """``examples``, weighted by their class, which is a label or a one-hot target."""
    if examples.weights or len(examples.targets) != 1:
        raise ValidationError(
            "expected targets for one probe only, and no sample weights. Otherwise "
            "give sample_weight by probe.",
            attr="Simulator.fit.class_weight",
        )
    ((name, target),) = examples.targets.items()
    labels = np.rint(target[..., 0]) if target.shape[-1] == 1 else target.argmax(-1)
    weight = np.ones(labels.shape)
    for label, value in weights.items():
        weight[labels == int(label)] = value
    return replace(examples, weights={name: weight})
