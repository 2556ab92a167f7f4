"""Calls that would run, but not as the user means."""

import warnings

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl.tests.training.networks import WEIGHTS, data, linear, recurrent, simulator

X, Y = data()
SPOILED = np.where(np.arange(10)[:, None, None] == 7, np.nan, X)


@pytest.fixture(scope="module")
def sim():
    with simulator(linear()) as sim:
        yield sim


def evaluate(sim, y, **options):
    sim.compile(run_eagerly=True, **options)
    return sim.evaluate(X, y, verbose=0)


def test_nan_in_an_input_never_reaches_the_weights():
    net = recurrent(nengo.LIF())
    with simulator(net) as sim:
        before = sim.data[net.ens].scaled_encoders
        sim.compile("adam", loss="mse")
        with pytest.raises(ValidationError, match="'x'.*NaN.*nan_to_num"):
            sim.fit(SPOILED, Y)
        with pytest.raises(ValidationError, match="'x'.*NaN"):
            sim.fit(iter([(SPOILED[4:8], Y[4:8])]), verbose=0)
        assert_array_equal(sim.data[net.ens].scaled_encoders, before)
        with pytest.warns(UserWarning, match="'x'.*NaN") as caught:
            got = sim.predict(SPOILED, verbose=0)[net.out]
        assert_array_equal(np.isnan(got), np.isnan(SPOILED[..., :2]))
        with pytest.raises(ValidationError, match="'x'.*NaN.*neurons would hide"):
            sim.evaluate(SPOILED, Y)
        assert sum("NaN" in str(warning.message) for warning in caught) == 1


def test_nan_may_stand_in_a_column_that_meets_no_parameter():
    with nengo.Network() as net:
        x, out = nengo.Node(np.zeros(4)), nengo.Node(size_in=2)
        conn = nengo.Connection(x[:3], out, transform=WEIGHTS, synapse=None)
        probe, _ = nengo.Probe(out), nengo.Probe(x)
    with simulator(net, 10) as sim:
        sim.compile(keras.optimizers.SGD(1.0), loss={probe: "mse"})
        sim.fit(np.insert(X, 3, np.nan, axis=2), {probe: Y}, verbose=0)
        slope = 2 * np.einsum("nto,nti->oi", X @ WEIGHTS.T - Y, X) / Y.size
        assert_allclose(sim.data[conn].weights, WEIGHTS - slope, atol=1e-6)
        with pytest.raises(ValidationError, match="NaN"):
            sim.fit(np.insert(X, 2, np.nan, axis=2), {probe: Y}, verbose=0)


def test_a_network_may_replace_missing_values_itself():
    with nengo.Network() as net:
        fill = nengo_dl.Layer(keras.ops.nan_to_num)(nengo.Node(np.zeros(3)))
        out = nengo.Node(size_in=2)
        conn = nengo.Connection(fill, out, transform=WEIGHTS, synapse=None)
        nengo.Probe(out)
    with simulator(net, 10) as sim:
        sim.compile(keras.optimizers.SGD(1.0), loss="mse")
        sim.fit(SPOILED, Y, verbose=0)
        x = np.nan_to_num(SPOILED)
        slope = 2 * np.einsum("nto,nti->oi", x @ WEIGHTS.T - Y, x) / Y.size
        assert_allclose(sim.data[conn].weights, WEIGHTS - slope, atol=1e-6)


def test_a_metric_without_a_target_is_left_out_with_a_warning(sim):
    with pytest.warns(UserWarning, match="no target.*'echo_mae'"):
        got = evaluate(sim, {"out": Y}, loss={"out": "mse"}, metrics={"echo": "mae"})
    assert set(got) == {"loss", "out_loss"}


def test_a_loss_without_a_target_is_refused(sim):
    with pytest.raises(ValidationError, match="a loss but no target for 'echo'"):
        evaluate(sim, {"out": Y}, loss={"out": "mse", "echo": "mse"})


@pytest.mark.parametrize(
    "y, text",
    [(Y[..., :1], "every dimension with one number"), (Y * np.nan, "nan_mse")],
)
def test_targets_that_keras_takes_in_vain_warn(sim, y, text):
    with pytest.warns(UserWarning, match=f"'out'.*{text}"):
        evaluate(sim, {"out": y}, loss={"out": "mse"})


def test_whole_sequences_as_targets_of_a_last_step_warn():
    with simulator(linear(keep_history=False)) as sim:
        with pytest.warns(UserWarning, match=r"\(1, 2\).*\(2, 2\).*y\[:, -1:\]"):
            evaluate(sim, {"out": Y}, loss={"out": "mse"})


@pytest.mark.parametrize(
    "loss, y",
    [
        ("mse", Y[:, :1]),
        ("crossentropy", Y[:, :1, :1] > 0),
        (keras.losses.SparseCategoricalCrossentropy(True), Y[..., :1] > 0),
        (nengo_dl.losses.nan_mse, Y * np.nan),
        (nengo_dl.losses.Regularize(), np.zeros((10, 1, 1))),
    ],
)
def test_targets_that_suit_their_loss_do_not_warn(sim, loss, y):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert np.isfinite(evaluate(sim, {"out": y}, loss={"out": loss})["loss"])


@pytest.mark.parametrize(
    "loss, text",
    [
        (lambda y: y, "function <lambda> failed. TypeError"),
        (lambda a, b: None, "must return a tensor, got None"),
        (lambda a, b: keras.ops.reshape(a - b, (4, 4)), "(?s)failed.*short"),
    ],
)
def test_a_fault_in_a_loss_of_the_users_is_not_blamed_on_the_data(sim, loss, text):
    with pytest.raises(ValidationError, match=text):
        evaluate(sim, {"out": Y}, loss={"out": loss})


@pytest.mark.parametrize(
    "monitor, best",
    [
        ("val_out_loss", min),
        ("out_mae", min),
        ("val_out_cosine_similarity", max),
        ("out_errorless", max),
    ],
)
def test_a_callback_knows_which_way_a_probes_result_improves(monitor, best):
    stop = keras.callbacks.EarlyStopping(monitor, patience=9)
    with simulator(linear()) as sim:
        renamed = keras.metrics.CosineSimilarity(name="errorless")
        metrics = {"out": ["mae", "cosine_similarity", renamed]}
        sim.compile("sgd", loss={"out": "mse"}, metrics=metrics, run_eagerly=True)
        options = {"validation_data": (X, {"out": Y}), "epochs": 3, "verbose": 0}
        seen = sim.fit(X, {"out": Y}, callbacks=[stop], **options).history[monitor]
    assert min(seen) < max(seen) and stop.best == best(seen)


def test_the_way_in_which_an_unknown_metric_improves_is_never_guessed(sim):
    def closeness(y_true, y_pred):
        return -keras.ops.abs(y_true - y_pred)

    sim.compile(keras.optimizers.SGD(0.0), loss="mse", metrics=[closeness])
    stop = keras.callbacks.EarlyStopping("out_closeness")
    with pytest.raises(ValueError, match="mode='max'"):
        sim.fit(X, {"out": Y}, callbacks=[stop], verbose=0)


def test_a_misspelt_keyword_is_refused_with_the_right_one(sim):
    sim.compile("sgd", loss={"out": "mse"})
    calls = {
        "loss": lambda: sim.compile(losses="mse"),
        "epochs": lambda: sim.fit(X, {"out": Y}, epoch=2),
        "verbose": lambda: sim.evaluate(X, {"out": Y}, verbos=0),
        "stateful": lambda: sim.predict(X, statefull=True),
    }
    for name, call in calls.items():
        with pytest.raises(TypeError, match=f"Simulator.*Did you mean '{name}'"):
            call()


def test_a_stream_that_is_not_of_minibatches_says_what_to_do(sim):
    def batches():
        yield (X[:4],)

    with pytest.raises(ValidationError, match=r"Call it: batches\(\)"):
        sim.predict(batches)
    with pytest.raises(ValidationError, match=r"got \(2, 3\).*\.batch\("):
        sim.predict(iter(X))
