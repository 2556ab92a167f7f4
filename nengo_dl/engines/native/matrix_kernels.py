"""
Matrix products, and the changes that learning rules make to matrices.

The products take a table with a line per block: where its matrix, ``x`` and ``y`` are,
and its rows and columns.
"""

from nengo_dl.engines.native.compiling import Pointer, helper
from nengo_dl.engines.native.pointers import (
    as_indices,
    at,
    copy_eight,
    filled,
    indices,
    lanes,
    like,
    load,
    store,
)
from nengo_dl.engines.native.vectors import first, nonzero_bits, total

#: Vectors in a panel of rows, which the products by columns keep in registers.
PANEL = 4


def by_rows(a: Pointer, m: Pointer, c: Pointer) -> int:
    """A dot product per row. Matrices with no address, ``a[2]``, are in memory."""
    table, n = indices(a[1]), lanes(m)
    matrices = like(a[2], m) if a[2] else m
    for line in range(0, 5 * a[0], 5):
        w = at(matrices, table[line])
        x, y = at(m, table[line + 1]), at(m, table[line + 2])
        columns = table[line + 4]
        last = (columns - 1) & -n
        for row in range(table[line + 3]):
            even = first(load(w, last) * load(x, last), columns - last)
            odd = filled(m, 0)
            if last & n:
                odd = load(w, 0) * load(x, 0)
            for j in range(last & n, last, 2 * n):
                even += load(w, j) * load(x, j)
                odd += load(w, j + n) * load(x, j + n)
            y[row] = total(even + odd)
            w = at(w, columns)
    return 0


def by_one_column(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``by_columns`` for matrices of one column, as one-dimensional encoders are."""
    table, matrices = indices(a[1]), like(a[2], m)
    for line in range(0, 5 * a[0], 5):
        w, y = at(matrices, table[line]), at(m, table[line + 2])
        x = filled(m, m[table[line + 1]])
        for i in range(0, table[line + 3], lanes(m)):
            store(y, i, load(w, i) * x)
    return 0


@helper
def _add_columns(
    w: Pointer,
    x: Pointer,
    y: Pointer,
    line: Pointer,
    chosen: Pointer,
    count: int,
    every: bool,
) -> None:
    """``y = w @ x``, from ``every`` column or from the ``chosen`` ones."""
    n, rows, columns, i = lanes(w), line[3], line[4], 0
    while rows - i > (PANEL - 1) * n:
        s0 = s1 = s2 = s3 = filled(w, 0)
        for k in range(count):
            j = k if every else chosen[k]
            column, value = at(w, j * PANEL * n), filled(w, x[j])
            s0 += load(column, 0) * value
            s1 += load(column, n) * value
            s2 += load(column, 2 * n) * value
            s3 += load(column, 3 * n) * value
        store(y, i, s0)
        store(y, i + n, s1)
        store(y, i + 2 * n, s2)
        store(y, i + 3 * n, s3)
        w, i = at(w, columns * PANEL * n), i + PANEL * n
    while i < rows:
        s0 = s1 = filled(w, 0)
        for k in range(count):
            j = k if every else chosen[k]
            s0, s1 = s1, s0 + load(w, j * n) * x[j]  # Two sums halve the wait for each.
        store(y, i, s0 + s1)
        w, i = at(w, columns * n), i + n


def by_columns(a: Pointer, m: Pointer, c: Pointer) -> int:
    """
    A sum of columns, for matrices packed as panels of rows.

    It writes whole vectors, so blocks must come in the order of their outputs.
    """
    table, matrices = indices(a[1]), like(a[2], m)
    for block in range(a[0]):
        line = at(table, 5 * block)
        w, x, y = at(matrices, line[0]), at(m, line[1]), at(m, line[2])
        _add_columns(w, x, y, line, line, line[4], True)
    return 0


@helper
def find_nonzero(x: Pointer, size: int, found: Pointer, table: Pointer) -> int:
    """
    List where ``x`` is not zero, and count those places, without a branch on any.

    For each byte, ``table`` has the positions of its set bits, and later their number.
    """
    count = 0
    for j in range(0, size, lanes(x)):
        bits = nonzero_bits(first(load(x, j), size - j))
        for shift in range(0, lanes(x), 8):
            byte = (bits >> shift) & 255
            copy_eight(at(found, count), at(table, 8 * byte), j + shift)
            count += table[8 * 256 + byte]
    return count


def by_spikes(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``by_columns``, reading only the columns of neurons that fired."""
    table, matrices, bits = indices(a[1]), like(a[2], m), indices(a[3])
    found = as_indices(at(m, a[4]))
    for block in range(a[0]):
        line = at(table, 5 * block)
        w, x, y = at(matrices, line[0]), at(m, line[1]), at(m, line[2])
        count = find_nonzero(x, line[4], found, bits)
        _add_columns(w, x, y, line, found, count, False)
    return 0


def by_patches(a: Pointer, m: Pointer, c: Pointer) -> int:
    """A convolution: ``by_columns``, or ``by_spikes``, for each position's patch."""
    w, x, y = like(a[0], m), at(m, a[1]), at(m, a[2])
    taps, channels, sources, line = a[4], a[5], indices(a[6]), indices(a[7])
    patch, found = at(m, a[9]), as_indices(at(m, a[10]))
    for position in range(a[3]):
        for tap in range(taps):
            source = sources[position * taps + tap]
            for j in range(0, channels, lanes(m)):
                values = load(x, source + j) if source >= 0 else filled(m, 0)
                store(patch, tap * channels + j, values)
        output = at(y, position * line[3])
        if a[8]:
            count = find_nonzero(patch, line[4], found, indices(a[8]))
            _add_columns(w, patch, output, line, found, count, False)
        else:
            _add_columns(w, patch, output, line, line, line[4], True)
    return 0


def add_outer(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``W += outer(left, right) + decay[:, None] * W``; no decay if it is at -1."""
    rows, columns, n = a[0], a[1], lanes(m)
    left, right, last = at(m, a[3]), at(m, a[4]), (columns - 1) & -n
    for row in range(rows):
        w, scale = at(m, a[2] + row * columns), left[row]
        decay = m[a[5] + row] if a[5] >= 0 else scale - scale
        if scale != 0 or decay != 0:
            for j in range(0, last, n):
                old = load(w, j)
                store(w, j, old + (scale * load(right, j) + decay * old))
            old = load(w, last)
            change = scale * load(right, last) + decay * old
            store(w, last, old + first(change, columns - last))
    return 0


def least_squares_gain(a: Pointer, m: Pointer, c: Pointer) -> int:
    """``gain = Px / (1 + x . Px)``; then ``Px`` is negated, ready for ``add_outer``."""
    x, product, gain = at(m, a[1]), at(m, a[2]), at(m, a[3])
    norm = 1.0
    for i in range(a[0]):
        norm += x[i] * product[i]
    for i in range(a[0]):
        gain[i] = product[i] / norm
        product[i] = -product[i]
    return 0
