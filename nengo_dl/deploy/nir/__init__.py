"""The Neuromorphic Intermediate Representation: ``export`` and ``from_nir``."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl import builder, config, plan
from nengo_dl._support.checks import not_negative
from nengo_dl._support.extras import require
from nengo_dl.deploy import trial
from nengo_dl.deploy.nir import limits, readers
from nengo_dl.deploy.nir.read import from_nir
from nengo_dl.deploy.target import Check, Ports, Sample
from nengo_dl.deploy.wiring import Wiring, read_wiring
from nengo_dl.runtime.ports import choose_inputs, choose_outputs
from nengo_dl.runtime.simulation import Simulation

if TYPE_CHECKING:
    from nengo_dl.deploy.nir.write import GraphWriter

__all__ = ["export", "from_nir"]


def export(
    simulation: Simulation,
    path: Path,
    *,
    target: str | None = None,
    approximate: bool = False,
    inputs: Ports = None,
    outputs: Ports = None,
    sample: Sample = None,
    tolerance: float | None = None,
) -> Check:
    """
    Write a NIR graph, and run what was written on ``sample``, or on seeded values.

    ``target`` names the program that is to read it. ``approximate`` leaves out what
    NIR or that program lacks, where there is something near to it. Then there is no
    ``tolerance`` by default. Otherwise it is 0.02, since rounding can move a spike by a
    step, and a recurrent network then drifts.
    """
    nir, circuit = require("nir", "nir"), simulation.circuit
    from nengo_dl.deploy.nir.write import GraphWriter

    reader, dt = readers.reader_named(target), circuit.dt
    if tolerance is None:
        tolerance = math.inf if approximate else 0.02
    tolerance = not_negative(tolerance, "Simulator.export.tolerance", finite=False)
    fed = choose_inputs(circuit, inputs, "Simulator.export.inputs")
    probes = choose_outputs(circuit, outputs, "Simulator.export.outputs")
    data, shape = trial.sample_data(simulation, sample, fed)
    wiring = read_wiring(simulation, fed, probes)
    units, gaps = limits.needed_units(wiring), list(limits.gaps(wiring, dt))
    if reader.title and not any(gap.fatal for gap in gaps):
        wiring, units, more = readers.in_line(wiring, reader, dt)
        gaps = list(dict.fromkeys(gaps + more))
    notes = _check_expressible(wiring, gaps, reader, approximate)
    writer = GraphWriter(wiring, units, reader, dt, circuit.settings.dtype, approximate)
    nir.write(path, writer.graph)
    if reader.title:
        readers.drop_newer_fields(path)

    actual = _run_file(simulation, writer, path, data, shape)
    expected = [
        values[..., writer.order(wiring.probes[port.name]).ravel()]
        for port, values in zip(
            probes, trial.probed(simulation, data, probes, shape), strict=True
        )
    ]
    error = trial.difference(actual, expected)
    if not error <= tolerance:
        raise SimulationError(
            f"The NIR graph differs from the simulator by {error:.1%}, so nothing was "
            "written. If the network is chaotic, check on fewer steps with sample=..., "
            f"or accept more than tolerance={tolerance}."
        )
    notes = ["the file was read back and run", *notes, reader.advice]
    return Check(error, "; ".join(filter(None, notes)))


def _check_expressible(
    wiring: Wiring, gaps: list[limits.Gap], reader: readers.Reader, approximate: bool
) -> list[str]:
    """Refuse what is lacking, or describe what an approximation leaves out."""
    attr = "Simulator.export"
    if not wiring.inputs:
        message = (
            "a NIR graph needs an input. Add a node with size_in=0, and connect it."
        )
        raise ValidationError(message, attr=attr)
    if refused := [gap for gap in gaps if gap.fatal or not approximate]:
        lines = [f"\n  {wiring.name(gap.obj)}: {gap.what}" for gap in refused]
        name, synapses = "NIR", "Lowpass or Delay synapses or none"
        if reader.title:
            name += f" for {reader.title}"
            loops = " (a loop takes synapse=0)" * reader.has_loops
            synapses = f"one line of layers with synapse=None{loops}"
        remedy = f"Use nengo_dl.NirLIF or NirIF neurons, and {synapses}"
        if any(gap.fatal for gap in gaps):
            remedy += ", with no Python, Keras layer or rule between input and probe."
        else:
            remedy += ", or pass approximate=True and read the error that it measures."
        raise ValidationError(
            f"{name} cannot express{''.join(lines)}\n{remedy}", attr=attr
        )
    return [f"left out of {wiring.name(gap.obj)}: {gap.what}" for gap in gaps]


def _run_file(
    simulation: Simulation,
    writer: "GraphWriter",
    path: Path,
    data: trial.InputArrays,
    shape: trial.RunShape,
) -> list[np.ndarray]:
    """The outputs of the graph in ``path``, in the order of the wiring's probes."""
    wiring, dtype = writer.wiring, simulation.settings.dtype
    network = from_nir(path)
    model = builder.build_model(network, network.dt, dtype)
    circuit = plan.describe(model, config.read_settings(network, dtype))
    nodes = {port.owner: port for port in circuit.inputs}
    outputs = {port.owner: port for port in circuit.outputs}
    reordered = {
        nodes[network.inputs[writer.keys[node]]]: array[..., writer.order(node).ravel()]
        for port, array in data.items()
        if (node := wiring.inputs[port.name]) in writer.keys
    }
    probes = [outputs[network.outputs[writer.keys[p]]] for p in wiring.probes.values()]
    return trial.probed(
        Simulation(model, circuit, simulation.seed), reordered, probes, shape
    )
