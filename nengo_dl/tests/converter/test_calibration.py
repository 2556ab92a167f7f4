"""Calibration keeps a model's function on few spikes, and says what it reached."""

import warnings
from pathlib import Path

import keras
import nengo
import numpy as np
import pytest
from keras import layers
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl import Converter

SPIKING = nengo.SpikingRectifiedLinear()


def deep(kind="dense", depth=4):
    """ReLU layers with random weights, and sample inputs."""
    keras.utils.set_random_seed(0)
    x = h = keras.Input((32,) if kind == "dense" else (6, 6, 2))
    for _ in range(depth):
        if kind == "dense":
            h = layers.Dense(32, "relu")(h)
        else:
            h = layers.Conv2D(4, 3, padding="same", activation="relu")(h)
    model = keras.Model(x, layers.Dense(5)(layers.Flatten()(h)))
    return model, np.random.RandomState(0).rand(20, *x.shape[1:]).astype("float32")


def shallow():
    """Two layers with stored weights, since each backend would draw other ones."""
    model, samples = deep(depth=2)
    with np.load(Path(__file__).with_name("data") / "shallow.npz") as weights:
        model.set_weights(list(weights.values()))
    return model, samples


def convert(model, samples, neurons=SPIKING, **options):
    return Converter(
        model, swap_activations={"relu": neurons}, calibration_data=samples, **options
    )


def measured(converter, samples, steps=50, skip=0):
    """The relative error of the mean output, and the spikes per neuron and example."""
    model, pools = converter.model, converter.net.all_ensembles
    with converter.net:
        probes = [nengo.Probe(pool.neurons) for pool in pools]
    held = samples.reshape(len(samples), 1, -1).repeat(steps, axis=1)
    with nengo_dl.Simulator(converter.net, minibatch_size=len(samples), seed=0) as sim:
        sim.run_steps(steps, data={converter.inputs[model.input]: held})
    got = sim.data[converter.outputs[model.output]][:, skip:].mean(axis=1)
    wanted = np.array(model(samples))
    spikes = sum(
        sim.data[p].sum() * sim.dt / p.obj.ensemble.neuron_type.amplitude
        for p in probes
    )
    count = len(samples) * converter.net.n_neurons
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted), spikes / count


def test_a_deep_network_keeps_its_function_and_the_report_is_true():
    model, samples = deep(depth=10)
    converter = convert(model, samples)
    error, spikes = measured(converter, samples)
    assert error < 0.1 and spikes < 25
    assert converter.calibration.error == pytest.approx(error, rel=0.4)
    assert converter.calibration.spikes == pytest.approx(spikes, rel=0.03)
    assert "chosen" in str(converter.calibration)
    swaps = converter.swap_activations
    plain = Converter(
        model, swap_activations=swaps, scale_firing_rates=converter.scales
    )
    assert measured(plain, samples)[0] > 2 * error


def test_stated_limits_are_met_or_refused():
    model, samples = shallow()
    exact = convert(model, samples, max_error=0.01, n_steps=30)
    assert exact.calibration.error <= 0.01
    assert convert(model, samples, max_error=0.05).calibration.spikes < 10
    assert measured(exact, samples, 30)[0] < 0.013
    assert 4 < measured(convert(model, samples, max_spikes=5), samples)[1] < 5.1
    with pytest.raises(ValidationError, match="max_error.*at most 1.0%.*or max_spikes"):
        convert(model, samples, max_error=0.01, max_spikes=2, feedback=False)


def test_settings_that_are_given_are_kept():
    model, samples = shallow()
    first = model.layers[1]
    converter = convert(
        model, samples, scale_firing_rates={first: 700}, synapse=0.002, feedback=False
    )
    assert (converter.scales[first], converter.feedback) == (700, False)
    assert converter.synapse == nengo.Lowpass(0.002)


def test_only_a_sample_of_large_data_is_read():
    class Endless:
        shape, read = (10**9, 32), []

        def __len__(self):
            return self.shape[0]

        def __getitem__(self, row):
            self.read.append(row)
            return np.random.RandomState(row).rand(32)

    assert convert(deep(depth=1)[0], Endless()).calibration.error < 0.1
    assert len(Endless.read) <= 128 and max(Endless.read) > 10**8


def test_a_file_of_a_rate_network_loads_into_one_with_feedback(tmp_path):
    model, samples = deep()
    with nengo_dl.Simulator(Converter(model).net) as sim:
        sim.save_params(tmp_path / "rates")
    converter = convert(deep()[0], samples, feedback=True, target_rate=400)
    with nengo_dl.Simulator(converter.net) as sim:
        sim.load_params(tmp_path / "rates")
        sim.save_params(tmp_path / "spikes")
    with nengo_dl.Simulator(Converter(model).net) as sim:
        sim.load_params(tmp_path / "spikes")
        sim.step(data={model.layers[0].name: samples[None, :1]})
    assert np.allclose(sim.data[sim.model.probes[0]], model(samples[:1]), atol=1e-5)


def loihi(kind, **options):
    nengo_loihi = pytest.importorskip("nengo_loihi")
    model, samples = deep(kind)
    neurons = nengo_loihi.LoihiSpikingRectifiedLinear()
    with warnings.catch_warnings(action="ignore"):
        converter = convert(model, samples, neurons, synapse=0.02, **options)
    return converter, samples, measured(converter, samples, 400, skip=200)[0]


@pytest.mark.parametrize("kind", ["dense", "convolutional"])
def test_default_calibration_does_not_overdrive_loihi_neurons(kind):
    assert loihi(kind)[2] <= 1.25 * loihi(kind, target_rate=40)[2]


def test_the_diagnosis_asks_for_lower_rates_where_those_cure_it():
    converter, samples, error = loihi("dense", target_rate=200)
    assert error > 1.25 * loihi("dense", target_rate=40)[2]
    report = converter.diagnose(samples, n_steps=400)
    assert report.setting == "scale_firing_rates"
    assert "Divide every scale" in report.advice


@pytest.mark.filterwarnings("ignore:The network differs")
@pytest.mark.parametrize("neurons", [nengo_dl.NirIF(), nengo_dl.NirLIF()], ids=repr)
def test_nir_neurons_are_calibrated_into_a_chain_that_nir_holds(neurons, tmp_path):
    pytest.importorskip("nir")
    model, samples = shallow()
    converter = convert(model, samples, neurons, n_steps=200)
    with nengo_dl.Simulator(converter.net) as sim:
        assert sim.export(tmp_path / "chain.nir", target="sinabs").error < 0.02
    swaps, scales = converter.swap_activations, converter.scales
    again = Converter(model, swap_activations=swaps, scale_firing_rates=scales)
    error = measured(again, samples, 200)[0]
    assert error == measured(converter, samples, 200)[0] < 0.15
    plain = {layer: float(scale) for layer, scale in scales.items()}
    with warnings.catch_warnings(action="ignore"):
        untrimmed = Converter(model, swap_activations=swaps, scale_firing_rates=plain)
    assert measured(untrimmed, samples, 200)[0] > 2 * error
