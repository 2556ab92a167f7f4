"""Connections of one shape share a variable, which no optimizer may notice."""

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError
from numpy.testing import assert_allclose

from nengo_dl.tests.training.networks import data, recurrent, simulator
from nengo_dl.training import joined, keras_internals, steps
from nengo_dl.training.optimizers import ELEMENTWISE

RNG = np.random.RandomState(0)
X, Y = RNG.randn(2, 8, 1, 3).astype("float32")
A, B = RNG.randn(2, 3, 3).astype("float32") * [[[1]], [[3]]]
DECAY = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
SGD = keras.optimizers.SGD


class Normalized(SGD):
    """A rule of a user's, which looks at a whole weight."""

    def update_step(self, gradient, variable, learning_rate):
        unit = gradient / keras.ops.sqrt(keras.ops.sum(gradient**2))
        super().update_step(unit, variable, learning_rate)


OPTIMIZERS = {
    "clipnorm": lambda: keras.optimizers.Adam(0.05, clipnorm=0.1),
    "accumulated": lambda: SGD(1.0, clipnorm=0.1, gradient_accumulation_steps=2),
    "scaled": lambda: keras.optimizers.LossScaleOptimizer(SGD(1.0, clipnorm=0.1)),
    "Lamb": lambda: keras.optimizers.Lamb(0.05, use_ema=True, ema_momentum=0.5),
    "Adafactor": lambda: keras.optimizers.Adafactor(0.05),
    "own": lambda: Normalized(0.1),
}


@pytest.fixture(scope="module")
def sim():
    with nengo.Network() as net:
        x, hidden, out = nengo.Node([0] * 3), *(nengo.Node(size_in=3) for _ in "ab")
        nengo.Connection(x, hidden, transform=A, synapse=None)
        nengo.Connection(hidden, out, transform=B, synapse=None)
        nengo.Probe(out)
    with simulator(net) as sim:
        assert len(sim.keras_model.trainable_weights) == 1
        yield sim


def trained(sim):
    return [sim.data[conn].weights for conn in sim.model.toplevel.connections]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_connection_is_a_weight_of_its_own(sim, name):
    weights = [keras.Variable(w, dtype="float32") for w in (A, B)]
    optimizer = OPTIMIZERS[name]()
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # Scaling cancels.
    optimizer.build(weights)
    for rows in [slice(0, 4), slice(4, 8)] * 2:
        (a, b), x = (w.numpy() for w in weights), X[rows, 0]
        slope = 2 * (x @ a.T @ b.T - Y[rows, 0]) / x.size
        gradients = [(slope @ b).T @ x, slope.T @ (x @ a.T)]
        optimizer.apply(list(map(keras.ops.convert_to_tensor, gradients)), weights)
    optimizer.finalize_variable_values(weights)

    sim.reset()
    sim.compile(OPTIMIZERS[name](), loss="mse")
    sim.fit(X, Y, epochs=2, shuffle=False, verbose=0)
    assert np.abs(trained(sim)[0] - A).max() > 1e-3
    assert_allclose(trained(sim), [w.numpy() for w in weights], atol=2e-5)


def test_state_that_was_stored_for_whole_banks_is_shared_out(sim):
    """The first release built every optimizer on the stacked variable."""
    (bank,) = sim.keras_model.trainable_weights
    old = keras.optimizers.Lamb(0.05)
    old.build([bank])
    old.apply([keras.ops.convert_to_tensor(np.stack([A, B]), "float32")], [bank])
    old.save_own_variables(stored := {})

    sim.compile(new := keras.optimizers.Lamb(0.05), loss="mse")
    new.build([bank])
    new.load_own_variables(stored)
    assert new.iterations.numpy() == 1
    moments = [v.numpy() for v in new.variables if "momentum" in v.name]
    assert_allclose(moments, [0.1 * A, 0.1 * B], rtol=1e-5)


def test_keras_still_has_the_private_names_that_we_use(tmp_path):
    """_initial_epoch, _is_excluded_from_weight_decay and _trainable_variables."""
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
    optimizer = keras.optimizers.AdamW()
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    assert keras_internals.built_on(optimizer) == []
    optimizer.build(model.weights)
    assert list(map(id, keras_internals.built_on(optimizer))) == list(
        map(id, model.weights)
    )
    spared = [keras_internals.excluded_from_decay(optimizer, v) for v in model.weights]
    assert spared == [False, True]

    model.compile(optimizer)
    backup = keras.callbacks.BackupAndRestore(tmp_path)
    backup.set_model(model)
    backup.on_epoch_end(2)
    backup.on_train_begin()
    assert keras_internals.take_restored_epoch(model) == 3
    assert keras_internals.take_restored_epoch(model) is None


@pytest.mark.parametrize(
    "name", sorted({kind.__name__ for kind in ELEMENTWISE} - {"ScheduleFreeAdamW"})
)
def test_a_joined_update_is_the_optimizers_own(name, monkeypatch):
    monkeypatch.setattr(joined, "FEW_VARIABLES", 1)
    options = {"weight_decay": 0.1, "global_clipnorm": 2.0, "use_ema": True}
    options |= {
        "Adam": {"amsgrad": True},
        "SGD": {"gradient_accumulation_steps": 2},
    }.get(name, {})
    results = []
    for together in (False, True):
        weights = [keras.Variable(w, dtype="float32") for w in (A, B[0], B[1, 1])]
        optimizer = getattr(keras.optimizers, name)(
            DECAY if name == "Adam" else 0.5, **options
        )
        optimizer.build(weights)
        assert joined.JoinedUpdate.suits(optimizer, weights)
        update = joined.JoinedUpdate(optimizer, weights) if together else optimizer
        if name != "Adam":
            optimizer.learning_rate = 0.1
        for x in X[:3, 0]:
            slopes = (np.outer(x, x), x, x[0])
            update.apply([keras.ops.convert_to_tensor(slope) for slope in slopes])
        values = [v.numpy() for v in (*weights, *optimizer.variables)]
        results.append(np.concatenate(values, axis=None))
    assert_allclose(results[1], results[0], rtol=1e-5, atol=1e-7)


def test_many_variables_train_as_few_do_and_a_bad_one_is_named(monkeypatch):
    def train():
        with simulator(net := recurrent()) as sim:
            sim.compile(keras.optimizers.Adam(0.01), loss="mse")
            sim.fit(*data(8, 3), verbose=0)
            with pytest.raises(SimulationError, match="encoders of <Ensemble 'pool'"):
                sim.fit(data(8, 3)[0], data(8, 3)[1] * 1e30, verbose=0)
            return sim.data[net.ens].scaled_encoders

    expected = train()
    for module in (joined, steps):
        monkeypatch.setattr(module, "FEW_VARIABLES", 1)
    assert_allclose(train(), expected, rtol=1e-5)
