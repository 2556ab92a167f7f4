"""The parameter format: a JSON header, and one array per object and attribute."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from nengo.exceptions import SimulationError

from nengo_dl._support.messages import listing, warn
from nengo_dl.plan.circuit import LOG_TAU, RAW
from nengo_dl.storage.archive import HEADER, Archive, refusal

FORMAT = "nengo_dl.params"
VERSION = 2
STATE = "state."
PROCESSES = "processes"

# Rounding errors, marks of divergence, and the last output of neurons run in Python.
_SPARE_STATE = re.compile(r"(\.residual|\.finite|ensembles\[\d+\]\.(rate_)?out)$")

Header = dict[str, Any]

_MAX_HEADER_BYTES = 2**26

# Some files of version 1 have this array: before 2.2, NumPy saved the keyword as one.
_STRAY = "allow_pickle"


@dataclass(frozen=True)
class Field:
    """
    An array that a network has a place for. ``owner`` describes its object.

    One that is ``per_example`` has a value for each minibatch element, and ``shape``
    is that of one of them. One that is not ``required`` may be absent from a file.
    No array may hold NaN, and only one that need not be ``finite`` may hold infinity.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    owner: str
    per_example: bool = False
    required: bool = True
    finite: bool = True

    def fault(self, value: np.ndarray) -> str | None:
        """What is in ``value`` that must not be."""
        if np.isnan(value).any():
            return "NaN"
        return "infinity" if self.finite and np.isinf(value).any() else None


def is_constant(name: str) -> bool:
    """Whether an array holds a trained constant of neurons or of a synapse."""
    attribute = name.rpartition("].")[2]
    return not name.startswith(STATE) and attribute.startswith((LOG_TAU, RAW))


def is_spare_state(name: str) -> bool:
    """Whether one plan of a network may keep this state, and another not need it."""
    return _SPARE_STATE.search(name) is not None


def to_arrays(
    values: Mapping[Field, np.ndarray], **extra: Any
) -> dict[str, np.ndarray]:
    """What a file holds. ``extra`` goes into its header."""
    arrays, per_example = {}, []
    for field, value in values.items():
        if fault := field.fault(value):
            raise SimulationError(
                f"Cannot save {field.name} ({field.owner}), which holds {fault}: the "
                "training or the run has diverged. Nothing was written, so an earlier "
                "file is as it was. Load that, or reset the simulator."
            )
        if field.per_example and (value == value[0]).all():
            value = value[0]
        elif field.per_example:
            per_example.append(field.name)
        arrays[field.name] = np.asarray(value, order="C")
    header = {
        "format": FORMAT,
        "version": VERSION,
        "objects": {field.name: field.owner for field in values},
        "per_example": per_example,
        **extra,
    }
    return {HEADER: np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}


def read_header(archive: Archive) -> Header:
    """The header of a file in our format, once its version is known to be readable."""
    entry = archive.entries.get(HEADER)
    header = None
    if (
        entry
        and entry.dtype == np.uint8
        and math.prod(entry.shape) <= _MAX_HEADER_BYTES
    ):
        text = archive.read(HEADER).tobytes()
        try:
            header = json.loads(text)
        except (ValueError, RecursionError):
            header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise refusal(
            archive.source,
            f"has no readable {HEADER!r} array, so save_params did not write it. Its "
            f"arrays begin {list(archive.entries)[:3]}.",
        )
    if header.get("version") not in (1, VERSION):
        raise refusal(
            archive.source,
            f"is in version {header.get('version')!r} of the format, and this release "
            f"reads versions 1 to {VERSION}. Upgrade nengo-dl.",
        )
    header = {"per_example": [], **dict.fromkeys(_TABLES, {}), **header}
    for key, is_entry in _TABLES.items():
        table = header[key]
        if not (isinstance(table, dict) and all(map(is_entry, table.values()))):
            raise refusal(archive.source, f"has a damaged {key!r} in its header.")
    names = header["per_example"]
    if not (isinstance(names, list) and all(map(_is_text, names))):
        raise refusal(archive.source, "has a damaged 'per_example' in its header.")
    return header


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_seed(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < 2**32


def _is_draw(value: object) -> bool:
    return (
        isinstance(value, dict)
        and _is_seed(value.get("origin"))
        and isinstance(value.get("recipes"), dict)
    )


_TABLES = {
    "objects": _is_text,
    "labels": _is_text,
    "seeds": _is_seed,
    "draws": _is_draw,
}


def from_archive(
    archive: Archive,
    header: Header,
    fields: Sequence[Field],
    batch: int,
    spare: Collection[str] = (),
) -> dict[Field, np.ndarray]:
    """
    The file's value for each field that it has; a leading ``batch`` if per example.

    All names and shapes are checked before any values are read. The file may have the
    ``spare`` arrays besides.
    """
    _check_names(archive, header, fields, spare)
    present = [field for field in fields if field.name in archive.entries]
    rows = {field: _rows(archive, header, field, batch) for field in present}
    values = {}
    for field in present:
        whole = field.per_example and rows[field] == batch
        first_only = rows[field] is not None and not whole
        if first_only:
            warn(
                f"{archive.source} has {rows[field]} learned copies of {field.name} "
                f"({field.owner}), one per minibatch element; using the first."
            )
        value = cast(archive, field, archive.read(field.name, first_only))
        value = value.reshape((batch, *field.shape) if whole else field.shape)
        if field.per_example:
            value = np.broadcast_to(value, (batch, *field.shape))
        values[field] = value
    return values


def cast(archive: Archive, field: Field, value: np.ndarray) -> np.ndarray:
    """``value`` in the field's dtype, unless it is too large or is no number."""
    if fault := field.fault(value):
        raise refusal(
            archive.source,
            f"has {fault} in {field.name} ({field.owner}), where finite numbers are "
            "needed. It was saved after a run had diverged: load an earlier file.",
        )
    with np.errstate(over="ignore", invalid="ignore"):
        result = value.astype(field.dtype)
    if (np.isfinite(value) & ~np.isfinite(result)).any():
        raise refusal(
            archive.source,
            f"has values up to {np.nanmax(abs(value)):.3g} in {field.name} "
            f"({field.owner}), too large for {field.dtype}. Use a wider dtype.",
        )
    return result


def _check_names(
    archive: Archive, header: Header, fields: Sequence[Field], spare: Collection[str]
) -> None:
    known = {HEADER, PROCESSES, _STRAY, *spare, *(field.name for field in fields)}
    known |= {name for name in archive.entries if is_spare_state(name)}
    if not any(name.startswith(STATE) for name in known):
        known |= {name for name in archive.entries if name.startswith(STATE)}
    missing = [
        f"{field.name} ({field.owner})"
        for field in fields
        if field.required and field.name not in archive.entries
    ]
    unknown = [name for name in archive.entries if name not in known]
    taus = [name for name in unknown if is_constant(name)]
    extra = [
        f"{name} ({header['objects'].get(name, 'unknown object')})"
        for name in unknown
        if name not in taus
    ]
    if missing or extra:
        found = [f"it lacks {listing(missing, 3)}"] if missing else []
        found += [f"this network has no place for {listing(extra, 3)}"] if extra else []
        only_state = all(name.startswith(STATE) for name in missing + extra)
        advice = "Build the network that wrote it; list_params() shows the names."
        if only_state:
            advice = (
                "State loads only with the same neuron types, synapses and probes: "
                "pass include_state=False."
            )
        raise SimulationError(
            f"{archive.source} does not fit this network: {'; '.join(found)}. {advice} "
            "Nothing was loaded."
        )
    if taus:
        warn(
            f"{archive.source} has trained constants that this network's neuron types "
            f"or synapses do not have, and that were not loaded: {listing(taus, 3)}."
        )


def _rows(archive: Archive, header: Header, field: Field, batch: int) -> int | None:
    """Check an entry. Gives its number of copies, or None if it has no such axis."""
    entry = archive.entries[field.name]
    stacked = field.name in header["per_example"] and entry.shape[:1] > (0,)
    shape = entry.shape[1:] if stacked else entry.shape
    # Freezing turns a 1 by 1 transform into a scalar, which is the same parameter.
    scalars = math.prod(shape) == math.prod(field.shape) == 1
    if entry.dtype.kind not in "biuf" or not (shape == field.shape or scalars):
        raise refusal(
            archive.source,
            f"does not fit this network: {field.name} ({field.owner}) needs numbers "
            f"of shape {field.shape}, got {entry.dtype} of shape {shape}. Build the "
            "network that wrote it.",
        )
    if stacked and field.name.startswith(STATE) and entry.shape[0] != batch:
        raise refusal(
            archive.source,
            f"has a different state for each of {entry.shape[0]} minibatch elements, "
            f"and this simulator has {batch}. Match them, or pass include_state=False.",
        )
    return entry.shape[0] if stacked else None
