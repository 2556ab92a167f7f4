"""
Elementwise equations as data, from which every kernel is derived.

``nodes`` has the expression, and ``passes`` and ``series`` rewrite it. ``numpy``,
``llvm`` and ``keras`` each render it for one target. Nothing here knows of Nengo.
"""

from nengo_dl.expr.nodes import (
    OPERATIONS,
    Expr,
    Formula,
    Operand,
    apply,
    ceil,
    clip,
    constant,
    exp,
    expm1,
    floor,
    log,
    log1p,
    maximum,
    minimum,
    number,
    real,
    stop_gradient,
    variable,
    where,
)

__all__ = [
    "OPERATIONS",
    "Expr",
    "Formula",
    "Operand",
    "apply",
    "ceil",
    "clip",
    "constant",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "number",
    "real",
    "stop_gradient",
    "variable",
    "where",
]
