import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.tests.training.networks import WEIGHTS, data, linear, simulator


def test_every_example_is_predicted_from_any_form_of_data():
    net, (x, _) = linear(), data()
    whole = np.round(x * 50 + 50)
    with simulator(net) as sim:
        for given in ({net.x: x}, {"x": x}, [x], x, x.tolist(), keras.ops.array(x)):
            assert_allclose(
                sim.predict(given, verbose=0)[net.out], x @ WEIGHTS.T, atol=1e-6
            )
        got = sim.predict(whole.astype("uint8"), verbose=0)[net.out]
        assert_allclose(got, whole @ WEIGHTS.T, atol=1e-4)
        items = ({net.x: x[i : i + 4]} for i in range(0, 10, 4))
        assert_allclose(sim.predict(items, verbose=0)[net.echo], x, atol=1e-6)
        assert len(sim.predict(x, steps=2, verbose=0)[net.out]) == 8
        assert_allclose(sim.predict_on_batch(x[:2])[net.echo], x[:2], atol=1e-6)

        with pytest.raises(ValidationError, match="at most 4, got 10"):
            sim.predict_on_batch(x)
        with pytest.raises(SimulationError, match="n_steps"):
            sim.predict(iter([(x,)]), n_steps=2)
        with pytest.raises(ValidationError, match="no data"):
            sim.predict(iter([]))
        with pytest.raises(TypeError, match="epochs"):
            sim.predict(x, epochs=2)
        with pytest.warns(UserWarning, match="batch_size is ignored"):
            sim.predict(x, batch_size=5, verbose=0)


def clocked():
    with nengo.Network(seed=3) as net:
        net.x = nengo.Node([0])
        ens = nengo.Ensemble(10, 1, neuron_type=nengo.LIFRate())
        nengo.Connection(net.x, ens)
        nengo.Connection(nengo.Node(lambda t: np.sin(200 * t)), ens)
        net.out = nengo.Probe(ens, synapse=0.005)
    return net


def test_only_a_stateful_call_moves_on():
    net = clocked()
    with nengo.Simulator(net, progress_bar=False) as ref:
        ref.run_steps(15)
    first, second, third = ref.data[net.out].reshape(3, 5, 1)
    x = {net.x: np.zeros((4, 5, 1))}
    with simulator(net, 2) as sim:
        assert_allclose(sim.predict(x, verbose=0)[net.out], [first] * 4, atol=1e-5)
        assert sim.n_steps == 0
        got = sim.predict(x, stateful=True, verbose=0)[net.out]
        assert_allclose(got, [first, first, second, second], atol=1e-5)
        with pytest.raises(ValidationError, match="whole minibatches of 2, got 3"):
            sim.predict({net.x: np.zeros((3, 5, 1))}, stateful=True)
        assert sim.n_steps == 10

        isolate = nengo_dl.callbacks.IsolateState(sim)
        got = sim.predict(x, stateful=True, callbacks=[isolate], verbose=0)[net.out]
        assert_allclose(got, [third] * 4, atol=1e-5)
        assert sim.n_steps == 10
        with pytest.warns(UserWarning, match="one step.*synapse"):
            sim.predict(n_steps=1, verbose=0)


def test_a_process_gives_every_example_its_own_noise():
    with nengo.Network(seed=0) as net:
        x = nengo.Node([0])
        probe = nengo.Probe(nengo.Node(nengo.processes.WhiteNoise(scale=False)))
    with simulator(net, 2) as sim:
        noise = sim.predict({x: np.zeros((5, 3, 1))}, verbose=0)[probe]
    assert len(np.unique(noise)) == noise.size == 15


def test_a_loop_through_python_sees_fresh_values_and_faults_arrive_as_themselves():
    world = {"position": 0.0}

    def act(t, x):
        world["position"] = x[0] + 1
        if x[0] > 5:
            raise KeyError("off the map")

    with nengo.Network() as net:
        sense = nengo.Node(lambda t: world["position"])
        nengo.Connection(sense, nengo.Node(act, size_in=1, size_out=0), synapse=None)
        probe = nengo.Probe(sense)
    with simulator(net, 1) as sim:
        world["position"] = 0.0
        assert sim.predict(n_steps=4, verbose=0)[probe].ravel().tolist() == [0, 1, 2, 3]
        with pytest.raises(KeyError, match="off the map"):
            sim.predict(n_steps=4, verbose=0)


def test_each_minibatch_leaves_the_device_before_the_next_begins():
    seen = []
    watch = keras.callbacks.LambdaCallback(
        on_predict_batch_end=lambda _, logs: seen.extend(map(type, logs["outputs"]))
    )
    with simulator(linear()) as sim:
        sim.predict(data()[0], callbacks=[watch], verbose=0)
    assert seen == [np.ndarray] * 6


def test_the_keras_model_has_named_inputs_and_outputs():
    net, (x, _) = linear(), data(3)
    with simulator(net) as sim:
        model = sim.keras_model
        assert [i.name for i in model.inputs] == ["x", "n_steps"]
        assert model.output_names == ["out", "echo", "steps_run"]
        assert sim.node_inputs[net.x] is model.inputs[0]
        out, _, steps = model([x, np.full((3, 1), 2)])
    assert_allclose(out, x @ WEIGHTS.T, atol=1e-6)
    assert np.array(steps).tolist() == [2, 2, 2]
