"""
Delays, projections and their plasticity.

Compiled tensors have fixed shapes, so these visit every synapse at every step, which is
also what a gradient needs.
"""

from collections.abc import Callable

import numpy as np
from keras import ops
from nengo.exceptions import BuildError

from nengo_dl.engines.graph import backends
from nengo_dl.engines.graph.backends import Tensor, Values
from nengo_dl.engines.graph.kernels.linear import lower_terms
from nengo_dl.engines.graph.kernels.packing import Packing, Recipe
from nengo_dl.engines.graph.kernels.selection import Select
from nengo_dl.engines.graph.kernels.stage import (
    STEP,
    Kernel,
    Mode,
    Traits,
    flat,
    lower,
    split,
)
from nengo_dl.expr.passes import RESIDUAL
from nengo_dl.plan import kinds
from nengo_dl.plan.events import rule_of
from nengo_dl.plan.plan import Group, Terms
from nengo_dl.projections.operators import TUNED_RANGE

# The bump that gives a delay its gradient has this many widths in the range of delays.
_BUMPS = 10
_MOST_TAPS = 2**28


class _Ring:
    """Rows on the last axis but one, of which step ``t`` writes ``t % length``."""

    def __init__(self, length: int, packing: Packing) -> None:
        self.length = length
        self._key = packing.constant(np.arange(length, dtype="int32"))

    def _now(self, values: Values) -> Tensor:
        return ops.mod(ops.cast(values[STEP], "int32"), self.length)

    def _take(self, ring: Tensor, rows: Tensor) -> Tensor:
        rows = ops.mod(rows + self.length, self.length)
        return backends.current().gather(ring, rows, len(ring.shape) - 2)

    def row(self, ring: Tensor, age: int, values: Values) -> Tensor:
        """The row that was written so many steps ago."""
        return self._take(ring, self._now(values) - age % self.length)

    def by_age(self, ring: Tensor, values: Values) -> Tensor:
        """All rows, from this step's backwards."""
        return self._take(ring, self._now(values) - values[self._key])

    def placed(self, rows: Tensor, values: Values) -> Tensor:
        """The ring that has these rows, from this step's onwards."""
        return self._take(rows, values[self._key] - self._now(values))

    def written(self, ring: Tensor, row: Tensor, values: Values) -> Tensor:
        """The ring, with this step's row replaced."""
        here = ops.equal(values[self._key], self._now(values))[:, None]
        return ops.where(here, ops.expand_dims(row, -2), ring)


@lower.register
def _delay(kind: kinds.Delay, group: Group, packing: Packing) -> Kernel:
    count, size, ring = len(group.members), kind.size, _Ring(kind.length, packing)
    if each := len(kind.lags) > 1:
        rows = np.arange(count)[:, None] * kind.length + kind.lags
        places = (rows * size + np.arange(size)).ravel()
        select = packing.select(places, group.outputs["history"].size)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        history = split(given["history"], count, kind.length, size)
        history = ring.written(history, split(given["u"], count, size), values)
        if each:
            y = select(flat(ring.by_age(history, values)), values)
        else:
            y = flat(ring.row(history, kind.lags[0], values))
        return {"y": y, "history": flat(history)}

    return Kernel(apply)


def _product(
    synapses: kinds.Synapses, rows: np.ndarray, height: int, packing: Packing
) -> Select:
    """The function from ``x`` to the sum of the weighted sources of each row."""
    assert synapses.parameter is not None
    order = np.argsort(rows, kind="stable")
    entries = order if synapses.entries is None else synapses.entries[order]
    factors = packing.position(synapses.parameter) + entries[:, None]
    terms = Terms(None, rows[order], synapses.columns[order], factors)
    return lower_terms(terms, height, synapses.width, packing)


def _tuned_product(synapses: kinds.Synapses, taps: slice, packing: Packing) -> Select:
    """
    The function from ``x`` to what it adds to ``y`` after each of these delays.

    Each weight stands at its rounded delay. The delay gets the gradient that it would
    have as the centre of a Gaussian bump of weights: Hammouamri and others 2023.
    """
    assert synapses.parameter is not None and synapses.timing is not None
    height, width, longest = synapses.height, synapses.width, synapses.longest
    if (size := height * width * (longest + 1)) > _MOST_TAPS:
        raise BuildError(
            f"Training the delays of {synapses.timing.owner} takes a value for each "
            f"source, target and step of max_delay, {size:.3g} in all. The limit is "
            f"{_MOST_TAPS:.3g}. Lower max_delay, or leave it out."
        )
    weights, timing = (
        packing.stack([p]) for p in (synapses.parameter, synapses.timing)
    )
    places = packing.table((synapses.columns * height + synapses.rows).astype("int32"))
    steps = packing.table(np.arange(longest + 1, dtype=packing.dtype))

    def make(sources: Values) -> Tensor:
        weight = ops.reshape(weights.make(sources), (-1, 1))
        free = ops.reshape(timing.make(sources), (-1, 1)) * (longest / TUNED_RANGE)
        # A delay beyond its range keeps its gradient, or it could never come back.
        delay = ops.stop_gradient(ops.clip(free, 0, longest))
        chosen = ops.cast(
            ops.equal(sources[steps], ops.floor(delay + 0.5)), packing.dtype
        )
        distance = sources[steps] - delay - (free - ops.stop_gradient(free))
        bump = ops.softmax(-0.5 * ops.square(distance / max(1, longest / _BUMPS)))
        each = weight * chosen + ops.stop_gradient(weight) * (
            bump - ops.stop_gradient(bump)
        )
        matrix = ops.segment_sum(each[:, taps], sources[places], width * height)
        by_delay = ops.swapaxes(ops.reshape(matrix, (width, height, -1)), 1, 2)
        return ops.reshape(by_delay, (width, -1))

    key = packing.add(Recipe(make, weights.banks | timing.banks))
    return lambda x, values: ops.matmul(x, values[key])


@lower.register
def _scatter(kind: kinds.Scatter, group: Group, packing: Packing) -> Kernel:
    (synapses,) = group.members
    if synapses.timing is None:
        product = _product(synapses, synapses.rows, synapses.height, packing)
    else:
        product = _tuned_product(synapses, slice(0, 1), packing)
    return Kernel(lambda given, values, mode: {"y": product(given["x"], values)})


@lower.register
def _queue(kind: kinds.Queue, group: Group, packing: Packing) -> Kernel:
    (synapses,) = group.members
    shape = length, height = synapses.longest, synapses.height
    if synapses.timing is None:
        rows = (synapses.delays - 1) * height + synapses.rows
        product = _product(synapses, rows, length * height, packing)
    else:
        product = _tuned_product(synapses, slice(1, None), packing)
    ring = _Ring(length, packing)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        sent = split(product(given["x"], values), *shape)
        queue = split(given["queue"], *shape) + ring.placed(sent, values)
        y = ring.row(queue, 0, values)
        return {"y": y, "queue": flat(ring.written(queue, ops.zeros_like(y), values))}

    return Kernel(apply)


def _at_synapses(
    synapses: kinds.Synapses, packing: Packing
) -> tuple[_Ring, Callable[[Tensor, Values], Tensor]]:
    """A ring over the sources, and what gives each synapse's delayed value in one."""
    ring = _Ring(synapses.longest + 1, packing)
    places = synapses.delays * synapses.width + synapses.columns
    select = packing.select(places, ring.length * synapses.width)
    return ring, lambda rows, values: select(flat(ring.by_age(rows, values)), values)


@lower.register
def _arrive(kind: kinds.Arrive, group: Group, packing: Packing) -> Kernel:
    (synapses,), state = group.members, rule_of(packing.plan, group).outputs
    weights, history = state["weights"].name, state["history"].name
    ring, delayed = _at_synapses(synapses, packing)
    order = np.argsort(synapses.rows, kind="stable")
    terms = Terms(None, synapses.rows[order], order, np.zeros((len(order), 0), int))
    add_up = lower_terms(terms, synapses.height, len(order), packing)

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        rows = split(values[history], ring.length, synapses.width)
        rows = ring.written(rows, given["x"], values) if "x" in given else rows
        return {"y": add_up(values[weights] * delayed(rows, values), values)}

    return Kernel(apply, lambda mode: Traits(reads=(weights, history)))


@lower.register
def _pair_rule(kind: kinds.PairRule, group: Group, packing: Packing) -> Kernel:
    (synapses,), residual = group.members, "weights" + RESIDUAL
    ring, delayed = _at_synapses(synapses, packing)
    of_target = packing.select(synapses.rows, synapses.height)
    # Keras would round a Python number to single precision on some paths.
    keys = {
        name: packing.constant(np.array(x, float)) for name, x in vars(kind).items()
    }

    def apply(given: Values, values: Values, mode: Mode) -> Values:
        c = {name: values[key] for name, key in keys.items()}
        state = {name: given[name] for name in ("weights", residual) if name in given}

        def change(spikes: Tensor, each: Tensor) -> None:
            old, by = state["weights"], given["reward"] * spikes * each
            by = by + state[residual] if residual in state else by
            new = old + by
            low, high = new < c["w_min"], new > c["w_max"]
            kept = ops.where(low, c["w_min"], ops.where(high, c["w_max"], new))
            touched = ops.not_equal(spikes, 0)
            state["weights"] = ops.where(touched, kept, old)
            if residual in state:
                lost = ops.where(low | high, ops.zeros_like(by), by - (new - old))
                lost = ops.stop_gradient(lost)
                state[residual] = ops.where(touched, lost, state[residual])

        history, traces = (
            split(given[name], ring.length, synapses.width)
            for name in ("history", "pre_trace")
        )
        history = ring.written(history, given["x"], values)
        trace = ring.row(traces, 1, values) * c["pre_decay"]
        traces = ring.written(traces, trace + given["x"] * c["pre_count"], values)
        post_trace = given["post_trace"] * c["post_decay"]
        fired = given["post"] * c["post_count"]
        arrived = delayed(history, values) * c["pre_count"]
        change(arrived, -c["a_minus"] * of_target(post_trace, values))
        change(of_target(fired, values), c["a_plus"] * delayed(traces, values))
        return state | {
            "history": flat(history),
            "pre_trace": flat(traces),
            "post_trace": post_trace + fired,
        }

    return Kernel(apply)
