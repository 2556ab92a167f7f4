"""
The plan: one simulation step as a short list of array operations.

A step fills the buffers of ``inputs``, runs ``groups`` in order, evaluates the readouts
that are not late and the inputs of all ``updates``, runs the updates, and evaluates the
late readouts. A state buffer holds the last step's value until its group has run.

The plan holds structure and never a parameter's value. Nothing here has a batch axis.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from nengo.builder import Signal

from nengo_dl.plan.circuit import Circuit, Output, Parameter
from nengo_dl.plan.kinds import Kind

if TYPE_CHECKING:
    from nengo_dl.plan.traced.selection import Tracing


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat vector. State has an ``initial`` value, 0-d where all entries agree."""

    name: str
    size: int
    initial: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Bank:
    """
    Parameters of one attribute, shape and trainability, kept as one array.

    All banks, flattened and laid end to end after a leading 1.0, make the parameter
    vector that ``Terms.factors`` indexes. This bank begins at ``offset``.
    """

    name: str
    parameters: tuple[Parameter, ...]
    offset: int

    @property
    def trainable(self) -> bool:
        """Whether ``fit`` may change it."""
        return self.parameters[0].trainable

    @property
    def shape(self) -> tuple[int, ...]:
        """The parameters' shape, after an axis that counts them if they are many."""
        count, shape = len(self.parameters), self.parameters[0].built.shape
        return shape if count == 1 else (count, *shape)

    def built(self, dtype: str) -> np.ndarray:
        """A new array of the values that Nengo built."""
        return np.array([p.built for p in self.parameters], dtype).reshape(self.shape)


@dataclass(frozen=True)
class Slot:
    """Where a parameter is: entry ``index`` of ``Plan.banks[bank]``."""

    bank: int
    index: int


@dataclass(frozen=True, eq=False)
class Span:
    """``size`` elements of a buffer, from ``start``."""

    buffer: Buffer
    start: int
    size: int


@dataclass(frozen=True, eq=False)
class Terms:
    """
    ``y[rows[k]] += prod(parameter_vector[factors[k]]) * buffer[columns[k]]`` for all k.

    ``rows`` ascends and may repeat. ``factors`` is (terms, depth); depth 0 means that
    every coefficient is 1, as does index 0. With no buffer the terms are constants.
    """

    buffer: Buffer | None
    rows: np.ndarray
    columns: np.ndarray
    factors: np.ndarray


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A vector of ``size`` sums, with one ``Terms`` per buffer that it reads."""

    size: int
    terms: tuple[Terms, ...]

    @property
    def constant(self) -> bool:
        """Whether it depends on parameters alone, and so is shared by the batch."""
        return all(terms.buffer is None for terms in self.terms)


@dataclass(frozen=True, eq=False)
class Group:
    """Units of one kind that run together. ``kinds`` says what the members are."""

    kind: Kind
    members: tuple[Any, ...]
    inputs: Mapping[str, LinearMap]
    outputs: Mapping[str, Buffer]


@dataclass(frozen=True, eq=False)
class Readout:
    """The flat value of a probe. A ``late`` one is evaluated after the updates."""

    output: Output
    value: LinearMap
    late: bool


@dataclass(frozen=True, eq=False)
class Plan:
    """
    One step of ``circuit``. ``inputs`` and ``readouts`` follow the circuit's order.

    ``slots`` has each parameter that the step reads, and ``learned`` each that is
    state. One in neither cannot affect any result. One in both is trainable and under
    a learning rule: the bank has the part that ``fit`` changes, and the state has the
    sum of that and what was learned online.

    ``named_state`` divides all of ``state`` by the Nengo objects that it belongs to.
    Files use these names, which unlike the buffers' depend on the network alone.

    ``tracing`` says which of users' code is compiled, and whether that is still right.
    ``factored`` has the weights under each of users' rules whose change is kept as
    vectors, by the name that it would have as a matrix.
    ``spans`` has the same state by signal, where it is one.
    """

    circuit: Circuit
    banks: tuple[Bank, ...]
    slots: Mapping[Parameter, Slot]
    learned: Mapping[Parameter, Span]
    named_state: Mapping[str, Span]
    spans: Mapping[Signal, Span]
    inputs: tuple[Buffer, ...]
    state: tuple[Buffer, ...]
    groups: tuple[Group, ...]
    updates: tuple[Group, ...]
    readouts: tuple[Readout, ...]
    tracing: "Tracing"
    factored: Mapping[str, Signal]

    @cached_property
    def starts(self) -> Mapping[str, Parameter]:
        """By its name, the parameter that holds the initial value of random state."""
        named = {self.circuit.names[s]: p for s, p in self.circuit.starts.items()}
        return {name: p for name, p in named.items() if name in self.named_state}
