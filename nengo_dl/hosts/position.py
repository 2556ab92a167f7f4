"""How far a network's Python code has come, in the forms that files hold."""

from collections.abc import Mapping
from typing import NotRequired, TypedDict

import numpy as np
from nengo.builder import Operator

from nengo_dl.hosts.copies import RowPosition
from nengo_dl.hosts.journal import Question


class Position(TypedDict):
    """It pickles together with the model, whose operators are among its keys."""

    copies: dict[int, RowPosition]
    kept: dict[tuple[Operator, int], tuple[int, np.ndarray]]
    replay: dict[Question, list[np.ndarray]]
    levels: NotRequired[dict[str, np.ndarray]]


def to_arrays(position: Position) -> dict[str, np.ndarray]:
    """The generators and processes' state as plain arrays, by name."""
    arrays = {}
    for row, reached in position["copies"].items():
        for i, (_, key, *rest) in enumerate(reached["generators"]):
            arrays[f"row{row}.generator{i}"] = np.array([*key, *rest], float)
        for i, value in enumerate(reached["values"]):
            arrays[f"row{row}.value{i}"] = value
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Position:
    """The reverse of ``to_arrays``."""
    copies: dict[int, RowPosition] = {}
    for name in sorted(arrays, key=lambda name: (len(name), name)):
        row, _, part = name.removeprefix("row").partition(".")
        reached = copies.setdefault(int(row), {"generators": [], "values": []})
        value = np.asarray(arrays[name])
        if part.startswith("value"):
            reached["values"].append(value)
        else:
            key, (index, has_spare, spare) = value[:-3].astype("uint32"), value[-3:]
            state = "MT19937", key, int(index), int(has_spare), float(spare)
            reached["generators"].append(state)
    return {"copies": copies, "kept": {}, "replay": {}}
