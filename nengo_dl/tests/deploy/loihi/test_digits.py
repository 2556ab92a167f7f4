import nengo
import nengo_loihi
import numpy as np
import pytest

import nengo_dl
from nengo_dl.deploy import loihi
from nengo_dl.tests.deploy import digits

STEPS, SETTLING, SCALE = 40, 20, 200


def accuracies(emulator, folder, n_images, neuron_type, **settings):
    """Per cent right here and in the emulator, for images shown one after another."""
    converter = digits.trained(
        folder / "params", neuron_type, SCALE, 0.005, 6, **settings
    )
    net, test = converter.net, digits.split()[1]
    nengo_loihi.add_params(net)
    pixels = converter.layers[converter.model.get_layer("pixels")]
    net.config[pixels.ensemble].on_chip = False
    x = test.images[:n_images].repeat(STEPS, axis=0)
    with nengo_dl.Simulator(net) as sim:
        sim.load_params(folder / "params")
        assert bool(sim.check_loihi().rows) != bool(settings)
        sim.export(folder / "digits.pkl", "loihi")
        sim.run_steps(len(x), data={"image": x[None]})
    (on_chip,) = loihi.emulate(emulator, folder / "digits.pkl", {"image": x})
    scores = np.reshape([sim.data[net.probes[0]], on_chip], (2, n_images, STEPS, 10))
    guesses = scores[:, :, SETTLING:].sum(axis=2).argmax(axis=-1)
    return 100 * (guesses == test.labels[:n_images]).mean(axis=1)


@pytest.mark.filterwarnings("ignore:.*not checked", "ignore:Loihi will give")
@pytest.mark.parametrize("n_images", [300, pytest.param(1000, marks=pytest.mark.heavy)])
def test_a_classifier_trained_for_loihi_keeps_its_accuracy(
    emulator, tmp_path, n_images
):
    neurons = nengo_loihi.LoihiSpikingRectifiedLinear()
    ours, chip = accuracies(emulator, tmp_path, n_images, neurons, loihi_weights=True)
    print(f"\nTrained for Loihi: {ours:.1f}% here, {chip:.1f}% in the emulator")
    assert ours > 90 and abs(ours - chip) <= 1
    if n_images > 300:
        plain = accuracies(emulator, tmp_path, n_images, nengo.SpikingRectifiedLinear())
        print("Trained without: {:.1f}% here, {:.1f}% in the emulator".format(*plain))
        assert plain[0] - plain[1] > ours - chip
