"""The functions of NumPy, ``math`` and Python itself, for arguments that change."""

import builtins
import copy
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
import scipy.special

from nengo_dl.expr.tracing import arrays, fourier, indexing, reductions, values
from nengo_dl.expr.tracing.arrays import (
    Selected,
    Symbolic,
    Traced,
    arranged,
    as_python,
    as_traced,
    call_ufunc,
    choose,
    concrete,
    deliver,
    is_changing,
    under_masks,
)
from nengo_dl.expr.tracing.elementary import Elementary
from nengo_dl.expr.tracing.refusal import refuse
from nengo_dl.expr.tracing.values import FLAG, FLOAT, WHOLE

Function = Callable[..., Any]

_MAX_KNOTS, _MAX_SORTED = 32, 64


def _astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    if isinstance(x, Selected):
        return Selected(_astype(x.full, dtype), x.mask, x.axis)
    array = as_traced(x)
    dtype = (
        array.dtype if dtype is None else np.dtype(getattr(dtype, "_the_real", dtype))
    )
    if not copy and dtype == array.dtype and not array.number:
        return array
    return arrays.result(values.cast(array.value, dtype), array.shape, array.number)


def _array(
    x: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0
) -> Any:
    if isinstance(x, Selected):
        return _astype(x, dtype) if copy or dtype else x
    array = as_traced(_astype(x, dtype, bool(copy)))
    shape = (1,) * (ndmin - array.ndim) + array.shape
    return Traced(array.contents, array.grid.reshape(shape))


def _as_array(x: Any, dtype: Any = None) -> Any:
    return _array(x, dtype, copy=False)


def _moving(function: Function) -> Function:
    """For a function that selects or arranges the elements of its first argument."""

    def move(x: Any, *args: Any, **options: Any) -> Any:
        options = {name: concrete(option) for name, option in options.items()}
        return _as_array(x).moved(
            lambda grid: function(grid, *concrete(args), **options)
        )

    return move


def _joining(function: Function) -> Function:
    return lambda parts, *args, **options: arranged(
        lambda grids: function(grids, *args, **options), list(parts)
    )


def _padding(function: Function) -> Function:
    """For one that also fills in zeros."""
    return lambda x, *args: arranged(lambda g: function(g[0], *concrete(args[:1])), [x])


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Traced:
    array = as_traced(np.zeros(concrete(shape), dtype or as_traced(fill_value).dtype))
    array[...] = fill_value
    return array


def _full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    if isinstance(x, Selected):
        return Selected(_full_like(x.full, fill_value, dtype), x.mask, x.axis)
    return _full(as_traced(x).shape, fill_value, dtype or as_traced(x).dtype)


def _where(flag: Any, *choices: Any) -> Any:
    if choices:
        return choose(flag, *choices)
    return indexing.nonzero(flag) if is_changing(flag) else call(np.nonzero, flag)


def _clip(
    x: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **limits: Any
) -> Any:
    low, high = limits.pop("min", a_min), limits.pop("max", a_max)
    x = call_ufunc(np.positive, x) if low is None else call_ufunc(np.maximum, x, low)
    return deliver(
        x if high is None else call_ufunc(np.minimum, x, high), out, **limits
    )


def _round(x: Any, decimals: int = 0, out: Any = None) -> Any:
    if decimals < 0 or _as_array(x).dtype.kind != "f":
        refuse("rounds to tens, or rounds whole numbers")
    scale = 10.0**decimals
    return deliver(call_ufunc(np.rint, call_ufunc(np.multiply, x, scale)) / scale, out)


def _select(flags: Any, choices: Any, default: Any = 0) -> Any:
    for flag, choice in reversed(list(zip(flags, choices, strict=True))):
        default = choose(flag, choice, default)
    return default


def _piecewise(x: Any, flags: Any, pieces: Any) -> Any:
    x, y = as_traced(x), _full_like(x, 0)
    flags = list(flags) if isinstance(flags, list | tuple) else [flags]
    if len(pieces) == len(flags) + 1:
        flags.append(call_ufunc(np.logical_not, reduce(operator.or_, flags)))
    for flag, piece in zip(flags, pieces, strict=True):
        y[...] = choose(flag, piece(x) if callable(piece) else piece, y)
    return y


def _interpolate(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    xp, fp = (np.asarray(concrete(points), float) for points in (xp, fp))
    x = _astype(x, FLOAT)
    if len(xp) > _MAX_KNOTS and as_traced(x).value.timed:
        table: Function = partial(np.interp, xp=xp, fp=fp, left=left, right=right)
        return arrays.apply(Elementary("interp", table, None), x)
    if len(xp) > _MAX_KNOTS or not (np.diff(xp) > 0).all():
        refuse(f"interpolates between more than {_MAX_KNOTS} points, or unsorted ones")
    y = fp[0] if left is None else left
    for start, height, slope in zip(xp, fp, np.diff(fp) / np.diff(xp), strict=False):
        y = choose(x < start, y, slope * (x - start) + height)
    y = choose(x >= xp[-1], fp[-1], y)
    return (y if right is None else choose(x > xp[-1], right, y))[()]


def _search(edges: Any, x: Any, side: str = "left") -> Any:
    edges, x = as_traced(edges), as_traced(x)[..., None]
    return reductions.total(edges < x if side == "left" else edges <= x, -1)


def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    if (np.diff(concrete(bins)) < 0).any():
        refuse("has bins in falling order")
    return _search(bins, x, "left" if right else "right")


def _ranks(x: Any) -> Traced:
    """Whether each element (a column) belongs at each place (a row), once sorted."""
    x = as_traced(x)
    if x.ndim != 1 or x.size > _MAX_SORTED:
        refuse(f"sorts more than a vector of {_MAX_SORTED} elements")
    earlier = as_traced(np.tri(x.size, k=-1, dtype=bool))
    ranks = reductions.total((x < x[:, None]) | ((x == x[:, None]) & earlier), 1)
    return ranks == as_traced(np.arange(x.size)[:, None])


def _sort(x: Any) -> Traced:
    return reductions.total(choose(_ranks(x), x, 0), 1)


def _median(x: Any) -> Any:
    ordered = _sort(as_traced(x).ravel())
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _average(x: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return reductions.mean(x, axis)
    if as_traced(x).shape != (weights := as_traced(weights)).shape:
        refuse("has weights of another shape than its values")
    return reductions.total(weights * x, axis) / reductions.total(weights, axis)


def _pad(x: Any, width: Any, mode: str = "constant") -> Traced:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        refuse(f"pads in the mode {mode}")
    return arranged(lambda grids: np.pad(grids[0], concrete(width), mode), [x])  # type: ignore[call-overload]


def _spaced(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    if as_traced(start).ndim or as_traced(stop).ndim:
        refuse("spaces values between arrays")
    return start + (stop - start) * as_traced(np.linspace(0, 1, num, endpoint))


def joined_along(key: Any) -> Traced:
    """``np.r_[key]``, for arrays and numbers."""
    return arranged(np.hstack, key if isinstance(key, tuple) else [key])


def _difference(x: Any, n: int = 1, axis: int = -1, prepend: Any = None) -> Any:
    if prepend is not None:
        x = arranged(np.hstack, [prepend, x])
    x = as_traced(x).swapaxes(axis, 0)
    for _ in range(n):
        x = x[1:] - x[:-1]
    return x.swapaxes(axis, 0)


def _cross(a: Any, b: Any) -> Traced:
    a, b = as_traced(a), as_traced(b)
    if not a.shape == b.shape == (3,):
        refuse("takes a cross product of something else than two vectors of three")
    return a[[1, 2, 0]] * b[[2, 0, 1]] - a[[2, 0, 1]] * b[[1, 2, 0]]


def _cofactors(matrix: Any) -> Traced:
    matrix = call_ufunc(np.multiply, matrix, 1.0)
    if matrix.shape == (2, 2):
        (a, b), (c, d) = matrix
        return as_traced([[d, -c], [-b, a]])
    if matrix.shape != (3, 3):
        refuse("inverts a changing matrix that is not 2 by 2 or 3 by 3")
    return as_traced([_cross(matrix[i - 2], matrix[i - 1]) for i in range(3)])


def _determinant(matrix: Any) -> Any:
    return reductions.total(as_traced(matrix)[0] * _cofactors(matrix)[0])


def _inverse(matrix: Any) -> Traced:
    if not is_changing(matrix):
        return call(np.linalg.inv, matrix)
    return _cofactors(matrix).T / _determinant(matrix)


def _log_sum_exp(x: Any) -> Any:
    top = reductions.largest(x)
    return top + call_ufunc(np.log, reductions.total(call_ufunc(np.exp, x - top)))


def _of_time(function: Function) -> Function:
    """For an elementwise function that NumPy alone can compute."""
    return lambda x, *args, **options: arrays.apply(
        Elementary(
            function.__name__, lambda v: function(v, *concrete(args), **options), None
        ),
        x,
    )


def _sliding(function: Function) -> Function:
    """For a convolution with one fixed argument."""

    def slide(a: Any, v: Any, mode: str = "") -> Traced:
        options = {"mode": mode} if mode else {}
        if is_changing(a):
            return reductions.linear(lambda x: function(x, concrete(v), **options), a)
        return reductions.linear(lambda x: function(concrete(a), x, **options), v)

    return slide


def _einsum(subscripts: str, *operands: Any) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not arrow or "." in inputs or any(len(set(t)) < len(t) for t in terms):
        refuse("calls einsum with an ellipsis, a diagonal or no arrow")
    letters = list(dict.fromkeys(output + "".join(terms)))
    factors = []
    for term, operand in zip(terms, operands, strict=True):
        order = sorted(range(len(term)), key=lambda i: letters.index(term[i]))
        key = tuple(slice(None) if letter in term else None for letter in letters)
        factors.append(as_traced(operand).transpose(order)[key])
    product, summed = reduce(operator.mul, factors), range(len(output), len(letters))
    return reductions.total(product, tuple(summed)) if summed else 1 * product


def _copy_to(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    deliver(as_traced(src), dst, where)


def _put_mask(array: Traced, mask: Any, new: Any) -> None:
    if as_traced(new).size != 1 and as_traced(new).shape != array.shape:
        refuse("repeats values under a mask")
    array[...] = choose(mask, new, array)


def _fill_diagonal(array: Traced, new: Any) -> None:
    array[np.diag_indices(min(array.shape), array.ndim)] = new


def _finite(x: Any, nan: float = 0.0) -> Any:
    largest = np.finfo(float).max
    return choose(x != x, nan, _clip(x, -largest, largest))[()]


def _is_close(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    distance = abs(call_ufunc(np.subtract, a, b))
    return distance <= atol + rtol * call_ufunc(np.absolute, b)


def _sinc(x: Any) -> Any:
    y = math.pi * choose(as_traced(x) == 0, 1e-20, x)
    return call_ufunc(np.sin, y) / y


def _softmax(x: Any, axis: int | None = None) -> Any:
    weights = call_ufunc(np.exp, x - reductions.largest(x, axis, keepdims=True))
    return weights / reductions.total(weights, axis, keepdims=True)


def _extreme(function: Function, beats: Function) -> Function:
    """Python's ``max`` or ``min``, which keep the first of equals, with no branch."""

    def extreme(*args: Any, **options: Any) -> Any:
        if options:
            return function(*args, **options)
        best, *others = args[0] if len(args) == 1 else args
        for other in others:
            if not is_changing((best, other)):
                best = function(best, other)
                continue
            if as_traced(best).size != 1 or as_traced(other).size != 1:
                refuse("takes the truth of several values at once")
            python = all(map(arrays.is_python, (best, other)))
            best = choose(beats(other, best), other, best)
            best = as_python(best) if python else best[()]
        return best

    return extreme


def _length(x: Any) -> Any:
    if isinstance(x, Selected):
        return x.length if x.axis == -x.ndim else len(x.full)
    return len(x)


def _python_sum(items: Any, start: Any = 0) -> Any:
    if isinstance(items, Traced | Selected) and items.ndim:
        return start + reductions.total(items, 0)
    return sum(items, start)


def _quantifier(builtin: Function, reduction: Function) -> Function:
    return lambda x: as_python(reduction(x)) if isinstance(x, Symbolic) else builtin(x)


def _scalar(dtype: np.dtype) -> Function:
    """``float``, ``int`` or ``bool``."""
    return lambda x: as_python(x, dtype)


def _from_math(ufunc: np.ufunc, dtype: np.dtype | None = None) -> Function:
    def function(*args: Any) -> Any:
        if len(args) != ufunc.nin:
            refuse(f"calls math.{ufunc.__name__} with {len(args)} arguments")
        return as_python(call_ufunc(ufunc, *map(_scalar(FLOAT), args)), dtype)

    return function


def _named(
    module: Any, names: str, make: Callable[[Any], Function]
) -> dict[Any, Function]:
    return {
        getattr(module, name): make(getattr(module, name)) for name in names.split()
    }


_MOVES = (
    "reshape ravel transpose squeeze expand_dims swapaxes moveaxis flip fliplr flipud "
    "roll tile repeat take delete broadcast_to atleast_1d atleast_2d split array_split "
    "diagonal"
)

#: These may give a view or change an argument, so they serve for known arrays too.
ALWAYS: dict[Any, Function] = {
    **_named(np, _MOVES, _moving),
    **_named(np, "asarray asanyarray ascontiguousarray", lambda _: _as_array),
    np.array: _array,
    np.where: _where,
    np.clip: _clip,
    np.copyto: _copy_to,
    np.putmask: _put_mask,
    np.fill_diagonal: _fill_diagonal,
    np.empty: lambda shape, dtype=float: _full(shape, 0, dtype),
    np.empty_like: lambda x, dtype=None: _full_like(x, 0, dtype),
    np.dot: reductions.dot,
    np.outer: reductions.outer,
    len: _length,
    **fourier.TRANSFORMS,
}

#: The rest, which only arguments that change need.
FUNCTIONS: dict[Any, Function] = {
    **_named(np, "concatenate stack hstack vstack column_stack", _joining),
    **_named(np, "diag tril triu", _padding),
    **_named(np, "convolve correlate", _sliding),
    **_named(np, "shape ndim size", lambda f: lambda x, *a: f(as_traced(x).grid, *a)),
    **_named(
        np, "float64 float32 int64 int32 bool_", lambda t: lambda x: _astype(x, t)[()]
    ),
    np.append: lambda a, b, axis=None: arranged(
        lambda g: np.append(g[0], g[1], axis), [a, b]
    ),
    np.copy: _array,
    np.real: _as_array,
    np.isscalar: lambda x: isinstance(x, Traced) and x.number,
    np.full: _full,
    np.full_like: _full_like,
    np.zeros_like: lambda x, dtype=None: _full_like(x, 0, dtype),
    np.ones_like: lambda x, dtype=None: _full_like(x, 1, dtype),
    np.nonzero: indexing.nonzero,
    np.flatnonzero: lambda x: indexing.nonzero(as_traced(x).ravel())[0],
    np.select: _select,
    np.round: _round,
    np.around: _round,
    np.fix: partial(call_ufunc, np.trunc),
    np.piecewise: _piecewise,
    np.nan_to_num: lambda x, nan=0.0: under_masks(partial(_finite, nan=nan), x),
    np.isclose: _is_close,
    np.allclose: lambda *args, **kw: as_python(
        reductions.all_of(_is_close(*args, **kw))
    ),
    np.interp: _interpolate,
    np.polyval: lambda p, x: reduce(lambda y, c: y * _as_array(x) + c, p, 0.0),
    np.sinc: _sinc,
    np.diff: _difference,
    np.cumsum: partial(reductions.linear, np.cumsum),
    np.sum: reductions.total,
    np.prod: reductions.product,
    np.mean: reductions.mean,
    np.average: _average,
    np.median: _median,
    np.sort: _sort,
    np.argsort: lambda x: reductions.total(_ranks(x) * np.arange(len(x)), 1),
    np.searchsorted: _search,
    np.digitize: _digitize,
    np.pad: _pad,
    np.linspace: _spaced,
    np.ptp: lambda x, axis=None: (
        reductions.largest(x, axis) - reductions.smallest(x, axis)
    ),
    np.array_equal: lambda a, b: (
        as_traced(a).shape == as_traced(b).shape
        and as_python(reductions.all_of(as_traced(a) == b))
    ),
    np.insert: lambda x, at, new: arranged(
        lambda g: np.insert(g[0], concrete(at), g[1]), [x, new]
    ),
    np.gradient: lambda x, *h: reductions.linear(
        lambda v: np.gradient(v, *concrete(h)), x
    ),
    np.var: reductions.variance,
    np.std: reductions.deviation,
    **_named(np, "max amax", lambda _: reductions.largest),
    **_named(np, "min amin", lambda _: reductions.smallest),
    np.any: reductions.any_of,
    np.all: reductions.all_of,
    np.count_nonzero: reductions.count_nonzero,
    np.argmax: partial(reductions.place_of, reductions.largest),
    np.argmin: partial(reductions.place_of, reductions.smallest),
    np.inner: lambda a, b: reductions.dot(a, as_traced(b).T),
    np.vdot: lambda a, b: reductions.dot(as_traced(a).ravel(), as_traced(b).ravel()),
    np.trace: lambda x: reductions.total(as_traced(x).diagonal()),
    np.einsum: _einsum,
    np.cross: _cross,
    np.linalg.norm: reductions.norm,
    np.linalg.det: _determinant,
    np.linalg.inv: _inverse,
    np.linalg.solve: lambda a, b: reductions.dot(_inverse(a), b),
    scipy.special.softmax: _softmax,
    scipy.special.logsumexp: _log_sum_exp,
    np.cumprod: lambda x: as_traced(
        list(accumulate(as_traced(x).ravel(), operator.mul))
    ),
    math.prod: lambda items: reduce(operator.mul, items, 1),
    math.fsum: lambda items: as_python(sum(items), FLOAT),
    **_named(
        math,
        "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt fabs "
        "fmod copysign isnan isinf isfinite radians degrees",
        lambda f: _from_math(getattr(np, f.__name__)),
    ),
    **_named(
        math,
        "asin acos atan atan2 atanh",
        lambda f: _from_math(getattr(np, f"arc{f.__name__[1:]}")),
    ),
    **_named(
        math, "floor ceil trunc", lambda f: _from_math(getattr(np, f.__name__), WHOLE)
    ),
    math.hypot: lambda *args: as_python(reductions.norm(list(args))),
    math.pow: _from_math(np.power),
    math.erf: _from_math(scipy.special.erf),
    float: _scalar(FLOAT),
    int: _scalar(WHOLE),
    bool: _scalar(FLAG),
    round: _from_math(np.rint, WHOLE),
    max: _extreme(builtins.max, operator.gt),
    min: _extreme(builtins.min, operator.lt),
    sum: _python_sum,
    any: _quantifier(any, reductions.any_of),
    all: _quantifier(all, reductions.all_of),
}
ALWAYS |= {f: FUNCTIONS[f] for f in (max, min, sum, any, all)}
ALWAYS[copy.copy] = lambda x: x.copy() if isinstance(x, Symbolic | list) else x + 0

# Packages whose functions compute from their arguments alone, but for those named.
PACKAGES = ("numpy", "math", "scipy")
_PURE: tuple[str, ...] = (
    "numpy",
    "math",
    "scipy.special",
    "scipy.linalg",
    "scipy.signal",
)
_PURE += ("nengo.utils.filter_design", "nengo.utils.numpy")
_IMPURE: tuple[str, ...] = (
    "random",
    "load",
    "save",
    "file",
    "txt",
    "regex",
    "memmap",
    "set",
    "get",
    "info",
)
_IMPURE += (
    "show",
    "test",
    "print",
    "ctypes",
    "datetime",
    "errstate",
    "empty",
    "ndarray",
)
_MADE = (np.number, np.bool_, np.dtype, np.finfo)


def knows(function: object) -> bool:
    """Whether a library's function is known to have no effect, and to read no state."""
    if isinstance(function, np.ufunc):  # np.frompyfunc makes one of any function.
        return any(types[-1] != "O" for types in function.types)
    if function in ALWAYS or function in FUNCTIONS:
        return True
    module, name = (getattr(function, a, None) for a in ("__module__", "__name__"))
    if not (isinstance(module, str) and isinstance(name, str)):
        return False
    if isinstance(function, type) and not issubclass(function, _MADE):
        return False
    return any(f"{module}.".startswith(f"{package}.") for package in _PURE) and not any(
        word in f"{module}.{name}" for word in _IMPURE
    )


def _traced_result(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map(_traced_result, x))
    if type(x) is np.ndarray:
        # What cannot be written may be a view of an argument, which this copy is not.
        owner = (
            None if x.flags.writeable else "a view from a function that is not traced"
        )
        return arrays.fresh(values.literal(x), x.shape, owner)
    if not isinstance(x, int | float | str | np.generic | np.dtype | np.finfo | None):
        refuse(f"makes an object of type {type(x).__name__}")
    return x


def call(function: Function, *args: Any, **options: Any) -> Any:
    """Call a function that is in the tables here, or is pure."""
    if args and isinstance(args[0], fourier.Complex) and function in fourier.OF_COMPLEX:
        return fourier.OF_COMPLEX[function](*args, **options)
    if isinstance(function, np.ufunc):
        return call_ufunc(function, *args, **options)
    if function in ALWAYS:
        return ALWAYS[function](*args, **options)
    if not is_changing((args, list(options.values()))):
        options = {name: concrete(option) for name, option in options.items()}
        return _traced_result(function(*concrete(args), **options))
    name = f"{function.__module__}.{function.__name__}"
    if name.startswith("scipy.signal.") and name.endswith((".square", ".sawtooth")):
        return _of_time(function)(*args, **options)  # That module is slow to import.
    if function not in FUNCTIONS:
        refuse(f"calls {function.__name__} on a changing value")
    return FUNCTIONS[function](*args, **options)


def ufunc_method(ufunc: np.ufunc, name: str) -> Function:
    """``ufunc.outer`` or ``ufunc.reduce``."""
    known: dict[object, Function] = {
        np.add: np.sum,
        np.maximum: np.max,
        np.minimum: np.min,
    }
    reduction = known.get(ufunc)
    if name == "reduce" and reduction:
        return lambda x, axis=0: call(reduction, x, axis)
    if name != "outer":
        refuse(f"calls {ufunc.__name__}.{name}")
    return lambda a, b: call_ufunc(
        ufunc, as_traced(a)[(..., *[None] * as_traced(b).ndim)], b
    )


def _to_list(x: Any) -> Any:
    return [_to_list(row) for row in x] if as_traced(x).ndim else as_python(x)


_AS_FUNCTIONS = (
    "sum prod mean var std max min any all argmax argmin cumsum nonzero round clip dot "
    "trace ravel squeeze swapaxes repeat take diagonal"
)
Symbolic.methods.update(
    {name: partial(call, getattr(np, name)) for name in _AS_FUNCTIONS.split()},
    **{
        name: _moving(getattr(np.ndarray, name))
        for name in ("reshape", "transpose", "flatten")
    },
    astype=_astype,
    copy=lambda x: _astype(x, None),
    item=lambda x, *index: as_python(x.ravel()[index] if index else x),
    tolist=_to_list,
    fill=lambda x, new: x.__setitem__(..., new),
    __matmul__=reductions.dot,
    __getitem__=indexing.get,
    __setitem__=indexing.put,
)
