"""Calibration hits its target, and the diagnosis names a fault that we planted."""

import keras
import nengo
import numpy as np
import pytest
from keras import layers
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl import Converter
from nengo_dl.tests.converter.support import chain

SPIKING = {"relu": nengo.SpikingRectifiedLinear()}
DATA = np.random.RandomState(0).rand(30, 8)


@pytest.fixture(scope="module")
def model():
    return chain(
        (8,),
        layers.Dense(40, "relu", name="first"),
        layers.Rescaling(30),
        layers.Dense(40, "relu", name="$<second>"),
        layers.Dense(40, "relu", name="third"),
        layers.Dense(4, name="out"),
    )


@pytest.fixture(scope="module")
def calibrated(model):
    return Converter(
        model, swap_activations=SPIKING, calibration_data=DATA, target_rate=400
    )


def test_calibrated_layers_fire_at_the_target_rate_and_nothing_is_blamed(calibrated):
    before = list(calibrated.net.probes)
    report = calibrated.diagnose(DATA, n_steps=100)
    assert calibrated.net.probes == before
    assert (report.layer, report.setting) == (None, None)
    assert report.agreement["out"][-1] > 0.9
    assert report.error["out"][-1] < report.error["out"][0] / 4

    with calibrated.net:
        probes = [nengo.Probe(ens.neurons) for ens in calibrated.net.ensembles]
    with nengo_dl.Simulator(calibrated.net, minibatch_size=30) as sim:
        feed = {
            calibrated.inputs[calibrated.model.input]: np.tile(DATA[:, None], (100, 1))
        }
        seen = sim.predict(feed, verbose=0)
    rates = [seen[p].mean() / p.obj.ensemble.neuron_type.amplitude for p in probes]
    np.testing.assert_allclose(rates, 400, rtol=0.25)
    np.testing.assert_allclose(rates[0], 400, rtol=0.01)  # no spikes come before it
    np.testing.assert_allclose(report.column("mean Hz")[:3], rates, rtol=0.03)
    silent = 100 * np.mean(seen[probes[0]].max(axis=(0, 1)) == 0)
    assert 0 < silent == pytest.approx(report.column("silent %")[0], abs=5)


@pytest.mark.parametrize("name", ["first", "$<second>", "third"])
def test_a_starved_layer_is_named_with_the_scale_that_it_needs(model, calibrated, name):
    layer = model.get_layer(name)
    scales = calibrated.scales | {layer: calibrated.scales[layer] / 200}
    report = Converter(
        model, swap_activations=SPIKING, scale_firing_rates=scales
    ).diagnose(DATA)
    assert (report.layer, report.setting) == (layer, "scale_firing_rates")
    suggested = float(report.advice.split("to about ")[1].split(",")[0])
    assert suggested == pytest.approx(calibrated.scales[layer] / 2, rel=0.02)
    assert name in str(report)
    assert "$<second>" not in report._repr_html_()
    if name == "third":
        figure = report.plot()
        figure.canvas.draw()
        assert len(figure.axes) == 10
        assert figure.axes[4].get_title().startswith("third: mean")


class OneSpike(nengo.SpikingRectifiedLinear):
    def step(self, dt, J, output, voltage):
        super().step(dt, np.minimum(J, 1 / dt), output, voltage)


def test_a_saturated_layer_is_named_and_calibration_avoids_it():
    model = chain((8,), layers.Dense(20, "relu", name="only"))
    swaps = {"relu": OneSpike()}
    report = Converter(model, swap_activations=swaps, scale_firing_rates=1e4).diagnose(
        DATA
    )
    assert "'only'" in report.advice and "cannot fire fast enough" in report.advice
    assert report.column("saturated %")[0] > 30
    converter = Converter(
        model, swap_activations=swaps, calibration_data=DATA, target_rate=900
    )
    peak = np.max(model(DATA)) * converter.scales[model.layers[1]]
    assert 950 < peak < 1100


@pytest.mark.filterwarnings("ignore:.*falls back")
@pytest.mark.parametrize(
    ("options", "layer", "setting"),
    [
        ({"swap_activations": {"relu": nengo.LIF()}}, "conv", "swap_activations"),
        ({"max_to_avg_pool": True}, "pool", "max_to_avg_pool"),
        ({"swap_activations": SPIKING, "scale_firing_rates": 500}, "pool", "synapse"),
    ],
)
def test_other_causes_are_told_apart(options, layer, setting):
    model = chain(
        (8, 1),
        layers.Conv1D(6, 1, activation="relu", use_bias=False, name="conv"),
        layers.Lambda(lambda x: keras.ops.max(x, axis=1), name="pool")
        if setting == "synapse"
        else layers.MaxPooling1D(8, name="pool"),
    )
    report = Converter(model, **options).diagnose(DATA)
    assert (report.layer.name, report.setting) == (layer, setting)
    assert "In a trial, that took" in report.advice


def test_unsettled_synapses_ask_for_more_steps(model, calibrated):
    converter = Converter(
        model,
        swap_activations=SPIKING,
        scale_firing_rates=calibrated.scales,
        synapse=0.01,
    )
    assert converter.diagnose(DATA, n_steps=40).setting == "n_steps"


def test_calibration_keeps_named_scales_and_warns_of_a_dead_layer():
    model = chain(
        (8,),
        layers.Dense(5, "relu", name="kept"),
        layers.Rescaling(-1),
        layers.ReLU(name="dead"),
    )
    with pytest.warns(UserWarning, match="'dead' has a mean output of 0"):
        converter = Converter(
            model, scale_firing_rates={"kept": 3}, calibration_data=DATA
        )
    assert list(converter.scales.values()) == [3, 1]


def test_bad_arguments_are_refused_before_anything_runs(calibrated):
    with pytest.raises(ValidationError, match="n_steps.*got 0"):
        calibrated.diagnose(DATA, n_steps=0)
    with pytest.raises(ValidationError, match=r"\(examples, 8\).*\(30, 50, 8\)"):
        calibrated.diagnose(np.tile(DATA[:, None], (50, 1)))
