"""
Reads the weights between a network's parts from a plan.

The planner is given the circuit's linear operators alone, with what the other operators
write as its inputs and what they read as its outputs. It folds the slices, gains and
pass-through nodes, and leaves matrices and convolutions to be followed back.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from nengo.builder import Operator, Signal, operator, transforms
from scipy import sparse

from nengo_dl._support.frozen_objects import replaced
from nengo_dl.deploy import chains
from nengo_dl.deploy.values import PlanValues
from nengo_dl.plan import kinds, make_plan
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.plan.plan import Buffer, LinearMap, Plan
from nengo_dl.runtime.simulation import Simulation

LINEAR = (
    operator.Reset,
    operator.Copy,
    operator.ElementwiseInc,
    operator.DotInc,
    transforms.GeneralConvInc,
)


@dataclass(frozen=True)
class Route:
    """From ``source`` through ``chain``. ``weights`` are the matrices on the way."""

    source: Hashable
    chain: chains.Chain = ()
    weights: tuple[Signal, ...] = ()

    def then(
        self, *parts: chains.LinearPart, weights: Iterable[Signal] = ()
    ) -> "Route":
        """This route, continued."""
        chain = chains.shortened([*self.chain, *parts])
        return Route(self.source, chain, (*self.weights, *weights))


def find_routes(
    simulation: Simulation,
    sources: Mapping[Hashable, Signal],
    targets: Mapping[Hashable, Signal],
    unread: Collection[Signal],
) -> dict[Hashable, list[Route]]:
    """
    The routes into each target, less constants, and less all that reads ``unread``.

    A key with one signal as both its source and its target is cut open there.
    """
    circuit, sources, targets = simulation.circuit, dict(sources), dict(targets)
    opened = {
        key: s for key, s in sources.items() if key in targets and targets[key] is s
    }
    given = {*sources.values(), *(p.signal for p in circuit.parameters)}
    given -= set(opened.values())
    operators: list[Operator] = [
        op
        for op in circuit.operators
        if isinstance(op, LINEAR)
        and not any(signal.base in given for signal in (*op.sets, *op.incs))
        and not any(signal in unread for signal in op.reads)
    ]
    for key, signal in opened.items():
        sources[key], targets[key] = (Signal(shape=signal.shape) for _ in range(2))
        after = 1 + max(
            i
            for i, op in enumerate(operators)
            if any(written.base is signal for written in (*op.sets, *op.incs))
        )
        cut = operator.Copy(signal, targets[key]), operator.Copy(sources[key], signal)
        operators[after:after] = cut
    glue = replace(
        circuit,
        operators=tuple(operators),
        inputs=tuple(Input("", signal) for signal in sources.values()),
        outputs=tuple(Output("", signal) for signal in targets.values()),
    )
    plan = make_plan(glue)
    reader = _RouteReader(plan, PlanValues(simulation, plan), sources)
    pairs = zip(targets, plan.readouts, strict=True)
    return {key: reader.routes(reader.matrix(out.value)) for key, out in pairs}


class _RouteReader:
    """Numbers the outputs of all sources and products, as the columns of one matrix."""

    def __init__(
        self, plan: Plan, values: PlanValues, sources: Iterable[Hashable]
    ) -> None:
        buffers = [*plan.inputs, *(group.outputs["y"] for group in plan.groups)]
        self._values, self._width = values, sum(buffer.size for buffer in buffers)
        self._ends, self._routes = [0], list[list[Route]]()
        self._columns: dict[Buffer, sparse.csr_matrix] = {}
        for key, buffer in zip(sources, plan.inputs, strict=True):
            self._add(buffer, [(buffer.size, [Route(key)])])
        for group in plan.groups:
            x, y = self.matrix(group.inputs["x"]), group.outputs["y"]
            if isinstance(kind := group.kind, kinds.Convolve):
                conv = replaced(kind.operator.conv, init=values.of(kind.kernel))
                self._add(y, [(y.size, self._through(x, conv, kind.kernel.signal))])
            elif isinstance(kind, kinds.Matmul):
                starts = np.cumsum([0, *(block.columns for block in group.members)])
                blocks = zip(group.members, starts, strict=False)
                self._add(y, [self._product(x, *block) for block in blocks])
            else:
                assert isinstance(kind, kinds.Sum), kind
                self._columns[y] = x

    def _product(
        self, x: sparse.csr_matrix, block: kinds.Block, start: int
    ) -> tuple[int, list[Route]]:
        weights = self._values.of(block.parameter).reshape(block.rows, block.columns)
        part, signal = sparse.csr_matrix(weights), block.parameter.signal
        return block.rows, self._through(x[start : start + block.columns], part, signal)

    def _through(
        self, x: sparse.csr_matrix, part: chains.LinearPart, signal: Signal
    ) -> list[Route]:
        return [route.then(part, weights=[signal]) for route in self.routes(x)]

    def _add(self, buffer: Buffer, members: list[tuple[int, list[Route]]]) -> None:
        first = self._ends[-1]
        self._columns[buffer] = sparse.eye(
            buffer.size, self._width, first, format="csr"
        )
        for size, routes in members:
            self._ends.append(self._ends[-1] + size)
            self._routes.append(routes)

    def matrix(self, linear: LinearMap) -> sparse.csr_matrix:
        parts = self._values.matrices(linear).items()
        nothing = sparse.csr_matrix((linear.size, self._width))
        return sum(
            (matrix @ self._columns[buffer] for buffer, matrix in parts), nothing
        )

    def routes(self, x: sparse.csr_matrix) -> list[Route]:
        read = np.unique(np.searchsorted(self._ends, x.indices, side="right")) - 1
        return [
            route.then(x[:, self._ends[i] : self._ends[i + 1]])
            for i in read
            for route in self._routes[i]
        ]
