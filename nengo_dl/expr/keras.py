"""A formula's values, and so its gradient, by ``keras.ops``."""

import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from keras import ops

from nengo_dl.expr import passes
from nengo_dl.expr.nodes import Expr, Formula, ceil, exp, floor, log, where

Tensor: TypeAlias = Any


def poisson(mean: Tensor, u: Tensor) -> Tensor:
    """The least count whose cumulative probability reaches ``u``."""
    log_mean = ops.log(mean)

    def unfinished(k: Tensor, log_p: Tensor, total: Tensor) -> Tensor:
        # Rounding can leave the total short of u for ever, so stop far in the tail.
        return ops.logical_and(total < u, ops.logical_or(k < mean, log_p > -20))

    def advance(k: Tensor, log_p: Tensor, total: Tensor, count: Tensor) -> tuple:
        count = count + ops.cast(unfinished(k, log_p, total), u.dtype)
        log_p = log_p + log_mean - ops.log(k + 1)  # exp(-mean) alone would underflow
        return k + 1, log_p, total + ops.exp(log_p), count

    start = (ops.zeros((), u.dtype), -mean, ops.exp(-mean), ops.zeros_like(mean))
    return ops.while_loop(lambda *s: ops.any(unfinished(*s[:3])), advance, start)[3]


def _with_slope(value: Tensor, slope: Tensor, x: Tensor) -> Tensor:
    fixed = ops.stop_gradient
    return fixed(value) + fixed(slope) * (x - fixed(x))


def _constant_in_parts(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *args: function(*map(ops.stop_gradient, args))


# The operations that ``keras.ops`` lacks under their name, or that it slows down.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": operator.add,
    "accumulate": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "remainder": ops.mod,
    "floor": _constant_in_parts(ops.floor),
    "rint": _constant_in_parts(ops.round),
    "poisson": _constant_in_parts(poisson),
    "with_slope": _with_slope,
    **dict.fromkeys(("within", "mostly_within", "by_chance"), lambda x, _: x),
}


@lru_cache(maxsize=1024)
def _prepared(formula: Formula, portable: bool) -> Formula:
    def rule(node: Expr) -> Expr:
        x = node.args[0] if node.args else node
        if node.op == "trunc":
            return where(x < 0, ceil(x), floor(x))
        # LiteRT and ONNX have neither of the next two. In each, the last term makes
        # up for the rounding of u.
        if portable and node.op == "expm1":
            u = exp(x)
            return (u - 1) + where(abs(x) < 1, u * (x - log(where(u > 0.1, u, 1))), 0)
        if portable and node.op == "log1p":
            u = 1 + x
            return log(u) + where(abs(x) < 0.5, (x - (u - 1)) / u, 0)
        return node

    return passes.rewrite(passes.with_safe_lanes(formula), rule)


def render(
    formula: Formula,
    given: Mapping[str, Tensor],
    dtype: str,
    portable: bool = False,
    surrogate: Callable[[Tensor], Tensor] | None = None,
) -> dict[str, Tensor]:
    """
    Each result, for the variables and constants in ``given``, which have ``dtype``.

    A result has the shape that its own arguments broadcast to. ``portable`` keeps to
    the operations that other runtimes load.
    """
    formula = _prepared(formula, portable)
    values: dict[Expr, Tensor] = {}
    for node in formula.nodes:
        args = [values[arg] for arg in node.args]
        if node.op == "number":
            kind = "bool" if node.is_flag else dtype
            value = ops.convert_to_tensor(np.asarray(node.value, kind))
        elif not args:
            value = given[node.name]
        elif node.op == "surrogate":
            value = ops.cast(surrogate(args[1]), dtype) if surrogate else args[0]
        elif node.op == "maximum" and node.args[1].is_number(0):
            value = ops.relu(args[0])  # Its slope at 0 is the same on every backend.
        else:
            value = (_FUNCTIONS.get(node.op) or getattr(ops, node.op))(*args)
        values[node] = value
    return {name: values[x] for name, x in formula.items()}
