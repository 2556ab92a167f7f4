"""Naming what Nengo built: a model's inputs, outputs and parameters."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import nengo
from nengo.builder import Model, Operator, Signal
from nengo.builder.operator import SimPyFunc
from nengo.utils.graphs import toposort
from nengo.utils.simulator import operator_dependency_graph

from nengo_dl import config
from nengo_dl._support import marks
from nengo_dl._support.collector import collector_paused
from nengo_dl._support.messages import warn
from nengo_dl.models import registry
from nengo_dl.plan import names
from nengo_dl.plan.circuit import Circuit, Input, Output, Parameter, writers_of
from nengo_dl.plan.draws import DrawFinder
from nengo_dl.plan.owners import untraced
from nengo_dl.plan.trainability import trainability
from nengo_dl.plan.tuning import tuned_parameters


def describe(model: Model, settings: config.Settings) -> Circuit:
    """The circuit of a built model."""
    network = model.toplevel
    if network is None:
        warn("The model has no top-level network, so nothing in it is trainable.")
    with collector_paused():
        operators = _in_order(model.operators)
        writers = writers_of(operators)
        places = dict(names.places(network)) if network is not None else {}
        inputs, outputs = _ports(model, writers)
        tuned = tuned_parameters(model, places, writers, settings)
        random = DrawFinder(model, places)
        parameters = (
            *_parameters(model, places, writers, settings),
            *(parameter for own in tuned.values() for parameter in own),
            *(parameter for draw in random.draws for parameter in draw.parameters()),
        )
    return Circuit(
        operators=operators,
        inputs=inputs,
        outputs=outputs,
        parameters=parameters,
        step=model.step,
        time=model.time,
        dt=float(model.dt),
        settings=settings,
        tuned=tuned,
        places=names.call_places(model, places, writers),
        names=names.signal_names(model, places),
        labels=names.labels(network, places) if places else {},
        draws=random.draws,
        starts=random.starts,
        scales=random.scales,
        untraced=untraced(model, operators, places),
    )


def _in_order(operators: list[Operator]) -> tuple[Operator, ...]:
    """The order of Nengo's ``toposort``, whose time grows with the square."""
    followers = operator_dependency_graph(operators)
    sorter = TopologicalSorter[Operator](dict.fromkeys(followers, ()))
    for op, later in followers.items():
        for follower in later:
            sorter.add(follower, op)
    try:
        return tuple(sorter.static_order())
    except CycleError:
        return tuple(toposort(followers))  # Its error says what a cycle is.


def _ports(
    model: Model, writers: dict[Signal, Operator]
) -> tuple[tuple[Input, ...], tuple[Output, ...]]:
    network = model.toplevel
    silent = {
        id(op.fn): op
        for op in model.operators
        if isinstance(op, SimPyFunc) and op.output is op.x is None
    }
    sources = {}
    for node in network.all_nodes if network is not None else ():
        signal = model.sig[node].get("out")
        operator = writers.get(signal)
        if node.size_in == 0 and not registry.is_tensor_node(operator):
            # Two silent nodes may share a function; the second stays a host call.
            operator = operator if signal else silent.pop(id(node.output), None)
            sources[node] = signal, operator
    labels = iter(names.port_names([*sources, *model.probes]))
    inputs = tuple(
        Input(next(labels), *sources[node], node, node.label, marks.is_internal(node))
        for node in sources
    )
    outputs = tuple(
        Output(
            next(labels),
            model.sig[probe]["in"],
            network is None or config.keeps_history(network, probe),
            probe,
            probe.label,
            probe.sample_every,
        )
        for probe in model.probes
    )
    return inputs, outputs


def _parameters(
    model: Model,
    places: dict[Any, str],
    writers: dict[Signal, Operator],
    settings: config.Settings,
) -> Iterator[Parameter]:
    choices = trainability(model.toplevel) if places else {}
    for obj, place in places.items():
        if isinstance(obj, nengo.Node | nengo.Probe) or marks.is_internal(obj):
            continue
        if isinstance(obj, nengo.Connection):
            signals = model.sig[obj]
            found = [(n, signals.get(n), choices[obj]) for n in ("weights", "delays")]
        elif isinstance(obj.neuron_type, nengo.Direct):
            found = [("scaled_encoders", model.sig[obj].get("encoders"), False)]
        else:
            found = [
                ("scaled_encoders", model.sig[obj].get("encoders"), choices[obj]),
                ("bias", model.sig[obj.neurons].get("bias"), choices[obj.neurons]),
            ]
        for attribute, signal, choice in found:
            if signal is None:
                continue
            if isinstance(signal.initial_value, nengo.transforms.SparseMatrix):
                signal.initial_value.allocate()  # As in Nengo, its faults show now.
            learned = signal in writers
            trainable = not learned if choice is None else choice
            trainable = trainable and not settings.inference_only
            if learned and trainable:
                warn(
                    f"The {attribute} of {obj} are trainable and also under a learning "
                    "rule, so the changes of `fit` and of the rule add up."
                )
            yield Parameter(f"{place}.{attribute}", attribute, signal, trainable, obj)
