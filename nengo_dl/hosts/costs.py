"""What Python code has been seen to cost."""

import statistics
from collections import defaultdict, deque

from nengo.builder import Operator


class Costs:
    """Seconds a step: the median of a few samples, since one may have been held up."""

    def __init__(self) -> None:
        self._samples: dict[Operator, deque[float]] = defaultdict(
            lambda: deque(maxlen=5)
        )

    def note(self, op: Operator, seconds: float) -> None:
        """Add a sample."""
        self._samples[op].append(seconds)

    def medians(self) -> dict[Operator, float]:
        """The cost of each operator that has been timed."""
        return {op: statistics.median_low(x) for op, x in self._samples.items()}
