"""The converter's options, lookups and refusals."""

import keras
import nengo
import numpy as np
import pytest
from keras import layers
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl import Converter
from nengo_dl.plan.trainability import trainability
from nengo_dl.tests.converter import support
from nengo_dl.tests.converter.support import chain

SPIKING = nengo.SpikingRectifiedLinear()


@pytest.fixture
def model():
    return chain(
        (4, 4, 1),
        layers.Conv2D(2, 2, activation="relu", name="conv"),
        layers.UpSampling2D(name="up"),
        layers.Flatten(name="flat"),
        layers.Dense(8, "relu", name="hidden"),
        layers.Dense(3, name="out"),
        name="image",
    )


def test_lookups_take_tensors_lists_and_layers(model):
    converter = Converter(model)
    conv, node = model.get_layer("conv"), converter.inputs[model.input]
    assert node is converter.inputs[model.inputs] is converter.inputs[model.layers[0]]
    assert (node.label, node.size_out, converter.net.label) == ("image", 16, model.name)
    assert converter.layers[conv] is converter.layers[conv.output]
    assert converter.layers[conv].ensemble.label == "conv.0"
    assert converter.layers[model.get_layer("flat")].label == "up.0"
    assert converter.outputs[model.layers[-1]] is converter.outputs[model.output]
    assert list(converter.outputs.values()) == converter.net.all_probes
    assert list(converter.inputs) == model.inputs
    assert len(converter.layers) == len(model.layers)
    for stranger in (keras.Input((2,)), layers.Dense(2), "conv"):
        assert stranger not in converter.layers
    with pytest.raises(KeyError, match="'conv' is not an output"):
        converter.outputs[conv]


def test_each_use_of_a_shared_layer_has_its_own_object_and_weights():
    dense, x = layers.Dense(2, name="shared"), keras.Input((2,))
    dense(keras.Input((2,)))  # a use in some other model
    first = dense(x)
    second = dense(first)
    model = keras.Model(x, layers.Rescaling(2)(second))
    with pytest.raises(ValueError, match="'shared' is applied 2 times.*split_shared"):
        Converter(model)
    converter = Converter(model, split_shared_weights=True)
    assert [converter.layers[y].label for y in (first, second)] == [
        "shared.0",
        "shared.1",
    ]
    with pytest.raises(KeyError, match="gives 2 tensors"):
        converter.layers[dense]
    with pytest.raises(ValueError, match="6 trainable parameters.*has 12"):
        converter.verify(training=True)


def test_the_layers_of_sequential_and_nested_models_can_be_looked_up(rng):
    inner = keras.Sequential([layers.Dense(3, "relu", name="deep")], name="inner")
    model = keras.Sequential([keras.Input((2,)), layers.Dense(4, name="first"), inner])
    model.add(layers.Dense(2))
    with pytest.warns(UserWarning, match="Sequential"):
        converter = Converter(
            support.randomize(model, rng), scale_firing_rates={inner: 5}
        )
    assert converter.layers[model.layers[0]].label == "first.0"
    assert converter.layers[model.layers[0].output].label == "first.0"
    assert converter.layers[inner] is converter.layers[inner.layers[0].output]
    assert converter.net.networks[0].ensembles == [converter.layers[inner].ensemble]
    assert converter.scales == {inner.layers[0]: 5}
    assert converter.outputs[converter.model.output] is converter.outputs[model.outputs]
    assert converter.inputs[converter.model.input] is converter.inputs[model.inputs]


def test_swaps_apply_before_and_after_the_default_choice():
    made = [layers.Dense(2, name) for name in ("relu", "elu", "tanh", None)] + [
        layers.ReLU()
    ]
    swaps = {
        "elu": keras.activations.relu,
        nengo.RectifiedLinear(): SPIKING,
        keras.activations.tanh: nengo.LIF(),
        nengo.LIFRate(): nengo.LIF(),
    }
    with pytest.warns(UserWarning, match=r"key LIFRate\(\), which matches no"):
        converter = Converter(chain((2,), *made), False, swap_activations=swaps)
    types = [ens.neuron_type for ens in converter.net.ensembles]
    assert types == [SPIKING, SPIKING, nengo.LIF(), SPIKING]


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_the_synapse_is_on_all_that_leaves_neurons_and_nothing_else():
    x = keras.Input((3, 2))
    spikes = layers.ReLU()(x)
    after = [
        layers.UpSampling1D(),
        layers.LayerNormalization(),
        layers.Conv1D(1, 2, 1, "causal"),
    ]
    ends = [layer(spikes) for layer in after] + [spikes * x, spikes]
    net = Converter(keras.Model(x, ends), synapse=0.01).net
    from_neurons = [c for c in net.connections if c.pre_obj == net.ensembles[0].neurons]
    assert len(from_neurons) == 4
    for conn in net.connections:
        assert conn.synapse == (nengo.Lowpass(0.01) if conn in from_neurons else None)
    assert [p.synapse for p in net.probes] == [None] * 4 + [nengo.Lowpass(0.01)]


def test_a_file_means_the_same_across_scales_swaps_and_synapses(model, rng, tmp_path):
    data = [np.abs(support.samples(model, rng)[0])]
    (wanted,) = support.in_keras(model, data)
    with nengo_dl.Simulator(Converter(model, scale_firing_rates=3).net) as sim:
        sim.save_params(tmp_path / "trained")
    support.randomize(model, rng)

    converter = Converter(
        model,
        swap_activations={"relu": SPIKING},
        scale_firing_rates={"conv": 2e4, model.get_layer("hidden"): 5e4},
        synapse=0.002,
    )
    feed = {
        node: np.tile(x, (1, 60, 1))
        for node, x in support.feed(converter, data).items()
    }
    with nengo_dl.Simulator(converter.net, minibatch_size=3) as sim:
        sim.load_params(tmp_path / "trained")
        got = sim.predict(feed, verbose=0)[converter.outputs[model.output]]
    support.assert_same([got[:, 30:].mean(axis=1)], [wanted], tolerance=0.01)


def test_verify_passes_in_training_and_fails_on_a_changed_network(model):
    converter = Converter(model)
    before = model.get_weights()
    assert converter.verify(training=True)
    assert not np.array_equal(model.get_weights()[-1], before[-1])
    with pytest.raises(ValueError, match="Output 'out' differs from Keras"):
        converter.verify()  # the Keras model has been trained since


def test_a_float64_model_keeps_its_precision(rng):
    pytest.importorskip("tensorflow")
    model = chain((3,), layers.Dense(4, "tanh", dtype="float64"), dtype="float64")
    assert Converter(model).verify(inputs=rng.rand(2, 3), atol=0, rtol=1e-12)


def test_converting_leaves_the_model_and_an_open_network_as_they_were(model):
    config, weights = model.get_config(), model.get_weights()
    with nengo.Network() as outer:
        outer.config[nengo.Connection].transform = 5
        converter = Converter(model)
        with pytest.raises(TypeError):
            Converter(chain((2,), layers.Dense(2), layers.Softmax()), False)
    assert outer.networks == [converter.net]
    assert model.get_config() == config
    model.set_weights([w + 1 for w in weights])
    got = support.in_nengo(converter, [np.ones((1, 4, 4, 1))])
    model.set_weights(weights)
    support.assert_same(got, support.in_keras(model, [np.ones((1, 4, 4, 1))]))


class Subclassed(keras.Model):
    def call(self, x):
        return x


class Overridden(keras.Sequential):
    def call(self, x):
        return -super().call(x)


def masked():
    return chain((3, 2), layers.Masking(name="pad"), layers.GRU(2, name="gru"))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: "model.keras", TypeError, "got str.*load_model"),
        (
            lambda: keras.Sequential([layers.Dense(2)], name="s"),
            ValueError,
            "'s' is not built",
        ),
        (lambda: Subclassed(name="mine"), ValueError, "'mine' is a subclassed model"),
        (
            lambda: Overridden([keras.Input((2,)), layers.Dense(2)]),
            ValueError,
            "subclassed",
        ),
        (
            lambda: chain((None, 2), layers.ReLU(), name="x"),
            ValueError,
            "'x'.*temporal_model",
        ),
        (masked, TypeError, "'gru' uses the mask that layer 'pad' makes"),
    ],
)
def test_a_model_that_cannot_be_read_is_refused_with_the_reason(make, error, message):
    with pytest.raises(error, match=message):
        Converter(make())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale_firing_rates": 0}, "above 0, got 0"),
        ({"scale_firing_rates": float("nan")}, "above 0"),
        ({"scale_firing_rates": [1, 2]}, "above 0"),
        ({"scale_firing_rates": {"conv": -1}}, "above 0"),
        ({"scale_firing_rates": {"cnov": 2}}, "'cnov' matches 0"),
        ({"swap_activations": {"relu": nengo.LIF}}, r"Write LIF\(\)"),
        ({"swap_activations": {"rleu": SPIKING}}, "swap_activations.*'rleu'"),
        ({"swap_activations": SPIKING}, "expected a dict"),
        ({"synapse": "fast"}, "synapse"),
        ({"target_rate": 100}, "give calibration_data"),
        ({"max_error": 0.1}, "give calibration_data"),
        ({"calibration_data": np.ones((1, 16)), "max_spikes": -1}, "above 0"),
        ({"calibration_data": np.ones((1, 16)), "n_steps": 2.5}, "n_steps"),
        (
            {"calibration_data": np.ones((1, 16)), "target_rate": 9, "max_error": 1},
            "target_rate fixes the rates",
        ),
        ({"feedback": "yes"}, "True, False or None"),
        (
            {"calibration_data": np.ones((3, 5))},
            r"'image' needs.*\(examples, 4, 4, 1\)",
        ),
        ({"calibration_data": np.ones((0, 4, 4, 1))}, "needs numbers"),
        ({"calibration_data": np.full((1, 16), np.nan)}, "NaN"),
        ({"calibration_data": np.ones((1, 16)), "scale_firing_rates": 2}, "leave none"),
    ],
)
def test_a_bad_option_is_refused_by_name(model, options, message):
    with pytest.raises(ValidationError, match=message):
        Converter(model, **options)


def test_an_option_with_no_effect_warns(model):
    with pytest.warns(UserWarning, match="'out', which has no neurons"):
        Converter(model, scale_firing_rates={"out": 10})
    with pytest.warns(UserWarning, match="'half' computes in float16"):
        Converter(chain((2,), layers.Dense(2, dtype="mixed_float16", name="half")))


def test_a_converted_network_can_be_frozen_as_a_whole(model):
    net = Converter(model).net
    assert any(trainability(net)[c] is not False for c in net.connections)
    with net:
        nengo_dl.configure_settings(trainable=False)
    assert set(trainability(net).values()) == {False}
