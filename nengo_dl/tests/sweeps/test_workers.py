import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

import nengo_dl
from nengo_dl.models import registry
from nengo_dl.neuron_builders import SimNeuronsBuilder, TFNeuronBuilder
from nengo_dl.sweeps import CaseError, shipping, sweep, workers
from nengo_dl.tests.sweeps.studies import alone, channel, decoded

CASES = [{"seed": seed, "gain": 1 - seed / 4} for seed in range(7)]
CASES[2]["fault"], CASES[4]["fault"] = "die", "raise"


def check_survivors(results):
    assert sorted(results.errors) == [2, 4]
    assert "Case 2 (seed=2" in str(results.errors[2])
    assert len(results.succeeded()) == 5
    for case, value in results.succeeded():
        assert np.array_equal(value, alone(case))


def start(script, folder, *arguments):
    """A new program, without a ``__main__`` guard, in which workers can be forked."""
    (folder / "script.py").write_text(script)
    environment = os.environ | {"PYTHONPATH": str(Path(nengo_dl.__file__).parents[1])}
    return subprocess.Popen(
        [sys.executable, "script.py", *arguments],
        cwd=folder,
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(script, folder, *arguments):
    with start(script, folder, *arguments) as program:
        errors = program.communicate(timeout=300)[1]
    assert program.returncode == 0, errors


def test_a_worker_that_dies_loses_no_other_case(tmp_path):
    script = """
import psutil
from nengo_dl.tests.sweeps.test_workers import *
results = sweep(channel, CASES, 0.02, measure=decoded, workers=3)
check_survivors(results)
assert "worker died" in results.errors[2].reason
assert not [p for p in psutil.Process().children() if "tracker" not in str(p.cmdline())]
"""
    finish(script, tmp_path)


@pytest.mark.heavy
def test_a_sweep_outlives_the_users_broken_pool():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        with pytest.warns(UserWarning) as caught:
            results = sweep(channel, CASES, 0.02, measure=decoded, executor=pool)
    assert any("broke the executor" in str(w.message) for w in caught)
    check_survivors(results)


@pytest.mark.parametrize(
    "cases", [CASES[:2], pytest.param(CASES, marks=pytest.mark.heavy)], ids=len
)
@pytest.mark.filterwarnings("ignore:2 of 7 cases failed")
def test_a_sweep_runs_on_a_dask_cluster(cases):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # The scheduler keeps a few health routes, which must stay on this machine too.
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    n_workers = 1 if len(cases) == 2 else 2
    with (
        LocalCluster(n_workers=n_workers, **local) as cluster,
        Client(cluster) as client,
    ):
        with pytest.raises(ValidationError, match=r"client.get_executor\(\)"):
            sweep(channel, cases, 0.02, executor=client)
        results = sweep(
            channel,
            cases,
            0.02,
            measure=lambda sim, net: sim.data[net.probe],
            executor=client.get_executor(),
        )
    if results.errors or len(cases) > 2:
        check_survivors(results)
    assert np.array_equal(results[1], alone(cases[1]))


def test_a_future_that_never_ends_after_a_death_stalls_no_sweep(threads, monkeypatch):
    class Forgetful(Executor):
        """Loses the first future, and reports a death for the second."""

        n_submitted = 0

        def submit(self, *args):
            self.n_submitted, future = self.n_submitted + 1, Future()
            if self.n_submitted == 2:
                future.set_exception(OSError("the worker died"))
            return threads.submit(*args) if self.n_submitted > 2 else future

    monkeypatch.setattr(workers, "_SILENCE", 0.01)
    cases = [{"seed": seed} for seed in range(3)]
    results = sweep(channel, cases, 0.02, measure=decoded, executor=Forgetful())
    for case, value in zip(cases, results, strict=True):
        assert np.array_equal(value, alone(case))


OWN_CODE = """
import collections, sys, threading
import nengo, numpy as np
from nengo_dl.sweeps import CaseError, sweep
from nengo_dl.tests.sweeps.studies import alone

if "threaded" in sys.argv:  # as a notebook is, so that no worker is forked
    threading.Thread(target=threading.Event().wait, daemon=True).start()
nengo.rc["decoder_cache"]["enabled"] = "False"
nengo.rc["decoder_cache"]["size"] = "7 MB"
Found = collections.namedtuple("Found", "data size")
calls = []

class Scaled(nengo.RectifiedLinear):
    scale = nengo.params.NumberParam("scale")

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def step(self, dt, J, output):
        output[...] = self.scale * np.maximum(J, 0)

@nengo.builder.Builder.register(Scaled)
def build_scaled(model, kind, neurons):
    nengo.builder.neurons.build_neurons(model, Scaled(kind.scale + 1), neurons)

kinds = [Scaled(2), Scaled(3), Scaled(5)]

def make(kind):
    calls.append(kind)
    with nengo.Network(seed=1) as net:
        a = nengo.Ensemble(5, 1, neuron_type=kind)
        b = nengo.Ensemble(5, 1, neuron_type=kinds[2])
        nengo.Connection(a.neurons, b.neurons, transform=0.01)
        net.probe = nengo.Probe(b.neurons)
    return net

def measure(sim, net):
    assert len(calls) == 1
    return Found(sim.data[net.probe], nengo.rc["decoder_cache"]["size"]), calls[0]

step, cases = Scaled.step, [{"kind": kind} for kind in kinds]
results = sweep(make, cases, 0.01, measure=measure, workers=1)
assert Scaled.step is step and [kind.scale for kind in kinds] == [2, 3, 5]
for case, (found, kind) in zip(cases, results, strict=True):
    assert type(found) is Found and found.size == "7 MB" and kind == case["kind"]
    assert np.array_equal(found.data, alone(case, 0.01, make))
"""


@pytest.mark.parametrize("how", ["plain", "threaded"])
def test_a_scripts_own_classes_and_settings_reach_the_workers(how, tmp_path):
    finish(OWN_CODE, tmp_path, how)


@pytest.mark.heavy
def test_a_sweep_runs_from_a_notebook(tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(Path(nengo_dl.__file__).parents[1]))
    cells = [nbformat.v4.new_code_cell(code) for code in (OWN_CODE, "results")]
    notebook = nbformat.v4.new_notebook(cells=cells)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300, kernel_name="python3")
    shown = [str(cell.outputs) for cell in notebook.cells]
    assert "Sweeping" in shown[0] and "100%" in shown[0] and "<table>" in shown[1]


def test_a_neuron_builder_travels_with_its_neuron_type(monkeypatch):
    class Own(nengo.RectifiedLinear):
        pass

    class OwnBuilder(TFNeuronBuilder):
        spiking = False

    with monkeypatch.context() as home:
        home.setitem(SimNeuronsBuilder.TF_NEURON_IMPL, Own, OwnBuilder)
        packed = shipping.pack_job((Own(),))
    with shipping.unpacked_job(packed) as (arrived,):
        assert registry.kernel_for(type(arrived)) is not None
    assert registry.kernel_for(Own) is None


def test_what_cannot_be_pickled_is_named():
    lock = threading.Lock()
    with pytest.raises(CaseError, match="lock.*Create that inside make"):
        sweep(lambda: lock, [{}], 1)


INTERRUPTED = """
import os, pathlib, time
from nengo_dl.sweeps import sweep
from nengo_dl.tests.sweeps.studies import *

def make(seed):
    while seed >= 2 and not os.path.exists("go"):
        time.sleep(0.05)
    return channel(seed, log="log") if "a" in {"a", "b", "c"} else None

cases = [{"seed": seed} for seed in range(4)]
results = sweep(make, cases, 0.02, measure=decoded, folder="study", workers=2)
assert all(np.array_equal(r, alone(c)) for c, r in zip(cases, results, strict=True))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="has no such signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_killed_sweep_leaves_no_worker_and_goes_on_where_it_stopped(name, tmp_path):
    handled = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with start(handled + INTERRUPTED, tmp_path) as program:
        try:
            while len(list(tmp_path.glob("study/case-*"))) < 2:
                assert program.poll() is None, program.stderr.read()
                time.sleep(0.05)
            program.send_signal(getattr(signal, name))
            # The pipe closes when the last worker that shares it has ended.
            program.communicate(timeout=60)
        finally:
            (tmp_path / "go").touch()
    assert program.returncode != 0
    finish("# The lines have moved.\n\n" + INTERRUPTED, tmp_path)
    assert sorted((tmp_path / "log").read_text().split()) == ["0", "1", "2", "3"]
