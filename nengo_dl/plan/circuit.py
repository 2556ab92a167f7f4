"""What the planner is given: Nengo's operators, with named inputs and outputs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.transforms import SparseMatrix

from nengo_dl.config import Settings


def sparse_entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values stored in one of Nengo's or SciPy's matrices."""
    if isinstance(matrix, SparseMatrix):
        return matrix.indices[:, 0], matrix.indices[:, 1], np.asarray(matrix.data)
    entries = matrix.tocoo()
    return entries.row, entries.col, entries.data


@dataclass(frozen=True, eq=False)
class Parameter:
    """
    An array that the network reads and that no operator computes afresh.

    ``name`` gives the owner's place in the network and the attribute, such as
    ``"networks[0].ensembles[2].bias"``. Users train, save and see those with an
    ``owner``; the rest (gains, decoders of probes) have the attribute ``"constant"``.
    One under a learning rule is part of the state (``Plan.learned``).
    """

    name: str
    attribute: str
    signal: Signal
    trainable: bool = False
    owner: Any = None

    @property
    def built(self) -> np.ndarray:
        """The value that Nengo built; for a sparse matrix, its stored entries."""
        value = self.signal.initial_value
        return sparse_entries(value)[2] if self.signal.sparse else np.asarray(value)


@dataclass(frozen=True, eq=False)
class Input:
    """
    An input node.

    ``operator`` makes its values where the user gives none. Without one, the values
    are those that ``signal`` was built with. A node with no output has no signal.
    """

    name: str
    signal: Signal | None
    operator: Operator | None = None
    owner: Any = None

    @property
    def size(self) -> int:
        """The number of values per step."""
        return 0 if self.signal is None else int(self.signal.size)


@dataclass(frozen=True, eq=False)
class Output:
    """A probe. It sees ``signal`` as the whole step leaves it."""

    name: str
    signal: Signal
    keep_history: bool = True
    owner: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one step of one batch element."""
        return tuple(self.signal.shape)


@dataclass(frozen=True, eq=False)
class Circuit:
    """
    A built network. ``operators`` are in the order in which Nengo would run them.

    ``time_constants`` gives, for a ``SimNeurons`` or ``SimProcess``, the parameter
    that replaces its ``tau_rc`` or ``tau``. Such a parameter has shape ``(1,)`` and
    holds the natural logarithm of the seconds, so no update can make it negative.
    ``places`` gives the place in the network of the node or connection behind an
    operator that calls a user's function or process. ``names`` gives signals the names
    under which their state is saved, such as ``"ensembles[0].voltage"``.
    """

    operators: tuple[Operator, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    parameters: tuple[Parameter, ...]
    step: Signal
    time: Signal
    dt: float
    settings: Settings
    time_constants: dict[Operator, Parameter] = field(default_factory=dict)
    places: dict[Operator, str] = field(default_factory=dict)
    names: dict[Signal, str] = field(default_factory=dict)
