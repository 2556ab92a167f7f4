"""Six options gather evidence, and a spiking basal ganglia picks the strongest."""

import nengo
import numpy as np

OPTIONS = 6


def evidence(t: float) -> np.ndarray:
    """Favours another option every quarter of a second."""
    return 0.2 + 0.7 * np.eye(OPTIONS)[int(t / 0.25) % OPTIONS]


with nengo.Network(seed=0) as model:
    belief = nengo.networks.EnsembleArray(200, OPTIONS)
    nengo.Connection(nengo.Node(evidence), belief.input, transform=0.7, synapse=0.05)
    nengo.Connection(belief.output, belief.input, transform=0.3, synapse=0.05)

    selector = nengo.networks.BasalGanglia(OPTIONS)
    thalamus = nengo.networks.Thalamus(OPTIONS)
    nengo.Connection(belief.output, selector.input)
    nengo.Connection(selector.output, thalamus.input)

    nengo.Probe(belief.output, synapse=0.02, label="belief")
    nengo.Probe(thalamus.output, synapse=0.02, label="choice")
