"""Groups that run Python on the host: at every step, or many steps ahead."""

import numpy as np

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels.packing import Packing
from nengo_dl.engines.graph.kernels.stage import (
    ROWS,
    STEP,
    Kernel,
    Mode,
    Traits,
    batch_size,
    lower,
)
from nengo_dl.plan.kinds import Host, Noise
from nengo_dl.plan.plan import Group


def noise_key(group: Group) -> str:
    """The name of the feed that holds a ``Noise`` group's values."""
    return f"ahead {group.outputs['out0'].name}"


@lower.register
def _noise(kind: Noise, group: Group, packing: Packing) -> Kernel:
    key = noise_key(group)
    return Kernel(
        lambda _, values, mode: {"out0": values[key]}, lambda _: Traits(reads=(key,))
    )


@lower.register
def _host(kind: Host, group: Group, packing: Packing) -> Kernel:
    roles = [f"out{i}" for i in range(len(kind.writes))]

    def call(
        step: np.ndarray, rows: np.ndarray, *inputs: np.ndarray
    ) -> list[np.ndarray]:
        return packing.hosts.call(
            group, int(step), list(inputs), int(rows[0]), len(rows)
        )

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        inputs = [given[f"in{i}"] for i in range(len(kind.reads))]
        shapes = [(batch_size(values), group.outputs[role].size) for role in roles]
        arguments = [values[STEP], values[ROWS], *inputs]
        results = backends.current().call_host(call, arguments, shapes, packing.dtype)
        return dict(zip(roles, results, strict=True))

    return Kernel(apply, lambda _: Traits(place="host"))
