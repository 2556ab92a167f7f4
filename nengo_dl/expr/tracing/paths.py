"""Running code once for each way through its ``if``, and joining the results."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from nengo_dl.expr.tracing import elementary, values
from nengo_dl.expr.tracing.refusal import refuse
from nengo_dl.expr.tracing.values import Literal, Value

#: The most ways through one function, and the most array operations on all of them.
MAX_PATHS, MAX_OPERATIONS = 64, 10_000

Results = dict[str, Value]


@dataclass
class _Path:
    decisions: dict[Value, bool]
    operations: int = 0
    implied: set[Value] = field(default_factory=set)


_PATH: ContextVar[_Path] = ContextVar("path")


def _check_paths(count: int) -> None:
    if count > MAX_PATHS:
        refuse(f"has more than {MAX_PATHS} ways through its conditions")


def decide(flag: Value) -> bool:
    """Which way this run goes at a condition."""
    if isinstance(flag, Literal):
        return bool(flag.data[0])
    if flag in _PATH.get().implied:
        return True
    decisions = _PATH.get().decisions
    _check_paths(len(decisions) + 1)
    return decisions.setdefault(flag, True)


def imply(flag: Value) -> None:
    """Note a condition that follows from the way that this run has gone."""
    _PATH.get().implied.add(flag)


def count_operation() -> None:
    """Stop a loop over elements before it makes a kernel too long to compile."""
    path = _PATH.get()
    path.operations += 1
    if path.operations > MAX_OPERATIONS:
        refuse(f"takes more than {MAX_OPERATIONS} operations in a step")


def explore(run: Callable[[], Results]) -> Results:
    """What ``run`` gives, as a choice between its results on every path."""
    count = operations = 0

    def follow(taken: dict[Value, bool]) -> Results:
        nonlocal count, operations
        path = _Path(dict(taken), operations)
        token = _PATH.set(path)
        try:
            results = run()
        finally:
            _PATH.reset(token)
        operations = path.operations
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
