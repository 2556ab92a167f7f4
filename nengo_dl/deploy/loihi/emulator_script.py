"""
Runs an exported network in nengo-loihi's emulator. It imports nothing of ours.

    python -I emulator_script.py NETWORK.pkl INPUTS.npz OUTPUTS.npz INPUT_NAME...

The archives hold a (steps, size) array for each named input, and for each output.
"""

import pickle
import sys
from types import ModuleType
from typing import Any

import nengo
import numpy as np


def import_emulator() -> ModuleType:
    """nengo-loihi, alone, and able to run on NumPy 2. This replaces ``np.array``."""
    array = np.array

    def copy_if_needed(*args: Any, copy: Any = True, **kwargs: Any) -> Any:
        # That is what the emulator means by copy=False, as NumPy 1 did.
        return array(*args, copy=None if copy is False else copy, **kwargs)

    if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
        np.array = copy_if_needed
    # It would import these if it found them, and an export must load without them.
    sys.modules["nengo_dl"] = sys.modules["tensorflow"] = None  # type: ignore[assignment]
    import nengo_loihi

    return nengo_loihi


def main(network_path: str, inputs_path: str, outputs_path: str, *names: str) -> None:
    """Present the inputs, one row a step, and save every step of the outputs."""
    nengo_loihi = import_emulator()
    with open(network_path, "rb") as file:
        network = pickle.load(file)
    with np.load(inputs_path) as archive:
        inputs = list(archive.values())
    for name, rows in zip(names, inputs, strict=True):
        network.inputs[name].output = nengo.processes.PresentInput(rows, network.dt)
    for probe in network.outputs.values():
        probe.sample_every = None
    with nengo_loihi.Simulator(network, network.dt, target="sim") as sim:
        sim.run_steps(len(inputs[0]))
    np.savez(outputs_path, *(sim.data[probe] for probe in network.outputs.values()))


if __name__ == "__main__":
    main(*sys.argv[1:])
