"""Models, and ways to run their conversions, for the converter's tests."""

import keras
import nengo
import numpy as np
from numpy.testing import assert_allclose

import nengo_dl


def randomize(model, rng):
    """Give every weight a value far from its default; variances stay positive."""
    for weight in model.weights:
        if "variance" in weight.name:
            weight.assign(rng.uniform(0.5, 2, weight.shape))
        elif weight.dtype.startswith("float"):
            fan_in = np.prod(weight.shape[:-1])
            weight.assign(rng.uniform(-1, 1, weight.shape) * np.sqrt(2 / fan_in))
    return model


def chain(shape, *layers, seed=0, **input_args):
    x = y = keras.Input(shape, **input_args)
    for layer in layers:
        y = layer(y)
    return randomize(keras.Model(x, y), np.random.RandomState(seed))


def samples(model, rng, count=3):
    shapes = [[count] + [n or 5 for n in x.shape[1:]] for x in model.inputs]
    return [rng.uniform(-1, 1, shape).astype("float32") for shape in shapes]


def needs_xla(layer):
    """TensorFlow without oneDNN transposes a channels-first convolution only in XLA."""
    if isinstance(layer, keras.Model):
        return any(map(needs_xla, layer.layers))
    transposed = type(layer).__name__.endswith("DTranspose")
    return transposed and layer.data_format == "channels_first"


def in_keras(model, data):
    plain = keras.Model(model.inputs, model.outputs)
    plain.jit_compile = needs_xla(model)
    results = plain.predict_on_batch(data) if plain.jit_compile else plain(data)
    return [keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(results)]


def feed(converter, data):
    pairs = zip(converter.model.inputs, data, strict=True)
    steps = data[0].shape[1] if converter.temporal_model else 1
    return {converter.inputs[t]: x.reshape(len(x), steps, -1) for t, x in pairs}


def probes(converter):
    return [converter.outputs[y] for y in converter.model.outputs]


def in_nengo(converter, data):
    """The outputs from Nengo's own simulator, which sees one example at each step."""
    for node, x in feed(converter, data).items():
        rows = x.reshape(-1, x.shape[-1])
        node.output = nengo.processes.PresentInput(rows, presentation_time=0.001)
    with nengo.Simulator(converter.net, optimize=False, progress_bar=False) as sim:
        sim.run_steps(len(rows))
    return [sim.data[probe] for probe in probes(converter)]


def in_nengo_dl(converter, data):
    with nengo_dl.Simulator(converter.net, minibatch_size=len(data[0])) as sim:
        seen = sim.predict(feed(converter, data), verbose=0)
    return [seen[probe] for probe in probes(converter)]


def assert_same(got, wanted, tolerance=1e-5):
    for y, z in zip(got, wanted, strict=True):
        assert np.ptp(z) > 0, "a constant output would prove little"
        assert_allclose(y.reshape(z.shape), z, atol=tolerance * np.abs(z).max(), rtol=0)


def n_trainable(model):
    return sum(int(np.prod(w.shape)) for w in model.trainable_weights)
