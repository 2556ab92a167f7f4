"""
A projection's operators, with the NumPy code that ``nengo.Simulator`` runs.

That code visits every synapse at every step. It says what the engines have to do.
Nengo's optimizer replaces signals in an operator's lists, so they are kept only there.
"""

from collections.abc import Callable

import numpy as np
from nengo.builder import Operator, Signal
from nengo.builder.signal import SignalDict

from nengo_dl.projections.stdp import STDP

#: A trained delay is kept as this times its share of ``max_delay``, so that it moves at
#: a useful pace under a learning rate that suits weights.
TUNED_RANGE = 0.5


def tuned_steps(values: np.ndarray, longest: int) -> np.ndarray:
    """The whole steps that trained delays stand for."""
    steps = np.floor(values * (longest / TUNED_RANGE) + 0.5)
    return np.nan_to_num(steps).clip(0, longest).astype(np.int32)


def _arrivals(
    synapses: "SimProjection", x: np.ndarray | None, past: np.ndarray
) -> np.ndarray:
    """What reaches each synapse in this step."""
    now = np.zeros(past.shape[1]) if x is None else x
    return np.vstack([now, past])[synapses.delays, synapses.indices[:, 1]]


class _Operator(Operator):
    """An operator that touches nothing, until its lists say so."""

    def __init__(self) -> None:
        super().__init__()
        self.sets: list[Signal] = []
        self.incs: list[Signal] = []
        self.updates: list[Signal] = []


class SimProjection(_Operator):
    """
    ``y[post] += weight * x[pre]`` for each synapse, with ``x`` of ``delays`` steps ago.

    Row ``i`` of ``past`` is ``x`` of ``i + 1`` steps ago. If no delay is 0, it does not
    read ``x``, and so may close a loop. ``delays`` are ``seconds`` in steps, and both
    may be 0-d. If delays can be trained, ``timing`` has them as ``tuned_steps`` reads
    them, and ``seconds`` is their limit.
    """

    def __init__(
        self,
        weights: Signal,
        past: Signal,
        x: Signal,
        y: Signal,
        indices: np.ndarray,
        seconds: np.ndarray,
        delays: np.ndarray,
        timing: Signal | None = None,
    ) -> None:
        super().__init__()
        self.indices, self.seconds, self.delays = indices, seconds, delays
        self.sets = [y]
        if timing is not None:
            self.reads = [weights, past, x, timing]
        else:
            self.reads = [weights, past] if delays.all() else [weights, past, x]

    @property
    def timing(self) -> Signal | None:
        """The delays, if they can be trained."""
        return self.reads[3] if len(self.reads) > 3 else None

    def table(self) -> np.ndarray:
        """Each synapse's target, source and ``seconds``, as files hold them."""
        seconds = np.broadcast_to(self.seconds, len(self.indices))
        return np.column_stack([self.indices, seconds])

    def make_step(
        self, signals: SignalDict, dt: float, rng: object
    ) -> Callable[[], None]:
        """The function that takes one step."""
        weights, past, x, *_ = *(signals[s] for s in self.reads), None
        y = signals[self.sets[0]]

        def step() -> None:
            terms = weights * _arrivals(self, x, past)
            y[...] = np.bincount(self.indices[:, 0], terms, len(y))

        return step


class SimPast(_Operator):
    """Moves ``x`` into the first row of ``past``, and the other rows down."""

    def __init__(self, x: Signal, past: Signal) -> None:
        super().__init__()
        self.reads, self.updates = [x], [past]

    def make_step(
        self, signals: SignalDict, dt: float, rng: object
    ) -> Callable[[], None]:
        """The function that takes one step."""
        x, past = signals[self.reads[0]], signals[self.updates[0]]

        def step() -> None:
            past[...] = np.vstack([x, past[:-1]])

        return step


class SimSTDP(_Operator):
    """
    The pair rule, on the weights of ``synapses``, with a trace for each synapse.

    ``heights`` are those of one spike in ``x`` and in ``post``.
    """

    def __init__(
        self,
        rule: STDP,
        synapses: SimProjection,
        heights: tuple[float, float],
        x: Signal,
        post: Signal,
        reward: Signal,
    ) -> None:
        super().__init__()
        self.rule, self.synapses, self.heights = rule, synapses, heights
        weights, past = synapses.reads[:2]
        self.reads = [past, x, post, reward]
        traces = (
            Signal(shape=s.shape, name=f"{s.name}.trace") for s in (weights, post)
        )
        self.updates = [weights, *traces]

    def make_step(
        self, signals: SignalDict, dt: float, rng: object
    ) -> Callable[[], None]:
        """The function that takes one step."""
        past, x, post, reward = (signals[s] for s in self.reads)
        weights, pre_trace, post_trace = (signals[s] for s in self.updates)
        rule, targets = self.rule, self.synapses.indices[:, 0]

        def change(spikes: np.ndarray, each: np.ndarray) -> None:
            new = np.clip(weights + reward * spikes * each, rule.w_min, rule.w_max)
            np.copyto(weights, new, where=spikes != 0)

        def step() -> None:
            arrived = _arrivals(self.synapses, x, past) / self.heights[0]
            fired = post / self.heights[1]
            pre_trace[...] = pre_trace * np.exp(-dt / rule.tau_plus) + arrived
            post_trace[...] *= np.exp(-dt / rule.tau_minus)
            change(arrived, -rule.a_minus * post_trace[targets])
            change(fired[targets], rule.a_plus * pre_trace)
            post_trace[...] += fired

        return step
