"""Every contract case that needs no Python gives Nengo's answer as C."""

import warnings

import nengo
import numpy as np
import pytest
from nengo.exceptions import SimulationError

import nengo_dl
from nengo_dl.deploy.naming import refuse_python
from nengo_dl.tests.contract_cases import FAMILIES, SIZE
from nengo_dl.tests.deploy.c import built
from nengo_dl.tests.deploy.wired import in_nengo
from nengo_dl.tests.oracle import assert_matches, reference
from nengo_dl.tests.random_networks import RandomNetwork

STEPS = 60
X = 0.7 * np.sin(np.outer(np.arange(STEPS), [0.2, 0.03, 0.1, 0.15]) + [1, 2, 3, 4])
X = X.astype("float32").astype(float)


def network(cases):
    with nengo.Network(seed=1) as net:
        net.x = nengo.Node(np.zeros(SIZE))
        net.cases = {name: case(net.x) for name, case in cases.items()}
    return net


def needs_python(case):
    with nengo_dl.Simulator(network({"": case})) as sim:
        try:
            refuse_python(sim._simulation, sim._simulation.circuit.inputs[:1])
        except SimulationError:
            return True
    return False


def families():
    for family in FAMILIES.keys() - {"processes"}:  # Those are inputs, and are fed.
        yield pytest.param(family, "float64", 1e-6, id=f"{family}-float64")
        heavy = pytest.mark.heavy
        yield pytest.param(family, "float32", 5e-4, id=f"{family}-float32", marks=heavy)


@pytest.mark.parametrize("family, dtype, tolerance", sorted(families(), key=str))
def test_c_gives_nengos_answer(family, dtype, tolerance, tmp_path):
    cases = FAMILIES[family]
    with warnings.catch_warnings(action="ignore"):
        if family == "python":
            cases = {
                name: case for name, case in cases.items() if not needs_python(case)
            }
            cases["slices"] = FAMILIES["transforms"]["slices"]
        net = network(cases)
        with (
            nengo_dl.Simulator(net, dtype=dtype) as sim,
            pytest.MonkeyPatch.context() as m,
        ):
            m.setenv("CC", "none")  # The build below is the stricter one.
            path = sim.export(tmp_path / "model.c", inputs=net.x).path
            order = [port.owner for port in sim._simulation.circuit.outputs]
    actual = dict(zip(order, built.run(path, STEPS, X), strict=True))
    expected = dict(zip(order, in_nengo(net, {net.x: X}, order), strict=True))
    for name, probes in net.cases.items():
        for probe in probes:
            values = expected[probe].reshape(STEPS, -1)
            limit = tolerance * np.abs(values).max() + 1e-12
            assert np.abs(actual[probe] - values).max() <= limit, (name, probe)


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=[pytest.mark.heavy] * (n > 2)) for n in range(100)]
)
@pytest.mark.filterwarnings("ignore:.*not checked")
def test_a_random_network_gives_nengos_answer(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "none")
    net = next(n for k in range(99) if not (n := RandomNetwork(seed + 100 * k)).python)
    wave = net.source.output
    net.source.output = lambda t: wave(t).astype("float32")
    for ensemble in net.all_ensembles:
        ensemble.noise = None
    for probe in net.all_probes:
        probe.sample_every = None
    with nengo_dl.Simulator(net, dt=net.dt, dtype="float64") as sim:
        path = sim.export(tmp_path / "model.c", outputs=net.all_probes).path
    x = np.array([wave(t) for t in net.dt * np.arange(1, 41)])
    expected = reference(net, len(x), net.dt)
    # An optimizing compiler warns of more.
    actual = built.run(path, len(x), x, flags=["-O2"] if seed % 2 else built.SANITIZED)
    for probe, values in zip(net.all_probes, actual, strict=True):
        assert_matches(values, expected[probe].reshape(len(x), -1), 1e-6, probe)
