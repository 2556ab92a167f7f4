"""
Running many ensembles of a user's own neuron type in one call.

That is right only for a type that treats each neuron by itself, which nothing declares:
a winner-take-all type does not, nor does one with a constant for each neuron. So its
NumPy step is tried on the ensembles together, on each apart, and on single neurons. It
must give the same, draw no random number, and leave the type's attributes as they were.
"""

import copy
import itertools
import sys
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.neurons import SimNeurons

from nengo_dl import frozen_objects
from nengo_dl.plan.circuit import Circuit
from nengo_dl.plan.neurons import has_built_in_dynamics

# The spread of the currents in each step of the trial.
_SPREADS = 3 * (1.0, 10.0, 100.0, 10_000.0)
_N_ALONE = 16


def families(circuit: Circuit) -> dict[Operator, int]:
    """A number for each operator that may be merged with the others of that number."""
    alike = defaultdict(list)
    for op in circuit.operators:
        if type(op) is SimNeurons and not has_built_in_dynamics(type(op.neurons)):
            alike[type(op.neurons), _contents(op.neurons)].append(op)
    return {
        op: number
        for number, ops in enumerate(alike.values())
        if len(ops) > 1 and _separable(ops, circuit.dt)
        for op in ops
    }


def merged(ops: Sequence[Any]) -> SimNeurons:
    """One operator for the neurons of several, laid end to end."""

    def join(signals: Sequence[Signal]) -> Signal:
        values = np.concatenate([signal.initial_value for signal in signals])
        return Signal(values, name=signals[0].name)

    state = {name: join([op.state[name] for op in ops]) for name in ops[0].state}
    J, output = join([op.J for op in ops]), join([op.output for op in ops])
    return SimNeurons(ops[0].neurons, J, output, state)


def _contents(neurons: Any) -> str:
    """Every attribute: Nengo's own equality overlooks those that are not parameters."""
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(frozen_objects.attributes(neurons))


def _separable(ops: Sequence[Any], dt: float) -> bool:
    if any(op.state_extra for op in ops):  # each has its own random generator
        return False
    whole, rng = merged(ops), np.random.RandomState(0)
    ends = np.cumsum([0, *(op.J.size for op in ops)])
    parts = [slice(*pair) for pair in itertools.pairwise(ends)]
    parts += [slice(i, i + 1) for i in rng.randint(ends[-1], size=_N_ALONE)]
    drives = rng.normal(size=(len(_SPREADS), 1 + len(whole.state), ends[-1]))
    drives *= np.array(_SPREADS)[:, None, None]
    drives[: len(_SPREADS) * 2 // 3, 1:] = 0
    before = np.random.get_state()
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            together = _trial(whole, slice(None), drives, dt)
            apart = np.hstack([_trial(whole, part, drives, dt) for part in parts])
            expected = np.hstack([together[:, part] for part in parts])
            same = np.allclose(apart, expected, 1e-9, 0, equal_nan=True)
        return same and all(map(np.array_equal, np.random.get_state(), before))
    except Exception:  # also whatever the user's code makes of arrays of another size
        return False
    finally:
        np.random.set_state(before)


def _trial(op: Any, part: slice, drives: np.ndarray, dt: float) -> np.ndarray:
    """
    The output and state of some neurons after each step, from a copy of their type.

    A step's drive is a current, and then a jolt for each state. The jolts stand in for
    a long run, after which a clock or a slow average may have a new effect.
    """
    neurons, seen = copy.deepcopy(op.neurons), []
    contents = _contents(neurons)
    output = np.array(op.output.initial_value[part])
    state = {name: np.array(s.initial_value[part]) for name, s in op.state.items()}
    for J, *jolts in drives[..., part]:
        for value, jolt in zip(state.values(), jolts, strict=True):
            value += jolt
        neurons.step(dt, J.copy(), output, **state)
        seen.append(np.stack([output, *state.values()]))
    if _contents(neurons) != contents:
        raise ValueError("The type keeps a record of its calls")
    return np.concatenate(seen)
