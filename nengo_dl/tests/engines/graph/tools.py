"""Calling a graph and taking its gradient, on either backend."""

import warnings

import keras
import numpy as np
import pytest
from keras import ops

import nengo_dl
from nengo_dl.engines.graph import backends

only_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="uses TensorFlow's own interface"
)
only_jax = pytest.mark.skipif(keras.backend.backend() != "jax", reason="about JAX")


def simulator(net, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # classes that have no kernel
        return nengo_dl.Simulator(net, progress_bar=False, **options)


def call(graph, x, **options):
    """The probes for one input, as arrays."""
    x = np.asarray(x, graph.dtype)
    n_steps = np.full((len(x), 1), x.shape[1], "int32")
    return [ops.convert_to_numpy(y) for y in graph([x, n_steps], **options)[:-1]]


class Loss:
    """A fixed random projection of the probes, as a function of input and weights."""

    def __init__(self, graph, x, training=True):
        self.graph, self.training = graph, training
        self.variables = {
            v.path + str(i): v for i, v in enumerate(graph.trainable_weights)
        }
        self.point = {key: v.numpy() for key, v in self.variables.items()}
        self.point["x"] = np.asarray(x, graph.dtype)

    def _tensor(self, point):
        mapping = [(v, v.value) for v in self.graph.variables]
        mapping += [(v, point[key]) for key, v in self.variables.items()]
        n_steps = ops.zeros((*point["x"].shape[:2], 0), "int32")
        with keras.StatelessScope(mapping):
            probes = self.graph([point["x"], n_steps], training=self.training)[:-1]
        rng = np.random.RandomState(1)
        weights = [rng.randn(*y.shape).astype(self.graph.dtype) for y in probes]
        return {
            "loss": sum(ops.sum(y * w) for y, w in zip(probes, weights, strict=True))
        }

    def __call__(self, **changed):
        point = {k: ops.convert_to_tensor(x) for k, x in (self.point | changed).items()}
        return float(self._tensor(point)["loss"])

    def gradient(self):
        point = {key: ops.convert_to_tensor(x) for key, x in self.point.items()}
        one = {"loss": ops.ones((), self.graph.dtype)}
        found = backends.current().pull_back(self._tensor, point, one)
        return {key: ops.convert_to_numpy(x) for key, x in found.items()}


def check_against_finite_differences(loss, step=1e-7):
    """Along a random direction, for the input and for each variable."""
    rng, gradient = np.random.RandomState(2), loss.gradient()
    for key, value in loss.point.items():
        change = rng.randn(*value.shape) * step * max(np.abs(value).max(), 1e-3)
        numeric = (loss(**{key: value + change}) - loss(**{key: value - change})) / 2
        assert numeric != 0, f"{key} has no effect"
        assert np.sum(gradient[key] * change) == pytest.approx(numeric, rel=2e-4), key
