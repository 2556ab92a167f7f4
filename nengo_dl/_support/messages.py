"""What warnings and errors share: the user's own line, and short descriptions."""

import difflib
import inspect
import reprlib
import warnings
from collections.abc import Iterable
from types import FrameType
from typing import Any

# Keras calls back into this package, so its frames lie between ours and the user's.
_LIBRARIES = {"jax", "keras", "nengo", "nengo_dl", "numpy", "optree", "tensorflow"}
_LIBRARIES |= {"concurrent", "contextlib", "functools", "threading"}


def is_library(frame: FrameType) -> bool:
    """Whether a frame runs our code or that of a library, and not the user's."""
    package, *rest = frame.f_globals.get("__name__", "").split(".")
    return package in _LIBRARIES and "tests" not in rest


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's program that led here."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and is_library(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(names: Iterable[str], most: int = 6, separator: str = ", ") -> str:
    """The first few of the distinct ``names``, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return separator.join(distinct[:most]) + more


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, after a space, with the known name that is most like ``name``."""
    close = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def brief(value: Any) -> str:
    """What came, in a few words even if it is a whole data set."""
    if getattr(value, "shape", ()):
        return f"an array of shape {tuple(value.shape)}"
    return reprlib.repr(value)
