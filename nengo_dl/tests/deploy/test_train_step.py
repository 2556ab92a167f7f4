import json

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl

tf = pytest.importorskip("tensorflow")

RATES = {
    "SGD": 0.5,
    "RMSprop": 0.003,
    "Adam": 0.05,
    "Nadam": 0.05,
    "Adamax": 0.1,
    "Adagrad": 0.5,
    "Adadelta": 3.0,
}
POINTS = np.linspace(-1, 1, 32, dtype="float32").reshape(-1, 1, 1)
POWERS = POINTS ** np.arange(4, dtype="float32")
CUBIC = POWERS @ np.float32([[0.2], [-0.5], [0.3], [0.8]])


def cubic():
    with nengo.Network() as net:
        powers, value = nengo.Node(np.zeros(4), label="powers"), nengo.Node(size_in=1)
        nengo.Connection(powers, value, transform=np.zeros((1, 4)), synapse=None)
        nengo.Probe(value, label="value")
    return net


def saved_model(path):
    model = tf.saved_model.load(str(path))

    def step(**arrays):
        tensors = {name: tf.constant(array) for name, array in arrays.items()}
        loss = model.signatures["train"](**tensors)["loss"]
        return float(loss), model.variables[0].numpy()

    step.model = model
    return step


def stablehlo(path):
    from iree import compiler, runtime

    text = path.read_text()
    specs = json.loads(text.partition("\n")[0].removeprefix("// "))["inputs"]
    binary = compiler.compile_str(
        text, input_type="stablehlo", target_backends=["llvm-cpu"]
    )
    module = runtime.load_vm_flatbuffer(binary, driver="local-sync")
    state = [np.zeros(s["shape"], s["dtype"]) for s in specs if "sim_" in s["name"]]

    def step(**arrays):
        loss, *state[:] = map(np.array, module.main(*arrays.values(), *state))
        return float(loss), state[1]

    return step


def optimizers():
    for load in (saved_model, stablehlo):
        for name in RATES:
            quick = load is saved_model and name == "Nadam"
            yield pytest.param(load, name, marks=() if quick else pytest.mark.heavy)


@pytest.mark.parametrize(("load", "optimizer"), list(optimizers()))
def test_the_exported_step_follows_fit_and_fits_a_cubic(tmp_path, load, optimizer):
    net = cubic()
    with nengo_dl.Simulator(net, minibatch_size=32) as sim:
        sim.compile(getattr(keras.optimizers, optimizer)(RATES[optimizer]), loss="mse")
        sim.fit(POWERS, CUBIC, epochs=2, verbose=0)  # the optimizer now has a state
        assert sim.export(tmp_path / "m", load.__name__, train=(POWERS, CUBIC)).checked
        history = sim.fit(POWERS, CUBIC, epochs=50, shuffle=False, verbose=0).history
        fitted = sim.data[net.connections[0]].weights
    step = load(tmp_path / "m")
    losses, weights = zip(
        *(step(powers=POWERS, value=CUBIC) for _ in range(50)), strict=True
    )
    assert_allclose(losses, history["loss"], atol=1e-4, rtol=0)
    assert_allclose(np.array(weights[-1]), fitted, atol=1e-4, rtol=0)
    best = min(step(powers=POWERS, value=CUBIC)[0] for _ in range(1000))
    assert best < 1e-3 * np.mean(CUBIC**2)
    if load is saved_model:
        served = step.model.signatures["serving_default"](powers=tf.constant(POWERS))
        assert_allclose(served["value"], CUBIC, atol=0.05)


@pytest.mark.parametrize(
    "format", ["saved_model", pytest.param("stablehlo", marks=pytest.mark.heavy)]
)
def test_training_through_time_and_layers_leaves_the_simulator_alone(
    tmp_path, rng, format
):
    with nengo.Network(seed=0) as net:
        pool = nengo.Ensemble(10, 2)
        nengo.Connection(nengo.Node([0, 0]), pool, synapse=None)
        nengo.Connection(pool, pool, synapse=0.01)
        x = nengo_dl.Layer(keras.layers.BatchNormalization())(pool, synapse=0.002)
        nengo.Probe(nengo_dl.Layer(keras.layers.Dense(3, kernel_regularizer="l2"))(x))
    train = rng.uniform(-1, 1, (4, 6, 2)), rng.randint(3, size=(4, 6, 1))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    with nengo_dl.Simulator(net) as sim:
        sim.compile(
            keras.optimizers.SGD(1e-3, 0.9, clipnorm=1, use_ema=True), loss=loss
        )
        before = sim.keras_model.get_weights()
        with pytest.raises(ValidationError, match="targets of shape"):
            sim.export(tmp_path / "m", format, train=(train[0], np.ones(4)))
        assert sim.export(tmp_path / "m", format, train=train).error < 1e-3
        for old, new in zip(before, sim.keras_model.get_weights(), strict=True):
            assert_array_equal(new, old)
        assert int(sim.keras_model.optimizer.iterations.numpy()) == 0
