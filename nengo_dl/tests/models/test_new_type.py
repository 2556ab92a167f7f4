"""One definition, as CONTRIBUTING.md shows it, is all that a neuron type needs."""

import keras
import nengo
import numpy as np
import pytest
from nengo.params import NumberParam
from numpy.testing import assert_allclose

import nengo_dl
from nengo_dl.expr import clip, floor
from nengo_dl.models import Defined, NeuronModel, spikes
from nengo_dl.tests.oracle import ENGINES

CURRENTS = np.array([-30.0, 0, 130, 270, 900])


def capped_rate(c, J):
    return {"output": clip(J, 0, c.ceiling)}


def capped(c, J, voltage):
    v = voltage + clip(J, 0, c.ceiling) * c.dt
    return spikes.whole_part(v, floor(v), 1 / c.dt)


class CappedIF(
    Defined, model=NeuronModel("CappedIF", capped, capped_rate, spiking=True)
):
    ceiling = NumberParam("ceiling", low=0)
    state = {"voltage": nengo.dists.Choice([0.055])}
    spiking = True

    def __init__(self, ceiling=500):
        super().__init__()
        self.ceiling = ceiling


def network():
    with nengo.Network(seed=0) as net:
        net.source = nengo.Node(CURRENTS)
        net.ens = nengo.Ensemble(
            5, 1, neuron_type=CappedIF(300), gain=[1] * 5, bias=[0] * 5
        )
        nengo.Connection(net.source, net.ens.neurons, synapse=None)
        net.probe = nengo.Probe(net.ens.neurons)
    return net


def closed_form(n_steps):
    charge = 0.055 + np.arange(n_steps + 1)[:, None] * np.clip(CURRENTS, 0, 300) / 1000
    return 1000 * np.diff(np.floor(charge), axis=0)


@pytest.mark.parametrize("engine", ["nengo", *ENGINES])
def test_it_fires_as_its_closed_form_says(engine):
    net = network()
    ours = engine != "nengo"
    with (
        nengo_dl.Simulator(net, engine=engine) if ours else nengo.Simulator(net) as sim
    ):
        sim.run_steps(50)
    assert_allclose(sim.data[net.probe], closed_form(50), rtol=1e-6)


def test_it_trains_on_its_rate():
    net = network()
    with nengo_dl.Simulator(net) as sim:
        sim.compile(keras.optimizers.SGD(0.1), "mse")
        sim.fit(CURRENTS[None, None], np.zeros((1, 1, 5)), verbose=0)
        bias = sim.data[net.ens].bias
    assert_allclose(bias, -0.1 * 2 / 5 * np.array([0, 0, 130, 270, 0]), rtol=1e-5)


def test_it_is_saved_and_exported(tmp_path):
    net, x = network(), np.tile(CURRENTS, (1, 50, 1)).astype("float32")
    with nengo_dl.Simulator(net) as sim:
        sim.keras_model.save(tmp_path / "model.keras")
        sim.export(tmp_path / "model.onnx")
    outside = {"CappedIF": CappedIF}  # A file names only the package's own types.
    model = keras.models.load_model(tmp_path / "model.keras", outside)
    y = model.predict([x, np.array([[50]])])
    assert_allclose(keras.tree.flatten(y)[0][0], closed_form(50), rtol=1e-6)
