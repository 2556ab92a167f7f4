"""
The parts of a ``Circuit`` that files hold, and the names that they have there.

These names are a released format, of ``.keras`` files and of pickles. A field that is
not listed is not stored, and one that a file lacks takes its default.
"""

from types import SimpleNamespace
from typing import Any

from nengo_dl.config import Settings
from nengo_dl.plan.circuit import Circuit, Draw, Drawn, Input, Output, Parameter, Share

RECORDS: dict[str, tuple[type, tuple[str, ...]]] = {
    "Circuit": (
        Circuit,
        (
            *("operators", "inputs", "outputs", "parameters", "step", "time", "dt"),
            *("settings", "tuned", "places", "names"),
            *("labels", "draws", "starts", "scales", "untraced"),
        ),
    ),
    "Settings": (
        Settings,
        (
            *("dtype", "stateful", "inference_only", "lif_smoothing", "learning_phase"),
            *("use_loop", "surrogate", "checkpoint_steps", "loihi_weights"),
            "self_contained",
        ),
    ),
    "Input": (Input, ("name", "signal", "operator", "owner", "label", "internal")),
    "Output": (
        Output,
        ("name", "signal", "keep_history", "owner", "label", "sample_every"),
    ),
    "Parameter": (Parameter, ("name", "attribute", "signal", "trainable", "owner")),
    "Draw": (Draw, ("place", "origin", "arrays", "owner")),
    "Drawn": (Drawn, ("parameter", "recipe", "shares")),
    "Share": (Share, ("parameter", "index", "factor")),
}
_NAMES = {cls: name for name, (cls, _) in RECORDS.items()}


def record_name(value: object) -> str | None:
    """What files call the class of ``value``, if it is a record."""
    return _NAMES.get(type(value))


def stored_fields(record: object) -> dict[str, Any]:
    """What a file holds of a record."""
    _, fields = RECORDS[_NAMES[type(record)]]
    return {field: getattr(record, field) for field in fields}


def make_record(name: str, fields: dict[str, Any]) -> Any:
    """The inverse of `record_name` and `stored_fields`."""
    cls, _ = RECORDS[name]
    if "time_constants" in fields:  # Version 1 has at most one for each operator.
        taus = fields.pop("time_constants")
        fields["tuned"] = {op: (parameter,) for op, parameter in taus.items()}
    return cls(**fields)


def to_plain(circuit: Circuit) -> SimpleNamespace:
    """``circuit`` in a form whose pickle names none of the records' classes."""
    return _convert(circuit, {})


def from_plain(plain: SimpleNamespace) -> Circuit:
    """The inverse of `to_plain`."""
    return _convert(plain, {})


def _convert(value: Any, done: dict[int, Any]) -> Any:
    if type(value) is tuple:
        return tuple(_convert(item, done) for item in value)
    if type(value) is dict:
        return {key: _convert(item, done) for key, item in value.items()}
    if id(value) in done:
        return done[id(value)]
    if name := record_name(value):
        fields = _convert(stored_fields(value), done)
        done[id(value)] = SimpleNamespace(record=name, fields=fields)
    elif isinstance(value, SimpleNamespace):
        done[id(value)] = make_record(value.record, _convert(value.fields, done))
    return done.get(id(value), value)
