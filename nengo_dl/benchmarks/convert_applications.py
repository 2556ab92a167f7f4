"""
Converts MobileNetV2 and ResNet50, and compares their logits with Keras'.

Run it with ``python -m nengo_dl.benchmarks.convert_applications``.
"""

import time
from typing import Any

import numpy as np

import nengo_dl
from nengo_dl.benchmarks.fresh import in_fresh_process, peak_mib
from nengo_dl.tables import Table

MODELS = ("MobileNetV2", "ResNet50")
_SHAPE, _EXAMPLES = (64, 64, 3), 4


def _images(count: int, seed: int) -> np.ndarray:
    """Noise with a brightness and a contrast of its own for each image and colour."""
    rng = np.random.RandomState(seed)
    level, contrast = rng.uniform(-0.5, 0.5, (2, count, 1, 1, 3))
    return (level + contrast * rng.uniform(-1, 1, (count, *_SHAPE))).astype("float32")


def _model(name: str) -> Any:
    """
    The model with random weights, and with statistics from sample images.

    With its initial statistics the logits would hardly depend on the image.
    """
    import keras

    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(
        input_shape=_SHAPE, weights=None, classifier_activation=None
    )
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(_images(32, seed=0), training=True)
    return model


def measure(name: str) -> dict[str, Any]:
    """Convert and run one model. The error is relative to the spread across images."""
    model, images = _model(name), _images(_EXAMPLES, seed=1)
    wanted = np.asarray(model(images))
    start, cpu_start = time.perf_counter(), time.process_time()
    converter = nengo_dl.Converter(model, allow_fallback=False, inference_only=True)
    feed = {converter.inputs[model.input]: images.reshape(_EXAMPLES, 1, -1)}
    with nengo_dl.Simulator(
        converter.net, minibatch_size=_EXAMPLES, progress_bar=False
    ) as sim:
        got = sim.predict(feed, verbose=0)[converter.outputs[model.output]][:, 0]
    return {
        "model": name,
        "seconds": time.perf_counter() - start,
        "CPU seconds": time.process_time() - cpu_start,
        "peak MiB": round(peak_mib()),
        "error": float(np.abs(got - wanted).max() / wanted.std(axis=0).mean()),
    }


if __name__ == "__main__":
    from nengo_dl.benchmarks import convert_applications as importable

    results = [in_fresh_process(importable.measure, name) for name in MODELS]
    print(Table("Converted at 64 by 64", results[0], [x.values() for x in results]))
