import keras
import nengo
import numpy as np
from numpy.testing import assert_allclose

from nengo_dl._support.marks import set_penalty
from nengo_dl.tests.training.networks import WEIGHTS, linear, simulator


def test_a_penalty_reaches_only_its_own_connection_among_those_of_one_shape():
    net = linear()
    with net:
        other = nengo.Connection(net.x, net.conn.post, transform=WEIGHTS, synapse=None)
    set_penalty(other, keras.regularizers.L2(0.5))
    with simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(0.1), loss={net.out: "mse"})
        log = sim.fit(np.zeros((4, 1, 3)), {net.out: np.zeros((4, 1, 2))}, verbose=0)
        assert_allclose(log.history["loss"], 0.5 * np.sum(WEIGHTS**2), rtol=1e-6)
        assert_allclose(sim.data[other].weights, 0.9 * WEIGHTS, rtol=1e-6)
        assert_allclose(sim.data[net.conn].weights, WEIGHTS)
