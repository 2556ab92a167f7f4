"""Names for a network's parts. Files use them, so they must stay as they are."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import nengo
from nengo.builder import Model, Operator, Signal
from nengo.builder.operator import SimPyFunc

_RESERVED = ("n_steps", "steps_run")


def sanitize_name(name: Any) -> str:
    """
    Make ``str(name)`` fit to name a Keras input or output.

    Spaces and colons become ``_``, and then all but ASCII letters, digits and
    ``_ . - /`` is removed.
    """
    return re.sub(r"[^A-Za-z0-9_./-]", "", re.sub("[ :]", "_", str(name)))


def unused_name(stem: str, taken: Container[str], separator: str = "_") -> str:
    """``stem``, or else the first of ``stem_1``, ``stem_2``, ... that is not taken."""
    numbered = (f"{stem}{separator}{n}" for n in itertools.count(1))
    return next(name for name in itertools.chain([stem], numbered) if name not in taken)


def places(network: nengo.Network, prefix: str = "") -> Iterator[tuple[Any, str]]:
    """Each object, with its place, such as ``"networks[0].ensembles[2]"``."""
    for family in ("ensembles", "connections", "nodes", "probes"):
        for i, obj in enumerate(getattr(network, family)):
            yield obj, f"{prefix}{family}[{i}]"
    for i, subnetwork in enumerate(network.networks):
        yield from places(subnetwork, f"{prefix}networks[{i}].")


def call_places(
    model: Model, places: dict[Any, str], writers: dict[Signal, Operator]
) -> dict[Operator, str]:
    """The place of the node or connection behind each call to a user's code."""
    # A function with no output, or on a connection, can be told only by its identity.
    unclaimed = defaultdict(list)
    for op in model.operators:
        if isinstance(op, SimPyFunc) and (op.output is None or op.t is None):
            unclaimed[id(op.fn)].append(op)
    found = {}
    for obj, place in places.items():
        function = getattr(obj, "output", getattr(obj, "function", None))
        signal = model.sig[obj].get("out") if isinstance(obj, nengo.Node) else None
        if function is not None and signal in writers:
            found[writers[signal]] = place
        elif unclaimed.get(id(function)):
            found[unclaimed[id(function)].pop(0)] = place
    return found


def distinct_names(
    labels: Sequence[str | None],
    defaults: str | Sequence[str] = "node",
    clean: Callable[[str], str] = sanitize_name,
    reserved: Iterable[str] = (),
    fold: Callable[[str], str] = str.lower,
) -> list[str]:
    """
    A name for each label, distinct after ``fold``. Repeats get ``_1``, ``_2``, ...

    No object gets a name that is exactly another's label. ``defaults`` stand in for
    labels that are missing or cleaned away.
    """
    if isinstance(defaults, str):
        defaults = [defaults] * len(labels)
    taken, repeats = {fold(name) for name in reserved}, Counter[str]()
    exact, names = set(labels), []
    for label, default in zip(labels, defaults, strict=True):
        name = stem = clean(label or "") or default
        while fold(name) in taken or (name in exact and name != label):
            repeats[fold(stem)] += 1
            name = f"{stem}_{repeats[fold(stem)]}"
        taken.add(fold(name))
        names.append(name)
    return names


def port_names(objects: Sequence[nengo.Node | nengo.Probe]) -> list[str]:
    """Names for input nodes and probes."""
    kinds = ["node" if isinstance(obj, nengo.Node) else "probe" for obj in objects]
    return distinct_names([obj.label for obj in objects], kinds, reserved=_RESERVED)


def without_addresses(text: str) -> str:
    """A description as it is in every process."""
    return re.sub(" at 0x[0-9a-fA-F]+", "", text)


def _paths(network: nengo.Network, outer: str = "") -> Iterator[tuple[Any, str]]:
    for obj in (*network.ensembles, *network.nodes):
        yield obj, outer + _quoted(obj)
    for obj in (*network.connections, *network.probes):
        yield obj, outer
    for inner in network.networks:
        yield from _paths(inner, f"{outer}{_quoted(inner)}/")


def _quoted(obj: Any) -> str:
    return "?" if obj.label is None else repr(str(obj.label))


def labels(network: nengo.Network, places: dict[Any, str]) -> dict[str, str]:
    """
    By place, what tells each object from others if they are made in another order.

    That is its label after those of its subnetworks, such as ``'memory'/'input'``, with
    ``?`` for none. A connection or probe with no label goes by what it is attached to.
    """
    paths = dict(_paths(network))

    def label(obj: Any) -> str:
        if isinstance(obj, nengo.ensemble.Neurons):
            return f"{label(obj.ensemble)}.neurons"
        if isinstance(obj, nengo.connection.LearningRule):
            return f"({label(obj.connection)}).rule"
        if not isinstance(obj, nengo.Connection | nengo.Probe):
            return paths.get(obj, "?")
        if obj.label is not None:
            return paths.get(obj, "") + _quoted(obj)
        if isinstance(obj, nengo.Probe):
            return f"{label(obj.obj)}.{obj.attr}"
        return f"{label(obj.pre_obj)} -> {label(obj.post_obj)}"

    return {place: label(obj) for obj, place in places.items()}


def _signal_owners(model: Model, places: dict[Any, str]) -> Iterator[tuple[Any, str]]:
    for obj, place in places.items():
        yield getattr(obj, "neurons", obj), place
        rules = getattr(obj, "learning_rule", None) or []
        rules = list(rules.values()) if isinstance(rules, dict) else rules
        for i, rule in enumerate(rules if isinstance(rules, list) else [rules]):
            yield rule, f"{place}.rules[{i}]"
    for obj in model.params:
        # The builder makes a connection of its own into each decoded probe.
        if obj not in places and getattr(obj, "post_obj", None) in places:
            yield obj, places[obj.post_obj]


def signal_names(model: Model, places: dict[Any, str]) -> dict[Signal, str]:
    """Names for the signals that may be state: a place, then Nengo's name for it."""
    names: dict[Signal, str] = {}
    for obj, place in _signal_owners(model, places):
        joins = isinstance(obj, nengo.Connection | nengo.Probe)
        for key, signal in model.sig.get(obj, {}).items():
            borrowed = joins and key in ("in", "out")
            if signal is not None and not borrowed:
                names.setdefault(signal, f"{place}.{key}")
    for op in model.operators:
        if (
            isinstance(getattr(op, "state", None), dict)
            and getattr(op, "output", None) in names
        ):
            for key, signal in op.state.items():
                names.setdefault(signal, f"{names[op.output]}.{key}")
    return names
