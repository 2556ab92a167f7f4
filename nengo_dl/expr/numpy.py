"""A formula's values, by NumPy."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from nengo_dl.expr.nodes import OPERATIONS, Expr, Formula


def evaluate(formula: Formula, given: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """
    Each result in double precision, for the variables and constants in ``given``.

    A result has the shape that its own arguments broadcast to, and may be one of them.
    """
    values: dict[Expr, np.ndarray] = {}
    with np.errstate(all="ignore"):  # Both sides of a ``where`` are computed.
        for node in formula.nodes:
            if node.args:
                arguments = [values[arg] for arg in node.args]
                values[node] = OPERATIONS[node.op].function(*arguments)
            elif node.op == "number":
                values[node] = np.asarray(node.value)
            else:
                values[node] = np.asarray(given[node.name], float)
    return {name: np.asarray(values[x]) for name, x in formula.items()}
