"""
Keras variables that fetch their values from the store when somebody wants them.

While the native engine runs, the variables are out of date, and it never looks at them.
So each must notice being read or assigned. On TensorFlow, a function that was traced
once, and whoever holds the backend's own variable, gets past Python. The variables are
then ``exposed``, and from there on every run reads them first and assigns them after.
"""

import inspect
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import FrameType

import keras
import numpy as np

from nengo_dl._support.messages import is_library
from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.engines.graph.state import SavedState
from nengo_dl.storage.store import StateArrays, Store


class Borrower:
    """The ``Variables`` of a store: a layer's banks, and its saved state."""

    def __init__(
        self, store: Store, banks: Sequence[keras.Variable], saved: SavedState
    ) -> None:
        self.exposed = False
        self._store, self._banks, self._saved = store, banks, saved
        self._capturable = keras.config.backend() == "tensorflow"
        store.attach(self)
        for variable in (*banks, *saved.variables.values(), saved.step_count):
            if not hasattr(variable, "borrower"):
                base: type = type(variable)
                variable.__class__ = _watched(base)
            variable.borrower = self

    def touch(self, caller: FrameType | None) -> None:
        """Have the values ready for the code of ``caller``, which wants a variable."""
        if not self._store.lent:
            self._store.on_demand()
            # The caller may be tracing, or in a stateless scope. A new thread is not.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(self._store.lend).result()
        if self._capturable and not self.exposed and caller is not None:
            self.exposed = self._escapes(caller)

    def _escapes(self, caller: FrameType) -> bool:
        """Whether the user's code gets a variable, or a trace that holds one."""
        if not is_library(caller):
            return True
        if not backends.current().is_tracing():
            return False
        frame: FrameType | None = caller
        while frame is not None and is_library(frame):
            if frame.f_globals.get("__name__") == "nengo_dl.simulator":
                return False  # Ours run only inside `Store.shared`.
            frame = frame.f_back
        return True

    def read_step(self) -> int:
        return int(self._saved.step_count.numpy())

    def write_step(self, step: int) -> None:
        self._saved.step_count.assign(step)

    def read_bank(self, index: int) -> np.ndarray:
        return np.array(self._banks[index].numpy())

    def write_bank(self, index: int, value: np.ndarray) -> None:
        self._saved.settle(shift=True)
        self._banks[index].assign(np.array(value))
        self._saved.settle(shift=False)

    def read_state(self) -> StateArrays:
        self._saved.settle(shift=True)
        return {
            name: np.asarray(v.numpy()) for name, v in self._saved.variables.items()
        }

    def write_state(self, values: Mapping[str, np.ndarray]) -> None:
        self._saved.settle(shift=True)
        for name, value in values.items():
            self._saved.variables[name].assign(np.array(value))


@cache
def _watched(base: type) -> type:
    """The class of the variables that Keras makes, with its two doors watched."""

    class Variable(base):  # type: ignore[misc, valid-type]
        borrower: Borrower

        @property
        def value(self) -> Tensor:
            self.borrower.touch(inspect.currentframe().f_back)  # type: ignore[union-attr]
            return super().value

        def assign(self, value: Tensor) -> Tensor:
            self.borrower.touch(inspect.currentframe())
            return super().assign(value)

    return Variable
