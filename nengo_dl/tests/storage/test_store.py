"""The engines and Keras' variables see the same values, which move only on demand."""

import gc
import weakref

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.engines.graph.lending import Borrower
from nengo_dl.tests.engines.graph.tools import only_tensorflow

X = np.ones((1, 3, 1), "float32")


@pytest.fixture
def net():
    with nengo.Network() as net:
        out = nengo.Node(size_in=1)
        net.conn = nengo.Connection(nengo.Node([1]), out, transform=[[2]], synapse=None)
        net.probe = nengo.Probe(out)
    return net


def test_steps_after_training_use_its_result_and_leave_keras_alone(net, monkeypatch):
    with nengo_dl.Simulator(net) as sim:
        sim.compile("sgd", loss="mse")
        sim.fit(X, X, verbose=0)
        sim.step()
        with monkeypatch.context() as patch:
            for name in ("read_bank", "read_state", "write_bank", "write_state"):
                patch.delattr(Borrower, name)
            sim.step()
            sim.run_steps(5)
    np.testing.assert_allclose(sim.data[net.probe], np.full((7, 1), 2 - 0.01 * 2))


def test_a_variable_that_is_held_can_be_read_and_assigned_between_steps(net):
    with nengo_dl.Simulator(net) as sim:
        (weight,), count = (
            sim.keras_model.trainable_weights,
            sim.tensor_graph.step_count,
        )
        for value in (3, 4, 5):
            weight.assign([[value]])
            sim.step()
        assert count.numpy() == 3
        sim.signals[sim.model.sig[net.conn]["weights"]] = 6
        assert weight.numpy() == 6
    assert sim.data[net.probe].tolist() == [[3], [4], [5]]


@only_tensorflow
def test_a_users_compiled_function_and_steps_can_take_turns(net):
    import tensorflow as tf

    with nengo_dl.Simulator(net) as sim:
        (weight,) = sim.keras_model.trainable_weights
        grow = tf.function(lambda: weight.assign_add([[1.0]]))
        for _ in range(3):
            grow()
            sim.step()
    assert sim.data[net.probe].tolist() == [[3], [4], [5]]


def test_a_closed_simulator_frees_its_engine_and_its_layer(net):
    with nengo_dl.Simulator(net) as sim:
        sim.step()
        sim.predict(X, verbose=0)
        held = [weakref.ref(sim.tensor_graph), weakref.ref(sim._stepper._engine)]
    while gc.collect():
        pass
    assert [reference() for reference in held] == [None, None]
    assert sim.data[net.conn].weights == 2
