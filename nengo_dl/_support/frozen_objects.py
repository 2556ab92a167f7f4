"""Reading and remaking Nengo's immutable objects, such as neuron types."""

from typing import Any


def attributes(frozen: Any) -> dict[str, Any]:
    """All that makes the object what it is, which leaves out its cached ``repr``."""
    state = frozen.__getstate__()
    return {k: value for k, value in state.items() if k != "_FrozenObject__argreprs"}


def replaced(frozen: Any, **changes: Any) -> Any:
    """A copy with some parameters changed."""
    copy = object.__new__(type(frozen))
    copy.__setstate__(attributes(frozen) | changes)
    return copy
