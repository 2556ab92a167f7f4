import sys
from pathlib import Path

import nengo
import numpy as np
import pytest

from nengo_dl.command.main import main
from nengo_dl.command.script import load
from nengo_dl.tests.oracle import reference

MODEL = """
import nengo
with nengo.Network(seed=0) as model:
    stimulus = nengo.Node(lambda t: 5 * t)
    ens = nengo.Ensemble(30, 1)
    nengo.Connection(stimulus, ens)
"""
PROBED = f"""{MODEL}
    decoded = nengo.Probe(ens, synapse=0.01)
    nengo.Probe(ens.neurons, label="$spikes/a_{{")
    nengo.Probe(stimulus, sample_every=0.02, label="t")
if __name__ == "__main__":
    raise SystemExit("only for the GUI")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command on a script's text. Gives the status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(text, *options):
        if text is not None:
            Path("my model.py").write_text(text)
            options = ("my model.py", *options)
        try:
            status = main(["run", "--time", "0.1", *options])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run


def difference(printed, name):
    (row,) = [line for line in printed.splitlines() if line.startswith(f"{name} ")]
    return float(row.split()[-1])


def test_the_archive_holds_nengos_data_by_name(run):
    status, _ = run(PROBED, "--out", "a.npz", "--plot", "a.png", "--dtype", "float64")
    assert status == 0 and Path("a.png").read_bytes().startswith(b"\x89PNG")

    right = reference(load(Path("my model.py")).model, 100).values()
    with np.load("a.npz") as saved:
        names = ["decoded", "spikes_a_", "t_1"]
        assert sorted(saved) == sorted([*names, "t", "t_1.t", "version"])
        for name, expected in zip(names, right, strict=True):
            np.testing.assert_allclose(saved[name], expected, atol=1e-9)
        np.testing.assert_allclose(saved["t"], np.linspace(0.001, 0.1, 100))
        np.testing.assert_allclose(5 * saved["t_1.t"], saved["t_1"][:, 0])
        assert saved["version"] == 1


def test_no_probe_takes_the_name_that_is_anothers_label(run):
    labels = ["Δx", "x", "X", "a.b", "a_b", "y"]
    script = f"""{MODEL}
    y = nengo.Probe(nengo.Node(-1))
    for i, label in enumerate({ascii(labels)}):
        nengo.Probe(nengo.Node(i), label=label)
"""
    assert run(script, "--out", "a.npz")[0] == 0
    with np.load("a.npz") as saved:
        names = ["y_1", "x_1", "x", "X", "a_b_1", "a_b", "y"]
        assert [saved[name][0, 0] for name in names] == [-1, *range(6)]


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_shipped_example_agrees_with_nengo(run):
    status, printed = run(None, "--example", "--compare", "--dtype", "float64")
    assert status == 0 and "times Nengo's speed" in printed
    assert "\r" not in printed, "no progress bar when the output is redirected"
    assert difference(printed, "choice") < 1e-9


def test_compare_is_fair_to_an_unseeded_model_with_python_state(run):
    script = """
import nengo, numpy as np
total, gain = [0.0], np.random.default_rng().uniform(1, 2)
def plant(t, x):
    total[0] += 0.01 * (gain * x[0] + np.random.rand())
    return total
with nengo.Network() as model:
    ens, body = nengo.Ensemble(30, 1), nengo.Node(plant, size_in=1)
    nengo.Connection(body, ens, transform=-1)
    nengo.Connection(ens, body)
"""
    status, printed = run(script, "--compare", "--dtype", "float64")
    assert status == 0 and "has no probes" in printed
    assert difference(printed, "body") < 1e-9 and difference(printed, "ens") < 1e-9


def test_compare_shows_a_difference_when_there_is_one(run):
    script = f"{MODEL}    ens.neuron_type = nengo.PoissonSpiking(nengo.LIFRate())"
    assert difference(run(script, "--compare")[1], "ens") > 0.01


def test_a_script_imports_its_neighbours_and_sees_no_arguments(run):
    Path("neighbour_of_model.py").write_text(MODEL)
    script = "import sys\nfrom neighbour_of_model import model\nassert not sys.argv[1:]"
    assert run(script)[0] == 0


@pytest.mark.parametrize(
    "text, options, status, message",
    [
        (None, ["gone.py"], 1, "'gone.py' does not exist"),
        (None, ["."], 1, "is not a Python script"),
        (None, [], 2, "MODEL.py --example is required"),
        (MODEL.replace("as model", "as net"), [], 1, "Add `model = net`"),
        ("model = 3", [], 1, "of type int"),
        (
            "import nengo\nmodel = nengo.Network()",
            ["--compare"],
            1,
            "nothing to record",
        ),
        (MODEL, ["--time", "nan"], 2, "seconds above 0"),
        (MODEL, ["--time", "0.0001"], 1, "at least one step"),
        (MODEL, ["--out", "my model.py"], 2, "ends in .npz"),
        (MODEL, ["--out", "no/a.npz"], 2, "must exist"),
        (MODEL, ["--plot", "a.txt"], 2, "ends in .png"),
    ],
)
def test_a_mistake_gets_a_short_message(run, text, options, status, message):
    got, printed = run(text, *options)
    assert got == status and message in printed and "Traceback" not in printed


def test_a_fault_in_the_script_keeps_its_traceback_and_earlier_files(run):
    Path("a.npz").write_text("earlier")
    with pytest.raises(nengo.exceptions.ValidationError):
        run(f"{MODEL}    nengo.Ensemble(-1, 1)", "--out", "a.npz")
    with pytest.raises(ZeroDivisionError):
        run(MODEL.replace("5 * t", "1 / int(t < 0.05)"), "--out", "a.npz")
    assert Path("a.npz").read_text() == "earlier"


def test_files_go_where_the_command_began_even_if_the_script_moves(run, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    moving = f"import os\nos.chdir('elsewhere')\n{PROBED}"
    assert run(moving, "--out", "a.npz", "--plot", "a.png")[0] == 0
    assert set(tmp_path.rglob("a.*")) == {tmp_path / "a.npz", tmp_path / "a.png"}
