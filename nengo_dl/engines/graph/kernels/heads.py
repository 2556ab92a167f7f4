"""
Probes that see a softmax or a sigmoid, and the logits behind them.

Keras' cross-entropies clip probabilities, and so learn nothing from a confident
mistake, unless they are handed the very tensor that the activation returned. So the
loop also records such a probe's logits, and the activation is applied after it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import keras
import nengo
import numpy as np

from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.plan.plan import Group, Plan, Readout


@dataclass(frozen=True, eq=False)
class Head:
    """A probe's value is ``activation`` of these ``columns`` of a group's one input."""

    activation: Callable[[Tensor], Tensor]
    group: Group
    columns: slice


def head_of(plan: Plan, readout: Readout) -> Head | None:
    """The head that ``readout`` sees whole and unfiltered, if there is one."""
    activation = _activation(readout.output.owner)
    if activation is None or len(readout.value.terms) != 1:
        return None
    terms, size = readout.value.terms[0], readout.value.size
    start = int(terms.columns[0])
    if terms.factors.any() or not np.array_equal(
        terms.columns, start + np.arange(size)
    ):
        return None
    for group in plan.groups:
        if terms.buffer in group.outputs.values() and len(group.inputs) == 1:
            return Head(activation, group, slice(start, start + size))
    return None


def _activation(probe: object) -> Callable[[Tensor], Tensor] | None:
    if not isinstance(probe, nengo.Probe) or probe.attr != "output":
        return None
    if probe.synapse is not None or probe.slice is not None:
        return None
    if isinstance(probe.obj, nengo.ensemble.Neurons):
        kind = probe.obj.ensemble.neuron_type
        plain = type(kind) is nengo.Sigmoid and kind.tau_ref == 1
        return keras.activations.sigmoid if plain else None
    layer, function = getattr(probe.obj, "tensor_func", probe.obj), None
    if type(layer) is keras.layers.Activation:
        function = layer.activation
    elif type(layer) is keras.layers.Softmax and layer.axis == -1:
        function = keras.activations.softmax
    if function is keras.activations.softmax:
        return function if math.prod(probe.obj.shape_in[:-1]) == 1 else None
    return function if function is keras.activations.sigmoid else None
