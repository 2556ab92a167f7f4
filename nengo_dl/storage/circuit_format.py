"""
A ``Circuit`` as JSON, with no pickle and no code.

The objects are a table in which each refers only to earlier ones. Reading imports
nothing that the file names: it makes Nengo's classes and ours, Keras layers through
Keras' own checks, and takes all else from ``custom_objects``.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
from nengo.builder import Operator, Signal
from nengo.exceptions import ValidationError
from nengo.params import FrozenObject
from nengo.transforms import ChannelShape

from nengo_dl import (  # noqa: F401 (files name their classes)
    dists,
    neurons,
    nir_neurons,
    processes,
    projections,
    varied,
)
from nengo_dl._support import frozen_objects
from nengo_dl.plan.circuit import Circuit, Input, Output
from nengo_dl.plan.names import unused_name
from nengo_dl.storage import json_values, records
from nengo_dl.storage.json_values import Json

FORMAT = "nengo_dl.circuit"
VERSION = 2

_FAMILIES = (Operator, FrozenObject, ChannelShape)

# The attributes that files hold, by class. Neuron types, processes, transforms and
# distributions are held as their declared parameters, and users' operators whole.
_OPERATOR = ("tag", "sets", "incs", "reads", "updates")
_ATTRIBUTES = {
    "ChannelShape": ("shape", "channels_last"),
    "TimeUpdate": _OPERATOR,
    "Reset": (*_OPERATOR, "value"),
    "Copy": (*_OPERATOR, "src_slice", "dst_slice", "inc"),
    "ElementwiseInc": _OPERATOR,
    "DotInc": (*_OPERATOR, "reshape"),
    "SparseDotInc": (*_OPERATOR, "reshape"),
    "BsrDotInc": (*_OPERATOR, "reshape", "indices", "indptr"),
    "ConvInc": (*_OPERATOR, "conv"),
    "ConvTransposeInc": (*_OPERATOR, "conv"),
    "SimPyFunc": (*_OPERATOR, "fn", "t_passed", "x_passed"),
    "SimNeurons": (*_OPERATOR, "neurons", "state_idxs", "state_extra"),
    "SimProcess": (*_OPERATOR, "process", "mode", "state_idxs"),
    "SimProbe": _OPERATOR,
    "SimPES": (*_OPERATOR, "learning_rate"),
    "SimBCM": (*_OPERATOR, "learning_rate"),
    "SimOja": (*_OPERATOR, "learning_rate", "beta"),
    "SimVoja": (*_OPERATOR, "learning_rate", "scale"),
    "SimRLS": _OPERATOR,
    "SimProjection": (*_OPERATOR, "indices", "seconds", "delays"),
    "SimPast": _OPERATOR,
    "SimSTDP": (*_OPERATOR, "rule", "synapses", "heights"),
    "SimTensorNode": (
        *_OPERATOR,
        *("func", "time", "input", "output", "shape_in", "shape_out", "state"),
    ),
}


def write_circuit(circuit: Circuit, prefix: str) -> Json:
    """``circuit`` as JSON. The keys of what must be supplied again have ``prefix``."""
    writer = _Writer(circuit, prefix)
    writer.write(circuit)
    names = Counter(entry["name"] for entry in writer.supplied.values())
    for entry in writer.supplied.values():
        if names[entry["name"]] > 1 or entry["name"] == "<lambda>":
            entry["name"] = None
    return {
        "format": FORMAT,
        "version": VERSION,
        "supplied": writer.supplied,
        "objects": writer.table,
    }


def read_circuit(data: Json) -> Circuit:
    """The inverse of ``write_circuit``, within Keras' scope of custom objects."""
    if data.get("format") != FORMAT or data.get("version") not in (1, VERSION):
        raise ValidationError(
            f"expected version 1 to {VERSION} of {FORMAT!r}, got version "
            f"{data.get('version')!r} of {data.get('format')!r}. Upgrade nengo-dl.",
            attr="circuit",
        )
    reader = _Reader(_find_supplied(data["supplied"]))
    for entry in data["objects"]:
        reader.table.append(reader.make(entry))
    circuit = reader.table[-1]
    if data["version"] == 1:
        circuit = replace(circuit, inputs=tuple(map(_marked, circuit.inputs)))
    return circuit


def _marked(node: Input) -> Input:
    """Version 1 knew the converter's node by its name."""
    constant = node.operator is None and re.fullmatch(r"bias(_\d+)?", node.name)
    return replace(node, internal=bool(constant))


def _is_known(cls: type) -> bool:
    package, *rest = cls.__module__.split(".")
    return package in ("nengo", "nengo_dl") and "tests" not in rest


class _Writer:
    def __init__(self, circuit: Circuit, prefix: str) -> None:
        self.places, self.prefix, self.place = circuit.places, prefix, "settings"
        self.table: list[Json] = []
        self.supplied: dict[str, Json] = {}
        # Holding each object stops its id from being reused.
        self.seen: dict[int, tuple[Any, int]] = {}

    def write(self, value: Any) -> Json:
        return json_values.write(value, self.refer)

    def refer(self, value: Any) -> Json:
        if id(value) not in self.seen:
            self.table.append(self.entry(value))
            self.seen[id(value)] = value, len(self.table) - 1
        return {"ref": self.seen[id(value)][1]}

    def entry(self, value: Any) -> Json:
        if isinstance(value, Signal):
            return {"signal": json_values.write_signal(value, self.write)}
        if record := records.record_name(value):
            self.place = record.lower()
            return {"record": record, "fields": self.each(_fields(value))}
        if isinstance(value, Operator):
            self.place = self.places.get(value, type(value).__name__)
        if isinstance(value, _FAMILIES):
            cls = type(value)
            name = cls.__name__ if _is_known(cls) else self.write(cls)
            return {"instance": name, "fields": self.each(_attributes(value))}
        if (config := _keras_config(value)) is not None:
            return config
        return {"supplied": self.supply(value)}

    def each(self, attributes: dict[str, Any]) -> Json:
        return {name: self.write(value) for name, value in attributes.items()}

    def supply(self, value: Any) -> str:
        key = unused_name(f"{self.prefix}/{self.place}", self.supplied, separator="/")
        named = hasattr(value, "__name__")
        name = keras.saving.get_registered_name(value) if named else None
        what = getattr(value, "__qualname__", f"a {type(value).__name__} object")
        self.supplied[key] = {"name": name, "description": what}
        return key


def _fields(record: Any) -> dict[str, Any]:
    fields = records.stored_fields(record)
    if fields.get("owner") is not None:
        is_port = isinstance(record, Input | Output)
        fields["owner"] = record.name if is_port else str(record.owner)
    return fields


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, FrozenObject):
        return frozen_objects.attributes(value)
    cls = type(value)
    if _is_known(cls) and cls.__name__ in _ATTRIBUTES:
        return {name: getattr(value, name) for name in _ATTRIBUTES[cls.__name__]}
    inherited = vars(Operator())
    own = {name: item for name, item in vars(value).items() if name not in inherited}
    common = _OPERATOR if isinstance(value, Operator) else ()
    return {name: getattr(value, name) for name in common} | own


def _keras_config(value: Any) -> Json:
    name = getattr(value, "__name__", None)
    if isinstance(name, str) and getattr(keras.activations, name, None) is value:
        return {"activation": name}
    # A Lambda layer's config is bytecode, which safe mode refuses to load.
    if isinstance(value, keras.Layer) and not isinstance(value, keras.layers.Lambda):
        try:
            return {"layer": keras.saving.serialize_keras_object(value)}
        except NotImplementedError:  # it has no get_config
            return None
    return None


def _find_supplied(wanted: dict[str, Json]) -> dict[str, Any]:
    found, missing = {}, []
    for key, entry in wanted.items():
        keys = [key, entry["name"]] if entry["name"] else [key]
        values = [keras.saving.get_registered_object(k) for k in keys]
        found[key] = next((value for value in values if value is not None), None)
        if found[key] is None:
            missing.append(
                f"    {keys[-1]!r}: ...,  # {entry['description']}, in {key}"
            )
    if missing:
        raise ValidationError(
            "the network holds Python code, which a file cannot. Supply it again:\n"
            "keras.models.load_model(path, custom_objects={\n"
            + "\n".join([*missing, "})"]),
            attr="custom_objects",
        )
    return found


def _descendants(cls: type) -> Iterator[type]:
    yield cls
    children: list[type] = cls.__subclasses__()
    for child in children:
        yield from _descendants(child)


class _Reader:
    def __init__(self, supplied: dict[str, Any]) -> None:
        self.supplied = supplied
        self.table: list[Any] = []
        self.classes = {
            cls.__name__: cls
            for family in _FAMILIES
            for cls in _descendants(family)
            if _is_known(cls)
        }

    def read(self, value: Json) -> Any:
        return json_values.read(value, self.table)

    def make(self, entry: Json) -> Any:
        if "signal" in entry:
            return json_values.read_signal(entry["signal"], self.read)
        if "supplied" in entry:
            return self.supplied[entry["supplied"]]
        if "activation" in entry:
            return keras.activations.get(str(entry["activation"]))
        if "layer" in entry:
            return keras.layers.deserialize(entry["layer"])
        fields = {name: self.read(value) for name, value in entry["fields"].items()}
        if "record" in entry:
            return records.make_record(entry["record"], fields)
        name = entry["instance"]
        cls = self.classes.get(name) if isinstance(name, str) else self.read(name)
        if not (isinstance(cls, type) and issubclass(cls, _FAMILIES)):
            raise ValidationError(
                f"expected a Nengo class, got {cls or name!r}. The file is damaged or "
                "from a newer release, or custom_objects holds the wrong object.",
                attr="circuit",
            )
        instance: Any = object.__new__(cls)
        if isinstance(instance, FrozenObject):
            instance.__setstate__(fields)
        else:
            for name, value in fields.items():
                setattr(instance, name, value)
        return instance
