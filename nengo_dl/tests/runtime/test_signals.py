"""Reading and writing ``sim.signals`` does what it does in Nengo."""

import pickle

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulatorClosed, ValidationError

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches


def network():
    with nengo.Network(seed=0) as net:
        net.level = nengo.Node([0.5, -0.2])
        net.ens, post = nengo.Ensemble(20, 2), nengo.Ensemble(8, 1)
        out = nengo.Node(size_in=2)
        net.filtered = nengo.Connection(net.level, net.ens, synapse=0.01)
        net.decoded = nengo.Connection(net.ens, out, synapse=None)
        net.learned = nengo.Connection(net.ens, out, learning_rule_type=nengo.PES())
        nengo.Connection(out, net.learned.learning_rule)
        entries = nengo.Sparse((8, 20), [[0, 1], [3, 5], [7, 19]], [0.01, 0.02, 0.03])
        net.sparse = nengo.Connection(net.ens.neurons, post.neurons, transform=entries)
        nengo.Probe(out, synapse=0.005)
        nengo.Probe(post.neurons, "input")
    return net


def both(script, engine="native", make=network):
    """Run a script on Nengo and on us, and compare the probes and what it returns."""
    results = []
    for simulator, options in (
        (nengo.Simulator, {"optimize": False}),
        (nengo_dl.Simulator, {"dtype": "float64", "engine": engine}),
    ):
        net = make()
        with simulator(net, progress_bar=False, **options) as sim:
            net.sim = sim
            seen = script(sim, net) or []
        results.append([*(sim.data[probe] for probe in net.probes), *seen])
    for right, got in zip(*results, strict=True):
        assert_matches(got, np.asarray(right), 1e-9)


def writable(sim, obj, name):
    array = sim.signals[sim.model.sig[obj][name]]
    array = array if isinstance(array, np.ndarray) else array.data
    array.setflags(write=True)  # Nengo locks what no operator changes.
    return array


PLACES = {
    "decoders": lambda net: (net.decoded, "weights"),
    "learned decoders": lambda net: (net.learned, "weights"),
    "sparse weights": lambda net: (net.sparse, "weights"),
    "encoders": lambda net: (net.ens, "encoders"),
    "biases": lambda net: (net.ens.neurons, "bias"),
    "voltages": lambda net: (net.ens.neurons, "voltage"),
    "a constant input": lambda net: (net.level, "out"),
}


@pytest.mark.parametrize("engine", ENGINES)
def test_held_arrays_stay_up_to_date_and_writes_take_effect(engine):
    def script(sim, net):
        arrays, seen = [writable(sim, *place(net)) for place in PLACES.values()], []
        for array in arrays:
            sim.run_steps(6)
            seen += [held.copy() for held in arrays]
            array[:1] *= 0.25
        sim.run_steps(6)
        return seen

    both(script, engine)


@pytest.mark.parametrize("name", PLACES)
def test_a_write_into_an_array_that_is_let_go_takes_effect(name):
    def script(sim, net):
        for _ in range(5):
            sim.step()
        writable(sim, *PLACES[name](net))[...] = 0
        sim.run_steps(20)

    both(script)


@pytest.mark.parametrize(
    "synapse",
    [
        nengo.Lowpass(0.01),
        nengo.Alpha(0.01),
        nengo.LinearFilter([0.002, 1], [0.01, 1]),
        nengo.LinearFilter([1], [1e-6, 3e-4, 0.03, 1]),
    ],
    ids=repr,
)
def test_the_state_of_a_synapse_is_in_nengos_coordinates(synapse):
    def make():
        net = network()
        net.filtered.synapse = synapse
        return net

    def script(sim, net):
        sim.run_steps(5)
        signals = sim.model.sig[net.filtered]
        (op,) = (op for op in sim.model.operators if signals["weighted"] in op.updates)
        state = sim.signals[op.state["X"]]
        seen = [state.copy()]
        state[0] *= -1
        sim.signals[op.output][...] = state[0] if synapse == nengo.Lowpass(0.01) else 0
        sim.run_steps(20)
        return [*seen, state.copy()]

    both(script, make=make)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("size_in", [0, 1])
def test_a_node_can_lesion_the_network_in_the_middle_of_a_run(size_in, engine):
    def make():
        def cut(t, x=None):
            if round(t * 1000) == 10:
                writable(net.sim, net.decoded, "weights")[...] = 0
            return 0

        with network() as net:
            knife = nengo.Node(cut, size_in=size_in, size_out=1)
            # A write shows from the next step on, unless its node has no input.
            if size_in:
                nengo.Connection(net.decoded.post[0], knife, synapse=None)
            else:
                nengo.Connection(knife, net.ens[0], synapse=None)
        return net

    both(lambda sim, net: sim.run_steps(30), engine, make)


def test_a_lesion_reaches_data_predictions_and_copies_and_reset_undoes_it():
    net = network()
    with nengo_dl.Simulator(net, minibatch_size=2) as sim:
        whole = sim.data[net.decoded].weights
        weights = writable(sim, net.decoded, "weights")
        weights[...] = writable(sim, net.learned, "weights")[...] = 0
        assert not sim.data[net.decoded].weights.any()
        assert not sim.predict(n_steps=20, verbose=0)[net.probes[0]].any()
        with pickle.loads(pickle.dumps(sim)) as copy:
            copy.run_steps(20)
            assert not copy.data[copy.model.toplevel.probes[0]].any()
        sim.reset()
        np.testing.assert_array_equal(weights, whole)
    with pytest.raises(SimulatorClosed):
        _ = sim.signals


def test_each_batch_element_has_its_own_state():
    net = network()
    with nengo_dl.Simulator(net, minibatch_size=3) as sim:
        writable(sim, net.ens.neurons, "refractory_time")[1] = 10
        sim.run_steps(30)
    assert sim.data[net.probes[0]].any(axis=(1, 2)).tolist() == [True, False, True]


def test_setting_slow_state_drops_what_rounding_had_left_over():
    with nengo.Network() as net:
        out = nengo.Node(size_in=1)
        conn = nengo.Connection(nengo.Node(lambda t: 1e6 * (t < 1)), out, synapse=30)
        probe = nengo.Probe(out)
    with nengo_dl.Simulator(net) as sim:
        sim.run_steps(1100)
        assert any(
            v.any()
            for n, v in sim._simulation.store.get_named_state().items()
            if "residual" in n
        )
        sim.signals[sim.model.sig[conn]["weighted"]] = 0
        sim.run_steps(5)
    assert not sim.data[probe][-5:].any()


def test_a_folded_signal_says_what_to_probe():
    net = network()
    with nengo_dl.Simulator(net) as sim:
        with pytest.raises(
            KeyError, match=r'signals: Signal.*nengo.Probe\(.*, "input"\)'
        ):
            sim.signals[sim.model.sig[net.ens.neurons]["in"]]


def test_nan_is_refused_and_changes_nothing():
    net = network()
    with nengo_dl.Simulator(net) as sim:
        built = sim.data[net.decoded].weights
        writable(sim, net.decoded, "weights")[0, 0] = np.nan
        with pytest.raises(ValidationError, match="weights.*finite"):
            sim.step()
        sim.step()
        assert sim.n_steps == 1
        np.testing.assert_array_equal(sim.data[net.decoded].weights, built)


def test_no_array_of_data_takes_a_write_that_would_be_lost():
    net = network()
    with nengo_dl.Simulator(net) as sim:
        sim.step()
        ens = sim.data[net.ens]
        arrays = [ens.bias, ens.gain, ens.encoders, ens.scaled_encoders]
        arrays += [sim.data[net.decoded].weights, sim.data[net.sparse].weights.data]
        for array in arrays:
            with pytest.raises(ValueError, match="read-only|WRITEABLE"):
                array.setflags(write=True)


def test_a_rules_traces_can_be_read_and_all_state_can_be_reset():
    def script(sim, net):
        sim.run_steps(20)
        trace = sim.model.sig[net.learned.learning_rule]["activities"]
        seen = [sim.signals[trace].copy()]
        (op,) = (op for op in sim.model.operators if trace in op.sets)
        for signal in (op.state["X"], sim.model.sig[net.ens.neurons]["voltage"]):
            sim.signals.reset(signal)
        sim.run_steps(20)
        return seen

    both(script)
