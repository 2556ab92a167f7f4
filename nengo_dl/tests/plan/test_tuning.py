"""Constants that each neuron or channel trains. Nengo's own classes are the oracle."""

import pickle

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import BuildError, SimulationError, ValidationError
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl import PerChannel, PerNeuron, expr
from nengo_dl.expr.numpy import evaluate
from nengo_dl.models.ranges import Range

STEPS = 60
BIAS = np.array([6.0, 9.0, 14.0])
FACTORS = np.array([0.3, 1.1, 2.0])
REST = {"initial_state": {"voltage": nengo.dists.Choice([0])}}
#: For each class: the other keywords, and where the trained constants start.
TYPES = {
    nengo.LIF: (REST, {"tau_rc": 0.02, "tau_ref": 0.002, "amplitude": 0.5}),
    nengo.LIFRate: ({}, {"tau_rc": 0.02, "threshold": 1}),
    nengo.AdaptiveLIF: (REST, {"tau_n": 0.1, "inc_n": 0.02}),
    nengo.AdaptiveLIFRate: (
        {},
        {"tau_rc": 0.02, "tau_ref": 0.002, "tau_n": 0.1, "inc_n": 0.01}
        | {"amplitude": 0.1, "threshold": 1},
    ),
    nengo.Izhikevich: (REST, {"coupling": 0.2, "reset_voltage": -30}),
    nengo.Tanh: ({}, {"tau_ref": 0.01}),
    nengo_dl.LeakyReLU: ({}, {"negative_slope": 0.3, "amplitude": 2}),
    nengo_dl.NirLIF: ({}, {"tau_rc": 0.01, "threshold": 1}),
}


def wave(t):
    return 12 * np.sin(150 * t)


def pool(x, neuron_type, bias=BIAS, gain=1):
    gains = np.full(len(bias), gain)
    ens = nengo.Ensemble(
        len(bias), 1, neuron_type=neuron_type, gain=gains, bias=bias * gain
    )
    nengo.Connection(x, ens.neurons, transform=np.ones((len(bias), 1)), synapse=None)
    return ens


def make(cls, wrap=lambda kind: kind, synapse=None, **settings):
    keywords, starts = TYPES[cls]
    kind = cls(**keywords, **{k: v for k, v in starts.items() if k != "threshold"})
    with nengo.Network(seed=0) as net:
        names = [*starts, "tau"] if synapse else list(starts)
        nengo_dl.configure_settings(trainable_constants=names, trainable=False)
        nengo_dl.configure_settings(**{"dtype": "float64", **settings})
        net.ens, end = pool(nengo.Node(wave), wrap(kind)), nengo.Node(size_in=3)
        net.conn = nengo.Connection(net.ens.neurons, end, synapse=synapse)
        net.probe = nengo.Probe(end)
    return net


def in_nengo(net, optimize=False):
    with nengo.Simulator(net, progress_bar=False, optimize=optimize) as sim:
        sim.run_steps(STEPS)
    return np.hstack([sim.data[probe] for probe in net.probes])


def neuron_by_neuron(cls, synapse=None):
    """What `FACTORS` make of the network, from ensembles of one plain neuron."""
    keywords, starts = TYPES[cls]
    with nengo.Network() as net:
        x = nengo.Node(wave)
        for i, factor in enumerate(FACTORS):
            own = {name: start * factor for name, start in starts.items()}
            gain = 1 / own.pop("threshold", 1)
            ens = pool(x, cls(**keywords, **own), BIAS[i : i + 1], gain)
            nengo.Probe(ens.neurons, synapse=synapse and synapse(0.004 * factor))
    return in_nengo(net)


def spread(sim):
    """Multiply each trained constant by `FACTORS`."""
    for parameter in sim._simulation.circuit.parameters:
        if parameter.attribute in ("raw_negative_slope", "raw_reset_voltage"):
            sim.signals[parameter.signal] = parameter.built * FACTORS
        elif parameter.attribute.startswith("raw_"):
            sim.signals[parameter.signal] = parameter.built + np.log(FACTORS)


def outputs(sim):
    sim.run_steps(STEPS)
    return sim.data[sim.model.probes[0]][-STEPS:]


@pytest.mark.filterwarnings("ignore:No gradient", "ignore:Non-finite", "ignore:invalid")
@pytest.mark.parametrize(
    ("cls", "synapse", "engine"),
    [
        *((cls, None, "native") for cls in TYPES if cls is not nengo.AdaptiveLIFRate),
        (nengo.LIFRate, nengo.Lowpass, "native"),
        (nengo.LIF, nengo.Alpha, "native"),
        pytest.param(nengo.AdaptiveLIF, nengo.Alpha, "graph", marks=pytest.mark.heavy),
        (nengo.LIFRate, nengo.Lowpass, "graph"),
    ],
)
def test_each_neuron_runs_saves_and_freezes_with_its_own_constants(
    tmp_path, cls, synapse, engine
):
    expected, filtered = neuron_by_neuron(cls, synapse), synapse and synapse(0.004)
    assert np.ptp(expected, axis=0).all()
    with nengo_dl.Simulator(make(cls, synapse=filtered), engine=engine) as sim:
        outputs(sim)  # Kernels are now made for the first values.
        sim.reset()
        spread(sim)
        sim.save_params(tmp_path / "p")
        pickled = pickle.dumps(sim)
        assert_allclose(outputs(sim), expected, atol=1e-7)
    with nengo_dl.Simulator(net := make(cls, synapse=filtered)) as sim:
        sim.load_params(tmp_path / "p")
        for name, start in TYPES[cls][1].items():
            assert_allclose(sim.data.get_params((net.ens, name))[0], start * FACTORS)
        sim.freeze_params(net)
    assert_allclose(in_nengo(net), expected, atol=1e-7)
    for again in ([*TYPES[cls][1], *["tau"] * bool(synapse)], False):
        with net:
            nengo_dl.configure_settings(trainable_constants=again)
        with nengo_dl.Simulator(net, engine="native") as sim:
            assert not sim._simulation.hosts.roster.in_loop
            assert_allclose(outputs(sim), expected, atol=1e-7)
    if engine == "native":
        with pickle.loads(pickled) as sim:
            assert_allclose(outputs(sim), expected, atol=1e-7)


def test_gradients_of_constants_match_finite_differences():
    net = make(nengo.AdaptiveLIFRate, synapse=nengo.Alpha(0.003))
    with nengo_dl.Simulator(net) as sim:
        raws = [p for p in sim._simulation.circuit.parameters if p.trainable]

        def loss(parameter, change):
            sim.reset()
            sim.signals[parameter.signal] = parameter.built + change
            return np.mean(outputs(sim) ** 2)

        expected = [
            [(loss(p, h) - loss(p, -h)) / 2e-6 for h in 1e-6 * np.eye(3)] for p in raws
        ]
        sim.reset()
        sim.compile(keras.optimizers.SGD(1.0), loss="mse")
        sim.fit(y=np.zeros((1, STEPS, 3)), n_steps=STEPS, verbose=0)
        found = [p.built - sim.signals[p.signal] for p in raws]
    assert len(raws) == 7 and np.all(expected)
    assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.heavy
@pytest.mark.parametrize("surrogate", [False, True])
def test_fit_finds_each_neurons_constant_and_the_files_keep_it(tmp_path, surrogate):
    def spiking(kind, **settings):
        with nengo.Network(seed=0) as net:
            nengo_dl.configure_settings(
                trainable=False, surrogate=surrogate, **settings
            )
            net.ens = pool(nengo.Node([0], label="x"), kind)
            net.probe = nengo.Probe(net.ens.neurons, synapse=0.02)
        return net

    x, plain = np.zeros((1, 100, 1)), nengo.LIF(amplitude=0.01, **REST)
    taus = np.array([0.012, 0.02, 0.035])
    net = spiking(PerNeuron(plain, tau_rc=taus), learning_phase=True)
    with nengo_dl.Simulator(net) as sim:
        y = sim.predict(x, verbose=0)[net.probe]
    with nengo_dl.Simulator(net := spiking(plain, trainable_constants="tau_rc")) as sim:
        sim.compile(keras.optimizers.Adam(0.02), loss="mse")
        sim.fit(x, y, epochs=120, verbose=0)
        assert_allclose(sim.data.get_params((net.ens, "tau_rc"))[0], taus, rtol=0.15)
        expected = sim.predict(x, verbose=0)[net.probe]
        sim.keras_model.save(tmp_path / "trained.keras")
        sim.freeze_params(net)
    with nengo_dl.Simulator(net) as sim:
        sim.keras_model.save(tmp_path / "frozen.keras")
    for name in ("trained", "frozen"):
        model = keras.models.load_model(tmp_path / f"{name}.keras")
        found = model.predict_on_batch({"x": x, "n_steps": np.array([[100]])})[0]
        assert_allclose(found, expected, atol=1e-4)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["saved_model", "onnx", "c"])
def test_an_export_has_each_neurons_constants(tmp_path, kind):
    if kind != "c" and keras.config.backend() != "tensorflow":
        pytest.skip("these formats are written from TensorFlow")
    net = make(nengo.LIFRate, synapse=nengo.Alpha(0.004), dtype="float32")
    with nengo_dl.Simulator(net) as sim:
        spread(sim)
        assert sim.export(tmp_path / f"net.{kind}", kind).error < 1e-2


def test_spikes_made_from_rates_train_the_constants_of_the_rates():
    net = make(nengo.LIFRate, nengo.RegularSpiking)
    with nengo_dl.Simulator(net) as sim:
        spread(sim)
        found = outputs(sim)
        sim.freeze_params(net)
    assert_allclose(in_nengo(net), found, atol=1e-7)
    counts = [x.sum(0) / 1000 for x in (found, neuron_by_neuron(nengo.LIFRate))]
    assert_allclose(*counts, atol=1)


def test_constants_that_are_all_alike_freeze_to_nengos_own_classes():
    with nengo_dl.Simulator(
        net := make(nengo.LIFRate, synapse=nengo.Alpha(0.004))
    ) as sim:
        sim.freeze_params(net)
    assert type(net.ens.neuron_type) is nengo.LIFRate
    assert type(net.conn.synapse) is nengo.Alpha


def test_a_network_that_trains_fewer_constants_still_takes_all_of_a_files(tmp_path):
    def simulator(names, **settings):
        synapse = nengo.Alpha(0.004)
        net = make(
            nengo.LIFRate, synapse=synapse, trainable_constants=names, **settings
        )
        return nengo_dl.Simulator(net)

    with simulator(["tau_rc", "threshold", "tau"]) as sim:
        built = outputs(sim)
        spread(sim)
        sim.save_params(tmp_path / "p")
        sim.keras_model.save_weights(path := tmp_path / "p.weights.h5")
    for names, file in ((False, tmp_path / "p"), ("tau_rc", path)):
        with simulator(names) as sim:
            sim.load_params(file)
            assert_allclose(outputs(sim), neuron_by_neuron(nengo.LIFRate, nengo.Alpha))
            assert len(sim.tensor_graph.trainable_weights) == bool(names)
            sim.reset()
            assert_allclose(outputs(sim), built)
    with simulator(False) as sim:
        with pytest.raises(ValueError, match="does not train.*load_params"):
            sim.keras_model.load_weights(path)
        with pytest.raises(ValidationError, match="does not train.*new simulator"):
            sim.load_params(path)
    with simulator(False, trainable_tau=True) as sim:
        with pytest.raises(SimulationError, match="other setting.*freeze_params"):
            sim.load_params(path)


def test_trained_constants_go_out_to_a_nir_file_and_come_back(tmp_path):
    nir = pytest.importorskip("nir")
    with nengo.Network() as net:
        names = ["tau_rc", "threshold", "amplitude", "tau"]
        nengo_dl.configure_settings(trainable_constants=names, dtype="float64")
        ens = pool(nengo.Node([0]), nengo_dl.NirLIF(0.01))
        mixing = np.arange(9).reshape(3, 3)
        nengo.Connection(ens.neurons, end := nengo.Node(size_in=3), transform=mixing)
        probe = nengo.Probe(end)
    with nengo_dl.Simulator(net) as sim:
        spread(sim)
        assert sim.cost_report(n_steps=20).rows
        loaded = nengo_dl.from_nir(path := sim.export(tmp_path / "net.nir").path)
        sim.run_steps(STEPS)
    nodes = {type(node): node for node in nir.read(path).nodes.values()}
    assert_allclose(nodes[nir.LIF].tau, 0.01 * FACTORS, rtol=1e-5)
    assert_allclose(nodes[nir.LIF].v_threshold, FACTORS, rtol=1e-5)
    assert np.ptp(nodes[nir.LI].tau) > 0
    with nengo.Simulator(loaded, progress_bar=False) as back:
        back.run_steps(STEPS)
    assert_allclose(back.data[loaded.outputs["probe"]], sim.data[probe], atol=1e-6)


@pytest.mark.parametrize("bounds", [(0, np.inf), (2, np.inf), (-np.inf, 4), (2, 4)])
def test_any_raw_number_gives_a_value_in_the_range(bounds):
    allowed, raw = Range(*bounds), np.linspace(-9, 9, 7)
    formula = expr.Formula({"x": allowed.value(expr.constant("raw"))})
    x = evaluate(formula, {"raw": raw})["x"]
    assert (bounds[0] < x).all() and (x < bounds[1]).all()
    assert_allclose(allowed.raw(x), raw, atol=1e-9)


def test_a_setting_that_would_train_nothing_is_reported():
    def build(default, own=None, kind=None):
        with nengo.Network() as net:
            nengo_dl.configure_settings(trainable_constants=default)
            nengo.Probe(nengo.Ensemble(3, 1, neuron_type=kind or nengo.LIF()))
            relu = nengo.Ensemble(3, 1, neuron_type=nengo.RectifiedLinear())
            if own:
                net.config[relu].trainable_constants = own
        nengo_dl.Simulator(net).close()

    with pytest.raises(BuildError, match="'tau_r'.*Did you mean"):
        build("tau_r")
    with pytest.raises(BuildError, match="'tau_rc'.*no constant of <Ens.*: amplitude"):
        build("tau_rc", own="tau_rc")
    with pytest.raises(BuildError, match="min_voltage.*end of its range"):
        build("min_voltage")
    with pytest.warns(UserWarning, match="No gradient reaches min_voltage"):
        build("min_voltage", kind=nengo.LIF(min_voltage=-1))
    with pytest.raises(ValidationError, match="names of constants"):
        build(True)


def test_varied_neurons_get_their_tuning_curves_and_survive_nengos_optimizer():
    rates = np.array([100, 150, 200])
    kind = PerNeuron(nengo.LIFRate(), tau_rc=0.02 * FACTORS, threshold=FACTORS)
    with nengo.Network(seed=0) as net:
        x = nengo.Node(1)
        for _ in range(6):
            ens = nengo.Ensemble(
                3, 1, neuron_type=kind, max_rates=rates, encoders=np.ones((3, 1))
            )
            nengo.Connection(x, ens, synapse=None)
            nengo.Probe(ens.neurons)
    assert_allclose(in_nengo(net, optimize=True)[-1], np.tile(rates, 6))
    with nengo_dl.Simulator(net) as sim:
        assert_allclose(outputs(sim)[-1], rates, rtol=1e-5)
    built = sim.data[net.ensembles[0]]
    assert_allclose(kind.rates(1, built.gain, built.bias)[0], rates, rtol=1e-5)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: PerNeuron(nengo.LIF(), tau=[1]), "no constant 'tau'"),
        (lambda: PerNeuron(nengo.LIF(), tau_ref=[1, -1]), "greater than or equal"),
        (lambda: PerNeuron(nengo.LIF(), threshold=[1, 0]), "above 0"),
        (lambda: PerNeuron(nengo.LIF(), tau_rc=[1, np.nan]), "NaN"),
        (lambda: PerNeuron(nengo.LIF(), tau_rc=[1], tau_ref=[1, 1]), "one length"),
        (lambda: PerNeuron(nengo.RegularSpiking(nengo.Tanh()), tau_ref=[1]), "outside"),
        (lambda: PerNeuron(nengo.LIF(), tau_rc=[1]).make_state(2), "each of 2"),
        (lambda: PerChannel(nengo.Triangle(1), [1]), "Lowpass or"),
        (lambda: PerChannel(nengo.Alpha(1), [1, 1]).filt(np.ones((4, 3))), "channel"),
    ],
)
def test_bad_values_by_neuron_or_channel_are_refused(bad, message):
    with pytest.raises(ValidationError, match=message):
        bad()
