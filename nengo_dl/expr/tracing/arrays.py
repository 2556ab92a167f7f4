"""
What users' code gets in place of arrays and of the numbers in them.

An array is a grid of positions in a ``Contents``. NumPy itself indexes and reshapes
that grid, so a view here is a view there, and a copy is a copy.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import scipy.special

from nengo_dl.expr.tracing import elementary, paths, values
from nengo_dl.expr.tracing.refusal import Untraceable, refuse
from nengo_dl.expr.tracing.values import FLAG, WHOLE, Literal, Value

Shape = tuple[int, ...]

#: The most elements of an array that a step may compute.
MAX_SIZE = 2**23

_POWERS = (*range(-8, 9), 0.5)


@dataclass
class Contents:
    """
    The memory behind arrays.

    ``owner`` names what it belongs to, if the code may not change it, and ``real`` is
    the array that it is then a copy of. ``mirrors`` is the memory that NumPy would
    have given a view of, and what that held at the time.
    """

    value: Value
    owner: str | None = None
    real: np.ndarray | None = None
    mirrors: tuple["Contents", Value] | None = None

    def read(self) -> Value:
        """The value, unless it may be out of date."""
        if self.mirrors and self.mirrors[0].value is not self.mirrors[1]:
            refuse("keeps a view, from a changing index, of an array that it changes")
        return self.value


def _refusing(reason: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: refuse(reason)


class Symbolic:
    """The operators and methods of whatever stands for numbers."""

    #: Methods, and what an index that is itself traced does. Other modules fill these.
    methods: ClassVar[dict[str, Callable[..., Any]]] = {}

    __array__ = _refusing("gives a changing value to code that is not traced")
    __float__ = __int__ = __complex__ = __array__
    __index__ = _refusing("uses a changing value as a count or an index of a list")
    __hash__ = _refusing("uses a changing value as a key")
    __repr__ = __format__ = _refusing("makes text of a changing value")

    def __array_ufunc__(
        self, ufunc: np.ufunc, how: str, *args: Any, **options: Any
    ) -> Any:
        if how != "__call__":
            refuse(f"calls {ufunc.__name__}.{how}")
        return call_ufunc(ufunc, *args, **options)

    def __getattr__(self, name: str) -> Any:
        if name in self.methods:
            return partial(self.methods[name], self)
        if name.startswith("__"):
            raise AttributeError(name)
        refuse(f"uses .{name} of an array")

    def __setattr__(self, name: str, value: object) -> None:
        if name not in type(self).__annotations__:
            refuse(f"sets .{name} of an array")
        super().__setattr__(name, value)

    def __matmul__(self, other: Any) -> Any:
        return self.methods["__matmul__"](self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self.methods["__matmul__"](other, self)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _operate(np.floor_divide, self, other), _operate(
            np.remainder, self, other
        )


class Traced(Symbolic):
    """An array. A ``number`` cannot change, and a ``python`` one is not NumPy's."""

    contents: Contents
    grid: np.ndarray
    number: bool
    python: bool

    def __init__(
        self,
        contents: Contents,
        grid: np.ndarray,
        number: bool = False,
        python: bool = False,
    ) -> None:
        self.contents, self.grid = contents, grid
        self.number, self.python = number, python

    shape = property(lambda self: self.grid.shape)
    ndim = property(lambda self: self.grid.ndim)
    size = property(lambda self: self.grid.size)
    dtype = property(lambda self: self.contents.value.dtype)
    real = property(lambda self: self)
    T = property(lambda self: self.moved(np.transpose))

    @property
    def value(self) -> Value:
        """The elements, in row-major order."""
        whole = self.contents.read()
        if self.size == whole.size and self.grid.flags.c_contiguous:
            return whole
        return values.gathered([whole], self.grid)

    def example(self) -> Any:
        """A real object of the type that this stands for."""
        array = np.zeros(self.shape, self.dtype)
        return array.item() if self.python else array[()] if self.number else array

    def moved(self, move: Callable[[np.ndarray], Any]) -> Any:
        """What a function that only selects and arranges elements gives."""
        return self._at(move(self.grid))

    def _at(self, grid: Any) -> Any:
        if isinstance(grid, list | tuple):
            return type(grid)(map(self._at, grid))
        if isinstance(grid, np.ndarray) and np.may_share_memory(grid, self.grid):
            return Traced(self.contents, grid)
        value = values.gathered([self.contents.read()], grid)
        return result(value, np.shape(grid), number=not isinstance(grid, np.ndarray))

    def spread(self, shape: Shape) -> Value:
        """The elements, broadcast to a shape. A single one is left single."""
        if self.size in (1, math.prod(shape)):
            return self.value
        return values.gathered(
            [self.contents.read()], np.broadcast_to(self.grid, shape)
        )

    def assign(self, grid: np.ndarray, new: Any) -> None:
        """Put ``new`` at these positions."""
        contents, new = self.contents, as_traced(new)
        if self.number or not self.grid.flags.writeable:
            refuse("assigns to something that cannot change")
        if contents.owner is not None:
            raise Untraceable(f"changes {contents.owner}", changed=contents.real)
        paths.count_operation()
        size, source = contents.value.size, np.empty(np.shape(grid), np.intp)
        source[...] = np.arange(size, size + new.size).reshape(new.shape)
        index = np.arange(size)
        index[grid] = source
        parts = [contents.value, values.cast(new.value, self.dtype)]
        contents.value = values.gathered(parts, index)

    def __getitem__(self, key: Any) -> Any:
        if self.python:
            refuse("takes an element of a number")
        if is_changing(key):
            return self.methods["__getitem__"](self, key)
        return self._at(self.grid[concrete(key)])

    def __setitem__(self, key: Any, new: Any) -> None:
        if is_changing(key):
            self.methods["__setitem__"](self, key, new)
        else:
            self.assign(self.grid[concrete(key)], new)

    def __index__(self) -> int:
        """A whole number with few possible values takes a way for each."""
        if self.ndim or self.dtype.kind not in "bi":
            refuse("uses something other than a whole number as an index")
        low, high = values.bounds(self.value)
        if not high - low < paths.MAX_PATHS:
            refuse("uses a changing value as a count, or as an index of a new list")
        found = next((i for i in range(int(low), int(high)) if self == i), int(high))
        if isinstance(equal := self == found, Traced):
            paths.imply(equal.value)
        return found

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __len__(self) -> int:
        return len(self.grid)

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool(call_ufunc(np.equal, self, item).any())

    def __bool__(self) -> bool:
        if self.size != 1:
            refuse("takes the truth of several values at once")
        return paths.decide(values.cast(self.value, FLAG))


class Selected(Symbolic):
    """``full[..., mask, ...]`` for a changing mask; ``axis`` counts from the end."""

    full: Traced
    mask: Value
    axis: int

    def __init__(self, full: Traced, mask: Value, axis: int) -> None:
        self.full, self.mask, self.axis = full, mask, axis

    dtype = property(lambda self: self.full.dtype)
    ndim = property(lambda self: self.full.ndim)
    __bool__ = __len__ = __iter__ = _refusing("goes through the elements under a mask")

    @property
    def flags(self) -> Traced:
        """The mask, in a shape that broadcasts against ``full``."""
        return fresh(self.mask, (-1, *[1] * (-1 - self.axis)))

    @property
    def length(self) -> Any:
        """How many the mask selects."""
        count = values.summed(values.cast(self.mask, WHOLE), 1)
        return result(count, (), python=True)

    @property
    def size(self) -> Any:
        """As for an array."""
        return self.length * (self.full.size // self.mask.size)

    def aligned(self, other: Any) -> Any:
        """``other`` as it lines up with ``full``: under the same mask, or broadcast."""
        if isinstance(other, Selected):
            if other.mask is not self.mask or other.axis != self.axis:
                refuse("combines what two different masks select")
            return other.full
        shape = as_traced(other).shape
        if len(shape) >= -self.axis and shape[self.axis] != 1:
            refuse("combines an array with what a mask selects")
        return other

    def __getitem__(self, key: Any) -> "Selected":
        parts = key if isinstance(key, tuple) else (key,)
        if self.ndim == 1 and not is_changing(key) and parts == (slice(None), None):
            return Selected(fresh(self.full.value, (-1, 1)), self.mask, -2)
        refuse("indexes what a mask selects")

    def __setitem__(self, key: Any, new: Any) -> None:
        if not (isinstance(key, Selected) and key.dtype == FLAG and self.ndim == 1):
            refuse("indexes what a mask selects")
        if isinstance(new, Selected):
            refuse("combines what two different masks select")
        self.full[self.aligned(key)] = new


def fresh(value: Value, shape: Shape, owner: str | None = None) -> Traced:
    """A new array."""
    if value.size > MAX_SIZE:
        refuse(f"uses an array of more than {MAX_SIZE} elements")
    return Traced(Contents(value, owner), np.arange(value.size).reshape(shape))


def result(
    value: Value, shape: Shape, number: bool = True, python: bool = False
) -> Any:
    """A new array, or with no axes a number: a real one, if it is known."""
    paths.count_operation()
    array = fresh(values.spread(value, math.prod(shape)), shape)
    if number and not shape:
        if isinstance(value, Literal):
            return value.data.item() if python else value.data[0]
        array.number, array.python = True, python
    return array


def is_changing(x: Any) -> bool:
    """Whether anything in ``x`` is not known while tracing."""
    if isinstance(x, list | tuple):
        return any(map(is_changing, x))
    if isinstance(x, slice):
        return is_changing((x.start, x.stop, x.step))
    if isinstance(x, Traced):
        return not isinstance(x.value, Literal)
    return isinstance(x, Selected)


def concrete(x: Any) -> Any:
    """``x`` with real arrays, which cannot be written, in place of known ones."""
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map(concrete, x))
    if isinstance(x, Traced) and isinstance(x.value, Literal):
        return x.value.data.reshape(x.shape)
    if isinstance(x, Symbolic):
        refuse("needs a fixed number where it has a changing one")
    return x


def as_traced(x: Any) -> Traced:
    """An array, a number or nested lists of them, as an array."""
    if isinstance(x, Traced):
        return x
    if isinstance(x, Selected):
        refuse("needs the number of elements under a mask")
    if isinstance(x, list | tuple) and is_changing(x):
        return arranged(np.array, x)
    if not isinstance(x, int | float | np.generic | np.ndarray | list | tuple | range):
        refuse(f"uses {'None' if x is None else 'something else'} as a number")
    array = np.asarray(concrete(x))
    return fresh(values.literal(array), array.shape)


def arranged(
    arrange: Callable[[list[np.ndarray]], np.ndarray], parts: Sequence[Any]
) -> Traced:
    """A new array of the elements of several. Where ``arrange`` puts 0, it has 0."""
    arrays = [as_traced(part) for part in parts]
    dtype = np.result_type(*(array.dtype for array in arrays))
    pieces, grids, start = [values.literal(np.zeros(1, dtype))], [], 1
    for array in arrays:
        pieces.append(values.cast(array.value, dtype))  # type: ignore[arg-type]
        grids.append(np.arange(start, start + array.size).reshape(array.shape))
        start += array.size
    grid = arrange(grids)
    return result(values.gathered(pieces, grid), grid.shape, number=False)


def is_python(x: Any) -> bool:
    """Whether it is one of Python's own numbers, or stands for one."""
    return x.python if isinstance(x, Traced) else type(x) in (bool, int, float)


def _sample(x: Any) -> Any:
    """What decides the dtype of a result: Python's numbers yield to NumPy's."""
    dtype = as_traced(x).dtype
    return type(dtype.type().item()) if is_python(x) else dtype


@cache
def _result_type(function: Callable[..., Any], *samples: Any) -> np.dtype:
    ones = (np.ones(1, s) if isinstance(s, np.dtype) else s(1) for s in samples)
    return np.asarray(function(*ones)).dtype


def under_masks(function: Callable[..., Any], *args: Any) -> Any:
    """An elementwise function of arguments of which some may be ``Selected``."""
    first = next((arg for arg in args if isinstance(arg, Selected)), None)
    if first is None:
        return function(*args)
    return Selected(function(*map(first.aligned, args)), first.mask, first.axis)


def _spread(args: Sequence[Any]) -> tuple[list[Value], Shape]:
    arrays = [as_traced(arg) for arg in args]
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    if not 0 < math.prod(shape) <= MAX_SIZE:
        refuse(f"computes an array of shape {shape}")
    return [array.spread(shape) for array in arrays], shape


def apply(function: elementary.Elementary, *args: Any) -> Any:
    """A function of real numbers."""
    parts, shape = _spread(args)
    return result(values.mapped(function, values.FLOAT, *parts), shape)


def choose(flag: Any, a: Any, b: Any) -> Any:
    """``np.where``."""
    if any(isinstance(arg, Selected) for arg in (flag, a, b)):
        return under_masks(choose, flag, a, b)
    dtype = _result_type(np.where, FLAG, _sample(a), _sample(b))
    parts, shape = _spread((flag, a, b))
    args = map(values.cast, parts, (FLAG, dtype, dtype))
    return result(values.mapped(elementary.WHERE, dtype, *args), shape, number=False)


def _elementwise(ufunc: np.ufunc, *args: Any, python: bool = False) -> Any:
    dtype = _result_type(ufunc, *map(_sample, args))
    if 0 in (shape := np.broadcast_shapes(*(as_traced(x).shape for x in args))):
        return as_traced(np.zeros(shape, dtype))
    parts, shape = _spread(args)
    if all(isinstance(part, Literal) for part in parts):
        known = np.asarray(ufunc(*(concrete(x) for x in args)))
        return result(values.literal(known), shape, python=python)
    if dtype == FLAG:
        ufunc = elementary.ON_FLAGS.get(ufunc, ufunc)
    elif dtype.kind not in "if" or dtype.itemsize < 4:
        refuse(f"computes in {dtype}")
    else:
        parts = [values.cast(part, dtype) for part in parts]
    return result(_simplest(ufunc, dtype, parts), shape, python=python)


def _in_one_plus_exp(value: Value) -> Value | None:
    """The ``x`` of ``1 + exp(x)``."""
    if values.is_ufunc(value, np.add) and (one := values.literal(1.0)) in value.args:
        other = value.args[value.args[0] is one]
        return other.args[0] if values.is_ufunc(other, np.exp) else None
    return None


def _simplest(ufunc: np.ufunc, dtype: np.dtype, parts: list[Value]) -> Value:
    x, last = parts[0], parts[-1]
    if ufunc is np.power and isinstance(last, Literal) and last.size == 1:
        if (exponent := last.data.item()) in _POWERS:
            return values.mapped(elementary.fixed_power(exponent), dtype, x)
    if ufunc is np.reciprocal and dtype.kind == "f":
        ufunc, parts = np.divide, [values.literal(dtype.type(1)), x]
    # As usually written, sigmoid, softplus and softmax overflow in float32 from 89 on.
    if (power := _in_one_plus_exp(last)) is not None and ufunc is np.divide:
        if values.is_ufunc(x, np.exp) and x.args[0] is power:
            return values.ufunc(scipy.special.expit, power, dtype=dtype)
        sigmoid = values.ufunc(scipy.special.expit, values.ufunc(np.negative, power))
        ufunc, parts = np.multiply, [x, sigmoid]
    elif power is not None and ufunc is np.log:
        ufunc, parts = np.logaddexp, [values.literal(0.0), power]
    elif (
        ufunc is np.divide
        and values.is_ufunc(x, np.exp)
        and last is values.summed(x, 1)
    ):
        top = as_traced(fresh(x.args[0], (-1,)).max()).value
        x = values.ufunc(np.exp, values.ufunc(np.subtract, x.args[0], top))
        parts = [x, values.summed(x, 1)]
    if ufunc is np.log1p and values.is_ufunc(x, np.exp):
        ufunc, parts = np.logaddexp, [values.literal(0.0), x.args[0]]
    return values.ufunc(ufunc, *parts, dtype=dtype)


def call_ufunc(
    ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, dtype: Any = None
) -> Any:
    """A ufunc, with the arguments that NumPy's have."""
    if ufunc is np.matmul:
        return deliver(Symbolic.methods["__matmul__"](*args[:2]), *args[2:] or [out])
    if ufunc.nout != 1 or ufunc.signature:
        refuse(f"calls {ufunc.__name__}")
    if len(args) > ufunc.nin:
        args, (out,) = args[: ufunc.nin], args[ufunc.nin :]
    if dtype is not None:
        args = tuple(Symbolic.methods["astype"](arg, dtype) for arg in args)
    return deliver(under_masks(partial(_elementwise, ufunc), *args), out, where)


def deliver(new: Any, out: Any, where: Any = True) -> Any:
    """A function's result, which goes into ``out`` if that is given."""
    (out,) = out if isinstance(out, tuple) else (out,)
    if out is None:
        if where is not True:
            refuse("has where= without out=, which leaves elements undefined")
        return new
    if not isinstance(out, Symbolic):
        refuse("writes into an array that is not traced")
    if not np.can_cast(new.dtype, out.dtype, "same_kind"):
        refuse(f"puts {new.dtype} into an array of {out.dtype}")
    new = new if where is True else choose(where, new, out)
    if isinstance(out, Selected):
        out.full[...] = out.aligned(new)
    else:
        out[...] = new  # type: ignore[index]
    return out


_ON_PYTHON_FLAGS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def _operate(ufunc: np.ufunc, *args: Any) -> Any:
    if "imag" in getattr(args[-1], "__dict__", ()):  # A complex value does it itself.
        return NotImplemented
    if not all(map(is_python, args)):
        if any(map(is_python, args)) and any(isinstance(x, list | tuple) for x in args):
            refuse("combines a list with a changing number")
        return call_ufunc(ufunc, *args)
    if ufunc not in _ON_PYTHON_FLAGS:  # In Python, True + True is 2.
        args = tuple(as_python(x, WHOLE) if _sample(x) is bool else x for x in args)
    if ufunc is np.power and is_changing(args[1]):  # And 2 ** -1 is a half.
        args = as_python(args[0], values.FLOAT), args[1]
    return _elementwise(ufunc, *args, python=True)


def as_python(x: Any, dtype: np.dtype | None = None) -> Any:
    """The one element of ``x`` as one of Python's numbers."""
    array = as_traced(x)
    if array.size != 1:
        refuse("takes several values as one number")
    value = values.cast(array.value, array.dtype if dtype is None else dtype)
    return result(value, (), python=True)


def _in_place(ufunc: np.ufunc, target: Any, other: Any) -> Any:
    if isinstance(target, Traced) and target.number:
        return _operate(ufunc, target, other)
    return call_ufunc(ufunc, target, other, out=target)


def _define_operators() -> None:
    arithmetic = {
        "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
        "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power,
        "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    }  # fmt: skip
    others = {
        "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
        "eq": np.equal, "ne": np.not_equal,
        "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
    }  # fmt: skip
    for name, f in (arithmetic | others).items():
        setattr(Symbolic, f"__{name}__", lambda *args, f=f: _operate(f, *args))
    for name, f in arithmetic.items():
        setattr(Symbolic, f"__r{name}__", lambda a, b, f=f: _operate(f, b, a))
        setattr(Symbolic, f"__i{name}__", lambda a, b, f=f: _in_place(f, a, b))


_define_operators()
