"""Compares a converted network with its Keras model."""

import math
from typing import Any

import keras
import numpy as np

from nengo_dl._support.messages import brief
from nengo_dl.converter import options
from nengo_dl.converter.conversion import Conversion
from nengo_dl.converter.graph import functional
from nengo_dl.converter.samples import checked_samples
from nengo_dl.simulator import Simulator

_EXAMPLES, _STEPS, _EPOCHS, _LEARNING_RATE = 2, 10, 3, 0.1


def verify(
    converter: Conversion, training: bool, inputs: Any, atol: float, rtol: float
) -> bool:
    """See `Converter.verify`."""
    model, timed = functional(converter.model), converter.temporal_model
    if np.ndim(training) > 0:
        problem = f"expected True or False, got {brief(training)}. Write inputs=..."
        raise options.refuse("verify.training", problem)
    if training and converter.inference_only:
        raise options.refuse(
            "verify.training",
            "this network cannot be trained. Convert without inference_only=True.",
        )
    if training and any(value.final for value in converter.graph.outputs):
        raise options.refuse(
            "verify.training",
            "Keras has only an RNN's last state, and the network has every step, so "
            "their losses differ. Leave training out.",
        )
    if inputs is None:
        inputs = [np.ones(_default_shape(tensor)) for tensor in model.inputs]
    flat = checked_samples("verify.inputs", model, inputs, timed)
    lead = flat[0].shape[: 1 + timed]
    shaped = [
        x.reshape(lead + tuple(tensor.shape[len(lead) :]))
        for x, tensor in zip(flat, model.inputs, strict=True)
    ]
    feed = {converter.inputs[t]: x for t, x in zip(model.inputs, flat, strict=True)}
    probes = converter.probes

    net = converter.net
    with Simulator(net, minibatch_size=lead[0], progress_bar=False) as sim:
        if training:
            _compare_counts(model, sim)
        if training and model.trainable_weights:
            _train_both(model, shaped, sim, feed, probes)
        got = sim.predict(feed, verbose=0)
    ends = zip(model.output_names, converter.graph.outputs, probes, strict=True)
    for (name, value, probe), wanted in zip(ends, _predict(model, shaped), strict=True):
        seen = got[probe][:, -1] if value.final else got[probe]
        _compare(converter, name, seen.reshape(wanted.shape), wanted, atol, rtol)
    return True


def _default_shape(tensor: Any) -> list[int]:
    return [_EXAMPLES] + [length or _STEPS for length in tensor.shape[1:]]


def _predict(model: keras.Model, inputs: list[np.ndarray]) -> list[np.ndarray]:
    with keras.StatelessScope():
        results = keras.tree.flatten(model(inputs, training=False))
    return [keras.ops.convert_to_numpy(y) for y in results]


def _compare_counts(model: keras.Model, sim: Simulator) -> None:
    theirs, ours = (
        sum(math.prod(w.shape) for w in x.trainable_weights)
        for x in (model, sim.keras_model)
    )
    if ours != theirs:
        raise ValueError(
            f"The Keras model has {theirs} trainable parameters, but the network has "
            f"{ours}. split_shared_weights, or a change of `trainable`, causes this."
        )


def _train_both(
    model: Any, shaped: Any, sim: Simulator, feed: Any, probes: Any
) -> None:
    count, steps, _ = next(iter(feed.values())).shape
    targets = [np.ones_like(y) for y in _predict(model, shaped)]
    model.compile(keras.optimizers.SGD(_LEARNING_RATE), loss=["mse"] * len(targets))
    model.fit(shaped, targets, count, _EPOCHS, verbose=0, shuffle=False)

    sim.compile(keras.optimizers.SGD(_LEARNING_RATE), loss=dict.fromkeys(probes, "mse"))
    ones = {probe: np.ones((count, steps, probe.size_in)) for probe in probes}
    sim.fit(feed, ones, epochs=_EPOCHS, verbose=0, shuffle=False)


def _compare(
    converter: Conversion, name: str, got: Any, expected: Any, atol: float, rtol: float
) -> None:
    # An entry near zero is a sum of larger terms, and carries their rounding error.
    allowed = atol + rtol * np.max(np.abs(expected))
    error = np.max(np.abs(got - expected))
    if error <= allowed:
        return
    changes = ("swap_activations", "synapse", "max_to_avg_pool")
    used = [option for option in changes if getattr(converter, option)]
    hint = f" This is expected with {' and '.join(used)}." if used else ""
    raise ValueError(
        f"Output {name!r} differs from Keras by up to {error:.3g}, where {allowed:.3g} "
        f"is allowed.{hint} Converter.diagnose compares the two layer by layer."
    )
