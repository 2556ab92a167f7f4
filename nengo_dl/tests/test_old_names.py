"""The adapters for NengoDL 3.6's extension names."""

import functools

import keras
import nengo
import numpy as np
import pytest
from keras import ops
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl import graph_optimizer, utils
from nengo_dl.models import registry
from nengo_dl.neuron_builders import SimNeuronsBuilder, TFNeuronBuilder


class Tiring(nengo.RectifiedLinear):
    """Integrates and fires, and counts its spikes against itself."""

    state = {"voltage": nengo.dists.Uniform(0, 1), "fatigue": nengo.dists.Choice([0])}
    spiking = True

    def rates(self, x, gain, bias):
        return self.amplitude * np.maximum(self.current(x, gain, bias), 0)

    def step(self, dt, J, output, voltage, fatigue):
        voltage += np.maximum(J - fatigue, 0) * dt
        spikes = np.floor(voltage)
        output[...] = self.amplitude * spikes / dt
        voltage -= spikes
        fatigue += 5 * spikes


class TiringBuilder(TFNeuronBuilder):
    spiking = True

    def build_pre(self, signals, config):
        super().build_pre(signals, config)
        self.amplitude = signals.op_constant(
            [op.neurons for op in self.ops],
            [op.J.shape[0] for op in self.ops],
            "amplitude",
            signals.dtype,
        )

    def step(self, J, dt, voltage, fatigue):
        voltage += ops.relu(J - fatigue) * dt
        spikes = ops.floor(voltage)
        return self.amplitude * spikes / dt, voltage - spikes, fatigue + 5 * spikes

    def training_step(self, J, dt, voltage, fatigue):
        return self.amplitude * ops.relu(J)


def network():
    with nengo.Network(seed=0) as net:
        node = nengo.Node([0.5])
        ens = nengo.Ensemble(
            6, 1, neuron_type=Tiring(amplitude=0.01), encoders=np.ones((6, 1))
        )
        nengo.Connection(node, ens, synapse=None)
        return net, ens, nengo.Probe(ens.neurons)


def test_an_old_builder_gives_nengos_spikes_and_trains_on_its_rate(monkeypatch):
    net, ens, probe = network()
    with nengo.Simulator(net, progress_bar=False) as ref:
        ref.run_steps(40)
    built = ref.data[ens]
    rates = 0.01 * np.maximum(0.5 * built.scaled_encoders[:, 0] + built.bias, 0)

    monkeypatch.setitem(SimNeuronsBuilder.TF_NEURON_IMPL, Tiring, TiringBuilder)
    monkeypatch.setattr(Tiring, "step", None)  # the NumPy step must not be used
    with nengo_dl.Simulator(net) as sim:
        sim.run_steps(40)
        sim.compile(keras.optimizers.SGD(100.0), loss="mse")
        sim.fit(y=np.zeros((1, 1, 6)), n_steps=1, verbose=0)
        change = built.bias - sim.data[ens].bias
    assert ref.data[probe].any()
    assert_allclose(sim.data[probe], ref.data[probe], rtol=1e-5)
    assert_allclose(change, 100 * 2 * rates * 0.01 / 6, atol=1e-4)


def test_a_step_that_forgets_a_state_is_refused(monkeypatch):
    class Forgetful(TFNeuronBuilder):
        def step(self, J, dt, voltage, fatigue):
            return J, voltage

    monkeypatch.setitem(SimNeuronsBuilder.TF_NEURON_IMPL, Tiring, Forgetful)
    with pytest.raises(ValueError, match="returned 2 values.*needs 3"):
        with nengo_dl.Simulator(network()[0]) as sim:
            sim.step()


def test_entries_that_are_not_our_builders_are_ignored(monkeypatch):
    monkeypatch.setitem(SimNeuronsBuilder.TF_NEURON_IMPL, Tiring, object)
    assert registry.kernel_for(Tiring) is None


def test_optimizer_names_can_be_passed_on_but_not_called():
    planner = functools.partial(graph_optimizer.tree_planner, max_depth=1)
    with nengo.Network(), pytest.warns(UserWarning, match="no effect"):
        nengo_dl.configure_settings(
            planner=planner, simplifications=graph_optimizer.default_simplifications
        )
    with pytest.raises(NotImplementedError, match="tree_planner"):
        planner([])


def test_names_keep_only_what_keras_accepts():
    assert utils.sanitize_name("a b:c!é/d.e-0") == "a_b_c/d.e-0"
    assert utils.sanitize_name(None) == "None"


def test_tf_gpu_installed_says_whether_tensorflow_has_a_gpu(monkeypatch):
    tf = pytest.importorskip("tensorflow")
    for devices in ([], ["a GPU"]):
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda _, x=devices: x)
        assert utils.tf_gpu_installed is bool(devices)
