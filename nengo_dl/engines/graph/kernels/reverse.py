"""
Backpropagation through time, with checkpoints.

The forward pass keeps the state at the start of each segment of steps, and what Python
returned. The backward pass recomputes one segment's states, then walks back through it,
recomputing each step for its gradient. Segments of about ``sqrt(steps)`` need the least
memory, for one more forward pass (Griewank 1992; Chen et al. 2016, arXiv:1604.06174).

Both passes are plain loops that no tape sees. So each is compiled by itself, and the
gradient works the same whether or not the caller is compiled.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Extent, Tensor, Values
from nengo_dl.engines.graph.kernels.loop import (
    RULER,
    Loop,
    Running,
    rows,
    stacked,
    steps_of,
    write,
)
from nengo_dl.engines.graph.kernels.stage import Stage, pick

#: A call's values, what Python returned in it, and its checkpoints.
Kept = tuple[Values, Values, Values]
#: The slopes of the state, of the weights, and of the feeds at each step.
Totals = tuple[Values, Values, Values]

# Every step's state is kept if all of it fits in this many bytes.
_KEEP_ALL = 2**27


def replayed(key: str) -> str:
    """The name under which a value from Python is recorded."""
    return f"replay {key}"


def replaying(stages: Sequence[Stage]) -> list[Stage]:
    """The stages that stand in for ``stages`` once Python's results are recorded."""

    def replay(stage: Stage) -> Stage:
        return replace(
            stage,
            run=lambda values: {key: values[replayed(key)] for key in stage.writes},
            reads=tuple(map(replayed, stage.writes)),
            place="xla",
        )

    return [replay(stage) if stage.place == "host" else stage for stage in stages]


class Reverse:
    """The two passes over ``loop``. ``again`` is that loop, with no call to Python."""

    def __init__(
        self,
        loop: Loop,
        again: Loop,
        constants: Collection[str],
        segment: int | bool | None,
    ) -> None:
        self.loop, self.again, self.segment = loop, again, segment
        self.sources = [key for key in loop.reads if key not in constants]
        self.targets = [
            k for k in (*loop.carried, *loop.recorded) if k not in constants
        ]
        self.state = [key for key in loop.remembered if key not in constants]
        self.weights = [k for k in self.sources if k not in (*self.state, *loop.feeds)]

    def forward(
        self, values: Values, keep: bool
    ) -> tuple[Values, tuple[Values, Values]]:
        """The loop's results, what Python returned and, if ``keep``, checkpoints."""
        loop, length = self.loop, ops.shape(values[RULER])[0]
        stacks = loop.new_stacks([*loop.recorded, *loop.hosted], length, values)

        def body(index: Extent, state: Running) -> Running:
            return loop.record(index, values, state)

        if keep:
            (carry, stacks), marks = self._mark(body, stacks, values)
        else:
            start, marks = (loop.first_carry(values), stacks), {}
            carry, stacks = loop.repeat(body, start, 0, steps_of(values))
        results = stacked(stacks)
        replies = {replayed(key): results.pop(key) for key in loop.hosted}
        return carry | results, (replies, marks)

    def backward(self, kept: Kept, slopes: Values) -> Values:
        """The gradient of each source, given that of each target."""
        values, replies, marks = kept
        loop, length = self.again, ops.shape(values[RULER])[0]
        if loop.remembered and not marks:

            def redo(index: Extent, state: Running) -> Running:
                return self._redo(index, kept, state[0]), {}

            _, marks = self._mark(redo, {}, values)
        totals = (
            pick(slopes, (key for key in loop.carried if key in slopes)),
            {key: ops.zeros_like(values[key]) for key in self.weights},
            loop.new_stacks(loop.feeds, length, values | loop.feeds_at(0, values)),
        )
        size, steps = self._segment_size(values), steps_of(values)
        if isinstance(size, int) and size == 1:
            totals = self._walk_back(0, steps, marks, kept, slopes, totals)
        else:
            count = (steps + size - 1) // size

            def body(done: Extent, totals: Totals) -> Totals:
                number = count - 1 - done
                start, stop = number * size, ops.minimum((number + 1) * size, steps)
                states = self._states(start, stop, size, rows(marks, number), kept)
                return self._walk_back(start, stop, states, kept, slopes, totals)

            totals = backends.current().repeat(body, totals, 0, count)
        state, weights, feeds = totals
        feeds = {k: _batch_first(x, values[k]) for k, x in stacked(feeds).items()}
        return pick(state, self.state) | weights | feeds

    def _segment_size(self, values: Values) -> Extent:
        length = ops.shape(values[RULER])[0]
        if self.segment is not None or not self.loop.remembered:
            size = int(self.segment or 1) if self.loop.remembered else 1
            return min(size, length) if isinstance(length, int) else size
        elements = 0
        for key in self.loop.remembered:
            shape = list(values[key].shape)
            if key in self.loop.state:  # These rows may be one of several shares.
                shape[0] = max(shape[0] or 0, self.loop.batch)
            elements += math.prod(shape)
        fitting = _KEEP_ALL // max(elements * np.dtype(self.loop.dtype).itemsize, 1)
        if isinstance(length, int):
            return 1 if length <= fitting else math.ceil(math.sqrt(length))
        root = ops.cast(ops.ceil(ops.sqrt(ops.cast(length, "float32"))), "int32")
        return ops.where(length <= fitting, 1, root)

    def _mark(
        self, body: Callable[[Extent, Running], Running], stacks: Values, values: Values
    ) -> tuple[Running, Values]:
        """Run every step by ``body``, and keep the first state of each segment."""
        loop, length = self.loop, ops.shape(values[RULER])[0]
        size, steps = self._segment_size(values), steps_of(values)
        each = isinstance(size, int) and size == 1

        def segment(
            number: Extent, both: tuple[Running, Values]
        ) -> tuple[Running, Values]:
            state, marks = both
            marks = write(marks, number, state[0])
            if each:
                return body(number, state), marks
            stop = ops.minimum((number + 1) * size, steps)
            return loop.repeat(body, state, number * size, stop), marks

        marks = loop.new_stacks(loop.remembered, (length + size - 1) // size, values)
        start = ((loop.first_carry(values), stacks), marks)
        repeat = loop.repeat if each else backends.current().repeat
        state, marks = repeat(segment, start, 0, (steps + size - 1) // size)
        return state, stacked(marks)

    def _redo(self, index: Extent, kept: Kept, carry: Values) -> Values:
        values, replies, _ = kept
        return pick(
            self.again.advance(index, values | rows(replies, index), carry), carry
        )

    def _states(
        self, start: Extent, stop: Extent, size: Extent, carry: Values, kept: Kept
    ) -> Values:
        """The state before each step of one segment."""

        def body(index: Extent, both: Running) -> Running:
            carry, stacks = both
            return self._redo(index, kept, carry), write(stacks, index - start, carry)

        stacks = self.again.new_stacks(carry, size, carry)
        return stacked(backends.current().repeat(body, (carry, stacks), start, stop)[1])

    def _walk_back(
        self,
        start: Extent,
        stop: Extent,
        states: Values,
        kept: Kept,
        slopes: Values,
        totals: Totals,
    ) -> Totals:
        backend, loop, (values, replies, _) = backends.current(), self.again, kept
        recorded = pick(slopes, loop.recorded)

        def body(done: Extent, totals: Totals) -> Totals:
            carry, weights, feeds = totals
            index = stop - 1 - done
            given = values | rows(replies, index) | rows(states, index - start)
            given |= loop.feeds_at(index, values)
            found = backend.pull_back(
                lambda sources: loop.run_step(given | sources),
                pick(given, self.sources),
                carry | rows(recorded, index),
            )
            return (
                {
                    k: found[k] if k in found else ops.zeros_like(x)
                    for k, x in carry.items()
                },
                {key: total + found[key] for key, total in weights.items()},
                write(feeds, index, found),
            )

        return backend.repeat(body, totals, 0, stop - start)


def _batch_first(slope: Tensor, feed: Tensor) -> Tensor:
    """The gradient of a feed, which the whole batch may have shared."""
    slope = ops.swapaxes(slope, 0, 1)
    return ops.sum(slope, axis=0, keepdims=True) if feed.shape[0] == 1 else slope
