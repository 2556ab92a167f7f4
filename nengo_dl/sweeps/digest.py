"""
A digest of functions and values, which is the same in every process.

A pickle is not: it holds file names, line numbers, and the order of sets. A function of
the user's counts by its code, and by the variables and functions that it uses. What is
installed counts by its name.
"""

import dis
import functools
import hashlib
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from nengo.params import Parameter

_INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
# What Python notes on a class, and what says nothing of its behaviour.
_NOTES = {
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__module__",
    "__slotnames__",
    "__weakref__",
    "_abc_impl",
}


def _is_users(module_name: str | None) -> bool:
    name = module_name or "__main__"
    package, *inner = name.split(".")
    if package in ("nengo", "nengo_dl"):
        return "tests" in inner
    if package in sys.stdlib_module_names and package != "__main__":
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or not file.startswith(_INSTALLED)


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _function_parts(function: FunctionType) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        try:
            cells.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            cells.append(None)
    if not _is_users(function.__globals__.get("__name__")):
        return [function.__module__, function.__qualname__, cells]
    codes = list(_codes(function.__code__))
    used = {
        step.argval: function.__globals__[step.argval]
        for code in codes
        for step in dis.get_instructions(code)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        and step.argval in function.__globals__
    }
    # Of a user's module, such as one of parameters, the names that the code mentions.
    names = {name for code in codes for name in code.co_names}
    attributes = [
        {name: value for name, value in vars(module).items() if name in names}
        for module in (*used.values(), *cells)
        if isinstance(module, ModuleType) and _is_users(module.__name__)
    ]
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, defaults, cells, used, attributes]


def _parts(value: Any) -> list[Any]:
    """What a value that is not a plain container consists of."""
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        if not _is_users(value.__module__):
            return [value.__module__, value.__qualname__]
        own = {name: v for name, v in vars(value).items() if name not in _NOTES}
        return [value.__qualname__, value.__bases__, own]
    if isinstance(value, Parameter):  # Its state has the values of all instances.
        return [type(value), value.name, value.default]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if callable(value) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    try:
        reduced = value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except Exception:  # a lock, a file
        return [type(value)]
    if isinstance(reduced, str):
        return [reduced]
    parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if len(parts) > 2 and isinstance(parts[2], dict):
        # Nengo's objects remember their text, once it has been asked for.
        parts[2] = {k: v for k, v in parts[2].items() if "__argreprs" not in str(k)}
    return parts


class _Digester:
    def __init__(self) -> None:
        # Holding each value keeps its identity from being used again.
        self._known: dict[int, tuple[Any, bytes]] = {}

    def of(self, value: Any) -> bytes:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return hashlib.sha256(repr(value).encode()).digest()
        if id(value) not in self._known:
            self._known[id(value)] = value, b"a cycle"
            pieces = b"".join(self._pieces(value))
            self._known[id(value)] = value, hashlib.sha256(pieces).digest()
        return self._known[id(value)][1]

    def _pieces(self, value: Any) -> list[bytes]:
        kind = type(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            data = hashlib.sha256(value.tobytes()).digest()
            return [b"array", self.of((str(value.dtype), value.shape)), data]
        if kind in (list, tuple):
            return [kind.__name__.encode(), *map(self.of, value)]
        if kind in (set, frozenset):
            return [b"set", *sorted(map(self.of, value))]
        if kind is dict:
            return [b"dict", *(self.of(k) + self.of(v) for k, v in value.items())]
        return [b"object", *map(self.of, _parts(value))]


def digest(value: object) -> str:
    """A text that changes if ``value``, or anything that it depends on, does."""
    return _Digester().of(value).hex()
