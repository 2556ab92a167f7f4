"""Models for sweeps, in a module that workers can import."""

import os
from pathlib import Path

import nengo
import numpy as np

import nengo_dl


def channel(seed=0, gain=1.0, n_neurons=20, fault=None, log=None):
    if log is not None:
        with Path(log).open("a") as stream:
            stream.write(f"{seed}\n")
    if fault == "die":
        os._exit(1)
    if fault == "raise":
        nengo.Ensemble(-1, 1, add_to_container=False)
    with nengo.Network(seed=seed) as net:
        net.ens = nengo.Ensemble(n_neurons, 1, noise=nengo.processes.WhiteNoise())
        nengo.Connection(nengo.Node(np.cos), net.ens, transform=gain)
        net.probe = nengo.Probe(net.ens, synapse=0.01, label="decoded")
        nengo.Probe(net.ens.neurons)
    return net


def alone(case, time=0.02, make=channel, **options):
    """What a simulator of its own records."""
    net = make(**case)
    with nengo_dl.Simulator(net, **options) as sim:
        sim.run(time)
    return sim.data[net.probe]


def decoded(sim, net):
    return sim.data[net.probe]
