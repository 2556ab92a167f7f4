"""What ``help()`` shows of a simulator is complete, and its examples run."""

import doctest
import inspect
import re

import pytest

import nengo_dl

METHODS = {
    name: member
    for name, member in vars(nengo_dl.Simulator).items()
    if inspect.isfunction(member) and name[0] != "_" and name not in ("train", "loss")
}
MAIN = ("run", "run_steps", "step", "reset", "predict", "compile", "fit", "evaluate")


@pytest.mark.parametrize("name", [*METHODS, "__init__"])
def test_every_argument_is_described(name):
    text = inspect.getdoc(METHODS.get(name, nengo_dl.Simulator))
    entries = re.findall(r"^([\w, ]+)\n    \S", text, re.MULTILINE)
    described = {word for entry in entries for word in entry.split(", ")}
    signature = inspect.signature(getattr(nengo_dl.Simulator, name))
    assert described == set(signature.parameters) - {"self"}


def test_the_main_methods_have_examples_and_all_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert all(">>>" in METHODS[name].__doc__ for name in MAIN)
    runner, parser, names = doctest.DocTestRunner(), doctest.DocTestParser(), {}
    for member in (nengo_dl.Simulator, nengo_dl.Simulator.signals, *METHODS.values()):
        examples = parser.get_doctest(inspect.getdoc(member), names, "help", None, 0)
        runner.run(examples, clear_globs=False)
        names = names or examples.globs  # Each starts from the class's network.
    assert runner.tries > len(MAIN) and not runner.failures
