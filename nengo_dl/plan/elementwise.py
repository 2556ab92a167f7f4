"""What every target needs of an elementwise group: its formulas and its constants."""

from collections.abc import Callable

import numpy as np

from nengo_dl.config import Settings
from nengo_dl.expr import Formula, passes, variable
from nengo_dl.models import Dynamics
from nengo_dl.plan import filters, kinds
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.plan import Group

_MULTIPLY = Dynamics("Multiply", Formula({"y": variable("a") * variable("b")}))


def dynamics_of(group: Group) -> Dynamics | None:
    """The formulas that a group computes, if it treats each element by itself."""
    kind = group.kind
    if isinstance(kind, kinds.Filter):
        return filters.dynamics(kind) if kind.order <= filters.LOW_ORDER else None
    if isinstance(kind, kinds.Multiply):
        return _MULTIPLY
    return kind.dynamics if isinstance(kind, kinds.Elementwise) else None


def in_training(dynamics: Dynamics, settings: Settings) -> Formula:
    """The formula that takes the place of the step in ``fit``."""
    if not (settings.surrogate and dynamics.spiking):
        smooth = dynamics.smooth if settings.lif_smoothing else None
        formula = smooth or dynamics.rate or dynamics.step
        return formula if settings.surrogate else passes.without_slopes(formula)
    return dynamics.step


def constants_of(
    group: Group, value: Callable[[Parameter], np.ndarray] | None = None
) -> dict[str, np.ndarray]:
    """
    Each constant in double precision: 0-d where all agree, and else one per element.

    Trained ones are among them only if there is a ``value`` for each parameter.
    """
    members, first = group.members, group.members[0]
    if first is None:
        return {}
    each = [member.constants for member in members]
    columns = {name: [constants[name] for constants in each] for name in each[0]}
    if value is not None:
        columns |= {name: list(map(value, x)) for name, x in tuned_of(group).items()}
    sizes = [member.size for member in members]
    return {name: _joined(values, sizes) for name, values in columns.items()}


def tuned_of(group: Group) -> dict[str, tuple[Parameter, ...]]:
    """For each trained constant, the parameter of each member."""
    each = [{p.attribute: p for p in getattr(m, "tuned", ())} for m in group.members]
    return {name: tuple(own[name] for own in each) for name in each[0]}


def _joined(values: list[np.ndarray | float], sizes: list[int]) -> np.ndarray:
    if all(isinstance(value, float) for value in values):
        few = compact(np.array(values))
        return np.repeat(few, sizes) if few.ndim else few
    parts = [np.broadcast_to(v, n) for v, n in zip(values, sizes, strict=True)]
    return compact(np.concatenate(parts, dtype=float))


def compact(values: np.ndarray) -> np.ndarray:
    """The values, or just one, 0-d, if they are all the same."""
    first = values.reshape(-1)[:1]
    return first.reshape(()) if values.size and (values == first).all() else values


def streams_of(group: Group) -> np.ndarray:
    """Each element's number for noise."""
    return np.concatenate([m.stream + np.arange(m.size) for m in group.members])
