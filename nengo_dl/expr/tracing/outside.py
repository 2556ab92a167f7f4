"""
Running users' code where it can touch nothing.

A function is copied, with a stand-in for each global, cell, default and argument. A
stand-in notes what is read from it as a guard, and refuses writes and unknown calls.
"""

import builtins
import contextlib
import enum
import functools
import operator
import re
import sys
import types
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn, Protocol

import numpy as np

from nengo_dl.expr.tracing import arrays, library, values
from nengo_dl.expr.tracing.arrays import Symbolic, Traced
from nengo_dl.expr.tracing.bytecode import is_library, module_of, names_in
from nengo_dl.expr.tracing.guards import (
    MISSING,
    Binding,
    Content,
    Guards,
    has_own_memory,
    root_of,
)
from nengo_dl.expr.tracing.refusal import Untraceable, refuse

#: The most elements of an array, and of a list, that is compared before every run.
MAX_WATCHED, MAX_LISTED = 2**20, 2**14

#: A key in the globals of every copied function.
COPIED = "__traced__"

_PLAIN = (type(None), bool, int, float, str, range, slice, type(...), np.finfo)
_FIELDS = (
    types.MemberDescriptorType,
    type(namedtuple("Pair", "a").a),  # type: ignore[attr-defined]
    enum.property,
)
_SHAPING = (range, zip, enumerate, reversed, sorted, map, filter, slice, iter, next)
_CALLED_AS_THEY_ARE = {*_SHAPING, abs, pow, divmod, list, tuple, dict, functools.reduce}
_CALLED_AS_THEY_ARE |= {partial, types.SimpleNamespace}
_CALLED_AS_THEY_ARE |= {
    getattr(operator, name) for name in "add sub mul truediv neg pow matmul".split()
}


class Framework(Protocol):
    """What is known of the classes that users' code derives from."""

    def replacement(self, function: object) -> Callable[..., Any] | None:
        """What stands for one of its functions. It is called on stand-ins."""

    def is_frozen(self, descriptor: object) -> bool | None:
        """For a descriptor that only keeps a value, whether that is for ever."""

    def attributes(self, thing: object) -> Mapping[str, object] | None:
        """What one of its objects holds, by name."""


def _refusing_change(self: Any, *args: object) -> NoReturn:
    refuse(f"changes {self.name}")


def _locked(base: Any, changes: str) -> type:
    def item(self: Any, key: Any) -> Any:
        if base in (list, tuple) and isinstance(key, Traced) and key.ndim == 0:
            found = arrays.as_traced(base(self))[key]
            python = all(map(arrays.is_python, self))
            return arrays.as_python(found) if python else found
        return base.__getitem__(self, key)

    def put(self: Any, key: Any, value: Any) -> None:
        # After `state[key] += x`, Python stores the array that it has changed in place.
        if not (isinstance(value, Traced) and self[key] is value and base is not tuple):
            _refusing_change(self)

    methods = dict.fromkeys(changes.split(), _refusing_change)
    return type(
        base.__name__, (base,), methods | {"__getitem__": item, "__setitem__": put}
    )


_REMOVALS = "__delitem__ pop clear "
_List = _locked(
    list, _REMOVALS + "__iadd__ __imul__ append extend insert remove reverse"
)
_List.sort = lambda self, **_: _refusing_change(self)  # type: ignore[attr-defined]
_Dict = _locked(dict, _REMOVALS + "__ior__ popitem setdefault move_to_end")
_Dict.update = lambda self, *a, **k: _refusing_change(self)  # type: ignore[attr-defined]
_Tuple = _locked(tuple, "")


class StandIn:
    """Any other object, class, module or function."""

    __slots__ = ("_the_scene", "_the_real", "_the_name")

    def __init__(self, scene: "Scene", real: object, name: str) -> None:
        for slot, value in zip(StandIn.__slots__, (scene, real, name), strict=True):
            object.__setattr__(self, slot, value)

    def __getattr__(self, name: str) -> Any:
        return self._the_scene.attribute(self._the_real, name, self._the_name)

    def __setattr__(self, name: str, value: object) -> None:
        self._the_scene.assign(self._the_real, name, value, self._the_name)

    def __delattr__(self, name: str) -> NoReturn:
        refuse(f"changes {self._the_name}.{name}")

    @property  # type: ignore[misc]
    def __class__(self) -> Any:  # type: ignore[override]
        cls = type(self._the_real)
        return self._the_scene.wrap(cls, cls.__name__)

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return self._the_scene.call(self._the_real, self._the_name, args, options)

    def _special(self, name: str, *args: Any) -> Any:
        real = self._the_real
        if real is np.r_ and name == "__getitem__":
            return library.joined_along(*args)
        if isinstance(real, tuple) and getattr(type(real), name) is getattr(
            tuple, name
        ):
            return getattr(self._the_scene.wrap(tuple(real), self._the_name), name)(
                *args
            )
        if not isinstance(getattr(type(real), name, None), types.FunctionType):
            refuse(f"uses {self._the_name}, which is a {type(real).__name__}")
        return self._the_scene.attribute(real, name, self._the_name)(*args)

    __getitem__ = functools.partialmethod(_special, "__getitem__")
    __setitem__ = functools.partialmethod(_special, "__setitem__")
    __len__ = functools.partialmethod(_special, "__len__")
    __iter__ = functools.partialmethod(_special, "__iter__")
    __next__ = functools.partialmethod(_special, "__next__")
    __contains__ = functools.partialmethod(_special, "__contains__")

    def __bool__(self) -> bool:
        for name in ("__bool__", "__len__"):
            if hasattr(type(self._the_real), name):
                return bool(self._special(name))
        return True

    def __eq__(self, other: object) -> bool:
        if type(self._the_real).__eq__ is object.__eq__ and not isinstance(
            other, np.dtype
        ):
            return self is other
        return self is other or refuse(f"compares {self._the_name}")

    __hash__ = object.__hash__

    def __repr__(self) -> NoReturn:
        refuse(f"makes text of {self._the_name}")


def real_of(x: Any) -> Any:
    """The object behind a stand-in, or one of the type that a traced value has."""
    if isinstance(x, StandIn):
        return x._the_real
    if isinstance(x, Symbolic):
        return (x if isinstance(x, Traced) else x.full).example()  # type: ignore[attr-defined]
    return tuple(map(real_of, x)) if isinstance(x, tuple) else x


def _types(x: Any) -> Any:
    """Classes such as ``float`` are passed to NumPy as they are."""
    known = isinstance(x, StandIn) and isinstance(x._the_real, type)
    return x._the_real if known and is_library(module_of(x._the_real)) else x


class _Parent:
    """``super()``."""

    def __init__(self, scene: "Scene", cls: type, instance: Any) -> None:
        vars(self)["_parts"] = scene, cls, real_of(instance)

    def __getattr__(self, name: str) -> Any:
        scene, cls, real = self._parts
        order = (real if isinstance(real, type) else type(real)).__mro__
        return scene.attribute(real, name, "super()", order[order.index(cls) + 1 :])


def _entry(name: str, key: object) -> str:
    return f"{name}[{key!r}]" if isinstance(key, str) else name


def _default(f: Any, name: str) -> object:
    return f.__kwdefaults__.get(name)


def _cell_contents(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _errstate(**modes: str) -> contextlib.AbstractContextManager[None]:
    if set(modes.values()) - {"ignore", "warn"}:
        refuse("has NumPy raise errors")
    return contextlib.nullcontext()


def _has_attribute(x: Any, name: str) -> bool:
    return hasattr(real_of(x) if isinstance(x, Symbolic) else x, name)


_OWN: dict[object, Callable[..., Any]] = {
    isinstance: lambda x, kinds: isinstance(real_of(x), real_of(kinds)),
    type: lambda x: x.__class__ if isinstance(x, StandIn) else refuse("calls type"),
    callable: lambda x: callable(real_of(x)),
    hasattr: _has_attribute,
    getattr: getattr,
    np.errstate: _errstate,
}


class Scene:
    """
    The stand-ins of one run through the code.

    ``owned`` has, by its ``id``, each real array that the code may change, with what
    stands for it. Nobody else can change the objects whose ``id`` is in ``private``.
    """

    def __init__(
        self,
        framework: Framework,
        guards: Guards,
        owned: Mapping[int, Traced],
        private: Container[int],
    ) -> None:
        self._framework, self._guards = framework, guards
        self._owned, self._private = owned, private
        #: Every object that was reached, by its ``id``, with its stand-in.
        self.reached: dict[int, tuple[object, Any]] = {}
        #: The attributes of each object that the code has made, by its ``id``.
        self._made: dict[int, dict[str, Any]] = {}
        #: Each cell that the code may assign, with what it held and the refusal.
        self._assigned: list[tuple[types.CellType, object, Untraceable]] = []

    def wrap(self, x: Any, name: str) -> Any:
        """What the code gets for ``x``."""
        if type(x) in _PLAIN or isinstance(x, np.number | np.bool_ | np.dtype):
            return x
        if id(x) not in self.reached:
            self.reached[id(x)] = x, StandIn(self, x, name)  # for what holds itself
            self.reached[id(x)] = x, self._contained(x, name)
        return self.reached[id(x)][1]

    def _self(self, real: object) -> Any:
        """The stand-in for the object of a method, by the name that it has there."""
        stand_in = self.wrap(real, "self")
        if isinstance(stand_in, StandIn):
            object.__setattr__(stand_in, "_the_name", "self")
        return stand_in

    def _contained(self, x: Any, name: str) -> Any:
        if type(x) is np.ndarray and x.dtype.kind in "biuf" and x.size <= MAX_WATCHED:
            return self._array(x, name)
        if type(x) is np.ndarray and id(root_of(x)) in self._owned:
            return self._array(x, name)
        if type(x) in (set, frozenset) and all(type(item) in _PLAIN for item in x):
            self._watch(x, name)
            return frozenset(x)
        if type(x) not in (tuple, list, dict, OrderedDict) or len(x) > MAX_LISTED:
            return self.reached[id(x)][1]
        if not isinstance(x, tuple):
            self._watch(x, name)
        if isinstance(x, dict):
            copy = _Dict(
                {
                    self.wrap(k, name): self.wrap(v, _entry(name, k))
                    for k, v in x.items()
                }
            )
        else:
            copy = (_List if type(x) is list else _Tuple)(self.wrap(v, name) for v in x)
        copy.name = name
        return copy

    def _array(self, x: np.ndarray, name: str) -> Traced:
        root = root_of(x)
        self.reached.setdefault(id(root), (root, StandIn(self, root, name)))
        if (whole := self._owned.get(id(root))) is None:
            if not has_own_memory(root):
                refuse(f"reads {name}, whose memory belongs to something else")
            self._watch(x, name)
            copy = arrays.fresh(values.literal(x), x.shape, name)
            copy.contents.real = root
            return copy
        if x.dtype != root.dtype or not root.flags.c_contiguous:
            refuse(f"sees {name} as another type, or in another order")
        start = (x.ctypes.data - root.ctypes.data) // x.itemsize
        strides = [n // x.itemsize * whole.grid.itemsize for n in x.strides]
        flat = whole.grid.ravel()
        grid = np.ndarray(x.shape, flat.dtype, flat, start * flat.itemsize, strides)
        return Traced(whole.contents, grid)

    def _watch(self, holder: Any, name: str) -> None:
        owner = root_of(holder) if isinstance(holder, np.ndarray) else holder
        if id(owner) not in self._private and id(holder) not in self._guards:
            attribute = re.sub(r"\[.*?\]", "", name).rpartition(".")[2]
            self._guards[id(holder)] = Content(attribute, holder)

    def _read(self, holder: object, name: str, read: Callable[[], object]) -> Any:
        value = read()
        if id(holder) not in self._private:
            self._guards.setdefault(
                (id(holder), name), Binding(name, holder, read, value)
            )
        return value

    def attribute(
        self, real: Any, name: str, owner: str, classes: tuple[type, ...] | None = None
    ) -> Any:
        """``real.name``, or as found in ``classes`` alone, with no user's code run."""
        path, cls = f"{owner}.{name}", real if isinstance(real, type) else type(real)
        if isinstance(real, types.ModuleType) and is_library(real.__name__):
            if real.__name__.partition(".")[0] not in (*library.PACKAGES, "nengo"):
                self._read(real, name, partial(getattr, real, name, MISSING))
            return self.wrap(getattr(real, name), path)
        if name in self._made.get(id(real), ()):
            return self._made[id(real)][name]
        if isinstance(real, np.ufunc):
            return library.ufunc_method(real, name)
        if isinstance(type(real).__getattribute__, types.FunctionType):
            refuse(f"reads {path} through __getattribute__")
        found = MISSING
        for parent in cls.__mro__ if classes is None else classes:
            read = partial(vars(parent).get, name, MISSING)
            fixed = is_library(module_of(parent))
            found = read() if fixed else self._read(parent, name, read)
            if found is not MISSING:
                break
        own = getattr(real, "__dict__", None) if type(real).__dictoffset__ else None
        if classes is None and own is not None and real is not cls:
            if not hasattr(type(found), "__set__"):
                value = self._read(real, name, partial(own.get, name, MISSING))
                if value is not MISSING:
                    return self.wrap(value, path)
        if found is MISSING:
            if hasattr(type(real), "__getattr__"):
                refuse(f"reads {path} through __getattr__")
            raise AttributeError(f"{owner} has no attribute {name!r}")
        return self._described(real, found, name, path)

    def assign(self, real: object, name: str, value: object, owner: str) -> None:
        """``real.name = value``, if that changes nothing that outlives the step."""
        plain = type(real).__setattr__ is object.__setattr__
        plain = plain and not hasattr(type(getattr(type(real), name, None)), "__set__")
        if plain and id(real) in self._made:
            self._made[id(real)][name] = value
        # After `self.y += x`, Python stores the array that it has changed in place.
        elif not (
            plain and isinstance(value, Traced) and self._holds(real, name, value)
        ):
            refuse(f"changes {owner}.{name}")

    def _holds(self, real: object, name: str, array: Traced) -> bool:
        held = getattr(real, "__dict__", {}).get(name)
        return self.reached.get(id(held), (None, None))[1] is array

    def _make(self, cls: type, args: tuple[Any, ...], options: Any) -> Any:
        """An instance of a plain class of the user's."""
        parents = cls.__mro__[:-1]
        special = any({"__new__", "__del__"} & vars(c).keys() for c in parents)
        if (
            special
            or type(cls) is not type
            or any(is_library(module_of(c)) for c in parents)
        ):
            refuse(f"makes a {cls.__name__}")
        self._made[id(real := object.__new__(cls))] = {}  # type: ignore[var-annotated]
        stand_in = self._self(real)
        if cls.__init__ is not object.__init__:  # type: ignore[misc]
            self.attribute(real, "__init__", cls.__name__)(*args, **options)
        return stand_in

    def finish(self) -> None:
        """Refuse code that has left another value in a cell."""
        for cell, before, refusal in self._assigned:
            if _cell_contents(cell) is not before:
                raise refusal

    def _described(self, real: Any, found: Any, name: str, path: str) -> Any:
        """What a class's attribute gives for ``real``, which may be the class."""
        cls = real if isinstance(real, type) else type(real)
        if isinstance(found, staticmethod):
            return self.wrap(found.__func__, path)
        if isinstance(found, classmethod):
            return partial(
                self.wrap(found.__func__, path), self.wrap(cls, cls.__name__)
            )
        if real is cls or not hasattr(type(found), "__get__"):
            return self.wrap(found, path)
        if isinstance(found, types.FunctionType):
            return partial(self.wrap(found, path), self._self(real))
        if (frozen := self._framework.is_frozen(found)) is None:
            if type(found) is property:
                return self.wrap(found.fget, path)(self._self(real))
            if not isinstance(found, _FIELDS):
                refuse(f"uses {path}")
        read = partial(getattr, real, name, MISSING)
        if (value := read() if frozen else self._read(real, name, read)) is MISSING:
            raise AttributeError(path)
        return self.wrap(value, path)

    def call(self, f: Any, name: str, args: tuple[Any, ...], options: Any) -> Any:
        """``f(*args, **options)``, for arguments that are stand-ins already."""
        if isinstance(f, types.MethodType):
            args = self._self(f.__self__), *args
            return self.call(f.__func__, name, args, options)
        if type(f) is partial:
            options = {**self.wrap(f.keywords, name), **options}
            return self.call(f.func, name, (*self.wrap(f.args, name), *args), options)
        if type(f) is np.poly1d:
            return library.call(np.polyval, self.wrap(f.coeffs, name), *args)
        if (replacement := self._framework.replacement(f)) is not None:
            return replacement(*args, **options)
        if isinstance(f, types.FunctionType) and not is_library(module_of(f)):
            return self._copy(f, args[0] if args else None)(*args, **options)
        if isinstance(f, type) and issubclass(f, BaseException):
            refuse(f"can raise {f.__name__}")
        if isinstance(f, type) and not is_library(module_of(f)):
            return self._make(f, args, options)
        if isinstance(vars(type(f)).get("__call__"), types.FunctionType) or (
            not isinstance(f, type) and not is_library(module_of(type(f)))
        ):
            return self.attribute(f, "__call__", name)(*args, **options)
        if type(f).__hash__ is None:
            refuse(f"calls {name}")
        if f in _OWN:
            return _OWN[f](*args, **options)
        if f in _CALLED_AS_THEY_ARE:
            return f(*args, **options)
        if not library.knows(f):
            refuse(f"calls {name}")
        options = {key: _types(value) for key, value in options.items()}
        return library.call(f, *map(_types, args), **options)

    def _copy(self, f: types.FunctionType, first: Any) -> types.FunctionType:
        code = self._read(f, "__code__", partial(getattr, f, "__code__"))
        if fault := names_in(code).fault:
            raise Untraceable(fault[1], f"{code.co_filename}:{fault[0]}")
        scope = {"__name__": module_of(f), COPIED: True}
        scope["__builtins__"] = {"__import__": self._import}
        scope |= dict(self._globals_of(f))
        cells = dict(zip(code.co_freevars, f.__closure__ or (), strict=True))
        closure = tuple(self._cell(cell, name) for name, cell in cells.items())
        for name, cell in zip(cells, closure, strict=True):
            if line := names_in(code).assigned_cells.get(name):
                refusal = Untraceable(f"changes {name}", f"{code.co_filename}:{line}")
                self._assigned.append((cell, _cell_contents(cell), refusal))
        own = cells.get("__class__")
        scope["super"] = lambda *given: _Parent(
            self, *(real_of(given) or (own and own.cell_contents, first))
        )
        defaults = f.__defaults__ and self._read(
            f, "__defaults__", partial(getattr, f, "__defaults__")
        )
        defaults = self.wrap(defaults, "a default argument")
        copy = types.FunctionType(
            code, scope, None, defaults and tuple(defaults), closure
        )
        copy.__kwdefaults__ = {
            name: self.wrap(self._read(f, name, partial(_default, f, name)), name)
            for name in f.__kwdefaults__ or ()
        }
        return copy

    def _globals_of(self, f: types.FunctionType) -> Iterator[tuple[str, Any]]:
        scope = f.__globals__
        for name in names_in(f.__code__).globals:
            value = self._read(scope, name, partial(scope.get, name, MISSING))
            value = vars(builtins).get(name, MISSING) if value is MISSING else value
            if value is not MISSING:
                yield name, self.wrap(value, name)

    def _cell(self, cell: types.CellType, name: str) -> types.CellType:
        if id(cell) not in self.reached:
            self.reached[id(cell)] = cell, (copy := types.CellType())
            value = self._read(cell, name, partial(_cell_contents, cell))
            if value is not MISSING:
                # Python itself looks into the cell behind super().
                copy.cell_contents = (
                    value if name == "__class__" else self.wrap(value, name)
                )
        return self.reached[id(cell)][1]

    def _import(self, name: str, *rest: Any) -> Any:
        _, _, listed, level = rest
        if level or name not in sys.modules:
            refuse(f"imports {name}")
        name = name if listed else name.partition(".")[0]
        return self.wrap(sys.modules[name], name)
