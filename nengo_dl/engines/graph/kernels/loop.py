"""
The time loop.

A call's ``values`` are the packed parameters, the state, the context, the feeds as
(batch, steps, size) and a ``RULER``. Its results are the ``carried`` values as the last
step leaves them, and the ``recorded`` ones as (steps, batch, size).
"""

import copy
from collections.abc import Callable, Collection, Sequence

from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Extent, Tensor, Values
from nengo_dl.engines.graph.backends.protocol import Carry
from nengo_dl.engines.graph.kernels.layers import LOSS
from nengo_dl.engines.graph.kernels.stage import (
    CONTEXT,
    STEP,
    Stage,
    batch_size,
    live_in,
    pick,
    run_stages,
    spread,
)
from nengo_dl.engines.graph.kernels.step import LOGITS, LoweredPlan

#: A (steps, 0) tensor. A compiler knows shapes, and so knows the length of the loop.
RULER = "ruler"
#: If given, the number of steps to take. The ruler and the feeds may be longer.
COUNT = "steps to take"
#: The carried values, and the stacks of the recorded ones.
Running = tuple[Values, Values]


class Loop:
    """The stages of a step, and which values are fed, carried and recorded."""

    def __init__(self, step: LoweredPlan, stages: Sequence[Stage], unroll: int) -> None:
        plan, self.running, self.unroll = step.plan, stages, unroll
        self.dtype, self.batch = step.packing.dtype, step.packing.batch
        written = dict.fromkeys(key for stage in stages for key in stage.writes)
        probes = {
            k: r
            for k, r in zip(step.probes, plan.readouts, strict=True)
            if k in written
        }
        probes |= {LOGITS + key: probes[key] for key in step.heads}
        feeds = {*(buffer.name for buffer in plan.inputs), *step.noise, *step.products}
        self.state = [buffer.name for buffer in plan.state]
        state = {*self.state, *step.packing.variables}

        self.reads = list(dict.fromkeys((*live_in(stages), *CONTEXT, RULER)))
        self.feeds = [key for key in self.reads if key in feeds]
        self.remembered = [key for key in written if key in state]
        self.carried = self.remembered + [
            key for key, readout in probes.items() if not readout.output.keep_history
        ]
        self.losses = [key for key in written if key.startswith(LOSS)]
        self.recorded = [key for key in probes if key not in self.carried] + self.losses
        self.hosted = [
            k for stage in stages if stage.place == "host" for k in stage.writes
        ]
        self.reads += [key for key in self.remembered if key not in self.reads]
        self._sizes = {key: readout.value.size for key, readout in probes.items()} | {
            buffer.name: buffer.size
            for group in (*plan.groups, *plan.updates)
            for buffer in group.outputs.values()
        }

    def running_as(self, stages: Sequence[Stage]) -> "Loop":
        """This loop, on other stages that have the same results."""
        loop = copy.copy(self)
        loop.running = stages
        return loop

    def like(self, key: str, values: Values) -> Tensor:
        """One step's value of ``key``: the given one if there is any, else zeros."""
        if key in values:
            return values[key]
        shape = (
            () if key in self.losses else (batch_size(values), int(self._sizes[key]))
        )
        return ops.zeros(shape, self.dtype)

    def first_carry(self, values: Values) -> Values:
        """What the first step is handed."""
        return {key: self.like(key, values) for key in self.carried}

    def new_stacks(
        self, keys: Collection[str], length: Extent, values: Values
    ) -> Values:
        """Room for ``length`` steps of each value."""
        new_stack = backends.current().new_stack
        return {key: new_stack(length, self.like(key, values)) for key in keys}

    def feeds_at(self, index: Extent, values: Values) -> Values:
        """The number of step ``index`` of a call, and its inputs."""
        gather = backends.current().gather
        rows = {
            key: spread(gather(values[key], index, 1), values) for key in self.feeds
        }
        return rows | {STEP: values[STEP] + index + 1}

    def run_step(self, values: Values) -> Values:
        """Every value of a step, from all that it reads."""
        return run_stages(self.running, values)

    def advance(self, index: Extent, values: Values, carry: Values) -> Values:
        """Every value of step ``index``."""
        return self.run_step(values | carry | self.feeds_at(index, values))

    def repeat(
        self,
        body: Callable[[Extent, Carry], Carry],
        state: Carry,
        start: Extent,
        stop: Extent,
    ) -> Carry:
        """``state = body(i, state)`` for each ``i``, ``unroll`` of them at a time."""
        repeat = backends.current().repeat

        def several(block: Extent, state: Carry) -> Carry:
            for offset in range(self.unroll):
                state = body(start + block * self.unroll + offset, state)
            return state

        if self.unroll == 1:
            return repeat(body, state, start, stop)
        blocks = (stop - start) // self.unroll
        state, done = repeat(several, state, 0, blocks), start + blocks * self.unroll
        if isinstance(stop - done, int) and stop == done:
            return state
        return repeat(body, state, done, stop)

    def record(self, index: Extent, values: Values, state: Running) -> Running:
        """Take step ``index``, and write its values to those stacks that there are."""
        carry, stacks = state
        new = self.advance(index, values, carry)
        return pick(new, self.carried), write(stacks, index, new)

    def run(self, values: Values, count: "Extent | None" = None) -> Values:
        """The results of the first ``count`` steps, by default of all."""
        length = ops.shape(values[RULER])[0]
        stacks = self.new_stacks(self.recorded, length, values)
        carry, stacks = self.repeat(
            lambda index, state: self.record(index, values, state),
            (self.first_carry(values), stacks),
            0,
            steps_of(values) if count is None else count,
        )
        return carry | stacked(stacks)

    def run_unrolled(self, values: Values) -> Values:
        """The results, with no loop in the program."""
        carry, records = self.first_carry(values), []
        for index in range(values[RULER].shape[0]):
            new = self.advance(index, values, carry)
            carry = pick(new, self.carried)
            records.append(pick(new, self.recorded))
        return carry | {key: _stack([r[key] for r in records]) for key in self.recorded}


def steps_of(values: Values) -> Extent:
    """How many steps a call takes."""
    return values[COUNT] if COUNT in values else ops.shape(values[RULER])[0]


def _stack(steps: list[Tensor]) -> Tensor:
    return ops.expand_dims(steps[0], 0) if len(steps) == 1 else ops.stack(steps)


def write(stacks: Values, index: Extent, values: Values) -> Values:
    """The stacks, each with its value at ``index``."""
    put = backends.current().write
    return {key: put(stack, index, values[key]) for key, stack in stacks.items()}


def stacked(stacks: Values) -> Values:
    """The stacks as tensors."""
    return {key: backends.current().stacked(stack) for key, stack in stacks.items()}


def rows(tensors: Values, index: Extent) -> Values:
    """One step of tensors whose first axis is time."""
    return {key: backends.current().gather(x, index, 0) for key, x in tensors.items()}
