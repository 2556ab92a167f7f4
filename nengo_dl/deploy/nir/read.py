"""Builds a Nengo network from a NIR graph."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import nengo
import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import positive
from nengo_dl._support.extras import require
from nengo_dl._support.messages import warn
from nengo_dl.config import configure_settings
from nengo_dl.deploy.nir import nodes as builders
from nengo_dl.deploy.nir.loops import Edge, reachable, unloop
from nengo_dl.deploy.nir.readers import READERS, as_run

if TYPE_CHECKING:
    from nir import NIRGraph, NIRNode

FORMAT_VERSION = 2


def from_nir(
    graph: "NIRGraph | str | os.PathLike[str]", dt: float | None = None
) -> nengo.Network:
    """
    A Nengo network that runs a NIR graph, and that ``Simulator.fit`` can train further.

    Parameters
    ----------
    graph
        A ``nir.NIRGraph``, or the path of a file that holds one.
    dt
        The length of an Euler step. NIR has none of its own: the default is the one
        that we recorded on export, or else, with a warning, 0.001. Give the simulator
        the same.

    Returns
    -------
    nengo.Network
        With ``dt``, and three dicts by the name of the NIR node: ``inputs`` (nodes to
        feed), ``outputs`` (probes) and ``layers`` (what has each node's output). Values
        are flat, in NIR's order, and a spike has height 1.
    """
    loaded = _load(graph)
    nodes, edges = _flattened(loaded, "")
    if (reader := READERS.get(loaded.metadata.get("target"))) is not None:
        nodes = {name: as_run(node, reader) for name, node in nodes.items()}
    step = _step_of(loaded, nodes, dt)
    try:
        network = _build(loaded, nodes, edges, step, batched=False)
    except ValidationError as error:
        # Writers that trace a model leave their sample's batch axis in its inputs.
        if any(np.size(n.input_type["input"]) < 2 for n in loaded.inputs.values()):
            raise
        try:
            network = _build(loaded, nodes, edges, step, batched=True)
        except ValidationError:
            raise error from error.__cause__
    # Nothing is added to a network that the caller has open until all went well.
    if nengo.Network.context:
        nengo.Network.add(network)
    return network


def _invalid(message: str) -> ValidationError:
    return ValidationError(message, attr="from_nir.graph")


def _load(graph: "NIRGraph | str | os.PathLike[str]") -> "NIRGraph":
    nir = require("nir", "nir")
    if isinstance(graph, (str, os.PathLike)):
        with open(os.path.expanduser(graph), "rb") as file:
            try:
                # Its type check fails on what Norse writes; shapes are checked below.
                graph = nir.read(file, type_check=False)
            except Exception as error:
                raise _invalid(
                    f"{file.name!r} is not a graph that nir {nir.version} can read "
                    f"({error!r}). Write it again with nir.write, or upgrade nir."
                ) from error
    if not isinstance(graph, nir.NIRGraph):
        raise _invalid(f"expected a NIRGraph or a path, got a {type(graph).__name__}.")
    if (version := graph.metadata.get("nengo_dl_format", 0)) > FORMAT_VERSION:
        raise _invalid(f"this graph is of a newer format, {version}. Upgrade nengo-dl.")
    return graph


def _flattened(
    graph: "NIRGraph", prefix: str
) -> tuple[dict[str, "NIRNode"], list[Edge]]:
    """The nodes and edges, with those of inner graphs named ``outer.inner``."""
    nodes: dict[str, NIRNode] = {}
    edges: list[Edge] = []
    for name, node in graph.nodes.items():
        if type(node).__name__ == "NIRGraph":
            inner_nodes, inner_edges = _flattened(node, f"{prefix}{name}.")
            nodes |= inner_nodes
            edges += inner_edges
        else:
            nodes[prefix + name] = node

    def end(name: str, side: str) -> str:
        ports = list(getattr(graph.nodes.get(name), side, ()))
        if len(ports) == 1:
            name = f"{name}.{ports[0]}"
        if prefix + name not in nodes:
            raise _invalid(
                f"an edge ends at {prefix + name!r}, which is neither a node nor an "
                "inner graph with one input and one output."
            )
        return prefix + name

    edges += [(end(a, "outputs"), end(b, "inputs")) for a, b in graph.edges]
    return nodes, sorted(set(edges))


@contextmanager
def _naming(name: str, node: "NIRNode") -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError) as error:
        message = f"{type(node).__name__} node {name!r}: {str(error).rstrip('.')}."
        raise _invalid(message) from error


def _step_of(graph: "NIRGraph", nodes: dict[str, "NIRNode"], dt: float | None) -> float:
    if dt is None and "dt" not in graph.metadata:
        kinds = {type(node).__name__ for node in nodes.values()}
        if kinds & builders.BUILDERS.keys() - builders.STATELESS:
            warn(
                "This NIR graph records no dt, and every spike count depends on it. "
                "Taking 0.001: pass from_nir(..., dt=...) to say what its writer "
                "meant. snnTorch means 1e-4, and sinabs 1."
            )
        return 0.001
    given = graph.metadata["dt"] if dt is None else dt
    positive(given, "from_nir.dt")
    return float(builders.as_typed(given))


def _build(
    graph: "NIRGraph",
    nodes: dict[str, "NIRNode"],
    edges: list[Edge],
    dt: float,
    batched: bool,
) -> nengo.Network:
    """The network. If ``batched``, each input's first axis is the minibatch's."""
    if not graph.inputs or not graph.outputs:
        raise _invalid(
            "expected an Input node and an Output node. Add what is missing."
        )
    roots, stateless, delays = sorted(graph.inputs), set(), set()
    if unreached := sorted(nodes.keys() - reachable(roots, edges)):
        raise _invalid(f"no Input leads to {unreached}. Connect or remove them.")
    for name, node in nodes.items():
        with _naming(name, node):
            if (kind := type(node).__name__) not in builders.BUILDERS:
                raise ValueError(f"expected one of {', '.join(builders.BUILDERS)}")
            if kind in builders.STATELESS:
                stateless.add(name)
            elif kind == "Delay" and builders.delay_steps(node, dt).all():
                delays.add(name)
    flat = unloop(nodes, edges, roots, stateless, delays)

    trainable: list[nengo.Connection] = []
    sites: dict[str, builders.Site] = {}
    layers: dict[str, builders.Outlet] = {}
    shapes: dict[str, builders.Shape] = {}
    # A file for a named reader keeps the names and labels of its ends apart.
    ports = {name: {"name": name} for name in nodes} | graph.metadata.get("ports", {})
    network = nengo.Network(graph.metadata.get("label"), 0, add_to_container=False)
    with network:
        for name in dict.fromkeys([*graph.inputs, *reachable(roots, flat.edges)]):
            node = flat.nodes[name]
            label = (node.metadata | ports.get(name, {})).get("label", name)
            with _naming(name, node):
                if name in graph.inputs:
                    axes = np.ravel(node.input_type["input"]).astype(int)
                    shape = tuple(axes[batched:].tolist())
                    entry = nengo.Node(np.zeros(math.prod(shape)), label=label)
                else:
                    known = (a for a, b in flat.edges if b == name and a in shapes)
                    shape = max((shapes[a] for a in known), key=len)
                    entry = nengo.Node(size_in=math.prod(shape), label=f"{label} in")
                sites[name] = builders.Site(entry, shape, dt, label, trainable, batched)
                build = builders.BUILDERS[type(node).__name__]
                layers[name], shapes[name] = build(node, sites[name])
        for a, b in flat.edges:
            if (size := layers[a].size_out) != sites[b].size:
                raise _invalid(
                    f"{a!r} gives {size} values to {b!r}, which takes {sites[b].size}."
                )
            if (a, b) in flat.late:
                builders.connect_late(flat.nodes[a], sites[a], layers[a], sites[b].x)
            else:
                nengo.Connection(layers[a], sites[b].x, synapse=None)
        network.dt = dt
        network.layers = {name: layers[name] for name in nodes}
        network.inputs = {ports[name]["name"]: sites[name].x for name in graph.inputs}
        network.outputs = {
            ports[name]["name"]: nengo.Probe(layers[name], label=sites[name].label)
            for name in graph.outputs
        }
        configure_settings(trainable=False)
        for conn in trainable:
            network.config[conn].trainable = True
    return network
