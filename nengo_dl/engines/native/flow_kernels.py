"""The loop over steps, and the kernels that move, scale, add and filter values."""

from nengo_dl.engines.native.compiling import (
    BEFORE,
    INDEX,
    LENGTH,
    ROW,
    STEP,
    WIDTH,
    Pointer,
    Vector,
    helper,
)
from nengo_dl.engines.native.matrix_kernels import find_nonzero
from nengo_dl.engines.native.pointers import (
    as_indices,
    at,
    call,
    doubles,
    filled,
    indices,
    lanes,
    like,
    load,
    store,
)
from nengo_dl.engines.native.vectors import absolute, first, where

#: The arguments of ``loop``.
CODE, N_INSTRUCTIONS, STRIDE, FIRST_ROW, END_ROW, FIRST_STEP, N_STEPS = range(7)


def loop(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Run a list of instructions for some batch elements and some steps of a chunk."""
    code = like(a[CODE], a)
    for row in range(a[FIRST_ROW], a[END_ROW]):
        c[ROW] = row
        memory = at(m, row * a[STRIDE])
        for step in range(a[FIRST_STEP], a[FIRST_STEP] + a[N_STEPS]):
            c[INDEX], c[STEP] = step - c[BEFORE] - 1, step
            i = 0
            while i < a[N_INSTRUCTIONS]:
                i += 1 + call(code[i * WIDTH], at(code, i * WIDTH + 1), memory, c)
    return 0


def clock(a: Pointer, m: Pointer, c: Pointer) -> int:
    """The step's number, and its time."""
    m[a[0]], m[a[1]] = c[STEP], c[STEP] * doubles(a[2])[0]
    return 0


def fetch(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Copy this step's line of an array, whose strides are given, into memory."""
    source = at(like(a[2], m), c[ROW] * a[3] + c[INDEX] * a[4])
    target = at(m, a[1])
    for i in range(a[0]):
        target[i] = source[i]
    return 0


def record(a: Pointer, m: Pointer, c: Pointer) -> int:
    """The reverse of ``fetch``."""
    target = at(like(a[2], m), c[ROW] * a[3] + c[INDEX] * a[4])
    source = at(m, a[1])
    for i in range(a[0]):
        target[i] = source[i]
    return 0


def unless_sampled(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Skip ``a[0]`` instructions between samples; a period of 0 keeps only the last."""
    period = doubles(a[1])[0]
    wanted = c[STEP] % period < 1 if period > 0 else c[INDEX] == c[LENGTH] - 1
    return 0 if wanted else a[0]


def assign(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``y = constants``, or zeros if they have no address."""
    y, constants = at(m, a[1]), like(a[2], m)
    for i in range(0, a[0], lanes(m)):
        store(y, i, load(constants, i) if a[2] else filled(m, 0))
    return 0


def copy(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``y = x``."""
    y, x = at(m, a[1]), at(m, a[2])
    for i in range(0, a[0], lanes(m)):
        store(y, i, load(x, i))
    return 0


def multiply(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``y = p * q``."""
    y, p, q = at(m, a[1]), at(m, a[2]), at(m, a[3])
    for i in range(0, a[0], lanes(m)):
        store(y, i, load(p, i) * load(q, i))
    return 0


def add_runs(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``y += coefficients * x``, for a table of: y, x, length, coefficients or -1."""
    table, coefficients, n = indices(a[1]), like(a[2], m), lanes(m)
    for line in range(0, 4 * a[0], 4):
        y, x, length = at(m, table[line]), at(m, table[line + 1]), table[line + 2]
        start = table[line + 3]
        for i in range(0, length, n):
            term = load(x, i)
            if start >= 0:
                term *= load(coefficients, start + i)
            store(y, i, load(y, i) + first(term, length - i))
    return 0


def add_terms(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``m[targets] += coefficients * m[sources]``, one at a time."""
    targets, sources, coefficients = indices(a[1]), indices(a[2]), like(a[3], m)
    for k in range(a[0]):
        m[targets[k]] += coefficients[k] * m[sources[k]]
    return 0


def add_spikes(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``add_terms`` for terms sorted by source, passing over the sources that are 0."""
    x, starts, targets = at(m, a[1]), indices(a[2]), indices(a[3])
    coefficients, found = like(a[4], m), as_indices(at(m, a[6]))
    for i in range(find_nonzero(x, a[0], found, indices(a[5]))):
        source = found[i]
        value = x[source]
        for k in range(starts[source], starts[source + 1]):
            m[targets[k]] += coefficients[k] * value
    return 0


@helper
def _settled(x: Vector) -> Vector:
    """A decaying value ends at zero, because arithmetic on subnormals is very slow."""
    return where(absolute(x) < 1e-30, 0, x)


def lowpass(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``y = C y + D u``, with the coefficients in turn for each vector."""
    y, u, k, n = at(m, a[1]), at(m, a[2]), like(a[3], m), lanes(m)
    for i in range(0, a[0], n):
        C, D = load(k, 2 * i), load(k, 2 * i + n)
        store(y, i, _settled(C * load(y, i) + D * load(u, i)))
    return 0


def state_space(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``[x, y] = [[A, B], [C, D]] @ [x, u]``, with that matrix for each vector."""
    y, u, k, n = at(m, a[1]), at(m, a[2]), like(a[3], m), lanes(m)
    order, places, old = a[4], indices(a[5]), at(m, a[6])
    for i in range(0, a[0], n):
        for j in range(order):
            store(old, j * n, load(m, places[j] + i))
        store(old, order * n, load(u, i))
        for row in range(order + 1):
            value = filled(m, 0)
            for j in range(order + 1):
                value += load(k, j * n) * load(old, j * n)
            k = at(k, (order + 1) * n)
            store(at(m, places[row]) if row < order else y, i, _settled(value))
    return 0


def convolve_taps(a: Pointer, m: Pointer, c: Pointer) -> int:
    """Shift ``u`` into each element's history; then ``y = taps . history``."""
    y, u, taps, length = at(m, a[1]), at(m, a[2]), like(a[3], m), a[4]
    for i in range(a[0]):
        history = at(m, a[5] + i * length)
        value = taps[0] * u[i]
        for j in range(length - 1, 0, -1):
            history[j] = history[j - 1]
            value += taps[j] * history[j]
        history[0], y[i] = u[i], value
    return 0
