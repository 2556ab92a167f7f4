"""Compiled code follows its source, and needs nothing of the disk."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import nengo_dl

SIGMOIDS = """
import json, nengo, nengo_dl
nengo.rc["decoder_cache"]["enabled"] = "False"
with nengo.Network() as net:
    ens = nengo.Ensemble(2, 1, neuron_type=nengo.Sigmoid(1), gain=[1, 1], bias=[0, 0])
    nengo.Connection(nengo.Node([-1, 2]), ens.neurons, synapse=None)
    probe = nengo.Probe(ens.neurons)
with nengo_dl.Simulator(net, progress_bar=False) as sim:
    sim.step()
print(json.dumps([nengo_dl.__file__, sim.data[probe][0].tolist()]))
"""


def sigmoids(package, home):
    """The rates that a new process gets from this copy of the package."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")}
    env.update(PYTHONPATH=str(package.parent), HOME=str(home))
    command = [sys.executable, "-c", SIGMOIDS]
    done = subprocess.run(command, env=env, cwd=package.parent, capture_output=True)
    assert done.returncode == 0, done.stderr[-1000:]
    imported, rates = json.loads(done.stdout.splitlines()[-1])
    assert Path(imported).parent.samefile(package)
    return rates


def test_an_upgrade_reaches_the_kernels_and_no_folder_need_be_writable(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__", "tests")
    source, currents = Path(nengo_dl.__file__).parent, np.array([-1, 2])
    package = shutil.copytree(source, tmp_path / "site" / "nengo_dl", ignore=skipped)
    rates = sigmoids(package, tmp_path)
    np.testing.assert_allclose(rates, 1 / (1 + np.exp(-currents)), rtol=1e-5)

    module = package / "expr" / "series.py"
    upgrade = "\n_exp = _Functions.exp\n_Functions.exp = lambda s, x: 2 * _exp(s, x)\n"
    module.write_text(module.read_text() + upgrade)
    upgraded = 1 / (1 + 2 * np.exp(-currents))
    np.testing.assert_allclose(sigmoids(package, tmp_path), upgraded, rtol=1e-5)

    # Plain files stand where the folders would go, which stops even the superuser.
    for module in list(package.rglob("__init__.py")):
        shutil.rmtree(module.parent / "__pycache__", ignore_errors=True)
        (module.parent / "__pycache__").touch()
    (tmp_path / "file").touch()
    rates = sigmoids(package, home=tmp_path / "file" / "home")
    np.testing.assert_allclose(rates, upgraded, rtol=1e-5)
