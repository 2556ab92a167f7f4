"""Scripts in the style of NengoDL 3.6 that begin with Keras layers or models."""

import nengo
import numpy as np
import pytest

import nengo_dl

tf = pytest.importorskip("tensorflow")


def bars(n=32):
    """Give noisy 4 by 4 images, flat, and labels: a bar across (0) or down (1)."""
    labels = np.arange(n) % 2
    images = np.random.RandomState(0).uniform(0, 0.3, (n, 4, 4)).astype(np.float32)
    images[labels == 0, 1, :] += 1
    images[labels == 1, :, 2] += 1
    return images.reshape(n, 1, 16), labels.reshape(n, 1, 1).astype(np.uint8)


def test_an_autoencoder_trains_on_bytes_and_takes_keras_layers(capfd):
    pixels = (bars()[0] * 190).astype(np.uint8)
    with nengo.Network(seed=0) as net:
        image = nengo.Node(np.ones(16))
        code = nengo.Ensemble(6, 1, neuron_type=nengo.RectifiedLinear())
        code.gain, code.bias = nengo.dists.Choice([1]), nengo.dists.Choice([0])
        copy = nengo.Node(size_in=16)
        glorot = {"transform": nengo_dl.dists.Glorot(), "synapse": None}
        encode = nengo.Connection(image, code.neurons, **glorot)
        decode = nengo.Connection(code.neurons, copy, **glorot)
        p = nengo.Probe(copy)

    with nengo_dl.Simulator(network=net, minibatch_size=8) as sim:
        hidden = np.maximum(sim.data[encode].weights.sum(axis=1), 0)
        ones = sim.predict(n_steps=2)[p]
        assert ones.shape == (8, 2, 16)
        assert np.allclose(ones, sim.data[decode].weights @ hidden, atol=1e-5)
        sim.compile(optimizer=tf.optimizers.RMSprop(1e-2), loss=tf.losses.mse)
        before = sim.evaluate(pixels, pixels)["loss"]
        assert before == pytest.approx(np.mean((sim.predict(pixels)[p] - pixels) ** 2))
        sim.fit(pixels, pixels, epochs=10)
        assert sim.evaluate(pixels, pixels)["loss"] < before / 2

    class Gain(tf.keras.layers.Layer):
        def build(self, input_shapes):
            self.w = self.add_weight(shape=input_shapes[1:], initializer="ones")

        def call(self, inputs):
            return inputs * self.w

    def report(t, x):
        with tf.control_dependencies([tf.print("now", tf.round(t * 1000))]):
            return tf.identity(x)

    gain = Gain()
    with nengo.Network() as net:
        source = nengo.Node([1.0, 2.0])
        once = nengo_dl.Layer(tf.keras.layers.BatchNormalization(epsilon=3.0))(source)
        twice = nengo_dl.TensorNode(
            tf.keras.layers.BatchNormalization(epsilon=3.0),
            shape_in=(2,),
            pass_time=False,
        )
        nengo.Connection(once, twice, synapse=None)
        printer = nengo_dl.TensorNode(report, shape_in=(2,))
        nengo.Connection(twice, printer, synapse=None)
        p_norm, p_gain = nengo.Probe(printer), nengo.Probe(nengo_dl.Layer(gain)(source))

    with nengo_dl.Simulator(net) as sim:
        capfd.readouterr()
        sim.run_steps(3)
        printed = capfd.readouterr().err.splitlines()
        assert [s for s in printed if s.startswith("now")] == [
            "now 1",
            "now 2",
            "now 3",
        ]
        sim.compile(optimizer=tf.optimizers.SGD(0.1), loss={p_gain: tf.losses.mse})
        sim.fit(y={p_gain: np.zeros((1, 1, 2))}, n_steps=1)
    assert np.allclose(sim.data[p_norm], [0.25, 0.5])
    assert np.allclose(tf.keras.backend.get_value(gain.w), [0.9, 0.6])


def as_tensor_node(model, path):
    class Pretrained(tf.keras.layers.Layer):
        def build(self, input_shapes):
            super().build(input_shapes)
            self.model = tf.keras.models.clone_model(model)
            self.model.load_weights(path)

        def call(self, inputs):
            return self.model(tf.reshape(inputs, (-1, 4, 4)))

    model.save_weights(path)
    with nengo.Network() as net:
        image = nengo.Node(np.zeros(16))
        node = nengo_dl.TensorNode(
            Pretrained(), shape_in=(16,), shape_out=(2,), pass_time=False
        )
        nengo.Connection(image, node, synapse=None)
        return net, nengo.Probe(node)


def as_layers():
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(stateful=False, use_loop=False)
        x = nengo.Node(np.zeros(16))
        x = nengo_dl.Layer(tf.keras.layers.Dense(8, activation=tf.nn.relu))(x)
        nengo.Probe(nengo_dl.Layer(tf.keras.layers.Dense(2))(x))
    return net


def as_ensembles():
    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(stateful=False, use_loop=False)
        net.config[nengo.Ensemble].neuron_type = nengo.RectifiedLinear()
        net.config[nengo.Ensemble].gain = nengo.dists.Choice([1])
        net.config[nengo.Ensemble].bias = nengo.dists.Choice([0])
        net.config[nengo.Connection].synapse = None
        net.config[nengo.Connection].transform = nengo_dl.dists.Glorot()
        hidden, scores = nengo.Ensemble(8, 1).neurons, nengo.Node(size_in=2)
        nengo.Connection(nengo.Node(np.zeros(16)), hidden)
        nengo.Connection(hidden, scores)
        nengo.Probe(scores)
    return net


def test_a_classifier_is_brought_in_four_ways(tmp_path):
    x, labels = bars()
    with nengo.Network() as net:
        clock = nengo_dl.TensorNode(lambda t: tf.reshape(tf.sin(100 * t), (1, 1)))
        p = nengo.Probe(clock)
    with nengo_dl.Simulator(net) as sim:
        sim.run(0.01)
    assert np.allclose(sim.data[p][:, 0], np.sin(100 * sim.trange()), atol=1e-6)

    model = tf.keras.Sequential(
        [
            tf.keras.layers.Flatten(input_shape=(4, 4)),
            tf.keras.layers.Dense(8, activation="relu"),
            tf.keras.layers.Dense(2),
        ]
    )
    expected = model(x.reshape(-1, 4, 4)).numpy()[:, None]
    converter = nengo_dl.Converter(model)
    assert converter.net.nodes[0].label == converter.model.layers[0].name
    for net, p in [
        as_tensor_node(model, str(tmp_path / "model.weights.h5")),
        (converter.net, converter.outputs[converter.model.output]),
    ]:
        with nengo_dl.Simulator(net, minibatch_size=32) as sim:
            sim.step(data=x)
        assert np.allclose(sim.data[p], expected, atol=1e-5)

    for net in as_layers(), as_ensembles():
        with nengo_dl.Simulator(net, minibatch_size=8) as sim:
            sim.compile(
                optimizer=tf.optimizers.Adam(0.03),
                loss=tf.losses.SparseCategoricalCrossentropy(from_logits=True),
                metrics=["accuracy"],
            )
            history = sim.fit(x, labels, epochs=8).history
            assert history["loss"][-1] < history["loss"][0] / 2
            assert sim.evaluate(x, labels, verbose=0)["probe_accuracy"] == 1


def test_a_converted_convnet_is_trained_once_and_loaded_into_spiking_variants(tmp_path):
    x, labels = bars()
    tf.keras.utils.set_random_seed(0)
    image = tf.keras.Input(shape=(4, 4, 1))
    conv_layer = tf.keras.layers.Conv2D(2, 3, activation=tf.nn.relu)
    conv = conv_layer(image)
    scores = tf.keras.layers.Dense(2)(tf.keras.layers.Flatten()(conv))
    model = tf.keras.Model(inputs=image, outputs=scores)

    converter = nengo_dl.Converter(model)
    node, p = converter.inputs[image], converter.outputs[scores]
    assert node.label == model.layers[0].name
    with converter.net:
        p_rates = nengo.Probe(converter.layers[conv])
    targets = {p: labels, p_rates: np.ones((32, 1, 8))}
    with nengo_dl.Simulator(converter.net, minibatch_size=8) as sim:
        sim.compile(
            optimizer=tf.optimizers.Adam(0.05),
            loss={
                p: tf.losses.SparseCategoricalCrossentropy(from_logits=True),
                p_rates: tf.losses.mse,
            },
            loss_weights={p: 1, p_rates: 0.01},
            metrics={p: tf.metrics.sparse_categorical_accuracy},
        )
        log = sim.fit(
            {node: x}, targets, validation_data=({node: x}, targets), epochs=8
        ).history
        trained = sim.predict({node: x})
        sim.save_params(str(tmp_path / "convnet"))
    penalty = np.mean((trained[p_rates] - 1) ** 2)
    total = log["val_probe_loss"][-1] + 0.01 * penalty
    assert log["val_loss"][-1] == pytest.approx(total, rel=1e-4)
    assert log["loss"][-1] < log["loss"][0] / 2
    assert log["val_probe_sparse_categorical_accuracy"][-1] == 1

    for neuron, scale, synapse in [
        (nengo.RectifiedLinear(), 1, None),
        (nengo.SpikingRectifiedLinear(), 1000, 0.005),
    ]:
        variant = nengo_dl.Converter(
            model,
            swap_activations={tf.nn.relu: neuron},
            scale_firing_rates=scale,
            synapse=synapse,
        )
        with variant.net:
            p_some = nengo.Probe(variant.layers[conv][np.array([0, 3, 7])])
            nengo_dl.configure_settings(stateful=False)
        with nengo_dl.Simulator(variant.net, minibatch_size=16) as sim:
            sim.load_params(str(tmp_path / "convnet"))
            data = sim.predict({variant.inputs[image]: np.tile(x, (1, 50, 1))})
        rates = data[p_some].mean(axis=1)
        assert np.allclose(rates, trained[p_rates][:, 0, [0, 3, 7]], atol=1 / 50)
        guesses = data[variant.outputs[scores]][:, -1].argmax(axis=-1)
        assert np.array_equal(guesses, labels.ravel())


def test_a_stack_of_lif_layers_trains_as_rates_and_classifies_as_spikes():
    x, labels = bars()
    with nengo.Network(seed=0) as net:
        net.config[nengo.Ensemble].max_rates = nengo.dists.Choice([100])
        net.config[nengo.Ensemble].intercepts = nengo.dists.Choice([0])
        net.config[nengo.Connection].synapse = None
        nengo_dl.configure_settings(stateful=False)
        h = nengo.Node(np.zeros(16))
        h = nengo_dl.Layer(tf.keras.layers.Conv2D(4, 3))(h, shape_in=(4, 4, 1))
        h = nengo_dl.Layer(nengo.LIF(amplitude=0.01))(h)
        h = nengo_dl.Layer(tf.keras.layers.Dense(units=2))(h)
        p, p_smooth = nengo.Probe(h, label="raw"), nengo.Probe(h, synapse=0.1)

    def accuracy(y_true, y_pred):
        return tf.metrics.sparse_categorical_accuracy(y_true[:, -1], y_pred[:, -1])

    long_x, long_labels = np.tile(x, (1, 30, 1)), np.tile(labels, (1, 30, 1))
    sim = nengo_dl.Simulator(net, minibatch_size=8)
    sim.compile(
        optimizer=tf.optimizers.RMSprop(0.02),
        loss={p: tf.losses.SparseCategoricalCrossentropy(from_logits=True)},
    )
    history = sim.fit(x, {p: labels}, epochs=8).history
    sim.compile(loss={p_smooth: accuracy})
    score = sim.evaluate(long_x, {p_smooth: long_labels}, verbose=0)["loss"]
    data = sim.predict(long_x)
    sim.close()
    assert history["loss"][-1] < history["loss"][0] / 2
    assert score == np.mean(data[p_smooth][:, -1].argmax(-1) == labels.ravel()) > 0.9
    filtered = nengo.Lowpass(0.1).filt(data[p], axis=1, y0=0)
    assert np.allclose(data[p_smooth][:, 1:], filtered[:, :-1], atol=1e-4)
