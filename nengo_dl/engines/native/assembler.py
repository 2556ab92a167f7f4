"""Collecting a step's instructions, with the memory and constants that they use."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nengo.exceptions import BuildError
from numpy.typing import ArrayLike, DTypeLike

from nengo_dl.engines.native import crew_kernels
from nengo_dl.engines.native.compiling import Routine, compiled
from nengo_dl.engines.native.memory import StateLayout, aligned_zeros, padded
from nengo_dl.expr.llvm import BYTES
from nengo_dl.plan import kinds
from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.plan import Buffer, Group, LinearMap, Plan, Terms

_MAX_OFFSET = 2**31 - 1

# A thread is worth having for about 5 us of work, counted in values read or written.
_THREAD_WORK = 40_000
_BITS = (np.arange(256)[:, None] >> np.arange(8)) & 1
_BIT_TABLE = np.append(np.argsort(1 - _BITS, kind="stable"), _BITS.sum(1)).astype(
    "int32"
)


@dataclass(frozen=True)
class HostCall:
    """A group that runs in Python, and where in memory its inputs and outputs are."""

    group: Group
    reads: tuple[slice, ...]
    writes: tuple[slice, ...]


@dataclass(frozen=True)
class Segment:
    """Instructions, and the host calls after them."""

    code: np.ndarray
    hosts: tuple[HostCall, ...] = ()


@dataclass(frozen=True)
class FusedBlock:
    """Block ``index`` of a group of products, whose output begins at ``row``."""

    group: Group
    index: int
    row: int

    @property
    def block(self) -> kinds.Block:
        """The block itself."""
        return self.group.members[self.index]


@dataclass(frozen=True)
class Fusion:
    """
    The encoders and decoders that a group of neurons applies itself, by segment.

    ``inputs`` is what is left of the group's, and ``read`` flags the outputs that
    anything else reads. The rest is as in ``formula_kernels.fused``.
    """

    n_in: int
    n_out: int
    ends: np.ndarray
    encoders: Mapping[int, FusedBlock]
    decoders: Mapping[int, list[FusedBlock]]
    inputs: Mapping[str, LinearMap]
    read: np.ndarray


@dataclass(frozen=True)
class Outlet:
    """Where synapses add straight to a filter's state, and times what."""

    y: int
    scale: float


class Assembler:
    """A program in the making, for one plan and one set of parameter values."""

    def __init__(
        self, plan: Plan, banks: Sequence[np.ndarray], threads: Callable[[], int]
    ) -> None:
        self.plan, self.dt = plan, plan.circuit.dt
        self.dtype = plan.circuit.settings.dtype
        self.lanes = BYTES // np.dtype(self.dtype).itemsize
        self.instructions: list[list[int]] = []
        #: Every array whose address is in an instruction.
        self.arrays: list[np.ndarray] = []
        state = StateLayout(plan)
        self.size, self._offsets = state.size, dict(state.offsets)
        self._banks, self._threads = banks, threads
        self.segments: list[Segment] = []
        #: The most threads that an instruction has work for.
        self.width = 1
        #: Currents that encoders write in place: where, and what is left to add.
        self.currents: dict[Group, tuple[int, list[Terms]]] = {}
        self.fusions: dict[Group, Fusion] = {}
        #: The blocks of each group of products that neurons apply, and where the input
        #: of each of its blocks is.
        self.absorbed: dict[Group, set[int]] = {}
        self.sources: dict[Group, np.ndarray] = {}
        #: Learning that waits for the product with its weights, to share one pass.
        self.deferred: dict[Buffer | None, Group] = {}
        #: Synapses that add to a filter, and what that leaves of the filter's inputs.
        self.outlets: dict[kinds.Synapses, Outlet] = {}
        self.inputs: dict[Group, Mapping[str, LinearMap]] = {}
        #: By their one reader, the filters that then only decay; and those whose decay
        #: that reader has taken over.
        self.idle: dict[Group, Group] = {}
        self.faded: set[Group] = set()
        #: The work of groups that waits until the updates are done.
        self.postponed: dict[Group, Callable[[], None]] = {}
        #: The arguments that the groups of one plastic projection have in common.
        self.shared: dict[kinds.Synapses, dict[str, int]] = {}
        #: Every instruction so far, whatever its segment.
        self.log: list[list[int]] = []

    def reserve(self, size: int) -> int:
        """The offset of new memory."""
        offset, self.size = self.size, self.size + padded(size)
        _check_offset(self.size)
        return offset

    def offset(self, buffer: Buffer) -> int:
        """Where a buffer is."""
        if buffer not in self._offsets:
            self._offsets[buffer] = self.reserve(buffer.size)
        return self._offsets[buffer]

    def place(self, buffer: Buffer, offset: int) -> None:
        """Put a buffer that has no place yet inside memory that is already reserved."""
        self._offsets[buffer] = offset

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> int:
        """The address of a flat copy of ``values``, followed by zeros."""
        values = np.asarray(values)
        _check_offset(values.size)
        array = aligned_zeros(padded(values.size), dtype or self.dtype)
        with np.errstate(over="ignore"):  # A limit beyond the dtype is none.
            array[: values.size] = values.ravel()
        self.arrays.append(array)
        return int(array.ctypes.data)

    def indices(self, values: ArrayLike) -> int:
        """``constant``, for integers."""
        return self.constant(values, np.int32)

    def emit(self, routine: Routine, /, *settings: Hashable, **arguments: int) -> None:
        """Add an instruction. It takes those of the arguments that the routine uses."""
        code = compiled(routine, self.dtype, *settings)
        values = [int(arguments[name]) for name in code.arguments]
        self.instructions.append([code.address, 2 + len(values), *values])
        self.log.append(self.instructions[-1])

    def take_code(self) -> np.ndarray:
        """The instructions since the last call, as one array."""
        code, self.instructions = as_code(self.instructions), []
        return code

    def n_parts(self, work: int) -> int:
        """How many threads should share a pass over so many values."""
        most = work // _THREAD_WORK
        return 1 if most < 2 else min(most, self._threads())

    def side_by_side(self, count: int) -> Iterator[int]:
        """
        Count; what is emitted for each number may run in a thread of its own.

        Parts must not write to the same place, not even with the spare lanes of a
        vector, and must give the same bits however many there are.
        """
        if count == 1:
            yield 0
            return
        outer, self.instructions, parts = self.instructions, [], []
        for i in range(count):
            yield i
            code = self.take_code()
            parts.append((self.constant(code, np.int64), len(code)))
        self.instructions, self.width = outer, max(self.width, count)
        self.emit(crew_kernels.share, count=count, parts=self.constant(parts, np.int64))
        self.log.pop()  # It has the parts themselves.

    def value(self, parameter: Parameter) -> np.ndarray:
        """A parameter's value, flat."""
        slot = self.plan.slots[parameter]
        count = len(self.plan.banks[slot.bank].parameters)
        return self._banks[slot.bank].reshape(count, -1)[slot.index]

    def coefficients(self, terms: Terms) -> np.ndarray:
        """The product of each term's factors."""
        result = np.ones(len(terms.rows), self.dtype)
        for column in terms.factors.T:
            result *= self._entries[column]
        return result

    @cached_property
    def _entries(self) -> np.ndarray:
        return np.concatenate(
            [[1], *(bank.ravel() for bank in self._banks)], dtype=self.dtype
        )

    @cached_property
    def spiking(self) -> set[Buffer]:
        """The buffers that hold spikes, and so mostly zeros."""
        return {
            group.outputs["output"]
            for group in self.plan.groups
            if isinstance(group.kind, kinds.Neurons) and group.kind.dynamics.spiking
        }

    def spike_search(self, size: int) -> dict[str, int]:
        """The arguments that ``find_nonzero`` needs, for up to ``size`` values."""
        return {"bits": _BIT_TABLE.ctypes.data, "found": self.reserve(size)}


def as_code(instructions: Sequence[list[int]]) -> np.ndarray:
    """Instructions in the form that ``flow_kernels.loop`` runs."""
    return np.array([word for line in instructions for word in line], np.int64)


def _check_offset(size: int) -> None:
    if size > _MAX_OFFSET:
        raise BuildError(
            f"The native engine addresses up to {_MAX_OFFSET} values at once, and this "
            f'network needs {size}. Make it smaller, or pass engine="graph".'
        )
