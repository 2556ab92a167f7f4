import io
import sys

import nengo
import pytest
from nengo.exceptions import ValidationError
from nengo.utils.progress import ProgressBar

from nengo_dl.runtime import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Recorder(ProgressBar):
    def __init__(self):
        self.events = []

    def update(self, progress):
        self.events.append((progress.n_steps, progress.success))

    def close(self):
        self.events.append("closed")


@pytest.fixture
def always_due(monkeypatch):
    monkeypatch.setattr(progress, "INTERVAL", -1)


def count_to_four(progress_bar):
    with progress.progress(progress_bar, "<Counting>", 4) as tracker:
        tracker.step(1)
        tracker.step(3)


@pytest.mark.usefixtures("always_due")
@pytest.mark.parametrize(
    "stream, progress_bar, drawn",
    [(Terminal, True, True), (Terminal, False, False), (io.StringIO, True, False)],
)
def test_the_bar_is_drawn_only_in_a_terminal(stream, progress_bar, drawn, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream())
    count_to_four(progress_bar)
    text = sys.stdout.getvalue()
    assert ("25%" in text and "100%" in text) if drawn else text == ""


def test_quick_work_draws_no_bar(monkeypatch):
    monkeypatch.setattr(progress, "INTERVAL", 60)
    monkeypatch.setattr(sys, "stdout", Terminal())
    count_to_four(True)
    assert sys.stdout.getvalue() == ""


def test_in_jupyter_one_line_is_updated_in_place(tmp_path):
    import nbclient
    import nbformat

    code = """
from nengo_dl.runtime import progress
progress.INTERVAL = -1
with progress.progress(True, "<Counting>", 4) as tracker:
    for _ in range(4):
        tracker.step(1)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    nbclient.execute(notebook, kernel_name="python3")
    text = "".join(output.text for output in notebook.cells[0].outputs)
    assert "\n" not in text.strip() and "100%" in text.split("\r")[-1]


@pytest.mark.usefixtures("always_due")
def test_a_nengo_bar_sees_the_build_and_is_closed_once():
    with nengo.Network() as net:
        nengo.Ensemble(5, 1)
    bar = Recorder()
    with progress.build_progress(bar, net) as tracker:
        nengo.builder.Model().build(net, progress=tracker)
    assert bar.events == [(1, None), (2, None), (2, True), "closed"]


def test_a_fault_closes_the_bar_where_it_stood():
    bar = Recorder()
    with pytest.raises(KeyError), progress.progress(bar, "Counting", 4) as tracker:
        tracker.step(1)
        raise KeyError
    assert bar.events[-2:] == [(1, False), "closed"]


def test_a_class_in_place_of_a_bar_is_refused():
    with pytest.raises(ValidationError, match="instance of"):
        count_to_four(Recorder)
