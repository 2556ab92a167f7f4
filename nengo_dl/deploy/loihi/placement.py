"""Which ensembles go on the chip, and the form that each link takes there."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import nengo
import numpy as np
from nengo.connection import LearningRule
from nengo.ensemble import Neurons

from nengo_dl._support.marks import is_internal
from nengo_dl.deploy import chains, convolutions
from nengo_dl.deploy.wiring import (
    Link,
    LinkEnd,
    Wiring,
    has_neurons,
    owner,
    watches_output,
)

if TYPE_CHECKING:
    from nengo_loihi import BlockShape

Form: TypeAlias = chains.LinearPart  # or a plain array
#: The filter that nengo-loihi puts after the neurons that carry a decoded value.
DECODE_TAU = 0.005


@dataclass(frozen=True, eq=False)
class Placement:
    """
    The user's ``on_chip`` and ``block_shape`` options, by nengo-loihi's rules.

    ``forms`` has each linear link's weights as they are exported: a convolution, a
    SciPy matrix where the chip or the host takes a sparse one, or else an array.
    For ``settling`` seconds the chip differs, since its biases start without a filter.
    """

    wiring: Wiring
    chip: tuple[nengo.Ensemble, ...]
    blocks: dict[nengo.Ensemble, "BlockShape"]
    forms: dict[Link, Form]
    settling: float

    def on_chip(self, obj: LinkEnd) -> bool:
        """Whether ``obj`` is an ensemble on the chip, or its neurons."""
        return owner(obj) in self.chip

    def is_direct(self, link: Link) -> bool:
        """Whether it takes spikes straight to neurons on the chip."""
        spikes = isinstance(link.source, Neurons) or self.on_chip(link.source)
        return spikes and isinstance(link.target, Neurons) and self.on_chip(link.target)


def is_summed(probe: nengo.Probe) -> bool:
    """Whether a probe records what links bring it. Spikes are recorded as they are."""
    return watches_output(probe) and not isinstance(probe.obj, Neurons)


def place(wiring: Wiring, config: nengo.Config) -> Placement:
    """Decide on the chip's part of a network whose top-level config is ``config``."""
    links = [
        link
        for link in wiring.links
        if not isinstance(link.target, nengo.Probe) or is_summed(link.target)
    ]
    wiring = dataclasses.replace(wiring, links=links)
    # A converter's biases would otherwise come from the host, as noisy spikes.
    filtered = [
        link
        for link in wiring.constants_into_neurons()
        if is_internal(wiring.originals[link.source])
        and type(link.synapse) is nengo.Lowpass
    ]
    wiring = wiring.with_biases(filtered)
    settling = 5 * max((getattr(k.synapse, "tau", 0) for k in filtered), default=0)

    def option(ensemble: nengo.Ensemble, name: str) -> "BlockShape | bool | None":
        return getattr(config[wiring.originals[ensemble]], name, None)

    # The host takes what a rule learns, and computes its error.
    host = [owner(link.target) for link in wiring.links if link.learns]
    host += [owner(k.source) for k in wiring.links if type(k.target) is LearningRule]
    chip = tuple(
        ensemble
        for ensemble in filter(has_neurons, wiring.ensembles)
        if option(ensemble, "on_chip") is not False and ensemble not in host
    )
    # Values reach the chip's neurons as noisy spikes, so the host turns them to spikes.
    fed = {
        link.target.ensemble
        for node in wiring.inputs.values()
        for link in wiring.out_of(node)
        if isinstance(link.target, Neurons)
    }
    chip = tuple(e for e in chip if e not in fed or option(e, "on_chip")) or chip
    blocks = {e: block for e in chip if (block := option(e, "block_shape"))}
    forms = {link: _form(link, chip) for link in wiring.links if link.linear}
    return Placement(wiring, chip, blocks, forms, settling)


def _form(link: Link, chip: tuple[nengo.Ensemble, ...]) -> Form:
    ends = link.source, link.target
    spiking = all(isinstance(end, Neurons) for end in ends) and owner(ends[1]) in chip
    hosted = not any(owner(end) in chip for end in ends)
    if len(link.chain) == 1 and chains.is_convolution(conv := link.chain[0]):
        if hosted:
            return conv
        if spiking and conv.dimensions == 2 and not np.ptp(ends[1].ensemble.gain):
            return convolutions.with_kernel(conv, convolutions.full_kernel(conv))
    matrix = chains.product(link.chain)
    decoded = isinstance(link.source, nengo.Ensemble) and has_neurons(link.source)
    # nengo-loihi joins the links on both sides of a pass-through node, if dense.
    joined = any(
        isinstance(end, nengo.Node) and end.output is None for end in ends
    ) and not isinstance(link.source, Neurons)
    thin = 0 < 2 * matrix.nnz < np.prod(matrix.shape)
    if thin and (spiking or hosted) and not decoded and not joined:
        return matrix
    return matrix.toarray()
