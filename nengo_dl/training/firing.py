"""How fast layers of spiking neurons fire: measuring it, and setting it right."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import nengo
import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import positive
from nengo_dl._support.messages import warn
from nengo_dl.config import layers_in
from nengo_dl.engines import native
from nengo_dl.plan.circuit import Parameter
from nengo_dl.runtime.aside import Aside
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training import arguments, sources
from nengo_dl.training.examples import Examples

# So many examples are enough for the mean rate of a layer, to calibrate and to watch.
_SAMPLE, _GLANCE = 64, 4
# A rate within this factor of the target is reached.
_CLOSE = 1.1
# Weights are scaled by at most this, up or down, in at most so many trials.
_WIDEST, _TRIALS = 1e6, 30
# A saturated layer fires at this part of the most that its neurons can.
_SATURATED = 0.6
_WATCH_EVERY = 128


@dataclass(frozen=True, eq=False)
class Pool:
    """Spiking neurons, and the weights through which the input drives them."""

    ensemble: nengo.Ensemble
    weights: tuple[Parameter, ...]


def _downstream(
    targets: Mapping[object, list[object]], start: Sequence[object], without: object
) -> dict[object, None]:
    """What can be reached from ``start`` but not through ``without``, nearest first."""
    found, pending = dict.fromkeys(start), list(start)
    for obj in pending:
        new = [x for x in targets.get(obj, ()) if x not in found and x is not without]
        found |= dict.fromkeys(new)
        pending += new
    return found


def pools(simulation: Simulation) -> list[Pool]:
    """
    The layers of ``nengo_dl.networks``, nearest to the input first.

    In a network with none, all spiking ensembles with weights into their neurons count.
    """
    network = simulation.network
    targets, into = defaultdict(list), defaultdict(list)
    for conn in network.all_connections if network is not None else ():
        pre, post = (getattr(x, "ensemble", x) for x in (conn.pre_obj, conn.post_obj))
        targets[pre].append(post)
        weights = simulation.parameter(conn, "weights")
        if weights and post is not conn.post_obj and post.neuron_type.spiking:
            into[post].append((pre, weights))
    chosen = layers_in(network) or list(into)
    start = [port.owner for port in simulation.circuit.inputs]
    order = {obj: i for i, obj in enumerate(_downstream(targets, start, None))}
    found = []
    for ens in sorted(chosen, key=lambda ens: order.get(ens, len(order))):
        before = _downstream(targets, start, without=ens)
        found.append(Pool(ens, tuple(w for pre, w in into[ens] if pre in before)))
    return found


class _Meter:
    """Measures the pools' mean rates in a copy of the simulation."""

    def __init__(self, simulation: Simulation, pools: list[Pool], batch: int) -> None:
        self._ensembles = [pool.ensemble for pool in pools]
        signals = [simulation.model.sig[ens.neurons]["out"] for ens in self._ensembles]
        self._aside = Aside(simulation, signals, batch)
        self.copy = self._aside.simulation

    def rates(self, sample: Sequence[Examples]) -> np.ndarray:
        """In Hz."""
        totals = np.zeros(len(self._ensembles))
        for part in sample:
            for _, _, values in self._aside.pieces(
                part.inputs, part.count, part.n_steps
            ):
                totals += [np.abs(x).mean(axis=2).sum(dtype=float) for x in values]
        areas = [getattr(ens.neuron_type, "amplitude", 1) for ens in self._ensembles]
        return totals / areas / sum(part.count * part.n_steps for part in sample)


def _sample(data: Examples | sources.Source) -> Iterator[Examples]:
    if isinstance(data, Examples):  # from all over, as data may be sorted by class
        places = np.linspace(0, data.count - 1, min(_SAMPLE, data.count))
        yield data.take(places.astype(int)).loaded()
        return
    count = 0
    for part in data.start(None):
        yield part
        if (count := count + part.count) >= _SAMPLE:
            return


def calibrate(
    simulation: Simulation, x: arguments.Data, n_steps: int | None, rate: float
) -> dict[nengo.Ensemble, float]:
    """Scale each pool's weights so that it fires at ``rate``, and give the rates."""
    method = "Simulator.calibrate"
    rate, found = positive(rate, f"{method}.rate"), pools(simulation)
    if not found:
        raise SimulationError(
            f"{simulation.network} has no layer to calibrate. Expected a "
            "nengo_dl.networks.SpikingLayer, or an ensemble of spiking neurons with "
            "weighted connections into its .neurons."
        )
    sample = list(_sample(arguments.read(simulation, method, x, n_steps=n_steps)))
    if not sample:
        raise ValidationError("there is no data.", attr=f"{method}.x")
    meter = _Meter(simulation, found, min(sample[0].count, 16))
    rates = meter.rates(sample)
    # A layer that is set can move again, through a loop or a path that skips others.
    for i in 3 * list(range(len(found))):
        if not rate / _CLOSE <= rates[i] <= rate * _CLOSE:
            rates = _tune(meter, sample, i, found[i], rates, rate)
    changed = [weights for pool in found for weights in pool.weights]
    values = meter.copy.store.get_many(changed)
    simulation.store.set(
        {
            weights: value[0] if weights in simulation.plan.learned else value
            for weights, value in zip(changed, values, strict=True)
        }
    )
    return {pool.ensemble: float(hz) for pool, hz in zip(found, rates, strict=True)}


def _tune(
    meter: _Meter,
    sample: Sequence[Examples],
    i: int,
    pool: Pool,
    rates: np.ndarray,
    target: float,
) -> np.ndarray:
    """Search the factor on pool ``i``'s weights, and give all rates with the best."""
    store = meter.copy.store
    start = dict(zip(pool.weights, store.get_many(pool.weights), strict=True))
    factor, low, high, tried = 1.0, 0.0, math.inf, {1.0: rates}

    def miss(hz: float) -> float:
        return abs(math.log(hz / target)) if hz else math.inf

    while miss(rates[i]) > math.log(_CLOSE) and len(tried) < _TRIALS:
        low, high = (factor, high) if rates[i] < target else (low, factor)
        # A rate grows about in proportion to its drive, and faster near the threshold.
        step = np.clip((target / rates[i]) ** 0.7 if rates[i] else 4, 0.25, 4)
        factor = factor * step if low < factor * step < high else math.sqrt(low * high)
        if not 1 / _WIDEST < factor < _WIDEST or factor in tried:
            break
        store.set({weights: factor * value for weights, value in start.items()})
        rates = tried[factor] = meter.rates(sample)
    best = min(tried, key=lambda factor: miss(tried[factor][i]))
    if miss(hz := tried[best][i]) > math.log(2):
        cause = (
            "Its neurons fire without any input: give it biases of 0."
            if hz > target
            else "Check that x reaches it and holds spikes, or ask for a lower rate."
        )
        raise SimulationError(
            f"No scale of its weights makes {pool.ensemble} fire at {target:g} Hz; the "
            f"nearest was {hz:.3g} Hz. {cause} The parameters are as they were."
        )
    store.set({weights: best * value for weights, value in start.items()})
    return tried[best]


class FiringWatch:
    """Looks at a few examples now and then during ``fit``, and warns of a bad rate."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._count = simulation, 0
        # Users' code would notice extra calls, and the graph would have to compile.
        plain = not (
            simulation.hosts.roster.in_loop or native.obstacle(simulation.plan)
        )
        self._pools = (
            pools(simulation) if simulation.settings.surrogate and plain else []
        )

    def see(self, examples: Examples) -> None:
        """Take note of a minibatch that is about to be trained on."""
        simulation, due = self._simulation, self._count % _WATCH_EVERY == 0
        self._count += 1
        called = (port for port in simulation.circuit.inputs if port.operator)
        if not (self._pools and due and examples.inputs.keys() >= set(called)):
            return
        meter = _Meter(simulation, self._pools, _GLANCE)
        rates = meter.rates([examples.take(slice(_GLANCE))])
        if not rates.all():  # It may only be these few examples.
            rates = meter.rates([examples])
        for pool, hz in zip(self._pools, rates, strict=True):
            rest = getattr(pool.ensemble.neuron_type, "tau_ref", 0)
            most = 1 / max(np.mean(rest), simulation.circuit.dt)
            if hz == 0 or hz > _SATURATED * most:
                state = f"saturated, at {hz:.0f} Hz" if hz else "silent"
                remedy = "Call sim.calibrate(x) before fit."
                if self._count > 1:
                    remedy = "Lower the learning rate, or add a losses.FiringRate."
                warn(f"{pool.ensemble} is {state}, and so can hardly learn. {remedy}")
