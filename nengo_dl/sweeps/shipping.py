"""
Pickling what a script or notebook defined, for a process that has not run it.

cloudpickle sends such functions and classes by value. That leaves two things to us.
A class arrives without its registrations, so its parent's would be used in silence.
And a Nengo ``Parameter`` on it holds the values of all instances by their identity,
and hands them to the wrong instances on arrival.
"""

import contextlib
import functools
import io
import pickle
import sys
import uuid
import weakref
from collections.abc import Iterator
from typing import Any

import cloudpickle
from nengo.builder import Builder
from nengo.params import Parameter

from nengo_dl.models import registry

_TABLES: tuple[dict[type, Any], ...] = (Builder.builders, registry.KERNELS)
_NAMED_AT_HOME: weakref.WeakSet[type] = weakref.WeakSet()

# A class that meets itself again, here or in a worker, must keep its descriptors.
_TOKENS: weakref.WeakKeyDictionary[Parameter, str] = weakref.WeakKeyDictionary()
_PARAMETERS: weakref.WeakValueDictionary[str, Parameter] = weakref.WeakValueDictionary()


def _remember(parameter: Parameter, token: str) -> str:
    token = _TOKENS.setdefault(parameter, token)
    _PARAMETERS[token] = parameter
    return token


def _parameter(token: str, cls: type[Parameter], state: dict[str, Any]) -> Parameter:
    if (parameter := _PARAMETERS.get(token)) is None:
        parameter = object.__new__(cls)
        parameter.__setstate__(state)
        _remember(parameter, token)
    return parameter


def _from_main(qualified_name: str) -> Any:
    return functools.reduce(getattr, qualified_name.split("."), sys.modules["__main__"])


def _is_in_main(cls: type) -> bool:
    try:
        return cls.__module__ == "__main__" and _from_main(cls.__qualname__) is cls
    except AttributeError:
        return False


class _Packer(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.classes: list[type] = []
        self._descriptors: set[int] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type):
            self.classes.append(obj)
            self._descriptors.update(map(id, vars(obj).values()))
        elif isinstance(obj, Parameter) and id(obj) in self._descriptors:
            state = obj.__getstate__() | {"data": {}, "_defaults": {}}
            return _parameter, (_remember(obj, uuid.uuid4().hex), type(obj), state)
        return super().reducer_override(obj)


class _ResultPacker(_Packer):
    def reducer_override(self, obj: Any) -> Any:
        # By value, a class would replace the methods of the caller's own.
        if isinstance(obj, type) and (obj in _NAMED_AT_HOME or _is_in_main(obj)):
            return _from_main, (obj.__qualname__,)
        return super().reducer_override(obj)


def _registered(table: dict[type, Any], classes: list[type]) -> dict[type, Any]:
    """The entries for these classes, and those that a script or notebook made."""
    return {
        cls: entry
        for cls, entry in table.items()
        if cls in classes or getattr(entry, "step", entry).__module__ == "__main__"
    }


def _found(classes: list[type]) -> dict[type, registry.UserKernel]:
    """The kernels of these classes in other tables, such as ``TF_NEURON_IMPL``."""
    kernels = ((cls, find(cls)) for cls in classes for find in registry.FINDERS)
    return {cls: kernel for cls, kernel in kernels if kernel is not None}


def pack_job(parts: tuple) -> bytes:
    """``parts``, with the build functions and kernels that they may need."""
    stream = io.BytesIO()
    packer, n_classes = _Packer(stream), -1
    try:
        packer.dump(parts)
        while n_classes < (n_classes := len(packer.classes)):
            entries = [_registered(table, packer.classes) for table in _TABLES]
            entries[-1] = _found(packer.classes) | entries[-1]
            packer.dump((entries, list(filter(_is_in_main, packer.classes))))
    except Exception as error:
        raise pickle.PicklingError(
            "make, measure and the case go to another process, but one of them uses "
            f"something that cannot be pickled ({error}). Create that inside make."
        ) from error
    return stream.getvalue()


@contextlib.contextmanager
def unpacked_job(packed: bytes) -> Iterator[tuple]:
    """The parts, with their registrations in force until the block ends."""
    stream = io.BytesIO(packed)
    unpickler = pickle.Unpickler(stream)
    parts = unpickler.load()
    while stream.tell() < len(packed):
        entries, named = unpickler.load()
    _NAMED_AT_HOME.update(named)
    with contextlib.ExitStack() as undo:
        for table, arrived in zip(_TABLES, entries, strict=True):
            for cls, entry in arrived.items():
                if cls in table:
                    undo.callback(table.__setitem__, cls, table[cls])
                else:
                    undo.callback(table.pop, cls)
                table[cls] = entry
        yield parts


def pack_result(result: object) -> bytes:
    """What ``measure`` returned, for ``pickle.loads`` in the caller's process."""
    stream = io.BytesIO()
    try:
        _ResultPacker(stream).dump(result)
    except Exception as error:
        raise pickle.PicklingError(
            f"What measure returned cannot be pickled ({error}). Return numbers and "
            "arrays, or lists and dicts of them."
        ) from error
    return stream.getvalue()
