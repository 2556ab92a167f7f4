"""Telling Nengo's own code from code that someone has put in its place."""

import os
from types import FunctionType

import nengo

_HOME = os.path.dirname(nengo.__file__) + os.sep


def is_nengos(*functions: object) -> bool:
    """Whether these are all functions from Nengo's source files."""
    return all(
        isinstance(function, FunctionType)
        and function.__code__.co_filename.startswith(_HOME)
        for function in functions
    )
