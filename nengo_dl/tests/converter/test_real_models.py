"""Conversion at full size."""

import pytest

from nengo_dl.benchmarks import convert_applications, convert_mnist
from nengo_dl.benchmarks.fresh import in_fresh_process

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(
    ("name", "fallback"), [("MobileNetV2", "ReLU6"), ("ResNet50", "MaxPooling2D")]
)
def test_a_keras_application_converts_quickly_and_matches(name, fallback):
    result = in_fresh_process(convert_applications.measure, name)
    assert result["falls back"] == [fallback]
    assert result["error"] < 1e-3
    assert result["seconds"] < 120
    assert result["peak MiB"] < 4096


def test_a_calibrated_mnist_network_keeps_its_accuracy_with_spikes():
    result = convert_mnist.measure()
    assert result["Keras accuracy"] > 98
    assert result["spiking accuracy"] >= result["Keras accuracy"] - 0.3
    assert result["mean rate"] <= 250
    assert all(name == blamed for name, blamed in result["starved: blamed"].items())
