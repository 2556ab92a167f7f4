"""
Trains a ReLU convolutional network on MNIST in Keras, and runs it with spikes.

Run it with ``python -m nengo_dl.benchmarks.convert_mnist``.
"""

from typing import Any

import keras
import nengo
import numpy as np

import nengo_dl
from nengo_dl.benchmarks.mnist_data import load

STEPS = 50
SPIKING = {"relu": nengo.SpikingRectifiedLinear()}
_MINIBATCH = 100


def train(images: np.ndarray, labels: np.ndarray, seed: int) -> keras.Model:
    """A classifier that knows nothing of spikes."""
    keras.utils.set_random_seed(seed)
    x = image = keras.Input((28, 28, 1))
    for i, (filters, stride) in enumerate([(16, 1), (32, 2), (64, 2)]):
        conv = keras.layers.Conv2D(
            filters, 3, stride, activation="relu", name=f"conv{i}"
        )
        x = conv(x)
    x = keras.layers.Dense(64, "relu", name="dense")(keras.layers.Flatten()(x))
    model = keras.Model(image, keras.layers.Dense(10, name="logits")(x), name="mnist")
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(images.reshape(-1, 28, 28, 1), labels, 128, epochs=2, verbose=0)
    return model


def run_spiking(converter: Any, images: np.ndarray) -> tuple[np.ndarray, float]:
    """The class of each image, by the mean output over all steps; and the mean rate."""
    ensembles = converter.net.all_ensembles
    with converter.net:
        spikes = nengo.Node(size_in=1)
        for ens in ensembles:
            per_spike = np.full((1, ens.n_neurons), 1 / ens.neuron_type.amplitude)
            nengo.Connection(ens.neurons, spikes, transform=per_spike, synapse=None)
        counter = nengo.Probe(spikes)
    node = converter.inputs[converter.model.input]
    probe = converter.outputs[converter.model.output]
    classes, rates = [], []
    with nengo_dl.Simulator(
        converter.net, minibatch_size=_MINIBATCH, progress_bar=False
    ) as sim:
        for part in np.array_split(images, -(-len(images) // 1000)):
            seen = sim.predict({node: np.tile(part[:, None], (1, STEPS, 1))}, verbose=0)
            classes.append(seen[probe].mean(axis=1).argmax(axis=1))
            rates.append(seen[counter].mean(axis=(1, 2)))
    neurons = sum(ens.n_neurons for ens in ensembles)
    return np.concatenate(classes), float(np.concatenate(rates).mean() / neurons)


def measure(seed: int = 0) -> dict[str, Any]:
    """Accuracies in per cent on the test set, and whom the diagnosis blames."""
    data = load()
    model = train(data.train.images, data.train.labels, seed)
    images, labels = data.test.images, data.test.labels
    logits = model.predict(images.reshape(-1, 28, 28, 1), 500, verbose=0)
    converter = nengo_dl.Converter(
        model, swap_activations=SPIKING, calibration_data=data.train.images[:200]
    )
    converter.net.seed = seed
    sample = data.validation.images[:50]
    blamed = {None: converter.diagnose(sample).layer}
    for layer, scale in converter.scales.items():
        scales = converter.scales | {layer: scale / 100}
        starved = nengo_dl.Converter(
            model, swap_activations=SPIKING, scale_firing_rates=scales
        )
        blamed[layer.name] = starved.diagnose(sample).layer
    classes, rate = run_spiking(converter, images)
    return {
        "Keras accuracy": 100 * float(np.mean(logits.argmax(axis=1) == labels)),
        "spiking accuracy": 100 * float(np.mean(classes == labels)),
        "mean rate": rate,
        "starved: blamed": {name: x and x.name for name, x in blamed.items()},
    }


if __name__ == "__main__":
    for key, value in measure().items():
        print(f"{key}: {value}")
