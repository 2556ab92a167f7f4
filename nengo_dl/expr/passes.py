"""Functions from a formula to another with the same values."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache

from nengo_dl.expr.nodes import (
    Expr,
    Formula,
    Operand,
    apply,
    constant,
    number,
    real,
    stop_gradient,
    variable,
    where,
)

#: After a state's name, this names what rounding has kept out of it so far.
RESIDUAL = ".residual"

# For operations whose value or slope can be infinite: arguments at which neither is.
_SAFE_ARGUMENTS = {
    "divide": (0, 1),
    "remainder": (0, 1),
    "power": (1, 1),
    "arctan2": (0, 1),
    **dict.fromkeys(("sqrt", "log"), (1,)),
    **dict.fromkeys(("exp", "expm1", "log1p", "tan", "arcsin", "arccos"), (0,)),
}
_NOTES = (
    "stop_gradient",
    "with_slope",
    "surrogate",
    "within",
    "mostly_within",
    "by_chance",
)
_WITHOUT_GRADIENT = ("stop_gradient", "floor", "trunc", "rint", "poisson")


def rewrite(formula: Formula, rule: Callable[[Expr], Expr]) -> Formula:
    """``rule`` applied to every node, once its arguments have been rewritten."""
    new: dict[Expr, Expr] = {}
    for node in formula.nodes:
        args = tuple(new[arg] for arg in node.args)
        new[node] = rule(node if args == node.args else apply(node.op, *args))
    return Formula({name: new[x] for name, x in formula.items()})


def substitute(formula: Formula, leaves: Mapping[Expr, Operand]) -> Formula:
    """The formula with other expressions in place of variables or constants."""
    new: dict[Expr, Expr] = {}
    for node in formula.nodes:
        if node.args:
            new[node] = apply(node.op, *(new[arg] for arg in node.args))
        else:
            new[node] = number(leaves.get(node, node))
    return Formula({name: new[x] for name, x in formula.items()})


@lru_cache(maxsize=1024)
def without_slopes(formula: Formula) -> Formula:
    """The formula with spikes as they are: no gradient passes through them."""
    return rewrite(formula, lambda x: x.args[0] if x.op == "with_slope" else x)


@lru_cache(maxsize=1024)
def bare(formula: Formula) -> Formula:
    """The formula less all that it says about gradients, bounds and sums."""

    def rule(x: Expr) -> Expr:
        if x.op == "accumulate":
            return x.args[0] + x.args[1]
        return x.args[0] if x.op in _NOTES else x

    return rewrite(formula, rule)


def compensated(formula: Formula, states: Collection[str]) -> Formula:
    """
    The formula with Kahan's sum in the first ``accumulate`` of each of these states.

    A change of under half the last digit of a state would be lost at every step. What
    is lost is kept as a further state, its ``RESIDUAL``, and added to the next change.
    """
    residuals: dict[str, Expr] = {}

    def rule(x: Expr) -> Expr:
        if x.op != "accumulate" or x.args[0].op != "variable":
            return x
        state, name = x.args[0], x.args[0].name + RESIDUAL
        if state.name not in states or name in residuals:
            return x
        change = x.args[1] + variable(name)
        total = state + change
        residuals[name] = stop_gradient(change - (total - state))
        return total

    return Formula({**rewrite(formula, rule), **residuals})


#: ``state += change``, as it is and with Kahan's sum.
SUM = Formula({"state": apply("accumulate", variable("state"), variable("change"))})
COMPENSATED_SUM = compensated(SUM, ["state"])


@lru_cache(maxsize=1024)
def split_constants(formula: Formula) -> tuple[Formula, Formula]:
    """
    What can be computed before a run, and the rest, which has that as its constants.

    Besides saving work, this lets the first part be computed in double precision.
    """
    ahead: dict[Expr, Expr] = {}
    rest: dict[Expr, Expr] = {}

    def argument(x: Expr) -> Expr:
        if x in rest or x.op == "number":
            return rest.get(x, x)
        return ahead.setdefault(real(x), constant(f"({len(ahead)})"))

    for node in formula.nodes:
        if node.op == "variable":
            rest[node] = node
        elif any(arg in rest for arg in node.args):
            rest[node] = apply(node.op, *map(argument, node.args))
    results = Formula({name: argument(x) for name, x in formula.items()})
    return Formula({k.name: x for x, k in ahead.items()}), results


@lru_cache(maxsize=1024)
def with_safe_lanes(formula: Formula) -> Formula:
    """
    The formula with harmless arguments wherever a ``where`` discards the result.

    A discarded element has a gradient of 0, but 0 times an infinite slope is NaN.
    """
    needed = dict.fromkeys(formula.values(), number(True))
    for node in reversed(formula.nodes):
        if node not in needed or node.is_flag or node.op in _WITHOUT_GRADIENT:
            continue
        flags = [needed[node]] * len(node.args)
        if node.op == "where":
            flags[1:] = flags[0] & node.args[0], flags[0] & ~node.args[0]
        for arg, flag in zip(node.args, flags, strict=True):
            needed[arg] = needed[arg] | flag if arg in needed else flag

    new: dict[Expr, Expr] = {}
    # What is 1 outside a flag is safe in a logarithm already, and XLA does not
    # vectorise one behind a second guard.
    ones: dict[Expr, Expr] = {}
    for node in formula.nodes:
        if node in needed and node.args:
            if node.is_flag or node.op in _WITHOUT_GRADIENT:
                continue
            args = [new.get(arg, arg) for arg in node.args]
            for i, safe in enumerate(_SAFE_ARGUMENTS.get(node.op, ())):
                one = node.op in ("log", "log1p") and ones.get(args[i]) is needed[node]
                if args[i].op != "number" and not one:
                    args[i] = where(needed[node], args[i], safe)
            new[node] = apply(node.op, *args)
            if node.op == "exp" or (node.op == "divide" and args[0].is_number(1)):
                ones[new[node]] = needed[node]
    return Formula({name: new.get(x, x) for name, x in formula.items()})


def differentiated(formula: Formula) -> set[Expr]:
    """The nodes that a gradient of the results reaches."""
    reached = set(formula.values())
    for node in reversed(formula.nodes):
        if node in reached and not (node.is_flag or node.op in _WITHOUT_GRADIENT):
            if node.op == "with_slope":
                reached.add(node.args[2])
            else:
                reached.update(node.args[:1] if node.op in _NOTES else node.args)
    return reached
