"""Choosing which units run, and which of them run together."""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from nengo_dl.plan import kinds
from nengo_dl.plan.affine import SOURCE, Affine
from nengo_dl.plan.flow import Flow, Unit


def schedule(flow: Flow) -> list[list[Unit]]:
    """The units that matter, in batches of one kind, in an order that works."""
    units = flow.units
    readers = [list(unit.inputs.values()) for unit in units]
    *sources, probed = _sources(flow, [*readers, [value for value, _ in flow.readouts]])
    needed = _reachable(
        [*probed, *(i for i, u in enumerate(units) if u.essential)], sources
    )

    waits = {
        i: {j for j in sources[i] if not units[j].update}
        for i in sorted(needed)
        if not units[i].update
    }
    hosts = [i for i in waits if isinstance(units[i].kind, kinds.Host)]
    for earlier, later in zip(hosts, hosts[1:], strict=False):
        waits[later].add(earlier)

    updates = defaultdict(list)
    for i in sorted(needed.difference(waits)):
        updates[units[i].kind].append(units[i])
    return [*_batches(units, waits), *updates.values()]


def _sources(flow: Flow, readers: Sequence[Sequence[Affine]]) -> list[list[int]]:
    """For each list of vectors, the units that they read."""
    owner = np.full(flow.n_elements, -1, np.int32)
    for i, unit in enumerate(flow.units):
        for port in unit.outputs.values():
            owner[port.start : port.start + port.size] = i
    found = []
    for values in readers:
        owners = set()
        for value in values:
            read = owner[value.terms[:, SOURCE]]
            if len(read) > 64:
                read = read[np.flatnonzero(np.diff(read, prepend=-1))]
            owners.update(read.tolist())
        found.append(sorted(owners - {-1}))
    return found


def _reachable(roots: list[int], sources: list[list[int]]) -> set[int]:
    seen, pending = set(roots), list(roots)
    while pending:
        fresh = set(sources[pending.pop()]) - seen
        seen |= fresh
        pending.extend(fresh)
    return seen


def _patience(kind: kinds.Kind) -> int:
    """How long a kind waits for others to become ready: costly groups should be few."""
    if isinstance(kind, kinds.Host):
        return 4
    if isinstance(kind, kinds.Neurons | kinds.Mergeable):
        return 3
    if isinstance(kind, kinds.Matmul):
        return 2 if kind.role == "encode" else 1
    return 0


def _batches(units: list[Unit], waits: dict[int, set[int]]) -> Iterator[list[Unit]]:
    followers = defaultdict(list)
    for i, earlier in waits.items():
        for j in earlier:
            followers[j].append(i)
    n_waits = {i: len(earlier) for i, earlier in waits.items()}
    ready: dict[kinds.Kind, list[int]] = {}
    queue: list[tuple[int, int]] = []

    def release(i: int) -> None:
        kind = units[i].kind
        if kind not in ready:
            heapq.heappush(queue, (_patience(kind), i))
        ready.setdefault(kind, []).append(i)

    for i in waits:
        if n_waits[i] == 0:
            release(i)
    while queue:
        batch = ready.pop(units[heapq.heappop(queue)[1]].kind)
        yield [units[i] for i in sorted(batch)]
        for follower in (j for i in batch for j in followers[i]):
            n_waits[follower] -= 1
            if n_waits[follower] == 0:
                release(follower)
