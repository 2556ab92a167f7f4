"""
Which state needs more precision than float32 has.

A state that moves a fraction ``h`` of the way to its target in each step stalls at
``2 ** -24 / h`` of its size from it, because smaller changes round to nothing. Such a
state gets a compensated sum, whose residual is a further state. That needs no float64,
which JAX gives only under global switches, and many devices not at all.
"""

import numpy as np
from nengo.builder import Operator, Signal
from numpy.typing import ArrayLike

from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan.flow import Flow, Port

# Without compensation, the error is then at most about one part in 10,000.
SLOWEST = 2.0**-11
# Training may lengthen a time constant, and the state must not depend on its value.
_TRAINING_MARGIN = 8
# A state that moves further than this in a step gains little from compensation.
_QUICK = 2.0**-3


def is_slow(flow: Flow, h: ArrayLike, tuned: bool = False) -> bool:
    """Whether a state that moves by this fraction in a step needs compensation."""
    limit = SLOWEST * (_TRAINING_MARGIN if tuned else 1)
    return flow.circuit.settings.dtype == "float32" and bool(np.min(h) < limit)


def is_slowed(flow: Flow, op: Operator, h: float) -> bool:
    """
    Whether feedback may make a synapse slow, as it does in an integrator of nodes.

    A loop through neurons is not counted: their error is far above that of rounding.
    """
    if h >= _QUICK or not is_slow(flow, 0):
        return False
    return any(signal.base in flow.usage.fed_back for signal in op.reads)


def residual(flow: Flow, signal: Signal, part: str = "") -> Port:
    """The residual of a signal's state, or of a ``part`` behind it."""
    return flow.state(signal, (part + RESIDUAL).lstrip("."))
