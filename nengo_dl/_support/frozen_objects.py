"""Reading and remaking Nengo's immutable objects, such as neuron types."""

from typing import Any

from nengo.params import FrozenObject

_CACHES = frozenset(vars(FrozenObject()))


def attributes(frozen: FrozenObject) -> dict[str, Any]:
    """All that makes the object what it is, which leaves out its cached ``repr``."""
    return {k: value for k, value in frozen.__getstate__().items() if k not in _CACHES}


def replaced(frozen: Any, **changes: Any) -> Any:
    """A copy with some parameters changed."""
    copy = object.__new__(type(frozen))
    copy.__setstate__(attributes(frozen) | changes)
    return copy
