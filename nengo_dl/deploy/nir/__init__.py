"""The Neuromorphic Intermediate Representation: ``export`` and ``from_nir``."""

from pathlib import Path
from typing import Any

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl import config, plan
from nengo_dl.deploy import trial
from nengo_dl.deploy.nir import limits
from nengo_dl.deploy.nir.read import from_nir
from nengo_dl.deploy.nir.write import GraphWriter, needed_units
from nengo_dl.deploy.target import Check, require
from nengo_dl.deploy.wiring import Wiring, listed_inputs, read_wiring
from nengo_dl.runtime.simulation import Simulation

__all__ = ["export", "from_nir"]

# Rounding can move a spike by a step, and a recurrent network then drifts apart.
_TOLERANCE = 0.02


def export(
    simulation: Simulation,
    path: Path,
    *,
    approximate: bool = False,
    inputs: Any = (),
    x: Any = None,
) -> Check:
    """
    Write a NIR graph, and run what was written on ``x``, or on seeded values.

    ``approximate`` leaves out what NIR lacks, where there is something near to it.
    ``inputs`` lists constant nodes that are to be inputs, and not biases.
    """
    nir = require("nir", "nir")
    fed = listed_inputs(simulation, inputs)
    fed += [port.owner for port in trial.sample_data(simulation, x, ())]
    wiring, dt = read_wiring(simulation, fed), simulation.circuit.dt
    left_out = _check_expressible(wiring, dt, approximate)
    writer = GraphWriter(nir, wiring, dt, simulation.settings.dtype, approximate)
    nir.write(path, writer.graph)

    data = trial.sample_data(simulation, x, list(wiring.inputs))
    error = _measure(simulation, writer, path, data)
    note = f"the file was read back and run on {'seeded values' if x is None else 'x'}"
    if approximate:
        return Check(error, "; ".join([note, *left_out]))
    if not error <= _TOLERANCE:
        raise SimulationError(
            f"The NIR graph differs from the simulator by {error:.1%}, so nothing was "
            "written. A chaotic network can do that: check on fewer steps with x=..., "
            "or accept the difference with approximate=True."
        )
    return Check(error, note)


def _check_expressible(wiring: Wiring, dt: float, approximate: bool) -> list[str]:
    """Refuse what NIR lacks, or describe what an approximation leaves out."""
    attr = "Simulator.export"
    if not wiring.probes or not any(node.size_out for node in wiring.inputs.values()):
        message = "a NIR graph needs an input node and a probe. Add what is missing."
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


def _measure(
    simulation: Simulation, writer: GraphWriter, path: Path, data: trial.Data
) -> float:
    """How far the file's outputs are from the simulator's."""
    wiring, dtype = writer.wiring, simulation.settings.dtype
    network = from_nir(path)
    model = plan.build_model(network, network.dt, dtype)
    circuit = plan.describe(model, config.read_settings(network, dtype))
    reloaded = Simulation(model, circuit, simulation.seed)
    ports = {port.owner: port for port in circuit.inputs}
    reordered = {
        ports[network.inputs[writer.keys[node]]]: array[..., writer.order(node).ravel()]
        for port, array in data.items()
        if (node := wiring.inputs[port.name]) in writer.keys
    }
    actual, expected = trial.probed(reloaded, reordered), trial.probed(simulation, data)
    pairs: list[tuple[np.ndarray, np.ndarray]] = [
        (
            actual[reloaded.name_of(network.outputs[writer.keys[probe]])],
            expected[name][..., writer.order(probe).ravel()],
        )
        for name, probe in wiring.probes.items()
    ]
    return trial.difference(*zip(*pairs, strict=True))
