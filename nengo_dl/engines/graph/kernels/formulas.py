"""The groups that are a formula: neurons, synapses and users' code."""

import numpy as np
from keras import ops

from nengo_dl import expr
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels import noise
from nengo_dl.engines.graph.kernels.packing import Packing, Recipe
from nengo_dl.engines.graph.kernels.stage import (
    Kernel,
    Mode,
    Traits,
    batch_size,
    flat,
    lower,
)
from nengo_dl.expr import Formula, passes, series
from nengo_dl.expr.keras import render
from nengo_dl.expr.numpy import evaluate
from nengo_dl.models import spikes
from nengo_dl.models.noise import UNIFORM
from nengo_dl.plan import elementwise
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.kinds import Elementwise, Kind, Multiply, Neurons
from nengo_dl.plan.plan import Group

# The numbers that a CPU takes at once.
_VECTOR = 8


@lower.register(Elementwise)
@lower.register(Multiply)
def formula_kernel(kind: Kind, group: Group, packing: Packing) -> Kernel:
    """The kernel of any group that ``dynamics_of`` knows."""
    dynamics, settings = elementwise.dynamics_of(group), packing.settings
    assert dynamics is not None
    wide = "float64" if packing.dtype == "float64" else "float32"  # rates overflow 16
    fixed = elementwise.constants_of(group)
    fixed["lif_smoothing"] = np.array(settings.lif_smoothing or np.nan)

    # What the two modes compute ahead is mostly the same, and is packed once.
    packed: dict[expr.Expr, str] = {}
    formulas, keys = {}, {}
    for training in (False, True):
        plain = passes.without_slopes(dynamics.step)
        formula = elementwise.in_training(dynamics, settings) if training else plain
        formula = series.shortened(formula, fixed, wide, branching=False)
        ahead, formulas[training] = passes.split_constants(formula)
        for x in ahead.values():
            if x not in packed:
                packed[x] = packing.add(_recipe(x, fixed, group, packing, wide))
        keys[training] = {name: packed[x] for name, x in ahead.items()}
    if dynamics.random:
        streams = packing.constant(elementwise.streams_of(group).astype("int32"))
    surrogate = settings.surrogate if callable(settings.surrogate) else None
    size = int(next(iter(group.outputs.values())).size)
    grid = _grid(group) or (size,)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        formula = formulas[mode.training]
        leaves = {name: ops.cast(x, wide) for name, x in given.items()}
        leaves |= {name: values[key] for name, key in keys[mode.training].items()}
        if UNIFORM in formula.variables:
            leaves[UNIFORM] = noise.uniform(values, values[streams], wide)
        shape = (size,) if mode.portable else grid
        leaves = {name: _shaped(x, shape) for name, x in leaves.items()}
        results = render(formula, leaves, wide, mode.portable, surrogate)
        return {
            name: _whole(ops.cast(x, packing.dtype), shape, values)
            for name, x in results.items()
        }

    def traits(mode: Mode) -> Traits:
        return Traits(
            tuple(n for n in group.outputs if n not in formulas[mode.training])
        )

    return Kernel(apply, traits)


def _grid(group: Group) -> tuple[int, int] | None:
    """
    The ensembles and their size, if they have one size.

    XLA fuses the encoders into the neurons. Along one flat axis, it would find each
    neuron's ensemble by a division, and then take one neuron at a time.
    """
    if not isinstance(group.kind, Neurons) or len(group.members) == 1:
        return None
    size, *others = {int(member.size) for member in group.members}
    return None if others or size < _VECTOR else (len(group.members), size)


def _shaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    if len(shape) == 1 or not len(x.shape):
        return x
    return ops.reshape(x, (*ops.shape(x)[:-1], *shape))


def _whole(x: Tensor, shape: tuple[int, ...], values: Values) -> Tensor:
    """A result that no variable reaches has no batch axis yet."""
    if len(x.shape) <= len(shape):
        x = ops.broadcast_to(x, (batch_size(values), *shape))
    return x if len(shape) == 1 else flat(x)


def _recipe(
    x: expr.Expr,
    fixed: dict[str, np.ndarray],
    group: Group,
    packing: Packing,
    dtype: str,
) -> Recipe:
    """How to make an expression of constants: by NumPy, unless one can be trained."""
    formula = Formula({"": x})
    tuned = elementwise.tuned_of(group)
    if tuned.keys().isdisjoint(formula.constants):
        with np.errstate(over="ignore"):
            value = elementwise.compact(evaluate(formula, fixed)[""]).astype(dtype)
        key = packing.table(value)
        return Recipe(lambda sources: sources[key], frozenset())

    tables = {
        n: packing.table(fixed[n].astype(dtype))
        for n in formula.constants
        if n in fixed
    }

    def entries(parameters: tuple[Parameter, ...]) -> Recipe:
        places = [
            packing.position(p) + np.arange(member.size) % p.built.size
            for p, member in zip(parameters, group.members, strict=True)
        ]
        return packing.entries(np.concatenate(places))

    parts = {n: entries(tuned[n]) for n in formula.constants if n in tuned}

    def make(sources: Values) -> Tensor:
        given = {name: sources[key] for name, key in tables.items()}
        given |= {n: ops.cast(part.make(sources), dtype) for n, part in parts.items()}
        return render(formula, given, dtype, portable=True)[""]

    return Recipe(make, frozenset().union(*(part.banks for part in parts.values())))


class SpikeTools:
    """What a registered kernel gets as ``spikes``: ``models.spikes``, for tensors."""

    def __init__(self, surrogate: object) -> None:
        self._surrogate = surrogate

    def threshold(
        self, v: Tensor, count: Tensor, after: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The spikes of a voltage ``v`` that fires at 1, and the voltage ``after``."""
        if not self._surrogate:
            return count, after
        given = {"v": v, "count": count, "after": after}
        pair = spikes.threshold(*map(expr.variable, given))
        formula = Formula(dict(zip(("count", "after"), pair, strict=True)))
        own = self._surrogate if callable(self._surrogate) else None
        results = render(formula, given, ops.dtype(v), surrogate=own)
        return results["count"], results["after"]


def add_to(given: Values, name: str, change: Tensor) -> Values:
    """The state ``name`` after a change, by Kahan's sum if it has a residual."""
    names = {"state": name, "state" + passes.RESIDUAL: name + passes.RESIDUAL}
    leaves = {role: given[key] for role, key in names.items() if key in given}
    formula = passes.COMPENSATED_SUM if len(leaves) > 1 else passes.SUM
    results = render(formula, leaves | {"change": change}, ops.dtype(change))
    return {names[role]: x for role, x in results.items()}
