"""A projection's synapses as they are now: to show, to freeze, or to put others in."""

import nengo
import numpy as np
from nengo.builder import Operator, Signal

from nengo_dl.projections import Projection
from nengo_dl.projections.connectivity import Connectivity
from nengo_dl.projections.operators import SimPast, SimProjection, SimSTDP, tuned_steps
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.synapses import delay_steps


def delays_now(simulation: Simulation, projection: nengo.Connection) -> np.ndarray:
    """Each delay in seconds, as a run rounds it."""
    model, parameter = simulation.model, simulation.parameter(projection, "delays")
    if parameter is None:
        return model.params[projection].delays
    longest = model.sig[projection]["in_flight"].shape[0]
    return tuned_steps(simulation.store.get(parameter), longest) * model.dt


def frozen_transform(
    simulation: Simulation, projection: Projection, weights: np.ndarray
) -> Connectivity:
    """The present synapses, with nothing left to draw."""
    built, rule = simulation.model.params[projection], projection.plasticity
    if rule is not None:  # In single precision, a bound may lie just outside itself.
        weights = np.clip(weights.astype(float), rule.w_min, rule.w_max)
    delays = delays_now(simulation, projection)
    return Connectivity(built.transform.shape, weights, delays, built.indices)


def with_synapses(
    operators: tuple[Operator, ...],
    old: Signal,
    table: np.ndarray,
    weights: Signal,
    dt: float,
) -> tuple[dict[Operator, Operator], dict[Signal, Signal]]:
    """
    The operators and signals that replace those of the projection with ``old`` weights.

    ``table`` is as ``SimProjection.table`` gives it.
    """
    (before,) = (
        o for o in operators if isinstance(o, SimProjection) and old in o.reads
    )
    past, (y,) = before.reads[1], before.sets
    (sender,) = (o for o in operators if isinstance(o, SimPast) and past in o.updates)
    x, signals = sender.reads[0], {old: weights}
    indices, seconds = table[:, :2].astype(np.int32), table[:, 2]
    if before.timing is None:
        delays = delay_steps(seconds, dt, max(x.size, y.size), "Projection.delays")
        shape = max(delays.max(initial=0), 1), x.size
        signals[past] = Signal(shape=shape, name=past.name)
    else:  # The caller loads the delays.
        delays, seconds = np.zeros(len(table), np.int32), before.seconds
        signals[before.timing] = Signal(shape=len(table), name=before.timing.name)
    new_past, timing = signals.get(past, past), signals.get(before.timing)
    after = SimProjection(weights, new_past, x, y, indices, seconds, delays, timing)
    changed: dict[Operator, Operator] = {before: after, sender: SimPast(x, new_past)}
    for op in operators:
        if isinstance(op, SimSTDP) and op.synapses is before:
            changed[op] = SimSTDP(op.rule, after, op.heights, *op.reads[1:])
    return changed, signals
