"""What a newcomer gets wrong first."""

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, SimulatorClosed, ValidationError

import nengo_dl


def test_each_message_names_the_cause_and_the_simulator_is_unharmed():
    with nengo.Network() as net:
        node, out = nengo.Node([0, 0], label="stim"), nengo.Node(size_in=2)
        nengo.Connection(node, out, transform=2, synapse=None)
        probe = nengo.Probe(out, label="result")
    x = np.ones((4, 3, 2))

    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        with pytest.raises(SimulationError, match="compile"):
            sim.fit(x, x)
        sim.compile(optimizer="sgd", loss="mse")
        with pytest.raises(ValidationError, match=r"stim.*steps.*\(4, 2\)"):
            sim.predict({node: x[:, 0]})
        with pytest.raises(ValidationError, match=r"result.*steps.*\(4, 2\)"):
            sim.fit({node: x}, {probe: x[:, 0]})
        with pytest.raises(
            ValidationError, match="result.*not one .* input nodes.*stim"
        ):
            sim.run_steps(3, data={probe: x})
        with pytest.raises(ValidationError, match="Node.*not one .* probes.*result"):
            sim.fit({node: x}, {out: x})
        sim.run_steps(3, data={node: x})

    for call in sim.step, lambda: sim.predict(x), lambda: sim.fit(x, x):
        with pytest.raises(SimulatorClosed, match="closed"):
            call()
    assert np.array_equal(sim.data[probe], 2 * x)
