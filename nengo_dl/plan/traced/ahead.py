"""
What depends on time alone, many steps at a time.

This is done in double precision, since a float32 time loses the phase of a wave, and
puts a threshold on another step.
"""

import numpy as np

from nengo_dl.expr.tracing import values
from nengo_dl.expr.tracing.guards import Content, Guard, Watch
from nengo_dl.expr.tracing.refusal import Untraceable
from nengo_dl.expr.tracing.trials import STEP, TIME
from nengo_dl.expr.tracing.values import Value
from nengo_dl.plan.traced.code import OUTPUT, Code

# As many values as this are computed at least, so that single steps cost little.
_BLOCK = 2**10
# An input node is sooner called than evaluated for fewer steps than the first of these,
# and than traced again for fewer than the second. A call compares about the third.
_FEWEST, _FEWEST_TO_TRACE, _BYTES_A_CALL = 16, 512, 4096


class OfTime:
    """A value's rows for any steps. As a function, it gives that of one time."""

    def __init__(self, value: Value, dt: float) -> None:
        self._order, self._dt = values.ordered([value]), dt
        self._first, self._rows = 0, np.empty((0, value.size))

    def __call__(self, t: float) -> np.ndarray:
        return self.many(round(t / self._dt), 1)[0]

    def many(self, first: int, n_steps: int) -> np.ndarray:
        """``(n_steps, size)``, for the steps from ``first`` on."""
        if not 0 <= first - self._first <= len(self._rows) - n_steps:
            value = self._order[-1]
            steps = first + np.arange(max(n_steps, _BLOCK // value.size))[:, None]
            rows = values.evaluate(self._order, {STEP: steps, TIME: steps * self._dt})
            shape = len(steps), value.size
            self._first, self._rows = first, np.broadcast_to(rows[value], shape)
        return self._rows[first - self._first :][:n_steps]


def is_of_time(code: Code) -> bool:
    """Whether the code keeps no state, and reads nothing but the clock."""
    return code.results.keys() <= {OUTPUT} and all(
        x.timed for x in code.results.values()
    )


class TracedInput:
    """
    An input node whose code has no effects, so that nothing can tell when it is called.

    ``relied_on`` has the guards of the values that it last gave, if it gave any.
    ``quick`` has those of its trace that are quick to look at.
    """

    def __init__(self, code: Code, dt: float) -> None:
        self._code: Code | None = code
        self._dt = dt
        self.relied_on: Watch | None = None
        self._adopt(code)

    def _adopt(self, code: Code) -> None:
        self._watch = Watch(code.guards.values())
        self.quick: list[Guard] = [
            g for g in code.guards.values() if not isinstance(g, Content) or g.is_small
        ]
        self._values = OfTime(code.results.get(OUTPUT, values.literal([0.0])), self._dt)
        held = (g.holder for g in code.guards.values() if isinstance(g, Content))
        size = sum(getattr(holder, "nbytes", 0) for holder in held)
        self._fewest = max(_FEWEST, size // _BYTES_A_CALL)

    def many(self, first: int, n_steps: int) -> np.ndarray | None:
        """As for ``OfTime``; or None, to have the code itself called."""
        self.relied_on, code = None, self._code
        if code is None or n_steps < self._fewest:
            return None
        if self._watch.broken() and not (
            n_steps >= _FEWEST_TO_TRACE and self._renew(code)
        ):
            return None
        rows = self._values.many(first, n_steps)
        if not np.isfinite(rows).all():  # The calls will say what is wrong, and when.
            return None
        self.relied_on = self._watch
        return rows

    def is_still_pure(self) -> bool:
        """Whether it has no effects with the values that it would read now."""
        code = self._code
        return code is not None and (not self._watch.broken() or self._renew(code))

    def _renew(self, code: Code) -> bool:
        self._code = None
        try:
            code.retrace()
        except Untraceable:
            return False
        if is_of_time(code):
            self._code = code
            self._adopt(code)
        return self._code is not None
