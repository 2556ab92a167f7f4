import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.losses import Regularize, nan_mse
from nengo_dl.tests.training.networks import WEIGHTS, data, linear, simulator

X, Y = data()
OUT = X @ WEIGHTS.T
LABELS = (Y[:, :1, :1] > 0).astype(int)


@pytest.fixture(scope="module")
def sim():
    with simulator(linear()) as sim:
        yield sim


def evaluate(sim, y, weight=None, **options):
    sim.compile(run_eagerly=True, **options)
    return sim.evaluate(X, y, sample_weight=weight, verbose=0)


def test_results_go_by_probe_and_count_every_example(sim):
    def worst(y_true, y_pred):
        return keras.ops.max(keras.ops.abs(y_true - y_pred), axis=(1, 2))

    def bias(y_true, y_pred):
        return keras.ops.mean(y_pred - y_true)

    out, echo = sim.model.probes
    sim.compile(
        loss={out: "mse", "echo": keras.losses.MeanAbsoluteError()},
        loss_weights={echo: 0.5},
        metrics={
            out: ["mae", worst, bias, keras.metrics.RootMeanSquaredError(name="r")]
        },
    )
    got = sim.evaluate(X, {out: Y, echo: 0 * X}, verbose=0)
    mse, mae = np.mean((OUT - Y) ** 2), np.abs(X).mean()
    assert got == pytest.approx(
        {
            "loss": mse + 0.5 * mae,
            "out_loss": mse,
            "echo_loss": mae,
            "out_mae": np.abs(OUT - Y).mean(),
            "out_worst": np.abs(OUT - Y).max((1, 2)).mean(),
            "out_bias": np.mean(OUT - Y),
            "out_r": np.sqrt(mse),
        },
        rel=1e-5,
    )


def test_one_loss_or_metric_serves_every_probe_and_a_list_goes_by_position(sim):
    metric = keras.metrics.MeanAbsoluteError(name="m")
    got = evaluate(sim, [Y, 0 * X], metrics=metric)
    expected = {"loss": 0, "out_m": np.abs(OUT - Y).mean(), "echo_m": np.abs(X).mean()}
    assert got == pytest.approx(expected)
    mse = np.mean((OUT - Y) ** 2)
    got = evaluate(sim, {"out": Y}, loss="mse")
    assert got == pytest.approx({"loss": mse, "out_loss": mse})
    with pytest.warns(UserWarning, match="one entry per probe"):
        got = evaluate(sim, {"out": Y}, metrics=["mse"])
    assert got == pytest.approx({"loss": 0, "out_mse": mse})


def test_accuracy_takes_labels_or_one_hot_targets(sim):
    expected = np.mean(OUT.argmax(-1) == LABELS[..., 0])
    for y in (LABELS, LABELS.repeat(2, 1).tolist(), np.eye(2)[LABELS[..., 0]]):
        got = evaluate(sim, {"out": y}, metrics={"out": "accuracy"})
        assert got["out_accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(10,), (10, 2)])
@pytest.mark.parametrize("loss", ["mse", keras.losses.MeanSquaredError(), nan_mse])
def test_sample_weights_scale_losses_and_weighted_metrics_only(sim, rng, shape, loss):
    weight, errors = rng.rand(*shape), np.mean((OUT - Y) ** 2, axis=-1)
    spread = np.broadcast_to(weight.reshape(10, -1), (10, 2))
    only = {"loss": {"out": loss}, "metrics": {"out": "mse"}}
    given = {sim.model.probes[0]: weight} if len(shape) == 2 else weight.tolist()
    got = evaluate(sim, {"out": Y}, given, weighted_metrics={"out": "mse"}, **only)
    assert got["loss"] == pytest.approx(np.mean(errors * spread))
    assert got["out_mse"] == pytest.approx(errors.mean())
    assert got["out_weighted_mse"] == pytest.approx(np.average(errors, weights=spread))


def test_a_nan_target_adds_no_error_and_no_gradient():
    y = np.where(np.arange(2) == 0, Y, np.nan)[:4]
    net = linear()
    with simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(1.0), loss={net.out: nan_mse})
        loss = sim.fit(X[:4], {net.out: y}, verbose=0).history["loss"][0]
        moved = sim.data[net.conn].weights - WEIGHTS
    assert loss == pytest.approx(np.sum((OUT - Y)[:4, :, 0] ** 2) / y.size)
    assert np.all(np.abs(moved[0]) > 1e-3) and np.all(moved[1] == 0)


@pytest.mark.parametrize("order", [1, 2, 3, np.inf, "euclidean"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_regularize_is_the_mean_norm(order, axis, rng):
    values = rng.randn(2, 3, 4, 5)
    vectors = values.reshape(2, 3, -1) if axis is None else values
    norms = np.linalg.norm(
        vectors, 2 if order == "euclidean" else order, 2 if axis == 0 else -1
    )
    assert_allclose(Regularize(order, axis)(values, values), norms.mean(), rtol=1e-5)


def test_regularize_shrinks_probed_weights_and_leaves_silence_alone():
    net = linear()
    with net:
        weights = nengo.Probe(net.conn, "weights")
    with simulator(net) as sim:
        losses = {weights: Regularize(), net.out: Regularize()}
        sim.compile(keras.optimizers.SGD(0.1), loss=losses)
        sim.fit(0 * X[:4], dict.fromkeys(losses, np.zeros((4, 1, 1))), verbose=0)
        expected = WEIGHTS * (1 - 0.1 / np.linalg.norm(WEIGHTS))
        assert_allclose(sim.data[net.conn].weights, expected, atol=1e-6)


def test_tensorflow_losses_may_index_with_labels_and_need_not_suit_xla(sim):
    tf = pytest.importorskip("tensorflow")

    def loss(y_true, y_pred):
        y_pred = tf.ensure_shape(
            tf.numpy_function(np.abs, [y_pred], "float32"), y_pred.shape
        )
        return tf.gather(y_pred[:, 0], y_true[:, 0, 0], batch_dims=1)

    sim.compile(loss={"out": loss})
    expected = np.abs(OUT[np.arange(10), 0, LABELS.ravel()]).mean()
    assert sim.evaluate(X, {"out": LABELS}, verbose=0)["loss"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    "options, text",
    [
        ({"loss": {"nope": "mse"}}, "'nope' is not one of this network's probes"),
        ({"loss": "msee"}, "'msee'"),
        ({"metrics": {"out": 3}}, "got 3"),
        ({"loss": "mse", "loss_weights": {"out": "big"}}, "probe 'out', got 'big'"),
    ],
)
def test_a_refused_compile_keeps_the_earlier_one(sim, options, text):
    before = evaluate(sim, {"out": Y}, loss={"out": "mae"})
    with pytest.raises(ValidationError, match=text):
        sim.compile(**options)
    assert sim.evaluate(X, {"out": Y}, verbose=0) == before


@pytest.mark.parametrize(
    "loss, options, text",
    [
        ("mse", {"y": {"out": Y[:, 0]}}, r"'out' must have shape \(10, .*time axis"),
        ("mse", {"y": {"out": Y[:9]}}, r"got \(9, 2, 2\)"),
        ("mse", {"y": {"out": X}}, r"\(4, 2, 3\) with the output of probe 'out'"),
        ("mse", {"y": {"echo": X}}, "no probe has both a loss and a target"),
        ("mse", {"validation_data": (X, {"out": X})}, "probe 'out'"),
        ("mse", {"validation_split": 1.0}, "fraction"),
        ("mse", {"sample_weight": np.ones(9)}, r"shape \(10,\) or \(10, 2\)"),
        ("mse", {"steps_per_epoch": 0}, "positive"),
        ("mse", {"x": iter([(X, {"out": X})]), "y": None}, "probe 'out'"),
        ("mse", {"x": iter([(Y, {"out": Y})]), "y": None}, r"\(batch, steps, 3\)"),
        (
            "sparse_categorical_crossentropy",
            {"y": {"out": LABELS + 1}},
            "0 to 1, got 2",
        ),
    ],
)
def test_a_refused_fit_changes_no_parameter(sim, loss, options, text):
    sim.compile("sgd", loss={"out": loss})
    with pytest.raises(ValidationError, match=text):
        sim.fit(**{"x": X, "y": {"out": Y}, **options}, verbose=0)
    assert_allclose(sim.data[sim.model.toplevel.conn].weights, WEIGHTS)


def test_what_cannot_be_trained_says_why():
    with nengo.Network() as empty:
        nengo.Node([0])
    with simulator(empty) as sim, pytest.raises(SimulationError, match="no probes"):
        sim.compile(loss="mse")
    with simulator(linear()) as sim, pytest.raises(SimulationError, match="compile"):
        sim.evaluate(X, {"out": Y})
    for settings, text in [
        ({"trainable": False}, "nothing to train"),
        ({"inference_only": True}, "inference_only"),
    ]:
        with simulator(linear(**settings)) as sim:
            assert evaluate(sim, {"out": OUT + 1}, loss="mse")["loss"] == pytest.approx(
                1
            )
            with pytest.raises(SimulationError, match=text):
                sim.fit(X, {"out": Y})


def test_fit_names_the_python_node_that_blocks_a_gradient():
    with nengo.Network() as net:
        x = nengo.Node(np.zeros(3))
        nengo_dl.configure_settings(trace=False)
        square = nengo.Node(lambda t, x: x**2, size_in=2, label="square")
        out = nengo.Node(size_in=2)
        before = nengo.Connection(
            x, square, transform=WEIGHTS, synapse=None, label="before"
        )
        after = nengo.Connection(
            square, out, transform=2.0, synapse=None, label="after"
        )
        nengo.Probe(out)
    with nengo_dl.Simulator(net, minibatch_size=5, progress_bar=False) as sim:
        sim.compile("sgd", loss="mse")
        with pytest.warns(UserWarning, match="square.*weights of.*before") as caught:
            sim.fit(X, Y, verbose=0)
        assert not any("after" in str(warning.message) for warning in caught)
        assert_allclose(sim.data[before].weights, WEIGHTS)
        assert sim.data[after].weights < 1.99
