"""
From a trace's values to units of the flow.

Selecting, joining and summing fold into linear maps. Between those, the elementwise
values of one size become one formula, whose literals are its constants: so code that
differs only in its numbers runs as one group.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from nengo.builder import Signal
from nengo.builder.operator import SimPyFunc

from nengo_dl import expr
from nengo_dl.expr import Expr, Formula
from nengo_dl.expr.tracing import elementary, values
from nengo_dl.expr.tracing.trials import STEP, TIME
from nengo_dl.expr.tracing.values import FLAG, FLOAT, Given, Literal, Mapped, Value
from nengo_dl.plan import calls, elementwise, kinds
from nengo_dl.plan.affine import Affine
from nengo_dl.plan.flow import Flow, Unit
from nengo_dl.plan.traced import lanes, slopes
from nengo_dl.plan.traced.ahead import OfTime
from nengo_dl.plan.traced.framework import DEFINITION

_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)


class Writer:
    """Writes elementwise values as expressions, and collects their ``constants``."""

    def __init__(self, dtype: str, variables: Mapping[Value, str]) -> None:
        self._tiny = float(
            np.finfo("float64" if dtype == "float64" else "float32").tiny
        )
        self._found = {value: expr.variable(name) for value, name in variables.items()}
        self.constants: dict[str, float | np.ndarray] = {}

    def formula(self, results: Mapping[str, Value]) -> Formula:
        """The results, which depend on nothing but the variables and literals."""
        found = self._found
        for value in values.ordered(results.values(), stop=found.__contains__):
            if isinstance(value, Mapped) and value not in found:
                assert value.function.build is not None
                # Numbers that happen to be equal must not make another formula. But the
                # results of a definition have to share their terms.
                shared = value.function.name == DEFINITION
                args = (self._argument(x, shared) for x in value.args)
                found[value] = value.function.build(*args)
        return Formula({name: self._argument(x) for name, x in results.items()})

    def _argument(self, value: Value, shared: bool = False) -> Expr:
        if isinstance(value, Literal) and not shared:
            return self._constant(value)
        if isinstance(value, Literal) and value not in self._found:
            self._found[value] = self._constant(value)
        return self._found[value]

    def _constant(self, literal: Literal) -> Expr:
        data = elementwise.compact(literal.data.astype(float))
        if not data.ndim and (data in (0, 1) or not math.isfinite(data)):
            return expr.number(data.item())
        # What keeps a divisor from 0 in double precision must do so in single.
        data = np.where(abs(data) < self._tiny, np.sign(data) * self._tiny, data)
        name = f"#{len(self.constants)}"
        self.constants[name] = data if data.ndim else data.item()
        return expr.constant(name)


def _is_ahead(value: Value) -> bool:
    return value.timed and not isinstance(value, Given | Literal | values.Gathered)


def _in_steps(value: Value, dt: float) -> Value:
    """A comparison of the time with a number, as one of the step, which is exact."""
    time, step = values.given(TIME, 1, FLOAT, True), values.given(STEP, 1, FLOAT, True)
    limits = [x for x in value.args if isinstance(x, Literal) and x.size == 1]
    if not (values.is_ufunc(value, *_ORDERINGS) and time in value.args and limits):
        return value
    near = np.floor(limits[0].data[0] / dt) + np.arange(-1, 3)
    flags = values.evaluate(values.ordered([value]), {TIME: near[:, None] * dt})[value]
    edge = values.literal(near[np.argmax(flags[:, 0] != flags[0, 0])] - 0.5)
    return values.rebuilt(value, [step if x is time else edge for x in value.args])


def _or_zero(value: Value) -> Value:
    finite = values.ufunc(np.isfinite, value, dtype=FLAG)
    return values.mapped(elementary.WHERE, FLOAT, finite, value, values.literal(0.0))


def _depths(order: Sequence[Value]) -> dict[Value, int]:
    """How many formulas come before each value, with elements moved between them."""
    depths: dict[Value, int] = defaultdict(int)
    users = defaultdict(list)

    def gap(arg: Value, user: Value) -> bool:
        return isinstance(arg, Mapped) and not isinstance(user, Mapped)

    for value in order:
        depths[value] = max((depths[x] + gap(x, value) for x in value.args), default=0)
        for arg in value.args:
            users[arg].append(value)
    # Each joins the latest formula that it can, which saves writing it out.
    for value in reversed(order):
        if isinstance(value, Mapped) and users[value]:
            depths[value] = min(
                depths[user] - gap(value, user) for user in users[value]
            )
    return depths


class Lowering:
    """
    Lowers the values of one operator, whose groups are called ``name``.

    ``read`` gives an array's value before the step. What is left to compute ahead of
    the loop goes into ``ahead``.
    """

    def __init__(
        self,
        flow: Flow,
        name: str,
        read: Callable[[str], Affine],
        ahead: dict[SimPyFunc, Callable[[int, int], np.ndarray | None]],
    ) -> None:
        self._flow, self._name, self._read, self._ahead = flow, name, read, ahead
        self._found: dict[Value, Affine] = {}

    def __call__(self, roots: Sequence[Value]) -> list[Affine]:
        """The vector of each value."""
        circuit = self._flow.circuit
        if circuit.settings.self_contained:
            roots = values.rewritten(roots, lambda x: _in_steps(x, circuit.dt))
        else:
            roots = self._computed_ahead(roots)
        roots = lanes.with_safe_ways(roots)
        order = values.ordered(roots, stop=self._found.__contains__)
        order = [value for value in order if value not in self._found]
        depths = _depths(order)
        stages: dict[tuple[int, int], list[Value]] = defaultdict(list)
        for value in order:
            stages[depths[value], value.size * isinstance(value, Mapped)].append(value)
        stage_of = {value: key for key, some in stages.items() for value in some}
        shared = {x for v in order for x in v.args if stage_of.get(x) != stage_of[v]}
        for (_, size), some in sorted(stages.items()):
            if size:
                self._formula(some, shared.union(roots))
            else:
                moved = (value for value in some if not isinstance(value, Literal))
                self._found.update((value, self._moved(value)) for value in moved)
        return [self._vector(value) for value in roots]

    def _computed_ahead(self, roots: Sequence[Value]) -> Sequence[Value]:
        """The roots, with a feed for each largest part that depends on time alone."""
        timed = [x for x in values.ordered(roots, stop=_is_ahead) if _is_ahead(x)]
        if not timed:
            return roots
        # Feeds are finite, but code may well discard a value that is not.
        fed: dict[Value, Value] = {}
        swaps: dict[Value, Value] = {}
        for i, value in enumerate(timed):
            swap: Value = values.given(f"ahead {i}", value.size, value.dtype)
            fed[swap] = values.cast(value, FLOAT)
            if value.dtype != FLAG and lanes.may_be_non_finite(value):
                finite = values.given(f"finite {i}", value.size, FLAG)
                fed[finite] = values.ufunc(np.isfinite, value, dtype=FLAG)
                fed[swap], nan = _or_zero(fed[swap]), values.literal(math.nan)
                swap = values.mapped(elementary.WHERE, value.dtype, finite, swap, nan)
            swaps[value] = swap
        parts = [values.cast(value, FLOAT) for value in fed.values()]
        size = sum(part.size for part in parts)
        function = OfTime(
            values.gathered(parts, np.arange(size)), self._flow.circuit.dt
        )
        output = Signal(shape=(size,), name=f"{self._name}.ahead")
        op = SimPyFunc(output, function, self._flow.circuit.time, None, self._name)
        self._ahead[op] = function.many
        (feed,) = calls.add_call(self._flow, kinds.Noise(op, (), (output,)))
        start = 0
        for given in fed:
            self._found[given] = feed.take(slice(start, start + given.size))
            start += given.size
        return values.rewritten(roots, swaps=swaps)

    def _vector(self, value: Value) -> Affine:
        if value not in self._found:
            assert isinstance(value, Literal)
            self._found[value] = self._literal(value.data)
        return self._found[value]

    def _literal(self, data: np.ndarray) -> Affine:
        if not len(places := np.flatnonzero(data)):
            return Affine.zeros(len(data))
        entries = elementwise.compact(data[places].astype(float))
        return self._flow.constant(entries, len(places)).put(places, len(data))

    def _moved(self, value: Value) -> Affine:
        flow = self._flow
        if isinstance(value, Given):
            return self._read(value.name)
        if isinstance(value, values.Gathered):
            parts, start = [], 0
            for arg in value.args:
                rows = np.flatnonzero(
                    (value.index >= start) & (value.index < start + arg.size)
                )
                part = flow.take(self._vector(arg), value.index[rows] - start)
                parts.append(
                    part if len(rows) == value.size else part.put(rows, value.size)
                )
                start += arg.size
            return Affine.sum(value.size, parts)
        x = self._vector(value.args[-1])
        if isinstance(value, values.Summed):
            total = x.put(np.arange(x.size) // (x.size // value.size), value.size)
            return flow.compute(kinds.Sum(), value.size, x=total)
        matrix, shape = value.args[0], (value.size, x.size)
        if not isinstance(matrix, Literal):
            kind = kinds.Product(*shape)
            return flow.compute(kind, value.size, matrix=self._vector(matrix), x=x)
        parameter = flow.parameter(Signal(matrix.data.astype(float).reshape(shape)))
        assert parameter is not None
        block = kinds.Block(parameter, *shape)
        return flow.compute(kinds.Matmul("transform"), value.size, block, x=x)

    def _formula(self, stage: Sequence[Value], needed: set[Value]) -> None:
        flow, size, inside = self._flow, stage[0].size, set(stage)
        outer = (x for value in stage for x in value.args if x not in inside)
        sources = dict.fromkeys(x for x in outer if not isinstance(x, Literal))
        names = {value: f"x{i}" for i, value in enumerate(sources)}
        results = {f"y{i}": x for i, x in enumerate(x for x in stage if x in needed)}
        writer = Writer(flow.circuit.settings.dtype, names)
        formula = writer.formula(results)
        inputs = {n: self._found[x] for x, n in names.items() if n in formula.variables}
        kind = kinds.Elementwise(slopes.dynamics(self._name, formula))
        ports = {name: flow.port(size) for name in results}
        flow.add(Unit(kind, inputs, kinds.Population(size, writer.constants)), **ports)
        self._found.update((x, ports[name].value) for name, x in results.items())


def is_elementwise(results: Iterable[Value], size: int) -> bool:
    """Whether each element of the results depends only on its own of the arrays."""
    return all(
        isinstance(x, Literal) or (isinstance(x, Given | Mapped) and x.size == size)
        for x in values.ordered(results)
    )
