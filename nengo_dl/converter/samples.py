"""Sample inputs, from the forms that Keras takes to the form that Nengo takes."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from nengo_dl._support.checks import is_finite
from nengo_dl.converter.options import refuse


def checked_samples(
    argument: str,
    model: keras.Model,
    data: Any,
    temporal: bool,
    most: int | None = None,
) -> list[np.ndarray]:
    """
    Data in any form that Keras takes, as (examples, steps, size) for each input.

    Of more than ``most`` examples, only that many, drawn from all over, are read.
    """
    tensors = model.inputs
    if isinstance(data, Mapping):
        names = {getattr(key, "name", key): x for key, x in data.items()}
        if set(names) != {x.name for x in tensors}:
            expected = [x.name for x in tensors]
            raise refuse(argument, f"expected the keys {expected}, got {list(names)}.")
        data = [names[x.name] for x in tensors]
    elif not isinstance(data, list | tuple):
        data = [data]
    elif len(tensors) == 1 and not (data and np.ndim(data[0]) == len(tensors[0].shape)):
        data = [data]  # a list of examples
    if len(data) != len(tensors):
        raise refuse(argument, f"expected {len(tensors)} arrays, got {len(data)}.")
    counts = {len(x) if np.shape(x) else 0 for x in data}
    if most is not None and len(counts) == 1 and (count := counts.pop()) > most:
        rows = np.sort(np.random.default_rng(0).choice(count, most, replace=False))
        data = [[getattr(x, "iloc", x)[int(row)] for row in rows] for x in data]
    arrays = [
        _checked_array(argument, tensor, np.asarray(x), temporal)
        for tensor, x in zip(tensors, data, strict=True)
    ]
    if len({x.shape[:2] for x in arrays}) > 1:
        shapes = [np.shape(x) for x in data]
        raise refuse(argument, f"the inputs differ in examples or steps: {shapes}.")
    return arrays


def _checked_array(
    argument: str, tensor: keras.KerasTensor, x: np.ndarray, temporal: bool
) -> np.ndarray:
    shape, lead = tuple(tensor.shape), 1 + temporal
    flat = (math.prod(shape[lead:]),)
    fits = (
        x.shape[lead:] in (shape[lead:], flat) or (*x.shape[lead:], 1) == shape[lead:]
    )
    if x.dtype.kind not in "biuf" or x.ndim < lead or not fits or x.size == 0:
        expected = ("examples", "steps")[:lead] + shape[lead:]
        raise refuse(
            argument,
            f"input {tensor.name!r} needs numbers of shape "
            f"({', '.join(map(str, expected))}), as Keras does; got {x.dtype} of shape "
            f"{x.shape}.",
        )
    if not is_finite(x):
        raise refuse(argument, f"the data for {tensor.name!r} holds NaN or infinity.")
    return x.reshape(len(x), x.shape[1] if temporal else 1, -1)
