"""
Runs an exported network in nengo-loihi's emulator. It imports nothing of ours.

    python -I emulator_script.py NETWORK.pkl INPUTS.npz OUTPUTS.npz INPUT_NAME...

The archives hold a (steps, size) array for each named input, and for each output.
"""

import pickle
import sys

import nengo
import nengo_loihi
import numpy as np


def main(network_path: str, inputs_path: str, outputs_path: str, *names: str) -> None:
    """Present the inputs, one row a step, and save every step of the outputs."""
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
