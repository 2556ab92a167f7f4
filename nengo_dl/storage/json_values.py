"""JSON forms of arrays, containers and signals. Each is a dict with one tag."""

import base64
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from nengo.builder import Signal

from nengo_dl.plan.circuit import sparse_entries

Json = Any
Convert = Callable[[Any], Any]


def _write_array(array: np.ndarray, write: Convert) -> Json:
    # Most signals start as zeros, so a uniform array is stored as one element.
    uniform = array.size > 1 and (array == array.flat[0]).all()
    data = (array.flat[:1] if uniform else array).tobytes()
    return [array.dtype.str, list(array.shape), base64.b64encode(data).decode()]


def _read_array(body: Json, read: Convert) -> np.ndarray:
    dtype, shape, data = body
    flat = np.frombuffer(base64.b64decode(data, validate=True), dtype)
    return np.full(shape, flat[0]) if flat.size == 1 else flat.reshape(shape).copy()


def _read_sparse(body: Json, read: Convert) -> Any:
    shape, rows, columns, values = read(body)
    return scipy.sparse.coo_matrix((values, (rows, columns)), shape=shape)


def _read_random(body: Json, read: Convert) -> np.random.RandomState:
    rng = np.random.RandomState()
    rng.set_state(read(body))
    return rng


def write_signal(signal: Signal, write: Convert) -> Json:
    """A signal's values, or for a view, its place in its base."""
    common = {"name": signal.name, "readonly": signal.readonly}
    if signal.sparse:
        entries = [signal.shape, *sparse_entries(signal.initial_value)]
        return {**common, "value": {"sparse": write(entries)}}
    if not signal.is_view:
        return {**common, "value": write(signal.initial_value)}
    return {
        **common,
        "base": write(signal.base),
        "shape": list(signal.shape),
        "strides": list(signal.elemstrides),
        "offset": int(signal.elemoffset),
    }


def read_signal(body: Json, read: Convert) -> Signal:
    """The inverse of ``write_signal``."""
    common = {"name": body["name"], "readonly": body["readonly"]}
    if "value" in body:
        return Signal(read(body["value"]), **common)
    base = read(body["base"])
    offset = body["offset"] * base.itemsize
    strides = [stride * base.itemsize for stride in body["strides"]]
    view = np.ndarray(body["shape"], base.dtype, base.initial_value, offset, strides)
    return Signal(view, base=base, offset=offset, **common)


#: For each type, its tag and its writer.
WRITERS: dict[type, tuple[str, Callable[[Any, Convert], Json]]] = {
    np.ndarray: ("array", _write_array),
    tuple: ("tuple", lambda value, write: write(list(value))),
    frozenset: ("set", lambda value, write: write(list(value))),
    dict: ("dict", lambda value, write: write([list(i) for i in value.items()])),
    slice: ("slice", lambda value, write: write([value.start, value.stop, value.step])),
    np.random.RandomState: ("random", lambda value, write: write(value.get_state())),
}
READERS: dict[str, Callable[[Json, Convert], Any]] = {
    "array": _read_array,
    "tuple": lambda body, read: tuple(read(body)),
    "set": lambda body, read: frozenset(read(body)),
    "dict": lambda body, read: dict(read(body)),
    "slice": lambda body, read: slice(*read(body)),
    "random": _read_random,
    "sparse": _read_sparse,
}


def write(value: Any, other: Convert | None = None) -> Json:
    """``value`` as JSON. ``other`` writes what has no form here, at any depth."""
    inner = partial(write, other=other)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, list):
        return [inner(item) for item in value]
    for cls, (tag, writer) in WRITERS.items():
        if isinstance(value, cls) and not _holds_objects(value):
            return {tag: writer(value, inner)}
    if other is None:
        raise TypeError(f"A file cannot hold {value!r}.")
    return other(value)


def _holds_objects(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.hasobject


def read(value: Json, table: Sequence[Any] = ()) -> Any:
    """The inverse of `write`. A ``ref`` is an index into ``table``."""
    if isinstance(value, list):
        return [read(item, table) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, body),) = value.items()
    return (
        table[body] if tag == "ref" else READERS[tag](body, partial(read, table=table))
    )
