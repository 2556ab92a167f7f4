import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.tests.training.networks import (
    WEIGHTS,
    data,
    descend,
    linear,
    recurrent,
    simulator,
)

X, Y = data()
BATCHES = [(X[i : i + 4], {"out": Y[i : i + 4]}) for i in range(0, 10, 4)]
NET = linear()


@pytest.fixture(scope="module")
def compiled():
    with simulator(NET) as sim:
        sim.compile(keras.optimizers.SGD(0.1), loss={NET.out: "mse"})
        yield sim


@pytest.fixture
def sim(compiled):
    compiled.reset()
    return compiled


def fit(sim, *args, **options):
    sim.fit(*args, **{"verbose": 0, "shuffle": False, **options})
    return sim.data[NET.conn].weights


class Batches(keras.utils.PyDataset):
    epochs = 0

    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        return BATCHES[index]

    def on_epoch_end(self):
        self.epochs += 1


def old_style():
    for x, y in BATCHES * 2:
        yield {"x": x, "n_steps": np.full((len(x), 1), 2.0)}, y


def dataset():
    tf = pytest.importorskip("tensorflow")
    return tf.data.Dataset.from_tensor_slices(
        ((X, np.full((10, 1), 2)), {"out": Y})
    ).batch(4)


FORMS = {
    "arrays": lambda: {"x": X, "y": {NET.out: Y}},
    "lists": lambda: {"x": X.tolist(), "y": {"out": Y.tolist()}, "steps_per_epoch": 3},
    "objects": lambda: {
        "x": (({NET.x: x}, {NET.out: y["out"]}) for x, y in BATCHES * 2),
        "steps_per_epoch": 3,
    },
    "names": lambda: {"x": old_style(), "steps_per_epoch": 3},
    "PyDataset": lambda: {"x": Batches()},
    "threads": lambda: {"x": Batches(workers=2, max_queue_size=1)},
    "tf.data": lambda: {"x": dataset()},
    "tf.data of unknown length": lambda: {"x": dataset().filter(lambda *_: True)},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_trains_alike(sim, form):
    options = FORMS[form]()
    expected = descend(X, Y, 0.1, start=descend(X, Y, 0.1))
    assert_allclose(fit(sim, epochs=2, **options), expected, atol=1e-6)
    assert getattr(options["x"], "epochs", 2) == 2


def test_every_epoch_repeats_a_generator_that_runs_out(sim):
    expected = descend(X, Y, 0.1, start=descend(X, Y, 0.1))
    assert_allclose(fit(sim, iter(BATCHES), epochs=2), expected, atol=1e-6)
    with pytest.raises(SimulationError, match="ran out after 1 .* epoch 2"):
        fit(sim, iter(BATCHES), epochs=2, steps_per_epoch=2)


def test_sample_and_class_weights_scale_the_gradient(sim, rng):
    weight = rng.rand(10)
    got = fit(sim, X, {"out": Y}, sample_weight=weight)
    assert_allclose(got, descend(X, Y, 0.1, weight=weight), atol=1e-6)
    sim.reset()
    labels = rng.randint(2, size=10)
    y = np.eye(2)[labels][:, None]
    got = fit(sim, X, {"out": y}, class_weight={1: 3.0})
    assert_allclose(got, descend(X, y, 0.1, weight=1 + 2 * labels), atol=1e-6)


def test_shuffling_uses_every_example_once_in_a_new_order():
    seen = []

    def spy(y_true, y_pred):
        seen.extend(np.array(y_true)[:, 0, 0].astype(int))
        return y_pred

    with simulator(NET) as sim:
        sim.compile("sgd", loss={"out": "mse"}, metrics={"echo": spy}, run_eagerly=True)
        for _ in range(2):
            sim.fit(X, {"out": Y, "echo": np.arange(10)[:, None, None]}, verbose=0)
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert len({tuple(seen[:10]), tuple(seen[10:]), tuple(range(10))}) == 3


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"validation_split": 0.6},
        lambda: {"validation_data": (X[4:], {NET.out: Y[4:]})},
        lambda: {"validation_data": iter(BATCHES[1:])},
        lambda: {"validation_data": iter(BATCHES[1:] * 2), "validation_steps": 2},
    ],
)
def test_validation_sees_every_held_out_example(sim, options):
    options = options()
    count = 10 if "validation_split" in options else 4
    history = sim.fit(
        X[:count], {"out": Y[:count]}, epochs=4, validation_freq=2, verbose=0, **options
    ).history
    assert set(history) == {"loss", "out_loss", "val_loss", "val_out_loss"}
    weights, expected = WEIGHTS, []
    for _ in range(4):
        weights = descend(X[:4], Y[:4], 0.1, start=weights)
        expected.append(np.mean((X[4:] @ weights.T - Y[4:]) ** 2))
    assert_allclose(history["val_loss"], expected[1::2], rtol=1e-5)


def test_early_stopping_restores_the_best_weights(sim):
    stop = keras.callbacks.EarlyStopping(
        "val_out_loss", mode="min", restore_best_weights=True
    )
    held = (X, {"out": X @ WEIGHTS.T})  # training only makes this worse
    got = fit(sim, X, {"out": Y}, epochs=9, validation_data=held, callbacks=[stop])
    assert stop.stopped_epoch == 1
    assert_allclose(got, descend(X, Y, 0.1), atol=1e-6)


def test_callbacks_may_stop_on_nan_and_use_the_simulator(sim):
    seen = []

    def look(batch, logs):
        seen.append(sim.predict_on_batch(np.eye(3)[:, None])[NET.out][:, 0].T)

    y = np.where(np.arange(10)[:, None, None] == 5, np.nan, Y)
    watch = keras.callbacks.LambdaCallback(on_train_batch_end=look)
    fit(
        sim,
        X,
        {"out": y},
        epochs=3,
        callbacks=[watch, keras.callbacks.TerminateOnNaN()],
    )
    assert len(seen) == 2
    assert_allclose(seen[0], descend(X[:4], Y[:4], 0.1), atol=1e-6)


@pytest.mark.parametrize("name", ["best é.weights.h5", "best.keras"])
def test_a_checkpoint_loads_again(sim, tmp_path, name):
    path = tmp_path / name
    save = keras.callbacks.ModelCheckpoint(path, save_weights_only="weights" in name)
    trained = fit(sim, X, {"out": Y}, callbacks=[save])
    with simulator(NET, 2) as other:
        other.load_params(path)
        assert_allclose(other.data[NET.conn].weights, trained)
    if "weights" not in name:
        model = keras.models.load_model(path)
        got = model.evaluate(
            [X, np.full((10, 1), 2)], {"out": Y}, verbose=0, return_dict=True
        )
        assert got["out_loss"] == pytest.approx(np.mean((X @ trained.T - Y) ** 2))


def test_a_resumed_run_ends_like_an_uninterrupted_one(tmp_path):
    def train(fail_at):
        def fail(epoch, logs):
            if epoch == fail_at:
                raise KeyboardInterrupt

        net = recurrent(nengo.PoissonSpiking(nengo.Sigmoid()), surrogate=True)
        callbacks = [
            keras.callbacks.BackupAndRestore(tmp_path / "backup"),
            keras.callbacks.LambdaCallback(on_epoch_begin=fail),
        ]
        with simulator(net, 5) as sim:
            sim.compile(keras.optimizers.Adam(0.01), loss="mse")
            sim.fit(X, Y, epochs=3, callbacks=callbacks, verbose=0)
            return sim.data[net.conn].weights

    with pytest.raises(KeyboardInterrupt):
        train(2)
    resumed = train(None)
    assert np.abs(resumed - WEIGHTS).max() > 0.01
    assert_allclose(resumed, train(None), atol=1e-7)


def test_summaries_hold_parameters_and_gradient_norms(sim, tmp_path):
    events = pytest.importorskip(
        "tensorboard.backend.event_processing.event_accumulator"
    )
    summaries = nengo_dl.callbacks.NengoSummaries(
        tmp_path, sim, [NET.conn], gradients=True
    )
    trained = fit(sim, X[:4], {"out": Y[:4]}, callbacks=[summaries])
    found = events.EventAccumulator(str(tmp_path)).Reload()
    (histogram,) = found.Histograms("Connection_None_weights")
    (norm,) = found.Scalars("Connection_None_weights_gradient_norm")
    assert histogram.histogram_value.sum == pytest.approx(trained.sum())
    assert norm.value == pytest.approx(
        np.linalg.norm(trained - WEIGHTS) / 0.1, rel=1e-4
    )
    with pytest.raises(
        nengo.exceptions.ValidationError, match="connection with weights"
    ):
        nengo_dl.callbacks.NengoSummaries(tmp_path, sim, [NET.x])


def test_tensorboard_logs_fit_and_profiles_predict(sim, tmp_path):
    pytest.importorskip("tensorflow")
    fit(
        sim, X, {"out": Y}, callbacks=[nengo_dl.callbacks.TensorBoard(tmp_path / "fit")]
    )
    assert list(tmp_path.glob("fit/train/events*"))
    board = nengo_dl.callbacks.TensorBoard(tmp_path / "predict", profile_batch=2)
    sim.predict(X, callbacks=[board], verbose=0)
    assert list(tmp_path.glob("predict/**/*.xplane.pb"))


def test_a_stateful_fit_carries_state_and_time_between_minibatches():
    net = recurrent()
    with net:
        nengo.Connection(nengo.Node(lambda t: 100 * t), net.ens[0], synapse=None)
    x, y = X[:8], Y[:8]
    joined = [np.concatenate([a[:4], a[4:]], axis=1) for a in (x, y)]
    with simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(0.0), loss="mse")
        expected = sim.evaluate({net.x: joined[0]}, joined[1], verbose=0)["loss"]
        log = sim.fit({net.x: x}, y, stateful=True, shuffle=False, verbose=0).history
        assert log["loss"] == pytest.approx([expected], rel=1e-5)
        assert sim.n_steps == 4


@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
def test_a_custom_loop_takes_the_step_that_fit_takes(mode):
    tf = pytest.importorskip("tensorflow")
    net, (x, y) = recurrent(), data(4, 5)
    with simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(0.1), loss="mse")
        model, optimizer = sim.keras_model, keras.optimizers.SGD(0.1)

        def step(x, y):
            with tf.GradientTape() as tape:
                out, _ = model([x, tf.fill((4, 1), 5)], training=True)
                loss = tf.reduce_mean((out - y) ** 2)
            weights = model.trainable_weights
            optimizer.apply(tape.gradient(loss, weights), weights)

        step = step if mode == "eager" else tf.function(step, jit_compile=mode == "xla")
        step(tf.constant(x, "float32"), tf.constant(y, "float32"))
        by_hand = sim.data[net.conn].weights
        sim.reset()
        sim.fit(x, y, verbose=0)
        assert np.abs(by_hand - WEIGHTS).max() > 1e-3
        assert_allclose(by_hand, sim.data[net.conn].weights, atol=1e-6)


def test_check_gradients_gives_the_jacobians():
    with simulator(NET, 2, dtype="float64") as sim:
        found = sim.check_gradients(outputs=[NET.out])
    assert list(found) == [NET.out]
    for (jacobian,) in found[NET.out].values():
        assert_allclose(jacobian, np.kron(np.eye(4), WEIGHTS), atol=1e-8)
    net = recurrent(dtype="float64")
    with simulator(net, 1) as sim:
        (jacobian,) = sim.check_gradients([data(1, 5)[0]])[net.out]["analytic"]
    assert np.abs(jacobian[-2:, :3]).min() > 1e-4, (
        "the first input reaches the last step"
    )


def test_check_gradients_finds_a_wrong_gradient():
    with nengo.Network() as net:
        nengo.Probe(nengo_dl.Layer(keras.ops.stop_gradient)(nengo.Node([0])))
    with simulator(net, 1) as sim, pytest.raises(SimulationError, match="0 against 1"):
        sim.check_gradients()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_callback_may_change_a_value_that_a_compiled_node_reads():
    gain = [1.0]
    with nengo.Network() as net:
        node = nengo.Node(lambda t, x: x * gain[0], size_in=2)
        nengo.Connection(nengo.Node([0] * 3), node, transform=WEIGHTS, synapse=None)
        nengo.Probe(node)
    halve = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: gain.__setitem__(0, gain[0] / 2)
    )
    with simulator(net, 10) as sim:
        sim.compile(keras.optimizers.SGD(0.0), loss="mse")
        options = {"validation_data": (X, Y), "callbacks": [halve], "verbose": 0}
        log = sim.fit(X, Y, epochs=2, **options).history
    expected = [np.mean((k * X @ WEIGHTS.T - Y) ** 2) for k in (1, 0.5)]
    assert_allclose([log["loss"], log["val_loss"]], [expected] * 2, rtol=1e-5)
