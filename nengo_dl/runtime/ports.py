"""Finding the input nodes and probes that users name, as objects or by name."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import nengo
import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.messages import listing
from nengo_dl.plan.circuit import Circuit, Input, Output

Port = TypeVar("Port", Input, Output)

_NENGO_VALUES = (nengo.base.NengoObject, nengo.base.ObjView, nengo.ensemble.Neurons)


@dataclass(frozen=True)
class Role:
    """What a kind of port is called, and what to do about keys of another kind."""

    noun: str
    cls: type
    opposite: str
    other_object: str
    tensor: str

    def advice(self, key: Any) -> str:
        """How to mend a key that names no port of this kind."""
        plain = type(key) is nengo.Node and key.size_in == 0
        if plain or isinstance(key, nengo.Probe):
            stranger = "It is from another network, or was made after the simulator."
            return stranger if isinstance(key, self.cls) else self.opposite
        if isinstance(key, _NENGO_VALUES):
            return self.other_object
        if type(key).__module__.startswith("keras."):
            return self.tensor
        return f"Use the {self.noun} itself, or its name."


NODE = Role(
    "input node",
    nengo.Node,
    opposite="A probe is an output, whose targets go in y. Inputs go by node.",
    other_object="Only a whole Node with size_in=0 takes data: connect one to it.",
    tensor="For a converted model, use converter.inputs[tensor].",
)
PROBE = Role(
    "probe",
    nengo.Probe,
    opposite="A node is an input, whose data goes in x. Outputs go by probe.",
    other_object="Give it a nengo.Probe before making the simulator, and use that.",
    tensor="For a converted model, use converter.outputs[tensor].",
)


def find(
    ports: Sequence[Port], keys: Iterable[Any], role: Role, argument: str
) -> list[Port]:
    """The port for each key: its object, label or name. None may come twice."""
    known = {key: port for port in ports for key in (port.owner, port.name)}
    counts = Counter(port.label for port in ports if port.label)
    known |= {port.label: port for port in ports if counts[port.label or ""] == 1}
    found: dict[Port, None] = {}
    for key in keys:
        if not (isinstance(key, Hashable) and key in known):
            names = listing((repr(port.name) for port in ports), 20) or "it has none"
            raise ValidationError(
                f"{key!r} is not one of this network's {role.noun}s ({names}). "
                + role.advice(key),
                attr=argument,
            )
        if known[key] in found:
            raise ValidationError(
                f"{known[key].owner} is given twice. Keep one.", attr=argument
            )
        found[known[key]] = None
    return list(found)


def _as_list(given: Any) -> Iterable[Any]:
    return given if isinstance(given, list | tuple) else [given]


def choose_inputs(circuit: Circuit, given: Any, argument: str) -> list[Input]:
    """
    The input nodes that ``given`` names. None means those that look like inputs.

    A constant that is not zero is taken for a bias, unless there is nothing else.
    """
    nodes = [node for node in circuit.inputs if node.size]
    if given is not None:
        return find(nodes, _as_list(given), NODE, argument)
    own = [node for node in nodes if not node.internal]
    return [node for node in own if not _is_bias(node)] or own or nodes


def choose_outputs(circuit: Circuit, given: Any, argument: str) -> list[Output]:
    """The probes that ``given`` names, or all of them."""
    probes = circuit.outputs
    chosen = probes if given is None else find(probes, _as_list(given), PROBE, argument)
    if not chosen:
        raise ValidationError(
            "expected at least one probe, got none, so there would be no output. Add "
            "a nengo.Probe.",
            attr=argument,
        )
    return list(chosen)


def _is_bias(node: Input) -> bool:
    if node.operator is not None or node.signal is None:
        return False
    return bool(np.any(node.signal.initial_value))


def count_expected(ports: Sequence[Port]) -> int:
    """
    How many arrays a list by position should have.

    It may leave out last nodes that are internal, such as the `Converter`'s bias.
    """
    count = len(ports)
    while count and isinstance(last := ports[count - 1], Input) and last.internal:
        count -= 1
    return count
