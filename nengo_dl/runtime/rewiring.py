"""Planning a simulation again, with the entries of sparse matrices in other places."""

import copy
from collections import defaultdict
from dataclasses import replace

import numpy as np
from nengo.builder import Operator, Signal
from nengo.transforms import SparseMatrix

from nengo_dl.runtime import pickling
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage.contents import Values


def rewired(simulation: Simulation, indices: Values, weights: Values) -> Simulation:
    """A copy that stands where ``simulation`` does, as if built with these matrices."""
    model, circuit = copy.copy(simulation.model), simulation.circuit
    model.params = dict(model.params)
    signals: dict[Signal, Signal] = {}
    for parameter, places in indices.items():
        old = parameter.signal
        matrix = SparseMatrix(places, np.asarray(weights[parameter], float), old.shape)
        signals[old] = Signal(matrix, name=old.name, readonly=True)
        built = model.params[parameter.owner]
        model.params[parameter.owner] = built._replace(weights=matrix)

    def new(signal: Signal) -> Signal:
        return signals.get(signal, signal)

    operators: dict[Operator, Operator] = {}
    for op in circuit.operators:
        if signals.keys() & op.reads:
            operators[op] = copy.copy(op)
            operators[op].reads = list(map(new, op.reads))
    model.operators = [operators.get(op, op) for op in model.operators]
    model.sig = defaultdict(
        dict,
        {obj: {k: new(s) for k, s in own.items()} for obj, own in model.sig.items()},
    )
    circuit = replace(
        circuit,
        operators=tuple(operators.get(op, op) for op in circuit.operators),
        outputs=tuple(replace(o, signal=new(o.signal)) for o in circuit.outputs),
        parameters=tuple(
            replace(p, signal=new(p.signal)) if p in indices else p
            for p in circuit.parameters
        ),
        names={new(signal): name for signal, name in circuit.names.items()},
    )
    progress = pickling.progress_of(simulation)
    progress["parameters"] |= {p.name: value for p, value in weights.items()}
    return pickling.resumed(model, circuit, progress)
