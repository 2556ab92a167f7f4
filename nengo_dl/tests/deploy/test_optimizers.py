import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl.deploy import optimizers

ONES = np.ones((2, 1, 1), "float32")


def dense():
    return keras.layers.Dense(1, kernel_initializer="ones", bias_initializer="ones")


def sparing_biases():
    optimizer = keras.optimizers.AdamW(0.1, weight_decay=2.0)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


def test_an_exported_step_spares_the_weights_excluded_from_decay(tmp_path):
    tf = pytest.importorskip("tensorflow")
    with nengo.Network(seed=0) as net:
        nengo.Probe(nengo_dl.Layer(dense())(nengo.Node([0], label="x")), label="y")
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        sim.compile(sparing_biases(), loss="mse")
        sim.export(tmp_path / "step", train=(ONES, 0 * ONES))
    loaded = tf.saved_model.load(str(tmp_path / "step"))
    batch = {"x": tf.constant(ONES), "y": tf.constant(0 * ONES)}
    losses = [float(loaded.signatures["train"](**batch)["loss"]) for _ in range(4)]

    model = keras.Sequential([keras.Input((1,)), dense()])
    model.compile(sparing_biases(), "mse")
    history = model.fit(ONES[:, 0], 0 * ONES[:, 0], epochs=4, verbose=0).history
    assert_allclose(losses, history["loss"], rtol=1e-3)


def pair():
    return [keras.Variable(np.ones(2, "float32"), name=name) for name in "ab"]


def copied(original, theirs):
    ours = pair()
    copy = optimizers.copy_for(original, theirs, ours)
    optimizers.take_over(copy, ours, original, theirs)
    return copy, ours


@pytest.mark.parametrize("wrap", [lambda x: x, keras.optimizers.LossScaleOptimizer])
def test_keras_private_is_excluded_from_weight_decay_finds_listed_variables(wrap):
    theirs, inner = pair(), keras.optimizers.SGD(0.5, weight_decay=1.0)
    inner.exclude_from_weight_decay(theirs[1:])
    copy, ours = copied(wrap(inner), theirs)
    copy.apply([keras.ops.zeros(2)] * 2, ours)
    assert_array_equal([v.numpy() for v in ours], [[0.5, 0.5], [1, 1]])
    assert_array_equal([v.numpy() for v in theirs], np.ones((2, 2)))


class Scaled(keras.optimizers.SGD):
    def __init__(self, scale=1, **settings):
        super().__init__(**settings)
        self.scale = scale

    def update_step(self, gradient, variable, learning_rate):
        super().update_step(gradient * np.float32(self.scale), variable, learning_rate)


def test_a_setting_that_the_config_omits_is_carried_over_or_refused():
    assert copied(Scaled(3), pair())[0].scale == 3
    with pytest.raises(SimulationError, match="copy of Scaled.*get_config"):
        copied(Scaled(np.array([1, 3])), pair())
