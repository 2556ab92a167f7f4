"""
The networks behind the files in ``data/release_*``, and the code that wrote those.

Stored pickles name the classes here, so nothing that is in this file may change. For a
new version of a format, add a folder: ``write(folder)``.
"""

import pickle
from pathlib import Path

import keras
import nengo
import numpy as np
from nengo import processes

import nengo_dl

BATCH, STEPS = 2, 15
X = np.sin(np.arange(BATCH * STEPS * 4).reshape(BATCH, STEPS, 4) / 7)


def _source():
    return nengo.Node(np.zeros(4), label="x")


def _pools(*neuron_types):
    with nengo.Network(seed=1) as net:
        x = _source()
        for neuron_type in neuron_types:
            pool = nengo.Ensemble(5, 1, neuron_type=neuron_type)
            nengo.Connection(x[0], pool, synapse=None)
            nengo.Probe(pool, synapse=0.004)
        nengo.Connection(x[1], pool.neurons, transform=np.full((5, 1), 0.2))
    return net


def neurons():
    return _pools(
        nengo.LIF(),
        nengo.AdaptiveLIF(),
        nengo.Izhikevich(),
        nengo.RegularSpiking(nengo.Tanh()),
        nengo_dl.SoftLIFRate(sigma=0.1),
        nengo_dl.LeakyReLU(0.2),
        nengo_dl.SpikingLeakyReLU(0.1, amplitude=2),
        nengo_dl.NirIF(),
        nengo_dl.NirIF(),
        nengo_dl.NirLIF(0.01),
        nengo_dl.NirLIF(np.linspace(0.01, 0.03, 5)),
    )


def loihi():
    from nengo_loihi.neurons import LoihiLIF, LoihiSpikingRectifiedLinear

    return _pools(LoihiLIF(), LoihiLIF(), LoihiSpikingRectifiedLinear())


def learning():
    with nengo.Network(seed=2) as net:
        x = _source()
        a, b = (nengo.Ensemble(n, 1, neuron_type=nengo.LIFRate()) for n in (5, 4))
        nengo.Connection(x[0], a, learning_rule_type=nengo.Voja(learning_rate=1e-2))
        for rule in (nengo.PES(1e-2), nengo.RLS(1e-3), nengo.PES(1e-3)):
            end = nengo.Node(size_in=1)
            conn = nengo.Connection(a, end, learning_rule_type=rule)
            nengo.Connection(x[1], conn.learning_rule)
            nengo.Probe(end)
        nengo.Probe(conn.learning_rule, "delta")
        conn = nengo.Connection(
            a.neurons,
            b.neurons,
            transform=np.full((4, 5), 1e-4),
            learning_rule_type=[nengo.BCM(1e-9), nengo.Oja(1e-6)],
        )
        nengo.Probe(conn, "weights")
    return net


def filters():
    with nengo.Network(seed=3) as net:
        nengo_dl.configure_settings(trainable_tau=False, keep_history=True)
        x = _source()
        glorot = nengo_dl.dists.Glorot()
        pairs = [
            (nengo.Lowpass(30), 100 * np.eye(4)),
            (nengo.Alpha(0.003), nengo.Dense((4, 4), nengo_dl.dists.He())),
            (nengo.Alpha(5), 1e4 * np.arange(4)),
            (nengo.LinearFilter([0.01, 1], [1e-5, 0.01, 1]), 2.0),
            (nengo.Triangle(0.004), nengo.Sparse((2, 4), [[1, 2], [0, 3]], [0.5, -1])),
            (0, nengo.Convolution(2, (4, 1), (2,), (1,), init=glorot)),
            (0.005, nengo.ConvolutionTranspose(1, (2, 2), None, (2,), (2,))),
        ]
        for synapse, transform in pairs:
            end = nengo.Node(size_in=getattr(transform, "size_out", 4))
            conn = nengo.Connection(x, end, synapse=synapse, transform=transform)
            nengo.Probe(end)
        net.config[conn].trainable_tau = True
        nengo.Probe(x[[3, 0]], synapse=0.01, sample_every=0.003)
        net.config[nengo.Probe(x[::-1], synapse=0.002)].keep_history = False
    return net


def slope(x):
    return 1 / (1 + 5 * keras.ops.abs(x)) ** 2


def settings():
    with nengo.Network(seed=4) as net:
        nengo_dl.configure_settings(
            lif_smoothing=0.1,
            surrogate=slope,
            checkpoint_steps=4,
            loihi_weights=True,
            trainable=True,
            trainable_tau=True,
        )
        x, pool, end = _source(), nengo.Ensemble(8, 4), nengo.Node(size_in=4)
        nengo.Connection(x, pool, transform=np.eye(4), synapse=None)
        nengo.Connection(pool, end, synapse=0.003)
        nengo.Probe(end, label="a b")
        net.config[pool.neurons].trainable = False
    return net


def nir_taus():
    """The first release tuned the synapse and the ``LIF``, but no ``NirLIF``."""
    each = nengo_dl.NirLIF(np.linspace(0.01, 0.03, 5))
    net = _pools(nengo_dl.NirLIF(0.01), nengo.LIF(), each, nengo_dl.NirLIF(0.3))
    with net:
        nengo_dl.configure_settings(trainable_tau=True)
        end = nengo.Node(size_in=1)
        for pool in net.ensembles:
            # That release gave a NirLIF far below threshold no gradient.
            pool.intercepts = nengo.dists.Uniform(-3, -2)
            nengo.Connection(pool, end)
        nengo.Probe(end)
    net.probes.reverse()  # The first one has the loss.
    return net


def varied():
    """From version 2 on: constants by neuron and channel, given and trained."""
    each = nengo_dl.PerNeuron(nengo.LIFRate(), tau_ref=np.linspace(0.001, 0.003, 5))
    net = _pools(each)
    with net:
        nengo_dl.configure_settings(trainable_constants=["threshold", "tau"])
        synapse = nengo_dl.PerChannel(nengo.Alpha(0.002), [0.002, 0.004])
        nengo.Probe(net.nodes[0][:2], synapse=synapse)
    return net


class Charger(nengo.RectifiedLinear):
    state = {"charge": nengo.dists.Uniform(0, 1)}

    def rates(self, x, gain, bias):
        return np.maximum(self.current(x, gain, bias), 0)

    def step(self, dt, J, output, charge):
        charge += dt * np.maximum(J, 0)
        output[:] = (charge > 1) / dt
        charge[charge > 1] = 0


class CompiledCharger(Charger):
    pass


@nengo_dl.register_kernel(CompiledCharger)
def charge_step(neuron_type, dt, J, charge):
    charge += dt * keras.ops.relu(J)
    fired = keras.ops.cast(charge > 1, J.dtype)
    return fired / dt, {"charge": charge * (1 - fired)}


class Peak(nengo.synapses.Synapse):
    def make_state(self, shape_in, shape_out, dt, dtype=None, y0=0):
        return {"peak": np.zeros(shape_out)}

    def make_step(self, shape_in, shape_out, dt, rng, state):
        def step(t, x):
            state["peak"][:] = np.maximum(0.9 * state["peak"], x)
            return state["peak"]

        return step


class Fading(nengo.learning_rules.LearningRuleType):
    modifies = "decoders"


class SimFading(nengo.builder.Operator):
    def __init__(self, weights, delta):
        super().__init__()
        self.rate = 10
        self.sets, self.incs, self.reads, self.updates = [], [], [weights], [delta]

    def make_step(self, signals, dt, rng):
        weights, delta = signals[self.reads[0]], signals[self.updates[0]]
        return lambda: np.copyto(delta, -self.rate * dt * weights)


@nengo.builder.Builder.register(Fading)
def build_fading(model, fading, rule):
    weights = model.sig[rule.connection]["weights"]
    model.add_op(SimFading(weights, model.sig[rule]["delta"]))


def wave(t):
    return np.sin(90 * t)


def squash(t, x):
    return np.tanh(x) + t


def users():
    with nengo.Network(seed=5) as net:
        x, end = _source(), nengo.Node(squash, size_in=1)
        pool = nengo.Ensemble(6, 1, neuron_type=Charger())
        nengo.Connection(x[0], pool, synapse=Peak())
        nengo.Connection(nengo.Node(wave), pool)
        nengo.Connection(pool, end, learning_rule_type=Fading())
        nengo.Probe(end)
    return net


def noise():
    with nengo.Network(seed=6) as net:
        x = _source()
        white = processes.WhiteNoise(nengo.dists.Gaussian(0, 0.05))
        pool = nengo.Ensemble(4, 1, neuron_type=nengo.LIFRate(), noise=white)
        nengo.Connection(x[0], pool)
        nengo.Probe(pool)
        for process in (
            processes.WhiteNoise(scale=False),
            processes.FilteredNoise(nengo.Alpha(0.003), seed=3),
            processes.BrownNoise(),
            processes.WhiteSignal(0.05, 100),
            processes.PresentInput([[1], [2], [3]], 0.004),
            processes.Piecewise({0.01: 1, 0.02: -1}),
        ):
            nengo.Probe(nengo.Node(process, size_out=1))
    return net


def layers():
    with nengo.Network(seed=7) as net:
        shared = keras.layers.Dense(4)
        x = nengo_dl.Layer(shared)(_source())
        x = nengo_dl.Layer(keras.layers.BatchNormalization())(x)
        x = nengo_dl.Layer(keras.activations.tanh)(x)
        x = nengo_dl.Layer(shared)(x, synapse=0.002)
        nengo.Probe(nengo_dl.Layer(keras.layers.GRUCell(2))(x))
        pool = nengo.Ensemble(3, 1, neuron_type=CompiledCharger())
        nengo.Connection(x[0], pool, synapse=None)
        nengo.Probe(pool, synapse=0.005)
    return net


def converted():
    image = keras.Input((2, 2, 1), name="x")
    x = keras.layers.Conv2D(3, 1, activation="relu")(image)
    x = keras.layers.MaxPooling2D((2, 1))(x)
    x = keras.layers.Dense(5, kernel_regularizer="l2")(keras.layers.Flatten()(x))
    x = keras.layers.ReLU(6)(x)
    model = keras.Model(image, keras.layers.Dense(2)(x))
    rng = np.random.RandomState(8)
    model.set_weights([rng.uniform(-0.5, 1, w.shape) for w in model.get_weights()])
    converter = nengo_dl.Converter(model, scale_firing_rates=10, synapse=0.002)
    converter.net.seed = 8
    return converter.net


NETWORKS = {
    make.__name__: make
    for make in (
        *(neurons, loihi, learning, filters, settings),
        *(users, noise, layers, converted, nir_taus, varied),
    )
}
#: Those that are trained first, so that their files have an optimizer's state.
TRAINED = ("filters", "settings", "layers", "converted", "nir_taus", "varied")


def simulator(name):
    return nengo_dl.Simulator(
        NETWORKS[name](), minibatch_size=BATCH, progress_bar=False
    )


def flat(arrays):
    """One vector, in which each probe has about the same weight."""
    return np.concatenate([np.ravel(a) / np.abs(a).max() for a in arrays])


def recorded(sim):
    return flat(sim.data[probe] for probe in sim.model.probes)


def inputs(model):
    """For ``sim.keras_model``: `X`, ones for any other node, and the steps."""
    data = {
        tensor.name: np.ones((BATCH, STEPS, tensor.shape[-1]))
        for tensor in model.inputs
    }
    return data | {"x": X, "n_steps": np.full((BATCH, 1), STEPS)}


def predicted(model):
    return flat(model.predict_on_batch(inputs(model))[:-1])


def compile_model(model):
    model.compile(keras.optimizers.Adam(1e-3), loss={model.output_names[0]: "mse"})


def train(model):
    """Take one step, and give the change in the trainable weights."""
    before = np.concatenate([np.ravel(w) for w in model.trainable_weights])
    target = np.ones((BATCH, STEPS, model.outputs[0].shape[-1]))
    model.train_on_batch(inputs(model), {model.output_names[0]: target})
    return np.concatenate([np.ravel(w) for w in model.trainable_weights]) - before


def write(folder, names=NETWORKS):
    """Store each network in every format, and what each file must give."""
    for name in names:
        stem, expected = Path(folder) / name, {}
        with simulator(name) as sim:
            model = sim.keras_model
            if name in TRAINED:
                compile_model(model)
                train(model)
                sim.run_steps(3, data={"x": -X[:, :3]})  # or both steps would be alike
                train(model)
                sim.reset(include_trainable=False)
            model.save(f"{stem}.keras")
            model.save_weights(f"{stem}.weights.h5")
            expected["predicted"] = predicted(model)
            if name in TRAINED:
                expected["change"] = train(model)
            sim.reset(include_trainable=False)
            sim.run_steps(STEPS, data={"x": X})
            sim.save_params(stem, include_state=True)
            Path(f"{stem}.pkl").write_bytes(pickle.dumps(sim, protocol=4))
            sim.run_steps(STEPS, data={"x": X})
            expected["whole"] = recorded(sim)
        with simulator(name) as sim:
            sim.load_params(stem, include_state=True)
            sim.run_steps(STEPS, data={"x": X})
            expected["resumed"] = recorded(sim)
        np.savez_compressed(f"{stem}.expected.npz", **expected)
