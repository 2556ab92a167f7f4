"""Copies a network into Nengo's own classes, leaving behind subclasses and configs."""

from collections.abc import Mapping
from typing import Any

import nengo
from nengo.base import ObjView
from nengo.connection import LearningRule
from nengo.ensemble import Neurons
from nengo.params import iter_params

_MEMBERS = ("ensembles", "nodes", "connections", "probes")


def copy_network(
    network: nengo.Network,
    changes: Mapping[Any, Mapping[str, Any]],
    seeds: Mapping[Any, int],
) -> tuple[nengo.Network, dict[Any, Any]]:
    """
    The copy, and each object's copy. ``changes`` has new keywords by object.

    Objects without a seed were added after the build, and are left out.
    """
    copies: dict[Any, Any] = {}

    def copy(obj: Any) -> Any:
        if isinstance(obj, ObjView):
            return ObjView(copy(obj.obj), obj.slice)
        if isinstance(obj, LearningRule):
            return LearningRule(copy(obj.connection), obj.learning_rule_type)
        if obj not in copies:
            copies[obj] = make(obj)
        return copies[obj]

    def make(obj: Any) -> Any:
        if isinstance(obj, Neurons):
            return copy(obj.ensemble).neurons
        if getattr(obj, "tensor_func", None) is not None:
            return obj.copy(add_to_container=False)
        cls = next(c for c in type(obj).__mro__ if c in network.objects)
        keywords = {name: getattr(obj, name) for name in iter_params(cls)}
        if "function_info" in keywords:
            keywords["function"] = keywords.pop("function_info")
        for name in {"pre", "post", "target"} & set(keywords):
            keywords[name] = copy(keywords[name])
        keywords |= {"seed": seeds[obj], **changes.get(obj, {})}
        if cls is nengo.Node:
            del keywords["seed"]  # Nengo refuses one
            if obj.output is None:
                keywords["size_out"] = None
        return cls(**keywords, add_to_container=False)

    def fill(old: nengo.Network) -> nengo.Network:
        copies[old] = nengo.Network(old.label, seeds[old], add_to_container=False)
        members = [obj for kind in _MEMBERS for obj in getattr(old, kind)]
        contents = [copy(obj) for obj in members if obj in seeds]
        contents += [fill(inner) for inner in old.networks if inner in seeds]
        with copies[old]:
            for obj in contents:
                nengo.Network.add(obj)
        return copies[old]

    result = fill(network)
    for ensemble in network.all_ensembles:
        if ensemble in seeds:
            copy(ensemble.neurons)
    return result, copies
