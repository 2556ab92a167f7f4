"""Types of command-line arguments, which refuse a bad value before any work starts."""

import math
import os
from argparse import ArgumentTypeError
from pathlib import Path

from nengo_dl._support.extras import install_command, installed


def seconds(text: str) -> float:
    """A time above zero."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ArgumentTypeError(f"expected a number of seconds above 0, got {text!r}")
    return value


def output_path(text: str) -> Path:
    """A file that can be written."""
    path = Path(text).expanduser().absolute()  # A script may change the folder.
    if path.is_dir():
        raise ArgumentTypeError(f"expected a file name, got the folder {text!r}")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise ArgumentTypeError(f"the folder of {text!r} must exist and be writable")
    return path


def _with_suffix(text: str, suffixes: tuple[str, ...]) -> Path:
    path = output_path(text)
    if path.suffix.lower() not in suffixes:
        endings = " or ".join(suffixes)
        raise ArgumentTypeError(f"expected a name that ends in {endings}, got {text!r}")
    return path


def archive_path(text: str) -> Path:
    """A NumPy archive that can be written."""
    return _with_suffix(text, (".npz",))


def plot_path(text: str) -> Path:
    """A picture that can be drawn and written."""
    if not installed("matplotlib"):
        raise ArgumentTypeError(f"needs Matplotlib. Run: {install_command('plots')}")
    return _with_suffix(text, (".png", ".svg", ".pdf", ".jpg"))
