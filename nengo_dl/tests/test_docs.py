"""Every code block and every notebook in the manual runs."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import nengo_dl

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in sorted([*ROOT.glob("*.md"), *DOCS.glob("**/*.md")])
    if "_build" not in page.parts and BLOCK.search(page.read_text("utf-8"))
]
NOTEBOOKS = sorted(DOCS.glob("tutorials/*.ipynb"))

if not DOCS.is_dir():
    pytest.skip("the manual is in the repository only", allow_module_level=True)


def as_script(text):
    """The Python blocks of a page, each on the lines that it has there."""
    script = ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n"))
        script += block[1]
    return script


@pytest.fixture
def checkout_on_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)


@pytest.mark.usefixtures("checkout_on_path")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_of_a_page_runs(page, tmp_path):
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(as_script(page.read_text("utf-8")), "utf-8")
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{page}:\n{done.stderr[-4000:]}"


@pytest.mark.usefixtures("checkout_on_path")
@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.heavy] * (i > 0))
        for i, path in enumerate(NOTEBOOKS)
    ],
)
def test_a_notebook_runs_and_draws_a_plot(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=600, kernel_name="python3")
    outputs = [out for cell in notebook.cells for out in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    assert cells and not any(cell.get("outputs") for cell in cells)


def test_the_reference_has_every_public_name():
    text = "".join(page.read_text("utf-8") for page in DOCS.glob("reference/*.md"))
    documented = set(
        re.findall(r"^\.\. auto\w+:: nengo_dl\.(?:\w+\.)*(\w+)$", text, re.M)
    )
    names = set(nengo_dl.__all__)
    for module in ("callbacks", "config", "dists", "losses", "neurons", "simulator"):
        names |= set(importlib.import_module(f"nengo_dl.{module}").__all__)
    assert names <= documented
