"""What Python returned in a chunk, so that its steps can run again after a fault."""

from typing import Any

import numpy as np
from nengo.builder import Operator

#: An operator, a step and the bytes of its inputs: only the same question is replayed.
Question = tuple[Operator, int, bytes]


class Journal:
    """
    While ``open``, callers add to ``entries`` each call's question, then its outputs.

    That list is flat, since a tuple for every call would keep the garbage collector
    busy. After ``rewind``, ``answers`` has what need not be asked again.
    """

    def __init__(self) -> None:
        self.open = False
        self.entries: list[Any] = []
        self.answers: dict[Question, list[np.ndarray]] = {}

    def end(self) -> None:
        """Stop, and forget the entries."""
        self.open = False
        self.entries.clear()

    def rewind(self) -> None:
        """Stop, and make answers of the entries."""
        for i in range(0, len(self.entries), 4):
            operator, step, inputs, outputs = self.entries[i : i + 4]
            self.answers[operator, step, inputs] = list(outputs)
        self.end()
