"""What a sweep returns."""

import pickle
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, overload

from nengo.exceptions import NengoException

from nengo_dl._support.messages import brief, listing, warn
from nengo_dl.sweeps.case import Notice, Outcome
from nengo_dl.tables import Table


class CaseError(NengoException):
    """
    A case of a sweep has no result. Its note has the worker's traceback.

    Attributes
    ----------
    index : int
        The case's place in the sweep.
    case : dict
        Its arguments.
    reason : str
        The error, as text.
    """

    def __init__(self, index: int, case: Mapping[str, Any], reason: str) -> None:
        super().__init__(index, case, reason)
        self.index, self.case, self.reason = index, case, reason

    def __str__(self) -> str:
        shown = ", ".join(f"{name}={brief(value)}" for name, value in self.case.items())
        return f"Case {self.index} ({shown}) failed. {self.reason}"


class SweepResults(Sequence[Any]):
    """
    Each case's result, in order. Reading that of a failed case raises its error.

    Attributes
    ----------
    cases : list of dict
        The arguments of each case.
    errors : dict
        The `CaseError` of each case that failed, by its index.
    """

    def __init__(
        self,
        cases: list[dict[str, Any]],
        values: Mapping[int, Any],
        errors: dict[int, CaseError],
    ) -> None:
        self.cases, self._values, self.errors = cases, values, errors

    def __len__(self) -> int:
        return len(self.cases)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        if chosen in self.errors:
            raise self.errors[chosen].with_traceback(None)
        return self._values[chosen]

    def succeeded(self) -> list[tuple[dict[str, Any], Any]]:
        """The arguments and the result of each case that has a result."""
        return [(self.cases[i], self._values[i]) for i in sorted(self._values)]

    def table(self) -> Table:
        """
        One row for each case: its arguments, then its result, then any error.

        A result that is a dict has a column for each key, and any other is under
        ``"result"``. A name that is taken gets ``"result."`` before it.
        """
        results = [self._cells(i) for i in range(len(self))]
        arguments = list(dict.fromkeys(name for case in self.cases for name in case))
        keys = list(dict.fromkeys(key for cells in results for key in cells))
        keys.sort(key=lambda key: key is CaseError)
        columns = list(arguments)
        for key in keys:
            name = "error" if key is CaseError else str(key)
            while name in columns:
                name = f"result.{name}"
            columns.append(name)
        rows = (
            [*map(case.get, arguments), *map(cells.get, keys)]
            for case, cells in zip(self.cases, results, strict=True)
        )
        return Table(f"Sweep of {len(self)} cases", columns, rows)

    def _cells(self, index: int) -> Mapping[Any, Any]:
        if index in self.errors:
            return {CaseError: self.errors[index].reason}
        value = self._values[index]
        return value if isinstance(value, Mapping) else {"result": value}

    def __repr__(self) -> str:
        return f"<SweepResults of {len(self)} cases, {len(self.errors)} failed>"

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


class Gathering:
    """Takes in outcomes, in any order. ``values`` are those known already."""

    def __init__(self, cases: list[dict[str, Any]], values: Mapping[int, Any]) -> None:
        self._cases, self._values = cases, dict(values)
        self._errors: dict[int, CaseError] = {}
        self._notices: dict[Notice, None] = {}

    def add(self, index: int, outcome: Outcome) -> None:
        """Unpack one outcome."""
        self._notices.update(dict.fromkeys(outcome.notices))
        if outcome.pickled is not None:
            try:
                self._values[index] = pickle.loads(outcome.pickled)
                return
            except Exception as error:
                outcome = Outcome.of_error(error)
        self._errors[index] = CaseError(index, self._cases[index], outcome.failure)
        self._errors[index].add_note(outcome.trace)

    def results(self) -> SweepResults:
        """Give the cases' warnings, each once, and one for the failures."""
        for notice in self._notices:
            warnings.warn_explicit(**vars(notice))
        if errors := dict(sorted(self._errors.items())):
            first = next(iter(errors.values()))
            if not self._values:
                raise first
            warn(
                f"{len(errors)} of {len(self._cases)} cases failed: "
                f"{listing(map(str, errors))}. They are in .errors, and .succeeded() "
                f"has the others. {first}"
            )
        return SweepResults(self._cases, self._values, errors)
