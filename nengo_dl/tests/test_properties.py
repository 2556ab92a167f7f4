"""Laws that hold for every network, tried on seeded random ones in float64."""

import nengo
import numpy as np
import pytest
from nengo.exceptions import BuildError

import nengo_dl
from nengo_dl.tests.oracle import assert_matches, reference
from nengo_dl.tests.random_networks import RandomNetwork, UnusualNetwork

STEPS = 40
TOLERANCE = 1e-7


def seeds(engine, quick, heavy):
    return [
        pytest.param(engine, seed, marks=[pytest.mark.heavy] * (seed >= quick))
        for seed in range(heavy)
    ]


def simulator(net, **options):
    options = {"dt": net.dt, "dtype": "float64", "progress_bar": False, **options}
    return nengo_dl.Simulator(net, **options)


@pytest.mark.parametrize(
    "engine, seed", seeds("native", 60, 1000) + seeds("graph", 6, 100)
)
def test_a_random_network_matches_nengo_whole_and_in_chunks(engine, seed):
    with RandomNetwork(seed) as net:
        nengo_dl.configure_settings(trace=seed % 2 == 0)
    right = reference(net, STEPS, net.dt)
    with simulator(net, engine=engine) as sim:
        for chunks in ([STEPS], [1, 1, 13, STEPS - 15]):
            sim.reset()
            for n_steps in chunks:
                sim.run_steps(n_steps)
            for probe in net.all_probes:
                assert_matches(sim.data[probe], right[probe], TOLERANCE, probe)


@pytest.mark.filterwarnings("ignore:.*no compiled kernel")
@pytest.mark.parametrize(
    "engine, seed", seeds("native", 20, 200) + seeds("graph", 0, 20)
)
def test_unusual_operators_match_nengo_or_are_refused(engine, seed):
    with UnusualNetwork(4000 + seed) as net:
        nengo_dl.configure_settings(trace=seed % 2 == 0)
    if net.misfit:
        with pytest.raises(BuildError, match="unsliced"):
            simulator(net, engine=engine)
        return
    with simulator(net, engine=engine) as sim:
        sim.run_steps(STEPS)
    for probe, right in reference(net, STEPS, net.dt).items():
        assert_matches(sim.data[probe], right, TOLERANCE, probe)


@pytest.mark.parametrize(
    "engine, seed", seeds("native", 15, 200) + seeds("graph", 2, 30)
)
def test_a_batch_equals_its_examples_one_at_a_time(engine, seed):
    nets = [RandomNetwork(2000 + seed, example) for example in range(3)]
    times = nets[0].dt * np.arange(1, STEPS + 1)
    inputs = np.array([[net.source.output(t) for t in times] for net in nets])
    with simulator(nets[0], engine=engine, minibatch_size=3) as sim:
        sim.run_steps(STEPS, data={nets[0].source: inputs})

    for example, net in enumerate(nets):
        right = reference(net, STEPS, net.dt)
        for ours, theirs in zip(nets[0].all_probes, net.all_probes, strict=True):
            # Voja changes encoders, so the batch shares that connection's weights.
            shared = ours.attr == "weights" and len(sim.data[ours]) == 1
            got = sim.data[ours][0 if shared else example]
            assert_matches(got, right[theirs], TOLERANCE, ours)


@pytest.mark.parametrize("use_loop", [True, False])
@pytest.mark.parametrize("engine, seed", seeds("graph", 1, 15))
def test_unrolled_steps_equal_looped_ones(engine, seed, use_loop):
    net = RandomNetwork(3000 + seed)
    with net:
        nengo_dl.configure_settings(use_loop=use_loop)
    chunks = [7, 1, 4] if use_loop else [3] * 4
    with simulator(net, engine=engine, unroll_simulation=3) as sim:
        for n_steps in chunks:
            sim.run_steps(n_steps)

    assert sim.n_steps == 12
    for probe, right in reference(net, 12, net.dt).items():
        assert_matches(sim.data[probe], right, TOLERANCE, probe)


def every_kind_of_parameter(traces):
    """A network in which each parameter bears on the one probe."""

    def traced(x):
        traces.append(x.shape)
        return x

    with nengo.Network(seed=0) as net:
        net.dt = 0.001
        net.config[nengo.Connection].synapse = 0.002
        source, total = nengo.Node([0.4, -0.3]), nengo.Node(size_in=2)
        a = nengo.Ensemble(12, 2, neuron_type=nengo.LIFRate())
        b = nengo.Ensemble(12, 2, neuron_type=nengo.LIFRate())
        c = nengo.Ensemble(8, 1, neuron_type=nengo.Tanh())
        hub = nengo.Node(size_in=2)
        nengo.Connection(source, hub, transform=1, synapse=None)
        nengo.Connection(hub, a, transform=[0.5, 1.0], synapse=None)
        nengo.Connection(hub, b, transform=np.eye(2))
        nengo.Connection(source, total, transform=np.zeros((2, 2)))
        nengo.Connection(a, b, function=np.square)
        nengo.Connection(b, b, transform=0.2)
        nengo.Connection(b[1], c)
        sparse = nengo.Sparse((8, 2), [[0, 0], [3, 1], [7, 0]], [0.1, 0.2, 0.3])
        nengo.Connection(hub, c.neurons, transform=sparse)
        kernel = nengo.Convolution(1, (8, 1), (5,), (3,), init=np.full((5, 1, 1), 1e-3))
        nengo.Connection(c.neurons, total, transform=kernel)
        nengo.Probe(nengo_dl.Layer(traced)(total))
    return net


def test_assigning_any_parameter_changes_the_output_without_recompiling(rng):
    traces = []
    net = every_kind_of_parameter(traces)

    with simulator(net) as sim:

        def output():
            sim.run_steps(10, stateful=False)
            return sim.data[net.probes[0]][-10:]

        before, n_traces = output(), len(traces)
        weights = sim.keras_model.trainable_weights
        assert sum(np.prod(w.shape) for w in weights) == 88 + 79  # ensembles + others
        for variable in weights:
            value = variable.numpy()
            variable.assign(value + rng.uniform(0.01, 0.02, value.shape))
            assert np.abs(output() - before).max() > 1e-9, variable.name
            variable.assign(value)
        np.testing.assert_array_equal(output(), before)
        sim.run_steps(23)
    assert len(traces) == n_traces, "neither new values nor a new length may retrace"


def test_on_rate_neurons_every_parameter_gets_a_gradient():
    import keras

    net = every_kind_of_parameter([])
    wanted = [(c, "weights") for c in net.connections[:-1]]
    wanted += [(e, name) for e in net.ensembles for name in ("scaled_encoders", "bias")]
    with simulator(net) as sim:
        before = sim.data.get_params(*wanted)
        sim.compile(keras.optimizers.SGD(1.0), loss="mse")
        sim.fit(n_steps=10, y=np.ones((1, 10, 2)), verbose=0)
        after = sim.data.get_params(*wanted)

    for name, old, new in zip(wanted, before, after, strict=True):
        assert 0 < abs(new - old).max() < np.inf, name
