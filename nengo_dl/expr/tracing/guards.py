"""What a trace read from outside, and whether it is all still so."""

import operator
import sys
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import chain

import numpy as np

MISSING = object()


#: Set while code that was compiled before is loaded, as pickle then holds its arrays.
UNPICKLING = ContextVar("unpickling", default=False)


def has_own_memory(root: np.ndarray) -> bool:
    """Whether nothing but this array and its views can change its values."""
    if not isinstance(getattr(root.base, "obj", None), bytearray):
        return isinstance(root.base, bytes | None)
    # Pickle, and so every pool of workers, leaves an array in a nameless bytearray.
    holders, alone = (
        sys.getrefcount(x.base.obj)  # type: ignore[union-attr]
        for x in (root, np.frombuffer(bytearray(8)))
    )
    return holders == alone or UNPICKLING.get()


def root_of(array: np.ndarray) -> np.ndarray:
    """The array that owns a view's memory."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _same(a: object, b: object) -> bool:
    plain = type(a) is type(b) and isinstance(a, int | float | str | np.number)
    return a is b or (plain and repr(a) == repr(b))


@dataclass(frozen=True, eq=False)
class Binding:
    """What ``name`` stood for in ``holder``: a module's globals, a cell, an object."""

    name: str
    holder: object
    read: Callable[[], object]
    seen: object

    def holds(self) -> bool:
        """Whether it still does."""
        return _same(self.read(), self.seen)


def _items(holder: object) -> Iterable[object]:
    if isinstance(holder, dict):
        return chain(holder, holder.values())
    return holder  # type: ignore[return-value]


class Content:
    """What was in an array, list, set or dict, which was reached by ``name``."""

    def __init__(self, name: str, holder: object) -> None:
        self.name, self.holder = name, holder
        self._seen = self._read()

    @property
    def is_small(self) -> bool:
        """Whether looking at it costs less than a step in Python."""
        return getattr(self.holder, "size", len(self._seen)) <= 256

    def _read(self) -> tuple[object, ...]:
        holder = self.holder
        if isinstance(holder, np.ndarray):
            return holder.shape, bytearray(holder.tobytes())
        return tuple(_items(holder))

    def holds(self) -> bool:
        """Whether it still is."""
        holder, seen = self.holder, self._seen
        if isinstance(holder, np.ndarray):  # A bytearray compares without a copy.
            return seen == (holder.shape, np.ascontiguousarray(holder).data)
        now = self._read()
        return len(now) == len(seen) and (
            all(map(operator.is_, now, seen)) or all(map(_same, now, seen))
        )


Guard = Binding | Content
#: Each guard once, by what it watches.
Guards = dict[Hashable, Guard]


class Watch:
    """Many guards, looked at in the time of a few NumPy calls."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self._guards = list(guards)
        bindings = [guard for guard in self._guards if isinstance(guard, Binding)]
        self._reads = [binding.read for binding in bindings]
        self._seen = [binding.seen for binding in bindings]
        self._contents = [g for g in self._guards if isinstance(g, Content)]

    def broken(self) -> Guard | None:
        """A guard that no longer holds, if there is one."""
        quick = all(map(operator.is_, map(operator.call, self._reads), self._seen))
        for guard in self._contents if quick else self._guards:
            if not guard.holds():
                return guard
        return None
