"""
What a trace records: a graph of flat vectors.

Make them with the functions here. Equal values are then one object, and whatever is
made of literals alone is a literal.
"""

import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from nengo_dl.expr.tracing import elementary
from nengo_dl.expr.tracing.elementary import Elementary
from nengo_dl.expr.tracing.refusal import refuse

FLOAT, WHOLE, FLAG = np.dtype(float), np.dtype(np.int64), np.dtype(bool)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A vector. It is ``timed`` if it depends on nothing but the clock."""

    size: int
    dtype: np.dtype
    args: tuple["Value", ...]
    timed: bool

    def compute(self, *args: np.ndarray) -> np.ndarray:
        """Its elements from those of its arguments, all as ``(cases or 1, size)``."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Given(Value):
    """What an array holds before the step."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Value):
    """Numbers that are known while tracing."""

    data: np.ndarray

    def compute(self, *args: np.ndarray) -> np.ndarray:
        return self.data[None]


@dataclass(frozen=True, eq=False, repr=False)
class Mapped(Value):
    """An elementwise function of vectors of this size, and of single literals."""

    function: Elementary

    def compute(self, *args: np.ndarray) -> np.ndarray:
        return self.function.numpy(*args).astype(self.dtype, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class Gathered(Value):
    """``concatenate(args)[index]``. No argument is itself gathered."""

    index: np.ndarray

    def compute(self, *args: np.ndarray) -> np.ndarray:
        if len(args) == 1:
            return args[0][:, self.index]
        cases = max(map(len, args))
        parts = [np.broadcast_to(x, (cases, x.shape[1])) for x in args]
        return np.concatenate(parts, axis=1)[:, self.index]


@dataclass(frozen=True, eq=False, repr=False)
class Summed(Value):
    """The sum of each of ``size`` equal runs of its argument."""

    def compute(self, *args: np.ndarray) -> np.ndarray:
        return args[0].reshape(len(args[0]), self.size, -1).sum(axis=2)


@dataclass(frozen=True, eq=False, repr=False)
class Dotted(Value):
    """A row-major matrix times a vector."""

    def compute(self, *args: np.ndarray) -> np.ndarray:
        matrix, x = args
        return (matrix.reshape(len(matrix), self.size, -1) @ x[:, :, None])[:, :, 0]


@dataclass(frozen=True, eq=False, repr=False)
class LookedUp(Value):
    """A row of a literal table, by a timed index; NaN if it has no such row."""

    def compute(self, *args: np.ndarray) -> np.ndarray:
        table, index = args[0].reshape(-1, self.size), args[1][:, 0]
        valid = (-len(table) <= index) & (index < len(table))
        return np.where(valid[:, None], table[np.where(valid, index, 0)], np.nan)


V = TypeVar("V", bound=Value)
_VALUES: weakref.WeakValueDictionary[object, Value] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


def _one(value: V, detail: Hashable = None) -> V:
    key: object = type(value), value.size, value.dtype, value.args, value.timed, detail
    with _LOCK:
        return _VALUES.setdefault(key, value)  # type: ignore[return-value]


def _frozen(array: np.ndarray) -> tuple[np.ndarray, bytes]:
    data = array.tobytes()
    return np.frombuffer(data, array.dtype), data


def _made(
    cls: Callable[..., Value],
    size: int,
    dtype: np.dtype,
    args: Sequence[Value],
    *more: object,
) -> Value:
    value = cls(size, dtype, tuple(args), all(arg.timed for arg in args), *more)
    if all(isinstance(arg, Literal) for arg in args):
        result = value.compute(*(arg.compute() for arg in args))
        return literal(np.broadcast_to(result, (1, size)))
    return _one(
        value, tuple(x.tobytes() if isinstance(x, np.ndarray) else x for x in more)
    )


def given(name: str, size: int, dtype: np.dtype, timed: bool = False) -> Given:
    """The contents of an array."""
    return _one(Given(size, dtype, (), timed, name), name)


def literal(array: object) -> Literal:
    """A copy of these numbers."""
    array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        refuse(f"uses an array of type {array.dtype}")
    data, key = _frozen(array)
    return _one(Literal(data.size, data.dtype, (), True, data), key)


def mapped(function: Elementary, dtype: np.dtype, *args: Value) -> Value:
    """An elementwise function, whose arguments have one size or else one element."""
    size = max(arg.size for arg in args)
    if function is elementary.WHERE and (chosen := _chosen(*args)) is not None:
        return spread(chosen, size)
    if function.build is None and not all(arg.timed for arg in args):
        refuse(f"calls {function.name}, which has no compiled form")
    parts = [arg if isinstance(arg, Literal) else spread(arg, size) for arg in args]
    return _made(Mapped, size, dtype, parts, function)


def _chosen(flag: Value, a: Value, b: Value) -> Value | None:
    if isinstance(flag, Literal) and flag.data.all() == flag.data.any():
        return a if flag.data.all() else b
    return a if a is b else None


def ufunc(function: np.ufunc, *args: Value, dtype: np.dtype = FLOAT) -> Value:
    """A NumPy function of values."""
    return mapped(elementary.of_ufunc(function), dtype, *args)


def is_ufunc(value: Value, *functions: object) -> bool:
    """Whether a value is the result of one of these."""
    return isinstance(value, Mapped) and value.function.numpy in functions


def is_where(value: Value) -> bool:
    """Whether a value chooses, by its first argument, between the other two."""
    return isinstance(value, Mapped) and value.function is elementary.WHERE


def cast(value: Value, dtype: np.dtype) -> Value:
    """``value.astype(dtype)``."""
    if value.dtype == dtype:
        return value
    if isinstance(value, Literal):
        return literal(value.data.astype(dtype))
    if (
        dtype == FLAG
        and isinstance(value, Summed)
        and value.dtype == WHOLE
        and bounds(value)[0] == 0
    ):
        return ufunc(np.greater, value, literal(0), dtype=FLAG)  # as in ``any_of``
    if dtype == FLAG:
        return mapped(elementary.TO_FLAG, dtype, value)
    if dtype.kind not in "if" or dtype.itemsize < 4:
        refuse(f"computes in {dtype}")
    rounds = dtype.kind == "i" and value.dtype.kind == "f"
    return mapped(elementary.TO_WHOLE if rounds else elementary.WIDEN, dtype, value)


def gathered(parts: Sequence[Value], index: np.ndarray) -> Value:
    """``concatenate(parts)[index]``, for parts of one dtype and no negative index."""
    index, dtype = np.ravel(index).astype(np.intp, copy=False), parts[0].dtype
    # Number the elements of what the parts are made of, and find those that are used.
    starts: dict[Value, int] = {}
    size, places = 0, []
    for part in parts:
        pieces = part.args if isinstance(part, Gathered) else (part,)
        for piece in pieces:
            if piece not in starts:
                starts[piece], size = size, size + piece.size
        own = np.concatenate([starts[p] + np.arange(p.size) for p in pieces])
        places.append(own[part.index] if isinstance(part, Gathered) else own)
    index = np.concatenate(places)[index]
    if not len(index):
        return literal(np.zeros(0, dtype))
    used = list(starts)
    if len(used) > 1:
        owner = np.searchsorted(list(starts.values()), index, side="right") - 1
        counts = np.bincount(owner, minlength=len(used))
        index = index - np.cumsum([p.size for p in used] * (counts == 0))[owner]
        used = [piece for piece, count in zip(used, counts, strict=True) if count]
    if len(used) == 1 and np.array_equal(index, np.arange(used[0].size)):
        return used[0]
    return _made(Gathered, len(index), dtype, used, index)


def spread(value: Value, size: int) -> Value:
    """A value of this size already, or a single one repeated."""
    return value if value.size == size else gathered([value], np.zeros(size, np.intp))


def summed(value: Value, size: int) -> Value:
    """The sums of ``size`` equal runs."""
    return value if value.size == size else _made(Summed, size, value.dtype, [value])


def any_of(flags: Value, size: int = 1) -> Value:
    """Whether any flag is set, in each of ``size`` equal runs."""
    count = summed(cast(flags, WHOLE), size)
    return ufunc(np.greater, count, literal(0), dtype=FLAG)


def dotted(matrix: Value, x: Value) -> Value:
    """A row-major matrix times a vector of the same dtype."""
    return _made(Dotted, matrix.size // x.size, x.dtype, [matrix, x])


def looked_up(table: Literal, index: Value, width: int) -> Value:
    """A row of a table."""
    return cast(_made(LookedUp, width, FLOAT, [table, index]), table.dtype)


def rebuilt(value: Value, args: Sequence[Value]) -> Value:
    """The same operation on other arguments, of the same sizes."""
    if tuple(args) == value.args:
        return value
    if isinstance(value, Mapped):
        return mapped(value.function, value.dtype, *args)
    if isinstance(value, Gathered):
        return gathered(args, value.index)
    return _made(type(value), value.size, value.dtype, args)


def rewritten(
    roots: Sequence[Value],
    rule: Callable[[Value], Value] = lambda value: value,
    swaps: Mapping[Value, Value] | None = None,
) -> list[Value]:
    """The roots with ``swaps`` made, and ``rule`` applied to every other value."""
    new = dict(swaps or {})
    for value in ordered(roots, stop=new.__contains__):
        if value not in new:
            new[value] = rule(rebuilt(value, [new[arg] for arg in value.args]))
    return [new[root] for root in roots]


def bounds(value: Value) -> tuple[float, float]:
    """Limits that every element keeps to, as far as is plain to see."""
    found: dict[Value, tuple[float, float]] = {}
    for x in ordered([value], stop=lambda x: x.dtype == FLAG):
        found[x] = (0, 1) if x.dtype == FLAG else _bounds(x, [found[a] for a in x.args])
    return found[value]


def _bounds(x: Value, of_args: list[tuple[float, float]]) -> tuple[float, float]:
    if isinstance(x, Literal):
        return float(x.data.min()), float(x.data.max())
    if isinstance(x, Gathered) or is_where(x):
        lows, highs = zip(*of_args[is_where(x) :], strict=True)
        return min(lows), max(highs)
    if isinstance(x, Summed):
        count = x.args[0].size // x.size
        return count * of_args[0][0], count * of_args[0][1]
    if is_ufunc(x, np.remainder) and of_args[1][0] > 0:
        return 0, of_args[1][1] - (x.dtype.kind == "i")
    if is_ufunc(x, *_MONOTONIC):
        corners = x.function.numpy(*np.meshgrid(*of_args))  # type: ignore[attr-defined]
        if not np.isnan(corners).any():
            return corners.min(), corners.max()
    return -np.inf, np.inf


_MONOTONIC = (np.add, np.subtract, np.multiply, np.negative, np.maximum, np.minimum)
_MONOTONIC += (np.asarray, np.trunc, np.floor, np.rint)  # type: ignore[assignment]


def has_kernel(value: Value) -> bool:
    """Whether anything but NumPy can compute a value from its arguments."""
    return (
        bool(value.function.build)
        if isinstance(value, Mapped)
        else not isinstance(value, LookedUp)
    )


def ordered(
    roots: Iterable[Value], stop: Callable[[Value], bool] | None = None
) -> list[Value]:
    """Every value under ``roots``, after its arguments; none from under a ``stop``."""
    done: dict[Value, None] = {}
    pending = list(roots)[::-1]
    while pending:
        args = () if stop and stop(pending[-1]) else pending[-1].args
        if waiting := [arg for arg in args if arg not in done]:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return list(done)


def evaluate(
    order: Iterable[Value], known: dict[str, np.ndarray], single: bool = False
) -> dict[Value, np.ndarray]:
    """Each of the ``ordered`` values as ``(cases or 1, size)``, perhaps in float32."""
    found: dict[Value, np.ndarray] = {}
    with np.errstate(all="ignore"):  # Both sides of a choice are computed.
        for value in order:
            if isinstance(value, Given):
                found[value] = known[value.name]
            else:
                found[value] = value.compute(*[found[arg] for arg in value.args])
                if single and value.dtype == FLOAT and not value.timed:
                    found[value] = found[value].astype(np.float32)
    return found
