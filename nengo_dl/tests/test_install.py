"""What is committed installs, and works outside the checkout."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs the repository"),
]

USE = """
from importlib.metadata import entry_points
import nengo, numpy as np, nengo_dl
assert "site-packages" in nengo_dl.__file__
assert entry_points(group="nengo.backends")["dl"].load() is nengo_dl.Simulator
with nengo.Network(seed=0) as net:
    ens = nengo.Ensemble(20, 1)
    nengo.Connection(nengo.Node([0]), ens, synapse=None)
    nengo.Probe(ens)
with nengo_dl.Simulator(net) as sim:
    sim.compile("sgd", loss="mse")
    assert np.isfinite(sim.fit(np.ones((1, 1, 1)), np.ones((1, 1, 1))).history["loss"])
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_installation_simulates_and_trains(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create("env", with_pip=True)
    tools = tmp_path / "env" / ("Scripts" if sys.platform == "win32" else "bin")

    def run(tool, *arguments):
        command = [tools / tool, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-4000:]
        return done.stdout

    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("pip", "wheel", "--no-deps", package)
        (package,) = tmp_path.glob("nengo_dl-*.whl")
    run("pip", "install", "--no-compile", package)

    assert "times Nengo's speed" in run("nengo-dl", "run", "--example", "--compare")
    run("python", "-c", USE)

    # The README's second command follows its first, whose compiled kernels stay behind.
    subprocess.run(["git", "clone", "-q", ROOT, "clone"], check=True)
    run("pip", "install", "--no-deps", "-e", "./clone")
    found = run("python", "-c", "import nengo_dl; print(nengo_dl.__file__)")
    assert Path(found.strip()) == tmp_path / "clone" / "nengo_dl" / "__init__.py"
