"""``explain`` times a copy, and says what runs in Python."""

import time

import nengo
import numpy as np
import pytest

import nengo_dl
from nengo_dl.tests.oracle import ENGINES, assert_matches


def network(calls):
    def plant(t, x):
        calls.append(t)
        time.sleep(0.002)
        return x

    with nengo.Network(seed=0) as net:
        pool = nengo.Ensemble(30, 1, noise=nengo.processes.WhiteNoise(scale=False))
        body = nengo.Node(plant, size_in=1, size_out=1)
        gate = nengo.Node(lambda t, x: x * np.cos(t), size_in=1)
        nengo.Connection(nengo.Node(np.sin), pool)
        nengo.Connection(pool, gate, learning_rule_type=nengo.PES())
        nengo.Connection(gate, body)
        nengo.Connection(body, net.connections[1].learning_rule)
        nengo.Probe(body)
    return net


@pytest.mark.parametrize("engine", ENGINES)
def test_explain_changes_nothing_and_calls_no_impure_code(engine):
    results = []
    for explains in (False, True):
        net = network(calls := [])
        with nengo_dl.Simulator(net, engine=engine, progress_bar=False) as sim:
            for _ in range(2):
                if explains:
                    sim.explain()
                sim.run_steps(5)
        assert len(calls) == sim.n_steps == 10
        results.append(sim.data[net.probes[0]])
    assert_matches(results[1], results[0], 0)


def test_python_has_its_line_its_reason_and_what_it_took(capsys):
    def row(table):
        return next(row for row in table.rows if row[0] == "Host plant")

    with nengo_dl.Simulator(network([]), progress_bar=False) as sim:
        assert "Not timed" in row(sim.explain())[-1]
        sim.run_steps(3)
        table = sim.explain()
    line = network.__code__.co_firstlineno + 2
    assert row(table)[-1] == f"Python: {__file__}:{line} changes calls"
    assert row(table)[3] >= 2000
    costs = dict(zip(table.column("group"), table.column("µs per step"), strict=True))
    assert costs["Neurons LIF"] > 0 and costs["Elementwise <lambda>"] > 0
    assert "native engine" in capsys.readouterr().out
