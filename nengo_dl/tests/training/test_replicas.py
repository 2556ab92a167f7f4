import contextlib
import json
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from nengo_dl.tests.training import replica_job
from nengo_dl.tests.training.networks import data

GUIDE = Path(__file__).parents[3] / "docs" / "how-to" / "scale-out.md"
TIMEOUT = 600


def on(backend):
    return pytest.mark.skipif(
        keras.backend.backend() != backend, reason=f"for {backend}"
    )


@pytest.fixture(scope="module")
def one_device():
    found = replica_job.everything()
    for name in ("spikes", "noise", "learned"):
        assert len(np.unique(found[name], axis=0)) == len(found[name]), (
            "rows must differ"
        )
    return found


def start(*arguments, **variables):
    command = [sys.executable, "-m", replica_job.__name__, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | variables)


def free_ports():
    with socket.socket() as first, socket.socket() as second:
        first.bind(("localhost", 0))
        second.bind(("localhost", 0))
        return first.getsockname()[1], second.getsockname()[1]


@contextlib.contextmanager
def cluster(mode, folder):
    addresses = {"worker": [f"localhost:{port}" for port in free_ports()]}
    tasks = [
        {"cluster": addresses, "task": {"type": "worker", "index": i}} for i in (0, 1)
    ]
    workers = [start(mode, folder, i, TF_CONFIG=json.dumps(tasks[i])) for i in (0, 1)]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def normalized(replicas):
    """As in Keras, each replica has its own statistics, and the first's are kept."""
    x, y = (a[:, 0, :2].reshape(2, replicas, -1, 2) for a in data(8))
    scale, shift, mean, variance = np.ones(2), np.zeros(2), np.zeros(2), np.ones(2)
    for a, b in zip(x, y, strict=True):
        z = (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-3)
        slope = 2 * (scale * z + shift - b) / b.size
        scale, shift = (
            scale - 0.1 * (slope * z).sum((0, 1)),
            shift - 0.1 * slope.sum((0, 1)),
        )
        mean, variance = (mean + a[0].mean(0)) / 2, (variance + a[0].var(0)) / 2
    return scale, shift, mean, variance


def compare(path, one_device):
    found = pickle.loads(path.read_bytes())
    for name, expected in one_device.items():
        assert_allclose(found[name], expected, atol=1e-5, rtol=1e-6, err_msg=name)
    return found


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param("mirrored", marks=on("tensorflow")),
        pytest.param("jax", marks=on("jax")),
    ],
)
def test_two_devices_give_the_results_of_one(mode, one_device, tmp_path):
    job = start(
        mode,
        tmp_path,
        XLA_FLAGS="--xla_force_host_platform_device_count=2" * (mode == "jax"),
    )
    assert job.wait(TIMEOUT) == 0
    found = compare(tmp_path / "found0.pickle", one_device)
    assert_allclose(found["normalized"], normalized(1 + (mode != "jax")), atol=1e-5)


@on("tensorflow")
@pytest.mark.heavy
def test_two_workers_give_the_results_of_one_device_even_after_a_kill(
    one_device, tmp_path
):
    with cluster("killed", tmp_path) as workers:
        deadline = time.monotonic() + TIMEOUT
        while all(w.poll() is None for w in workers) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert workers[1].poll() == -signal.SIGKILL
    with cluster("resumed", tmp_path) as workers:
        assert [worker.wait(TIMEOUT) for worker in workers] == [0, 0]
    for index in (0, 1):
        found = compare(tmp_path / f"found{index}.pickle", one_device)
        assert found["epochs"] == [1, 2], "the first epoch must come from the backup"
        assert_allclose(found["normalized"], normalized(2), atol=1e-5)
    written = {path.name for path in tmp_path.iterdir() if path.suffix != ".pickle"}
    assert written == {"log0.csv", "params0.npz"}


@on("tensorflow")
@pytest.mark.skipif(not GUIDE.exists(), reason="needs the checkout")
def test_the_guide_starts_a_job_with_two_workers(tmp_path):
    text = GUIDE.read_text()
    (script,) = re.findall(r":caption: job.py\n(.*?)```", text, re.DOTALL)
    (commands,) = [
        c for c in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) if "TF_CONFIG" in c
    ]
    for written, port in zip(("12345", "12346"), free_ports(), strict=True):
        commands = commands.replace(f":{written}", f":{port}")
    (tmp_path / "job.py").write_text(script)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"PATH": path}
    subprocess.run(
        ["sh", "-ec", commands],
        cwd=tmp_path,
        env=variables,
        check=True,
        timeout=TIMEOUT,
    )
    assert (tmp_path / "trained.npz").exists()
