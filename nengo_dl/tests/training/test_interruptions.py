"""A minibatch counts whole or not at all, and a bad gradient never does."""

import gc
import signal
import weakref

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl.tests.training.networks import (
    WEIGHTS,
    data,
    descend,
    linear,
    recurrent,
    simulator,
)

X, Y = data(12)


@pytest.mark.parametrize("engine", ["graph", None])
def test_time_and_state_agree_after_a_node_raises_in_a_stateful_predict(engine):
    faults = []

    def sensor(t, x):
        if t > 0.0155 and faults:
            raise faults.pop()
        return x

    with nengo.Network(seed=0) as net:
        node = nengo.Node(sensor, size_in=1)
        nengo.Connection(nengo.Node(lambda t: 1 + t), node, synapse=0.02)
        probe = nengo.Probe(node, synapse=0.02)
    with nengo.Simulator(net, progress_bar=False) as reference:
        reference.run_steps(20)

    with simulator(net, 1, engine=engine) as sim:
        sim.predict(n_steps=10, stateful=True, verbose=0)
        faults.append(ZeroDivisionError("the sensor failed"))
        with pytest.raises(ZeroDivisionError):
            sim.predict(n_steps=10, stateful=True, verbose=0)
        assert sim.n_steps == 10
        got = sim.predict(n_steps=10, stateful=True, verbose=0)[probe][0]
    assert_allclose(got, reference.data[probe][10:], atol=1e-6)


def test_ctrl_c_in_the_middle_of_an_update_waits_for_its_end():
    class Interrupted(keras.optimizers.SGD):
        def apply(self, *args):
            signal.raise_signal(signal.SIGINT)
            super().apply(*args)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with simulator(net := linear()) as sim:
            sim.compile(Interrupted(0.1), loss={"out": "mse"}, run_eagerly=True)
            with pytest.raises(KeyboardInterrupt):
                sim.fit(X, {"out": Y}, stateful=True, verbose=0)
            assert sim.n_steps == 2
            expected = descend(X[:4], Y[:4], 0.1)
            assert_allclose(sim.data[net.conn].weights, expected, atol=1e-6)
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_fit_resumed_in_the_middle_of_an_epoch_equals_an_unbroken_one(tmp_path):
    def train(folder, fail_at=None):
        def count(batch, logs):
            if int(sim.keras_model.optimizer.iterations.numpy()) == fail_at:
                raise KeyboardInterrupt

        callbacks = [
            keras.callbacks.BackupAndRestore(folder, save_freq=1),
            keras.callbacks.LambdaCallback(on_train_batch_begin=count),
        ]
        with simulator(net := linear()) as sim:
            sim.compile(keras.optimizers.SGD(0.2, momentum=0.5), loss={"out": "mse"})
            sim.fit(X, {"out": Y}, epochs=3, callbacks=callbacks, verbose=0)
            return sim.data[net.conn].weights

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "parts", fail_at=4)
    assert_allclose(train(tmp_path / "parts"), train(tmp_path / "whole"), atol=1e-7)


def test_a_closed_simulator_frees_its_graph():
    with simulator(recurrent()) as sim:
        sim.compile("adam", loss="mse")
        sim.fit(X, Y, verbose=0)
        held = [weakref.ref(sim.tensor_graph), weakref.ref(sim.tensor_graph.core)]
    for _ in range(3):
        gc.collect()
    assert [reference() for reference in held] == [None, None]


def test_nan_in_sample_weight_does_not_spoil_the_parameters():
    with simulator(net := linear()) as sim:
        sim.compile("sgd", loss={"out": "mse"})
        with pytest.raises(ValidationError, match="sample_weight.*finite"):
            sim.fit(X[:4], {"out": Y[:4]}, sample_weight=[1, np.nan, 1, 1])
        with pytest.raises(ValidationError, match="mask"):
            sim.evaluate(X, {"out": np.ma.masked_less(Y, 0)})
        assert_array_equal(sim.data[net.conn].weights, WEIGHTS)


@pytest.mark.parametrize(
    "layer, loss, cause",
    [
        (keras.ops.log, "mse", "in the simulation: probe 'out'"),
        (
            keras.ops.abs,
            lambda a, b: keras.ops.sqrt(-b),
            "in the loss .* is not finite",
        ),
        (keras.ops.abs, lambda a, b: keras.ops.sqrt(b - b), "whose slope is not"),
        (lambda x: keras.ops.sqrt(x - x), "mse", "on the way back through the network"),
    ],
)
def test_fit_says_where_a_gradient_that_is_not_finite_arose(layer, loss, cause):
    with nengo.Network() as net:
        node = nengo_dl.TensorNode(layer, shape_in=(2,), pass_time=False)
        conn = nengo.Connection(
            nengo.Node([0] * 3), node, transform=WEIGHTS, synapse=None, label="first"
        )
        nengo.Probe(node, label="out")
    with simulator(net) as sim:
        sim.compile(optimizer := keras.optimizers.Adam(), loss=loss)
        with pytest.raises(SimulationError, match=f"minibatch 1 .*first>.*{cause}"):
            sim.fit(X, Y, stateful=True, verbose=0)
        assert_array_equal(sim.data[conn].weights, WEIGHTS)
        assert sim.n_steps == 0 == optimizer.iterations.numpy()
