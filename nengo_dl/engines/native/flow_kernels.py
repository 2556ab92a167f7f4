"""The loop over steps, and the routines that move, scale, add and filter values."""

from nengo_dl.engines.native.compiling import BEFORE, INDEX, LENGTH, ROW, STEP, Frame
from nengo_dl.engines.native.matrix_kernels import add_to, find_nonzero
from nengo_dl.expr.llvm import I32, I64, Pointer, Type, Value
from nengo_dl.expr.llvm.jit import without_subnormals

_DOUBLE, _BYTE = Type(True, 64), Type(False, 8)

#: The arguments of ``loop``.
CODE, N_INSTRUCTIONS, STRIDE, FIRST_ROW, END_ROW, FIRST_STEP, N_STEPS = range(7)


def loop(f: Frame) -> None:
    """Run instructions for some batch elements and some steps of a chunk."""
    code, length, c = f.constants("code", I64), f.integer("length"), f.context
    stride, *rows = map(f.integer, ("stride", "first_row", "end_row"))
    first, n_steps = f.integer("first_step"), f.integer("n_steps")
    with without_subnormals(f):
        for row in f.range(*rows):
            c[ROW], memory = row, f.m + row * stride
            for step in f.range(first, first + n_steps):
                c[INDEX], c[STEP] = step - c[BEFORE] - 1, step
                run_instructions(f, code, length, memory, c)


def run_instructions(
    f: Frame, code: Pointer, length: Value, memory: Pointer, context: Pointer
) -> None:
    """An instruction is its routine's address, its own length, and the arguments."""
    i = f.cell(0)
    with f.as_long_as(lambda: i.value < length):
        line = code + i.value
        i.value += line[1] + f.call_at(line[0], line + 2, memory, context)


def clock(f: Frame) -> None:
    """The step's number, and its time."""
    step = f.context[STEP].to(_DOUBLE)
    f.memory("step")[0] = step.to(f.real)
    f.memory("time")[0] = (step * f.constants("dt", _DOUBLE)[0]).to(f.real)


def transfer(f: Frame, outwards: bool, as_bytes: bool) -> None:
    """
    Copy values to or from this step's line of a (batch, steps, size) array.

    One that is only read may hold unsigned bytes.
    """
    size, values = f.integer("size"), f.memory("values")
    line = f.constants("array", _BYTE if as_bytes else None)
    line += f.context[ROW] * f.integer("stride") + f.context[INDEX] * size
    source, target = (values, line) if outwards else (line, values)
    whole = size & -f.lanes
    for start, stop, lanes in ((0, whole, f.lanes), (whole, size, 1)):
        for i in f.range(start, stop, lanes):
            x = source.load(i, lanes)
            target.store(i, (x.to(I32) & 255).to(f.real) if as_bytes else x, lanes)


def unless_sampled(f: Frame) -> Value:
    """Skip instructions between samples; a period of 0 keeps only the last step."""
    skip, period, c = f.integer("skip"), f.constants("period", _DOUBLE)[0], f.context
    wanted = (period > 0).choose(
        c[STEP].to(_DOUBLE) % period < 1, c[INDEX].equals(c[LENGTH] - 1)
    )
    return wanted.choose(0, skip)


def assign(f: Frame, source: str) -> None:
    """``y = x``, which is in ``"memory"``, in ``"constants"``, or ``"zeros"``."""
    x = None if source == "zeros" else getattr(f, source)("x")
    for i in f.range(0, f.integer("size"), f.lanes):
        f.memory("y").store(i, f.zeros if x is None else x.load(i))


def add_runs(f: Frame) -> None:
    """``y += coefficients * x``, for a table of: y, x, length, coefficients or -1."""
    for run in f.range(0, f.integer("count")):
        line = f.indices("table") + 4 * run
        y, x, length, start = f.m + line[0], f.m + line[1], line[2], line[3]
        for scaled in (False, True):
            with f.when(start >= 0 if scaled else start < 0):
                for i in f.range(0, length, f.lanes):
                    term = x.load(i)
                    if scaled:
                        term *= f.constants("coefficients").load(start + i)
                    y.store(i, y.load(i) + f.before(length - i).choose(term, 0))


def add_spread(f: Frame) -> None:
    """``y += coefficients * x[0]``, for the table of ``add_runs``."""
    for run in f.range(0, f.integer("count")):
        line = f.indices("table") + 4 * run
        y, x, length = f.m + line[0], f.value(f.vector, f.m[line[1]]), line[2]
        coefficients = f.constants("coefficients") + line[3]
        for i in f.range(0, length, f.lanes):
            term = x * coefficients.load(i)
            y.store(i, y.load(i) + f.before(length - i).choose(term, 0))


def add_gathered(f: Frame) -> None:
    """``y[0] += coefficients . x``, for the table of ``add_runs``."""
    for run in f.range(0, f.integer("count")):
        line = f.indices("table") + 4 * run
        y, x, length, total = f.m + line[0], f.m + line[1], line[2], f.cell(f.zeros)
        coefficients = f.constants("coefficients") + line[3]
        for i in f.range(0, length, f.lanes):
            term = x.load(i) * coefficients.load(i)
            total.value += f.before(length - i).choose(term, 0)
        y[0] += total.value.total()


def add_terms(f: Frame) -> None:
    """``m[targets] += coefficients * m[sources]``, one at a time."""
    targets, sources = f.indices("targets"), f.indices("sources")
    for k in f.range(0, f.integer("count")):
        f.m[targets[k]] += f.constants("coefficients")[k] * f.m[sources[k]]


def add_spikes(f: Frame) -> None:
    """``add_terms`` for terms sorted by source, passing over the sources that are 0."""
    x, starts, targets = f.memory("x"), f.indices("starts"), f.indices("targets")
    found, count = find_nonzero(f, x, f.integer("size"))
    for i in f.range(0, count):
        source = found[i]
        value = x[source]
        for k in f.range(starts[source], starts[source + 1]):
            f.m[targets[k]] += f.constants("coefficients")[k] * value


def state_space(f: Frame, slow: bool) -> None:
    """
    ``[x, y] = [[A, B], [C, D]] @ [x, u]``, with that matrix for each vector.

    If ``slow``, the rows of ``x`` give its change, and its residuals follow it.
    """
    n, order, places = f.lanes, f.integer("order"), f.indices("places")
    old, matrices = f.memory("spare"), f.constants("matrices")
    for i in f.range(0, f.integer("size"), n):
        for j in f.range(0, order):
            old.store(j * n, f.m.load(places[j] + i))
        old.store(order * n, f.memory("u").load(i))

        def product(row: Value, i: Value = i) -> Value:
            total = f.cell(f.zeros)
            entries = matrices + (i * (order + 1) + row * n) * (order + 1)
            for j in f.range(0, (order + 1) * n, n):
                total.value += entries.load(j) * old.load(j)
            return total.value

        for row in f.range(0, order):
            new, x = product(row), f.m + places[row]
            if slow:
                add_to(f, x + i, f.m + places[order + row] + i, new)
            else:
                x.store(i, new)
        f.memory("y").store(i, product(order))


def convolve_taps(f: Frame) -> None:
    """Shift ``u`` into each element's history; then ``y = taps . history``."""
    taps, length = f.constants("taps"), f.integer("length")
    for i in f.range(0, f.integer("size")):
        history = f.memory("history") + i * length
        newer, total = f.cell(f.memory("u")[i]), f.cell(0, f.real)
        for j in f.range(0, length):
            older, history[j] = history[j], newer.value
            total.value += taps[j] * newer.value
            newer.value = older
        f.memory("y")[i] = total.value
