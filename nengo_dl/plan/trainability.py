"""What may be trained, as each object inherits it from the networks around it."""

from collections.abc import Iterator
from typing import Any

import nengo
from nengo.exceptions import BuildError

from nengo_dl.config import get_setting
from nengo_dl.varied import PerChannel


def _scopes(
    network: nengo.Network | None, name: str, outer: tuple[nengo.Network, ...] = ()
) -> Iterator[tuple[Any, tuple[nengo.Network, ...]]]:
    """Each ensemble and connection, with the networks around it that set ``name``."""
    if network is None:
        return
    if get_setting(network, name, "unset") != "unset":
        outer = (network, *outer)
    for obj in (*network.ensembles, *network.connections):
        yield obj, outer
    for inner in network.networks:
        yield from _scopes(inner, name, outer)


def _inherited(obj: Any, name: str, scopes: tuple[nengo.Network, ...]) -> Any:
    values = (get_setting(network, name, obj=obj) for network in scopes)
    return next((value for value in values if value is not None), None)


def trainability(network: nengo.Network | None) -> dict[Any, bool | None]:
    """
    Whether each ensemble, ``ens.neurons`` and connection may be trained.

    None means that nothing was said. With ``inference_only``, all are False.
    """
    found: dict[Any, bool | None] = {}
    for obj, scopes in _scopes(network, "trainable"):
        found[obj] = _inherited(obj, "trainable", scopes)
        if isinstance(obj, nengo.Ensemble):
            own = _inherited(obj.neurons, "trainable", scopes)
            found[obj.neurons] = found[obj] if own is None else own
    frozen = get_setting(network, "inference_only", False)
    return dict.fromkeys(found, False) if frozen else found


def _has_time_constant(obj: Any) -> bool:
    if isinstance(obj, nengo.Ensemble):
        kind = obj.neuron_type
        return hasattr(getattr(kind, "base_type", kind), "tau_rc")
    if isinstance(obj.synapse, PerChannel):
        return True
    return isinstance(obj.synapse, nengo.Lowpass | nengo.Alpha) and obj.synapse.tau > 0


def tuned_objects(network: nengo.Network | None) -> set[Any]:
    """
    The ensembles and connections whose time constant is a parameter.

    A default for a whole class passes over objects that have no time constant. Naming
    such an object is an error.
    """
    name, tuned = "trainable_tau", set()
    for obj, scopes in _scopes(network, name):
        if not _inherited(obj, name, scopes):
            continue
        if _has_time_constant(obj):
            tuned.add(obj)
        elif any(_names(scope, obj, name) for scope in scopes):
            raise BuildError(
                f"trainable_tau is set for {obj}, which has no time constant to train. "
                "An ensemble needs a neuron type with tau_rc, such as LIF, and a "
                "connection needs a Lowpass or Alpha synapse with tau > 0."
            )
    return tuned


def tuned_constants(
    network: nengo.Network | None,
) -> dict[object, tuple[tuple[str, ...], bool]]:
    """By object, its ``trainable_constants``, and whether they are its own."""
    name = "trainable_constants"
    return {
        obj: (names, any(_names(scope, obj, name) for scope in scopes))
        for obj, scopes in _scopes(network, name)
        if (names := _inherited(obj, name, scopes))
    }


def _names(network: nengo.Network, obj: Any, name: str) -> bool:
    """Whether the config of ``network`` turns ``name`` on for ``obj`` itself."""
    own = network.config.params.get(obj)
    return own is not None and name in own and bool(getattr(own, name))
