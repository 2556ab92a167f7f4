"""Loihi, through nengo-loihi: ``check_loihi`` and ``export``."""

import os
import pickle
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import nengo
import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl._support.checks import not_negative
from nengo_dl._support.extras import require
from nengo_dl._support.messages import warn
from nengo_dl.deploy import trial
from nengo_dl.deploy.loihi import check, cores
from nengo_dl.deploy.loihi.network import build_network
from nengo_dl.deploy.loihi.placement import Placement, place
from nengo_dl.deploy.target import Check, Ports, Sample
from nengo_dl.deploy.wiring import read_wiring
from nengo_dl.plan.circuit import Input, Output
from nengo_dl.runtime.ports import choose_inputs, choose_outputs
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.tables import Table

__all__ = ["check_loihi", "export"]

EMULATOR_PACKAGES = ("nengo-loihi==1.1.0", "nengo==4.1.0", "numpy<2")


@dataclass(frozen=True, eq=False)
class _Survey:
    """A network as it would go to the chip. The ``blank`` nodes lose their outputs."""

    inputs: list[Input]
    outputs: list[Output]
    blank: list[nengo.Node]
    placement: Placement
    layers: list[cores.CoreSplit]
    findings: list[check.Finding]


def _survey(
    simulation: Simulation, inputs: Ports, outputs: Ports, method: str
) -> _Survey:
    circuit = simulation.circuit
    fed = choose_inputs(circuit, inputs, f"Simulator.{method}.inputs")
    probes = list(circuit.outputs)
    if outputs is not None:
        probes = choose_outputs(circuit, outputs, f"Simulator.{method}.outputs")
    wiring = read_wiring(simulation, fed, probes)
    blank = [] if inputs is None else list(wiring.inputs.values())
    placement = place(wiring, simulation.network.config)
    layers = cores.lay_out(placement)
    found = check.findings(placement, layers, circuit.settings, circuit.dt, blank)
    return _Survey(fed, probes, blank, placement, layers, found)


def check_loihi(
    simulation: Simulation, *, inputs: Ports = None, outputs: Ports = None
) -> Table:
    """
    What the chip cannot take, and what it would run differently, with remedies.

    The table has no rows if all is well. Its notes say how each layer is split among
    cores. The options are as in the export. This does not need nengo-loihi.
    """
    survey = _survey(simulation, inputs, outputs, "check_loihi")
    placement, layers, found = survey.placement, survey.layers, survey.findings
    name = placement.wiring.name
    rows = [(f.level, name(f.obj), f.problem, f.remedy) for f in found]
    notes = [
        f"{name(layer.obj)}: {layer.cores} core(s), in blocks of {layer.block} from "
        f"{layer.shape}; the fullest is at {cores.excess(layer.load):.0%} of a limit."
        for layer in layers
    ]
    total = sum(layer.cores for layer in layers)
    notes.append(
        f"In all: {total} core(s), on {-(-total // cores.CORES_PER_CHIP)} chip(s)."
    )
    errors = sum(f.level == "error" for f in found)
    title = f"Loihi check: {errors} error(s), {len(found) - errors} warning(s)"
    return Table(title, ("level", "object", "problem", "remedy"), rows, notes)


def export(
    simulation: Simulation,
    path: Path,
    *,
    inputs: Ports = None,
    outputs: Ports = None,
    emulator: str | os.PathLike[str] | None = None,
    sample: Sample = None,
    tolerance: float = 0.25,
) -> Check:
    """
    Write a pickled network that loads with Nengo and nengo-loihi alone.

    Nodes listed in ``inputs`` are written with an output of zero. ``emulator`` is a
    Python with nengo-loihi, such as this one. There the file is run on ``sample``, or
    on seeded values, and refused if its error is above ``tolerance``.
    """
    nengo_loihi = require("nengo_loihi", "loihi")
    tolerance = not_negative(tolerance, "Simulator.export.tolerance", finite=False)
    if emulator is None and sample is not None:
        message = "is for the run in the emulator. Pass emulator=... too."
        raise ValidationError(message, attr="Simulator.export.sample")
    survey = _survey(simulation, inputs, outputs, "export")
    data, shape = trial.sample_data(simulation, sample, survey.inputs)
    _report(survey.placement, survey.findings)
    network = build_network(survey.placement, survey.layers, survey.blank, nengo_loihi)
    network.dt = simulation.circuit.dt
    # Protocol 5 names modules that NumPy 1 lacks.
    path.write_bytes(pickle.dumps(network, protocol=4))
    if not (survey.inputs and survey.outputs):
        return Check(None, "a comparison needs an input node and a probe.")
    if emulator is None:
        packages = " ".join(f'"{package}"' for package in EMULATOR_PACKAGES)
        return Check(
            None,
            "to run it in Loihi's emulator, pass emulator=sys.executable, or the "
            f"Python of an environment made with pip install {packages}.",
        )
    # The emulator cannot be reset, so both sides see the examples one after another.
    data = {port: array.reshape(1, -1, port.size) for port, array in data.items()}
    actual = emulate(emulator, path, {port.name: x[0] for port, x in data.items()})
    expected = trial.probed(simulation, data, survey.outputs, (1, shape[0] * shape[1]))
    start = min(round(survey.placement.settling / network.dt), len(actual[0]) // 2)
    error = trial.difference(
        [values[None, start:] for values in actual], [x[:, start:] for x in expected]
    )
    if not error <= tolerance:
        raise SimulationError(
            f"Loihi's emulator differs from the simulator by {error:.0%}, so nothing "
            "was written. Follow the remedies of sim.check_loihi(), check on real data "
            f"with sample=..., or accept more than tolerance={tolerance}."
        )
    return Check(error, "the file was run in nengo-loihi's emulator")


def _report(placement: Placement, found: list[check.Finding]) -> None:
    """Raise for the errors, or else warn of the warnings."""
    shown = [f for f in found if f.level == found[0].level]
    lines = [
        f"\n  {placement.wiring.name(f.obj)}: {f.problem}; {f.remedy}." for f in shown
    ]
    if shown and shown[0].level == "error":
        message = "Loihi cannot take this network:" + "".join(lines)
        raise ValidationError(message, attr="Simulator.export")
    if shown:
        warn("Loihi will give other results:" + "".join(lines))


def emulate(
    python: str | os.PathLike[str], path: Path, inputs: dict[str, np.ndarray]
) -> list[np.ndarray]:
    """The outputs of an exported network in the emulator, for (steps, size) inputs."""
    script = Path(__file__).with_name("emulator_script.py")
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        np.savez(given, *inputs.values())
        interpreter = os.path.expanduser(python)
        command: list[str | Path] = [
            interpreter,
            "-I",
            script,
            path,
            given,
            taken,
            *inputs,
        ]
        try:
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        except OSError as error:
            message = (
                f"expected a Python interpreter, got {python!r}: {error.strerror}."
            )
            raise ValidationError(message, attr="Simulator.export.emulator") from error
        if done.returncode or not taken.exists():
            raise SimulationError(
                f"Loihi's emulator failed in {python}, which needs Nengo and "
                f"nengo-loihi:\n{done.stderr[-1500:]}"
            )
        with np.load(taken) as archive:
            return list(archive.values())
