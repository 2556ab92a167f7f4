"""Building projections: Nengo's own function for connections does the rest."""

from typing import NamedTuple

import nengo
import numpy as np
from nengo.builder import Builder, Model, Signal
from nengo.builder.connection import build_connection, slice_signal
from nengo.builder.operator import Reset
from nengo.ensemble import Neurons
from nengo.exceptions import BuildError

from nengo_dl._support import entries
from nengo_dl.projections.connectivity import Connectivity
from nengo_dl.projections.operators import TUNED_RANGE, SimPast, SimProjection, SimSTDP
from nengo_dl.projections.projection import Projection
from nengo_dl.projections.stdp import STDP
from nengo_dl.synapses import delay_steps


class BuiltProjection(NamedTuple):
    """
    A projection's synapses, all in one order, with the delays as they were rounded.

    The other fields are those of any built connection.
    """

    indices: np.ndarray
    weights: np.ndarray
    delays: np.ndarray
    transform: Connectivity
    eval_points: None = None
    solver_info: None = None


@Builder.register(Connectivity)
def _build_connectivity(
    model: Model,
    transform: Connectivity,
    x: Signal,
    decoders: np.ndarray | None = None,
    encoders: np.ndarray | None = None,
    rng: np.random.RandomState | None = None,
) -> tuple[Signal, Signal]:
    if decoders is not None:
        raise BuildError(f"{transform} begins at neurons or a node, not an ensemble.")
    indices, values, seconds = transform.sample(rng)
    delays = delay_steps(seconds, model.dt, max(transform.shape), "Projection.delays")
    values = values.astype(nengo.rc.float_dtype, copy=False)
    weights = Signal(values, name=f"{transform}.weights", readonly=True)
    longest, timing = int(delays.max(initial=0)), None
    if (limit := transform.max_delay) is not None:
        expected = f"a delay of at most max_delay={limit:g}"
        within = seconds <= limit + 1e-6 * model.dt
        entries.require(within, seconds, expected, "Projection.delays")
        seconds, argument = np.array(limit), "Projection.max_delay"
        longest = int(delay_steps(seconds, model.dt, max(transform.shape), argument))
        entries.require(np.array(longest > 0), seconds, "at least one step", argument)
        shares = np.broadcast_to(delays / longest, len(indices))
        timing = Signal(TUNED_RANGE * shares, name=f"{transform}.delays", readonly=True)
    past = Signal(shape=(max(longest, 1), x.size), name=f"{transform}.past")
    y = Signal(shape=transform.size_out, name=f"{transform}.weighted")
    model.add_op(SimProjection(weights, past, x, y, indices, seconds, delays, timing))
    model.add_op(SimPast(x, past))
    return y, weights


@Builder.register(Projection)
def _build_projection(model: Model, projection: Projection) -> None:
    transform, first = projection.transform, len(model.operators)
    if not isinstance(transform, Connectivity) or projection.learning_rule_type:
        raise BuildError(
            f"{projection} was given another transform or a learning_rule_type, and a "
            "projection takes neither. Make a new one, or use a nengo.Connection."
        )
    build_connection(model, projection)
    added = {type(op): op for op in model.operators[first:]}
    synapses, x = added[SimProjection], added[SimPast].reads[0]
    weights, model.sig[projection]["in_flight"] = synapses.reads[:2]
    model.sig[projection]["delays"] = synapses.timing
    delays = np.broadcast_to(synapses.delays * model.dt, weights.shape)
    model.params[projection] = BuiltProjection(
        synapses.indices, weights.initial_value, delays, transform
    )
    if projection.plasticity is not None:
        _add_plasticity(model, projection, synapses, x)


def _add_plasticity(
    model: Model, projection: Projection, synapses: SimProjection, x: Signal
) -> None:
    rule, weights = projection.plasticity, synapses.reads[0]
    values = weights.initial_value
    low, high = values.dtype.type(rule.w_min), values.dtype.type(rule.w_max)
    expected = f"weights of {projection} from w_min={low:g} to w_max={high:g}"
    entries.require((low <= values) & (values <= high), values, expected, "weights")
    reward = model.sig[projection.reward]["in"] = Signal(shape=1, name="reward")
    others = model.toplevel.all_connections if model.toplevel is not None else ()
    rewarded = any(projection.reward == other.post_obj for other in others)
    model.add_op(Reset(reward, 0 if rewarded else 1))
    if weights.size:
        weights.readonly = False
        spikes = model.sig[projection.post_obj]["out"]
        post = slice_signal(model, spikes, projection.post_slice)
        pre_height, post_height = (
            _amplitude(end) / model.dt
            for end in (projection.pre_obj, projection.post_obj)
        )
        heights = pre_height, post_height
        model.add_op(SimSTDP(rule, synapses, heights, x, post, reward))


def _amplitude(end: Neurons | nengo.Node) -> float:
    kind = end.ensemble.neuron_type if isinstance(end, Neurons) else None
    return float(getattr(kind, "amplitude", 1))


@Builder.register(STDP)
def _refuse_as_rule(model: Model, rule: STDP, *args: object) -> None:
    raise BuildError(
        "STDP is no learning_rule_type of a Connection. Use "
        "nengo_dl.Projection(pre, post, ..., plasticity=STDP(...))."
    )
