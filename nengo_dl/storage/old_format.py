"""
Reads NengoDL 3.6's parameter files, whose arrays have no names.

They come in four groups: Nengo's trainable parameters, Keras layers' trainable weights,
then the frozen ones of each. Within Nengo's groups the order is arbitrary, and several
parameters may be stacked in one array, so only a shape that is unique identifies one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nengo.exceptions import SimulationError

from nengo_dl._support.messages import warn
from nengo_dl.storage.archive import Archive
from nengo_dl.storage.params_format import Field, cast

SCRIPT = Path(__file__).with_name("export_old_params.py")

# The most learned copies, or converted neurons, that an unnamed array may claim.
_MAX_COPIES, _MAX_ONES = 2**12, 2**25


@dataclass(frozen=True)
class OldLayer:
    """One Keras layer's weights in a group, and the layers that run before it."""

    name: str
    fields: tuple[Field, ...]
    upstream: frozenset[str]


@dataclass(frozen=True)
class Half:
    """
    The trainable arrays of a network, or the frozen ones.

    ``gains`` has the columns of weights that the old Converter may have kept as its
    ensembles' own biases: as vectors, and multiplied by this gain.
    """

    parameters: Sequence[Field]
    layers: Sequence[OldLayer]
    gains: Mapping[Field, float]

    @property
    def n_weights(self) -> int:
        """The number of arrays that the layers have."""
        return sum(len(layer.fields) for layer in self.layers)


def is_old(archive: Archive) -> bool:
    """Whether the arrays are ``arr_0``, ``arr_1`` and so on."""
    return set(archive.entries) == {f"arr_{i}" for i in range(len(archive.entries))}


def from_old_archive(
    archive: Archive, trainable: Half, frozen: Half, batch: int
) -> dict[Field, np.ndarray]:
    """The value of each field that the file has, if only one assignment is possible."""
    names = [f"arr_{i}" for i in range(len(archive.entries))]
    first = len(trainable.parameters)
    second, third = first + trainable.n_weights, len(names) - frozen.n_weights
    if third < second:
        raise _refusal(
            archive,
            f"it has {len(names)} arrays for {second + frozen.n_weights} or more "
            "parameters: some are stacked in an unknown order, or the networks differ",
        )
    for name in names:
        if archive.entries[name].dtype.kind not in "biuf":
            raise _refusal(archive, f"{name} does not hold numbers")
    assigned = {
        **_by_shape(archive, names[:first], trainable),
        **_by_order(archive, names[first:second], trainable.layers),
        **_by_shape(
            archive,
            _without_ones(archive, names[second:third], frozen),
            frozen,
        ),
        **_by_order(archive, names[third:], frozen.layers),
    }
    values = {f: _value(archive, name, f, batch) for f, name in assigned.items()}
    for field, gain in trainable.gains.items():
        if gain != 1 and len(archive.entries[assigned[field]].shape) == 1:
            values[field] = values[field] / gain
            warn(
                f"{archive.source} does not say at which firing-rate scale it was "
                f"saved, on which the bias in {field.owner} depends. It is taken to be "
                f"{gain:g}, as NengoDL 3.6 did. If it was another, load the file at "
                "that scale and save it again: the new file serves every scale."
            )
    return values


def _refusal(archive: Archive, problem: str) -> SimulationError:
    return SimulationError(
        f"{archive.source} is in NengoDL 3.6's format, which does not name its arrays, "
        f"and {problem}. Nothing was loaded. Convert the file with the script "
        f"{SCRIPT}, run beside the NengoDL that wrote it."
    )


def _fits(shape: tuple[int, ...], field: Field) -> bool:
    if field.per_example:
        return shape[1:] == field.shape and 0 < shape[0] <= _MAX_COPIES
    return shape == (field.shape or (1,))


def _without_ones(archive: Archive, names: list[str], frozen: Half) -> list[str]:
    """Leaves out the vector of ones by which the old Converter spread its biases."""

    def is_ones(name: str) -> bool:
        shape = archive.entries[name].shape
        if len(shape) != 1 or shape[0] > _MAX_ONES:
            return False
        claimed = any(
            _fits(shape, field) and not field.name.endswith(".bias")
            for field in frozen.parameters
        )
        return not claimed and bool((archive.read(name) == 1).all())

    return [name for name in names if not is_ones(name)]


def _by_shape(archive: Archive, names: list[str], half: Half) -> dict[Field, str]:
    assigned: dict[Field, str] = {}
    fields = half.parameters
    for name in names:
        shape = archive.entries[name].shape
        fitting = [
            field
            for field in fields
            if _fits(shape, field)
            or (field in half.gains and (*shape, 1) == field.shape)
        ]
        if len(fitting) > 1:
            either = " or ".join(f"{f.name} ({f.owner})" for f in fitting[:2])
            raise _refusal(archive, f"{name}, of shape {shape}, could be {either}")
        if not fitting or fitting[0] in assigned:
            raise _refusal(
                archive,
                f"{name}, of shape {shape}, fits no one parameter: it is several "
                "stacked in an unknown order, or state, or of another network",
            )
        assigned[fitting[0]] = name
    # Frozen parameters may be left out, or may be what an array is really made of.
    absent = [field.shape or (1,) for field in fields if field not in assigned]
    for field, name in assigned.items():
        rows, *rest = field.shape or (1,)
        parts = [shape[0] for shape in absent if list(shape[1:]) == rest]
        if sum(part for part in parts if part < rows) >= rows:
            raise _refusal(archive, f"{name} could be {field.name} or several stacked")
    return assigned


def _by_order(
    archive: Archive, names: list[str], layers: Sequence[OldLayer]
) -> dict[Field, str]:
    assigned: dict[Field, str] = {}
    waiting = {layer.name: layer for layer in layers if layer.fields}
    while waiting:
        rest = names[len(assigned) :]
        shapes = [archive.entries[name].shape for name in rest]
        fitting = [
            layer
            for layer in waiting.values()
            if layer.upstream.isdisjoint(waiting)
            and [field.shape for field in layer.fields] == shapes[: len(layer.fields)]
        ]
        if len(fitting) != 1:
            either = " or ".join(layer.fields[0].owner for layer in fitting[:2])
            verdict = f"could be {either}" if fitting else "fits no Keras layer there"
            raise _refusal(archive, f"{rest[0]}, of shape {shapes[0]}, {verdict}")
        assigned.update(zip(waiting.pop(fitting[0].name).fields, rest, strict=False))
    return assigned


def _value(archive: Archive, name: str, field: Field, batch: int) -> np.ndarray:
    value = cast(archive, field, archive.read(name))
    if not field.per_example:
        return value.reshape(field.shape)
    if len(value) != batch and (value != value[0]).any():
        raise _refusal(
            archive,
            f"{name} has {len(value)} different learned copies of {field.name}, for a "
            f"minibatch of {batch}",
        )
    return np.broadcast_to(
        value if len(value) == batch else value[0], (batch, *field.shape)
    )
