"""
Gives each loop of a NIR graph the step of delay that a simulation needs.

What comes round a loop is the last step's activity. So the delay goes directly after a
node that has state, and the maps between that node and the loop's head act on the
delayed value: a bias among them is there from the first step.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nengo_dl.plan.names import unused_name

if TYPE_CHECKING:
    from nir import NIRNode

Edge = tuple[str, str]


@dataclass(frozen=True)
class Unlooped:
    """A graph in which the ``late`` edges carry the last step's value."""

    nodes: dict[str, "NIRNode"]
    edges: list[Edge]
    late: set[Edge]


def reachable(roots: Iterable[str], edges: Collection[Edge]) -> list[str]:
    """The ``roots`` and all that they lead to, nearest first."""
    found = list(roots)
    for name in found:
        found += [b for a, b in edges if a == name and b not in found]
    return found


def _closing_edges(roots: list[str], edges: list[Edge]) -> list[Edge]:
    """The edges that a depth-first walk from ``roots`` finds to close a loop."""
    closing, seen = [], set()
    path: dict[str, Iterator[str]] = {"": iter(roots)}
    while path:
        here = next(reversed(path))
        there = next(path[here], None)
        if there is None:
            path.popitem()
        elif there in path:
            closing.append((here, there))
        elif there not in seen:
            seen.add(there)
            path[there] = iter([b for a, b in edges if a == there])
    return closing


def unloop(
    nodes: Mapping[str, "NIRNode"],
    edges: list[Edge],
    roots: list[str],
    stateless: Collection[str],
    delays: Collection[str],
) -> Unlooped:
    """Delay every loop that passes through none of the ``delays``."""
    instant = [edge for edge in edges if edge[0] not in delays]
    closing = _closing_edges(reachable(roots, edges), instant)
    graph = Unlooped(dict(nodes), [e for e in edges if e not in closing], set())
    forward = list(graph.edges)
    twins: dict[tuple[str, str], str] = {}

    def feed_late(source: str, target: str, head: str) -> None:
        # With nothing but maps in it, a loop is delayed as it leaves its head.
        if source not in stateless or source == head or source in heads:
            graph.edges.append((source, target))
            graph.late.add((source, target))
            return
        if (source, head) not in twins:
            twin = twins[source, head] = unused_name(source, graph.nodes)
            graph.nodes[twin] = nodes[source]
            on_loop = reachable([head], [e for e in forward if e in instant])
            for before in (a for a, b in forward if b == source):
                if before in on_loop:
                    feed_late(before, twin, head)
                else:
                    graph.edges.append((before, twin))
        graph.edges.append((twins[source, head], target))

    heads = {head for _, head in closing}
    for tail, head in closing:
        feed_late(tail, head, head)
    return _without_spares(graph, {name: twin for (name, _), twin in twins.items()})


def _without_spares(graph: Unlooped, twins: dict[str, str]) -> Unlooped:
    """A map that only its loop read is replaced by its twin, which takes its name."""
    nodes, edges, names = graph.nodes, graph.edges, dict[str, str]()
    while spare := twins.keys() & nodes.keys() - {a for a, _ in edges}:
        nodes = {name: node for name, node in nodes.items() if name not in spare}
        edges = [edge for edge in edges if edge[1] not in spare]
        names |= {twins[name]: name for name in spare}

    def renamed(some: Iterable[Edge]) -> list[Edge]:
        return [(names.get(a, a), names.get(b, b)) for a, b in some]

    nodes = {names.get(name, name): node for name, node in nodes.items()}
    return Unlooped(nodes, sorted(renamed(edges)), set(renamed(graph.late)))
