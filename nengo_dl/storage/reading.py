"""Matching the arrays of a parameter file to a network, and checking all of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from nengo_dl.plan.circuit import Draw, Drawn, Parameter
from nengo_dl.plan.draws import DECODERS, origin_bytes, origin_number
from nengo_dl.plan.names import without_addresses
from nengo_dl.storage import old_delays, places
from nengo_dl.storage.archive import Archive, array_entry, refusal
from nengo_dl.storage.contents import Contents, Values, indices
from nengo_dl.storage.params_format import (
    STATE,
    Field,
    from_archive,
    is_constant,
    read_header,
)
from nengo_dl.storage.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Loaded:
    """
    A file's values, by field and by parameter.

    ``unsolved`` has the decoders of probes that the saved network did not have. As
    built, they would read neurons other than the file's.
    """

    contents: Contents
    fields: Mapping[Field, np.ndarray]
    parameters: Values
    unsolved: dict[Draw, list[Drawn]]

    @classmethod
    def of(cls, contents: Contents, fields: Mapping[Field, np.ndarray]) -> "Loaded":
        """These values, with every draw as it was built."""
        draws = contents.plan.circuit.draws
        values = {p: p.built for draw in draws for p in draw.parameters()}
        values |= {p: fields[f] for f, p in contents.parameters.items() if f in fields}
        return cls(contents, fields, values, {})

    def state(self) -> dict[str, ArrayLike]:
        """The state that the file has, by name."""
        state = self.contents.state
        return {state[field]: x for field, x in self.fields.items() if field in state}

    def assign(self, store: Store) -> bool:
        """
        Set all but the state, unless that is still the initial one.

        Returns whether the initial state is new: compiled code holds it as constants.
        """
        starts = self.contents.plan.starts
        before = store.get_many(starts.values())
        store.set(self.parameters)
        for field, weight in self.contents.weights.items():
            weight.assign(self.fields[field])
        pairs = zip(starts, before, store.get_many(starts.values()), strict=True)
        new = {name: b.ravel() for name, a, b in pairs if not np.array_equal(a, b)}
        if store.step == 0:
            store.set_named_state(new)
        return bool(new)


class Reading:
    """
    A file in our format, with its arrays under the names that this network gives them.

    ``moved`` has the present place of each object that the file has at another.
    """

    def __init__(self, archive: Archive, contents: Contents) -> None:
        self._contents, header = contents, read_header(archive)
        saved, ours = header["labels"], contents.plan.circuit.labels
        if not (saved and ours):
            fields = [*contents.parameters, *contents.weights]
            saved = _described(header["objects"].items())
            ours = _described((field.name, field.owner) for field in fields)
        self.moved = places.moves(saved, ours)
        self.archive = Archive(archive.source, self._renamed(archive.entries))
        self.header = header | {
            "objects": self._renamed(header["objects"]),
            "per_example": self._renamed(dict.fromkeys(header["per_example"])),
            "seeds": self._renamed(header["seeds"]),
            "draws": {
                place: draw | {"recipes": self._renamed(draw["recipes"])}
                for place, draw in self._renamed(header["draws"]).items()
            },
        }
        if contents.state and isinstance(step := header.get("step"), int):
            self._upgrade_delays(step)

    def _upgrade_delays(self, step: int) -> None:
        entries, archive = dict(self.archive.entries), self.archive
        saved = {name.removeprefix(STATE) for name in entries}
        for name, rows, old in old_delays.histories(
            self._contents.plan, saved, lambda name: archive.read(STATE + name), step
        ):
            for part in old:
                del entries[STATE + part]
            entries[STATE + name] = array_entry(rows if len(rows) > 1 else rows[0])
            if len(rows) > 1:
                self.header["per_example"][STATE + name] = None
        self.archive = Archive(archive.source, entries)

    def _renamed(self, by_name: Mapping[str, T]) -> dict[str, T]:
        return {places.renamed(name, self.moved): x for name, x in by_name.items()}

    def other_constants(self) -> list[str]:
        """The names of the file's trained constants that are no parameters here."""
        own = {field.name for field in self._contents.parameters}
        return [n for n in self.archive.entries if is_constant(n) and n not in own]

    def other_indices(self) -> Values:
        """The file's indices, for each sparse matrix or projection with others here."""
        found = {}
        for field, parameter in self._contents.index_fields().items():
            if (entry := self.archive.entries.get(field.name)) is None:
                continue
            shape = parameter.signal.shape
            fits = entry.dtype.kind in "iu" and entry.shape[1:] == (2,)
            most = max(shape[0] * shape[1], parameter.built.size)
            fits = fits and entry.shape[0] <= most
            saved = self.archive.read(field.name) if fits else None
            if saved is None or (saved < 0).any() or (saved >= shape).any():
                raise refusal(
                    self.archive.source,
                    f"does not fit this network: {field.name} ({field.owner}) needs "
                    f"rows and columns of a matrix of shape {shape}. Build the network "
                    "that wrote it.",
                )
            if not np.array_equal(saved, indices(parameter)):
                found[parameter] = saved
        return found | dict(self._other_synapses())

    def _other_synapses(self) -> Iterator[tuple[Parameter, np.ndarray]]:
        for field, (parameter, op) in self._contents.synapse_fields().items():
            entry = self.archive.entries.get(field.name)
            shape = op.sets[0].size, op.reads[1].shape[1]
            fits = entry and entry.dtype.kind == "f" and entry.shape[1:] == (3,)
            most = max(shape[0] * shape[1], parameter.built.size)
            saved = None
            if entry and fits and entry.shape[0] <= most:
                saved = self.archive.read(field.name)
            if (
                saved is None
                or not ((saved >= 0) & (saved < (*shape, np.inf))).all()
                or (op.timing is not None and (saved[:, 2] != op.seconds).any())
            ):
                limit = "" if op.timing is None else f", and max_delay={op.seconds}"
                raise refusal(
                    self.archive.source,
                    f"does not fit this network: {field.name} ({field.owner}) needs "
                    f"the synapses of a projection from {shape[1]} sources to "
                    f"{shape[0]} targets{limit}. Build the network that wrote it.",
                )
            if np.array_equal(saved, op.table()):
                continue
            operators = self._contents.plan.circuit.operators
            reads = (s for other in operators if other is not op for s in other.reads)
            probed = [s for s in reads if s.base is parameter.signal]
            counts = len(saved), len(op.indices)
            if any(s.is_view or s.size != counts[0] for s in probed) or not min(counts):
                raise refusal(
                    self.archive.source,
                    f"has {counts[0]} synapses for {field.owner}, which are not the "
                    f"{counts[1]} here, and cannot replace them if either has none or "
                    "a probe of the weights would change. Give both networks one seed.",
                )
            yield parameter, saved

    def entries(self, parameter: Parameter, count: int) -> np.ndarray:
        """The values of a sparse matrix that has ``count`` of them in the file."""
        (field,) = (f for f, p in self._contents.parameters.items() if p is parameter)
        field = replace(field, shape=(count,))
        return from_archive(
            self.archive, self.header, [field], 1, self.archive.entries
        )[field]

    def read(self, batch: int) -> Loaded:
        """Everything, for a minibatch of this size."""
        contents, draws = self._contents, self.header["draws"]
        origins: Values = {}
        sources: dict[Drawn, Field] = {}
        unsolved: dict[Draw, list[Drawn]] = {}
        for draw in contents.plan.circuit.draws:
            saved = draws.get(draw.place)
            if saved is None or saved["origin"] == origin_number(draw.origin.built):
                continue
            origins[draw.origin] = origin_bytes(saved["origin"])
            for array in draw.arrays:
                if name := _source(array, saved["recipes"]):
                    sources[array] = contents.drawn_field(draw, array, name)
                elif array.recipe.startswith(DECODERS):
                    unsolved.setdefault(draw, []).append(array)
        fields = [*contents.parameters, *contents.weights, *contents.state]
        spare = {name for draw in draws.values() for name in draw["recipes"]}
        spare |= {field.name for field in contents.index_fields()}
        spare |= {field.name for field in contents.synapse_fields()}
        values = from_archive(
            self.archive, self.header, [*fields, *sources.values()], batch, spare
        )
        loaded = Loaded.of(contents, values)
        loaded.parameters.update(origins)
        for array, field in sources.items():
            loaded.parameters.update(with_shares(array, values[field]))
        loaded.unsolved.update(unsolved)
        return loaded


def with_shares(
    array: Drawn, value: np.ndarray
) -> Iterator[tuple[Parameter, np.ndarray]]:
    """The parameters that a drawn array of this value decides."""
    yield array.parameter, value
    for share in array.shares:
        part = share.factor * value[share.index]
        yield share.parameter, part.reshape(share.parameter.built.shape)


def _source(array: Drawn, recipes: Mapping[str, str]) -> str | None:
    names = [name for name, recipe in recipes.items() if recipe == array.recipe]
    return (
        array.parameter.name
        if array.parameter.name in names
        else min(names, default=None)
    )


def _described(owners: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Version 1 has no labels but those in its descriptions of the arrays' owners."""
    return {
        place: without_addresses(owner[owner.find("<") :])
        for name, owner in owners
        if (place := places.place_of(name))
    }
