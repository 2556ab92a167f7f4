"""Carrying state over to another plan of the same circuit."""

from collections.abc import Mapping

import numpy as np
from nengo.builder import Signal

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
    return values
