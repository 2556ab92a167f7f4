"""Time as an axis of Keras tensors, and as the steps of a simulation."""

import math

import keras
import numpy as np

from nengo_dl.converter.graph import Call, Shape


def step_shape(shape: Shape, timed: bool) -> Shape:
    """The shape of one example for one step. A time axis stays, with length 1."""
    return (1, *shape[2:]) if timed else tuple(shape[1:])


def step_size(shape: Shape, timed: bool) -> int:
    """The number of values in one example for one step."""
    return math.prod(step_shape(shape, timed))


def check_stepwise(call: Call) -> None:
    """Refuse a layer of a temporal model whose result at a step needs other steps."""
    if call.timed and not _is_stepwise(call):
        raise TypeError(
            f"Layer {call.layer.name!r} works across axis 1, which temporal_model=True "
            "makes time: a simulation sees one step at a time. Wrap the layer in "
            "keras.layers.TimeDistributed, or leave out temporal_model."
        )


def _is_stepwise(call: Call) -> bool:
    """Try it: giving step 0 the input of step 1 must do the same to the output."""
    shapes = call.shapes_in + call.shapes_out
    if any(len(shape) < 2 or None in shape[2:] for shape in shapes):
        return False
    if len({shape[1] for shape in shapes} - {None}) > 1:
        return False
    steps = call.shapes_in[0][1] or 16
    if steps == 1:
        return True
    rng = np.random.RandomState(0)
    data = [rng.uniform(0, 2, (2, steps, *shape[2:])) for shape in call.shapes_in]
    order = [1, *range(1, steps)]
    plain, changed = _run(call, data), _run(call, [x[:, order] for x in data])
    return all(
        y.shape[1] == steps and np.allclose(y[:, order], z, 1e-3, 1e-5, equal_nan=True)
        for y, z in zip(plain, changed, strict=True)
    )


def _run(call: Call, data: list[np.ndarray]) -> list[np.ndarray]:
    tensors = [
        keras.ops.cast(x, v.dtype) for x, v in zip(data, call.inputs, strict=True)
    ]
    return [keras.ops.convert_to_numpy(y) for y in call.infer(tensors)]
