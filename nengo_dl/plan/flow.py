"""
The step as a graph of units, with every signal known as a sum of their outputs.

Operators are read in Nengo's order. Those that only move, scale and add values leave no
unit behind: they change what is known about a signal, and so fold into its readers.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from nengo.builder import Signal
from nengo.exceptions import BuildError

from nengo_dl.plan import kinds
from nengo_dl.plan.affine import FACTORS, MAX_DEPTH, SOURCE, Affine, Index
from nengo_dl.plan.circuit import Circuit, Parameter
from nengo_dl.plan.usage import Usage

_MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Port:
    """One output of a unit: consecutive element numbers. State has the others."""

    start: int
    size: int
    initial: np.ndarray | None = None
    name: str | None = None
    signal: Signal | None = None

    @property
    def value(self) -> Affine:
        """The output as a vector."""
        return Affine.range(SOURCE, self.start, self.size)


@dataclass(eq=False)
class Unit:
    """
    One member of a future group.

    An ``update`` runs at the end of the step, so its readers see its previous output.
    An ``essential`` one runs even if nothing reads it.
    """

    kind: kinds.Kind
    inputs: dict[str, Affine]
    member: Any = None
    update: bool = False
    essential: bool = False
    outputs: dict[str, Port] = field(default_factory=dict)


def index_of(signal: Signal) -> Index:
    """Where a signal's elements, in row-major order, are in its base."""
    if not signal.is_view:
        return slice(0, signal.size)
    start, strides = signal.elemoffset, signal.elemstrides
    if strides == (1,) or signal.size == 1:
        return slice(start, start + signal.size)
    index = np.array(start)
    for length, stride in zip(signal.shape, strides, strict=True):
        index = index[..., None] + stride * np.arange(length)
    return index.ravel()


def _check_size(signal: Signal, value: Affine, size: int) -> None:
    if value.size != size:
        raise BuildError(
            f"An operator gives {value.size} values for {size} of {signal}."
        )


class Flow:
    """The units found so far, and the value of every signal at this point of a step."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit = circuit
        self.units: list[Unit] = []
        self.n_elements = self.n_entries = 1
        self.feeds: list[Port] = []
        self.readouts: list[tuple[Affine, bool]] = []
        #: The first entry number of each parameter that is used as a factor.
        self.entries: dict[Parameter, int] = {}
        #: The state that holds each signal which outlives the step.
        self.kept: dict[Signal, Port] = {}
        #: As ``Plan.factored``.
        self.factored: dict[str, Signal] = {}
        self.parameters = {p.signal: p for p in circuit.parameters}
        self._parts: dict[Signal, list[Affine]] = {}
        self._holds: dict[Signal, Unit] = {}
        self._names = dict(circuit.names)
        self._scalars: dict[float, Affine] = {}
        self._n_read = Counter[Signal]()
        self.usage = Usage(circuit)
        self._written = {i.signal for i in circuit.inputs} | self.usage.writers.keys()
        for op in circuit.operators:
            for signal in op.reads:
                self._n_read[signal.base] += 0 if signal.sparse else signal.size

    def port(self, size: int) -> Port:
        """Number ``size`` new elements."""
        start, self.n_elements = self.n_elements, self.n_elements + size
        if self.n_elements > _MAX_ELEMENTS:
            raise BuildError(
                f"The network has more than {_MAX_ELEMENTS} changing values, which is "
                "the limit. Make it smaller, or learn fewer weights online."
            )
        return Port(start, size)

    def state(self, signal: Signal, part: str = "", size: int | None = None) -> Port:
        """New state for a signal, or for a ``part`` behind it that starts at 0."""
        name = self._names.setdefault(signal, f"signals[{len(self._names)}]")
        if not part:
            initial = np.ravel(signal.initial_value)
            return replace(
                self.port(signal.size), initial=initial, name=name, signal=signal
            )
        port = self.port(signal.size if size is None else size)
        return replace(port, initial=np.zeros(1), name=f"{name}.{part}")

    def add(self, unit: Unit, **outputs: Port) -> Unit:
        """Add a unit with these outputs."""
        unit.outputs.update(outputs)
        self.units.append(unit)
        return unit

    def compute(
        self, kind: kinds.Kind, size: int, member: Any = None, **inputs: Affine
    ) -> Affine:
        """The output ``y`` of a new unit with no state."""
        y = self.port(size)
        self.add(Unit(kind, inputs, member), y=y)
        return y.value

    def hold(self, state: Port) -> Unit:
        """A new unit that keeps its input ``x``, yet to be given, for the next step."""
        unit = Unit(kinds.Hold(), {}, update=True)
        return self.add(unit, y=state)

    def parameter(self, signal: Signal) -> Parameter | None:
        """The parameter that ``signal`` is the whole of, if nothing writes it."""
        base = signal.base
        if base in self._written:
            return None
        if signal.is_view and not np.array_equal(
            np.arange(base.size)[index_of(signal)], np.arange(base.size)
        ):
            return None
        if base not in self.parameters:
            name = f"constants[{len(self.parameters)}]"
            self.parameters[base] = Parameter(name, "constant", base)
        return self.parameters[base]

    def values(self, parameter: Parameter) -> Affine:
        """A parameter's entries, flat."""
        size = parameter.built.size
        if parameter not in self.entries:
            self.entries[parameter] = self.n_entries
            self.n_entries += size
        return Affine.range(FACTORS, self.entries[parameter], size)

    def constant(self, value: Any, size: int) -> Affine:
        """A number, repeated, or an array of ``size`` that is no signal."""
        if np.size(value) != 1:
            return self.read(Signal(np.array(value, float).ravel()))
        number = float(np.ravel(value)[0])
        if number not in self._scalars:
            self._scalars[number] = self.read(Signal(np.array([number])))
        return self._scalars[number].take(np.zeros(size, int))

    def read(self, signal: Signal) -> Affine:
        """The signal's present value, flat."""
        base, initial = signal.base, signal.initial_value
        if not isinstance(initial, np.ndarray) or initial.dtype.kind not in "biuf":
            what = "sparse" if signal.sparse else f"of type {signal.dtype}"
            raise BuildError(
                f"{signal} is {what}, and only dense real values can pass between "
                "operators, or from step to step. Keep a complex value as two real "
                "ones, and multiply by a sparse matrix with SparseDotInc."
            )
        parts = self._parts_of(base)
        value = Affine.sum(base.size, parts)
        if self._n_read[base] > base.size:
            value = self._shareable(value)
        parts[:] = [value]
        return value.take(index_of(signal))

    def increment(self, signal: Signal, value: Affine) -> None:
        """Add to a signal."""
        base = signal.base
        _check_size(signal, value, signal.size)
        self._parts_of(base).append(value.put(index_of(signal), base.size))

    def write(self, signal: Signal, value: Affine, where: Index | None = None) -> None:
        """Replace a signal's value, or else its flat elements ``where``."""
        base, index = signal.base, index_of(signal)
        size = signal.size
        if where is not None:
            index = chosen = np.arange(base.size)[index][where]
            size = chosen.size
        _check_size(signal, value, size)
        kept = []
        if value.size != base.size:
            kept.append(Affine.sum(base.size, self._parts_of(base)).without(index))
        self._parts[base] = [*kept, value.put(index, base.size)]

    def take(self, value: Affine, index: np.ndarray) -> Affine:
        """``value[index]``, without writing out a long sum once for each repeat."""
        if len(index) > value.size:
            value = self._shareable(value)
        return value.take(index)

    def multiply(self, a: Affine, b: Affine) -> Affine:
        """The elementwise product of two vectors of one size."""
        if a.size != b.size:
            raise BuildError(f"Cannot multiply {a.size} values by {b.size}.")
        for factor, other in ((a, b), (b, a)):
            if (entries := factor.entries()) is not None:
                if other.depth == MAX_DEPTH:
                    other = self.compute(kinds.Sum(), other.size, x=other)
                return other.times(entries)
        return self.compute(kinds.Multiply(), a.size, a=a, b=b)

    def finish(self) -> None:
        """Give each signal that outlives the step its last value."""
        for base, unit in self._holds.items():
            unit.inputs["x"] = Affine.sum(base.size, self._parts[base])

    def _shareable(self, value: Affine) -> Affine:
        if value.simple or value.n_variable <= 2 * value.size:
            return value
        return self.compute(kinds.Sum(), value.size, x=value)

    def _parts_of(self, base: Signal) -> list[Affine]:
        """The summands of a base signal; before it is written, its previous value."""
        if base not in self._parts:
            if (parameter := self.parameter(base)) is not None:
                self._parts[base] = [self.values(parameter)]
            else:
                unit = self._holds[base] = self.hold(self.state(base))
                unit.essential = True
                self.kept[base] = unit.outputs["y"]
                self._parts[base] = [unit.outputs["y"].value]
        return self._parts[base]
