"""What a newcomer gets wrong first."""

import warnings

import keras
import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError, SimulatorClosed, ValidationError

import nengo_dl


def test_each_message_names_the_cause_and_the_simulator_is_unharmed():
    with nengo.Network() as net:
        node, out = nengo.Node([0, 0], label="stim"), nengo.Node(size_in=2)
        nengo.Connection(node, out, transform=2, synapse=None)
        probe = nengo.Probe(out, label="result")
    x = np.ones((4, 3, 2))

    with nengo_dl.Simulator(net, minibatch_size=4) as sim:
        with pytest.raises(SimulationError, match="compile"):
            sim.fit(x, x)
        sim.compile(optimizer="sgd", loss="mse")
        with pytest.raises(ValidationError, match=r"stim.*steps.*\(4, 2\)"):
            sim.predict({node: x[:, 0]})
        with pytest.raises(ValidationError, match=r"result.*steps.*\(4, 2\)"):
            sim.fit({node: x}, {probe: x[:, 0]})
        with pytest.raises(
            ValidationError, match="result.*not one .* input nodes.*stim"
        ):
            sim.run_steps(3, data={probe: x})
        with pytest.raises(ValidationError, match="Node.*not one .* probes.*result"):
            sim.fit({node: x}, {out: x})
        sim.run_steps(3, data={node: x})

    for call in sim.step, lambda: sim.predict(x), lambda: sim.fit(x, x):
        with pytest.raises(SimulatorClosed, match="closed"):
            call()
    assert np.array_equal(sim.data[probe], 2 * x)


@pytest.fixture
def net():
    with nengo.Network(seed=0) as net:
        net.node, net.ens = nengo.Node([0], label="stim"), nengo.Ensemble(5, 1)
        net.relay = nengo.Node(size_in=1)
        nengo.Connection(net.node, net.ens, synapse=None)
        net.probe = nengo.Probe(net.ens, label="result")
    return net


def test_a_wrong_key_gets_the_remedy_for_its_kind(net):
    x = np.ones((1, 1, 1))
    with nengo_dl.Simulator(net) as sim:
        sim.compile("sgd", loss="mse")
        with net:
            late_node, late_probe = nengo.Node([0]), nengo.Probe(net.ens)
        inputs = {
            net.probe: "targets go in y",
            net.ens: "size_in=0.*connect one",
            net.relay: "size_in=0.*connect one",
            net.node[0]: "whole Node",
            late_node: "made after the simulator",
            keras.Input((1,)): r"converter.inputs\[",
            "stimulus": "'stim'.*its name",
        }
        for key, remedy in inputs.items():
            with pytest.raises(ValidationError, match=remedy):
                sim.fit({key: x}, x)
        targets = {
            net.node: "data goes in x",
            net.ens.neurons: "Give it a nengo.Probe",
            late_probe: "made after the simulator",
            keras.Input((1,)): r"converter.outputs\[",
        }
        for key, remedy in targets.items():
            with pytest.raises(ValidationError, match=remedy):
                sim.fit(x, {key: x})
            with pytest.raises(ValidationError, match=remedy):
                sim.compile("sgd", loss={key: "mse"})


def test_every_warning_points_at_the_line_of_the_script(net):
    x = np.ones((1, 1, 1))
    with warnings.catch_warnings(record=True, action="always") as caught:
        with net:
            nengo_dl.configure_settings(planner=None)
            nengo.Probe(net.ens, synapse=0.01)
        with nengo_dl.Simulator(net) as sim:
            sim.run(0)
            sim.compile("sgd", loss="mse", metrics=["mae"])
            sim.fit(iter([(x, [x, x])]), epochs=2, batch_size=3, verbose=0)
            sim.soft_reset()
    lines = [w.lineno for w in caught if w.filename == __file__]
    assert len(lines) == 6 and len(set(lines)) == 5
    assert not [w for w in caught if "nengo_dl" in w.filename.replace(__file__, "")]


def test_a_converted_model_takes_data_by_position_without_its_bias_node():
    image = keras.Input((3,))
    model = keras.Model(image, keras.layers.Dense(2, bias_initializer="ones")(image))
    converter, x = nengo_dl.Converter(model), np.ones((2, 1, 3))
    with nengo_dl.Simulator(converter.net, minibatch_size=2) as sim:
        for data in x, [x], iter([((x, np.ones((2, 1))),)]):
            with warnings.catch_warnings(action="error", category=UserWarning):
                (got,) = sim.predict(data, verbose=0).values()
            np.testing.assert_allclose(got[:, 0], model(x[:, 0]), atol=1e-6)


def test_a_setting_that_is_lost_in_a_subnetwork_warns(net):
    with net:
        inner = nengo.Network(label="inner")
    with inner:
        nengo_dl.configure_settings(dtype="float32", keep_history=False)
    with pytest.warns(UserWarning, match="inner.*keep_history=False.*outermost"):
        nengo_dl.Simulator(net).close()
    with net:
        nengo_dl.configure_settings(keep_history=False)
    with warnings.catch_warnings(action="error", category=UserWarning):
        nengo_dl.Simulator(net).close()


def test_a_near_miss_is_told_what_was_meant(net):
    image = keras.Input((3,))
    model = keras.Model(image, keras.layers.ReLU()(image))
    converter = nengo_dl.Converter(model)
    with nengo_dl.Simulator(net) as sim, net:
        calls = {
            "not its name": lambda: sim.data["result"],
            r"n_steps.*an array of shape \(9, 1, 1\)": lambda: sim.predict(
                *np.ones((2, 9, 1, 1))
            ),
            "NetworkLayer.network.*simulator's network": lambda: nengo_dl.NetworkLayer(
                sim
            ),
            r"its \.net": lambda: nengo_dl.Simulator(converter),
            "Write inputs=": lambda: converter.verify(np.ones((2, 3))),
            "RectifiedLinear.*matches": lambda: nengo_dl.Converter(
                model, swap_activations={keras.layers.ReLU: nengo.LIF()}
            ),
            r"Layer.shape_in.*the 1 values.*\(3, 3\)": lambda: nengo_dl.Layer(
                keras.ops.tanh
            )(net.node, shape_in=(3, 3)),
        }
        for text, call in calls.items():
            with pytest.raises(ValidationError, match=text):
                call()
