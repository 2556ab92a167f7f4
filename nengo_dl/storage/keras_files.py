"""What a ``TensorGraph`` puts into Keras' ``.keras`` and ``.weights.h5`` files."""

from typing import TYPE_CHECKING, Any

import numpy as np

from nengo_dl.hosts import Hosts
from nengo_dl.plan import make_plan
from nengo_dl.plan.circuit import Parameter
from nengo_dl.storage.archive import Archive, array_entry
from nengo_dl.storage.circuit_format import read_circuit, write_circuit
from nengo_dl.storage.fields import layer_fields, parameter_fields, worth_saving
from nengo_dl.storage.params_format import from_archive, read_header, to_arrays

if TYPE_CHECKING:
    from nengo_dl.tensor_graph import TensorGraph


def graph_config(graph: "TensorGraph") -> dict[str, Any]:
    """What rebuilds ``graph``, as JSON: the built operators, and never the plan."""
    return {
        "circuit": write_circuit(graph.plan.circuit, graph.name),
        "minibatch_size": int(graph.minibatch_size),
        "seed": int(graph.seed),
        "unroll": int(graph.unroll),
        "stateless": graph.stateless,
        "name": graph.name,
        "trainable": graph.trainable,
    }


def graph_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """The constructor keywords for a ``graph_config``, planned anew."""
    plan = make_plan(read_circuit(config["circuit"]))
    kept = ("minibatch_size", "seed", "unroll", "stateless", "name", "trainable")
    return {
        "plan": plan,
        "hosts": Hosts(plan, config["seed"]),
        **{key: config[key] for key in kept},
    }


def save_variables(graph: "TensorGraph", store: Any) -> None:
    """
    Put the arrays of a parameter file into Keras' ``store``, which leaves out state.

    The weights of Keras layers are among them, although Keras saves those as well: its
    own copies are found by their place in a model, and ``load_params`` has no model.
    """
    graph.ensure_built()
    plan, (banks, state) = graph.plan, _arrays(graph)
    values = {}
    for field, parameter in parameter_fields(plan).items():
        value = _view(graph, banks, state, parameter)
        value = parameter.built.astype(field.dtype) if value is None else value
        if worth_saving(plan, parameter, value):
            values[field] = value
    values |= {f: v.numpy() for f, v in layer_fields(plan, graph.layer_of).items()}
    for name, array in to_arrays(values).items():
        store[name] = array


def load_variables(graph: "TensorGraph", store: Any) -> None:
    """Read what ``save_variables`` wrote, at any minibatch size."""
    graph.ensure_built()
    plan, (banks, state) = graph.plan, _arrays(graph)
    entries = {name: array_entry(store[name]) for name in list(store.keys())}
    archive = Archive(f"The Keras file's entry for {graph.name!r}", entries)
    parameters, variables = parameter_fields(plan), layer_fields(plan, graph.layer_of)
    values = from_archive(
        archive, read_header(archive), [*parameters, *variables], graph.minibatch_size
    )
    for field, parameter in parameters.items():
        view = _view(graph, banks, state, parameter)
        if field in values and view is not None:
            view[...] = values[field]
    for variable, bank in zip(graph.banks, banks, strict=True):
        variable.assign(bank)
    for name, array in state.items():
        graph.state[name].assign(array)
    for field, variable in variables.items():
        variable.assign(values[field])


def _arrays(graph: "TensorGraph") -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Copies of the banks, and of the state that holds learned parameters."""
    names = {span.buffer.name for span in graph.plan.learned.values()}
    state = {name: np.array(graph.state[name].numpy()) for name in names}
    return [np.array(bank.numpy()) for bank in graph.banks], state


def _view(
    graph: "TensorGraph",
    banks: list[np.ndarray],
    state: dict[str, np.ndarray],
    parameter: Parameter,
) -> np.ndarray | None:
    """A writable view of one parameter, or None if the step never reads it."""
    shape = parameter.built.shape
    if span := graph.plan.learned.get(parameter):
        columns = state[span.buffer.name][:, span.start : span.start + span.size]
        return columns.reshape(len(columns), *shape)
    if slot := graph.plan.slots.get(parameter):
        return banks[slot.bank].reshape(-1, *shape)[slot.index, ...]
    return None
