"""The C for each kind of group. The longer ones are in ``products`` and ``events``."""

from functools import singledispatch

import numpy as np
from nengo.exceptions import SimulationError
from scipy import sparse

from nengo_dl._support.messages import listing
from nengo_dl.deploy.c import events, products
from nengo_dl.deploy.c.step import StepWriter
from nengo_dl.deploy.c.sums import GroupInputs, Summand, Sums
from nengo_dl.deploy.naming import describe_group
from nengo_dl.deploy.softmax import softmax_width
from nengo_dl.expr import Formula, apply, c, passes, series, variable
from nengo_dl.expr.numpy import evaluate
from nengo_dl.models import noise
from nengo_dl.plan import elementwise, filters, kinds
from nengo_dl.plan.plan import Buffer, Group

_MIX = """\
static uint32_t mix(uint32_t x)
{
    x = (x ^ (x >> 16)) * UINT32_C(0x7FEB352D);
    x = (x ^ (x >> 15)) * UINT32_C(0x846CA68B);
    return x ^ (x >> 16);
}"""
_ACCUMULATE = Formula({"x": apply("accumulate", variable("x"), variable("change"))})


@singledispatch
def write_group(
    kind: kinds.Kind, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """Add the code of a group, whose inputs are ``given``."""
    owners = listing(describe_group(step.simulation, group))
    raise SimulationError(
        f"C has no code for {type(kind).__name__} groups, as in {owners}. Leave that "
        "out of the network, or use another format."
    )


write_group.register(kinds.Matmul, products.write_matmul)
write_group.register(kinds.Convolve, products.write_convolution)
write_group.register(kinds.Delay, events.write_delay)
write_group.register(kinds.Scatter, events.write_scatter)
write_group.register(kinds.Queue, events.write_queue)
write_group.register(kinds.Arrive, events.write_arrivals)
write_group.register(kinds.PairRule, events.write_pair_rule)


@write_group.register
def _clock(
    kind: kinds.Clock, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    count, time = (step.code.pointer(group.outputs[n]) for n in ("step", "time"))
    dt = c.literal(step.plan.circuit.dt, "float64")
    step.code.add(f"{count}[0] = (real)state->step;")
    step.code.add(f"{time}[0] = (real)((double)state->step * {dt});")


@write_group.register(kinds.Sum)
@write_group.register(kinds.Hold)
def _pass_on(
    kind: kinds.Kind, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    y = group.outputs["y"]
    if given["x"].summands or y.initial is not None:
        given["x"].store(step.code, step.code.pointer(y), step.int8)
    else:
        step.known[y] = given["x"].offset


@write_group.register(kinds.Host)
@write_group.register(kinds.Compiled)
def _call(kind: kinds.Call, group: Group, given: GroupInputs, step: StepWriter) -> None:
    """The only calls that get here are a softmax, and an input node's, which is fed."""
    if not (width := softmax_width(kind.operator)):
        step.known |= {
            buffer: np.zeros(buffer.size) for buffer in group.outputs.values()
        }
        return
    code, (result,), (x,) = step.code, group.outputs.values(), given.values()
    x.store(code, code.pointer(result), step.int8)
    with code.block(f"for (int32_t m = 0; m < {result.size}; m += {width})"):
        each = f"for (int32_t i = 0; i < {width}; i++)"
        code.add(
            f"real *const y = {code.pointer(result)} + m, top = y[0], total = 0;",
            f"{each} top = y[i] > top ? y[i] : top;",
            f"{each} total += y[i] = exp$(y[i] - top);",
            f"{each} y[i] /= total;",
        )


@write_group.register(kinds.Elementwise)
@write_group.register(kinds.Multiply)
def _elementwise(
    kind: kinds.Kind, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    code, dynamics = step.code, elementwise.dynamics_of(group)
    assert dynamics is not None
    constants = elementwise.constants_of(group, step.values.of)
    formula = series.shortened(dynamics.step, constants, code.dtype, branching=True)
    ahead, formula = passes.split_constants(passes.bare(formula))
    owner = f"constants of {dynamics.name}"
    texts = {
        k: code.lookup(x, "i", owner) for k, x in evaluate(ahead, constants).items()
    }
    texts |= {name: f"v{i}" for i, name in enumerate(formula.variables)}
    inputs = {
        name: step.ready(given[name]) for name in given if name in formula.variables
    }
    outputs = {name: code.pointer(buffer) for name, buffer in group.outputs.items()}
    with code.loop("i", next(iter(group.outputs.values())).size):
        for name in formula.variables:
            if name in inputs:
                step.define(inputs[name], texts[name])
            elif name == noise.UNIFORM:
                code.add(f"const real {texts[name]} = {_uniform(group, step)};")
            else:
                code.add(f"const real {texts[name]} = {outputs[name]}[i];")
        for name, result in code.formula(formula, texts).items():
            code.add(f"{outputs[name]}[i] = {result};")


def _uniform(group: Group, step: StepWriter) -> str:
    """The draw of ``models.noise``, for the first batch element."""
    step.code.helpers[_MIX] = None
    stream = step.code.lookup(elementwise.streams_of(group), "i", "indices")
    seed = step.simulation.seed % 2**32
    key = f"mix(mix(mix(UINT32_C({seed})) + (uint32_t)state->step))"
    bits = f"mix({key} + mix((uint32_t){stream}))"
    return f"((real)({bits} >> 9) + (real)0.5) / (real)8388608"


def _accumulate(
    group: Group, name: str, index: str, change: str, step: StepWriter
) -> None:
    """Add ``change`` to an element of a state, with its residual if it has one."""
    code, residual = step.code, name + passes.RESIDUAL
    places = {"x": f"{code.pointer(group.outputs[name])}[{index}]"}
    if residual not in group.outputs:
        code.add(f"{places['x']} += {change};")
        return
    places["x" + passes.RESIDUAL] = f"{code.pointer(group.outputs[residual])}[{index}]"
    formula = passes.compensated(_ACCUMULATE, ["x"])
    results = code.formula(formula, places | {"change": f"({change})"})
    code.add(*(f"{places[key]} = {results[key]};" for key in reversed(places)))


@write_group.register
def _filter(
    kind: kinds.Filter, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    """Above a low order, each member multiplies by its matrix, less the zeros."""
    if kind.order <= filters.LOW_ORDER:
        _elementwise(kind, group, given, step)
        return
    code, size, start = step.code, group.outputs["y"].size, 0
    names = filters.state_names(kind.order)
    # The states lie one after another, and so do their residuals.
    x, y = (code.pointer(group.outputs[name]) for name in (names[0], "y"))
    old = code.pointer(before := Buffer("before", kind.order + 1))
    for system in group.members:
        u = step.ready(given["u"].part(start, system.size))
        matrix = sparse.csr_matrix(system.matrix(kind.slow))
        summands = (Summand(before, matrix, "constants of Filter"),)
        rows = Sums(np.zeros(kind.order + 1), summands * bool(matrix.nnz))
        with code.loop("i", system.size):
            at = f"{start} + i + j * {size}"
            step.define(u, "u")
            code.add(
                f"for (int32_t j = 0; j < {kind.order}; j++) {old}[j] = {x}[{at}];"
            )
            code.add(f"{old}[{kind.order}] = u;")
            with code.loop("j", kind.order + 1):
                rows.define(code, "x", "j", int8=False)
                with code.block(f"if (j == {kind.order})"):
                    code.add(f"{y}[{start} + i] = x;")
                with code.block("else"):
                    if kind.slow:
                        _accumulate(group, names[0], at, "x", step)
                    else:
                        code.add(f"{x}[{at}] = x;")
        start += system.size


@write_group.register
def _taps(kind: kinds.Taps, group: Group, given: GroupInputs, step: StepWriter) -> None:
    code, count, u = step.code, len(kind.taps), step.ready(given["u"])
    y, history = (code.pointer(group.outputs[name]) for name in ("y", "history"))
    with code.loop("i", group.outputs["y"].size):
        step.define(u, "u")
        code.add(f"real *const past = {history} + i * {count}, total = 0;")
        with code.block(f"for (int32_t k = {count - 1}; k >= 0; k--)"):
            tap = code.lookup(np.array(kind.taps), "k", "constants of Filter")
            code.add("past[k] = k ? past[k - 1] : u;", f"total += {tap} * past[k];")
        code.add(f"{y}[i] = total;")


@write_group.register
def _product(
    kind: kinds.Product, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    code, rows, columns = step.code, kind.rows, kind.columns
    matrix, x = step.array(given["matrix"]), step.ready(given["x"])
    y = code.zeros(group.outputs["y"])
    with code.loop("i", len(x.offset)):
        step.define(x, "x")
        code.add("if (x == 0) continue;")
        with code.loop("k", rows):
            code.add(f"const int32_t row = i / {columns} * {rows} + k;")
            code.add(f"{y}[row] += {matrix}[row * {columns} + i % {columns}] * x;")


@write_group.register
def _plastic(
    kind: kinds.Plastic, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    code, rows, columns = step.code, kind.rows, kind.columns
    arrays = {name: step.array(sums) for name, sums in given.items()}
    weights, terms = code.pointer(group.outputs["weights"]), []
    at, column = f"i * {columns} + k", f"i / {rows} * {columns} + k"
    for i, decays in enumerate(kind.decays):
        terms.append(f"{arrays[f'left{i}']}[i] * {arrays[f'right{i}']}[{column}]")
        terms += [f"{arrays[f'decay{i}']}[i] * {weights}[{at}]"] if decays else []
    with (
        code.loop("i", group.outputs["weights"].size // columns),
        code.loop("k", columns),
    ):
        _accumulate(group, "weights", at, " + ".join(terms), step)


@write_group.register
def _least_squares(
    kind: kinds.LeastSquares, group: Group, given: GroupInputs, step: StepWriter
) -> None:
    code, n, x = step.code, kind.size, step.array(given["x"])
    gain, inverse = (code.pointer(group.outputs[k]) for k in ("gain", "inverse"))
    px, at = code.pointer(Buffer("px", n)), f"(m + i) * {n} + k"
    with code.block(f"for (int32_t m = 0; m < {group.outputs['gain'].size}; m += {n})"):
        code.add("real total = 1;")
        with code.loop("i", n):
            code.add(f"{px}[i] = 0;")
            with code.loop("k", n):
                code.add(f"{px}[i] += {inverse}[{at}] * {x}[m + k];")
            code.add(f"total += {x}[m + i] * {px}[i];")
        with code.loop("i", n):
            code.add(f"{gain}[m + i] = {px}[i] / total;")
        with code.loop("i", n), code.loop("k", n):
            _accumulate(group, "inverse", at, f"-{px}[i] * {gain}[m + k]", step)
