"""The networks that ship with Nengo, and a nengo-spa model, match Nengo in float64."""

import functools

import nengo
import numpy as np
import pytest
from nengo import networks

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches, reference

STEPS = 150


def drive(node):
    phases = np.arange(node.size_in)
    nengo.Connection(nengo.Node(lambda t: 0.4 + 0.5 * np.sin(30 * t + phases)), node)


def ensemble_array():
    array = networks.EnsembleArray(20, 3, ens_dimensions=2)
    array.add_output("product", np.prod)
    array.add_neuron_input()
    array.add_neuron_output()
    return array, ["input", "neuron_input"], ["output", "product", "neuron_output"]


def associative_memory():
    memory = networks.AssociativeMemory(np.eye(4)[:3], n_neurons=20, inhibitable=True)
    memory.add_default_output_vector(np.ones(4))
    memory.add_wta_network()
    memory.add_threshold_to_outputs()
    return memory, ["input"], ["output"]


def thalamus():
    selector, relay = networks.BasalGanglia(3, 20), networks.Thalamus(3, 20)
    drive(selector.input)
    nengo.Connection(selector.output, relay.input)
    return relay, [], ["output"]


PAIR = ["input_a", "input_b"]
MODELS = {
    "AssociativeMemory": associative_memory,
    "BasalGanglia": lambda: (networks.BasalGanglia(4, 20), ["input"], ["output"]),
    "CircularConvolution": lambda: (
        networks.CircularConvolution(20, 6, invert_b=True),
        PAIR,
        ["output"],
    ),
    "EnsembleArray": ensemble_array,
    "InputGatedMemory": lambda: (
        networks.InputGatedMemory(20, 3),
        ["input", "gate"],
        ["output"],
    ),
    "Product": lambda: (networks.Product(20, 3), PAIR, ["output"]),
    "Thalamus": thalamus,
}


def nengo_networks():
    with nengo.Network(seed=0) as net:
        for name, make in MODELS.items():
            model, inputs, outputs = make()
            for attribute in inputs:
                drive(getattr(model, attribute))
            for attribute in outputs:
                node = getattr(model, attribute)
                nengo.Probe(node, synapse=0.01, label=f"{name}.{attribute}")
    return net


def action_selection():
    spa = pytest.importorskip("nengo_spa")
    vocab = spa.Vocabulary(16, pointer_gen=np.random.RandomState(0))
    vocab.populate("A; B; C")
    with spa.Network(seed=0) as net:
        cue = spa.Transcode(lambda t: "A" if t < 0.08 else "B", output_vocab=vocab)
        state = spa.State(vocab, neurons_per_dimension=10)
        memory = spa.State(vocab, feedback=0.9, subdimensions=4)
        cue >> state
        with spa.ActionSelection() as actions:
            spa.ifmax(spa.dot(state, spa.sym.A), spa.sym.C * state >> memory)
            spa.ifmax(spa.dot(state, spa.sym.B), state >> memory)
            spa.ifmax(0.3, spa.sym.C >> memory)
        nengo.Probe(memory.output, synapse=0.03, label="memory")
        nengo.Probe(actions.thalamus.output, synapse=0.03, label="actions")
    return net


@functools.cache
def solved(make):
    net = make()
    return net, reference(net, STEPS)


def test_every_network_that_nengo_ships_is_covered():
    shipped = {name for name in dir(networks) if name[0].isupper()}
    assert shipped == set(MODELS)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("make", [nengo_networks, action_selection])
def test_a_real_model_matches_nengo(make, engine):
    net, right = solved(make)
    with nengo_dl.Simulator(net, dtype="float64", engine=engine) as sim:
        sim.run_steps(STEPS)

    for probe in net.all_probes:
        assert np.abs(right[probe]).max() > 0.05, f"{probe} should be active"
        assert_matches(sim.data[probe], right[probe], 1e-7, probe)
