"""Builds a Nengo network from a NIR graph."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import nengo
import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.checks import positive
from nengo_dl._support.extras import require
from nengo_dl.config import configure_settings
from nengo_dl.deploy.nir import nodes as builders
from nengo_dl.deploy.nir.write import FORMAT_VERSION

Edge = tuple[str, str]


def from_nir(graph: Any, dt: float | None = None) -> nengo.Network:
    """
    A Nengo network that runs a NIR graph, and that ``Simulator.fit`` can train further.

    Parameters
    ----------
    graph
        A ``nir.NIRGraph``, or the path of a file that holds one.
    dt
        The length of an Euler step. NIR has none of its own: the default is the one
        that we recorded on export, or else 0.001. Give the simulator the same.

    Returns
    -------
    nengo.Network
        With ``dt``, and three dicts by the name of the NIR node: ``inputs`` (nodes to
        feed), ``outputs`` (probes) and ``layers`` (what has each node's output). Values
        are flat, in NIR's order, and a spike has height 1.
    """
    graph = _load(graph)
    dt = positive(graph.metadata.get("dt", 0.001) if dt is None else dt, "from_nir.dt")
    nodes, edges = _flattened(graph, "")
    # Nothing is added to a network that the caller has open until all went well.
    network = nengo.Network(graph.metadata.get("label"), 0, add_to_container=False)
    network.dt = dt
    with network:
        _build(network, graph, nodes, edges)
    if nengo.Network.context:
        nengo.Network.add(network)
    return network


def _invalid(message: str) -> ValidationError:
    return ValidationError(message, attr="from_nir.graph")


def _load(graph: Any) -> Any:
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


def _flattened(graph: Any, prefix: str) -> tuple[dict[str, Any], list[Edge]]:
    """The nodes and edges, with those of inner graphs named ``outer.inner``."""
    nodes: dict[str, Any] = {}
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
    return nodes, edges


@contextmanager
def _naming(name: str, node: Any) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError) as error:
        message = f"{type(node).__name__} node {name!r}: {str(error).rstrip('.')}."
        raise _invalid(message) from error


def _closing_edges(roots: list[str], edges: list[Edge]) -> set[Edge]:
    """The edges that a depth-first walk from ``roots`` finds to close a loop."""
    closing, seen = set(), set()
    path: dict[Any, Iterator[str]] = {None: iter(roots)}
    while path:
        here = next(reversed(path))
        there = next(path[here], None)
        if there is None:
            path.popitem()
        elif there in path:
            closing.add((here, there))
        elif there not in seen:
            seen.add(there)
            path[there] = iter([b for a, b in edges if a == there])
    return closing


def _build(network: Any, graph: Any, nodes: dict[str, Any], edges: list[Edge]) -> None:
    trainable: list[nengo.Connection] = []
    entries: dict[str, Any] = {}
    shapes: dict[str, builders.Shape] = {}
    delays = set()
    network.layers = {}
    queue = list(graph.inputs)
    for name in queue:
        node, label = nodes[name], nodes[name].metadata.get("label", name)
        with _naming(name, node):
            if (kind := type(node).__name__) not in builders.BUILDERS:
                raise ValueError(f"expected one of {', '.join(builders.BUILDERS)}")
            if name in graph.inputs:
                shape = tuple(np.ravel(node.input_type["input"]).astype(int).tolist())
                entries[name] = nengo.Node(np.zeros(math.prod(shape)), label=label)
            else:
                shape = next(shapes[a] for a, b in edges if b == name and a in shapes)
                entries[name] = nengo.Node(
                    size_in=math.prod(shape), label=f"{label} in"
                )
            site = builders.Site(entries[name], shape, network.dt, label, trainable)
            network.layers[name], shapes[name] = builders.BUILDERS[kind](node, site)
            if kind == "Delay" and builders.delay_steps(node, network.dt).all():
                delays.add(name)
        queue += dict.fromkeys(b for a, b in edges if a == name and b not in queue)
    if not graph.inputs or not graph.outputs:
        raise _invalid(
            "expected an Input node and an Output node. Add what is missing."
        )
    if unreached := [name for name in nodes if name not in queue]:
        raise _invalid(f"no Input leads to {unreached}. Connect or remove them.")

    # A loop needs a step of delay: one without a Delay node gets it on its last edge.
    closing = _closing_edges(queue, [edge for edge in edges if edge[0] not in delays])
    for a, b in edges:
        if (size := network.layers[a].size_out) != entries[b].size_in:
            raise _invalid(
                f"{a!r} gives {size} values to {b!r}, which takes {entries[b].size_in}."
            )
        synapse = 0 if (a, b) in closing else None
        nengo.Connection(network.layers[a], entries[b], synapse=synapse)
    network.inputs = {name: entries[name] for name in graph.inputs}
    network.outputs = {
        name: nengo.Probe(network.layers[name], label=node.metadata.get("label", name))
        for name, node in graph.outputs.items()
    }
    configure_settings(trainable=False)
    for conn in trainable:
        network.config[conn].trainable = True
