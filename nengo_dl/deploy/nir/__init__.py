"""The Neuromorphic Intermediate Representation: ``export`` and ``from_nir``."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl import builder, config, plan
from nengo_dl._support.checks import not_negative
from nengo_dl._support.extras import require
from nengo_dl.deploy import trial
from nengo_dl.deploy.nir import limits
from nengo_dl.deploy.nir.read import from_nir
from nengo_dl.deploy.nir.write import GraphWriter, needed_units
from nengo_dl.deploy.target import Check, Ports, Sample
from nengo_dl.deploy.wiring import Wiring, read_wiring
from nengo_dl.runtime.ports import choose_inputs, choose_outputs
from nengo_dl.runtime.simulation import Simulation

__all__ = ["export", "from_nir"]


def export(
    simulation: Simulation,
    path: Path,
    *,
    approximate: bool = False,
    inputs: Ports = None,
    outputs: Ports = None,
    sample: Sample = None,
    tolerance: float | None = None,
) -> Check:
    """
    Write a NIR graph, and run what was written on ``sample``, or on seeded values.

    ``approximate`` leaves out what NIR lacks, where there is something near to it. Then
    there is no ``tolerance`` by default. Otherwise it is 0.02, since rounding can move
    a spike by a step, and a recurrent network then drifts.
    """
    nir, circuit = require("nir", "nir"), simulation.circuit
    if tolerance is None:
        tolerance = math.inf if approximate else 0.02
    tolerance = not_negative(tolerance, "Simulator.export.tolerance", finite=False)
    inputs = choose_inputs(circuit, inputs, "Simulator.export.inputs")
    outputs = choose_outputs(circuit, outputs, "Simulator.export.outputs")
    data, shape = trial.sample_data(simulation, sample, inputs)
    wiring = read_wiring(simulation, inputs, outputs)
    left_out = _check_expressible(wiring, circuit.dt, approximate)
    writer = GraphWriter(nir, wiring, circuit.dt, circuit.settings.dtype, approximate)
    nir.write(path, writer.graph)

    actual = _run_file(simulation, writer, path, data, shape)
    expected = [
        values[..., writer.order(wiring.probes[port.name]).ravel()]
        for port, values in zip(
            outputs, trial.probed(simulation, data, outputs, shape), strict=True
        )
    ]
    error = trial.difference(actual, expected)
    if not error <= tolerance:
        raise SimulationError(
            f"The NIR graph differs from the simulator by {error:.1%}, so nothing was "
            "written. If the network is chaotic, check on fewer steps with sample=..., "
            f"or accept more than tolerance={tolerance}."
        )
    return Check(error, "; ".join(["the file was read back and run", *left_out]))


def _check_expressible(wiring: Wiring, dt: float, approximate: bool) -> list[str]:
    """Refuse what NIR lacks, or describe what an approximation leaves out."""
    attr = "Simulator.export"
    if not wiring.inputs:
        message = (
            "a NIR graph needs an input. Add a node with size_in=0, and connect it."
        )
        raise ValidationError(message, attr=attr)
    gaps = list(limits.gaps(wiring, needed_units(wiring), dt))
    if refused := [gap for gap in gaps if gap.fatal or not approximate]:
        lines = [f"\n  {wiring.name(gap.obj)}: {gap.what}" for gap in refused]
        remedy = "Use nengo_dl.NirLIF or NirIF neurons, and Lowpass synapses or none"
        if any(gap.fatal for gap in gaps):
            remedy += ", with no Python, Keras layer or rule between input and probe."
        else:
            remedy += ", or pass approximate=True and read the error that it measures."
        raise ValidationError(
            f"NIR cannot express{''.join(lines)}\n{remedy}", attr=attr
        )
    return [f"left out of {wiring.name(gap.obj)}: {gap.what}" for gap in gaps]


def _run_file(
    simulation: Simulation,
    writer: GraphWriter,
    path: Path,
    data: trial.Data,
    shape: trial.Extent,
) -> list[np.ndarray]:
    """The outputs of the graph in ``path``, in the order of the wiring's probes."""
    wiring, dtype = writer.wiring, simulation.settings.dtype
    network = from_nir(path)
    model = builder.build_model(network, network.dt, dtype)
    circuit = plan.describe(model, config.read_settings(network, dtype))
    ports: dict[Any, Any] = {port.owner: port for port in circuit.inputs}
    ports |= {port.owner: port for port in circuit.outputs}
    reordered = {
        ports[network.inputs[writer.keys[node]]]: array[..., writer.order(node).ravel()]
        for port, array in data.items()
        if (node := wiring.inputs[port.name]) in writer.keys
    }
    probes = [ports[network.outputs[writer.keys[p]]] for p in wiring.probes.values()]
    return trial.probed(
        Simulation(model, circuit, simulation.seed), reordered, probes, shape
    )
