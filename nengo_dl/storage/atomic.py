"""Replacing a file or folder so that a fault or a kill leaves the earlier one whole."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from nengo.exceptions import ValidationError


def as_path(path: object, argument: str) -> Path:
    """``path`` as a ``Path``, with ``~`` expanded."""
    if not isinstance(path, (str, os.PathLike)) or not Path(path).name:
        raise ValidationError(
            f"expected a file name, as a string or Path, got {path!r}.", attr=argument
        )
    return Path(path).expanduser()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """
    Give a scratch path, which takes the place of ``path`` if the block succeeds.

    The block makes a file or a folder there. A file is replaced in one step. A folder
    takes two renames, and a kill between them leaves the earlier one under
    ``.nengo_dl-*/earlier`` beside ``path``. A link is followed, as ``open`` does.
    """
    target = Path(os.path.realpath(path))
    try:
        scratch = Path(tempfile.mkdtemp(prefix=".nengo_dl-", dir=target.parent))
    except OSError as error:
        reason = f"{error.strerror}. Choose a folder that exists and is writable"
        raise type(error)(error.errno, reason, str(path)) from None
    try:
        (scratch / "new").mkdir()
        staged = scratch / "new" / path.name
        yield staged
        _move(staged, target, scratch / "earlier")
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _move(staged: Path, target: Path, aside: Path) -> None:
    for file in staged.rglob("*") if staged.is_dir() else [staged]:
        if file.is_file():
            # Without this, a power cut can keep the rename and lose the contents.
            with file.open("rb+") as stream:
                os.fsync(stream.fileno())
    if staged.is_dir() and target.is_dir():
        target.rename(aside)
        try:
            staged.rename(target)
        except BaseException:
            aside.rename(target)
            raise
        return
    if target.is_file():
        shutil.copymode(target, staged)
    staged.replace(target)
