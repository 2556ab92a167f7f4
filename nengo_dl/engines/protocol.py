"""What the runtime asks of an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from nengo.builder import Operator


@dataclass(frozen=True, eq=False)
class Window:
    """
    An engine's ``(batch, capacity, size)`` arrays, which have a row for each step.

    The runtime fills ``feeds``, one for each input, and ``noise``, one for each
    ``Noise`` group's operator. The engine fills ``records``, one for each readout, at
    the steps that its probe samples, or at the last one if it keeps no history.
    """

    feeds: Sequence[np.ndarray]
    noise: Mapping[Operator, np.ndarray]
    records: Sequence[np.ndarray]


class Engine(Protocol):
    """Advances the state that it borrows from a store."""

    #: The last step that it has finished.
    step: int

    def open(self, before: int, seed: int) -> Window:
        """
        Borrow the store's values, and have row 0 stand for step ``before + 1``.

        This is needed again whenever the store or the hosts count a change. The window
        is the same object for as long as its arrays are.
        """

    def advance(self, n_steps: int) -> None:
        """
        Take steps whose rows have been fed: fewer, if the hosts are asked to halt.

        Whatever Python code raises, the engine stands at a whole step, and the calls
        that succeeded in the next one will not be made again.
        """

    def hand_back(self) -> None:
        """Bring the store up to date."""
