import functools
import json
import shutil
import types
from pathlib import Path

import nengo
import numpy as np
import pytest
from nengo.exceptions import ValidationError

from nengo_dl.sweeps import sweep
from nengo_dl.sweeps.digest import digest
from nengo_dl.tests.sweeps.studies import channel, decoded


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.filterwarnings("ignore:1 of 3 cases failed")
def test_only_missing_and_failed_cases_run_again(tmp_path, threads):
    log, folder = tmp_path / "log", tmp_path / "deep" / "study"
    cases = [{"seed": 0}, {"seed": 1}, {"seed": 2, "fault": "raise"}]
    make = functools.partial(channel, log=log)
    first = sweep(make, cases, 0.01, measure=decoded, executor=threads, folder=folder)
    (folder / "case-1.pkl").unlink()
    log.unlink()
    again = sweep(make, cases, 0.01, measure=decoded, executor=threads, folder=folder)
    assert sorted(log.read_text().split()) == ["1", "2"]
    assert np.array_equal(first[:2], again[:2])


@pytest.mark.parametrize(
    "change, part",
    [
        ({"make": lambda seed: channel(seed, 2.0)}, "make"),
        ({"measure": decoded}, "measure"),
        ({"time": 0.002}, "the time"),
        ({"dt": 0.0005}, "the simulator's options"),
        ({"cases": [{"seed": 1}, {"seed": 0}]}, "the cases"),
    ],
)
def test_the_folder_of_another_study_is_refused_and_left_alone(
    change, part, tmp_path, threads
):
    study = {"make": lambda seed: channel(seed, 1.0), "time": 0.001}
    study |= {"cases": [{"seed": 0}, {"seed": 1}], "folder": tmp_path}
    sweep(**study, executor=threads)
    before = contents(tmp_path)
    with pytest.raises(ValidationError, match=f"another study. It differs in {part}"):
        sweep(**study | change, executor=threads)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("notes.txt", "", "holds other files"),
        ("study.json", "{", "is not a sweep's"),
        (
            "study.json",
            json.dumps({"format": "nengo_dl.sweep", "version": 2}),
            "format 2",
        ),
    ],
)
def test_a_folder_of_something_else_is_refused(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValidationError, match=message):
        sweep(channel, [{}], 1, folder=tmp_path)
    with pytest.raises(ValidationError, match="is a file"):
        sweep(channel, [{}], 1, folder=tmp_path / name)


def test_a_damaged_result_is_run_again(tmp_path, threads):
    study = {"measure": decoded, "executor": threads, "folder": tmp_path}
    first = sweep(channel, [{}], 0.01, **study)
    (tmp_path / "case-0.pkl").write_bytes((tmp_path / "case-0.pkl").read_bytes()[:-9])
    with pytest.warns(UserWarning, match="case-0.pkl cannot be read"):
        assert np.array_equal(sweep(channel, [{}], 0.01, **study)[0], first[0])


def test_a_folder_of_format_1_is_read(tmp_path, threads):
    shutil.copytree(Path(__file__).with_name("data"), tmp_path / "study")
    cases = [{"seed": 0, "label": "a"}, {"seed": 1}]
    results = sweep(
        nengo.Network, cases, 0.5, folder=tmp_path / "study", executor=threads
    )
    assert results[0]["probe"].tolist() == [[1.0], [2.0]] and results[1] == {}


SOURCE = """
import functools, nengo, numpy as np
GAINS, UNUSED = np.ones(3000), 1
class Cells(nengo.LIF):
    jump = nengo.params.NumberParam("jump")
    def __init__(self, jump):
        super().__init__()
        self.jump = jump
    @property
    def twice(self):
        return 2 * self.jump
CELLS = Cells(0.1)
@functools.cache
def helper(n):
    return helper(n - 1) + 10 if n else params.TAU
def outer(scale):
    def make(seed, n=5):
        return [GAINS[i] * scale + helper(n) for i in {"x", "y"}], CELLS, np.sin
    return make
make = outer(3)
"""


def digest_of(source, tau=1, afterwards=""):
    params = types.ModuleType("params")
    params.TAU = tau
    namespace = {"__name__": "__main__", "params": params}
    exec(source + afterwards, namespace)
    return digest(namespace["make"])


@pytest.mark.parametrize(
    "old, new",
    [
        ("+ 10", "+ 11"),
        ("outer(3)", "outer(4)"),
        ("n=5", "n=6"),
        ("np.sin", "np.cos"),
        ("Cells(0.1)", "Cells(0.2)"),
        ("2 * self", "3 * self"),
        ("nengo.LIF", "nengo.LIFRate"),
        ("make = outer", "GAINS[1500] = 2\nmake = outer"),
    ],
)
def test_a_digest_follows_all_that_a_function_uses(old, new):
    assert digest_of(SOURCE.replace(old, new)) != digest_of(SOURCE)


def test_a_digest_ignores_what_a_function_does_not_use():
    same = digest_of("\n# A comment\n" + SOURCE.replace("3000), 1", "3000), 2"))
    used = digest_of(SOURCE, afterwards="repr(CELLS); other = Cells(7); helper(2)")
    assert same == used == digest_of(SOURCE) != digest_of(SOURCE, tau=2)
