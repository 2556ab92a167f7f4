"""Training on data as users bring it, against Keras, NumPy or an unbroken run."""

import tracemalloc

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError

import nengo_dl
from nengo_dl.tests.training.networks import simulator

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 4, 3)).astype("float32")
Y = RNG.normal(size=(8, 4, 3)).astype("float32")
A, B = RNG.normal(size=(2, 3, 3)).astype("float32")


def linear(synapse=None, label="out"):
    """A network whose probe gives ``x @ A.T``."""
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node(np.zeros(3))
        net.out = nengo.Node(size_in=3)
        net.conn = nengo.Connection(net.x, net.out, transform=A, synapse=synapse)
        net.probe = nengo.Probe(net.out, label=label)
    return net


# Labels


@pytest.mark.parametrize("other", ["Δx", "x'"])
def test_data_keyed_by_a_label_goes_to_the_node_with_that_label(other):
    with nengo.Network() as net:
        probes = [nengo.Probe(nengo.Node([0], label=name)) for name in (other, "x")]
    with simulator(net, 1) as sim:
        sim.run_steps(1, data={"x": np.ones((1, 1, 1))})
    assert [sim.data[probe].item() for probe in probes] == [0, 1]


# Checkpoints


class Interrupt(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 2:
            raise InterruptedError


@pytest.mark.parametrize("memory", ["noise", "state"])
def test_a_run_resumed_by_backup_and_restore_equals_an_unbroken_one(memory, tmp_path):
    def train(folder, *callbacks):
        net = linear(synapse=0.005)
        if memory == "noise":
            with net:
                noise = nengo.Node(nengo.processes.WhiteNoise(scale=False), size_out=3)
                nengo.Connection(noise, net.out, synapse=None)
        with simulator(net, seed=3) as sim:
            sim.compile(keras.optimizers.SGD(0.5), loss="mse")
            sim.fit(
                {net.x: X},
                Y,
                epochs=4,
                shuffle=False,
                stateful=memory == "state",
                verbose=0,
                callbacks=[keras.callbacks.BackupAndRestore(folder), *callbacks],
            )
            return sim.data[net.conn].weights

    unbroken = train(str(tmp_path / "whole"))
    with pytest.raises(InterruptedError):
        train(str(tmp_path / "parts"), Interrupt())
    np.testing.assert_allclose(train(str(tmp_path / "parts")), unbroken, atol=1e-5)


# Optimizers


@pytest.mark.parametrize(
    "optimizer",
    [pytest.param(lambda: keras.optimizers.SGD(1.0, clipnorm=0.1), id="clipnorm")],
)
def test_an_optimizer_treats_two_connections_of_one_shape_as_two_weights(optimizer):
    dense = [keras.layers.Dense(3, use_bias=False) for _ in range(2)]
    plain = keras.Sequential([keras.Input((None, 3)), *dense])
    plain.set_weights([A.T, B.T])
    plain.compile(optimizer(), loss="mse")
    plain.fit(X, Y, batch_size=8, verbose=0)

    with nengo.Network() as net:
        x, hidden, out = (
            nengo.Node([0] * 3),
            nengo.Node(size_in=3),
            nengo.Node(size_in=3),
        )
        first = nengo.Connection(x, hidden, transform=A, synapse=None)
        second = nengo.Connection(hidden, out, transform=B, synapse=None)
        nengo.Probe(out)
    with simulator(net, 8) as sim:
        sim.compile(optimizer(), loss="mse")
        sim.fit(X, Y, verbose=0)
        found = [sim.data[conn].weights.T for conn in (first, second)]
    np.testing.assert_allclose(found, plain.get_weights(), atol=1e-5)


@pytest.mark.parametrize(
    "layer, accumulated",
    [pytest.param(lambda: keras.layers.Dropout(0.5), 4, id="dropout")],
)
def test_every_minibatch_gets_new_noise_under_gradient_accumulation(layer, accumulated):
    with nengo.Network(seed=0) as net:
        out = nengo.Node(size_in=64)
        noisy = nengo_dl.Layer(layer())(nengo.Node(np.zeros(64)))
        nengo.Connection(noisy, out, transform=np.eye(64), synapse=None)
        nengo.Probe(out)
    seen = []

    def loss(y_true, y_pred):  # the weights never change, so only the noise shows
        seen.append(keras.ops.convert_to_numpy(keras.ops.stop_gradient(y_pred)))
        return keras.ops.mean(y_pred)

    ones = np.ones((4, 1, 64))
    with simulator(net, 1, seed=0) as sim:
        optimizer = keras.optimizers.SGD(0.0, gradient_accumulation_steps=accumulated)
        sim.compile(optimizer, loss=loss, run_eagerly=True)
        sim.fit(ones, ones, epochs=4, verbose=0)
    assert len({values.tobytes() for values in seen}) == 4 * 4


# Validation


@pytest.mark.parametrize("reused", ["inputs", "targets"])
def test_a_validation_generator_may_fill_one_buffer_again_and_again(reused):
    def minibatches():
        buffer = np.empty((4, 4, 3), "float32")
        for rows in (slice(0, 4), slice(4, 8)):
            buffer[:] = (X if reused == "inputs" else Y)[rows]
            yield (buffer, Y[rows]) if reused == "inputs" else (X[rows], buffer)

    with simulator(linear()) as sim:
        sim.compile(keras.optimizers.SGD(0.0), loss="mse")
        history = sim.fit(X, Y, validation_data=minibatches(), verbose=0).history
    assert history["val_loss"][0] == pytest.approx(np.mean((X @ A.T - Y) ** 2), 1e-5)


def test_an_endless_validation_generator_is_not_gathered_in_memory():
    def minibatches():  # it ends after 150 MB, to spare the machine
        for _ in range(400):
            yield np.ones((4, 8000, 3), "float32"), np.ones((4, 1, 3), "float32")

    with simulator(linear()) as sim:
        sim.compile(keras.optimizers.SGD(0.0), loss="mse")
        sim.fit(X, Y, validation_data=next(minibatches()), verbose=0)
        tracemalloc.start()
        try:
            sim.fit(X, Y, validation_data=minibatches(), verbose=0)
        except (ValidationError, SimulationError) as error:
            assert "validation_steps" in str(error)
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert peak < 75e6


@pytest.mark.parametrize("how", ["validation_data", "validation_split"])
def test_weights_under_a_learning_rule_do_not_learn_from_the_validation_set(how):
    def train(x, **options):
        with nengo.Network(seed=0) as net:
            target, out = nengo.Node([0]), nengo.Node(size_in=1)
            pool = nengo.Ensemble(20, 1, neuron_type=nengo.LIFRate())
            conn = nengo.Connection(
                pool, out, synapse=None, learning_rule_type=nengo.PES(1e-3)
            )
            nengo.Connection(out, conn.learning_rule, synapse=0)
            nengo.Connection(target, conn.learning_rule, transform=-1, synapse=0)
            nengo.Probe(out)
        with simulator(net, 1) as sim:
            sim.compile(keras.optimizers.SGD(0.0), loss="mse")
            sim.fit(x, x, verbose=0, **options)
            return sim.data[conn].weights

    up = np.ones((1, 30, 1))
    if how == "validation_data":
        validated = train(up, validation_data=(-up, -up))
    else:
        validated = train(np.concatenate([up, -up]), validation_split=0.5)
    np.testing.assert_allclose(validated, train(up), atol=1e-8)


def test_a_result_that_begins_with_val_is_one_of_the_validation_set():
    with simulator(linear(label="val")) as sim:
        sim.compile(keras.optimizers.SGD(0.0), loss="mse", metrics="mae")
        history = sim.fit(X, Y, validation_data=(X, Y + 10), verbose=0).history
    errors = {key: values[0] for key, values in history.items() if "mae" in key}
    expected = np.abs(X @ A.T - Y - 10).mean()
    assert errors.get("val_mae", expected) == pytest.approx(expected, 1e-5)


# Defaults that only a warning or a note covers


def test_a_list_of_metrics_for_the_only_probe_reports_them_all():
    with simulator(linear()) as sim:
        sim.compile(loss="huber", metrics=["mae", "mse"])
        found = sim.evaluate(X, Y, verbose=0)
    assert found.get("out_mse") == pytest.approx(np.mean((X @ A.T - Y) ** 2), 1e-5)


def test_a_list_of_minibatches_is_used_whole_or_refused():
    with simulator(net := linear()) as sim:
        try:
            found = sim.predict([X[:4], X[4:]], verbose=0)[net.probe]
        except ValidationError:
            return
    np.testing.assert_allclose(found, X @ A.T, atol=1e-5)


def test_a_stateful_fit_takes_the_minibatches_in_order_by_default():
    def train(**options):
        with simulator(net := linear(synapse=0.005), seed=0) as sim:
            sim.compile(keras.optimizers.SGD(0.5), loss="mse")
            sim.fit(X, Y, stateful=True, verbose=0, **options)
            return sim.data[net.conn].weights

    np.testing.assert_allclose(train(), train(shuffle=False), atol=1e-5)


def test_weights_read_after_closing_are_the_trained_ones():
    with simulator(net := linear()) as sim:
        sim.compile(keras.optimizers.SGD(0.5), loss="mse")
        sim.fit(X, Y, verbose=0)
        trained = np.array(sim.data[net.conn].weights)
    np.testing.assert_array_equal(sim.data[net.conn].weights, trained)


# Memory


@pytest.mark.parametrize("method", ["fit", "evaluate"])
def test_an_hdf5_dataset_is_read_a_minibatch_at_a_time(method, tmp_path):
    h5py = pytest.importorskip("h5py")
    count = {"fit": "steps_per_epoch", "evaluate": "steps"}[method]
    y = np.zeros((20_000, 1, 3), "float32")
    with h5py.File(tmp_path / "data.h5", "w") as file, simulator(linear()) as sim:
        x = file.create_dataset("x", (20_000, 500, 3), "float32")  # 120 MB
        sim.compile("sgd", loss="mse")
        getattr(sim, method)(x[:4], y[:4], verbose=0)
        tracemalloc.start()
        getattr(sim, method)(x, y, verbose=0, **{count: 2})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 60e6
