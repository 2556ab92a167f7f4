"""Loihi, through nengo-loihi: ``check_loihi`` and ``export``."""

import numbers
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from nengo.exceptions import SimulationError, ValidationError

from nengo_dl.deploy import trial
from nengo_dl.deploy.loihi import check, cores
from nengo_dl.deploy.loihi.network import build_network
from nengo_dl.deploy.loihi.placement import Placement, place
from nengo_dl.deploy.target import Check, require
from nengo_dl.deploy.wiring import listed_inputs, read_wiring
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.tables import Table

__all__ = ["check_loihi", "export"]

EMULATOR_PACKAGES = ("nengo-loihi==1.1.0", "nengo==4.1.0", "numpy<2")


def _examine(
    simulation: Simulation, fed: list[Any]
) -> tuple[Placement, list[cores.Layer], list[check.Finding]]:
    placement = place(read_wiring(simulation, fed), simulation.network.config)
    layers = cores.lay_out(placement)
    dt = simulation.circuit.dt
    return (
        placement,
        layers,
        check.findings(placement, layers, simulation.settings, dt, fed),
    )


def check_loihi(simulation: Simulation, *, inputs: Any = ()) -> Table:
    """
    What the chip cannot take, and what it would run differently, with remedies.

    The table has no rows if all is well. Its notes say how each layer is split among
    cores. ``inputs`` is as in the export. This does not need nengo-loihi.
    """
    placement, layers, found = _examine(simulation, listed_inputs(simulation, inputs))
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
    inputs: Any = (),
    emulator: Any = None,
    x: Any = None,
    tolerance: float = 0.25,
) -> Check:
    """
    Write a pickled network that loads with Nengo and nengo-loihi alone.

    ``inputs`` lists nodes that will be fed: they are written with an output of zero.
    ``emulator`` is a Python with nengo-loihi and NumPy 1. There the file is run on
    ``x``, or on seeded values, and refused if its error is above ``tolerance``.
    """
    nengo_loihi = require("nengo_loihi", "loihi")
    if not isinstance(tolerance, numbers.Real) or not tolerance >= 0:
        message = f"expected a fraction of at least 0, got {tolerance!r}."
        raise ValidationError(message, attr="Simulator.export.tolerance")
    if emulator is None and np.lib.NumpyVersion(np.__version__) < "2.0.0":
        emulator = sys.executable
    if emulator is None and x is not None:
        message = "is for the run in the emulator. Pass emulator=... too."
        raise ValidationError(message, attr="Simulator.export.x")
    fed = listed_inputs(simulation, inputs)
    fed += [port.owner for port in trial.sample_data(simulation, x, ())]
    placement, layers, found = _examine(simulation, fed)
    _report(placement, found)
    network = build_network(placement, layers, fed, nengo_loihi)
    network.dt = simulation.circuit.dt
    # Protocol 5 names modules that NumPy 1 lacks.
    path.write_bytes(pickle.dumps(network, protocol=4))
    if emulator is None:
        packages = " ".join(f'"{package}"' for package in EMULATOR_PACKAGES)
        return Check(
            None,
            "Loihi's emulator needs NumPy 1. In an environment of its own, run pip "
            f"install {packages}, and pass its Python as emulator=...",
        )
    error = _measure(simulation, network, path, emulator, x)
    if not error <= tolerance:
        raise SimulationError(
            f"Loihi's emulator differs from the simulator by {error:.0%}, so nothing "
            "was written. Follow the remedies of sim.check_loihi(), check on real data "
            f"with x=..., or accept more than tolerance={tolerance}."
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
        warnings.warn("Loihi will give other results:" + "".join(lines), stacklevel=5)


def _measure(
    simulation: Simulation, network: Any, path: Path, python: Any, x: Any
) -> float:
    """The emulator cannot be reset, so both sides see the examples one after another."""
    data = trial.sample_data(simulation, x, list(network.inputs))
    if not data:
        message = (
            "needs an input node to drive the comparison. Add one, or leave it out."
        )
        raise ValidationError(message, attr="Simulator.export.emulator")
    data = {port: array.reshape(1, -1, port.size) for port, array in data.items()}
    actual = emulate(
        python, path, {port.name: array[0] for port, array in data.items()}
    )
    expected = trial.probed(simulation, data)
    return trial.difference([a[None] for a in actual], list(expected.values()))


def emulate(python: Any, path: Any, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The outputs of an exported network in the emulator, for (steps, size) inputs."""
    script = Path(__file__).with_name("emulator_script.py")
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "inputs.npz"), Path(folder, "outputs.npz")
        np.savez(given, *inputs.values())
        command = [
            os.path.expanduser(python),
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
                f"Loihi's emulator failed in {python}, which needs "
                f"{', '.join(EMULATOR_PACKAGES)}:\n{done.stderr[-1500:]}"
            )
        with np.load(taken) as archive:
            return list(archive.values())
