"""
The folder in which a sweep keeps its results.

``study.json`` says which study it is, by a digest of each part. ``case-7.pkl`` is the
pickled result of case 7, and exists whole or not at all. Failures are not kept.
"""

import json
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nengo.exceptions import ValidationError

from nengo_dl._support.messages import warn
from nengo_dl.storage.atomic import replacing
from nengo_dl.sweeps.case import Outcome, Study
from nengo_dl.sweeps.digest import digest

_FORMAT, _VERSION = "nengo_dl.sweep", 1
_PARTS = {
    "make": "make, or a variable or function that it uses",
    "measure": "measure, or a variable or function that it uses",
    "time": "the time",
    "options": "the simulator's options",
    "cases": "the cases",
}


class StudyFolder:
    """A new or empty folder, or that of the same study. Any other is refused."""

    def __init__(
        self, path: Path, study: Study, cases: Sequence[Mapping[str, Any]]
    ) -> None:
        self._path, self._n_cases = path, len(cases)
        parts = vars(study) | {
            "options": sorted(study.options.items()),
            "cases": [sorted(case.items()) for case in cases],
        }
        digests = {name: digest(parts[name]) for name in _PARTS}
        label = path / "study.json"
        if path.exists() and not path.is_dir():
            raise self._refusal("is a file")
        if label.exists():
            self._check(label, digests)
            return
        path.mkdir(parents=True, exist_ok=True)
        if any(not entry.name.startswith(".") for entry in path.iterdir()):
            raise self._refusal("holds other files, and no sweep")
        content = {"format": _FORMAT, "version": _VERSION, "digests": digests}
        with replacing(label) as staged:
            staged.write_text(json.dumps(content, indent=1), "utf-8")

    def _refusal(self, reason: str) -> ValidationError:
        return ValidationError(
            f"expected a new folder or this study's own, but {self._path} {reason}. "
            "Choose another folder.",
            attr="sweep.folder",
        )

    def _check(self, label: Path, digests: Mapping[str, str]) -> None:
        try:
            content = json.loads(label.read_bytes())
        except ValueError:
            content = None
        if not isinstance(content, dict) or content.get("format") != _FORMAT:
            raise self._refusal("has a study.json that is not a sweep's")
        if content.get("version") != _VERSION:
            raise self._refusal(
                f"is in format {content.get('version')}, and this release reads "
                f"{_VERSION}"
            )
        found = content.get("digests", {})
        if other := [text for n, text in _PARTS.items() if found.get(n) != digests[n]]:
            raise self._refusal(
                f"holds another study. It differs in {'; '.join(other)}"
            )

    def _file(self, index: int) -> Path:
        return self._path / f"case-{index}.pkl"

    def finished(self) -> dict[int, Any]:
        """The results so far, by index."""
        found = {}
        for i in range(self._n_cases):
            if (file := self._file(i)).exists():
                try:
                    found[i] = pickle.loads(file.read_bytes())
                except (pickle.UnpicklingError, EOFError):
                    warn(f"{file} cannot be read, so its case runs again.")
        return found

    def keep(self, index: int, outcome: Outcome) -> None:
        """Store a result, if it is one."""
        if outcome.pickled is not None:
            with replacing(self._file(index)) as staged:
                staged.write_bytes(outcome.pickled)
