"""
Kahan's sum for users' state, as ``plan.precision`` gives it to Nengo's.

Nothing bounds how small the changes of users' code are, so every state that is added
to counts as slow, unless it also decays quickly.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from nengo_dl.expr import stop_gradient
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.expr.tracing import elementary, values
from nengo_dl.expr.tracing.elementary import Elementary
from nengo_dl.expr.tracing.paths import Results
from nengo_dl.expr.tracing.values import FLAG, FLOAT, Given, Literal, Value
from nengo_dl.plan.precision import SLOWEST

_FIXED = Elementary("stop_gradient", np.asarray, stop_gradient, smooth=False)
# A longer sum than this is no simple update.
_MOST_TERMS = 32


def _terms(total: Value) -> list[tuple[Value, bool]]:
    """What is summed, and whether each is added and not subtracted."""
    found: list[tuple[Value, bool]] = []
    pending = [(total, True)]
    while pending:
        value, plus = pending.pop()
        room = len(found) + len(pending) < _MOST_TERMS
        if room and values.is_ufunc(value, np.add, np.subtract):
            second = plus == values.is_ufunc(value, np.add)
            pending += [(value.args[1], second), (value.args[0], plus)]
        else:
            found.append((value, plus))
    return found


def _slow_decay(term: Value, old: Given) -> Value | None:
    """For ``c * old`` with ``c`` near 1, what that adds to ``old``."""
    if values.is_ufunc(term, np.multiply) and old in term.args:
        factor = term.args[term.args[0] is old]
        if isinstance(factor, Literal) and np.abs(factor.data - 1).min() < SLOWEST:
            return values.ufunc(np.multiply, values.literal(factor.data - 1.0), old)
    return None


def _updates(new: Value, old: Given) -> Iterator[tuple[Value, Value]]:
    """Each sum ``old + change`` that ``new`` may end up as, with that change."""
    pending, seen = [new], set()
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        terms = _terms(value)
        for i, (term, plus) in enumerate(terms):
            decay = _slow_decay(term, old)
            rest = terms[:i] + terms[i + 1 :] + ([(decay, True)] if decay else [])
            if plus and (term is old or decay) and rest:
                zero: Value = values.literal(0.0)
                yield value, reduce(_added, rest, zero)
        if values.is_where(value):
            pending += value.args[1:]
        elif values.is_ufunc(value, np.maximum, np.minimum, np.remainder):
            pending += value.args
        elif len(terms) > 1:
            pending += (term for term, plus in terms if plus)


def _added(total: Value, term: tuple[Value, bool]) -> Value:
    return values.ufunc(np.add if term[1] else np.subtract, total, term[0])


def compensated(results: Results, old: Given) -> Results:
    """The results, with a ``RESIDUAL`` for this array if it is a running sum."""
    name = old.name
    total, change = next(_updates(results[name], old), (None, None))
    if total is None or change is None or old.dtype.kind != "f":
        return results
    change = values.ufunc(
        np.add, change, values.given(name + RESIDUAL, old.size, FLOAT)
    )
    exact = values.ufunc(np.add, old, change)
    new = values.rewritten(list(results.values()), swaps={total: exact})
    results = dict(zip(results, new, strict=True))
    lost = values.ufunc(np.subtract, change, values.ufunc(np.subtract, exact, old))
    # What was lost of a sum that is then replaced, as by a reset, is no longer owed.
    kept = values.ufunc(np.equal, results[name], exact, dtype=FLAG)
    small = values.ufunc(np.isfinite, lost, dtype=FLAG)
    kept = values.ufunc(np.logical_and, kept, small, dtype=FLAG)
    lost = values.mapped(elementary.WHERE, FLOAT, kept, lost, values.literal(0.0))
    return results | {name + RESIDUAL: values.mapped(_FIXED, FLOAT, lost)}
