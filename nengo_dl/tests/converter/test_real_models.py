"""Conversion at full size."""

import pytest

from nengo_dl.benchmarks import convert_applications, convert_loihi, convert_mnist
from nengo_dl.benchmarks.fresh import in_fresh_process

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize("name", convert_applications.MODELS)
def test_a_keras_application_converts_natively_and_matches(name):
    result = in_fresh_process(convert_applications.measure, name)
    assert result["error"] < 1e-3
    assert result["seconds"] < 120
    assert result["peak MiB"] < 4096


@pytest.mark.parametrize(
    ("name", "spikes"),
    [("residual", 20), ("depthwise", 40), ("pooled", 40), ("GRU", 100), ("LSTM", 100)],
)
def test_a_deep_model_loses_at_most_a_point_with_no_tuning(name, spikes):
    result = convert_mnist.measure(name)
    assert result["Keras %"] > 90
    assert result["spiking %"] >= result["Keras %"] - 1 - 1e-9
    assert result["spikes"] <= spikes


@pytest.mark.filterwarnings("ignore:.*not checked", "ignore:Loihi will give")
def test_a_fine_tuned_classifier_keeps_its_accuracy_in_loihis_emulator():
    result = convert_loihi.measure()
    assert result["emulator %"] >= result["Keras %"] - 1.5 > 90
