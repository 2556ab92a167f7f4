"""
The programs that read NIR, and the form of graph that each runs rightly.

This is what Norse 1.1.0, snnTorch 1.0.0 and sinabs 3.1.3 do on nirtorch. None runs
more than one line of layers, and none has ``Delay``, ``Scale`` or ``Conv1d``.
"""

import copy
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from nengo.exceptions import ValidationError

from nengo_dl._support.messages import brief, did_you_mean
from nengo_dl.deploy.nir.limits import Gap, delay_of, needed_units
from nengo_dl.deploy.wiring import Link, LinkEnd, Wiring, is_constant, owner

if TYPE_CHECKING:
    from nir import NIRNode


@dataclass(frozen=True)
class Reader:
    """
    Parameters
    ----------
    title
        Its name in messages. The reader without one follows NIR in everything.
    step
        The ``dt`` that it takes every graph to have.
    ignores_r
        Whether a leaky neuron's input is added to the voltage as it is.
    exponential
        Whether a voltage decays by ``exp(-dt / tau)``, and fires on reaching the
        threshold. It then takes the constants of an image's neurons by channel.
    has_if, has_cuba, has_linear, has_loops
        Whether it has ``IF``, ``CubaLIF``, ``Linear``, and edges to earlier layers.
    advice
        What its user has to do.
    """

    title: str = ""
    step: float | None = None
    ignores_r: bool = False
    exponential: bool = False
    has_if: bool = True
    has_cuba: bool = True
    has_linear: bool = True
    has_loops: bool = True
    advice: str = ""


READERS = {
    "norse": Reader("Norse", advice="give norse.torch.from_nir the simulator's dt"),
    "snntorch": Reader("snnTorch", 1e-4, ignores_r=True, has_if=False, has_loops=False),
    "sinabs": Reader(
        "sinabs",
        1.0,
        ignores_r=True,
        exponential=True,
        has_cuba=False,
        has_linear=False,
        has_loops=False,
        advice="in sinabs, set each layer's spike_fn to SingleSpike, reset_fn to "
        "MembraneReset() and min_v_mem to None",
    ),
}


def reader_named(target: object) -> Reader:
    """The reader for the ``target`` option."""
    if target is None:
        return Reader()
    if not isinstance(target, str) or target.lower() not in READERS:
        raise ValidationError(
            f"expected one of {list(READERS)}, or None for plain NIR, got "
            f"{brief(target)}.{did_you_mean(str(target), READERS)}",
            attr="Simulator.export.target",
        )
    return READERS[target.lower()]


def in_line(
    wiring: Wiring, reader: Reader, dt: float
) -> tuple[Wiring, list[LinkEnd], list[Gap]]:
    """The wiring with no filter on constants, its units in order, and what is amiss."""
    gaps, links, needed = list[Gap](), list[Link](), set(needed_units(wiring))
    for link in (k for k in wiring.links if owner(k.target) in needed):
        constant = is_constant(link.source) and link.source in wiring.nodes
        if constant and link.synapse is not None and link.linear:
            gaps.append(Gap(link.origin, f"the synapse {link.synapse}"))
            link = dataclasses.replace(link, synapse=None)
        links.append(link)
    wiring = dataclasses.replace(wiring, links=links)
    wiring = wiring.with_biases(wiring.constants_into_neurons())
    needed -= set(filter(is_constant, wiring.nodes))
    line = [node for node in wiring.inputs.values() if node in needed]
    ends = ("input", line), ("output", list(wiring.probes.values()))
    if extra := [
        Gap(unit, f"a second {side}. Choose one with {side}s=", fatal=True)
        for side, units in ends
        for unit in units[1:]
    ]:
        return wiring, line, extra
    for unit in line:  # Which grows meanwhile.
        onward = [k for k in wiring.out_of(unit) if owner(k.target) not in line]
        for link in wiring.out_of(unit):
            if link not in onward and not reader.has_loops:
                gaps.append(Gap(link.origin, "a loop", fatal=True))
            elif link.synapse is not None:
                # The reader itself makes a loop one step long.
                if link in onward or np.any(delay_of(link.synapse, dt) != 1):
                    gaps.append(Gap(link.origin, f"the synapse {link.synapse}"))
        if len(onward) > 1:
            what = f"a branch, beside {wiring.name(onward[0].origin)}"
            return wiring, line, [Gap(k.origin, what, fatal=True) for k in onward[1:]]
        line += [owner(link.target) for link in onward]
    for probe in (p for p in wiring.probes.values() if p.synapse is not None):
        gaps.append(Gap(probe, f"the synapse {probe.synapse}"))
    apart = (unit for unit in needed_units(wiring) if unit in needed - set(line))
    gaps += [Gap(unit, "a part that no input leads to", fatal=True) for unit in apart]
    return wiring, line, gaps


def drop_newer_fields(path: Path) -> None:
    """Make a file open in nir 1.0.4. The reset that it takes for granted is ours."""
    import h5py

    with h5py.File(path, "r+") as file:
        for node in file["node/nodes"].values():
            node.pop("v_reset", None)


def as_written(tau: np.ndarray) -> np.ndarray:
    """For ``exponential`` readers, the time constant that decays as an Euler one."""
    return -1 / np.log1p(-np.minimum(1 / tau, 1 - 1e-12))


def as_run(node: "NIRNode", reader: Reader) -> "NIRNode":
    """The node whose Euler steps are what the reader makes of ``node``."""
    if not (reader.exponential and hasattr(node, "v_threshold")):
        return node
    node = copy.copy(node)
    node.v_threshold = np.nextafter(node.v_threshold, 0 * node.v_threshold)
    if hasattr(node, "tau"):
        node.tau = node.r = -1 / np.expm1(-1 / np.asarray(node.tau, float))
    return node
