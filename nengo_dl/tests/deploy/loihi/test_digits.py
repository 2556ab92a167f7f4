import nengo
import nengo_loihi
import numpy as np
import pytest

import nengo_dl
from nengo_dl.deploy import loihi
from nengo_dl.tests.deploy import digits

# The last image takes about 40 steps to fade. Read sooner, the scores would also
# measure the chip's extra step of delay in each layer.
STEPS, SETTLING, SCALE = 60, 40, 200


def accuracies(emulator, folder, n_images, neuron_type, **settings):
    """Per cent right here, and in the emulator; and how far apart their scores are."""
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
    here, there = sums = scores[:, :, SETTLING:].sum(axis=2)
    right = 100 * (sums.argmax(axis=-1) == test.labels[:n_images]).mean(axis=1)
    apart = np.linalg.norm(here - there) / np.linalg.norm(here)
    print(
        f"\n{neuron_type}: {right} % right here and in the emulator; {apart:.1%} apart"
    )
    return *right, apart


@pytest.mark.filterwarnings("ignore:.*not checked", "ignore:Loihi will give")
@pytest.mark.parametrize("n_images", [300, pytest.param(1000, marks=pytest.mark.heavy)])
def test_a_classifier_trained_for_loihi_keeps_its_accuracy(
    emulator, tmp_path, n_images
):
    neurons = nengo_loihi.LoihiSpikingRectifiedLinear()
    ours, chip, apart = accuracies(
        emulator, tmp_path, n_images, neurons, loihi_weights=True
    )
    assert ours > 90 and abs(ours - chip) <= 1
    if n_images > 300:
        plain = accuracies(emulator, tmp_path, n_images, nengo.SpikingRectifiedLinear())
        assert plain[2] > 2 * apart
