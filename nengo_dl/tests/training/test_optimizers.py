"""Training follows that of the same model in plain Keras, step for step."""

import keras
import nengo
import numpy as np
import pytest
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.tests.training.networks import simulator

RNG = np.random.RandomState(0)
X, Y = RNG.randn(12, 32).astype("float32"), RNG.randn(12, 2).astype("float32")
DECAY = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
OPTIMIZERS = {
    name: lambda name=name: getattr(keras.optimizers, name)(
        0.5 if name == "Adadelta" else 0.02
    )
    for name in ("SGD", "RMSprop", "Adam", "Nadam", "Adamax", "Adagrad", "Adadelta")
}
FEATURES = {
    "clipnorm, decay": lambda: keras.optimizers.SGD(
        0.1, clipnorm=0.1, weight_decay=0.1
    ),
    "global clip, schedule": lambda: keras.optimizers.SGD(DECAY, global_clipnorm=0.1),
    "ema": lambda: keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5),
    "accumulation": lambda: keras.optimizers.SGD(0.1, gradient_accumulation_steps=2),
}


def dense():
    first, bias, last = RNG.randn(32, 6) / 4, RNG.randn(6), RNG.randn(6, 2)
    layers = [keras.layers.Dense(6, "relu"), keras.layers.Dense(2, use_bias=False)]
    return layers, [first, bias, last], first.T, bias


def convolutional():
    kernel, last = RNG.randn(3, 3, 2, 3) / 3, RNG.randn(12, 2) / 2
    layers = [
        keras.layers.Reshape((4, 4, 2)),
        keras.layers.Conv2D(3, 3, activation="relu", use_bias=False),
        keras.layers.Flatten(),
        keras.layers.Dense(2, use_bias=False),
    ]
    return (
        layers,
        [kernel, last],
        nengo.Convolution(3, (4, 4, 2), init=kernel),
        np.zeros(12),
    )


@pytest.fixture(scope="module", params=[dense, convolutional])
def twins(request):
    layers, weights, transform, bias = request.param()
    model = keras.Sequential([keras.Input((32,)), *layers])
    biased = len(weights) == 3
    with nengo.Network() as net:
        nengo_dl.configure_settings(trainable=True)
        kind = nengo.RectifiedLinear()
        ens = nengo.Ensemble(
            len(bias), 1, neuron_type=kind, gain=bias * 0 + 1, bias=bias
        )
        net.config[ens.neurons].trainable = biased
        source, out = nengo.Node(np.zeros(32)), nengo.Node(size_in=2)
        first = nengo.Connection(source, ens.neurons, transform=transform, synapse=None)
        last = nengo.Connection(ens.neurons, out, transform=weights[-1].T, synapse=None)
        nengo.Probe(out)
    with simulator(net) as sim:

        def current():
            kernel, readout = sim.data[first].weights, sim.data[last].weights.T
            return (
                [kernel.T, sim.data[ens].bias, readout] if biased else [kernel, readout]
            )

        yield model, weights, sim, current


def follow(twins, make):
    model, start, sim, current = twins
    model.set_weights(start)
    sim.reset()
    trails = []
    for trained, x, y, read, more in (
        (model, X, Y, model.get_weights, {"batch_size": 4}),
        (sim, X[:, None], Y[:, None], current, {}),
    ):
        trail = []
        note = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda _, logs, to=trail, read=read: to.append(read())
        )
        trained.compile(make(), loss="mse", run_eagerly=trained is model)
        sync = Synced()
        trained.fit(
            x, y, epochs=2, shuffle=False, callbacks=[sync, note], verbose=0, **more
        )
        trails.append(
            np.array([np.concatenate(w, axis=None) for w in [*trail, read()]])
        )
    assert trails[0].shape[0] == 7 and np.ptp(trails[0], axis=0).max() > 1e-3
    assert_allclose(trails[1], trails[0], atol=1e-5)


class Synced(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        assert self.model  # on JAX, reading this updates a stock model's variables


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_weights_follow_those_of_keras(twins, name):
    follow(twins, OPTIMIZERS[name])


@pytest.mark.parametrize("twins", [dense], indirect=True)
@pytest.mark.parametrize("name", FEATURES)
def test_optimizer_options_act_as_in_keras(twins, name):
    follow(twins, FEATURES[name])
