"""One batch element's own copies of the processes and operators that run in Python."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypedDict, cast

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.operator import SimPyFunc
from nengo.builder.processes import SimProcess
from nengo.builder.signal import SignalDict
from nengo.utils.numpy import maxint

from nengo_dl._support.arrays import read_only
from nengo_dl.hosts import faults
from nengo_dl.plan.circuit import Circuit

#: The algorithm, its words, the next one's place, and whether and what sample is spare.
GeneratorState = tuple[str, np.ndarray, int, int, float]


def state_of(rng: np.random.RandomState) -> GeneratorState:
    """What ``rng.set_state`` takes."""
    return cast(GeneratorState, rng.get_state())


@dataclass(frozen=True)
class Running:
    """
    An operator's step function, its generator, and the arrays that it works on.

    A process's step is its own function; any other operator's takes no arguments.
    ``prepared`` has the values that ``make_step`` put into what the operator writes.
    """

    step: Callable[..., np.ndarray]
    rng: np.random.RandomState
    signals: SignalDict
    prepared: Mapping[Signal, np.ndarray]


class RowPosition(TypedDict):
    """How far the copies have come. Pickled simulators hold this."""

    generators: list[GeneratorState]
    values: list[np.ndarray]


class _Signals(SignalDict):
    """One operator's arrays, and the ``extra`` ones that any ``init_signals`` made."""

    def __init__(self, extra: Mapping[Signal, np.ndarray]) -> None:
        super().__init__()
        self._extra = extra

    def __missing__(self, signal: Signal) -> np.ndarray:
        return self._extra[signal]


class Copies:
    """
    The step functions of ``operators`` for batch element ``row``.

    Each operator comes with the signals that it must not change. Element 0 is seeded
    exactly as in Nengo, where every unseeded process, synapses too, draws its seed in
    the order of the step.
    """

    def __init__(
        self,
        circuit: Circuit,
        operators: Mapping[Operator, Collection[Signal]],
        seed: int,
        row: int,
    ) -> None:
        self.rng = np.random.RandomState(seed if row == 0 else [seed, row])
        self.running: dict[Operator, Running] = {}
        self._circuit, self._row = circuit, row
        self._generators: list[np.random.RandomState] = []
        self._extra: dict[Signal, np.ndarray] = {}
        self._merged: dict[Operator, Running] = {}
        signals = {
            op: self._allocate(op)
            for op in circuit.operators
            if op in operators and not isinstance(op, SimPyFunc)
        }
        skipped = 0
        for op in circuit.operators:
            if op in signals:
                self.rng.randint(maxint, size=skipped)
                skipped = 0
                self.running[op] = self._start(op, signals[op], operators[op])
            elif isinstance(op, SimProcess) and op.process.seed is None:
                skipped += 1
        self.rng.randint(maxint, size=skipped)

    def __getitem__(self, op: Operator) -> Running:
        """Any operator. One that the planner merged has all its state in the plan."""
        if op in self.running:
            return self.running[op]
        if op not in self._merged:
            self._merged[op] = self._start(op, self._allocate(op), ())
        return self._merged[op]

    def adopt(self, operators: Mapping[Operator, Collection[Signal]]) -> None:
        """Run these from now on. Those that are running already go on as they are."""
        self.running = {
            op: self.running.get(op)
            or self._start(op, self._allocate(op), operators[op])
            for op in self._circuit.operators
            if op in operators and not isinstance(op, SimPyFunc)
        }

    def _allocate(self, op: Operator) -> SignalDict:
        signals = _Signals(self._extra)
        op.init_signals(signals)
        declared = {self._circuit.step, self._circuit.time}
        declared.update(signal.base for signal in op.all_signals)
        for signal in list(signals):
            signals.reset(signal)  # As in Nengo, values set by init_signals are lost.
            if signal.base not in declared:
                self._extra.setdefault(signal, signals.pop(signal))
            elif signal.is_view:
                del signals[signal]
        for base in declared:
            if base not in signals:
                signals.init(base)
            if base.readonly and not base.sparse:  # Training can change it.
                signals.update({base: np.array(signals[base])})
        return signals

    def _start(
        self, op: Operator, signals: SignalDict, locked: Collection[Signal]
    ) -> Running:
        dt, rng = self._circuit.dt, self.rng
        if type(op) is SimProcess:
            rng = op.process.get_rng(rng)
            shape_in = (0,) if op.input is None else op.input.shape
            state = {name: signals[signal] for name, signal in op.state.items()}
            step = op.process.make_step(shape_in, op.output.shape, dt, rng, state)
        else:
            seen = _Signals(self._extra)
            seen.update(signals)
            seen.update({signal: read_only(signals[signal]) for signal in locked})
            try:
                step = self._own_generators(op).make_step(seen, dt, rng)
            except ValueError as error:
                faults.explain_locked(op, error)
                raise
            except KeyError as error:
                faults.explain_undeclared(op, error)
                raise
        prepared = {
            signal: signals[signal].copy()
            for signal in (*op.sets, *op.incs, *op.updates, *op.reads)
            if not (signal.sparse or signal in locked)
            and not np.array_equal(signals[signal], signal.initial_value, True)
        }
        return Running(step, rng, signals, prepared)

    def _own_generators(self, op: Operator) -> Operator:
        """The builder gives some neurons a generator, which ``reset`` must rewind."""
        if not getattr(op, "state_extra", None):
            return op
        op = copy.copy(op)
        op.state_extra = copy.deepcopy(op.state_extra)
        for rng in op.state_extra.values():
            if self._row > 0:
                rng.seed([rng.randint(maxint), self._row])
            self._generators.append(rng)
        return op

    def _all_generators(self) -> list[np.random.RandomState]:
        return [self.rng, *self._generators, *(r.rng for r in self.running.values())]

    def _changing(self) -> list[np.ndarray]:
        return [
            running.signals[signal]
            for op, running in self.running.items()
            for signal in (*op.sets, *op.updates)
        ]

    def position(self) -> RowPosition:
        """How far the copies have come."""
        return {
            "generators": list(map(state_of, self._all_generators())),
            "values": [array.copy() for array in self._changing()],
        }

    def seek(self, position: RowPosition) -> None:
        """Go to a ``position``."""
        generators = self._all_generators()
        for rng, state in zip(generators, position["generators"], strict=True):
            rng.set_state(state)
        for array, value in zip(self._changing(), position["values"], strict=True):
            array[...] = value
