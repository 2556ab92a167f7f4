"""Works out which arrays NengoDL 3.6 would have saved for a network, and reads them."""

from collections import defaultdict
from typing import Any

import nengo
import numpy as np

from nengo_dl._support import marks
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage.archive import Archive
from nengo_dl.storage.contents import Contents
from nengo_dl.storage.old_format import Half, OldLayer, from_old_archive
from nengo_dl.storage.params_format import Field


def read_old(
    simulation: Simulation, archive: Archive, contents: Contents
) -> dict[Field, np.ndarray]:
    """The values in an old file, which was saved with the same trainable settings."""
    parameters, variables = contents.parameters, contents.weights
    connections = [
        c for c in simulation.model.params if isinstance(c, nengo.Connection)
    ]
    fed = {conn.post_obj for conn in connections if not conn.solver.weights}
    stored = {
        field: parameter
        for field, parameter in parameters.items()
        if field.required
        or (parameter.attribute == "scaled_encoders" and parameter.owner in fed)
    }
    weights = defaultdict(list)
    for field in variables:
        weights[field.name.rpartition(".")[0]].append(field)
    upstream = _upstream(simulation, connections) if variables else {}
    trains = not simulation.settings.inference_only

    def half(trainable: bool) -> Half:
        layers = [
            OldLayer(
                place,
                tuple(
                    f
                    for f in fields
                    if (trains and variables[f].trainable) == trainable
                ),
                upstream[place],
            )
            for place, fields in weights.items()
        ]
        fields = {f: p.owner for f, p in stored.items() if p.trainable == trainable}
        gains = {
            field: float(simulation.model.params[conn.post_obj.ensemble].gain[0])
            for field, conn in fields.items()
            if trainable and _is_converted_bias(conn)
        }
        return Half(list(fields), layers, gains)

    return from_old_archive(archive, half(True), half(False), simulation.minibatch_size)


def _is_converted_bias(owner: object) -> bool:
    return (
        isinstance(owner, nengo.Connection)
        and marks.is_internal(owner.pre_obj)
        and isinstance(owner.post_obj, nengo.ensemble.Neurons)
    )


def _upstream(
    simulation: Simulation, connections: list[nengo.Connection]
) -> dict[str, frozenset[str]]:
    """For each TensorNode's place, those that feed it within one step."""
    model, places = simulation.model, simulation.circuit.places
    by_output = {op.output: places[op] for op in simulation.graph.layer_of}
    place_of = {
        node: by_output[signals["out"]]
        for node, signals in model.sig.items()
        if isinstance(node, nengo.Node) and signals.get("out") in by_output
    }
    sources = defaultdict(list)
    for conn in connections:
        # A synapse delays by a step, which leaves the order of its two ends open.
        if conn.synapse is None:
            pre, post = (
                getattr(o, "ensemble", o) for o in (conn.pre_obj, conn.post_obj)
            )
            sources[post].append(pre)

    def ancestors(node: Any) -> frozenset[str]:
        seen: set[Any] = set()
        frontier = {node}
        while frontier:
            frontier = {pre for obj in frontier for pre in sources[obj]} - seen
            seen |= frontier
        return frozenset(place_of[obj] for obj in seen if obj in place_of)

    return {place: ancestors(node) for node, place in place_of.items()}
