"""Chooses how a step is compiled, repeated and differentiated, in one mode."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from keras import ops

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.loop import COUNT, RULER, Loop
from nengo_dl.engines.graph.kernels.reverse import Reverse, replaying
from nengo_dl.engines.graph.kernels.segments import compile_segments, without_gradient
from nengo_dl.engines.graph.kernels.shares import CREW, in_shares
from nengo_dl.engines.graph.kernels.stage import CONTEXT, Mode, Stage, pick
from nengo_dl.engines.graph.kernels.step import LoweredPlan

#: A (steps, 0) tensor. All calls with one such room share their compiled loop.
ROOM = "room"


class GraphProgram:
    """
    A differentiable function from a call's values to its results: see ``Loop``.

    ``frozen`` names the packed parameters and variables that need no gradient.
    ``whole`` says whether the loop is one XLA program. If not, the loop is a graph
    around compiled segments, and ``places`` says what lies between them.
    """

    def __init__(
        self, step: LoweredPlan, mode: Mode, frozen: Collection[str], unroll: int
    ) -> None:
        backend, settings = backends.current(), step.packing.settings
        stages = step.stages(mode)
        self.mode, self.use_loop = mode, settings.use_loop
        self.places = {stage.place for stage in stages} - {"xla"}
        self._in_pieces = not (backend.COMPILES_HOST_CALLS or mode.portable)
        self.whole = not (self._in_pieces and self.places)
        self._constants = {*frozen, *CONTEXT, RULER}

        plain = Loop(step, stages, unroll)
        pieces = self._pieces(plain, stages)
        self.loop = plain if self.whole else pieces
        again = replaying(stages)
        again_loop = (
            plain.running_as(again) if self.whole else self._pieces(plain, again)
        )
        self._reverse = Reverse(
            self.loop, again_loop, self._constants, settings.checkpoint_steps
        )

        self._unrolled = pieces.run_unrolled
        if not self._in_pieces:
            self._unrolled = self._function(plain.run_unrolled)
        self._plain = self._function(self.loop.run)
        self._forward = self._function(
            lambda v: self._reverse.forward(v, mode.training)
        )
        self._backward = self._function(self._reverse.backward)

    def __call__(self, values: Values) -> Values:
        """The results of all the steps."""
        room, crew = values.get(ROOM), values.get(CREW)
        values, length = pick(values, self.loop.reads), values[RULER].shape[0]
        if length == 1 or (length is not None and not self.use_loop):
            return self._unrolled(values)
        # The backend's own gradient needs no record of Python's results, which would
        # be wasted in inference, and runs no user's code twice.
        hosted = "host" in self.places and not self.whole
        if "outside" in self.places or (
            not self.mode.training and (hosted or self.mode.portable)
        ):
            return self._plain(values)
        run = self._differentiable
        if crew is not None:
            run = partial(in_shares, run, self.loop, crew.shape[0])
        if room is None:
            return run(values)
        steps = ops.shape(values[RULER])[0]
        padded = {key: _padded(values[key], room) for key in self.loop.feeds}
        padded |= {RULER: room, COUNT: ops.convert_to_tensor(steps, "int32")}
        results = run(values | padded)
        return results | {key: results[key][:steps] for key in self.loop.recorded}

    def _differentiable(self, values: Values) -> Values:
        given = without_gradient(values)
        results, kept = self._forward(given)
        return results | backends.current().attach_gradient(
            pick(values, self._reverse.sources),
            pick(results, self._reverse.targets),
            (given, *kept),
            self._backward,
        )

    def _pieces(self, loop: Loop, stages: Sequence[Stage]) -> Loop:
        if self._in_pieces:
            results = {*loop.carried, *loop.recorded, *loop.hosted}
            stages = compile_segments(stages, results, self._constants)
        return loop.running_as(stages)

    def _function(self, body: Callable[..., Any]) -> Callable[..., Any]:
        if self.mode.portable:
            return body
        return backends.current().function(body, self.whole)


def _padded(feed: Tensor, room: Tensor) -> Tensor:
    (batch, steps, size), capacity = ops.shape(feed), room.shape[0]
    padded = ops.pad(feed, [(0, 0), (0, capacity - steps), (0, 0)])
    return ops.reshape(padded, (batch, capacity, size))
