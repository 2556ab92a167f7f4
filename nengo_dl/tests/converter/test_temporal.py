"""A temporal model runs a frame at a time and equals Keras, or is refused."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import nengo_dl
from nengo_dl import Converter
from nengo_dl.tests.converter import support
from nengo_dl.tests.converter.support import chain
from nengo_dl.tests.engines.graph.tools import only_tensorflow

pytestmark = pytest.mark.filterwarnings("ignore:.*falls back")


class Gated(keras.Layer):
    def build(self, shape):
        self.conv = layers.Conv1D(shape[-1], 3, padding="same", activation="relu")
        self.conv.build(shape)

    def call(self, x):
        return x + self.conv(x)


def earlier(x):
    return ops.pad(x, [(0, 0), (1, 0), (0, 0)])[:, :-1]


ACROSS_TIME = {
    "convolution": lambda: layers.Conv1D(2, 3, padding="same", activation="relu"),
    "depthwise": lambda: layers.DepthwiseConv1D(3, padding="same"),
    "inside a custom layer": Gated,
    "attention": lambda: Wrapped(layers.MultiHeadAttention(1, 2)),
    "normalisation": lambda: layers.LayerNormalization(axis=[1, 2]),
    "code on negative values": lambda: layers.Lambda(lambda x: ops.relu(-earlier(x))),
    "code with a zero gate": lambda: layers.Lambda(lambda x: x + 0 * earlier(x)),
    "position": lambda: layers.Lambda(lambda x: x + ops.arange(5.0)[:, None]),
}


class Wrapped(keras.Layer):
    def __init__(self, attention):
        super().__init__()
        self.attention = attention

    def call(self, x):
        return self.attention(x, x)


@pytest.mark.parametrize("case", ACROSS_TIME)
def test_a_layer_that_spans_time_is_refused_even_if_its_weights_hide_that(case):
    layer = ACROSS_TIME[case]()
    model = chain((5, 2), layer)
    model.set_weights([np.zeros(w.shape) for w in model.weights])
    with pytest.raises(TypeError, match=f"'{layer.name}' works across axis 1"):
        Converter(model, temporal_model=True)


def test_a_causal_convolution_of_negative_features_keeps_its_history(rng):
    model = chain((None, 2), layers.Conv1D(4, 3, padding="causal", activation="relu"))
    model.set_weights([rng.uniform(-1, 0, (3, 2, 4)), np.zeros(4)])
    data = [rng.uniform(-8, 0, (1, 10, 2))]
    converter = Converter(model, allow_fallback=False, temporal_model=True)
    support.assert_same(
        support.in_nengo(converter, data), support.in_keras(model, data)
    )


def keyword_spotter():
    frames = keras.Input((None, 5), name="frames")
    x = layers.Conv1D(8, 3, padding="causal", activation="relu")(frames)
    for dilation in (2, 4):
        y = layers.Conv1D(8, 3, padding="causal", dilation_rate=dilation)(x)
        x = layers.ReLU()(x + layers.BatchNormalization()(y))
    x = layers.SeparableConv1D(6, 3, dilation_rate=2)(layers.ZeroPadding1D((4, 0))(x))
    x = layers.Dropout(0.2)(layers.GRU(6)(x))
    model = keras.Model(frames, layers.Dense(4, "softmax")(x))
    return support.randomize(model, np.random.RandomState(0))


@only_tensorflow  # ONNX is exported through it.
def test_a_keyword_spotter_streams_a_frame_at_a_time_here_and_in_onnx(rng, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, clip = keyword_spotter(), rng.normal(size=(1, 24, 5)).astype("float32")
    wanted = np.concatenate([model(clip[:, :n]) for n in (3, 24)])
    converter = Converter(model, inference_only=True, temporal_model=True)
    with nengo_dl.Simulator(converter.net) as sim:
        sim.export(tmp_path / "spotter.onnx")
        for t in range(24):
            sim.step(data={"frames": clip[:, t : t + 1]})
    got = sim.data[converter.outputs[model.output]]
    np.testing.assert_allclose(got[[2, 23]], wanted, atol=1e-5)

    session = onnxruntime.InferenceSession(tmp_path / "spotter.onnx")
    size = next(x.shape[1] for x in session.get_inputs() if x.name == "sim_state")
    state, step, seen = np.zeros((1, size), "float32"), np.zeros((), "int32"), []
    for t in range(24):
        y, state, step = session.run(
            ["probe", "next_sim_state", "next_sim_step"],
            {"frames": clip[:, t : t + 1], "sim_state": state, "sim_step": step},
        )
        seen.append(y[0, 0])
    np.testing.assert_allclose(np.array(seen)[[2, 23]], wanted, atol=1e-5)
