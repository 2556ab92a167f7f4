"""A step is a list of stages, each a pure function from named tensors to others."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import singledispatch
from typing import TYPE_CHECKING

from keras import ops
from nengo.exceptions import BuildError

from nengo_dl.engines.graph.backends import Extent, Tensor, Values
from nengo_dl.plan.kinds import Kind
from nengo_dl.plan.plan import Group

if TYPE_CHECKING:
    from nengo_dl.engines.graph.kernels.packing import Packing

#: The number of this step, the seed of its noise, and each row's place in the batch.
STEP, SEED, ROWS = "step", "noise seed", "batch rows"
CONTEXT = (STEP, SEED, ROWS)


@dataclass(frozen=True)
class Mode:
    """
    ``portable`` keeps to the operations that other runtimes can load. If ``ahead``, the
    products with inputs are not in the step: it is fed their results.
    """

    training: bool = False
    portable: bool = False
    ahead: bool = False


@dataclass(frozen=True)
class Stage:
    """
    ``run`` is given at least ``reads``, and returns ``writes``.

    ``place`` is ``"xla"``; ``"library"`` for what the backend's own kernel does faster;
    ``"host"`` for Python, whose results are recorded so that it never runs twice; or
    ``"outside"`` for a user's code that can be neither compiled nor repeated.
    """

    run: Callable[[Values], Values]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    place: str = "xla"


#: From a group's inputs and state by role, and all other values, to outputs by role.
Apply = Callable[[Values, Values, Mode], Values]


@dataclass(frozen=True)
class Traits:
    """
    How a kernel behaves in one mode.

    It leaves the state in ``resting`` as it is. Besides its group's buffers, it
    ``reads`` and ``writes`` the values named here. ``place`` is as for a stage.
    """

    resting: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    place: str = "xla"


@dataclass(frozen=True)
class Kernel:
    """A group's work."""

    apply: Apply
    traits: Callable[[Mode], Traits] = lambda mode: Traits()


@singledispatch
def lower(kind: Kind, group: Group, packing: "Packing") -> Kernel:
    """The kernel for a group. Each kind registers its own."""
    raise BuildError(f"There is no kernel for groups of kind {type(kind).__name__}.")


def live_in(stages: Iterable[Stage]) -> list[str]:
    """The values that stages read before they write them."""
    needed: dict[str, None] = {}
    written: set[str] = set()
    for stage in stages:
        needed.update((key, None) for key in stage.reads if key not in written)
        written.update(stage.writes)
    return list(needed)


def run_stages(stages: Iterable[Stage], values: Values) -> Values:
    """``values``, with all that the stages write."""
    values = dict(values)
    for stage in stages:
        values.update(stage.run(values))
    return values


def pick(values: Mapping[str, Tensor], keys: Iterable[str]) -> Values:
    """The named part of ``values``."""
    return {key: values[key] for key in keys}


def batch_size(values: Values) -> Extent:
    """The number of rows, as an integer where that is known while tracing."""
    return ops.shape(values[ROWS])[0]


def spread(x: Tensor, values: Values) -> Tensor:
    """A flat value that may be shared by the batch, with one row per batch element."""
    return ops.broadcast_to(x, (batch_size(values), x.shape[-1]))


def split(x: Tensor, *shape: int) -> Tensor:
    """A flat value as (batch, *shape)."""
    return ops.reshape(x, (ops.shape(x)[0], *shape))


def flat(x: Tensor) -> Tensor:
    """A value as (batch, size)."""
    return split(x, math.prod(x.shape[1:]))


def time_of(values: Values, dt: float, dtype: str) -> Tensor:
    """The time of this step, in seconds."""
    wide = "float64" if dtype == "float64" else "float32"
    return ops.cast(ops.cast(values[STEP], wide) * dt, dtype)
