"""One converted step equals Keras, on graphs that nobody chose."""

import keras
import numpy as np
import pytest

import nengo_dl
from nengo_dl.tests.converter import support
from nengo_dl.tests.converter.random_models import Drawing

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back to a TensorNode")


def seeds(quick, total):
    heavy = [pytest.param(n, marks=pytest.mark.heavy) for n in range(quick, total)]
    return [*range(quick), *heavy]


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_with_no_fallback_nengos_own_simulator_agrees_with_keras(seed):
    drawing = Drawing(seed, native=True, ranks=(1, 2))  # Nengo has no 3-D convolution
    model = drawing.model()
    data = support.samples(model, drawing.rng)
    converter = nengo_dl.Converter(model, False, split_shared_weights=True)
    support.assert_same(
        support.in_nengo(converter, data), support.in_keras(model, data)
    )


@pytest.mark.parametrize("seed", seeds(3, 40))
def test_one_step_and_its_gradients_equal_keras(seed):
    drawing = Drawing(1000 + seed, native=seed % 3 == 0)
    model, rng = drawing.model(), drawing.rng
    data = support.samples(model, rng, count=4)
    before = support.in_keras(model, data)
    targets = [rng.uniform(-1, 1, y.shape) for y in before]
    converter = nengo_dl.Converter(model, split_shared_weights=True)
    feed, probes = support.feed(converter, data), support.probes(converter)

    with nengo_dl.Simulator(converter.net, minibatch_size=4) as sim:
        assert support.n_trainable(sim.keras_model) == support.n_trainable(model)
        first = sim.predict(feed, verbose=0)
        sim.compile(keras.optimizers.SGD(0.2), loss="mse")
        flat = [y.reshape(4, 1, -1) for y in targets]
        sim.fit(feed, dict(zip(probes, flat, strict=True)), verbose=0)
        second = sim.predict(feed, verbose=0)
    how = {"jit_compile" if support.needs_xla(model) else "run_eagerly": True}
    model.compile(keras.optimizers.SGD(0.2), loss=["mse", "mse"], **how)
    model.train_on_batch(data, targets)
    after = support.in_keras(model, data)

    support.assert_same([first[probe] for probe in probes], before)
    for probe, y in zip(probes, after, strict=True):  # the step may have silenced one
        got = second[probe].reshape(y.shape)
        np.testing.assert_allclose(got, y, atol=1e-5 * np.abs(y).max(), rtol=0)
    # One step of SGD changes the output by a multiple of the gradients.
    change = after[0] - before[0]
    assert np.abs(change).max() > 1e-2
    support.assert_same([second[probes[0]] - first[probes[0]]], [change], 1e-3)
