"""
What a function's code names. Stand-ins find out the rest, by running it.

This reads only instructions that have meant the same in every Python since 3.11.
"""

import dis
import sys
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FunctionType

#: The modules whose objects change as a simulation runs.
SIMULATOR = ("nengo_dl.simulator", "nengo_dl.runtime.", "nengo_dl.storage.")

_LIBRARIES = {"numpy", "scipy", "nengo", "keras", "tensorflow", "jax"}
_LIBRARIES |= sys.stdlib_module_names - {"__main__"}


@dataclass
class Names:
    """
    Of a function and those defined in it.

    ``stored`` has the globals, cells and attributes that it assigns, and
    ``assigned_cells`` the line for each cell. ``fault`` is the line of the first
    thing that rules out a trace, and why.
    """

    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    assigned_cells: dict[str, int] = field(default_factory=dict)
    fault: tuple[int, str] | None = None


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """The names of this code."""
    names = Names()
    _collect(code, set(code.co_freevars), names)
    return names


def _collect(code: CodeType, outer: set[str], names: Names) -> None:
    previous, line, after_flag = "", code.co_firstlineno, False
    for instruction in dis.get_instructions(code):
        op, name = instruction.opname, instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or line
        verb, _, place = op.partition("_")
        changes = verb in ("STORE", "DELETE")
        if changes and place == "DEREF" and name in outer:
            names.stored.add(name)
            names.assigned_cells.setdefault(name, line)
        elif changes and place == "GLOBAL":
            names.stored.add(name)
            names.fault = names.fault or (line, f"changes {name}")
        elif changes and place == "ATTR":
            names.stored.add(name)
        elif op in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.globals.add(name)
        elif op in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            names.attributes.add(name)
        if previous == "PUSH_EXC_INFO" and op != "WITH_EXCEPT_START":
            # Compiled code raises nothing, and so would never take the other way.
            names.fault = names.fault or (line, "handles an exception")
        if op == "IS_OP" and after_flag:  # No stand-in can be True itself.
            names.fault = names.fault or (line, "compares with `is True` or `is False`")
        after_flag = op == "LOAD_CONST" and isinstance(name, bool)
        after_flag = after_flag and previous not in ("LOAD_ATTR", "LOAD_GLOBAL")
        previous = op
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            _collect(inner, outer & set(inner.co_freevars), names)


def module_of(thing: object) -> str:
    """Where a function or class was written, whatever it claims to wrap."""
    if isinstance(thing, FunctionType):
        return str(thing.__globals__.get("__name__"))
    return str(getattr(thing, "__module__", None))


def is_library(module: str) -> bool:
    """Whether a module's code is known by its name, and never looked into."""
    return module.partition(".")[0] in _LIBRARIES
