"""
Runs NIR files in their readers, in an environment that has PyTorch and not nengo_dl.

The arguments come in threes: a reader, a file, and an array of (examples, steps, ...).
The sums of each file's output over time are printed last, as JSON.
"""

import json
import sys

import nir
import numpy as np
import torch


def in_norse(graph, x):
    import norse.torch

    module = norse.torch.from_nir(graph, ignore_warnings=True, dt=0.001)
    state, total = None, 0
    for step in x.transpose(0, 1):
        y, state = module(step, state)
        total = total + y
    return total


def in_snntorch(graph, x):
    from snntorch.import_nir import import_from_nir

    module = import_from_nir(graph)
    return sum(module(step)[0] for step in x.transpose(0, 1))


def in_sinabs(graph, x):
    import sinabs
    from sinabs.activation import MembraneReset, SingleSpike

    module = sinabs.from_nir(graph, num_timesteps=x.shape[1])
    for layer in module.modules():
        if isinstance(layer, sinabs.layers.LIF):
            layer.spike_fn, layer.reset_fn = SingleSpike, MembraneReset()
            layer.min_v_mem = None
    totals = []
    for part in x.split(100):
        sinabs.reset_states(module)
        y, _ = module(part.flatten(0, 1))
        totals.append(y.unflatten(0, part.shape[:2]).sum(1))
    return torch.cat(totals)


if __name__ == "__main__":
    runs = {"norse": in_norse, "snntorch": in_snntorch, "sinabs": in_sinabs}
    totals, arguments = [], iter(sys.argv[1:])
    with torch.no_grad():
        for reader, path, data in zip(arguments, arguments, arguments, strict=True):
            graph, x = nir.read(path), torch.from_numpy(np.load(data))
            x = x.reshape(*x.shape[:2], *graph.nodes["input"].input_type["input"])
            totals.append(runs[reader](graph, x).flatten(1).tolist())
    print(json.dumps(totals))
