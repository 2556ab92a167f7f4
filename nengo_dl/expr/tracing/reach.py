"""What code that stays in Python could change, judged by what it can reach and name."""

import gc
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from nengo_dl.expr.tracing.bytecode import SIMULATOR, is_library, module_of, names_in
from nengo_dl.expr.tracing.guards import Binding, Guard, root_of
from nengo_dl.expr.tracing.outside import Framework

# Code that reaches more objects than this is taken to reach all.
_MOST = 50_000
_ATOMS = frozenset((type(None), bool, int, float, str, bytes, np.float64))
_BY_ANY_NAME = {"setattr", "delattr", "globals", "vars", "exec", "eval", "__setattr__"}
_BY_ANY_NAME |= {"__dict__", "__globals__", "cell_contents", "f_globals"}
#: An attribute of this name is reached whether or not code names it.
CALLED = "(called)"
_ENTRIES = {CALLED, "step", "make_step", "init_signals", "sample"}
_NEVER_CALLED = ("__init__", "__new__", "__post_init__", "__setstate__")


class Reach:
    """
    What ``roots`` could do to the ``others``.

    An installed package that none of them is from changes only what it is given.
    """

    def __init__(
        self, roots: Sequence[object], others: Iterable[object], framework: Framework
    ) -> None:
        self._framework = framework
        homes = (getattr(x, "__func__", x) for x in (*roots, *others))
        self._homes = {module_of(x).partition(".")[0] for x in homes}
        self._objects: dict[int, object] = {}
        self._named, self._stored = set(_ENTRIES), set[str]()
        self._scopes: list[Mapping[str, object]] = []
        pending = list(roots)
        while pending and len(self._objects) < _MOST:
            thing = pending.pop()
            if type(thing) not in _ATOMS and id(thing) not in self._objects:
                self._objects[id(thing)] = thing
                pending += self._inside(thing)
            if not pending:
                pending = [x for x in self._by_name() if id(x) not in self._objects]
        self._everything = bool(pending)

    def _is_library(self, module: str) -> bool:
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        foreign = "-packages" in file and module.partition(".")[0] not in self._homes
        return foreign or is_library(module) or module.startswith(SIMULATOR)

    def _by_name(self) -> Iterator[object]:
        """What the code names in the classes and modules that it reaches."""
        every = "getattr" in self._named
        for scope in self._scopes:
            for name, value in scope.items():
                special = name.startswith("__") and callable(value)
                wanted = name in self._named or special or (every and name[:2] != "__")
                if wanted and name not in _NEVER_CALLED and type(value) not in _ATOMS:
                    yield value

    def _inside(self, thing: object) -> Iterable[object]:
        if isinstance(thing, types.ModuleType):
            self._scopes += [] if self._is_library(thing.__name__) else [vars(thing)]
            return ()
        if isinstance(thing, type):
            own = (cls for cls in thing.__mro__ if not self._is_library(module_of(cls)))
            self._scopes += map(vars, own)
            return ()
        if isinstance(thing, types.FunctionType):
            return self._inside_function(thing)
        if isinstance(thing, np.ndarray):
            return [thing.base, *(thing.flat if thing.dtype.hasobject else ())]
        if (attributes := self._framework.attributes(thing)) is not None:
            self._scopes.append(attributes)
            return [type(thing)]
        return [type(thing), *gc.get_referents(thing)]

    def _inside_function(self, f: types.FunctionType) -> list[object]:
        found: list[object] = [f.__closure__, f.__defaults__, f.__kwdefaults__, vars(f)]
        if self._is_library(module_of(f)):
            return found
        names = names_in(f.__code__)
        self._stored |= names.stored
        self._named |= names.attributes | (names.globals & {*_BY_ANY_NAME, "getattr"})
        return found + [f.__globals__.get(name) for name in names.globals]

    def may_break(self, guard: Guard) -> bool:
        """Whether the code could change what a guard watches."""
        holder = guard.holder
        if self._everything or self._named & _BY_ANY_NAME:
            return True
        if isinstance(guard, Binding):
            shared = isinstance(holder, dict) and id(holder) in self._objects
            return shared or guard.name in self._stored
        holder = root_of(holder) if isinstance(holder, np.ndarray) else holder
        return id(holder) in self._objects or guard.name in self._named
