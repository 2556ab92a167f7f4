"""
The ``loihi_weights`` setting: connections run with 8-bit weights.

Loihi stores a weight as a whole number from -127 to 127, times a scale that follows
from the largest weight. Parameters keep their full precision, so that small updates add
up, and are rounded each time that they are packed for a run.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nengo_dl.plan.circuit import Parameter
from nengo_dl.plan.plan import Plan

LEVELS = 127


def quantise(weights: Any, axes: tuple[int, ...] | None = None, ops: Any = np) -> Any:
    """
    Round to whole multiples of ``max(abs(weights)) / 127``, the maximum over ``axes``.

    Rounding twice changes nothing more. ``ops`` is NumPy or ``keras.ops``; with the
    latter, the gradient passes straight through.
    """
    fixed = weights if ops is np else ops.stop_gradient(weights)
    largest = ops.max(ops.abs(fixed), axis=axes, keepdims=True)
    largest = ops.where(largest > 0, largest, ops.ones_like(largest))
    # Half the largest weight is a common value and an exact tie, which two executors
    # could round apart. The tie is moved to where weights do not gather.
    levels = ops.sign(fixed) * ops.floor(ops.abs(fixed) / largest * LEVELS + 0.5003)
    return levels / LEVELS * largest + (weights - fixed)


def _is_rounded(plan: Plan, parameter: Parameter) -> bool:
    return (
        plan.circuit.settings.loihi_weights
        and parameter.attribute == "weights"
        and parameter.built.size > 1
        and parameter not in plan.learned
    )


def in_effect(plan: Plan, parameter: Parameter, value: np.ndarray) -> np.ndarray:
    """What a run of ``plan`` uses for a parameter that is stored as ``value``."""
    return quantise(value) if _is_rounded(plan, parameter) else value


def quantise_banks(plan: Plan, banks: Sequence[Any], ops: Any = np) -> list[Any]:
    """The values of ``plan.banks`` as a run uses them."""
    result = list(banks)
    for i, bank in enumerate(plan.banks):
        rounded = np.array([_is_rounded(plan, p) for p in bank.parameters])
        if rounded.any():
            rows = ops.reshape(banks[i], (len(rounded), -1))
            rows = ops.where(rounded[:, None], quantise(rows, (1,), ops), rows)
            result[i] = ops.reshape(rows, bank.shape)
    return result
