"""A plan, with its parameters' values, as lists of instructions."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Sequence

import numpy as np

from nengo_dl.engines.native import (
    convolution_steps,
    event_steps,
    flow_kernels,
    flow_steps,
    formula_steps,
    fusion,
    matrix_steps,
)
from nengo_dl.engines.native.assembler import Assembler, HostCall, Segment, as_code
from nengo_dl.engines.native.map_steps import concatenate, locate
from nengo_dl.engines.native.memory import aligned_zeros
from nengo_dl.plan import elementwise, kinds, summary
from nengo_dl.plan.plan import Buffer, Group, Plan

_STEPS: dict[type, Callable[[Assembler, Group], None]] = {
    kinds.Clock: flow_steps.clock,
    kinds.Sum: flow_steps.add_up,
    kinds.Matmul: matrix_steps.matmul,
    kinds.Convolve: convolution_steps.convolve,
    kinds.Product: matrix_steps.product,
    kinds.Plastic: matrix_steps.plastic,
    kinds.LeastSquares: matrix_steps.least_squares,
    kinds.Scatter: event_steps.scatter,
    kinds.Arrive: event_steps.arrive,
}

#: Finds a group's inputs, outside some buffers, and gives what then adds its own work.
#: Updates need the two apart, since all must have their inputs before any runs.
Preparation = Callable[[Assembler, Group, Container[Buffer]], Callable[[], None]]
_PREPARATIONS: dict[type, Preparation] = {
    kinds.Hold: flow_steps.hold,
    kinds.Filter: flow_steps.high_order,
    kinds.Taps: flow_steps.taps,
    kinds.Delay: event_steps.delay,
    kinds.Queue: event_steps.queue,
    kinds.PairRule: event_steps.pair_rule,
}


def _preparation(group: Group) -> Preparation | None:
    if elementwise.dynamics_of(group):
        return formula_steps.prepare
    return _PREPARATIONS.get(type(group.kind))


def obstacle(plan: Plan) -> str | None:
    """Why the plan cannot run here, if it cannot."""
    settings = plan.circuit.settings
    if settings.dtype not in ("float32", "float64"):
        return f"the dtype is {settings.dtype}"
    if settings.learning_phase:
        return "learning_phase is on"
    if any(parameter in plan.slots for parameter in plan.learned):
        return "a parameter is both trainable and under a learning rule"
    for group in plan.groups:
        known = (*_STEPS, kinds.Host, kinds.Noise)
        if type(group.kind) not in known and not _preparation(group):
            return f"only the graph has a kernel for {summary.title(group)}"
    return None


class Program:
    """
    One step, for a batch and chunks of up to ``capacity`` steps.

    ``threads`` is asked how many there may be, and ``width`` says how many have work.

    ``feeds`` (one per input), ``noise`` and ``records`` (one per readout) are views of
    the ``(batch, capacity, size)`` arrays that the instructions read and write.
    ``parts`` has the same instructions by group, and under None those that move inputs
    and readouts, so that each can be timed.
    """

    def __init__(
        self,
        plan: Plan,
        banks: Sequence[np.ndarray],
        batch: int,
        capacity: int,
        periods: Sequence[float],
        threads: Callable[[], int],
        sparse: Collection[Buffer] = (),
        as_bytes: Collection[Buffer] = (),
    ) -> None:
        asm = self._asm = Assembler(plan, banks, threads)
        asm.spiking.update(sparse)
        fusion.arrange(asm)
        event_steps.arrange(asm)
        self._shape = batch, capacity
        self.segments = asm.segments
        self.records: list[np.ndarray] = [np.empty(0)] * len(plan.readouts)
        self.feeds = [self._fetch(buffer, buffer in as_bytes) for buffer in plan.inputs]
        self.parts: dict[Group | None, np.ndarray] = {}
        self._credit(None)
        self.noise: list[tuple[Group, np.ndarray]] = []
        # Leaving compiled code is slow, so calls wait until their results are needed.
        self._waiting: list[HostCall] = []
        self._awaited: set[Buffer | None] = set()
        for group in plan.groups:
            terms = (t for value in group.inputs.values() for t in value.terms)
            if any(t.buffer in self._awaited for t in terms):
                self._call_hosts()
            self._add_group(group)
            self._credit(group)
        self._call_hosts()
        self._add_readouts(periods, late=False)
        self._credit(None)
        unsafe = {buffer for group in plan.updates for buffer in group.outputs.values()}
        updates = {}
        for group in plan.updates:
            prepare = _preparation(group)
            assert prepare is not None
            updates[group] = prepare(asm, group, unsafe)
            self._credit(group)
        for group, finish in (*updates.items(), *asm.postponed.items()):
            finish()
            self._credit(group)
        self._add_readouts(periods, late=True)
        self._credit(None)
        self.segments.append(Segment(asm.take_code()))
        flat = aligned_zeros(batch * asm.size, asm.dtype)
        self.memory = flat.reshape(batch, asm.size)
        self.width = asm.width
        self._arrays = asm.arrays  # The instructions hold only their addresses.
        del self._asm

    def _credit(self, group: Group | None) -> None:
        """Note that the instructions since the last call are those of ``group``."""
        code, self._asm.log = as_code(self._asm.log), []
        self.parts[group] = np.append(self.parts.get(group, code[:0]), code)

    def _transfer(
        self, outwards: bool, size: int, offset: int, as_bytes: bool = False
    ) -> np.ndarray:
        array = np.zeros(
            (*self._shape, size), np.uint8 if as_bytes else self._asm.dtype
        )
        if size:
            place = {"array": array.ctypes.data, "stride": array[0].size}
            self._asm.emit(
                flow_kernels.transfer,
                outwards,
                as_bytes,
                size=size,
                values=offset,
                **place,
            )
        return array

    def _fetch(self, buffer: Buffer, as_bytes: bool = False) -> np.ndarray:
        return self._transfer(False, buffer.size, self._asm.offset(buffer), as_bytes)

    def _call_hosts(self) -> None:
        if self._waiting:
            self.segments.append(Segment(self._asm.take_code(), tuple(self._waiting)))
            self._waiting, self._awaited = [], set()

    def _add_group(self, group: Group) -> None:
        asm, kind = self._asm, type(group.kind)
        if kind is kinds.Noise:
            self.noise.append((group, self._fetch(group.outputs["out0"])))
        elif kind is kinds.Host:
            places = {n: locate(asm, value) for n, value in group.inputs.items()}
            reads = [
                slice(places[n], places[n] + v.size) for n, v in group.inputs.items()
            ]
            writes = [
                slice(asm.offset(b), asm.offset(b) + b.size)
                for b in group.outputs.values()
            ]
            self._waiting.append(HostCall(group, tuple(reads), tuple(writes)))
            self._awaited.update(group.outputs.values())
        elif prepare := _preparation(group):
            prepare(asm, group, ())()
        else:
            _STEPS[kind](asm, group)

    def _add_readouts(self, periods: Sequence[float], late: bool) -> None:
        """Record the readouts, together where they are sampled at the same steps."""
        asm, by_period = self._asm, defaultdict(list)
        for i, readout in enumerate(asm.plan.readouts):
            if readout.late == late:
                by_period[periods[i] if readout.output.keep_history else 0].append(i)
        for period, members in by_period.items():
            values = [asm.plan.readouts[i].value for i in members]
            if period != 1:
                address = asm.constant([period], np.float64)
                asm.emit(flow_kernels.unless_sampled, skip=0, period=address)
            gate, whole = len(asm.instructions), concatenate(values)
            array = self._transfer(True, whole.size, locate(asm, whole))
            if period != 1:
                asm.instructions[gate - 1][2] = sum(map(len, asm.instructions[gate:]))
            ends = np.cumsum([value.size for value in values])
            for i, part in zip(
                members, np.split(array, ends[:-1], axis=2), strict=True
            ):
                self.records[i] = part
