"""Chooses each layer's firing-rate scale from sample inputs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nengo_dl._support.checks import positive
from nengo_dl._support.messages import warn
from nengo_dl.converter import options, scaling
from nengo_dl.converter.conversion import trial
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.observation import observe
from nengo_dl.converter.samples import checked_samples

DEFAULT_RATE = 200.0
_PEAK = 0.999  # the quantile of rates that must stay below a type's ceiling


def calibrate(
    graph: Graph,
    given: options.ConversionOptions,
    fixed: Any,
    data: Any,
    target_rate: Any,
) -> options.ConversionOptions:
    """
    For each layer with neurons, the scale at which their mean rate is the target.

    Scaling keeps each layer's function, so one run at scale 1, on rates in place of
    spikes, measures all the layers at once.
    """
    target = _checked_target(fixed, data, target_rate)
    samples = checked_samples("calibration_data", graph.model, data, graph.timed)
    twin = trial(graph, given, scales={}, synapse=None)
    neurons = [x.ensemble.neuron_type for x in twin.populations]
    if not neurons:
        warn("No layer has neurons, so none is calibrated.")
        return given
    means, peaks = _outputs_without_spikes(twin, samples)

    scales = {}
    layers = [population.call.layer for population in twin.populations]
    for layer, neuron in dict(zip(layers, neurons, strict=True)).items():
        uses = [x is layer for x in layers]
        size = scaling.spike_size(neuron)
        mean, peak = means[uses].mean() / size, peaks[uses].max() / size
        if not 0 < mean < np.inf:
            warn(
                f"Layer {layer.name!r} has a mean output of {mean} on "
                "calibration_data, so keeps the scale 1. Is the data prepared as it "
                "was for training?"
            )
            continue
        scales[layer] = scaling.nearest_scale(neuron, float(target / mean), float(peak))
    return replace(given, scales=scales | dict(given.scales if fixed else {}))


def _checked_target(fixed: Any, data: Any, target_rate: Any) -> float:
    if data is None:
        raise options.refuse(
            "target_rate", "rates depend on the input, so give calibration_data too."
        )
    if fixed is not None and not isinstance(fixed, Mapping):
        raise options.refuse(
            "scale_firing_rates",
            f"{fixed!r} would set every layer's scale, and leave none to calibrate. "
            "Leave it out, or give a dict of the layers to keep fixed.",
        )
    rate = DEFAULT_RATE if target_rate is None else target_rate
    return positive(rate, "Converter.target_rate")


def _outputs_without_spikes(twin: Any, samples: Any) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the peak magnitude of each population's output."""
    for population in twin.populations:
        ens = population.ensemble
        ens.neuron_type = scaling.without_spikes(ens.neuron_type)
        if ens.neuron_type.spiking:
            raise options.refuse(
                "calibration_data",
                f"the rate curve of {ens.neuron_type}, in layer "
                f"{population.call.layer.name!r}, is not known. Use "
                "scale_firing_rates.",
            )
    watched = [population.ensemble.neurons for population in twin.populations]
    totals, peaks = np.zeros((2, len(watched)))
    for _, outputs in observe(twin, watched, samples, samples[0].shape[1], dt=0.001):
        sizes = [np.abs(x) for x in outputs]
        totals += [x.mean(dtype=float) * len(x) for x in sizes]
        peaks = np.maximum(peaks, [np.quantile(x, _PEAK) for x in sizes])
    return totals / len(samples[0]), peaks
