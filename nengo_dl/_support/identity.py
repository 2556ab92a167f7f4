"""Remembering results for objects that hash slowly, or equal others that differ."""

from collections.abc import Callable
from typing import TypeVar

Argument = TypeVar("Argument")
Result = TypeVar("Result")


def by_identity(function: Callable[[Argument], Result]) -> Callable[[Argument], Result]:
    """``function``, called once for each object. It keeps the objects alive."""
    known: dict[int, tuple[Argument, Result]] = {}

    def remembered(argument: Argument) -> Result:
        if id(argument) not in known:
            known[id(argument)] = argument, function(argument)
        return known[id(argument)][1]

    return remembered
