"""What Python returned in steps that did not finish, so that it is not asked twice."""

from collections.abc import Sequence

import numpy as np
from nengo.builder import Operator

#: An operator, a step and the bytes of its inputs: only the same question is replayed.
Question = tuple[Operator, int, bytes]


def _question(op: Operator, step: int, inputs: Sequence[np.ndarray]) -> Question:
    return op, step, b"".join([x.tobytes() for x in inputs])


class Journal:
    """``answers`` is empty unless a fault has just struck, or may be about to."""

    def __init__(self) -> None:
        self.answers: dict[Question, list[np.ndarray]] = {}

    def remember(
        self,
        op: Operator,
        step: int,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
    ) -> None:
        """Keep a call's outputs."""
        self.answers[_question(op, step, inputs)] = [y.copy() for y in outputs]

    def recall(
        self,
        op: Operator,
        step: int,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
    ) -> bool:
        """Fill in ``outputs`` if this call has been made, and say whether it has."""
        known = self.answers and self.answers.get(_question(op, step, inputs))
        if not isinstance(known, list):
            return False
        for output, value in zip(outputs, known, strict=True):
            output[...] = value
        return True

    def finish(self, step: int) -> None:
        """Forget the steps up to this one."""
        for question in [q for q in self.answers if q[1] <= step]:
            del self.answers[question]
