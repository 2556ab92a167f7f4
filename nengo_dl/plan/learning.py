"""
Reading Nengo's learning rules.

Each one's change is ``outer(left, right) + decay[:, None] * W``. Keeping those vectors
for the next step, in place of the matrix, leaves one pass over the weights per step.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder import learning_rules as rules
from nengo.builder.operator import Copy
from nengo.exceptions import BuildError

from nengo_dl.expr.passes import COMPENSATED_SUM, RESIDUAL, SUM
from nengo_dl.models import Dynamics, registry
from nengo_dl.plan import kinds, precision
from nengo_dl.plan.affine import Affine
from nengo_dl.plan.flow import Flow, Port, Unit

#: For each outer product of a rule's change, whether the weights' decay goes with it.
Decays = tuple[bool, ...]


@dataclass(frozen=True)
class Change:
    """The three vectors of a rule's change to its weights."""

    left: Affine
    right: Affine
    decay: Affine | None = None


def _scaled(flow: Flow, factor: Any, value: Affine) -> Affine:
    return flow.multiply(flow.constant(factor, value.size), value)


def _residual(flow: Flow, matrix: Signal, output: str) -> dict[str, Port]:
    """Nothing bounds how small a rule's changes are, so all count as slow."""
    if not precision.is_slow(flow, 0):
        return {}
    return {output + RESIDUAL: precision.residual(flow, matrix)}


def _pes(flow: Flow, op: Any) -> Change:
    rate = -op.learning_rate * flow.circuit.dt / op.pre_filtered.shape[0]
    return Change(_scaled(flow, rate, flow.read(op.error)), flow.read(op.pre_filtered))


def _bcm(flow: Flow, op: Any) -> Change:
    post = flow.read(op.post_filtered)
    excess = Affine.sum(post.size, [post, _scaled(flow, -1, flow.read(op.theta))])
    rate = _scaled(flow, op.learning_rate * flow.circuit.dt, post)
    return Change(flow.multiply(rate, excess), flow.read(op.pre_filtered))


def _oja(flow: Flow, op: Any) -> Change:
    post = flow.read(op.post_filtered)
    left = _scaled(flow, op.learning_rate * flow.circuit.dt, post)
    decay = flow.multiply(left, _scaled(flow, -op.beta, post))
    return Change(left, flow.read(op.pre_filtered), decay)


def _voja(flow: Flow, op: Any) -> Change:
    post = flow.read(op.post_filtered)
    gate = flow.take(flow.read(op.learning_signal), np.zeros(post.size, int))
    rate = flow.multiply(_scaled(flow, op.learning_rate * flow.circuit.dt, gate), post)
    pre = flow.read(op.pre_decoded)
    drawn = flow.circuit.scales.get(op)
    scale = flow.constant(op.scale, post.size) if drawn is None else flow.values(drawn)
    return Change(flow.multiply(scale, rate), pre, _scaled(flow, -1, rate))


def _rls(flow: Flow, op: Any) -> Change:
    x, matrix = flow.read(op.pre_filtered), op.inv_gamma
    gain, inverse = flow.port(x.size), flow.state(matrix)
    if matrix in flow.kept:  # It was read earlier in the step, so a copy has its name.
        inverse = replace(inverse, name=f"{inverse.name}.current")
    unit = Unit(kinds.LeastSquares(x.size), {"x": x})
    flow.add(unit, gain=gain, inverse=inverse, **_residual(flow, matrix, "inverse"))
    flow.write(matrix, inverse.value)
    return Change(_scaled(flow, -1, flow.read(op.error)), gain.value)


RULES: dict[type, Callable[[Flow, Any], Change]] = {
    rules.SimPES: _pes,
    rules.SimBCM: _bcm,
    rules.SimOja: _oja,
    rules.SimVoja: _voja,
    rules.SimRLS: _rls,
}


_DECAYING = (rules.SimOja, rules.SimVoja)


def rule_of(flow: Flow, op: Any) -> type | None:
    """The class in ``RULES`` that says all that an operator does, if any."""
    rule = (
        None if registry.kernel_for(type(op)) else registry.dynamics_of(type(op), RULES)
    )
    if rule is None or "make_step" in vars(op):
        return None
    constants = (getattr(op, name, 0) for name in ("learning_rate", "beta"))
    vectors = [s for s in op.reads if not (rule in _DECAYING and s is op.weights)]
    plain = (
        not any(map(np.ndim, constants))
        and all(signal.ndim == 1 for signal in vectors)
        and all(signal.dtype.kind == "f" for signal in op.all_signals)
        and (rule not in _DECAYING or op.weights.shape == op.delta.shape)
        and (rule is not rules.SimVoja or op.learning_signal.size == 1)
        and (rule is not rules.SimRLS or flow.usage.only_writer(op, op.inv_gamma))
    )
    return rule if plain else None


def _fitted(flow: Flow, change: Change, op: Any) -> Change:
    """The change with a vector of one value repeated, as NumPy broadcasts it."""
    sizes, shape = (change.left.size, change.right.size), (1, 1, *op.delta.shape)[-2:]
    if op.delta.ndim > 2 or any(
        n not in (1, m) for n, m in zip(sizes, shape, strict=True)
    ):
        raise BuildError(
            f"{op} changes {sizes[0]} by {sizes[1]} weights, but its connection has "
            f"the shape {op.delta.shape}. Nengo gives such a rule all neurons of an "
            "ensemble: connect them unsliced, through a full matrix."
        )

    def fit(value: Affine, size: int) -> Affine:
        return value if value.size == size else flow.take(value, np.zeros(size, int))

    decay = change.decay and fit(change.decay, shape[0])
    return Change(fit(change.left, shape[0]), fit(change.right, shape[1]), decay)


def factors_of(name: str, state: Iterable[str]) -> list[str]:
    """Of these names of state, those of the vectors behind the change ``name``."""
    return [other for other in state if other.rpartition(".")[0] == name]


def pending(
    name: str, state: Mapping[str, np.ndarray], weights: np.ndarray
) -> np.ndarray:
    """The change ``name`` that ``(batch, size)`` weights are yet to get."""
    total = state.get(name, np.zeros_like(weights))
    for factor in factors_of(name, state):
        x = state[factor][:, :, None]
        if factor.startswith(f"{name}.left"):
            right = state[f"{name}.right{factor.removeprefix(f'{name}.left')}"]
            total = total + (x * right[:, None]).reshape(weights.shape)
        elif factor.startswith(f"{name}.decay"):
            total = total + (x * weights.reshape(*x.shape[:2], -1)).reshape(
                weights.shape
            )
    return total


class Learning:
    """Reads the rules of one circuit, and the copies that apply their changes."""

    def __init__(
        self,
        flow: Flow,
        overwritten: set[Signal],
        outer_form: Callable[[Operator, Signal, Signal], Decays | None],
    ) -> None:
        """
        ``overwritten`` are the signals that code may change without saying so.

        ``outer_form(op, delta, weights)`` is None for all but users' compiled rules.
        """
        self.flow, self._outer_form = flow, outer_form
        #: The copies that need no reading, because a unit made here does their work.
        self.applied: set[Operator] = set()
        self._holds: dict[Operator, list[dict[str, Unit]]] = {}
        for weights, copies in flow.usage.writers.items():
            if weights.ndim != 2 or weights in overwritten:
                continue
            if not all(found := [self._rule_behind(c, weights) for c in copies]):
                continue
            terms = list(map(self._decays, found, copies))
            if all(terms) and sum(map(sum, terms)) <= 1:
                self._add_plastic(weights, dict(zip(found, terms, strict=True)))
            else:
                self._add_sum(weights, copies)
            self.applied.update(copies)

    def _rule_behind(self, copy: Any, weights: Signal) -> Operator | None:
        """For ``weights += delta``, the one operator that updates ``delta``."""
        if not (
            type(copy) is Copy
            and copy.inc
            and copy.dst is weights
            and copy.src_slice is copy.dst_slice is None
            and copy.src.shape == weights.shape
        ):
            return None
        op, *others = self.flow.usage.writers.get(copy.src) or [None]
        return op if op and not others and copy.src in op.updates else None

    def _decays(self, op: Any, copy: Any) -> Decays:
        """Empty, unless the rule's change is never needed as a matrix."""
        delta, weights = copy.src, copy.dst
        if not self.flow.usage.only_reader(copy, delta) or delta.initial_value.any():
            return ()
        if (traced := self._outer_form(op, delta, weights)) is not None:
            return traced
        rule = rule_of(self.flow, op)
        if rule is None or (rule in _DECAYING and op.weights is not weights):
            return ()
        return (rule in _DECAYING,)

    def _add_sum(self, weights: Signal, copies: list[Any]) -> None:
        """Weights whose changes come as whole matrices."""
        flow, size = self.flow, weights.size
        change = Affine.sum(size, [flow.read(copy.src) for copy in copies])
        rest = _residual(flow, weights, "state")
        kind = kinds.Elementwise(Dynamics("Learning", COMPENSATED_SUM if rest else SUM))
        port = flow.kept[weights] = flow.state(weights)
        unit = Unit(kind, {"change": change}, kinds.Population(size), essential=True)
        flow.add(unit, state=port, **rest)
        flow.write(weights, port.value)

    def is_plastic(self, op: Operator) -> bool:
        """Whether a rule is to give its changes to ``keep``."""
        return op in self._holds

    def _add_plastic(self, weights: Signal, ops: dict[Any, Decays]) -> None:
        flow, (rows, columns) = self.flow, weights.shape
        inputs, decays = {}, list[bool]()
        for op, terms in ops.items():
            (delta,) = (
                c.src for c in flow.usage.writers[weights] if c.src in op.updates
            )
            for i, decay in enumerate(terms):
                sizes = {"left": rows, "right": columns} | (
                    {"decay": rows} if decay else {}
                )
                holds = {
                    name: flow.hold(flow.state(delta, f"{name}{i or ''}", size))
                    for name, size in sizes.items()
                }
                self._holds.setdefault(op, []).append(holds)
                for name, unit in holds.items():
                    inputs[f"{name}{len(decays)}"] = unit.outputs["y"].value
                decays.append(decay)
            if rule_of(flow, op) is None:
                name = str(holds["left"].outputs["y"].name)
                flow.factored[name.rpartition(".")[0]] = weights
        port = flow.kept[weights] = flow.state(weights)
        unit = Unit(kinds.Plastic(rows, columns, tuple(decays)), inputs, essential=True)
        flow.add(unit, weights=port, **_residual(flow, weights, "weights"))
        flow.write(weights, port.value)

    def keep(self, op: Operator, changes: list[Change]) -> None:
        """Give a ``Plastic`` unit the changes that it is to make in the next step."""
        for holds, change in zip(self._holds[op], changes, strict=True):
            for name, unit in holds.items():
                unit.inputs["x"] = getattr(change, name)

    def read(self, op: Any, rule: type) -> None:
        """Read one rule's operator."""
        flow = self.flow
        change = _fitted(flow, RULES[rule](flow, op), op)
        if op in self._holds:
            self.keep(op, [change])
            return
        # Something looks at the change itself, so it is needed as a matrix.
        i, j = np.indices((change.left.size, change.right.size)).reshape(2, -1)
        parts = [flow.multiply(flow.take(change.left, i), flow.take(change.right, j))]
        if change.decay is not None:
            parts.append(
                flow.multiply(flow.take(change.decay, i), flow.read(op.weights))
            )
        flow.write(op.delta, Affine.sum(len(i), parts))
