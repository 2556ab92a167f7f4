"""
Matrix products, and the changes that learning rules make to matrices.

The products take a ``table`` with a line for each of ``count`` blocks: where its
matrix, ``x`` and ``y`` are, and its rows and columns. One that is ``bounded`` writes
nothing from the offset ``limit`` on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_

from nengo_dl.engines.native.compiling import STEP, Frame
from nengo_dl.expr import passes
from nengo_dl.expr.llvm import I32, Pointer, Value, render

#: Vectors in a panel of rows, which the products by columns keep in registers.
PANEL = 4


@dataclass(frozen=True)
class _Operands:
    w: Pointer
    x: Pointer
    y: Pointer
    rows: Value
    columns: Value
    #: How many values from ``y`` on may be written, if another thread owns the rest.
    room: Value | None = None

    def store(self, f: Frame, row: Value, values: Value) -> None:
        """Write a vector of ``y``."""
        if self.room is None:
            self.y.store(row, values)
            return
        with f.when(row + f.lanes <= self.room):
            self.y.store(row, values)
        with f.when(row + f.lanes > self.room, rare=True):
            for i in f.range(row, self.room):
                self.y[i] = values.lane(i - row)


def _blocks(f: Frame, matrices: Pointer, bounded: bool = False) -> Iterator[_Operands]:
    for block in f.range(0, f.integer("count")):
        line = f.indices("table") + 5 * block
        room = f.integer("limit") - line[2] if bounded else None
        yield _Operands(
            matrices + line[0], f.m + line[1], f.m + line[2], line[3], line[4], room
        )


def by_rows(f: Frame, changing: bool = False) -> None:
    """A dot product per row. Matrices that are ``changing`` are in memory."""
    n = f.lanes
    for b in _blocks(f, f.m if changing else f.constants("matrices")):
        last = (b.columns - 1) & -n
        inside, odd_start = f.before(b.columns - last), last & n
        for row in f.range(0, b.rows):
            w = b.w + row * b.columns
            even = f.cell(inside.choose(w.load(last) * b.x.load(last), 0))
            odd = f.cell(odd_start.differs(0).choose(w.load(0) * b.x.load(0), 0))
            for j in f.range(odd_start, last, 2 * n):
                even.value += w.load(j) * b.x.load(j)
                odd.value += w.load(j + n) * b.x.load(j + n)
            b.y[row] = (even.value + odd.value).total()


def by_one_column(f: Frame, bounded: bool) -> None:
    """``by_columns`` for matrices of one column, as one-dimensional encoders are."""
    for b in _blocks(f, f.constants("matrices"), bounded):
        x = f.value(f.vector, b.x[0])
        for i in f.range(0, b.rows, f.lanes):
            b.store(f, i, b.w.load(i) * x)


def _add_columns(f: Frame, b: _Operands, spikes: bool) -> None:
    """``y = w @ x``. With ``spikes``, it reads only the columns where x is not 0."""
    n, i = f.lanes, f.cell(0)
    found, count = find_nonzero(f, b.x, b.columns) if spikes else (None, b.columns)
    with f.as_long_as(lambda: b.rows - i.value > (PANEL - 1) * n):
        w, sums = b.w + i.value * b.columns, [f.cell(f.zeros) for _ in range(PANEL)]
        for k in f.range(0, count):
            j = k if found is None else found[k]
            column, x = w + j * (PANEL * n), f.value(f.vector, b.x[j])
            for part, total in enumerate(sums):
                total.value += column.load(part * n) * x
        for total in sums:
            b.store(f, i.value, total.value)
            i.value += n
    for row in f.range(i.value, b.rows, n):
        w, now, then = b.w + row * b.columns, f.cell(f.zeros), f.cell(f.zeros)
        for k in f.range(0, count):
            j = k if found is None else found[k]
            # Two sums in turn halve the wait for each.
            now.value, then.value = then.value, now.value + w.load(j * n) * b.x[j]
        b.store(f, row, now.value + then.value)


def by_columns(f: Frame, bounded: bool, spikes: bool = False) -> None:
    """
    A sum of columns, for matrices packed as panels of rows.

    It writes whole vectors, so blocks must come in the order of their outputs.
    """
    for b in _blocks(f, f.constants("matrices"), bounded):
        _add_columns(f, b, spikes)


def by_spikes(f: Frame, bounded: bool) -> None:
    """``by_columns``, reading only the columns of neurons that fired."""
    by_columns(f, bounded, spikes=True)


def find_nonzero(f: Frame, x: Pointer, size: Value) -> tuple[Pointer, Value]:
    """
    List where ``x`` is not zero, and count those places, without a branch on any.

    For each byte, the argument ``bits`` has the positions of its set bits, and later
    their number. The list is written at the argument ``found``.
    """
    table, count = f.indices("bits"), f.cell(0)
    found = Pointer(f, I32, f.memory("found").text)
    for j in f.range(0, size, f.lanes):
        bits = (x.load(j).differs(0) & f.before(size - j)).bit_set()
        for shift in range(0, f.lanes, 8):
            byte = (bits >> shift) & 255
            found.store(count.value, table.load(8 * byte, 8) + (j + shift).to(I32), 8)
            count.value += table[8 * 256 + byte]
    return found, count.value


def by_patches(f: Frame, spikes: bool) -> None:
    """A convolution: ``by_columns`` for each position's patch."""
    taps, channels, filters = map(f.integer, ("taps", "channels", "filters"))
    x, patch = f.memory("x"), f.memory("patch")
    for position in f.range(0, f.integer("positions")):
        for tap in f.range(0, taps):
            source = f.indices("sources")[position * taps + tap]
            inside = x + (source < 0).choose(0, source)
            for j in f.range(0, channels, f.lanes):
                patch.store(tap * channels + j, (source < 0).choose(0, inside.load(j)))
        w, y = f.constants("matrix"), f.memory("y") + position * filters
        _add_columns(f, _Operands(w, patch, y, filters, taps * channels), spikes)


def add_to(
    f: Frame,
    state: Pointer,
    residual: Pointer | None,
    change: Value,
    inside: Value | None = None,
) -> Value:
    """Add to a vector of state, with Kahan's sum if it has a residual, and give it."""
    places = {"state": state} | ({"state.residual": residual} if residual else {})
    old = {name: place.load(0) for name, place in places.items()}
    formula = passes.COMPENSATED_SUM if residual else passes.SUM
    new = render(f, formula, old | {"change": change}, f.vector)
    for name, place in places.items():
        place.store(
            0, new[name] if inside is None else inside.choose(new[name], old[name])
        )
    return new["state"]


def add_outer(
    f: Frame, decays: tuple[bool, ...], compensated: bool, product: bool
) -> None:
    """
    ``W += sum(outer(left_i, right_i) + decay_i[:, None] * W)``, in one pass.

    With ``product``, the same pass gives ``y = W @ x`` for the new weights.
    """
    rows, backwards = f.integer("rows"), (f.context[STEP] & 1).differs(0)
    # Each step starts with the rows that the last one left in the cache.
    for i in f.range(0, rows):
        _learn_row(f, backwards.choose(rows - 1 - i, i), decays, compensated, product)


def _learn_row(
    f: Frame, row: Value, decays: tuple[bool, ...], compensated: bool, product: bool
) -> None:
    columns, rules, total = f.integer("columns"), range(len(decays)), f.cell(f.zeros)
    w, last = f.memory("weights") + row * columns, (columns - 1) & -f.lanes
    lost = f.memory("residual") + row * columns if compensated else None
    lefts = [f.value(f.vector, f.memory(f"left{i}")[row]) for i in rules]
    rates = [f.value(f.vector, f.memory(f"decay{i}")[row]) for i in rules if decays[i]]

    def learn(j: Value, inside: Value | None = None) -> None:
        terms = [left * f.memory(f"right{i}").load(j) for i, left in enumerate(lefts)]
        terms += [rate * w.load(j) for rate in rates]
        new = add_to(f, w + j, lost and lost + j, sum(terms[1:], terms[0]), inside)
        if product:
            term = new * f.memory("x").load(j)
            total.value += term if inside is None else inside.choose(term, 0)

    changes = reduce(or_, (factor.lane(0).differs(0) for factor in (*lefts, *rates)))
    with f.when(changes | product):
        for j in f.range(0, last, f.lanes):
            learn(j)
        learn(last, f.before(columns - last))
    if product:
        f.memory("y")[row] = total.value.total()


def least_squares_gain(f: Frame) -> None:
    """``gain = Px / (1 + x . Px)``; then ``Px`` is negated, ready for ``add_outer``."""
    x, product, gain = map(f.memory, ("x", "product", "gain"))
    norm = f.cell(1, f.real)
    for i in f.range(0, f.integer("size")):
        norm.value += x[i] * product[i]
    for i in f.range(0, f.integer("size")):
        gain[i] = product[i] / norm.value
        product[i] = -product[i]
