"""
What a converter says of the plain Nengo objects that it makes.

A mark is an entry in the object's ``__dict__``. So the object keeps Nengo's own class,
runs on any backend, and keeps its marks when it is copied or pickled.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import nengo
from numpy.typing import ArrayLike

_INTERNAL, _PENALTY = "_nengo_dl_internal", "_nengo_dl_penalty"
_Object = TypeVar("_Object", bound=nengo.base.NengoObject)

#: From a tensor of a connection's weights to the number that they add to the loss.
Penalty = Callable[[Any], Any]


def internal_node(value: ArrayLike, label: str) -> nengo.Node:
    """A constant that the network needs for itself, and that nobody has to feed."""
    return mark_internal(nengo.Node(value, label=label))


def mark_internal(obj: _Object) -> _Object:
    """Say that the user's model lacks ``obj``, so that it has no data or parameters."""
    vars(obj)[_INTERNAL] = True
    return obj


def is_internal(obj: object) -> bool:
    """Whether `mark_internal` was called on ``obj``."""
    return getattr(obj, _INTERNAL, False)


def set_penalty(conn: nengo.Connection, penalty: Penalty) -> None:
    """Have training add ``penalty(weights)`` to the loss."""
    vars(conn)[_PENALTY] = penalty


def penalty_of(obj: object) -> Penalty | None:
    """What `set_penalty` gave ``obj``, if anything."""
    return getattr(obj, _PENALTY, None)
