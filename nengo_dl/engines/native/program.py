"""A plan, with its parameters' values, as lists of instructions."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from nengo_dl.engines.native import (
    convolution_steps,
    flow_kernels,
    flow_steps,
    matrix_steps,
    neuron_steps,
)
from nengo_dl.engines.native.assembler import Assembler, HostCall, Segment
from nengo_dl.engines.native.compiling import Kernel
from nengo_dl.engines.native.map_steps import concatenate, locate
from nengo_dl.engines.native.memory import aligned_zeros
from nengo_dl.plan import kinds, summary
from nengo_dl.plan.plan import Buffer, Group, Plan

_STEPS: dict[type, Callable[[Assembler, Group], None]] = {
    kinds.Clock: flow_steps.clock,
    kinds.Sum: flow_steps.add_up,
    kinds.Multiply: flow_steps.multiply,
    kinds.Matmul: matrix_steps.matmul,
    kinds.Convolve: convolution_steps.convolve,
    kinds.Product: matrix_steps.product,
    kinds.Plastic: matrix_steps.plastic,
    kinds.LeastSquares: matrix_steps.least_squares,
    kinds.Neurons: neuron_steps.neurons,
}

# These may be updates, which all need their inputs before any runs.
_UPDATES: dict[type, Callable[[Assembler, Group, Mapping[str, int]], None]] = {
    kinds.Hold: flow_steps.hold,
    kinds.Filter: flow_steps.linear_filter,
    kinds.Taps: flow_steps.taps,
}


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
        if type(group.kind) not in (*_STEPS, *_UPDATES, kinds.Host, kinds.Noise):
            return f"only the graph has a kernel for {summary.title(group)}"
    return None


class Program:
    """
    One step, for a batch and chunks of up to ``capacity`` steps, on ``threads``.

    ``feeds`` (one per input), ``noise`` and ``records`` (one per readout) are views of
    the ``(batch, capacity, size)`` arrays that the instructions read and write.
    """

    def __init__(
        self,
        plan: Plan,
        banks: Sequence[np.ndarray],
        batch: int,
        capacity: int,
        periods: Sequence[float],
        threads: int,
    ) -> None:
        asm = self._asm = Assembler(plan, banks, threads)
        neuron_steps.place_currents(asm)
        self._shape = batch, capacity
        self.segments = asm.segments
        self.records: list[np.ndarray] = [np.empty(0)] * len(plan.readouts)
        self.feeds = [self._fetch(buffer) for buffer in plan.inputs]
        self.noise: list[tuple[Group, np.ndarray]] = []
        # Leaving compiled code is slow, so calls wait until their results are needed.
        self._waiting: list[HostCall] = []
        self._awaited: set[Buffer | None] = set()
        for group in plan.groups:
            terms = (t for value in group.inputs.values() for t in value.terms)
            if any(t.buffer in self._awaited for t in terms):
                self._call_hosts()
            self._add_group(group)
        self._call_hosts()
        self._add_readouts(periods, late=False)
        unsafe = {buffer for group in plan.updates for buffer in group.outputs.values()}
        inputs = [self._locate_inputs(group, unsafe) for group in plan.updates]
        for group, places in zip(plan.updates, inputs, strict=True):
            _UPDATES[type(group.kind)](asm, group, places)
        self._add_readouts(periods, late=True)
        self.segments.append(Segment(asm.take_code()))
        flat = aligned_zeros(batch * asm.size, asm.dtype)
        self.memory = flat.reshape(batch, asm.size)
        self._arrays = asm.arrays  # The instructions hold only their addresses.
        del self._asm

    def _locate_inputs(self, group: Group, unsafe: set[Buffer]) -> dict[str, int]:
        return {name: locate(self._asm, v, unsafe) for name, v in group.inputs.items()}

    def _transfer(self, kernel: Kernel, size: int, offset: int) -> np.ndarray:
        array = np.zeros((*self._shape, size), self._asm.dtype)
        if size:
            self._asm.emit(kernel, size, offset, array.ctypes.data, array[0].size, size)
        return array

    def _fetch(self, buffer: Buffer) -> np.ndarray:
        return self._transfer(flow_kernels.fetch, buffer.size, self._asm.offset(buffer))

    def _call_hosts(self) -> None:
        if self._waiting:
            self.segments.append(Segment(self._asm.take_code(), tuple(self._waiting)))
            self._waiting, self._awaited = [], set()

    def _add_group(self, group: Group) -> None:
        asm, kind = self._asm, type(group.kind)
        if kind is kinds.Noise:
            self.noise.append((group, self._fetch(group.outputs["out0"])))
        elif kind is kinds.Host:
            places = self._locate_inputs(group, set())
            reads = [
                slice(places[n], places[n] + v.size) for n, v in group.inputs.items()
            ]
            writes = [
                slice(asm.offset(b), asm.offset(b) + b.size)
                for b in group.outputs.values()
            ]
            self._waiting.append(HostCall(group, tuple(reads), tuple(writes)))
            self._awaited.update(group.outputs.values())
        elif kind in _UPDATES:
            _UPDATES[kind](asm, group, self._locate_inputs(group, set()))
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
                asm.emit(
                    flow_kernels.unless_sampled, 0, asm.constant([period], np.float64)
                )
            gate, whole = len(asm.instructions), concatenate(values)
            array = self._transfer(flow_kernels.record, whole.size, locate(asm, whole))
            if period != 1:
                asm.instructions[gate - 1][1] = len(asm.instructions) - gate
            ends = np.cumsum([value.size for value in values])
            for i, part in zip(
                members, np.split(array, ends[:-1], axis=2), strict=True
            ):
                self.records[i] = part
