"""Scripts in the style of NengoDL 3.6 that begin with a Nengo network."""

import nengo
import numpy as np
import pytest
from nengo import spa
from nengo.utils.filter_design import cont2discrete

import nengo_dl

tf = pytest.importorskip("tensorflow")


def in_nengo(net, probe, feeds):
    """Run one example in Nengo's own simulator; ``feeds`` is {node: (steps, size)}."""
    outputs = {node: node.output for node in feeds}
    for node, values in feeds.items():
        node.output = nengo.processes.PresentInput(values, 0.001)
    with nengo.Simulator(net, progress_bar=False) as sim:
        sim.run_steps(len(values))
    for node, output in outputs.items():
        node.output = output
    return sim.data[probe]


def test_a_spiking_network_is_run_tuned_and_edited():
    with nengo.Network(seed=1) as net:
        noise = nengo.Node(nengo.processes.WhiteSignal(0.1, high=40, rms=0.3))
        first, second = nengo.Ensemble(12, 1), nengo.Ensemble(12, 1)
        nengo.Connection(noise, first)
        link = nengo.Connection(first, second, function=np.square)
        result = nengo.Node(size_in=1)
        nengo.Connection(second, result, function=np.sin)
        p_noise, p = nengo.Probe(noise), nengo.Probe(result, synapse=0.01)

    ramps = np.linspace(-1, 1, 80).reshape(4, 20, 1)
    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        sim.run(0.02)
        drawn, driven = sim.data[p_noise], sim.data[p]
        sim.reset()
        sim.run(0.02, data={noise: ramps})
    assert not np.allclose(drawn[0], drawn[1])
    assert np.allclose(sim.trange(), np.arange(1, 21) / 1000)
    assert np.allclose(driven[2], in_nengo(net, p, {noise: drawn[2]}), atol=1e-5)
    assert np.allclose(sim.data[p][3], in_nengo(net, p, {noise: ramps[3]}), atol=1e-5)

    with net:
        nengo_dl.configure_settings(trainable=False)
        net.config[nengo.Ensemble].trainable = True
        for conn in net.all_connections:
            conn.synapse = None
        p_raw = nengo.Probe(result)

    def absolute(y_true, y_pred):
        return tf.reduce_mean(tf.abs(y_true - y_pred))

    x = np.linspace(-1, 1, 32).reshape(32, 1, 1)
    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        built = sim.data[first], sim.data[link]
        sim.compile(optimizer=tf.optimizers.Adam(0.2), loss={p_raw: tf.losses.mse})
        # The decoders already fit sin(x**2), so half of it leaves something to learn.
        history = sim.fit({noise: x}, {p_raw: np.sin(x**2) / 2}, epochs=10).history
        assert history["loss"][-1] < history["loss"][0] / 2
        assert not np.allclose(sim.data[first].gain, built[0].gain)
        assert np.array_equal(sim.data[first].bias, built[0].bias)
        assert np.array_equal(sim.data[link].weights, built[1].weights)
        sim.compile(loss={p: absolute})
        loss = sim.evaluate({noise: ramps}, {p: ramps})["loss"]
        sim.run(0.02, data={noise: ramps})
        sim.freeze_params(net)
    assert loss == pytest.approx(np.abs(sim.data[p] - ramps).mean(), rel=1e-4)
    assert np.allclose(sim.data[p][0], in_nengo(net, p, {noise: ramps[0]}), atol=1e-4)

    with net:
        wave = nengo_dl.TensorNode(lambda t, x: tf.sin(x) + t, shape_in=(1,))
        nengo.Connection(noise, wave, synapse=None)
        p_wave = nengo.Probe(wave)
    with nengo_dl.Simulator(net) as sim:
        sim.run(0.01)
    expected = np.sin(sim.data[p_noise]) + sim.trange()[:, None]
    assert np.allclose(sim.data[p_wave], expected, atol=1e-6)


def test_a_legendre_memory_matches_its_recurrence_and_learns_from_the_last_step():
    rng = np.random.RandomState(0)
    order, units, steps = 4, 6, 16
    i, j = np.indices((order, order))
    a = (2 * i + 1) * np.where(i < j, -1, (-1.0) ** (i - j + 1)) / steps
    b = (2 * i[:, :1] + 1) * (-1.0) ** i[:, :1] / steps
    a, b, *_ = cont2discrete((a, b, np.ones((1, order)), np.zeros((1, 1))), dt=1.0)
    w_m, w_h, w_y = (rng.randn(*s) / 2 for s in [(6, 4), (6, 6), (2, 6)])

    class Cell(nengo.Network):
        def __init__(self):
            super().__init__()
            with self:
                nengo_dl.configure_settings(trainable=None)
                self.u, m = nengo.Node(size_in=1), nengo.Node(size_in=order)
                self.h = nengo_dl.TensorNode(
                    tf.nn.tanh, shape_in=(units,), pass_time=False
                )
                self.a = nengo.Connection(m, m, transform=a, synapse=0)
                self.b = nengo.Connection(self.u, m, transform=b, synapse=None)
                self.config[self.a].trainable = False
                self.config[self.b].trainable = False
                nengo.Connection(m, self.h, transform=w_m, synapse=None)
                nengo.Connection(self.h, self.h, transform=w_h, synapse=0)

    with nengo.Network(seed=0) as net:
        nengo_dl.configure_settings(trainable=None, stateful=False, keep_history=False)
        pixel, cell, scores = nengo.Node(np.zeros(1)), Cell(), nengo.Node(size_in=2)
        nengo.Connection(pixel, cell.u, synapse=None)
        nengo.Connection(cell.h, scores, transform=w_y, synapse=None)
        p = nengo.Probe(scores)

    x = rng.randn(32, steps, 1)
    labels = (x[:, :8].sum(axis=1, keepdims=True) > 0).astype(np.uint8)
    m, h = np.zeros((32, order)), np.zeros((32, units))
    for u in x.transpose(1, 0, 2):
        m = m @ a.T + u @ b.T
        h = np.tanh(m @ w_m.T + h @ w_h.T)
    accuracy = np.mean((h @ w_y.T).argmax(axis=1) == labels.ravel())

    with nengo_dl.Simulator(net, minibatch_size=8, unroll_simulation=16) as sim:
        sim.compile(
            loss=tf.losses.SparseCategoricalCrossentropy(from_logits=True),
            optimizer=tf.optimizers.Adam(0.03),
            metrics=["accuracy"],
        )
        assert np.allclose(sim.predict(x)[p], (h @ w_y.T)[:, None], atol=1e-4)
        assert sim.evaluate(x, labels, verbose=0)["probe_accuracy"] == accuracy
        history = sim.fit(x, labels, epochs=15).history
        assert history["loss"][-1] < 0.6 * history["loss"][0]
        assert history["probe_accuracy"][-1] > accuracy
        assert np.allclose(sim.data[cell.a].weights, a)
        assert np.allclose(sim.data[cell.b].weights, b)


def bound_pairs(n, dimensions):
    """Give roles, fillers and their bindings, each (n, 1, dimensions)."""
    vocab = spa.Vocabulary(dimensions, rng=np.random.RandomState(0), max_similarity=1)
    rows = [
        [vocab.parse(name).v for name in (f"R{i}", f"F{i}", f"R{i} * F{i}")]
        for i in range(n)
    ]
    return np.transpose(rows, (1, 0, 2))[:, :, None]


def test_unbinding_steps_as_in_nengo_and_improves_with_training(tmp_path):
    roles, fillers, traces = bound_pairs(16, 4)
    with nengo.Network(seed=2) as net:
        net.config[nengo.Ensemble].neuron_type = nengo.RectifiedLinear()
        net.config[nengo.Connection].synapse = None
        trace, cue = nengo.Node(np.zeros(4)), nengo.Node(np.zeros(4))
        unbind = nengo.networks.CircularConvolution(5, 4, invert_b=True)
        nengo.Connection(trace, unbind.input_a)
        nengo.Connection(cue, unbind.input_b)
        p = nengo.Probe(unbind.output)

    x = {trace: traces, cue: roles}
    with nengo_dl.Simulator(net, minibatch_size=16) as sim:
        sim.step(data=x)
    before = sim.data[p]
    expected = in_nengo(net, p, {trace: traces[:, 0], cue: roles[:, 0]})
    assert np.allclose(before[:, 0], expected, atol=1e-4)

    with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        sim.compile(optimizer=tf.optimizers.RMSprop(2e-3), loss=tf.losses.mse)
        sim.fit(x, {p: fillers}, epochs=20)
        sim.save_params(str(tmp_path / "retrieval"))
    with nengo_dl.Simulator(net, minibatch_size=16) as sim:
        sim.load_params(str(tmp_path / "retrieval"))
        sim.step(data=x)
    error = np.mean((sim.data[p] - fillers) ** 2)
    assert error < 0.8 * np.mean((before - fillers) ** 2)


def test_a_memory_learns_through_its_synapses_from_partial_targets():
    pointers = bound_pairs(8, 4)[0]
    x = np.tile(pointers, (1, 50, 1))
    held = x.copy()
    x[:, 10:], held[:, :40] = 0, np.nan
    with nengo.Network(seed=3) as net:
        net.config[nengo.Ensemble].neuron_type = nengo.RectifiedLinear()
        stimulus, memory = nengo.Node([0] * 4), nengo.Ensemble(20, 4)
        nengo.Connection(stimulus, memory, transform=0.2, synapse=0.01)
        nengo.Connection(memory, memory, synapse=0.01)
        readout = nengo.Node(size_in=4)
        nengo.Connection(memory, readout, synapse=None)
        p_memory = nengo.Probe(memory, label="memory probe")
        p_out = nengo.Probe(readout, synapse=0.005, label="output_probe")

    targets = {p_memory: held, p_out: held}
    with nengo_dl.Simulator(net, minibatch_size=8) as sim:
        sim.compile(
            optimizer=tf.optimizers.Adam(1e-5),  # Decoders are about 1e-3.
            loss=nengo_dl.losses.nan_mse,
            loss_weights={p_memory: 0.25, p_out: 1.0},
        )
        before = sim.evaluate({stimulus: x}, targets)
        sim.fit({stimulus: x}, targets, epochs=20)
        sim.run(0.05, data={stimulus: x})

    def error(values):
        return np.nansum((np.asarray(values) - held) ** 2) / held.size

    inner, outer = (
        error([in_nengo(net, probe, {stimulus: row}) for row in x]) for probe in targets
    )
    expected = {"memory_probe_loss": inner, "output_probe_loss": outer}
    assert before == pytest.approx({"loss": inner / 4 + outer, **expected}, rel=1e-3)
    assert np.isfinite(sim.data[p_out]).all()
    assert error(sim.data[p_out]) < 0.8 * outer
