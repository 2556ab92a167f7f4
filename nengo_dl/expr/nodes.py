"""The expression: a graph of elementwise operations on reals and flags."""

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NoReturn, TypeAlias

import numpy as np
import scipy.special


@dataclass(frozen=True)
class Operation:
    """
    What an operation means, in NumPy.

    ``types`` has a letter for each argument and then for the result: ``r`` for a real
    number, and ``f`` for a flag.
    """

    function: Callable[..., np.ndarray]
    types: str


def _first(x: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return x


def _poisson(mean: np.ndarray, u: np.ndarray) -> np.ndarray:
    from scipy.stats import poisson  # which is slow to import

    return poisson.ppf(u, mean)


def _like_numpy(names: str, types: str) -> dict[str, Operation]:
    return {name: Operation(getattr(np, name), types) for name in names.split()}


#: Each operation has the name of its NumPy function, if there is one.
OPERATIONS = {
    **_like_numpy("add subtract multiply divide remainder power arctan2", "rrr"),
    **_like_numpy("maximum minimum", "rrr"),
    **_like_numpy("negative absolute floor trunc rint sqrt", "rr"),
    **_like_numpy("exp expm1 log log1p tanh sin cos tan arcsin arccos", "rr"),
    **_like_numpy("less less_equal equal not_equal", "rrf"),
    **_like_numpy("logical_and logical_or", "fff"),
    "logical_not": Operation(np.logical_not, "ff"),
    "where": Operation(np.where, "frrr"),
    "sigmoid": Operation(scipy.special.expit, "rr"),
    "erf": Operation(scipy.special.erf, "rr"),
    # The least count whose cumulative probability, at this mean, reaches u.
    "poisson": Operation(_poisson, "rrr"),
    # The rest say more about a value than what it is.
    "stop_gradient": Operation(_first, "rr"),
    # (value, slope, x): in training on spikes, d value / d x is taken to be slope.
    "with_slope": Operation(_first, "rrrr"),
    # (default, x): the user's surrogate function of x, if there is one.
    "surrogate": Operation(_first, "rrr"),
    # (state, change): a sum that goes on from step to step. See ``compensated``.
    "accumulate": Operation(np.add, "rrr"),
    # (x, limit): |x| is at most a limit made of constants; always, or nearly always.
    "within": Operation(_first, "rrr"),
    "mostly_within": Operation(_first, "rrr"),
    # (flag, chance): about how often it is set, as an expression of constants.
    "by_chance": Operation(_first, "frf"),
    # A ``where`` whose flag is seldom set, so that it pays to look first.
    "rarely": Operation(np.where, "frrr"),
    # 2 ** n for a whole n, and floor(log2(x)): both within the normal numbers only.
    "two_to": Operation(np.exp2, "rr"),
    "exponent_of": Operation(lambda x: (np.frexp(x)[1] - 1).astype(x.dtype), "rr"),
}


def _operator(op: str, swapped: bool = False) -> Callable[["Expr", "Operand"], "Expr"]:
    return (lambda a, b: apply(op, b, a)) if swapped else (lambda a, b: apply(op, a, b))


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """
    One node. Make it with the functions below: equal expressions are then one object.

    So ``==`` is identity, and the operation is ``apply("equal", a, b)``. A leaf is a
    ``"number"``, with a ``value``, or a named ``"variable"`` or ``"constant"``.
    """

    op: str
    args: tuple["Expr", ...] = ()
    name: str = ""
    value: float = 0.0

    __array_ufunc__ = None  # NumPy's scalars leave arithmetic to us.

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")

    def __neg__(self) -> "Expr":
        return apply("negative", self)

    def __abs__(self) -> "Expr":
        return apply("absolute", self)

    def __invert__(self) -> "Expr":
        return apply("logical_not", self)

    def __bool__(self) -> NoReturn:
        raise TypeError("An expression has no truth value. Use where().")

    def __repr__(self) -> str:
        return self._shown(4)

    def _shown(self, depth: int) -> str:
        if not self.args:
            return self.name or repr(self.value)
        inner = (a._shown(depth - 1) if depth else "..." for a in self.args)
        return f"{self.op}({', '.join(inner)})"

    def __reduce__(self) -> tuple[Callable[..., "Expr"], tuple[object, ...]]:
        return _node, (self.op, self.args, self.name, self.value)

    @property
    def is_flag(self) -> bool:
        """Whether it is true or false, and not a real number."""
        if self.args:
            return OPERATIONS[self.op].types[-1] == "f"
        return isinstance(self.value, bool)

    def is_number(self, value: float) -> bool:
        """Whether it is this very number."""
        return self.op == "number" and self.value == value


Operand: TypeAlias = Expr | float

_NODES: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


def _node(op: str, args: tuple[Expr, ...], name: str, value: float) -> Expr:
    # The repr tells apart True, 1.0 and the two zeros, and makes NaN equal itself.
    key = op, args, name, repr(value)
    with _LOCK:
        return _NODES.setdefault(key, Expr(op, args, name, value))


def variable(name: str) -> Expr:
    """A value that changes from step to step: an input, or the state before a step."""
    return _node("variable", (), name, 0.0)


def constant(name: str) -> Expr:
    """An argument of the kernel that stays the same in a run: one, or one each."""
    return _node("constant", (), name, 0.0)


def number(value: Operand) -> Expr:
    """A number that is part of the equation itself. An expression passes through."""
    if isinstance(value, Expr):
        return value
    plain = bool(value) if isinstance(value, bool | np.bool_) else float(value)
    return _node("number", (), "", plain)


def real(x: Operand) -> Expr:
    """``x`` as a real number: a flag becomes 0 or 1."""
    return where(x, 1, 0) if (x := number(x)).is_flag else x


def _flag(x: Operand) -> Expr:
    return x if (x := number(x)).is_flag else apply("not_equal", x, 0)


def apply(op: str, *operands: Operand) -> Expr:
    """An operation of ``OPERATIONS``. Flags and reals convert as they do in NumPy."""
    operation = OPERATIONS[op]
    pairs = zip(operands, operation.types[:-1], strict=True)
    args = tuple(_flag(x) if kind == "f" else real(x) for x, kind in pairs)
    if all(arg.op == "number" for arg in args):
        with np.errstate(all="ignore"):
            values = (np.array(arg.value) for arg in args)
            return number(np.asarray(operation.function(*values)).item())
    simpler = _simplified(op, args)
    return _node(op, args, "", 0.0) if simpler is None else simpler


def _simplified(op: str, args: tuple[Expr, ...]) -> Expr | None:
    """A cheaper form with the same value, for infinity and NaN too."""
    a, b = args[0], args[-1]
    if op in ("where", "rarely") and (a.op == "number" or args[1] is b):
        return args[1] if a.value else b
    if op in ("multiply", "add") and a.is_number(int(op == "multiply")):
        return b
    if op in ("multiply", "divide", "power") and b.is_number(1):
        return a
    if op in ("add", "subtract") and b.is_number(0):
        return a
    if op in ("logical_and", "logical_or"):
        for known, other in ((a, b), (b, a)):
            if known.op == "number" or known is other:
                return other if known.value == (op == "logical_and") else known
    if op in ("logical_not", "negative") and a.op == op:
        return a.args[0]
    if op in ("less", "not_equal") and {a.op, b.op} == {"where", "number"}:
        return _flag_again(op, a, b)
    if op == "power" and b.op == "number" and b.value in range(-8, 9):
        return _whole_power(a, int(b.value))
    return None


def _flag_again(op: str, a: Expr, b: Expr) -> Expr | None:
    """The flag of a ``real(flag) != 0`` or ``0 < real(flag)``."""
    chosen, zero = (a, b) if op == "not_equal" else (b, a)
    is_real = chosen.op == "where" and chosen.args[1:] == (number(1), number(0))
    return chosen.args[0] if is_real and zero.is_number(0) else None


def _whole_power(x: Expr, n: int) -> Expr:
    if n <= 0:
        return 1 / _whole_power(x, -n) if n else number(1)
    half = _whole_power(x, n // 2)
    return half * half * (x if n % 2 else 1)


where = partial(apply, "where")
maximum, minimum = partial(apply, "maximum"), partial(apply, "minimum")
exp, expm1 = partial(apply, "exp"), partial(apply, "expm1")
log, log1p = partial(apply, "log"), partial(apply, "log1p")
floor, stop_gradient = partial(apply, "floor"), partial(apply, "stop_gradient")


def ceil(x: Expr) -> Expr:
    """The least whole number that is not below ``x``."""
    return -floor(-x)


def clip(x: Operand, low: Operand, high: Operand) -> Expr:
    """``x``, held between two limits."""
    return minimum(maximum(x, low), high)


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Every node under ``roots``, once, and after its arguments."""
    done: dict[Expr, None] = {}
    pending = list(roots)[::-1]
    while pending:
        waiting = [arg for arg in pending[-1].args if arg not in done]
        if waiting:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return list(done)


class Formula(Mapping[str, Expr]):
    """
    Real expressions by name, which are computed together. It never changes.

    A result with the name of a variable is that state's value after the step.
    """

    def __init__(self, results: Mapping[str, Operand]) -> None:
        self._results = {name: real(x) for name, x in results.items()}
        self._hash = hash(frozenset(self._results.items()))

    def __getitem__(self, name: str) -> Expr:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type["Formula"], tuple[object, ...]]:
        return Formula, (self._results,)

    def __repr__(self) -> str:
        return f"Formula({self._results})"

    @cached_property
    def nodes(self) -> list[Expr]:
        """Every node, after its arguments."""
        return walk(self._results.values())

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of the variables that it reads."""
        return tuple(node.name for node in self.nodes if node.op == "variable")

    @cached_property
    def constants(self) -> tuple[str, ...]:
        """The names of the constants that it reads."""
        return tuple(node.name for node in self.nodes if node.op == "constant")
