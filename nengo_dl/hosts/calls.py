"""
Calling a ``Host`` group on arrays that stay in place.

Inputs and outputs are (batch, size) arrays. All that can be looked up is looked up
once, so that a call costs no more than it does in Nengo.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.neurons import SimNeurons
from nengo.builder.processes import SimProcess

from nengo_dl.hosts import faults
from nengo_dl.hosts.copies import Running
from nengo_dl.plan import kinds
from nengo_dl.plan.circuit import Circuit

#: A function of the step's number.
Action = Callable[[int], object]


@dataclass(frozen=True)
class BoundCall:
    """
    A group, ready to be called.

    ``again`` may stand for ``afresh`` if the last call was of the step before, and
    nobody has changed state or parameters since. It leaves out the inputs that Python
    still has.
    """

    afresh: Action
    again: Action


def in_turn(actions: Sequence[Action]) -> Action:
    """One action that does them all."""
    if len(actions) == 1:
        return actions[0]

    def act(step: int) -> None:
        for action in actions:
            action(step)

    return act


def bind_function(
    op: Operator, dt: float, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]
) -> Action:
    """
    Call the function of a node or connection.

    With an input, that is once for each batch element, on a copy in double precision,
    as Nengo gives it.
    """
    ys = outputs[0] if outputs else None
    if not inputs:
        return _bind_row(op, dt, None, ys[0] if ys is not None and len(ys) == 1 else ys)
    return in_turn(
        [
            _bind_row(op, dt, x.reshape(op.x.shape), None if ys is None else ys[row])
            for row, x in enumerate(inputs[0])
        ]
    )


def _bind_row(
    op: Operator, dt: float, x: np.ndarray | None, y: np.ndarray | None
) -> Action:
    function, timed = op.fn, op.t is not None
    put = None if y is None else faults.putter(op, y.dtype)

    def call(step: int) -> None:
        t = step * dt
        if x is None:
            value = function(t) if timed else function()
        elif timed:
            value = function(t, x.astype(float))
        else:
            value = function(x.astype(float))
        if put is not None:
            put(y, value, t)  # type: ignore[arg-type]

    return call


def bind_operator(
    kind: kinds.Host,
    running: Running,
    circuit: Circuit,
    retained: Container[Signal],
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
) -> BoundCall:
    """
    Call one batch element's copy of an operator, on flat inputs and outputs.

    The operator works on arrays of its own, at Nengo's precision. Of the ``retained``
    signals, which nothing else changes, it takes in only entries that are not simply
    its own values rounded. So a counter or a slow trace loses nothing to float32.
    """
    op, signals = kind.operator, running.signals
    given = {s: x.reshape(s.shape) for s, x in zip(kind.reads, inputs, strict=True)}
    made = {s: y.reshape(s.shape) for s, y in zip(kind.writes, outputs, strict=True)}
    act = _action(op, running, circuit, given, made)
    own = [(signals[s], x) for s, x in given.items() if s in retained]
    moves_in = [(signals[s], x) for s, x in given.items() if s not in retained]
    moves_out = [(y, signals[s]) for s, y in made.items()]

    def again(step: int) -> None:
        for target, source in moves_in:
            target[...] = source
        try:
            act(step)
        except ValueError as error:
            faults.explain_locked(op, error)
            raise
        for target, source in moves_out:
            target[...] = source

    def afresh(step: int) -> None:
        for target, source in own:
            np.copyto(target, source, "unsafe", target.astype(source.dtype) != source)
        again(step)

    return BoundCall(afresh, again)


def _action(
    op: Operator,
    running: Running,
    circuit: Circuit,
    given: dict[Signal, np.ndarray],
    made: dict[Signal, np.ndarray],
) -> Action:
    """The operator's step. A process takes its input and output out of the two maps."""
    function, dt = running.step, circuit.dt
    if type(op) is SimNeurons:
        return lambda step: function()
    if type(op) is not SimProcess:
        count, time = running.signals[circuit.step], running.signals[circuit.time]

        def operate(step: int) -> None:
            count[...], time[...] = step, step * dt
            function()

        return operate
    x = None if op.input is None else given[op.input]
    y, before = made.pop(op.output), given[op.output] if op.mode == "inc" else None
    for signal in (op.input, op.output):
        given.pop(signal, None)

    def process(step: int) -> None:
        t = step * dt
        value = function(t) if x is None else function(t, x.astype(float))
        y[...] = value if before is None else before + value

    return process
