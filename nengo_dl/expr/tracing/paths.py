"""Running code once for each way through its ``if``, and joining the results."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass

from nengo_dl.expr.tracing import elementary, values
from nengo_dl.expr.tracing.refusal import refuse
from nengo_dl.expr.tracing.values import Literal, Value

#: The most ways through one function, and the most array operations on one way.
MAX_PATHS, MAX_OPERATIONS = 64, 1000

Results = dict[str, Value]


@dataclass
class _Path:
    decisions: dict[Value, bool]
    operations: int = 0


_PATH: ContextVar[_Path] = ContextVar("path")


def _check_paths(count: int) -> None:
    if count > MAX_PATHS:
        refuse(f"has more than {MAX_PATHS} ways through its conditions")


def decide(flag: Value) -> bool:
    """Which way this run goes at a condition."""
    if isinstance(flag, Literal):
        return bool(flag.data[0])
    decisions = _PATH.get().decisions
    _check_paths(len(decisions) + 1)
    return decisions.setdefault(flag, True)


def count_operation() -> None:
    """Stop a loop over elements before it makes a kernel too long to compile."""
    path = _PATH.get()
    path.operations += 1
    if path.operations > MAX_OPERATIONS:
        refuse(f"takes more than {MAX_OPERATIONS} operations in a step")


def explore(run: Callable[[], Results]) -> Results:
    """What ``run`` gives, as a choice between its results on every path."""
    count = 0

    def follow(taken: dict[Value, bool]) -> Results:
        nonlocal count
        path = _Path(dict(taken))
        token = _PATH.set(path)
        try:
            results = run()
        finally:
            _PATH.reset(token)
        count += len(path.decisions) - len(taken)
        _check_paths(count + 1)
        while len(path.decisions) > len(taken):
            flag, _ = path.decisions.popitem()
            others = follow(path.decisions | {flag: False})
            results = {
                name: _join(flag, x, others[name]) for name, x in results.items()
            }
        return results

    return follow({})


def _join(flag: Value, chosen: Value, other: Value) -> Value:
    # After `if mask.any():`, what is assigned through the mask needs no second choice.
    unmasked = chosen
    while values.is_where(unmasked) and values.any_of(unmasked.args[0]) is flag:
        unmasked = unmasked.args[2]
    if unmasked is other:
        return chosen
    return values.mapped(elementary.WHERE, chosen.dtype, flag, chosen, other)
