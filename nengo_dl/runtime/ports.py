"""Choosing the input nodes and probes that a layer or an export exposes."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl.plan.circuit import Circuit, Input, Output

Port = TypeVar("Port", Input, Output)


def choose_inputs(circuit: Circuit, given: Any, argument: str) -> list[Input]:
    """
    The input nodes that ``given`` names. None means those that look like inputs.

    A constant that is not zero is taken for a bias, unless there is nothing else.
    """
    nodes = [node for node in circuit.inputs if node.size]
    if given is not None:
        return _choose(nodes, given, "an input node (a Node with size_in=0)", argument)
    return [node for node in nodes if not _is_bias(node)] or nodes


def choose_outputs(circuit: Circuit, given: Any, argument: str) -> list[Output]:
    """The probes that ``given`` names, or all of them."""
    probes = circuit.outputs
    chosen = probes if given is None else _choose(probes, given, "a probe", argument)
    if not chosen:
        raise ValidationError(
            "expected at least one probe, got none, so there would be no output. Add "
            "a nengo.Probe.",
            attr=argument,
        )
    return list(chosen)


def _is_bias(node: Input) -> bool:
    constant = node.operator is None and node.signal is not None
    return constant and bool(np.any(node.signal.initial_value))  # type: ignore[union-attr]


def _choose(ports: Sequence[Port], given: Any, what: str, argument: str) -> list[Port]:
    chosen: list[Port] = []
    for key in given if isinstance(given, (list, tuple)) else [given]:
        name = key if isinstance(key, str) else None
        port = next((p for p in ports if p.owner is key or p.name == name), None)
        if port is None:
            raise ValidationError(
                f"expected {what} of this network, or its name, got {key!r}. The "
                f"network has {[p.name for p in ports[:20]]}; add one if need be.",
                attr=argument,
            )
        if port in chosen:
            raise ValidationError(f"{key!r} is given twice. Keep one.", attr=argument)
        chosen.append(port)
    return chosen
