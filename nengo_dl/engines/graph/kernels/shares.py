"""
A minibatch in shares, each of which goes through the whole loop on a core of its own.

XLA gives an operation several cores only if it is large, which one step's seldom are.
Examples do not affect each other, so their loops need not wait for each other at all.
"""

import math
from collections.abc import Callable

from keras import ops

from nengo_dl.engines.graph.backends import Values
from nengo_dl.engines.graph.kernels.loop import RULER, Loop
from nengo_dl.engines.graph.kernels.stage import ROWS
from nengo_dl.plan.kinds import Call
from nengo_dl.plan.plan import Plan

#: A (shares, 0) tensor. With it, a call divides its examples.
CREW = "crew"

# The values that a share must compute, in a step and in all, to be worth its overhead.
_LEAST_IN_A_STEP, _LEAST_IN_ALL = 2**14, 2**22
# Each share reads every weight and sums a gradient for it. That outweighs the gain,
# unless the weights stay in the core's cache.
_CACHED_WEIGHTS = 2**17


def n_shares(plan: Plan, count: int, n_steps: int, cores: int) -> int:
    """How many shares suit a minibatch. They are equal, and so compile once."""
    groups = (*plan.groups, *plan.updates)
    # A user's tensor code may mix the rows, as batch normalisation does.
    if n_steps == 1 or any(isinstance(group.kind, Call) for group in groups):
        return 1
    size = sum(buffer.size for group in groups for buffer in group.outputs.values())
    least = max(_LEAST_IN_A_STEP, _LEAST_IN_ALL / n_steps) / max(size, 1)
    fitting = (n for n in range(2, cores + 1) if count % n == 0 and count >= n * least)
    return max(fitting, default=1)


def in_shares(
    run: Callable[[Values], Values], loop: Loop, count: int, values: Values
) -> Values:
    """The results of ``run(values)``, from ``count`` calls if that is faster."""
    by_row = [key for key in (*loop.state, *loop.feeds, ROWS) if key in values]
    weights = [values[key] for key in values.keys() - {*by_row, RULER}]
    if sum(math.prod(x.shape) for x in weights) > _CACHED_WEIGHTS:
        return run(values)
    parts = {
        key: ops.split(values[key], count)
        for key in by_row
        if values[key].shape[0] != 1
    }
    results = [
        run(values | {key: some[i] for key, some in parts.items()})
        for i in range(count)
    ]
    return {
        key: ops.concatenate([part[key] for part in results], int(key in loop.recorded))
        for key in results[0]
    }
