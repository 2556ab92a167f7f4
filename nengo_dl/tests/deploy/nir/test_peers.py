"""In Norse, snnTorch and sinabs, which need PyTorch: ``pytest -m heavy -s`` on this."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest

import nengo_dl
from nengo_dl.tests.deploy import digits
from nengo_dl.tests.deploy.environments import python_with, run_in
from nengo_dl.tests.deploy.nir import lines

pytestmark = pytest.mark.heavy

READS = Path(__file__).with_name("run_in_reader.py").read_text("utf-8")


@pytest.fixture(scope="module")
def python(pytestconfig):
    shared = ["torch==2.13.0", "nir==1.0.4", "nirtorch==2.0.2", "matplotlib", "pbr"]
    # Norse would bring torchvision, and sinabs its vendor's installer. Neither is used.
    alone = ["--no-deps", "norse==1.1.0", "snntorch==1.0.0", "sinabs==3.1.3"]
    return python_with(pytestconfig, "readers", shared, alone)


def in_readers(python, jobs):
    """The sums over time for each (reader, file, input), as (examples, size)."""
    arguments = []
    for reader, path, x in jobs:
        np.save(data := path.with_suffix(".npy"), x.astype(np.float32))
        arguments += [reader, path, data]
    return map(np.array, json.loads(run_in(python, READS, *arguments).splitlines()[-1]))


def test_each_reader_gives_our_spike_counts(python, tmp_path, rng):
    jobs, ours = [], []
    for i, (target, name) in enumerate(lines.CASES):
        net = lines.NETWORKS[name]()
        x = rng.uniform(size=(8, 4, net.x.size_out)).repeat(50, axis=1)
        with nengo_dl.Simulator(net, minibatch_size=8) as sim:
            path = sim.export(tmp_path / f"{i}.nir", target=target).path
            sim.run_steps(200, data={net.x: x})
        jobs.append((target, path, x))
        ours.append(sim.data[net.probes[0]].sum(axis=1))
    errors = []
    for case, a, b in zip(lines.CASES, ours, in_readers(python, jobs), strict=True):
        errors.append(np.abs(a - b).sum() / a.sum())
        print(f"{case}: {a.sum():.0f} spikes, and counts differ by {errors[-1]:.2%}")
    assert max(errors) < 0.02


def test_each_reader_runs_an_approximation_as_it_was_measured(python, tmp_path, rng):
    jobs, ours, x = [], [], rng.uniform(size=(8, 4, 6)).repeat(50, axis=1)
    for target in "norse", "snntorch", "sinabs":
        with nengo_dl.Simulator(lines.filtered()) as sim:
            path = tmp_path / f"{target}.nir"
            net = nengo_dl.from_nir(
                sim.export(path, target=target, approximate=True).path
            )
        with nengo_dl.Simulator(net, dt=net.dt, minibatch_size=8) as sim:
            sim.run_steps(200, data={"keys": x})
        jobs.append((target, path, x))
        ours.append(sim.data[net.outputs["values"]].sum(axis=1))
    for a, b in zip(ours, in_readers(python, jobs), strict=True):
        assert a.sum() > 1000 and np.abs(a - b).sum() < 0.02 * a.sum()


def test_a_converted_classifier_scores_in_each_reader_as_it_does_here(python, tmp_path):
    (train, test), steps, model = digits.split(), 50, digits.classifier()
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    images = train.images.reshape(-1, 28, 28, 1)
    model.fit(images, train.labels, epochs=10, verbose=0)
    logits = model.predict(test.images.reshape(-1, 28, 28, 1), verbose=0)
    print(f"\nKeras: {np.mean(logits.argmax(axis=1) == test.labels):.1%}")
    net = nengo_dl.Converter(
        model,
        swap_activations={"relu": nengo_dl.NirIF()},
        calibration_data=images[:100],
        inference_only=True,
        feedback=False,
    ).net
    x, targets = (
        test.images[:, None].repeat(steps, axis=1),
        ("norse", "snntorch", "sinabs"),
    )
    with nengo_dl.Simulator(net, minibatch_size=100) as sim:
        jobs = [
            (t, sim.export(tmp_path / f"{t}.nir", target=t).path, x) for t in targets
        ]
        scores = sim.predict({"image": x}, verbose=0)[net.probes[0]]
    ours = scores.sum(axis=1).argmax(axis=1)
    print(f"here: {(right := np.mean(ours == test.labels)):.1%}")
    assert right > 0.9
    for target, theirs in zip(targets, in_readers(python, jobs), strict=True):
        there, same = (np.mean(theirs.argmax(axis=1) == y) for y in (test.labels, ours))
        print(f"{target}: {there:.1%}, and our answer on {same:.1%}")
        assert abs(there - right) <= 0.01 and same >= 0.99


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


def test_a_graph_that_norse_wrote_gives_its_spike_counts(python, tmp_path, rng):
    x = rng.normal(0, 3, (20, 10, 12)).repeat(20, axis=1).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    theirs = json.loads(
        run_in(python, WRITES, tmp_path / "norse.nir", tmp_path / "x.npy")
    )
    net = nengo_dl.from_nir(tmp_path / "norse.nir", dt=0.001)
    with nengo_dl.Simulator(net, minibatch_size=20) as sim:
        (spikes,) = sim.predict(dict.fromkeys(net.inputs.values(), x)).values()
    print(f"\n{np.sum(theirs):.0f} spikes in Norse, {spikes.sum():.0f} here")
    assert np.sum(theirs) > 500
    np.testing.assert_allclose(spikes.sum(axis=1), theirs, atol=1e-3)
