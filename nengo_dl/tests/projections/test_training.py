"""Training a projection's weights and delays, and Keras' files of them."""

import keras
import nengo
import numpy as np
from nengo.dists import Gaussian, Uniform

import nengo_dl
from nengo_dl.tests.projections import networks
from nengo_dl.tests.projections.networks import assert_same, reference, simulator


def linear(**kwargs):
    with nengo.Network(seed=0) as net:
        net.x = nengo.Node(nengo.processes.WhiteSignal(1, 80, seed=0), size_out=2)
        y = nengo.Node(size_in=2)
        net.projection = nengo_dl.Projection(net.x, y, synapse=None, **kwargs)
        net.y = nengo.Probe(y)
    return net


def target(x, indices, weights, steps):
    y = np.zeros_like(x)
    for (post, pre), weight, step in zip(indices, weights, steps, strict=True):
        y[:, step:, post] += weight * x[:, : x.shape[1] - step, pre]
    return y


def test_fit_finds_the_weights_of_delayed_synapses(rng):
    indices, weights, steps = (
        [[1, 0], [0, 1], [1, 0]],
        [0.5, -1, 2],
        np.array([3, 0, 1]),
    )
    net = linear(indices=indices, weights=0, delays=steps * 0.001)
    x = rng.randn(400, 12, 2)
    with simulator(net, "float32", minibatch_size=4) as sim:
        sim.compile(optimizer=keras.optimizers.SGD(0.3), loss="mse")
        sim.fit(x, target(x, indices, weights, steps), verbose=0)
    np.testing.assert_allclose(sim.data[net.projection].weights, weights, atol=1e-4)


def test_fit_finds_delays_which_every_way_of_running_then_uses(rng, tmp_path):
    indices, weights, steps = [[0, 0], [1, 1]], [1, -1], np.array([6, 0])
    net = linear(indices=indices, weights=weights, delays=[0, 0.004], max_delay=0.008)
    x = nengo.Alpha(0.002).filt(rng.randn(1200, 40, 2), axis=1) * 3
    with simulator(net, minibatch_size=4) as sim:
        sim.compile(optimizer=keras.optimizers.Adam(0.005), loss="mse")
        sim.fit(x, target(x, indices, weights, steps), verbose=0)
        found = sim.data[net.projection]
        np.testing.assert_allclose(found.delays, steps * 0.001)
        expected = target(x[:4], indices, found.weights, steps)
        np.testing.assert_allclose(
            sim.predict(x[:4], verbose=0)[net.y], expected, atol=1e-9
        )
        sim.save_params(tmp_path / "a")
        sim.run_steps(20)
        with simulator(net) as other:
            other.load_params(tmp_path / "a")
            other.run_steps(20)
        sim.freeze_params(net)
    for data in (sim.data, other.data):
        assert_same(net, data, reference(net, 20))


def test_a_keras_file_holds_projections_delays_and_rules(rng, tmp_path):
    with nengo.Network(seed=0) as net:
        x, cells = (
            nengo.Node(nengo_dl.PoissonInput(50), size_out=3),
            networks.pool(4).neurons,
        )
        common = {"probability": 0.8, "delays": Uniform(0, 0.003)}
        nengo_dl.Projection(x, cells, weights=1e-3, plasticity=networks.RULE, **common)
        nengo_dl.Projection(
            x, cells, weights=Gaussian(0, 1e-3), max_delay=0.003, **common
        )
        probe = nengo.Probe(cells, "input", synapse=nengo_dl.Delay(0.003))
    spikes = (rng.rand(1, 30, 3) < 0.3) * np.float32(1000)
    with simulator(net, "float32") as sim:
        sim.keras_model.save(tmp_path / "a.keras")
        sim.run_steps(30, data={x: spikes})
    loaded = keras.models.load_model(tmp_path / "a.keras")
    found = loaded.predict_on_batch({"node": spikes, "n_steps": np.full((1, 1), 30)})
    found = found["probe"] if isinstance(found, dict) else found[0]
    np.testing.assert_allclose(found[0], sim.data[probe], atol=1e-4)
