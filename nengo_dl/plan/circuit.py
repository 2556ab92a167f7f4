"""What the planner is given: Nengo's operators, with named inputs and outputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.transforms import SparseMatrix

from nengo_dl.config import Settings

#: The attribute of a trained constant, or how it begins: see ``plan.tuning``.
LOG_TAU, RAW = "log_tau", "raw_"


def writers_of(operators: Iterable[Operator]) -> dict[Signal, Operator]:
    """For each base signal that is written, the last operator that does so."""
    return {s.base: op for op in operators for s in (*op.incs, *op.updates, *op.sets)}


def sparse_entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and values stored in one of Nengo's or SciPy's matrices."""
    if isinstance(matrix, SparseMatrix):
        return matrix.indices[:, 0], matrix.indices[:, 1], np.asarray(matrix.data)
    entries = matrix.tocoo(copy=False)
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
class Share:
    """A parameter that Nengo built as ``factor * whole[index]`` of a drawn array."""

    parameter: Parameter
    index: np.ndarray
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Drawn:
    """
    An array that follows from an ensemble's seed, and that training leaves alone.

    One of another network can stand in for it if their ``recipe`` is the same.
    """

    parameter: Parameter
    recipe: str
    shares: tuple[Share, ...] = ()


@dataclass(frozen=True, eq=False)
class Draw:
    """
    The gain, initial state and probes' decoders of the ensemble at ``place``.

    ``origin`` tells one draw from another. It is a parameter like the arrays, four
    bytes of a checksum, so that it goes wherever they do.
    """

    place: str
    origin: Parameter
    arrays: tuple[Drawn, ...]
    owner: Any = None

    def parameters(self) -> Iterator[Parameter]:
        """All that changes when another draw is loaded."""
        yield self.origin
        for array in self.arrays:
            yield array.parameter
            yield from (share.parameter for share in array.shares)


@dataclass(frozen=True, eq=False)
class Input:
    """
    An input node.

    ``operator`` makes its values where the user gives none. Without one, the values
    are those that ``signal`` was built with. A node with no output has no signal.
    An ``internal`` one is a constant that a converter made, which nobody has to feed.
    """

    name: str
    signal: Signal | None
    operator: Operator | None = None
    owner: Any = None
    label: str | None = None
    internal: bool = False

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
    label: str | None = None
    sample_every: float | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one step of one batch element."""
        return tuple(self.signal.shape)


@dataclass(frozen=True, eq=False)
class Circuit:
    """
    A built network. ``operators`` are in the order in which Nengo would run them.

    ``tuned`` gives, for a ``SimNeurons`` or ``SimProcess``, the parameters that replace
    some of its constants: see ``plan.tuning``.
    ``places`` gives the place in the network of the node or connection behind an
    operator that calls a user's function or process. ``names`` gives signals the names
    under which their state is saved, such as ``"ensembles[0].voltage"``. ``labels``
    describes the object at each place by its label and those around it.

    The parameters of ``draws`` are among ``parameters``. Of them, ``starts`` gives the
    one that replaces a signal's initial value, and ``scales`` the one that replaces
    the ``scale`` of a ``SimVoja``. The code of the ``untraced`` operators is to run in
    Python, whatever it does.
    """

    operators: tuple[Operator, ...]
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    parameters: tuple[Parameter, ...]
    step: Signal
    time: Signal
    dt: float
    settings: Settings
    tuned: dict[Operator, tuple[Parameter, ...]] = field(default_factory=dict)
    places: dict[Operator, str] = field(default_factory=dict)
    names: dict[Signal, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    draws: tuple[Draw, ...] = ()
    starts: dict[Signal, Parameter] = field(default_factory=dict)
    scales: dict[Operator, Parameter] = field(default_factory=dict)
    untraced: tuple[Operator, ...] = ()
