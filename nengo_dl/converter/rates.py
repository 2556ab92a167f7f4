"""What a network does on rates, from which the scales for any mean rate follow."""

import math
from dataclasses import dataclass

import keras
import nengo
import numpy as np

from nengo_dl._support.messages import warn
from nengo_dl.converter import scaling
from nengo_dl.converter.conversion import Conversion
from nengo_dl.converter.lookup import Graph
from nengo_dl.converter.observation import observe
from nengo_dl.converter.options import ConversionOptions, refuse
from nengo_dl.converter.sensitivity import rate_factors

_PEAK = 0.999  # the quantile of rates that must stay below a type's ceiling


@dataclass(frozen=True)
class _LayerRates:
    """A layer's mean output, that for 1 Hz at scale 1, and its highest scale."""

    mean: float
    spike_size: float
    top: float
    neurons: int


class Rates:
    """
    Each layer's mean and peak rate at scale 1, and the outputs without spikes.

    Scaling keeps each layer's function, so one run measures all the layers at once.
    """

    def __init__(
        self,
        twin: Conversion,
        options: ConversionOptions,
        samples: list[np.ndarray],
        for_accuracy: bool,
    ) -> None:
        self._fixed, populations = options.scales, twin.populations
        kinds = [population.kind for population in populations]
        for population in populations:
            population.ensemble.neuron_type = _on_rates(
                population.kind, for_accuracy or options.feedback, population.call.layer
            )
        watched = [population.ensemble.neurons for population in populations]
        probes = twin.probes if for_accuracy else []
        means, peaks = np.zeros((2, len(watched)))
        parts, (count, steps, _) = [], samples[0].shape
        for _, seen in observe(twin, watched + probes, samples, steps, scaling.DT):
            sizes = [np.abs(x) for x in seen[: len(watched)]]
            means += [x.mean(dtype=float) * len(x) / count for x in sizes]
            peaks = np.maximum(peaks, [np.quantile(x, _PEAK) for x in sizes])
            parts.append(seen[len(watched) :])
        self.outputs = [np.concatenate(x) for x in zip(*parts, strict=True)]

        self._layers: dict[keras.Operation, _LayerRates] = {}
        for layer in twin.scales:
            own = [i for i, x in enumerate(populations) if x.call.layer is layer]
            own = [i for i in own if not populations[i].auxiliary] or own
            kind = kinds[own[0]]
            if populations[own[0]].auxiliary:  # only feedback gives it a leaky type
                kind = next((x for x in (kind, *kinds) if x.spiking), kind)
            sizes = [watched[i].size_out for i in own]
            size, mean = scaling.spike_size(kind), np.average(means[own], weights=sizes)
            if layer in self._fixed:
                continue
            if 0 < mean < math.inf:
                top = scaling.highest_scale(kind, peaks[own].max() / size)
                self._layers[layer] = _LayerRates(mean, size, top, sum(sizes))
            elif not populations[own[0]].auxiliary:
                warn(
                    f"Layer {layer.name!r} has a mean output of {mean} on "
                    "calibration_data, so keeps the scale 1. Is the data prepared as "
                    "it was for training?"
                )
        self._factors = dict.fromkeys(self._layers, 1.0)

    def share_out(self, graph: Graph, samples: list[np.ndarray]) -> None:
        """From now on, give higher rates to the layers where they buy the most."""
        means = {layer: x.mean for layer, x in self._layers.items()}
        sizes = {layer: x.neurons for layer, x in self._layers.items()}
        if len(means) > 1:
            self._factors = rate_factors(graph, samples, means, sizes)

    @property
    def highest(self) -> float:
        """The rate above which no scale changes."""
        pairs = self._layers.items()
        tops = (x.top * x.mean / x.spike_size / self._factors[k] for k, x in pairs)
        return max(tops, default=0.0)

    def scales(self, rate: float) -> dict[keras.Operation, float]:
        """The scales that bring the mean rate nearest to ``rate``."""
        return {
            layer: float(
                min(rate * self._factors[layer] * x.spike_size / x.mean, x.top)
            )
            for layer, x in self._layers.items()
        } | dict(self._fixed)


def _on_rates(
    kind: nengo.neurons.NeuronType, linear: bool, layer: keras.Operation
) -> nengo.neurons.NeuronType:
    if linear and (line := scaling.as_rectifier(kind)):
        return nengo.RectifiedLinear(line.slope)
    rates = scaling.without_spikes(kind)
    if rates.spiking:
        raise refuse(
            "calibration_data",
            f"the rate curve of {kind}, in layer {layer.name!r}, is not known. Use "
            "scale_firing_rates.",
        )
    return rates
