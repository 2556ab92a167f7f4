"""A formula as C99 statements, which need ``math.h`` and a type named ``real``."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nengo_dl.expr import passes
from nengo_dl.expr.nodes import Expr, Formula

# C99 promises 63 levels of brackets in one expression.
_DEEPEST = 12
_NOT_FINITE = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}

_INFIX = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/"},
    **{"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="},
    **{"logical_and": "&&", "logical_or": "||"},
}
# "$" is the ending of libm's names for the precision. The operations that are in
# neither table have their own name in libm.
_FORMS = {
    **{op: f"({{0}} {sign} {{1}})" for op, sign in _INFIX.items()},
    **dict.fromkeys(("where", "rarely"), "({0} ? {1} : {2})"),
    "negative": "(-{0})",
    "logical_not": "(!{0})",
    "absolute": "fabs$({0})",
    "power": "pow$({0}, {1})",
    "arctan2": "atan2$({0}, {1})",
    "arcsin": "asin$({0})",
    "arccos": "acos$({0})",
    "sigmoid": "(1 / (1 + exp$(-{0})))",
    "two_to": "exp2$({0})",
    "exponent_of": "logb$({0})",
    "maximum": "greater({0}, {1})",
    "minimum": "lesser({0}, {1})",
    "remainder": "modulo({0}, {1})",
    "poisson": "poisson({0}, {1})",
}
_HELPERS = {
    "maximum": "static real greater(real a, real b) { return a < b ? b : a; }",
    "minimum": "static real lesser(real a, real b) { return a > b ? b : a; }",
    "remainder": """\
static real modulo(real a, real b)
{
    const real rest = fmod$(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "poisson": """\
static real poisson(real mean, real u)
{
    real k = 0, log_p = -mean, total = exp$(-mean);
    /* Rounding can leave the total short of u for ever, so stop far in the tail. */
    while (total < u && (k < mean || log_p > -20)) {
        k += 1;
        log_p += log$(mean) - log$(k);
        total += exp$(log_p);
    }
    return k;
}""",
}


@dataclass(frozen=True)
class Statements:
    """After ``lines``, each result is an expression. They call the ``helpers``."""

    lines: tuple[str, ...]
    results: dict[str, str]
    helpers: tuple[str, ...]


def with_precision(text: str, dtype: str) -> str:
    """``text`` with each ``$`` as the ending of libm's names for ``dtype``."""
    return text.replace("$", "f" if dtype == "float32" else "")


def literals(values: np.ndarray) -> list[str]:
    """For each of these floats, the shortest text that C reads as it."""
    ending = with_precision("$", values.dtype.name)
    return [_NOT_FINITE.get(text, text + ending) for text in map(str, values)]


def literal(value: float, dtype: str) -> str:
    """The text for ``value``, rounded to ``dtype``."""
    with np.errstate(over="ignore"):
        return literals(np.array([value], dtype))[0]


def render(formula: Formula, given: Mapping[str, str], dtype: str) -> Statements:
    """
    The formula, for C expressions of its variables and constants in ``given``.

    What is used once is written where it is used. So the side of a ``where`` that is
    not taken costs nothing, such as the logarithm for a neuron that did not fire.
    """
    formula = passes.bare(formula)
    uses = Counter(arg for node in formula.nodes for arg in node.args)
    uses.update(formula.values())
    lines: list[str] = []
    texts: dict[Expr, str] = {}
    depths = Counter[Expr]()
    for node in formula.nodes:
        if node.op == "number":
            text = str(int(node.value)) if node.is_flag else literal(node.value, dtype)
        elif not node.args:
            text = given[node.name]
        else:
            slots = ", ".join(["{}"] * len(node.args))
            form = with_precision(_FORMS.get(node.op, f"{node.op}$({slots})"), dtype)
            text = form.format(*(texts[arg] for arg in node.args))
            depths[node] = 1 + max(depths[arg] for arg in node.args)
            if uses[node] > 1 or depths[node] > _DEEPEST:
                name = f"e{len(lines)}"
                lines.append(
                    f"const {'int' if node.is_flag else 'real'} {name} = {text};"
                )
                text, depths[node] = name, 0
        texts[node] = f"({text})" if text.startswith("-") else text
    used = dict.fromkeys(node.op for node in formula.nodes if node.op in _HELPERS)
    helpers = tuple(with_precision(_HELPERS[op], dtype) for op in used)
    results = {name: texts[x] for name, x in formula.items()}
    return Statements(tuple(lines), results, helpers)
