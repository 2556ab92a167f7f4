"""
Feedback that makes each neuron's spikes add up to its input.

Between spiking layers the input is noisy. A rectifier passes the peaks of that noise
and drops the troughs, and a chip's neuron also drops its overshoot; both errors grow
from layer to layer. So each neuron is also driven by a leaky sum of its input ``x``
less its output ``y``, which is zero once it has fired what it owes. A steady rectifier
has ``y = x`` or stays silent, so the function on rates is unchanged, for any weights.

    J = x + sum(x - y)                          if it can fire several times a step
    J = lowpass(G x - (G - 1) y)                if not

The second form has one filter for all of a neuron's inputs, as a chip has, and takes a
step for each layer.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import nengo
import numpy as np
from nengo.base import ObjView
from nengo.ensemble import Neurons
from nengo.synapses import Synapse

from nengo_dl._support.marks import mark_internal
from nengo_dl.converter import scaling
from nengo_dl.converter.base import Ceiling, LayerNeurons
from nengo_dl.converter.options import ConversionOptions

# A longer memory is more exact, but a silenced neuron then wakes later for a new input.
_MEMORY = 12  # steps
# In steps and not seconds, or the loop's gain would grow with dt until it rang.
_SUM = nengo.LinearFilter([1], [1, -(1 - 1 / _MEMORY)], analog=False)
# How hard one step's shortfall drives the next. Above 1, rates (in `fit`) would ring.
_CHIP_GAIN = 3
_SMOOTHING = nengo.Lowpass(2 * scaling.DT)


def add_feedback(
    net: nengo.Network, populations: Sequence[LayerNeurons], options: ConversionOptions
) -> None:
    """Add it wherever it is wanted and can help. What is added has no parameters."""
    into = defaultdict(list)
    for conn in net.all_connections:
        into[conn.post_obj].append(conn)
    noisy = _downstream_of_spikes(net)
    looped = set()
    for population in populations:
        neurons, once = population.ensemble.neurons, scaling.fires_once(population.kind)
        # The maximum of single spikes is far from that of their rates.
        needed = population.auxiliary and not once and options.synapse is None
        if (options.feedback or needed) and takes_feedback(population.kind, options):
            if neurons in noisy or once:
                entry = _node(neurons, "input")
                _redirect(into[neurons], entry)
                _add_loop(population, entry, options)
                looped.add(neurons)
    if options.feedback and options.inference_only and options.synapse is None:
        # Any other curve would see single spikes, and not average to its value.
        for obj in noisy - looped:
            passes = type(obj) is nengo.Node and obj.output is None
            for conn in () if passes else into[obj]:
                conn.synapse = conn.synapse or _SMOOTHING


def add_ceiling(
    net: nengo.Network, ceiling: Ceiling, one: nengo.Node, synapse: Synapse | None
) -> None:
    """Put the ceiling between its neurons and their inputs. ``one`` is the constant."""
    entry, neurons, cutters = ceiling.entry, ceiling.neurons, ceiling.cutters
    _redirect([c for c in net.all_connections if c.post_obj == neurons], entry)
    add_constant(one, -ceiling.value, cutters)
    _connect(entry, neurons, None, None)
    _connect(entry, cutters, None, None)
    _connect(cutters, neurons, -1, synapse)


def add_constant(one: nengo.Node, value: float, neurons: Neurons) -> None:
    """Add ``value`` to the input. A parameter file would replace an ensemble's bias."""
    _connect(one, neurons, np.full((neurons.size_in, 1), value), None)


def takes_feedback(kind: nengo.neurons.NeuronType, options: ConversionOptions) -> bool:
    """Whether there is a loop for neurons of this type."""
    if not kind.spiking or scaling.as_rectifier(kind) is None:
        return False
    synapse = options.synapse
    lowpass = synapse is None or (type(synapse) is nengo.Lowpass and synapse.tau > 0)
    return lowpass or not scaling.fires_once(kind)


def _downstream_of_spikes(net: nengo.Network) -> set[Any]:
    targets = defaultdict(list)
    for conn in net.all_connections:
        targets[conn.pre_obj].append(conn.post_obj)
    found: set[Any] = set()
    waiting = [ens.neurons for ens in net.all_ensembles if ens.neuron_type.spiking]
    while waiting:
        new = set(targets[waiting.pop()]) - found
        found |= new
        waiting += new
    return found


def _redirect(connections: list[nengo.Connection], node: nengo.Node) -> None:
    for conn in connections:
        # Read-only, but a new connection would lose its place, config and marks.
        post = node[conn.post_slice] if isinstance(conn.post, ObjView) else node
        nengo.Connection.post.data[conn] = post


def _add_loop(
    population: LayerNeurons, x: nengo.Node, options: ConversionOptions
) -> None:
    neurons, line = population.ensemble.neurons, scaling.as_rectifier(population.kind)
    assert line is not None
    if not scaling.fires_once(population.kind):
        owed = _node(neurons, "owed")
        _connect(x, neurons, None, None)
        _connect(x, owed, None, None)
        _connect(neurons, owed, -line.drive, None)
        _connect(owed, neurons, None, _SUM)
        return
    # A synapse of the user's is on the inputs already.
    synapse = options.synapse or nengo.Lowpass(_MEMORY * scaling.DT)
    gain: float = _CHIP_GAIN if options.inference_only else 1
    gain /= -math.expm1(-scaling.DT / synapse.tau)
    ahead = gain * line.slope * line.drive
    driven = _node(neurons, "drive")
    _connect(x, driven, ahead, None)
    # Not internal: unlike the loops' filters, this one holds back a run of one step.
    filtered = None if options.synapse else synapse
    nengo.Connection(driven, neurons, transform=None, synapse=filtered)
    _connect(neurons, neurons, -(gain - 1) * line.drive, synapse)


def _node(neurons: Neurons, part: str) -> nengo.Node:
    label = f"{neurons.ensemble.label}.{part}"
    return mark_internal(nengo.Node(size_in=neurons.size_in, label=label))


def _connect(pre: Any, post: Any, transform: Any, synapse: Any) -> None:
    mark_internal(nengo.Connection(pre, post, transform=transform, synapse=synapse))
