"""Which ensembles go on the chip, and the form that each link takes there."""

from dataclasses import dataclass
from typing import Any

import nengo
import numpy as np
from nengo.connection import LearningRule
from nengo.ensemble import Neurons

from nengo_dl.deploy import stages
from nengo_dl.deploy.wiring import Link, Wiring, has_neurons, owner

#: The filter that nengo-loihi puts after the neurons that carry a decoded value.
DECODE_TAU = 0.005


@dataclass(frozen=True, eq=False)
class Placement:
    """
    The user's ``on_chip`` and ``block_shape`` options, by nengo-loihi's rules.

    ``forms`` has each linear link's weights as they are exported: a convolution, a
    SciPy matrix where the chip or the host takes a sparse one, or else an array.
    """

    wiring: Wiring
    chip: tuple[nengo.Ensemble, ...]
    blocks: dict[nengo.Ensemble, Any]
    forms: dict[Link, Any]

    def on_chip(self, obj: Any) -> bool:
        """Whether ``obj`` is an ensemble on the chip, or its neurons."""
        return owner(obj) in self.chip

    def is_direct(self, link: Link) -> bool:
        """Whether it takes spikes straight to neurons on the chip."""
        spikes = isinstance(link.source, Neurons) or self.on_chip(link.source)
        return spikes and isinstance(link.target, Neurons) and self.on_chip(link.target)


def place(wiring: Wiring, config: nengo.Config) -> Placement:
    """Decide on the chip's part of a network whose top-level config is ``config``."""

    def option(ensemble: nengo.Ensemble, name: str) -> Any:
        return getattr(config[wiring.originals[ensemble]], name, None)

    # The host takes what a rule learns, and computes its error.
    host = [owner(link.target) for link in wiring.links if link.learns]
    host += [owner(k.source) for k in wiring.links if type(k.target) is LearningRule]
    chip = tuple(
        ensemble
        for ensemble in filter(has_neurons, wiring.ensembles)
        if option(ensemble, "on_chip") is not False and ensemble not in host
    )
    blocks = {e: block for e in chip if (block := option(e, "block_shape"))}
    forms = {link: _form(link, chip) for link in wiring.links if link.linear}
    return Placement(wiring, chip, blocks, forms)


def _form(link: Link, chip: tuple[nengo.Ensemble, ...]) -> Any:
    ends = link.source, link.target
    spiking = all(isinstance(end, Neurons) for end in ends) and owner(ends[1]) in chip
    hosted = not any(owner(end) in chip for end in ends)
    if len(link.stages) == 1 and stages.is_convolution(conv := link.stages[0]):
        if hosted:
            return conv
        if spiking and conv.dimensions == 2 and not np.ptp(ends[1].ensemble.gain):
            return stages.with_kernel(conv, stages.full_kernel(conv))
    matrix = stages.product(link.stages)
    decoded = isinstance(link.source, nengo.Ensemble) and has_neurons(link.source)
    # nengo-loihi joins the links on both sides of a pass-through node, if dense.
    joined = any(
        isinstance(end, nengo.Node) and end.output is None for end in ends
    ) and not isinstance(link.source, Neurons)
    thin = 0 < 2 * matrix.nnz < np.prod(matrix.shape)
    if thin and (spiking or hosted) and not decoded and not joined:
        return matrix
    return matrix.toarray()
