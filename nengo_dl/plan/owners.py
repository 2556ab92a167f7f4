"""The node, ensemble, connection or probe whose code an operator runs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import nengo
from nengo.builder import Model, Operator, Signal

from nengo_dl.config import get_setting
from nengo_dl.plan import names
from nengo_dl.plan.usage import declared_writes


def owners(
    model: Model, operators: Iterable[Operator], places: Mapping[Any, str]
) -> dict[Operator, Any]:
    """The owner of each operator that writes a signal of one, or calls its function."""
    at = {place: obj for obj, place in places.items()}
    writers = {s.base: op for op in operators for s in declared_writes(op)}
    found: dict[Operator, Any] = {}
    named: Mapping[Signal, str] = names.signal_names(model, dict(places))
    for signal, name in named.items():
        while name and name not in at:
            name = name.rpartition(".")[0]
        if name and signal in writers:
            found.setdefault(writers[signal], at[name])
    called = names.call_places(model, dict(places), writers)
    return found | {op: at[place] for op, place in called.items()}


def _choices(
    network: nengo.Network, outer: tuple[Any, ...]
) -> Iterator[tuple[Any, bool]]:
    scopes = (network, *outer)
    for obj in (
        *network.ensembles,
        *network.nodes,
        *network.connections,
        *network.probes,
    ):
        given = (get_setting(scope, "trace", obj=obj) for scope in scopes)
        yield obj, next((value for value in given if value is not None), True)
    for inner in network.networks:
        yield from _choices(inner, scopes)


def untraced(
    model: Model, operators: Iterable[Operator], places: Mapping[Any, str]
) -> tuple[Operator, ...]:
    """The operators under ``trace=False``. One with no owner follows the network."""
    network = model.toplevel
    every = () if network is None else (network, *network.all_networks)
    if all(get_setting(inner, "trace", "unset") == "unset" for inner in every):
        return ()
    choices = dict(_choices(network, ())) | {
        None: get_setting(network, "trace") is not False
    }
    found = owners(model, operators, places)
    return tuple(op for op in operators if not choices[found.get(op)])
