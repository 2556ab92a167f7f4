"""
Corrects, without feedback, the neurons that lose their overshoot or leak.

What such a layer gives is near a line through what it should give. Layer by layer, that
line is measured on the spiking network, and a gain and an offset undo it.
"""

from dataclasses import replace

import numpy as np

from nengo_dl.converter import scaling
from nengo_dl.converter.conversion import Conversion, trial
from nengo_dl.converter.observation import observe
from nengo_dl.converter.options import ConversionOptions

_EXAMPLES, _NEURONS = 24, 2000  # that are watched
_MOST_LAYERS = 16  # each takes a run, and deeper networks need feedback anyway
_LEAK_OFFSET = 0.7  # a leaky neuron starts at a current of 1, and nears J - 0.5


class Trimmer:
    """``twin`` is the network on rates, and ``fixed`` the layers to leave alone."""

    def __init__(
        self,
        twin: Conversion,
        fixed: ConversionOptions,
        samples: list[np.ndarray],
        steps: int,
    ) -> None:
        self._graph, self._steps = twin.graph, steps
        self._samples = [x[:_EXAMPLES] for x in samples]
        self._wanted = {
            x.call.layer: (i, self._output(twin, i, samples[0].shape[1]))
            for i, x in enumerate(twin.populations)
            if scaling.fires_once(x.kind)
            and scaling.as_rectifier(x.kind)
            and not (x.auxiliary or x.call.layer in fixed.scales)
        }
        self._kinds = {
            x.call.layer: x.kind for x in twin.populations if not x.auxiliary
        }

    def _output(self, conversion: Conversion, index: int, steps: int) -> np.ndarray:
        neurons = conversion.populations[index].ensemble.neurons
        some = np.random.default_rng(0).permutation(neurons.size_out)[:_NEURONS]
        start = 0 if conversion.synapse is None else steps * 3 // 4
        runs = observe(conversion, [neurons], self._samples, steps, scaling.DT)
        parts = (x[:, :, some] for _, (x,) in runs)
        if not self._graph.timed:
            parts = (x[:, start:].mean(axis=1) for x in parts)
        return np.concatenate(list(parts)).ravel()

    def trimmed(self, options: ConversionOptions) -> ConversionOptions:
        """``options`` with a `Trimmed` scale for each layer that needs one."""
        scales = dict(options.scales)
        layers = [layer for layer in self._wanted if layer in scales]
        lines = {k: x for k in layers if (x := scaling.as_rectifier(self._kinds[k]))}
        for layer in layers:
            kind, scale, line = self._kinds[layer], scales[layer], lines[layer]
            gain = line.slope * line.drive
            leaks = scaling.is_leaky_chip_type(kind)
            scales[layer] = scaling.trimmed(
                scale, gain, leaks * _LEAK_OFFSET / (gain * scale)
            )
        # Each layer makes up for what is left from the one before, and the last cannot.
        for layer in layers + layers[-1:] if len(layers) <= _MOST_LAYERS else ():
            index, wanted = self._wanted[layer]
            got = self._output(
                trial(self._graph, options, scales=scales), index, self._steps
            )
            active = wanted > 0
            if np.ptp(wanted[active]) if active.any() else False:
                slope = np.clip(np.polyfit(wanted[active], got[active], 1)[0], 0.5, 2)
                excess = np.mean(got[active] - slope * wanted[active])
                old = scales[layer]
                assert isinstance(old, scaling.Trimmed)
                offset = slope * old.offset - excess / lines[layer].slope
                scales[layer] = scaling.trimmed(old, old.gain / slope, offset)
        return replace(options, scales=scales)
