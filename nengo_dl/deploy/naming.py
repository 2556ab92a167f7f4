"""Names a network's parts in messages, and refuses those that only Python can run."""

import re
from collections.abc import Collection

from nengo.builder import Operator
from nengo.exceptions import SimulationError

from nengo_dl._support.messages import listing
from nengo_dl.deploy.softmax import softmax_width
from nengo_dl.plan import kinds, names
from nengo_dl.plan.circuit import Circuit, Input, Parameter
from nengo_dl.plan.plan import Group
from nengo_dl.runtime.simulation import Simulation

_PLACE = re.compile(r"(networks\[\d+\]\.)*\w+\[\d+\]")


def describe_parameter(parameter: Parameter) -> str:
    """What to call a parameter."""
    if parameter.owner is None:
        return parameter.name
    return f"{parameter.attribute} of {parameter.owner}"


def describe_state(circuit: Circuit, name: str) -> str:
    """What to call all the state of the object that has the state ``name``."""
    place = found[0] if (found := _PLACE.match(name)) else name
    return f"state of {place} {circuit.labels.get(place, '')}".rstrip(" ?")


def describe_operator(simulation: Simulation, operator: Operator) -> str:
    """What to call the object behind an operator."""
    if place := simulation.circuit.places.get(operator):
        return next(str(o) for o, at in names.places(simulation.network) if at == place)
    touched = {signal.base for signal in operator.all_signals}
    owners = (
        getattr(obj, "ensemble", obj)
        for obj, signals in simulation.model.sig.items()
        if not isinstance(obj, str)
        and any(s is not None and s.base in touched for s in signals.values())
    )
    return str(next(owners, operator))


def describe_group(simulation: Simulation, group: Group) -> list[str]:
    """What to call the objects of a group: by their operators, or by their state."""
    operators = [member for member in group.members if isinstance(member, Operator)]
    named = [describe_operator(simulation, operator) for operator in operators]
    named += [
        describe_state(simulation.circuit, name)
        for name, span in simulation.plan.named_state.items()
        if span.buffer in group.outputs.values()
    ]
    return list(dict.fromkeys(named)) or ["this network"]


def refuse_python(
    simulation: Simulation, fed: Collection[Input], softmax: bool = False
) -> None:
    """Raise if Python is needed, but for inputs that are ``fed`` or a softmax."""
    circuit = simulation.circuit
    sources = {node.operator for node in circuit.inputs}
    problems = [
        f"{node.owner} gets its output from Python: list it in inputs= and feed it"
        for node in circuit.inputs
        if node.operator is not None and node.size and node not in fed
    ]
    problems += [
        f"{describe_operator(simulation, operator)} {_problem(group.kind, operator)}"
        for group in simulation.plan.groups
        if isinstance(group.kind, kinds.Host | kinds.Noise)
        for operator in group.members
        if operator not in sources and not (softmax and softmax_width(operator))
    ]
    if problems:
        listed = listing(problems, 5, separator="; ")
        raise SimulationError(f"An export cannot run Python. {listed}.")


def _problem(call: kinds.Kind, operator: Operator) -> str:
    if isinstance(call, kinds.Noise):
        return "draws noise from NumPy: remove it, or feed it by an input node"
    if hasattr(operator, "fn"):
        return "calls a Python function: sim.explain() says why it is not compiled"
    return "runs NumPy code: sim.explain() says why it is not compiled"
