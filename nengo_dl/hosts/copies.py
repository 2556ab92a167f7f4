"""One batch element's own copies of the processes and operators that run in Python."""

import copy
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess
from nengo.transforms import SparseMatrix
from nengo.utils.numpy import maxint

from nengo_dl.plan.circuit import Circuit


@dataclass(frozen=True)
class Running:
    """An operator's step function, and the generator that it draws from."""

    step: Callable[..., Any]
    rng: np.random.RandomState


def _sparse(matrix: Any) -> Any:
    return matrix.allocate() if isinstance(matrix, SparseMatrix) else matrix


class Copies:
    """
    The step functions of ``operators`` for batch element ``row``.

    Element 0 is seeded exactly as in Nengo, where every unseeded process, synapses too,
    draws its seed in the order of the step. A process's step is its own function; any
    other operator's takes no arguments and works on ``signals``.
    """

    def __init__(
        self, circuit: Circuit, operators: Container[Operator], seed: int, row: int
    ) -> None:
        self.signals: dict[Signal, Any] = {}
        self.running: dict[Operator, Running] = {}
        self._rng = np.random.RandomState(seed if row == 0 else [seed, row])
        self._extra: list[np.random.RandomState] = []
        for signal in (circuit.step, circuit.time):
            self._allocate(signal)
        skipped = 0
        for op in circuit.operators:
            if op in operators and not isinstance(op, SimPyFunc):
                self._rng.randint(maxint, size=skipped)
                skipped = 0
                self.running[op] = self._start(op, circuit.dt, row)
            elif isinstance(op, SimProcess) and op.process.seed is None:
                skipped += 1

    def _start(self, op: Any, dt: float, row: int) -> Running:
        for signal in op.all_signals:
            self._allocate(signal)
        if type(op) is SimProcess:
            rng = op.process.get_rng(self._rng)
            shape_in = (0,) if op.input is None else op.input.shape
            state = {name: self.signals[signal] for name, signal in op.state.items()}
            step = op.process.make_step(shape_in, op.output.shape, dt, rng, state)
            return Running(step, rng)
        if getattr(op, "state_extra", None):
            # The builder gave these neurons a generator, which `reset` must rewind.
            op = copy.copy(op)
            op.state_extra = copy.deepcopy(op.state_extra)
            for rng in op.state_extra.values():
                if row > 0:
                    rng.seed([rng.randint(maxint), row])
                self._extra.append(rng)
        return Running(op.make_step(self.signals, dt, self._rng), self._rng)

    def _allocate(self, signal: Signal) -> None:
        if signal not in self.signals:
            # Nengo would leave weights read-only, but here training can change them.
            value = signal.initial_value
            self.signals[signal] = _sparse(value) if signal.sparse else np.array(value)

    def _generators(self) -> list[np.random.RandomState]:
        return [self._rng, *self._extra, *(r.rng for r in self.running.values())]

    def _changing(self) -> list[Signal]:
        return [s for op in self.running for s in (*op.sets, *op.updates)]

    def position(self) -> dict[str, list[Any]]:
        """How far the copies have come, in a form that pickles."""
        return {
            "generators": [rng.get_state() for rng in self._generators()],
            "values": [self.signals[signal].copy() for signal in self._changing()],
        }

    def seek(self, position: dict[str, list[Any]]) -> None:
        """Go to a ``position``."""
        for rng, state in zip(self._generators(), position["generators"], strict=True):
            rng.set_state(state)
        for signal, value in zip(self._changing(), position["values"], strict=True):
            self.signals[signal][...] = value
