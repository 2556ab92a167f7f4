"""Against Norse, which needs PyTorch: ``pytest -m heavy -s`` on this file."""

import json

import numpy as np
import pytest

import nengo_dl
from nengo_dl.tests.deploy import digits
from nengo_dl.tests.deploy.environments import python_with, run_in

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def norse(pytestconfig):
    # Norse's own requirements would bring torchvision, which it does not need here.
    alone = ["--no-deps", "norse==1.1.0", "nirtorch==2.6"]
    return python_with(pytestconfig, "norse", ["torch==2.13.0", "nir==1.0.8"], alone)


RUNS = """
import sys, nir, norse.torch, numpy as np, torch
module = norse.torch.from_nir(nir.read(sys.argv[1]), ignore_warnings=True, dt=0.001)
images, state, total = torch.from_numpy(np.load(sys.argv[2])), None, 0
with torch.no_grad():
    for _ in range(int(sys.argv[3])):
        scores, state = module(images, state)
        total = total + scores
print(total.tolist())
"""


@pytest.mark.parametrize(
    "neuron_type, scale", [(nengo_dl.NirIF(), 200), (nengo_dl.NirLIF(amplitude=0.1), 8)]
)
@pytest.mark.filterwarnings("ignore:.*no known way to fire faster")
def test_norse_agrees_on_our_classifier(norse, tmp_path, neuron_type, scale):
    net, test = (
        digits.trained(tmp_path / "p", neuron_type, scale, None, 5).net,
        digits.split()[1],
    )
    with nengo_dl.Simulator(net, minibatch_size=100) as sim:
        sim.load_params(tmp_path / "p")
        path = sim.export(tmp_path / "digits.nir", "nir").path
        scores = sim.predict(
            {"image": test.images[:, None].repeat(40, axis=1)}, verbose=0
        )
    np.save(tmp_path / "images.npy", test.images.reshape(-1, 1, 28, 28))
    theirs = np.argmax(
        json.loads(run_in(norse, RUNS, path, tmp_path / "images.npy", 40)), 1
    )
    ours = scores[net.probes[0]].sum(axis=1).argmax(axis=1)
    right, agreed = np.mean(ours == test.labels), np.mean(ours == theirs)
    print(f"\n{neuron_type}: {right:.1%} right, and Norse agrees on {agreed:.1%}")
    assert right > 0.9 and agreed >= 0.99


WRITES = """
import sys, nir, numpy as np, torch
import norse.torch as snn
torch.manual_seed(0)

def cell(*shape):
    return snn.LIFBoxCell(snn.LIFBoxParameters(
        tau_mem_inv=50 + 150 * torch.rand(shape), v_th=0.05 + 0.2 * torch.rand(shape),
        v_leak=0.04 * torch.rand(shape)))

model = snn.SequentialState(
    torch.nn.Linear(12, 30), cell(30), torch.nn.Linear(30, 8), cell(8))
x = torch.from_numpy(np.load(sys.argv[2]))
# Norse multiplies time constants by this dt as it writes them; NIR's are in seconds.
nir.write(sys.argv[1], snn.to_nir(model, x[0, 0], dt=1))
state, total = None, 0
with torch.no_grad():
    for step in x.transpose(0, 1):
        spikes, state = model(step, state)
        total = total + spikes
print(total.tolist())
"""


def test_a_graph_that_norse_wrote_gives_its_spike_counts(norse, tmp_path, rng):
    x = rng.normal(0, 3, (20, 10, 12)).repeat(20, axis=1).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    theirs = json.loads(
        run_in(norse, WRITES, tmp_path / "norse.nir", tmp_path / "x.npy")
    )
    net = nengo_dl.from_nir(tmp_path / "norse.nir")
    with nengo_dl.Simulator(net, minibatch_size=20) as sim:
        (spikes,) = sim.predict(dict.fromkeys(net.inputs.values(), x)).values()
    print(f"\n{np.sum(theirs):.0f} spikes in Norse, {spikes.sum():.0f} here")
    assert np.sum(theirs) > 500
    np.testing.assert_allclose(spikes.sum(axis=1), theirs, atol=1e-3)
