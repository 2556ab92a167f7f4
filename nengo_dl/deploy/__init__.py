"""
Takes a trained network to other runtimes.

A target is a module with ``export(simulation, path, *, options...) -> Check``, and one
entry in ``_TARGETS``. It writes to ``path``, which is a scratch place, reloads what it
wrote, and raises if that disagrees with the simulator.
"""

import contextlib
import importlib
import inspect
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from nengo.exceptions import ValidationError

from nengo_dl._support.messages import warn
from nengo_dl.deploy.target import Check, Export
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.storage.atomic import as_path, replacing

__all__ = ["Export", "check_loihi", "cost_report", "export", "from_nir"]

# Modules are imported on first use, since each has heavy dependencies of its own.
_TARGETS = {
    "c": "c",
    "litert": "litert",
    "loihi": "loihi",
    "nir": "nir",
    "onnx": "onnx",
    "saved_model": "saved_model",
    "stablehlo": "stablehlo",
}
_BY_SUFFIX = {
    ".c": "c",
    ".h": "c",
    ".mlir": "stablehlo",
    ".nir": "nir",
    ".onnx": "onnx",
    ".tflite": "litert",
}
_HOMES = {"check_loihi": "loihi", "cost_report": "cost", "from_nir": "nir"}


def __getattr__(name: str) -> Callable:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def export(
    simulation: Simulation,
    path: str | os.PathLike[str],
    format: str | None = None,
    **options: object,
) -> Export:
    """Write ``simulation`` in ``format``, check it, and only then replace ``path``."""
    path = as_path(path, "Simulator.export.path")
    if format is None:
        format = _format_of(path)
    if not isinstance(format, str) or format not in _TARGETS:
        raise ValidationError(
            f"expected one of {list(_TARGETS)}, got {format!r}.",
            attr="Simulator.export.format",
        )
    write = importlib.import_module(f"{__name__}.{_TARGETS[format]}").export
    _check_options(write, format, options)
    if format == "c":
        stem = path.stem if path.suffix.lower() in (".c", ".h") else path.name
        path = path if path.suffix == ".C" else path.with_name(f"{stem}.c")
        _check_place(path.with_suffix(".h"), format)
    _check_place(path, format)
    if simulation.trainer is not None and not simulation.trainer.chief:
        return Export(path, format, None, "only the chief worker writes files.")
    with (_replacing_both if format == "c" else replacing)(path) as staged:
        check: Check = write(simulation, staged, **options)
    if check.error is None:
        warn(f"{path} was written but not checked against the simulator: {check.note}")
    return Export(path, format, **vars(check))


@contextlib.contextmanager
def _replacing_both(source: Path) -> Iterator[Path]:
    """``replacing``, for a C source and the header that the block writes beside it."""
    header, written = source.with_suffix(".h"), None
    earlier = header.read_bytes() if header.exists() else None
    try:
        with replacing(source) as staged:
            yield staged
            written = staged.read_bytes()
            with replacing(header) as beside:
                shutil.move(staged.with_suffix(".h"), beside)
    except BaseException:
        if written and not (source.exists() and source.read_bytes() == written):
            if earlier is None:
                header.unlink(missing_ok=True)
            elif header.read_bytes() != earlier:
                header.write_bytes(earlier)
        raise


def _format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    if not any(map(str.isalpha, suffix)):  # "run_0.5" names no kind of file.
        return "saved_model"
    if suffix not in _BY_SUFFIX:
        raise ValidationError(
            f"expected a name that ends in {', '.join(_BY_SUFFIX)}, or has no ending "
            f"for a SavedModel, got {path.name!r}. To keep the name, pass format= as "
            f"one of {list(_TARGETS)}.",
            attr="Simulator.export.path",
        )
    return _BY_SUFFIX[suffix]


def _check_options(
    write: Callable[..., Check], format: str, options: dict[str, object]
) -> None:
    known = list(inspect.signature(write).parameters)[2:]
    for name in options:
        if name not in known:
            raise ValidationError(
                f"the {format!r} format has no such option. It takes {known}.",
                attr=f"Simulator.export.{name}",
            )


def _check_place(path: Path, format: str) -> None:
    """Refuse to replace a folder of the user's own files."""
    if format != "saved_model":
        problem = "is a folder, and this format is one file" if path.is_dir() else ""
    elif path.is_dir():
        ours = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}
        names = {entry.name for entry in path.iterdir()}
        others = sorted(names - ours if "saved_model.pb" in names else names)
        problem = f"holds {others[0]!r}, which would be lost" if others else ""
    else:
        problem = "is a file, and a SavedModel is a folder" if path.exists() else ""
    if problem:
        raise ValidationError(
            f"{str(path)!r} {problem}. Choose another name.",
            attr="Simulator.export.path",
        )
