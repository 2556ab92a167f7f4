"""Finds the best firing rate in a few runs, given what counts as best."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nengo_dl.converter.measurement import OUTPUT_LIMIT

_ROUNDS, _ROUNDS_FOR_A_LIMIT = 3, 7
_REACH = 4  # the factor by which a rate may go beyond those that were tried
_CLOSE = 1.08  # rates within this factor are not worth another run
# Aim this far inside a limit, so that the next run falls within it.
_ERROR_MARGIN, _SPIKE_MARGIN = 1.07, 1.02


@dataclass(frozen=True)
class Attempt:
    """One run at a mean ``rate``: its relative error, and spikes per neuron."""

    rate: float
    error: float
    spikes: float


@dataclass(frozen=True)
class Goal:
    """The caller's limits. With none, ``usual`` spikes are worth an error of 2%."""

    max_error: float | None
    max_spikes: float | None
    usual: float

    def rank(self, error: float, spikes: float) -> tuple[float, float, float]:
        """Lower is better. The first two entries are 0 if the limits are met."""
        error = error if math.isfinite(error) else math.inf
        too_many = max(spikes - (self.max_spikes or math.inf), 0)
        if self.max_error is not None:
            return too_many, max(error - self.max_error, 0), spikes
        if self.max_spikes is not None:  # where more spikes buy nothing, save them
            return too_many, 0, error * (1 + 0.05 * spikes / self.max_spikes)
        lost = 3 * max(error - OUTPUT_LIMIT, 0)
        return 0, 0, error + lost + 0.02 * (spikes / self.usual) ** 2

    def best(self, attempts: Sequence[Attempt]) -> Attempt:
        """The attempt of lowest rank."""
        return min(attempts, key=lambda x: self.rank(x.error, x.spikes))

    def is_met(self, attempt: Attempt) -> bool:
        """Whether ``attempt`` is within the limits."""
        return not any(self.rank(attempt.error, attempt.spikes)[:2])


def search(
    run: Callable[[float], Attempt], first: Attempt, goal: Goal, highest: float
) -> Attempt:
    """The best of ``first`` and a few more runs. Above ``highest`` nothing changes."""
    attempts = [first]
    if highest < math.inf:  # neurons with a top rate can do better at a lower one
        attempts.append(run(first.rate / 2))
    for count in range(_ROUNDS_FOR_A_LIMIT):
        rate, met = _proposal(attempts, goal, highest), goal.is_met(goal.best(attempts))
        nearest = min(max(rate / x.rate, x.rate / rate) for x in attempts)
        if nearest < (_CLOSE if met else 1.005) or (met and count >= _ROUNDS):
            break
        attempts.append(run(rate))
    return goal.best(attempts)


def _proposal(attempts: Sequence[Attempt], goal: Goal, highest: float) -> float:
    """The best rate if error and spikes follow power laws between the attempts."""
    ordered = sorted(attempts, key=lambda x: x.rate)
    known = np.log([x.rate for x in ordered])
    top = min(ordered[-1].rate * _REACH, highest)
    rates = np.geomspace(ordered[0].rate / _REACH, top, 400)
    errors = _power_law(np.log(rates), known, [x.error for x in ordered], -1)
    spikes = _power_law(np.log(rates), known, [x.spikes for x in ordered], 1)
    ranks = list(map(goal.rank, _ERROR_MARGIN * errors, _SPIKE_MARGIN * spikes))
    return float(rates[ranks.index(min(ranks))])


def _power_law(
    x: np.ndarray, known: np.ndarray, values: list[float], exponent: float
) -> np.ndarray:
    y = np.log(np.clip(np.nan_to_num(values, nan=1e9), 1e-9, 1e9))
    slopes = np.diff(y) / np.diff(known) if len(y) > 1 else [exponent]
    below, above = np.minimum(x - known[0], 0), np.maximum(x - known[-1], 0)
    low, high = np.clip([slopes[0], slopes[-1]], -2, 2)
    return np.exp(np.interp(x, known, y) + low * below + high * above)
