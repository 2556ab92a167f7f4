"""Decides which layer loses the signal, and what to change."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from nengo_dl.converter.calibration import DEFAULT_RATE
from nengo_dl.converter.conversion import Conversion
from nengo_dl.converter.graph import walk
from nengo_dl.converter.layers.pooling import ConvertMaxPool
from nengo_dl.converter.measurement import LayerRecord
from nengo_dl.tensor_node import TensorNode

#: A layer whose own relative error is above this loses the signal.
LAYER_LIMIT = 0.25
#: An output whose relative error at the last step is below this is in order.
OUTPUT_LIMIT = 0.15


@dataclass(frozen=True)
class Fault:
    """An error of ``size`` that arises in ``record``, and the setting to change."""

    record: LayerRecord
    size: float
    setting: str
    advice: str


def blame(
    converter: Conversion, records: list[LayerRecord], errors: np.ndarray
) -> Fault | None:
    """The worst finding, if any. ``errors`` is that of the worst output, by step."""
    growth = _growth(converter, records)
    findings = [
        finding
        for record in records
        for finding in _own_faults(converter, record, growth[record])
        if finding.size > LAYER_LIMIT
    ]
    if findings:
        return max(findings, key=lambda finding: finding.size)
    if errors[-1] <= OUTPUT_LIMIT:
        return None
    return _shared_fault(converter, records, growth, errors)


def _growth(
    converter: Conversion, records: list[LayerRecord]
) -> dict[LayerRecord, float]:
    """The error that each layer adds to the worst of its inputs', in quadrature."""
    watched = {record.value: record for record in records}
    carried: dict[Any, float] = {}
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
    if record.population is not None:
        yield _starved(record)
        yield Fault(
            record,
            record.clipping_error,
            "scale_firing_rates",
            "its neurons cannot fire fast enough. Lower scale_firing_rates for it, "
            f"from {record.population.scale:.3g}, or pass calibration_data",
        )
        yield Fault(
            record,
            # A wrong curve voids the other two estimates, so it comes first.
            math.inf if record.curve_error > LAYER_LIMIT else 0.0,
            "swap_activations",
            f"{record.neuron} has another curve than the activation that it replaces. "
            "Choose a matching type in swap_activations (SpikingRectifiedLinear for "
            "ReLU), or train the converted network",
        )
    elif isinstance(converter.get_converter(record.call.layer), ConvertMaxPool):
        advice = (
            "max_to_avg_pool replaced its maximum by an average. Train the Keras "
            "model with average pooling or strides, or turn that option off"
        )
        yield Fault(record, growth, "max_to_avg_pool", advice)
    elif isinstance(record.obj, TensorNode):
        advice = (
            "it is a TensorNode that sees single spikes, and a nonlinear function of "
            f"those does not average to its value for the rate. {_smooth(converter)}"
        )
        yield Fault(record, growth, "synapse", advice)


def _starved(record: LayerRecord) -> Fault:
    assert record.population is not None
    scale, rate = record.population.scale, record.wanted_rate
    better = scale * max(DEFAULT_RATE / max(rate, 1e-12), 4)
    advice = (
        f"it has too few spikes, at a mean rate of {rate:.3g} Hz. Raise "
        f"scale_firing_rates for it from {scale:.3g} to about {better:.3g}, or pass "
        "calibration_data"
    )
    return Fault(record, record.rounding_error, "scale_firing_rates", advice)


def _smooth(converter: Conversion) -> str:
    return "Set synapse=0.005" if converter.synapse is None else "Use a longer synapse"


def _shared_fault(
    converter: Conversion, records: list[LayerRecord], growth: Any, errors: np.ndarray
) -> Fault:
    """No layer is at fault by itself, and yet the output is off."""
    record = max(records, key=growth.get)
    size = growth[record]
    if (
        converter.synapse is not None
        and errors[-1] < 0.8 * errors[len(errors) * 3 // 4]
    ):
        advice = "the synapses have not settled yet. Run more steps, or shorten them"
        return Fault(record, size, "n_steps", advice)
    if not any(x.neuron is not None and x.neuron.spiking for x in records):
        advice = (
            "it has no spikes to blame. Check its converter, the synapse and the "
            "swaps, and that the Keras weights have not changed since the conversion"
        )
        return Fault(record, size, "model", advice)
    advice = (
        f"the noise of single spikes adds up from layer to layer. "
        f"{_smooth(converter)}, or raise the firing rates"
    )
    return Fault(record, size, "synapse", advice)
