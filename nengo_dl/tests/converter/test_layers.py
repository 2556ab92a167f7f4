"""Single layers, with the options that random graphs leave out."""

import inspect

import keras
import nengo
import numpy as np
import pytest
from keras import layers

import nengo_dl
from nengo_dl import Converter, TensorNode
from nengo_dl.tests.converter import support
from nengo_dl.tests.converter.support import chain

FIRST = {"data_format": "channels_first"}


def dense6():
    return layers.Dense(9, "relu6")


NATIVE = {
    "dense on three axes": ((2, 3, 4), lambda: layers.Dense(5, "relu")),
    "grouped": ((5, 5, 6), lambda: layers.Conv2D(4, 2, groups=2)),
    "causal": ((6, 2), lambda: layers.Conv1D(3, 3, 2, "causal")),
    "stride above width": ((3, 2, 2), lambda: layers.Conv2DTranspose(2, (1, 2), 3)),
    "output padding": (
        (4, 2),
        lambda: layers.Conv1DTranspose(2, 3, 2, output_padding=1),
    ),
    "same, with output padding": (
        (4, 3, 2),
        lambda: layers.Conv2DTranspose(2, 3, 2, "same", output_padding=(0, 1)),
    ),
    "same average": ((5, 4, 2), lambda: layers.AveragePooling2D((4, 3), 2, "same")),
    "3-D average": ((2, 3, 4, 3), lambda: layers.AveragePooling3D(2, 1, **FIRST)),
    "flatten moves channels": ((2, 3, 4), lambda: layers.Flatten(**FIRST)),
    "repeat": ((3,), lambda: layers.RepeatVector(2)),
    "rescale by channel": ((2, 2, 3), lambda: layers.Rescaling([1, 2, 3], [4, 5, 6])),
    "normalise all": ((2, 3), lambda: layers.Normalization(None, 0.5, 4.0)),
    "batch norm": ((3, 4), lambda: layers.BatchNormalization(1, scale=False)),
    "dropout": ((4,), lambda: layers.Dropout(0.5)),
    "noise": ((4,), lambda: layers.GaussianNoise(0.5)),
    "dilated": ((9, 8, 2), lambda: layers.Conv2D(3, (3, 2), dilation_rate=(2, 3))),
    "dilated, same": (
        (7, 6, 2),
        lambda: layers.SeparableConv2D(3, (2, 3), 1, "same", dilation_rate=(3, 4)),
    ),
    "dilated, causal": ((7, 2), lambda: layers.Conv1D(3, 3, 1, "causal", None, 2)),
    "capped": ((9,), lambda: layers.ReLU(0.4)),
    "relu6": ((9,), lambda: keras.Sequential([layers.Rescaling(30), dense6()])),
    "maximum": ((7, 6, 2), lambda: layers.MaxPooling2D((3, 2), 2, "same")),
    "global maximum": ((2, 7), lambda: layers.GlobalMaxPooling1D(**FIRST)),
    "softmax": ((2, 3), lambda: layers.Dense(4, "softmax")),
    "softmax layer": ((2, 3), layers.Softmax),
    "regulariser": ((4,), lambda: layers.Dense(2, kernel_regularizer="l2")),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("case", NATIVE)
def test_a_native_layer_equals_keras_in_nengos_simulator(case, rng):
    shape, make = NATIVE[case]
    model = chain(shape, make())
    converter = Converter(model, allow_fallback=False, inference_only=True)
    data = support.samples(model, rng)
    support.assert_same(
        support.in_nengo(converter, data), support.in_keras(model, data)
    )


class Doubled(layers.Dense):
    def call(self, x):
        return 2 * super().call(x)


NOT_NATIVE = {
    "dilation_rate": lambda: layers.Conv1DTranspose(2, 2, dilation_rate=2),
    "bias_constraint": lambda: layers.Conv1D(2, 2, bias_constraint="non_neg"),
    "activity_regularizer": lambda: layers.Identity(
        activity_regularizer=keras.regularizers.L1()
    ),
    "lora_enabled": lambda: layers.Dense(2, lora_rank=1),
    "max_value": lambda: layers.ReLU(0.5, negative_slope=0.1),
    "threshold": lambda: layers.ReLU(threshold=0.5),
    "trainable=False": layers.BatchNormalization,
    "inference_only": lambda: layers.Dropout(0.5),
    "activation 'softmax'": lambda: layers.Dense(3, "softmax"),
    "no converter for Doubled": lambda: Doubled(2, lambda x: x * x),
    "no converter for GRU": lambda: layers.GRU(2),
    "no converter for Lambda": lambda: layers.Lambda(lambda x: x[:, 1] ** 2),
}


@pytest.mark.parametrize("reason", NOT_NATIVE)
def test_without_fallback_the_error_names_the_layer_and_the_reason(reason):
    layer = NOT_NATIVE[reason]()
    with pytest.raises(TypeError, match=f"'{layer.name}'.*{reason}"):
        Converter(chain((5, 2), layer), allow_fallback=False)


def test_every_layer_that_falls_back_warns_and_equals_keras(rng):
    x = keras.Input((5, 2))
    made = [make() for make in NOT_NATIVE.values()]
    model = support.randomize(keras.Model(x, [layer(x) for layer in made]), rng)
    with pytest.warns(UserWarning, match="falls back") as caught:
        converter = Converter(model)
    for layer in made:
        assert any(f"'{layer.name}'" in str(w.message) for w in caught)
        node = converter.layers[layer]
        assert isinstance(node, TensorNode)
        assert not {id(w) for w in layer.weights} & {
            id(w) for w in node.tensor_func.weights
        }
    data = support.samples(model, rng)
    got = support.in_nengo_dl(converter, data)
    support.assert_same(got, support.in_keras(model, data))


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_fallback_takes_several_tensors_integers_and_operations(rng):
    words, x = keras.Input((4,), dtype="int32"), keras.Input((4, 3))
    mixed = layers.Attention()([layers.Embedding(6, 3)(words), x])
    sequence, state = layers.GRU(2, return_sequences=True, return_state=True)(mixed)
    model = keras.Model([words, x], [sequence[:, 1:, ::-1] * 3, state])
    converter = Converter(support.randomize(model, rng))
    data = [rng.randint(6, size=(3, 4)), support.samples(model, rng)[1]]
    wanted = support.in_keras(model, data)
    support.assert_same(support.in_nengo_dl(converter, data), wanted)

    for node in converter.net.all_nodes:  # as when a model that holds it is saved
        if isinstance(node, TensorNode):
            config = keras.saving.serialize_keras_object(node.tensor_func)
            again = keras.saving.deserialize_keras_object(config)
            given = keras.ops.ones((2, *node.shape_in))
            again(given)
            again.set_weights(node.tensor_func.get_weights())
            np.testing.assert_allclose(again(given), node.tensor_func(given), atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_a_mode_that_the_model_forces_on_a_layer_is_kept():
    x = keras.Input((200,))
    block = chain((200,), layers.Dropout(0.5))
    always, never = block(x, training=True), layers.Dropout(0.5)(x, training=False)
    converter = Converter(keras.Model(x, [always, never]))
    assert converter.layers[never] is converter.inputs[x]
    dropped, _ = support.in_nengo_dl(converter, [np.ones((2, 200))])
    assert set(np.unique(dropped)) == {0, 2}


def test_tensorflows_own_relu_converts_natively_and_in_a_fallback(rng):
    tf = pytest.importorskip("tensorflow")
    native = layers.Dense(6, tf.nn.relu)
    model = chain((3,), native, layers.Dense(6, tf.nn.relu, bias_constraint="non_neg"))
    with pytest.warns(UserWarning, match="bias_constraint"):
        converter = Converter(
            model, swap_activations={tf.nn.relu: nengo.RectifiedLinear()}
        )
    assert converter.layers[native].ensemble.neuron_type == nengo.RectifiedLinear()
    assert converter.verify(inputs=support.samples(model, rng))


def test_augmentation_vanishes_outside_training(rng):
    known = [cls for cls in Converter.converters if "preprocessing" in cls.__module__]
    made = []
    for cls in set(known) - {layers.Rescaling, layers.Normalization}:
        needed = inspect.signature(cls).parameters.values()
        count = sum(p.default is p.empty and p.kind != p.VAR_KEYWORD for p in needed)
        made.append(cls(*[4 if cls is layers.RandomCrop else 1] * count))
    model = chain((4, 4, 3), *made)
    converter = Converter(model, allow_fallback=False, inference_only=True)
    assert len(made) > 15
    assert converter.layers[model.output] is converter.inputs[model.input]
    images = rng.uniform(0, 255, (2, 4, 4, 3)).astype("float32")
    np.testing.assert_array_equal(model(images, training=False), images)


class Late(layers.Dense):
    def call(self, x):
        return super().call(x) - 1


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_a_layer_that_falls_back_leaves_a_last_relu_outside(rng):
    last = layers.Dense(6, "relu", kernel_constraint="unit_norm")
    model = chain((3,), Late(6, "relu"), last)
    spiking = nengo.SpikingRectifiedLinear()
    converter = Converter(model, swap_activations={"relu": spiking})
    assert converter.net.all_ensembles == [converter.layers[last].ensemble]
    assert converter.layers[last].ensemble.neuron_type == spiking
    assert last.activation is keras.activations.relu
    assert Converter(model).verify(True, support.samples(model, rng))


@pytest.mark.parametrize("synapse", [None, 0.003])
def test_a_maximum_and_a_ceiling_hold_with_spikes_in_nengos_simulator(synapse, rng):
    model = chain(
        (4, 4, 2), layers.ReLU(0.8, name="relu"), layers.MaxPooling2D(3, 2, "same")
    )
    converter = Converter(
        model,
        allow_fallback=False,
        swap_activations={"relu": nengo.SpikingRectifiedLinear()},
        scale_firing_rates={"relu": 2000},
        synapse=synapse,
    )
    assert all(ens.neuron_type.spiking for ens in converter.net.all_ensembles)
    image = rng.uniform(-1.5, 1, (1, 4, 4, 2))
    (got,) = support.in_nengo(converter, [image.repeat(200, axis=0)])
    support.assert_same([got[50:].mean(axis=0)], support.in_keras(model, [image]), 0.06)


def test_max_to_avg_pool_gives_the_average(rng):
    model = chain(
        (4, 4, 2), layers.MaxPooling2D(3, 1, "same"), layers.GlobalMaxPooling2D()
    )
    average = chain(
        (4, 4, 2),
        layers.AveragePooling2D(3, 1, "same"),
        layers.GlobalAveragePooling2D(),
    )
    data = support.samples(model, rng)
    got = support.in_nengo(Converter(model, False, max_to_avg_pool=True), data)
    support.assert_same(got, support.in_keras(average, data))


@pytest.mark.filterwarnings("ignore:.*falls back")
def test_a_temporal_model_runs_its_time_axis_as_steps(rng):
    model = chain(
        (None, 4, 2),
        layers.TimeDistributed(layers.Conv1D(3, 2, activation="relu")),
        layers.Dense(2, "softplus"),
        layers.TimeDistributed(chain((3, 2), layers.Flatten(), layers.Dense(4))),
        layers.LSTM(3, return_sequences=True),
        layers.BatchNormalization(trainable=False),
        layers.LayerNormalization(),
    )
    converter = Converter(model, temporal_model=True)
    assert converter.inputs[model.input].size_out == 8
    assert converter.verify(inputs=support.samples(model, rng), rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*falls back")
@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Conv1D(2, 2, 2, padding="causal"),
        lambda: layers.Conv1D(2, 2, padding="causal", bias_constraint="non_neg"),
        lambda: layers.ZeroPadding1D((1, 0)),
        lambda: layers.Softmax(axis=1),
        lambda: layers.Permute((2, 1)),
        lambda: layers.LSTM(2, go_backwards=True),
        lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True)),
        layers.GlobalAveragePooling1D,
        layers.Flatten,
    ],
)
def test_a_layer_that_looks_across_time_is_refused(make):
    layer = make()
    with pytest.raises(TypeError, match=f"'{layer.name}'.*temporal_model"):
        Converter(chain((3, 3), layer), temporal_model=True)


def test_time_distributed_needs_a_temporal_model():
    with pytest.raises(TypeError, match="needs temporal_model=True"):
        Converter(chain((3, 2), layers.TimeDistributed(layers.Dense(2))))


@pytest.fixture
def registry():
    """Registrations are global: undo them."""
    before = dict(Converter.converters)
    yield
    Converter.converters.clear()
    Converter.converters.update(before)


class AddOne(keras.Layer):
    def __init__(self, sign=1, **kwargs):
        super().__init__(**kwargs)
        self.sign = sign

    def call(self, x):
        return keras.ops.relu(self.sign * x + 1)


def test_a_custom_converter_gets_swaps_scaling_and_its_own_rules(registry, rng):
    @Converter.register(AddOne)
    class ConvertAddOne(nengo_dl.converter.LayerConverter):
        unsupported_args = [("sign", 1)]

        def convert(self, node_id):
            assert self.input_shape(node_id) == (2, 3)
            assert self.output_shape(node_id, full_shape=True) == (None, 2, 3)
            output = self.add_nengo_obj(node_id, np.ones(6), keras.activations.relu)
            self.add_connection(node_id, output)
            return output

    layer = AddOne()
    model = chain((2, 3), layer)
    converter = Converter(model, False, scale_firing_rates=7)
    assert isinstance(converter.get_converter(layer), ConvertAddOne)
    assert converter.layers[layer].ensemble.neuron_type.amplitude == 1 / 7
    data = [3 * support.samples(model, rng)[0]]
    support.assert_same(
        support.in_nengo(converter, data), support.in_keras(model, data)
    )
    with pytest.raises(TypeError, match="sign must be 1, but is -1"):
        Converter(chain((2, 3), AddOne(-1)), False)

    class Forgetful(ConvertAddOne):
        def convert(self, node_id):
            super().convert(node_id)

    with pytest.warns(UserWarning, match="Forgetful replaces"):
        Converter.register(AddOne)(Forgetful)
    with pytest.raises(ValueError, match="Forgetful.convert must return.*size 6"):
        Converter(model)
