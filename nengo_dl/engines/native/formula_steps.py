"""Instructions for the groups that are a formula: neurons, synapses and users' code."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nengo_dl import expr
from nengo_dl.engines.native import formula_kernels as kernels
from nengo_dl.engines.native.assembler import Assembler, Fusion
from nengo_dl.engines.native.event_steps import fires_seldom, take_decays
from nengo_dl.engines.native.map_steps import (
    accumulate,
    constant_part,
    locate,
    locate_sparse,
    strands,
    variable_part,
)
from nengo_dl.expr import Expr, Formula, passes, series
from nengo_dl.expr.numpy import evaluate
from nengo_dl.models import noise
from nengo_dl.plan import elementwise, summary
from nengo_dl.plan.plan import Buffer, Group

# With more elements than this, a step waits for memory and not for arithmetic.
_BEYOND_THE_CACHE = 30_000


@dataclass(frozen=True)
class _Bound:
    """A form, and its arguments but for the range of elements."""

    form: kernels.Form
    arguments: dict[str, int]

    def work(self, size: int) -> int:
        """What so many elements cost, as ``Assembler.n_parts`` counts it."""
        return size * (1 + len(self.form.formula.nodes) // 8)


def prepare(
    asm: Assembler, group: Group, unsafe: Container[Buffer]
) -> Callable[[], None]:
    """Find a group's inputs, and give the function that adds its own work."""
    if group in asm.faded:
        return lambda: None
    dynamics, fusion = elementwise.dynamics_of(group), asm.fusions.get(group)
    assert dynamics is not None
    constants = elementwise.constants_of(group, asm.value)
    places = {name: asm.offset(buffer) for name, buffer in group.outputs.items()}
    summands: dict[str, list[Expr]] = {name: [] for name in group.inputs}
    # For some of the kernel's arguments, the elements for which they matter.
    used = {f"new {kernels.OUTPUT}": fusion.read} if fusion else {}
    fades: dict[str, float] = {}
    # The kernel itself sums what it can of an input, which saves passes over it.
    inputs = fusion.inputs if fusion else asm.inputs.get(group, group.inputs)
    for name, value in inputs.items():
        if fusion and fusion.n_in:
            summands[name].append(expr.variable(kernels.ENCODED))
        changing = variable_part(value)
        if group not in asm.currents:
            whole, changing = strands(asm, changing, unsafe)
            decays = take_decays(asm, group, whole)
            for i, strand in enumerate(whole):
                part, factor = f"{name} {i}", f"{name} factor {i}"
                places[part], summand = strand.offset, expr.variable(part)
                if strand.offset in decays:
                    fades[part] = decays[strand.offset]
                if (strand.coefficients != 1).any():
                    constants[factor] = elementwise.compact(strand.coefficients)
                    summand *= expr.constant(factor)
                summands[name].append(summand)
        if changing.terms:
            summands[name].append(expr.variable(name))
        if group in asm.currents:
            places[name], others = asm.currents[group]
            accumulate(asm, others, places[name])
        elif changing.terms and fusion and fusion.n_in:
            places[name] = locate_sparse(asm, changing)
            rows = np.concatenate([terms.rows for terms in changing.terms])
            used[f"old {name}"] = np.bincount(rows, minlength=changing.size) > 0
        elif changing.terms:
            places[name] = locate(asm, changing, unsafe)
        if (fixed := constant_part(asm, value)).any():
            summands[name].append(expr.constant(f"{name} offset"))
            constants[f"{name} offset"] = elementwise.compact(fixed)

    sums = {name: sum(parts, expr.number(0)) for name, parts in summands.items()}
    formula = series.shortened(dynamics.step, constants, asm.dtype, branching=True)
    formula = _with_inputs(formula, Formula(sums))
    unread = fusion is not None and not fusion.read.any()
    stored = set(formula) - ({kernels.OUTPUT} if unread else set())
    bound = _bind(asm, group, formula, constants, places, frozenset(stored), fades)
    size = summary.size(group)
    if fusion:
        seldom = dynamics.spiking and fires_seldom(asm.plan)
        return lambda: _emit_fused(asm, bound, fusion, size, used, seldom)
    return lambda: _emit(asm, bound, size)


@lru_cache(maxsize=1024)
def _with_inputs(formula: Formula, inputs: Formula) -> Formula:
    leaves = {expr.variable(name): x for name, x in inputs.items()}
    return passes.substitute(passes.bare(formula), leaves)


def _bind(
    asm: Assembler,
    group: Group,
    formula: Formula,
    constants: Mapping[str, np.ndarray],
    places: Mapping[str, int],
    stored: frozenset[str],
    fades: Mapping[str, float],
) -> _Bound:
    ahead, formula = passes.split_constants(formula)
    values = {k: elementwise.compact(x) for k, x in evaluate(ahead, constants).items()}
    # Lanes past the end get usual values too, so that they take no slow path.
    arguments = {
        name: asm.constant(np.append(x, np.repeat(x.flat[-1], asm.lanes)))
        for name, x in values.items()
    }
    arguments |= {f"old {n}": places[n] for n in formula.variables if n in places}
    arguments |= {f"new {name}": asm.offset(group.outputs[name]) for name in stored}
    if noise.UNIFORM in formula.variables:
        streams = elementwise.streams_of(group).astype(np.uint32)
        arguments["streams"] = asm.constant(noise.mix(streams), np.uint32)
    arguments |= {f"fade {name}": asm.constant([x]) for name, x in fades.items()}
    arguments["size"] = summary.size(group)
    each = frozenset(name for name, x in values.items() if x.ndim)
    distant = summary.size(group) > _BEYOND_THE_CACHE
    return _Bound(kernels.Form(formula, each, stored, distant, tuple(fades)), arguments)


def _emit(asm: Assembler, bound: _Bound, size: int) -> None:
    n_parts = asm.n_parts(bound.work(size))
    length = -(-size // (n_parts * asm.lanes)) * asm.lanes
    for i in asm.side_by_side(n_parts):
        start, stop = i * length, min((i + 1) * length, size)
        asm.emit(
            kernels.elementwise, bound.form, start=start, stop=stop, **bound.arguments
        )


def _interleaved(weights: np.ndarray, lanes: int) -> np.ndarray:
    """Rows of one weight per neuron, as a vector of each row in turn."""
    whole = np.pad(weights, ((0, 0), (0, -weights.shape[1] % lanes)))
    return whole.reshape(len(whole), whole.shape[1] // lanes, lanes).swapaxes(0, 1)


def _cuts(starts: np.ndarray, n_parts: int, lanes: int) -> list[int]:
    """The segments between threads' parts. Each must begin a vector."""
    aligned = np.flatnonzero(starts[:-1] % lanes == 0)
    wanted = np.arange(n_parts) * starts[-1] // n_parts
    nearest = np.abs(starts[aligned] - wanted[:, None]).argmin(axis=1)
    return [*np.unique(aligned[nearest]), len(starts) - 1]


def _patches(
    used: Mapping[str, np.ndarray], starts: np.ndarray, lanes: int
) -> dict[str, np.ndarray]:
    """For each argument that many segments can do without, flags for the others."""
    # A segment's vectors are those that begin within it.
    edges = np.minimum(starts + -starts % lanes, starts[-1])
    flags = {n: np.diff(np.append(0, np.cumsum(x))[edges]) > 0 for n, x in used.items()}
    return {
        name: np.append(some, False)
        for name, some in flags.items()
        if 0 < some @ np.diff(edges) < 0.75 * starts[-1]
    }


def _emit_fused(
    asm: Assembler,
    bound: _Bound,
    fusion: Fusion,
    size: int,
    used: Mapping[str, np.ndarray],
    seldom: bool,
) -> None:
    n_in, n_out, ends = fusion.n_in, fusion.n_out, fusion.ends
    starts = np.append(0, ends)
    # Unused inputs read a zero, unused outputs go nowhere, and one line is to spare.
    table = np.empty((len(starts), 1 + n_in + n_out), np.int64)
    table[:, 0], table[:, 1:] = np.append(ends, size), asm.reserve(1)
    cuts = _cuts(
        starts, asm.n_parts(bound.work(size) + size * (n_in + n_out)), asm.lanes
    )
    for first in cuts[:-1]:  # Threads that write to one place slow each other.
        table[first:, 1 + n_in :] = asm.reserve(1)
    encoders, decoders = (np.zeros((n, size), asm.dtype) for n in (n_in, n_out))
    for segment, link in fusion.encoders.items():
        block, x = link.block, asm.sources[link.group][link.index]
        table[segment, 1 : 1 + block.columns] = range(x, x + block.columns)
        weights = asm.value(block.parameter).reshape(block.rows, block.columns)
        encoders[: block.columns, starts[segment] : ends[segment]] = weights.T
    for segment, links in fusion.decoders.items():
        row = 0
        for link in links:
            block, y = link.block, asm.offset(link.group.outputs["y"]) + link.row
            end = row + block.rows
            table[segment, 1 + n_in + row : 1 + n_in + end] = range(y, y + block.rows)
            weights = asm.value(block.parameter).reshape(block.rows, block.columns)
            decoders[row:end, starts[segment] : ends[segment]], row = weights, end

    patches = _patches(used, starts, asm.lanes) if bound.form.distant else {}
    table = np.column_stack([table, *patches.values()])
    arguments = bound.arguments | {"table": asm.indices(table)}
    for name, weights in (("encoders", encoders), ("decoders", decoders)):
        if len(weights):
            arguments[name] = asm.constant(_interleaved(weights, asm.lanes))
    for i in asm.side_by_side(len(cuts) - 1):
        part = {"start": starts[cuts[i]], "first": cuts[i], "last": cuts[i + 1]}
        part |= {f"spare {name}": asm.reserve(asm.lanes) for name in patches}
        settings = bound.form, n_in, n_out, tuple(patches), seldom
        asm.emit(kernels.fused, *settings, **part, **arguments)
