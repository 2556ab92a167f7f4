"""Guesses which layer loses the signal and what to change, for trials to confirm."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import nengo
import numpy as np

from nengo_dl.converter import scaling
from nengo_dl.converter.conversion import Conversion
from nengo_dl.converter.graph import ModelTensor, walk
from nengo_dl.converter.layers.pooling import ConvertMaxPool
from nengo_dl.converter.measurement import LayerRecord
from nengo_dl.tensor_node import TensorNode

#: A layer whose own relative error is above this loses the signal.
LAYER_LIMIT = 0.25
_FACTOR = 4  # on rates or steps


@dataclass(frozen=True)
class Fault:
    """
    An error of ``size`` that arises in ``record``, and the setting to change.

    To try the advice is to convert with these ``changes`` to the options, and to run
    ``longer`` times as many steps.
    """

    record: LayerRecord
    size: float
    setting: str
    advice: str
    changes: Mapping[str, Any] = field(default_factory=dict)
    longer: int = 1


def layer_faults(converter: Conversion, records: list[LayerRecord]) -> list[Fault]:
    """What single layers would get wrong even on a perfect input, the worst first."""
    growth = _growth(converter, records)
    faults = [
        fault
        for record in records
        for fault in _own_faults(converter, record, growth[record])
        if fault.size > LAYER_LIMIT
    ]
    return sorted(faults, key=lambda fault: -fault.size)


def _growth(
    converter: Conversion, records: list[LayerRecord]
) -> dict[LayerRecord, float]:
    """The error that each layer adds to the worst of its inputs', in quadrature."""
    watched = {record.value: record for record in records}
    carried: dict[ModelTensor, float] = {}
    growth = {}
    for call in walk(converter.graph.calls):
        if call.body is None:
            before = max(carried.get(value, 0.0) for value in call.inputs)
            for value in call.outputs:
                carried[value] = before
                if record := watched.get(value):
                    after = min(1.0, np.nan_to_num(record.error, nan=1))
                    carried[value] = after
                    # Where the input is lost already, nothing is this layer's doing.
                    added = math.sqrt(max(after**2 - before**2, 0))
                    growth[record] = added if before <= LAYER_LIMIT else 0.0
    return growth


def _own_faults(
    converter: Conversion, record: LayerRecord, growth: float
) -> Iterator[Fault]:
    pools = isinstance(converter.get_converter(record.call.layer), ConvertMaxPool)
    if record.population is not None:
        yield from _neuron_faults(converter, record, record.population.scale)
    elif pools and converter.max_to_avg_pool:
        advice = (
            "max_to_avg_pool replaced its maximum by an average. Train the Keras "
            "model with average pooling or strides, or turn that option off"
        )
        changes = {"max_to_avg_pool": False, "swap_activations": {}}
        yield Fault(record, growth, "max_to_avg_pool", advice, changes)
    elif pools or isinstance(record.obj, TensorNode):
        cause = (
            "it sees single spikes, and a nonlinear function of those does not "
            "average to its value for the rate"
        )
        yield from _against_noise(converter, record, growth, cause)


def _neuron_faults(
    converter: Conversion, record: LayerRecord, scale: float
) -> Iterator[Fault]:
    def rescaled(size: float, cause: str, better: float) -> Fault:
        advice = (
            f"{cause}. {'Raise' if better > scale else 'Lower'} scale_firing_rates for "
            f"it from {scale:.3g} to about {better:.3g}, or pass calibration_data"
        )
        scales = converter.scales | {record.call.layer: better}
        return Fault(record, size, "scale_firing_rates", advice, {"scales": scales})

    rate = record.wanted_rate
    cause = f"it has too few spikes, at a mean rate of {rate:.3g} Hz"
    better = scale * max(scaling.DEFAULT_RATE / max(rate, 1e-12), _FACTOR)
    yield rescaled(record.rounding_error, cause, better)
    better = scale / max(record.overdrive, 1)
    yield rescaled(record.clipping_error, "its neurons cannot fire fast enough", better)
    yield Fault(
        record,
        # A wrong curve voids the other two estimates, so it comes first.
        math.inf if record.curve_error > LAYER_LIMIT else 0.0,
        "swap_activations",
        f"{record.neuron} has another curve than the activation that it replaces. "
        "Choose a matching type in swap_activations (SpikingRectifiedLinear for "
        "ReLU), or train the converted network",
        {"swap_activations": {}},
    )


def _against_noise(
    converter: Conversion, record: LayerRecord, size: float, cause: str
) -> Iterator[Fault]:
    if converter.temporal_model:  # a filter would blur the steps
        return
    tau = 2 * getattr(converter.synapse, "tau", 0) or 0.005
    advice, changes = f"{cause}. Set synapse={tau:g}", {"synapse": nengo.Lowpass(tau)}
    yield Fault(record, size, "synapse", advice, changes)
    if not converter.feedback:
        advice = f"{cause}. Set feedback=True"
        yield Fault(record, size, "feedback", advice, {"feedback": True})


def shared_faults(converter: Conversion, records: list[LayerRecord]) -> Iterator[Fault]:
    """What may be wrong if no layer is at fault by itself, the cheapest cure first."""
    growth = _growth(converter, records)
    record = max(records, key=lambda x: growth[x])
    size = growth[record]

    def rescaled(factor: float, advice: str) -> Fault:
        scales = {layer: factor * x for layer, x in converter.scales.items()}
        return Fault(record, size, "scale_firing_rates", advice, {"scales": scales})

    if converter.synapse is not None and converter.temporal_model:
        advice = "the synapses blur the steps together. Leave synapse out"
        yield Fault(record, size, "synapse", advice, {"synapse": None})
    elif converter.synapse is not None:
        advice = f"the synapses have not settled yet. Run {_FACTOR} times as many steps"
        yield Fault(record, size, "n_steps", advice, longer=_FACTOR)
    kinds = [x.kind for x in converter.populations if x.kind.spiking]
    if any(map(scaling.fires_once, kinds)):
        yield rescaled(
            1 / _FACTOR,
            "neurons that fire at most once a step lose more the faster they fire. "
            f"Divide every scale by {_FACTOR}",
        )
    if kinds:
        cause = "the noise of single spikes adds up from layer to layer"
        yield from reversed(list(_against_noise(converter, record, size, cause)))
        yield rescaled(
            _FACTOR,
            f"{cause}, so raise the firing rates. Multiply every scale by {_FACTOR}",
        )


def unexplained(converter: Conversion, records: list[LayerRecord]) -> Fault:
    """The fault to report when no change helps."""
    growth = _growth(converter, records)
    record = max(records, key=lambda x: growth[x])
    advice = (
        "no change of rates, steps or filters helps. Check its converter and the "
        "swaps, and that the Keras weights have not changed since the conversion"
    )
    return Fault(record, growth[record], "model", advice)
