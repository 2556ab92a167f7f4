"""
Reading Nengo's learning rules.

Each one's change is ``outer(left, right) + decay[:, None] * W``. Keeping those vectors
for the next step, in place of the matrix, leaves one pass over the weights per step.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder import learning_rules as rules
from nengo.builder.operator import Copy

from nengo_dl.models import registry
from nengo_dl.plan import kinds
from nengo_dl.plan.affine import Affine
from nengo_dl.plan.flow import Flow, Unit


@dataclass(frozen=True)
class Change:
    """The three vectors of a rule's change to its weights."""

    left: Affine
    right: Affine
    decay: Affine | None = None


def _scaled(flow: Flow, factor: Any, value: Affine) -> Affine:
    return flow.multiply(flow.constant(factor, value.size), value)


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
    return Change(_scaled(flow, op.scale, rate), pre, _scaled(flow, -1, rate))


def _rls(flow: Flow, op: Any) -> Change:
    x, matrix = flow.read(op.pre_filtered), op.inv_gamma
    gain, inverse = flow.port(x.size), flow.state(matrix)
    if matrix in flow.kept:  # It was read earlier in the step, so a copy has its name.
        inverse = replace(inverse, name=f"{inverse.name}.current")
    flow.add(Unit(kinds.LeastSquares(x.size), {"x": x}), gain=gain, inverse=inverse)
    flow.write(matrix, inverse.value)
    return Change(_scaled(flow, -1, flow.read(op.error)), gain.value)


RULES: dict[type, Callable[[Flow, Any], Change]] = {
    rules.SimPES: _pes,
    rules.SimBCM: _bcm,
    rules.SimOja: _oja,
    rules.SimVoja: _voja,
    rules.SimRLS: _rls,
}


def _rule_of(op: Operator) -> type | None:
    return (
        None if registry.kernel_for(type(op)) else registry.dynamics_of(type(op), RULES)
    )


class Learning:
    """Reads the rules of one circuit, and the copies that apply their changes."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        #: The copies that need no reading, because a ``Plastic`` unit does their work.
        self.applied: set[Operator] = set()
        self._holds: dict[Operator, dict[str, Unit]] = {}
        operators = flow.circuit.operators
        by_delta = {
            op.updates[0]: op for op in operators if op.updates and _rule_of(op)
        }
        if not by_delta:
            return
        writers, readers = defaultdict(list), defaultdict(list)
        for op in operators:
            for signal in (*op.sets, *op.incs, *op.updates):
                writers[signal.base].append(op)
            for signal in op.reads:
                readers[signal.base].append(op)
        for weights, copies in writers.items():
            if all(_adds_whole(op, weights, by_delta) for op in copies):
                found = [by_delta[op.src] for op in copies]
                unseen = all(len(readers[op.delta]) == 1 for op in found)
                if unseen and sum(hasattr(op, "weights") for op in found) <= 1:
                    self._add_plastic(weights, found)
                    self.applied.update(copies)

    def _add_plastic(self, weights: Signal, ops: list[Any]) -> None:
        flow, (rows, columns) = self.flow, weights.shape
        decays = tuple(hasattr(op, "weights") for op in ops)
        inputs = {}
        for i, op in enumerate(ops):
            sizes = {"left": rows, "right": columns}
            if decays[i]:
                sizes["decay"] = rows
            holds = self._holds[op] = {
                n: flow.hold(flow.state(op.delta, n, size)) for n, size in sizes.items()
            }
            inputs.update({f"{n}{i}": u.outputs["y"].value for n, u in holds.items()})
        port = flow.kept[weights] = flow.state(weights)
        unit = Unit(kinds.Plastic(rows, columns, decays), inputs, essential=True)
        flow.add(unit, weights=port)
        flow.write(weights, port.value)

    def read(self, op: Any, rule: type) -> None:
        """Read one rule's operator."""
        flow = self.flow
        change = RULES[rule](flow, op)
        if op in self._holds:
            for name, unit in self._holds[op].items():
                unit.inputs["x"] = getattr(change, name)
            return
        # Something looks at the change itself, so it is needed as a matrix.
        i, j = np.indices((change.left.size, change.right.size)).reshape(2, -1)
        parts = [flow.multiply(flow.take(change.left, i), flow.take(change.right, j))]
        if change.decay is not None:
            parts.append(
                flow.multiply(flow.take(change.decay, i), flow.read(op.weights))
            )
        flow.write(op.delta, Affine.sum(len(i), parts))


def _adds_whole(op: Any, weights: Signal, by_delta: dict[Signal, Any]) -> bool:
    """Whether ``op`` is ``weights += delta``, by a rule that decays nothing else."""
    return (
        type(op) is Copy
        and op.inc
        and op.dst is weights
        and op.src in by_delta
        and op.src_slice is op.dst_slice is None
        and weights.ndim == 2
        and getattr(by_delta[op.src], "weights", weights) is weights
    )
