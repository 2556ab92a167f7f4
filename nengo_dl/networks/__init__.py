"""
Layers of spiking neurons that train as they come.

They are ordinary Nengo networks with an ``input`` and an ``output``, between which
spikes are 0 or 1. Join them with ``nengo.Connection(a.output, b.input, synapse=None)``.
"""

from nengo_dl.networks.layers import Readout, SpikingConv, SpikingLayer

__all__ = ["Readout", "SpikingConv", "SpikingLayer"]
