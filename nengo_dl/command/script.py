"""Reading a model from a script written for Nengo's GUI."""

import runpy
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nengo
from nengo.exceptions import ValidationError

from nengo_dl.plan.names import distinct_names, sanitize_name

# The archive's own keys, and the keywords of numpy.savez.
_RESERVED = ("t", "version", "file", "allow_pickle")


@dataclass(frozen=True)
class Script:
    """A script's ``model``, its probes by name, and whether we had to add them."""

    model: nengo.Network
    probes: dict[str, nengo.Probe]
    probes_added: bool


def _execute(path: Path) -> dict[str, Any]:
    """Runs it as ``python path`` would, but for its ``__main__`` block."""
    if not path.is_file() or path.suffix in (".ipynb", ".cfg", ".npz"):
        found = "is not a Python script" if path.exists() else "does not exist"
        raise ValidationError(
            f"'{path}' {found}. Give a .py file that defines `model`.", attr="script"
        )
    sys.path.insert(0, str(path.resolve().parent))
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        return runpy.run_path(str(path), run_name="__model__")
    finally:
        sys.argv = arguments


def _find_model(variables: dict[str, Any], path: Path) -> nengo.Network:
    model = variables.get("model")
    if isinstance(model, nengo.Network):
        return model
    got = (
        f"one of type {type(model).__name__}"
        if "model" in variables
        else "no such variable"
    )
    others = [k for k, v in variables.items() if isinstance(v, nengo.Network)]
    raise ValidationError(
        f"expected '{path}' to define a nengo.Network named `model`, got {got}. Add "
        f"`model = {others[0] if others else 'nengo.Network()'}`, outside any function "
        "or `__main__` block.",
        attr="script",
    )


def _add_probes(model: nengo.Network, names: dict[int, str]) -> None:
    """Probes the top level, since scripts for the GUI seldom have probes."""
    for part in model.nodes + model.ensembles + model.networks:
        target = getattr(part, "output", None) if part in model.networks else part
        if isinstance(target, nengo.Node | nengo.Ensemble) and target.size_out:
            with model:
                nengo.Probe(target, synapse=0.01, label=names.get(id(part), part.label))


def load(path: Path) -> Script:
    """Run the script. A probe is named by its label, or else by its variable."""
    variables = _execute(path)
    model = _find_model(variables, path)
    names = {id(value): name for name, value in variables.items()}
    unprobed = not model.all_probes
    if unprobed:
        _add_probes(model, names)

    probes = model.all_probes
    labels = [probe.label for probe in probes]
    defaults = [_key(names.get(id(probe), "")) or "probe" for probe in probes]
    keys = distinct_names(labels, defaults, _key, _RESERVED, fold=str)
    return Script(
        model, dict(zip(keys, probes, strict=True)), unprobed and bool(probes)
    )


def _key(label: str) -> str:
    """In the archive, a slash would make a folder and a dot marks sample times."""
    return sanitize_name(label).replace("/", "_").replace(".", "_")
