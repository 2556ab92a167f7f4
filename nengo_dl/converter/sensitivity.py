"""
Shares the spikes out among the layers, by what each one's rounding costs the output.

At a rate ``r``, a layer of ``n`` neurons costs ``n r`` spikes, and adds ``s / r ** 2``
to the squared error. For a given total, the sum is least at ``r ~ (s / n) ** (1 / 3)``.
"""

from collections.abc import Mapping

import keras
import numpy as np

from nengo_dl.converter.graph import evaluate, walk
from nengo_dl.converter.lookup import Graph

_EXAMPLES = 16
_NOISE = 0.1  # of a layer's mean output
# Rounding is not the only error, so no layer gets far less or far more than the rest.
_LEAST, _MOST = 0.5, 4


def rate_factors(
    graph: Graph,
    samples: list[np.ndarray],
    means: Mapping[keras.Operation, float],
    sizes: Mapping[keras.Operation, int],
) -> dict[keras.Operation, float]:
    """Each layer's rate over the mean, given its neurons' mean output and number."""
    given = {v: x[:_EXAMPLES] for v, x in zip(graph.inputs, samples, strict=True)}
    calls = [call for call in walk(graph.calls) if call.body is None]
    clean, rng = evaluate(calls, given), np.random.default_rng(0)
    costs = dict.fromkeys(means, 0.0)
    for i, call in enumerate(calls):
        if call.layer not in means:
            continue
        y = clean[call.outputs[0]]
        # A count is off by the voltage before it, less the voltage after it.
        voltages = rng.uniform(size=(len(y), y.shape[1] + 1, y.shape[2]))
        noise = _NOISE * means[call.layer] * np.diff(voltages, axis=1) * (y != 0)
        noisy = evaluate(calls[i + 1 :], clean | {call.outputs[0]: y + noise})
        for value in graph.outputs:
            wanted = clean[value].astype(float)
            error = np.sum((noisy[value] - wanted) ** 2)
            costs[call.layer] += error / (np.sum(wanted**2) or 1)
    counts = np.array([sizes[layer] for layer in means])
    factors = np.cbrt(np.array(list(costs.values())) / counts)
    if not 0 < factors.sum() < np.inf:
        return dict.fromkeys(means, 1.0)
    factors = np.clip(factors / np.average(factors, weights=counts), _LEAST, _MOST)
    return dict(zip(means, factors / np.average(factors, weights=counts), strict=True))
