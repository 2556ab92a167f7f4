"""Carrying state over to another plan of the same circuit."""

from collections.abc import Mapping

import numpy as np
from nengo.builder import Signal

from nengo_dl.plan.learning import factors_of, pending
from nengo_dl.plan.plan import Plan, Span
from nengo_dl.storage.store import part


def carried_state(
    old: Plan,
    new: Plan,
    state: Mapping[str, np.ndarray],
    in_python: Mapping[Signal, np.ndarray],
) -> dict[Span, np.ndarray]:
    """
    The ``(batch, size)`` values for ``new``, from the ``state`` buffers of ``old``.

    ``in_python`` is the state that only processes held. What is left out, such as a new
    residual, starts from its initial value.
    """
    values = {
        span: part(state, was)
        for name, span in new.named_state.items()
        if (was := old.named_state.get(name)) is not None and was.size == span.size
    }
    # These come later, and win: a signal of no object has a name that may change.
    for signal, span in new.spans.items():
        if signal in old.spans:
            values[span] = part(state, old.spans[signal])
        elif signal in in_python:
            values[span] = in_python[signal]
    named = {name: part(state, span) for name, span in old.named_state.items()}
    for name, weights in {**old.factored, **new.factored}.items():
        change = pending(name, named, part(state, old.spans[weights]))
        for factor in factors_of(name, new.named_state):
            values.pop(new.named_state[factor], None)
        if name in new.factored:  # It is made now, before a step that would make it.
            values[new.spans[weights]] = values[new.spans[weights]] + change
        else:
            values[new.named_state[name]] = change
    return values
