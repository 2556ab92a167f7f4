"""Turns a simulator's current parameters back into those of ordinary Nengo objects."""

import functools
from typing import Any

import nengo
import numpy as np
from nengo.builder import Signal
from nengo.builder.ensemble import BuiltEnsemble
from nengo.ensemble import Neurons
from nengo.exceptions import ValidationError
from nengo.neurons import NeuronType
from nengo.params import NdarrayParam
from nengo.solvers import NoSolver

from nengo_dl._support.frozen_objects import replaced
from nengo_dl._support.messages import warn
from nengo_dl.nir_neurons import NirLIF
from nengo_dl.plan import draws, loihi_weights, neurons, tuning
from nengo_dl.plan.circuit import sparse_entries
from nengo_dl.plan.elementwise import compact
from nengo_dl.projections import Projection
from nengo_dl.runtime.network_copy import copy_network
from nengo_dl.runtime.projections import frozen_transform
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.varied import PerChannel, PerNeuron

Keywords = dict[str, Any]


def get_nengo_params(
    simulation: Simulation, nengo_objs: Any, as_dict: bool = False
) -> Any:
    """Constructor keywords that reproduce trained ensembles and connections."""
    several = isinstance(nengo_objs, (list, tuple))
    objects = [
        obj.ensemble if isinstance(obj, Neurons) else obj
        for obj in (nengo_objs if several else [nengo_objs])
    ]
    for obj in objects:
        if not isinstance(obj, (nengo.Ensemble, nengo.Connection)) or _is_direct(obj):
            raise ValueError(
                f"get_nengo_params: {obj} has no parameters. Expected a Connection, "
                "or an Ensemble that is not in Direct mode, or its neurons."
            )
        _check_simulated(simulation, obj, "get_nengo_params")
    labels = [obj.label for obj in objects]
    if as_dict and len(set(labels)) < len(labels):
        repeated = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(
            f"get_nengo_params: as_dict needs distinct labels, but {repeated!r} is "
            "repeated. Label the objects, or pass as_dict=False."
        )
    by_object = _keywords(simulation, objects)
    for obj, own in by_object.items():
        if isinstance(obj, Projection):
            transform = own.pop("transform")
            own |= {n: getattr(transform, n) for n in ("indices", "weights", "delays")}
    keywords = [by_object[obj] for obj in objects]
    if as_dict:
        return dict(zip(labels, keywords, strict=True))
    return keywords if several else keywords[0]


def freeze_params(simulation: Simulation, objs: Any) -> None:
    """Assign the current parameters to networks, ensembles or connections, in place."""
    objects = []
    for obj in objs if isinstance(objs, (list, tuple)) else [objs]:
        if not isinstance(obj, (nengo.Network, nengo.Ensemble, nengo.Connection)):
            raise TypeError(
                "freeze_params: expected a Network, Ensemble or Connection, or a list "
                f"of them, got {obj!r}."
            )
        _check_simulated(simulation, obj, "freeze_params")
        objects += (
            _members(simulation, obj) if isinstance(obj, nengo.Network) else [obj]
        )
    for obj, keywords in _keywords(simulation, objects).items():
        for name, value in keywords.items():
            setattr(obj, name, value)
        if isinstance(obj, nengo.Ensemble) and not simulation.model.seeded[obj]:
            obj.seed = simulation.model.seeds[obj]  # It decides the initial state.


def frozen_copy(simulation: Simulation) -> tuple[nengo.Network, dict[Any, Any]]:
    """
    A copy of the network with the current parameters, and each object's copy.

    It is made of Nengo's own classes, has the seeds that the build used, and carries
    no config. Node functions, neuron types and TensorNodes' layers are shared.
    """
    network = simulation.network
    if network is None:
        raise ValidationError(
            "expected a simulator of a Network, got one of a built Model alone.",
            attr="Simulator.network",
        )
    changes = _keywords(simulation, _members(simulation, network))
    return copy_network(network, changes, simulation.model.seeds)


def _is_direct(obj: Any) -> bool:
    return isinstance(obj, nengo.Ensemble) and isinstance(obj.neuron_type, nengo.Direct)


def _check_simulated(simulation: Simulation, obj: Any, method: str) -> None:
    if obj not in simulation.model.params:
        raise ValueError(
            f"{method}: {obj} was not part of the network when this simulator was made."
        )


def _members(simulation: Simulation, network: nengo.Network) -> list[Any]:
    members = network.all_ensembles + network.all_connections + network.all_probes
    return [obj for obj in members if obj in simulation.model.params]


def _keywords(simulation: Simulation, objects: list[Any]) -> dict[Any, Keywords]:
    values = _current(simulation, set(objects))
    drawn, model = _drawn(simulation), simulation.model
    # A probe's decoders stay as they are. Solved again, they would fit the new neurons.
    probe_decoders = {
        conn.post_obj: drawn.get(model.sig[conn]["weights"], model.params[conn].weights)
        for conns in draws.probe_connections(model).values()
        for conn in conns
    }
    for draw in simulation.circuit.draws:
        for array in draw.arrays:
            if array.recipe == draws.GAIN and array.parameter.signal in drawn:
                values.setdefault(draw.owner, {})["gain"] = drawn[
                    array.parameter.signal
                ]
    keywords: dict[Any, Keywords] = {}
    for obj in objects:
        if isinstance(obj, nengo.Connection):
            keywords[obj] = _connection(simulation, obj, values.get(obj, {}))
        elif isinstance(obj, nengo.Ensemble) and not _is_direct(obj):
            built = simulation.model.params[obj]
            keywords[obj] = ensemble_keywords(obj, built, values.get(obj, {}))
            starts = simulation.circuit.starts
            if state := {
                key: drawn[starts[signal].signal]
                for key, signal in model.sig[obj.neurons].items()
                if signal in starts and starts[signal].signal in drawn
            }:
                kind = keywords[obj].get("neuron_type", obj.neuron_type)
                keywords[obj]["neuron_type"] = _starting_at(kind, state)
        elif probe_decoders.get(obj) is not None:
            keywords[obj] = {"solver": NoSolver(probe_decoders[obj].T)}
        else:
            keywords[obj] = {}
    return keywords


def _drawn(simulation: Simulation) -> dict[Signal, np.ndarray]:
    """By their signals, the drawn arrays that a file has replaced."""
    parameters = [a.parameter for d in simulation.circuit.draws for a in d.arrays]
    pairs = zip(parameters, simulation.store.get_many(parameters), strict=True)
    return {
        parameter.signal: np.array(value)
        for parameter, value in pairs
        if not np.array_equal(value, parameter.built.astype(value.dtype))
    }


def _current(simulation: Simulation, owners: set[Any]) -> dict[Any, Keywords]:
    """Each owner's arrays by attribute, with one copy of those learned online."""
    parameters = [p for p in simulation.circuit.parameters if p.owner in owners]
    values: dict[Any, Keywords] = {}
    stored = dict(zip(parameters, simulation.store.get_many(parameters), strict=True))
    for parameter, value in stored.items():
        if parameter in simulation.plan.learned:
            if (value != value[0]).any():
                warn(
                    f"Each minibatch element learned its own {parameter.attribute} for "
                    f"{parameter.owner}; using element 0's. All are in sim.data."
                )
            value = value[0]
        if not np.isfinite(value).all():
            raise ValidationError(
                f"expected finite {parameter.attribute} for {parameter.owner}, got NaN "
                "or infinity. Training diverged: reset, or load earlier parameters.",
                attr=parameter.name,
            )
        value = loihi_weights.in_effect(simulation.plan, parameter, value)
        values.setdefault(parameter.owner, {})[parameter.attribute] = np.array(value)
    for owner, constants in tuning.constants(simulation.circuit, stored).items():
        values[owner]["constants"] = constants
    return values


def ensemble_keywords(
    ensemble: nengo.Ensemble, built: BuiltEnsemble, values: Keywords
) -> Keywords:
    """Keywords for an ensemble as ``built``, but with these arrays by attribute."""
    # Training leaves the gain, by which connections into the neurons are multiplied.
    own_gain = np.array(values.get("gain", built.gain))
    gain = own_gain[:, None].astype(np.float64)
    scaled = values.get("scaled_encoders", built.scaled_encoders) * ensemble.radius
    if np.any((gain == 0) & (scaled != 0)):
        raise ValidationError(
            f"{ensemble} has trained encoders on neurons of gain 0, which Nengo cannot "
            "express. Give them another gain, or make the ensemble not trainable.",
            attr="Ensemble.gain",
        )
    keywords = {
        "gain": own_gain,
        "encoders": np.divide(
            scaled, gain, out=built.encoders.astype(np.float64), where=gain != 0
        ),
        "normalize_encoders": False,
        "bias": values.get("bias", np.array(built.bias)),
        "max_rates": nengo.Ensemble.max_rates.default,
        "intercepts": nengo.Ensemble.intercepts.default,
    }
    if "constants" in values:
        keywords["neuron_type"] = _with(ensemble.neuron_type, values["constants"])
    return keywords


def _connection(
    simulation: Simulation, conn: nengo.Connection, values: Keywords
) -> Keywords:
    weights = values.get("weights")
    if weights is None:
        absent = isinstance(conn.transform, nengo.transforms.NoTransform)
        keywords = {"transform": None if absent else conn.transform}
    elif isinstance(conn, Projection):
        keywords = {"transform": frozen_transform(simulation, conn, weights)}
    elif isinstance(conn.pre_obj, nengo.Ensemble) and not _is_direct(conn.pre_obj):
        keywords = _decoded(conn, weights)
    else:
        matrix = simulation.model.sig[conn]["weights"].initial_value
        keywords = {"transform": _transform(conn, matrix, weights)}
    if "constants" in values:
        tau, synapse = compact(values["constants"]["tau"]), conn.synapse
        plain = synapse.synapse if isinstance(synapse, PerChannel) else synapse
        keywords["synapse"] = (
            PerChannel(plain, tau) if tau.ndim else type(plain)(tau.item())
        )
    return keywords


def _decoded(conn: nengo.Connection, weights: np.ndarray) -> Keywords:
    full = conn.solver.weights and isinstance(conn.post_obj, nengo.Ensemble)
    solver = NoSolver(weights.T, weights=full)
    if full:
        # A trained neuron-to-neuron matrix has no factors, so Nengo must take it whole.
        solver.compositional = False
    # Only the function's size matters. Unlike a lambda, this pickles without us.
    zeros = functools.partial(np.dot, np.zeros((conn.size_out, conn.size_in)))
    return {"function": zeros, "transform": None, "solver": solver}


def _transform(conn: nengo.Connection, built: Any, weights: np.ndarray) -> Any:
    transform = conn.transform
    if isinstance(transform, nengo.Sparse):
        indices = np.column_stack(sparse_entries(built)[:2])
        return nengo.Sparse(transform.shape, indices=indices, init=weights)
    if not isinstance(transform, nengo.Dense):
        return replaced(transform, init=weights)
    # A learning rule needs a matrix, however small.
    scalar = weights.size == 1 and conn.learning_rule_type is None
    return weights.reshape(()) if scalar else weights


def _starting_at(neuron_type: Any, state: Keywords) -> Any:
    own = {key: value for key, value in state.items() if key in neuron_type.state}
    changes = {"initial_state": {**(neuron_type.initial_state or {}), **own}}
    if hasattr(neuron_type, "base_type"):
        changes["base_type"] = _starting_at(neuron_type.base_type, state)
    return replaced(neuron_type, **changes)


def _with(neuron_type: NeuronType, constants: dict[str, np.ndarray]) -> NeuronType:
    """A type with other constants. It keeps its class, if that can hold them."""
    if hasattr(neuron_type, "base_type"):
        return replaced(neuron_type, base_type=_with(neuron_type.base_type, constants))
    plain, each = neurons.plain(neuron_type), {}
    if plain is not neuron_type:
        constants = neuron_type.constants | constants
    plain = replaced(plain, initial_state=neuron_type.initial_state)
    for name, values in constants.items():
        declared = getattr(type(plain), name, None)
        if name == "tau_rc" and isinstance(plain, NirLIF):
            values = np.maximum(values, plain.dt)  # which is how a shorter one runs
        few = compact(values)
        if not neurons.neuron_model(plain) and np.ndim(getattr(plain, name, 1)):
            plain = replaced(plain, **{name: values})
        elif declared is not None and (
            not few.ndim or isinstance(declared, NdarrayParam)
        ):
            plain = replaced(plain, **{name: few})
        elif hasattr(plain, name) or (values != 1).any():
            each[name] = values
    return PerNeuron(plain, **each) if each else plain
