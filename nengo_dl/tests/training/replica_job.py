"""
Training jobs that ``test_replicas`` runs on one device and on several.

Devices must be set up before a backend starts, so the latter get their own process:
``python -m nengo_dl.tests.training.replica_job MODE FOLDER``.
"""

import contextlib
import os
import pickle
import signal
import sys
from pathlib import Path

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, ValidationError

import nengo_dl
from nengo_dl.tests.training.networks import data, linear, recurrent, simulator


def training(scope, callbacks=()):
    """Minibatches of 4, 4 and 3, and for validation one that leaves a replica idle."""
    net, (x, y) = recurrent(), data(12, 4)
    weight = np.linspace(0.5, 2, 12)
    with scope():
        sim = simulator(net)
        optimizer = keras.optimizers.SGD(
            0.05,
            momentum=0.9,
            global_clipnorm=0.5,
            weight_decay=0.1,
            use_ema=True,
            ema_momentum=0.5,
        )
    with sim:
        sim.compile(optimizer, loss="mse", metrics="mae")
        history = sim.fit(
            x[:11],
            y[:11],
            sample_weight=weight[:11],
            validation_data=(x[11:], y[11:]),
            epochs=3,
            callbacks=list(callbacks),
            verbose=0,
        ).history
        weights = [variable.numpy() for variable in sim.keras_model.trainable_weights]
        return {
            "weights": np.concatenate(weights, axis=None),
            **{name: values[-2:] for name, values in history.items()},
        }


def state(scope):
    """Noise of both kinds, saved state, and weights that each example learns."""
    net, (x, _) = recurrent(nengo.PoissonSpiking(nengo.Sigmoid())), data(8, 6)
    with net:
        out = nengo.Node(size_in=2)
        rule = nengo.Connection(net.ens, out, learning_rule_type=nengo.PES(1e-3))
        nengo.Connection(net.x[:2], rule.learning_rule)
        shaken = nengo.Ensemble(3, 1, noise=nengo.processes.WhiteNoise())
        noise = nengo.Probe(shaken.neurons, "input")
    with scope():
        sim = simulator(net)
    with sim:
        found = sim.predict(x, stateful=True, verbose=0)
        return {
            "spikes": found[net.out],
            "noise": found[noise],
            "learned": sim.data[rule].weights,
            "n_steps": sim.n_steps,
        }


def idle(scope):
    """A last minibatch of 1, with no clipping, which takes another path."""
    net, (x, y) = linear(), data(5)
    with scope():
        sim = simulator(net)
    with sim:
        sim.compile(
            "adam", loss={net.out: keras.losses.MeanSquaredError(reduction="sum")}
        )
        log = sim.fit(x, {net.out: y}, epochs=2, verbose=0).history
        outputs = sim.predict(x, verbose=0)[net.out]
        return {"idle outputs": outputs, "idle loss": log["loss"]}


def normalization(scope):
    """The weights of a BatchNormalization after two minibatches."""
    x, y = (a[:, :1, :2] for a in data(8))
    with scope():
        layer = keras.layers.BatchNormalization(momentum=0.5)
        with nengo.Network(seed=0) as net:
            nengo.Probe(nengo_dl.Layer(layer)(nengo.Node([0, 0])))
        with simulator(net) as sim:
            sim.compile(keras.optimizers.SGD(0.1), loss="mse")
            sim.fit(x, y, shuffle=False, verbose=0)
    return {"normalized": layer.get_weights()}


def refusals(scope):
    with scope(), pytest.raises(ValidationError, match="2 replicas.*such as 4 or 6"):
        simulator(linear(), 5)
    if keras.backend.backend() == "tensorflow":
        with scope():
            sim = simulator(linear())
        with sim, pytest.raises(SimulationError, match="SGD .* outside"):
            sim.compile(keras.optimizers.SGD(), loss="mse")
            sim.evaluate(data()[0], {"out": data()[1]})
    return {}


def _cluster(scope, folder, mode, index):
    def die(batch, logs):
        if mode == "killed" and index == 1 and len(epochs) == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    epochs = []
    callbacks = [
        keras.callbacks.BackupAndRestore(folder / "backup"),
        keras.callbacks.CSVLogger(folder / f"log{index}.csv"),
        keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, _: epochs.append(epoch), on_train_batch_end=die
        ),
    ]
    resumed = training(scope, callbacks)
    with scope():
        sim = simulator(linear(), seed=index)
    with sim:
        sim.save_params(folder / f"params{index}")
        with pytest.raises(SimulationError, match="differ in their seed"):
            sim.predict(n_steps=1)
    return {"epochs": epochs, **resumed}


def everything(scope=contextlib.nullcontext):
    return training(scope) | state(scope) | idle(scope)


def main(mode, folder, index="0"):
    if mode == "jax":
        scope = keras.distribution.DataParallel().scope
    else:
        import tensorflow as tf

        if mode == "mirrored":
            (cpu,) = tf.config.list_physical_devices("CPU")
            halves = [tf.config.LogicalDeviceConfiguration()] * 2
            tf.config.set_logical_device_configuration(cpu, halves)
            scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope
        else:
            scope = tf.distribute.MultiWorkerMirroredStrategy().scope
    if mode in ("jax", "mirrored"):
        found = everything(scope) | normalization(scope) | refusals(scope)
    else:
        found = (
            _cluster(scope, Path(folder), mode, int(index)) | state(scope) | idle(scope)
        )
        found |= normalization(scope)
    (Path(folder) / f"found{index}.pickle").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
