"""Planning a simulation again, with other sparse matrices or other projections."""

import copy
from collections import defaultdict
from dataclasses import replace

import numpy as np
from nengo.builder import Operator, Signal
from nengo.transforms import SparseMatrix
from nengo.utils.graphs import toposort
from nengo.utils.simulator import operator_dependency_graph

from nengo_dl.plan.circuit import Circuit
from nengo_dl.runtime import pickling, projections
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage.contents import Values


def rewired(
    simulation: Simulation, circuit: Circuit, indices: Values, weights: Values
) -> Simulation:
    """``circuit`` with these matrices, standing where ``simulation`` does."""
    model = copy.copy(simulation.model)
    model.params = dict(model.params)
    signals: dict[Signal, Signal] = {}
    operators: dict[Operator, Operator] = {}
    for parameter, places in indices.items():
        old, built = parameter.signal, model.params[parameter.owner]
        if not old.sparse:
            values = np.array(weights[parameter], float).ravel()
            signal = Signal(values, name=old.name, readonly=old.readonly)
            changed, replaced = projections.with_synapses(
                circuit.operators, old, places, signal, circuit.dt
            )
            operators, signals = operators | changed, signals | replaced
            op = next(iter(changed.values()))
            model.params[parameter.owner] = built._replace(
                indices=op.indices, weights=values, delays=op.delays * circuit.dt
            )
            continue
        matrix = SparseMatrix(places, np.asarray(weights[parameter], float), old.shape)
        signals[old] = Signal(matrix, name=old.name, readonly=True)
        model.params[parameter.owner] = built._replace(weights=matrix)

    def new(signal: Signal) -> Signal:
        return signals.get(signal, signal)

    # A projection whose delays are new may have to wait for other operators.
    reorder = bool(operators)
    for op in circuit.operators:
        if op not in operators and signals.keys() & op.reads:
            operators[op] = copy.copy(op)
            operators[op].reads = list(map(new, op.reads))
    model.operators = [operators.get(op, op) for op in model.operators]
    model.sig = defaultdict(
        dict,
        {obj: {k: new(s) for k, s in own.items()} for obj, own in model.sig.items()},
    )
    order = [operators.get(op, op) for op in circuit.operators]
    progress = pickling.progress_of(simulation)
    # What was in flight, or was learned, belongs to synapses that are gone.
    gone = tuple(
        circuit.names[s] for s in signals if s in circuit.names and not s.sparse
    )
    for kept in ("state", "parameters"):
        progress[kept] = {
            n: x for n, x in progress[kept].items() if not n.startswith(gone)
        }
    circuit = replace(
        circuit,
        operators=tuple(
            toposort(operator_dependency_graph(order)) if reorder else order
        ),
        outputs=tuple(replace(o, signal=new(o.signal)) for o in circuit.outputs),
        parameters=tuple(
            replace(p, signal=new(p.signal)) if p.signal in signals else p
            for p in circuit.parameters
        ),
        names={new(signal): name for signal, name in circuit.names.items()},
    )
    progress["parameters"] |= {p.name: value for p, value in weights.items()}
    return pickling.resumed(model, circuit, progress)
