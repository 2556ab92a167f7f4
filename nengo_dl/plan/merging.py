"""
Running many ensembles of a neuron type that is not built in, in one call.

That is right only for a type that treats each neuron by itself, which a winner-take-all
type does not. No trial can show that it does, so the type has to say so.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.neurons import SimNeurons

from nengo_dl.plan.circuit import Circuit
from nengo_dl.plan.usage import Usage


def families(circuit: Circuit, usage: Usage) -> dict[Operator, int]:
    """A number for each operator that may be merged with the others of that number."""
    alike = defaultdict(list)
    for op in circuit.operators:
        # A step may change J, and a merged call does not give that back.
        alone = type(op) is SimNeurons and usage.only_reader(op, op.J)
        if alone and (family := _family(op)) is not None:
            alike[family].append(op)
    groups = (ops for ops in alike.values() if len(ops) > 1)
    return {op: number for number, ops in enumerate(groups) for op in ops}


def _family(op: Any) -> Hashable | None:
    neurons, cls = op.neurons, type(op.neurons)
    # A generator, or a state of another shape, belongs to the ensemble as a whole.
    if op.state_extra or any(
        s.shape != op.J.shape or s.dtype.kind == "c" for s in op.state.values()
    ):
        return None
    # Equal instances of a user's class can differ in what is not a parameter, and a
    # subclass can add a coupling.
    return id(neurons) if vars(cls).get("elementwise") is True else None


def merged(ops: Sequence[Any]) -> SimNeurons:
    """One operator for the neurons of several, laid end to end."""

    def join(signals: Sequence[Signal]) -> Signal:
        values = np.concatenate([signal.initial_value for signal in signals])
        return Signal(values, name=signals[0].name)

    state = {name: join([op.state[name] for op in ops]) for name in ops[0].state}
    J, output = join([op.J for op in ops]), join([op.output for op in ops])
    return SimNeurons(ops[0].neurons, J, output, state)
