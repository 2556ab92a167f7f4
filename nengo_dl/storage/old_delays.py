"""Version 1 kept a discrete filter that only delays as any other filter's state."""

from collections.abc import Callable, Container, Iterator

import numpy as np

from nengo_dl.plan import filters, kinds
from nengo_dl.plan.plan import Plan


def histories(
    plan: Plan, names: Container[str], read: Callable[[str], np.ndarray], step: int
) -> Iterator[tuple[str, np.ndarray, list[str]]]:
    """
    Each such delay's state: its name, its rows, and the saved ``names`` it replaces.

    What is in flight is what the filter would still give if its input stopped.
    """
    named = {(span.buffer, span.start): n for n, span in plan.named_state.items()}
    for group in (*plan.groups, *plan.updates):
        if not isinstance(kind := group.kind, kinds.Delay):
            continue
        for i, op in enumerate(group.members):
            name = named[group.outputs["history"], i * kind.length * kind.size]
            stem = name.removesuffix("history")
            if f"{stem}x0" not in names or not hasattr(op.process, "den"):
                continue
            system = filters.system_of(op.process, plan.circuit.dt)
            old = [stem + part for part in filters.state_names(len(system.A))]
            if any(part not in names for part in old):
                continue
            parts = np.broadcast_arrays(*(np.atleast_2d(read(part)) for part in old))
            x = np.stack(parts, axis=-1)
            ring = np.zeros((len(x), kind.length, x.shape[1]))
            for ahead in range(2, kind.length + 1):
                ring[:, (step + ahead) % kind.length], x = x @ system.C, x @ system.A.T
            yield name, ring.reshape(len(ring), -1), old
