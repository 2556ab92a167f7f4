"""Why code is left to Python."""

from typing import NoReturn

import numpy as np


class Untraceable(Exception):
    """
    ``reason`` completes "It ...". ``place`` is the file and line, once known.

    ``changed`` is the array that the code would have written to, if that is the reason.
    """

    def __init__(
        self, reason: str, place: str | None = None, changed: np.ndarray | None = None
    ) -> None:
        super().__init__(reason)
        self.reason, self.place, self.changed = reason, place, changed

    def __str__(self) -> str:
        return f"{self.place} {self.reason}" if self.place else f"it {self.reason}"


def refuse(reason: str) -> NoReturn:
    """Abandon the trace. Code that could catch this is never traced."""
    raise Untraceable(reason)
