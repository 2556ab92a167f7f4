"""
Takes a Keras classifier through ``fit`` and ``fold`` to nengo-loihi's emulator.

Run it with ``python -m nengo_dl.benchmarks.convert_loihi``. It takes some minutes.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np

import nengo_dl
from nengo_dl.benchmarks.convert_mnist import TEST, TRAIN, digits, trained
from nengo_dl.deploy import loihi

# Images follow one another, and each takes some 50 steps to get through the synapses.
STEPS, SETTLING = 100, 60


def fine_tuned(model: keras.Model) -> nengo_dl.Converter:
    """A conversion with no TensorNode, trained on the chip's neurons and weights."""
    import nengo_loihi

    x, y = (array[TRAIN] for array in digits(model))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*falls back to a TensorNode")
        converter = nengo_dl.Converter(
            model,
            swap_activations={"relu": nengo_loihi.LoihiSpikingRectifiedLinear()},
            calibration_data=x[:200],
            target_rate=70,
        )
    with converter.net:
        nengo_dl.configure_settings(loihi_weights=True)
    converter.net.seed = 0
    with nengo_dl.Simulator(converter.net, minibatch_size=50) as sim:
        sim.compile(keras.optimizers.Adam(1e-3), "sparse_categorical_crossentropy")
        sim.fit(x.reshape(len(x), 1, -1), y[:, None, None], epochs=2, verbose=0)
        return converter.fold(sim, allow_fallback=False, synapse=0.005)


def score(model: keras.Model, folded: nengo_dl.Converter) -> dict[str, float]:
    """Accuracies in per cent on the held-out images."""
    x, y = (array[TEST] for array in digits(model))
    held = x.reshape(len(x), -1).repeat(STEPS, axis=0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "digits.pkl")
        with nengo_dl.Simulator(folded.net, progress_bar=False) as sim:
            sim.export(path, "loihi")
            sim.run_steps(len(held), data={"image": held[None]})
        (emulated,) = loihi.emulate(sys.executable, path, {"image": held})
    here = sim.data[folded.outputs[folded.model.output]]
    steps = np.reshape([here, emulated], (2, len(x), STEPS, -1))
    scores = [model.predict(x, verbose=0), *steps[:, :, SETTLING:].mean(axis=2)]
    right = [100 * float(np.mean(each.argmax(axis=1) == y)) for each in scores]
    return dict(zip(("Keras %", "spiking %", "emulator %"), right, strict=True))


def measure() -> dict[str, float]:
    """Train the model in Keras, and take it the whole way."""
    model = trained("pooled")
    return score(model, fine_tuned(model))


if __name__ == "__main__":
    print(measure())
