"""Files of networks with no seed. The simulator that wrote each is the oracle."""

import pickle

import keras
import nengo
import numpy as np
import pytest
import scipy.sparse
from nengo.exceptions import SimulationError, ValidationError
from numpy.testing import assert_allclose, assert_array_equal

import nengo_dl
from nengo_dl.storage.export_old_params import export_params
from nengo_dl.tests.runtime.test_freeze import perturb
from nengo_dl.tests.runtime.test_parameters import channel, rewrite

X = np.sin(np.arange(40) / 5)[None, :, None]


def decoded(net, x):
    pool = nengo.Ensemble(20, 2, neuron_type=nengo.LIFRate())
    nengo.Connection(x, pool[1], synapse=None)
    nengo.Probe(pool)
    nengo.Probe(pool[1], solver=nengo.solvers.LstsqNoise())


def into_neurons(net, x):
    pool = nengo.Ensemble(6, 1, neuron_type=nengo.LIFRate())
    nengo.Connection(x, pool.neurons, transform=np.ones((6, 1)))
    for post in (pool.neurons[[4, 1]], pool.neurons[2:4]):
        nengo.Connection(x[[0, 0]], post, synapse=None)
    nengo.Probe(pool.neurons)


def spiking(net, x):
    for neurons in (nengo.LIF(), nengo.RegularSpiking(nengo.LIFRate())):
        pool = nengo.Ensemble(10, 1, neuron_type=neurons)
        nengo.Connection(x, pool)
        nengo.Probe(pool.neurons, synapse=0.01)


def one_neuron(net, x):
    pool = nengo.Ensemble(1, 1, intercepts=nengo.dists.Uniform(-0.9, -0.5))
    nengo.Connection(x, pool.neurons, synapse=None)
    nengo.Probe(pool.neurons, "voltage")


def voja(net, x):
    pool = nengo.Ensemble(8, 1, neuron_type=nengo.LIFRate(), radius=2)
    nengo.Connection(x, pool, learning_rule_type=nengo.Voja())
    nengo.Probe(pool, "scaled_encoders")


def drawn_by_the_user(net, x):
    gain, bias = np.random.default_rng().uniform(1, 5, (2, 8))
    pool = nengo.Ensemble(8, 1, gain=gain, bias=bias, seed=0)
    nengo.Connection(x, pool.neurons, transform=np.ones((8, 1)))
    nengo.Probe(pool, synapse=0.01)


def sparse(net, x):
    rng = np.random.default_rng()
    mask = rng.random((30, 4)) < 0.3
    for transform in (
        nengo.Sparse((30, 4), init=scipy.sparse.csr_matrix(mask * rng.random((30, 4)))),
        nengo.Sparse((30, 4), rng.integers(4, size=(9, 2)), nengo.dists.Uniform(1, 2)),
    ):
        end = nengo.Node(size_in=30)
        nengo.Connection(x[[0] * 4], end, transform=transform)
        nengo.Probe(end)


def network(*parts, seed=None):
    with nengo.Network(seed=seed) as net:
        nengo_dl.configure_settings(dtype="float64")
        x = nengo.Node(nengo.processes.PresentInput(X[0], 0.001), label="x")
        for part in parts:
            part(net, x)
    return net


def outputs(sim):
    sim.run_steps(40)
    probes = sim.model.probes
    return np.hstack([sim.data[probe][-40:].reshape(40, -1) for probe in probes])


PARTS = [decoded, into_neurons, spiking, one_neuron, voja, drawn_by_the_user]


@pytest.mark.parametrize("part", [*PARTS, sparse])
def test_a_file_of_an_unseeded_network_gives_its_outputs_wherever_they_go(
    tmp_path, part
):
    with nengo_dl.Simulator(network(part)) as sim:
        perturb(sim)
        sim.save_params(tmp_path / "first")
        expected = outputs(sim)
    with nengo_dl.Simulator(net := network(part)) as sim:
        sim.load_params(tmp_path / "first")
        sim.save_params(tmp_path / "second")
        pickled = pickle.dumps(sim)
        if part is not voja:
            assert_allclose(outputs(sim), expected, atol=1e-9)
            sim.reset(include_trainable=False)
        sim.freeze_params(net)
        assert_allclose(outputs(sim), expected, atol=1e-9)
    with nengo_dl.Simulator(network(part)) as sim:
        sim.load_params(tmp_path / "second")
        assert_allclose(outputs(sim), expected, atol=1e-9)
    with pickle.loads(pickled) as sim:
        assert_allclose(outputs(sim), expected, atol=1e-9)
    with nengo.Simulator(net, progress_bar=False, optimize=False) as sim:
        assert_allclose(outputs(sim), expected, atol=1e-7)


def test_a_reset_or_a_file_of_the_same_draw_undoes_the_loading_of_another(tmp_path):
    with nengo_dl.Simulator(network(*PARTS)) as sim:
        sim.save_params(tmp_path / "other")
    with nengo_dl.Simulator(network(*PARTS)) as sim:
        sim.save_params(tmp_path / "own")
        expected = outputs(sim)
        for undo in (sim.reset, lambda: sim.load_params(tmp_path / "own")):
            sim.reset()
            sim.load_params(tmp_path / "other")
            undo()
            assert_allclose(outputs(sim), expected, atol=1e-9)


def test_keras_files_of_an_unseeded_network_give_its_outputs(tmp_path):
    def predicted(model, batch=1):
        data = {"x": np.repeat(X, batch, 0), "n_steps": np.full((batch, 1), 40)}
        return np.concatenate(model.predict_on_batch(data)[:-1], axis=-1)[-1]

    parts = decoded, into_neurons, spiking
    with nengo_dl.Simulator(network(*parts)) as sim:
        sim.keras_model.save_weights(tmp_path / "p.weights.h5")
        expected = outputs(sim)
    with nengo_dl.Simulator(network(*parts)) as sim:
        predicted(sim.keras_model, batch=2)
        sim.keras_model.load_weights(tmp_path / "p.weights.h5")
        assert_allclose(predicted(sim.keras_model, batch=2), expected, atol=1e-6)
        sim.keras_model.save(tmp_path / "p.keras")
        sim.keras_model.save(tmp_path / "p.h5")
    for name in ("p.keras", "p.h5"):
        with nengo_dl.Simulator(network(*parts)) as sim:
            sim.load_params(tmp_path / name)
            assert_allclose(outputs(sim), expected, atol=1e-9)
    with nengo_dl.Simulator(network(*parts)) as sim:
        sim.keras_model.load_weights(tmp_path / "p.h5")
        sim.reset(include_trainable=False)
        assert_allclose(outputs(sim), expected, atol=1e-9)
    model = keras.models.load_model(tmp_path / "p.keras")
    assert_allclose(predicted(model), expected, atol=1e-6)


def probed(*slices, seed=None, neurons=None):
    def part(net, x):
        pool = nengo.Ensemble(60, 2, neuron_type=neurons or nengo.LIFRate(), radius=2)
        nengo.Connection(x, pool[1], synapse=None)
        for key in slices:
            nengo.Probe(pool[key])

    return nengo_dl.Simulator(network(part, seed=seed))


def test_a_probe_that_the_file_does_not_know_decodes_the_loaded_neurons(tmp_path):
    with probed(0) as sim:
        sim.save_params(tmp_path / "p")
        expected = outputs(sim)
    with probed(1, 0) as sim:
        sim.load_params(tmp_path / "p")
        found = outputs(sim)
    assert_allclose(found[:, 1:], expected, atol=1e-9)
    assert_allclose(found[:, :1], X[0], atol=0.2)


@pytest.mark.parametrize("seed", [None, 0])
def test_probes_keep_their_scale_when_the_amplitude_changes(tmp_path, seed):
    with probed(1, seed=seed) as sim:
        sim.save_params(tmp_path / "p")
    with probed(1, seed=seed, neurons=nengo.LIFRate(amplitude=0.01)) as sim:
        sim.load_params(tmp_path / "p")
        assert_allclose(outputs(sim), X[0], atol=0.2)


def test_an_initial_state_of_the_users_choice_is_kept(tmp_path):
    chosen = np.linspace(0, 0.9, 6)
    with nengo_dl.Simulator(channel(nengo.LIF(), seed=None)) as sim:
        sim.save_params(tmp_path / "p")
    net = channel(nengo.LIF(initial_state={"voltage": chosen}), seed=None)
    with nengo_dl.Simulator(net) as sim:
        sim.load_params(tmp_path / "p")
        sim.save_params(tmp_path / "q", include_state=True)
    with np.load(tmp_path / "q.npz") as file:
        assert_allclose(file["state.networks[0].ensembles[0].voltage"], chosen, 1e-6)


def test_version_1_gives_its_outputs_by_the_seeds_that_it_has(tmp_path):
    with nengo_dl.Simulator(net := network(into_neurons, drawn_by_the_user)) as sim:
        export_params(sim, tmp_path / "p")
        seeds = {"ensembles[0]": int(sim.model.seeds[net.ensembles[0]])}
        expected = outputs(sim)[:, :6]
    with nengo_dl.Simulator(network(into_neurons, drawn_by_the_user)) as sim:
        with pytest.warns(UserWarning, match="earlier format.*seed"):
            sim.load_params(tmp_path / "p")
        rewrite(tmp_path / "p.npz", {"seeds": seeds})
        sim.load_params(tmp_path / "p")
        assert_allclose(outputs(sim)[:, :6], expected, atol=1e-9)


def test_other_sparse_indices_are_refused_once_there_is_a_keras_model(tmp_path):
    with nengo_dl.Simulator(network(sparse)) as sim:
        sim.keras_model.save_weights(path := tmp_path / "p.weights.h5")
        expected = outputs(sim)
    with nengo_dl.Simulator(network(sparse)) as sim:
        with pytest.raises(ValueError, match="other places.*load_params"):
            sim.keras_model.load_weights(path)
        with pytest.raises(ValidationError, match="other places.*new simulator"):
            sim.load_params(path)
    with nengo_dl.Simulator(network(sparse)) as sim:
        sim.load_params(path)
        assert_allclose(outputs(sim), expected, atol=1e-9)


def noisy(net, x):
    white = nengo.processes.WhiteNoise(nengo.dists.Gaussian(0, 0.1))
    for neurons in (nengo.LIF(), nengo.PoissonSpiking(nengo.LIFRate())):
        nengo.Probe(nengo.Ensemble(5, 1, neuron_type=neurons, noise=white).neurons)
    nengo.Probe(nengo.Node(nengo.processes.WhiteSignal(0.1, 50)))
    nengo.Probe(nengo.Node(nengo.processes.BrownNoise()))


@pytest.mark.parametrize("seed", [None, 4])
def test_noise_goes_on_from_a_saved_state_unless_it_has_another_seed(tmp_path, seed):
    with nengo_dl.Simulator(network(noisy), seed=seed) as sim:
        sim.run_steps(13)
        sim.save_params(tmp_path / "p", include_state=True)
        expected = outputs(sim)
    with nengo_dl.Simulator(network(noisy), seed=seed) as sim:
        sim.load_params(tmp_path / "p", include_state=True)
        assert_allclose(outputs(sim), expected, atol=1e-9)
    with nengo_dl.Simulator(network(noisy), seed=5) as sim:
        sim.load_params(tmp_path / "p", include_state=True)
        assert not np.allclose(outputs(sim)[:, -1], expected[:, -1])


def test_a_keras_checkpoint_holds_weights_that_no_probe_depends_on(tmp_path):
    def make(weights, probed):
        with nengo.Network() as net:
            source, side = nengo.Node([1, 2]), nengo.Node(size_in=1)
            nengo.Connection(source, side, transform=weights, synapse=None)
            nengo.Probe(side if probed else source)
        return nengo_dl.Simulator(net)

    with make([[3, 4]], probed=True) as sim:
        sim.save_params(tmp_path / "p")
    with make([[0, 0]], probed=False) as sim:
        sim.load_params(tmp_path / "p")
        sim.keras_model.save_weights(tmp_path / "a.weights.h5")
    with make([[0, 0]], probed=False) as sim:
        sim.keras_model.load_weights(tmp_path / "a.weights.h5")
        sim.keras_model.save(tmp_path / "b.keras")
    with make([[0, 0]], probed=True) as sim:
        sim.load_params(tmp_path / "b.keras")
        assert_array_equal(outputs(sim), 11)


class Doubled(keras.Layer):
    """Keeps a constant beside its weight, and renews it as Keras asks layers to."""

    def build(self, shape):
        self.half, self.whole = self.add_weight((), "zeros"), 0.0

    def load_own_variables(self, store):
        super().load_own_variables(store)
        self.whole = 2 * float(self.half.numpy())

    def call(self, x):
        return x + self.whole


def test_layers_put_loaded_statistics_into_effect_even_after_a_run(tmp_path, rng):
    def make():
        layers = [keras.layers.Normalization(), Doubled()]
        with nengo.Network() as net:
            model = keras.Sequential([keras.Input((3,)), *layers])
            nengo.Probe(nengo_dl.Layer(model)(nengo.Node(np.zeros(3))))
        return nengo_dl.Simulator(net, minibatch_size=8), layers, net.probes[0]

    data = rng.normal(5, 3, (8, 1, 3))
    sim, layers, _ = make()
    with sim:
        layers[0].adapt(data[:, 0])
        layers[1].half.assign(1)
        sim.save_params(tmp_path / "p")
    sim, _, probe = make()
    with sim:
        sim.predict(data, verbose=0)
        sim.step(data=data)
        sim.load_params(tmp_path / "p")
        sim.step(data=data)
        found = [sim.predict(data, verbose=0)[probe], sim.data[probe][:, 1:]]
    assert_allclose(found, [(data - data.mean(0)) / data.std(0) + 2] * 2, atol=1e-4)


def test_diverged_parameters_do_not_replace_a_good_file(tmp_path):
    with nengo_dl.Simulator(channel()) as sim:
        sim.save_params(tmp_path / "p")
        before = (tmp_path / "p.npz").read_bytes()
        bank = sim.tensor_graph.trainable_weights[0]
        bank.assign(np.full(bank.shape, np.nan))
        with pytest.raises(SimulationError, match="Cannot save.*NaN"):
            sim.save_params(tmp_path / "p")
    assert (tmp_path / "p.npz").read_bytes() == before


@pytest.mark.parametrize("saved", ["float32", "float64"])
@pytest.mark.parametrize("loaded", ["float32", "float64"])
def test_slow_state_goes_on_in_either_dtype_and_keeps_no_old_rounding_errors(
    tmp_path, saved, loaded
):
    with nengo.Network() as net:
        probe = nengo.Probe(nengo.Node(1), synapse=nengo.Lowpass(30))
    with nengo_dl.Simulator(net, dtype=saved) as sim:
        sim.run_steps(50)
        sim.save_params(tmp_path / "p", include_state=True)
        sim.run_steps(50)
    expected = sim.data[probe][-50:]
    with nengo_dl.Simulator(net, dtype=loaded) as sim:
        sim.run_steps(100, data=np.full((1, 100, 1), 1e6))
        sim.load_params(tmp_path / "p", include_state=True)
        sim.run_steps(50)
    assert_allclose(sim.data[probe][-50:], expected, 0 if saved == loaded else 1e-6)
