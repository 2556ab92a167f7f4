"""A copy of the user's optimizer for other variables, checked against the original."""

from functools import partial

import keras
import numpy as np
from keras import ops
from nengo.exceptions import SimulationError

from nengo_dl.training.keras_internals import excluded_from_decay
from nengo_dl.training.optimizers import Variables

_TRIAL_STEPS = 3


def copy_for(
    original: keras.Optimizer, theirs: Variables, ours: Variables
) -> keras.Optimizer:
    """An optimizer, not yet built, that treats ``ours`` as ``original`` ``theirs``."""
    copy = type(original).from_config(original.get_config())
    _carry_settings(copy, ours, original, theirs)
    return copy


def _carry_settings(
    copy: keras.Optimizer, ours: Variables, original: keras.Optimizer, theirs: Variables
) -> None:
    """What ``get_config`` leaves out."""
    for name, value in vars(original).items():
        if isinstance(value, keras.Optimizer):
            _carry_settings(getattr(copy, name), ours, value, theirs)
        elif np.isscalar(value) and not name.startswith("_") and name != "built":
            setattr(copy, name, value)
    spared = partial(excluded_from_decay, original)
    pairs = zip(ours, theirs, strict=True)
    copy.exclude_from_weight_decay([our for our, their in pairs if spared(their)])


def take_over(
    copy: keras.Optimizer, ours: Variables, original: keras.Optimizer, theirs: Variables
) -> None:
    """Give ``copy`` the original's state, and raise unless they take the same steps."""
    for optimizer, variables in (copy, ours), (original, theirs):
        if not optimizer.built:
            optimizer.build(variables)
    copy.set_weights([variable.numpy() for variable in original.variables])
    results = zip(theirs, _trial(copy, ours), _trial(original, theirs), strict=True)
    for variable, got, expected in results:
        if not np.allclose(got, expected, rtol=1e-5, atol=1e-7, equal_nan=True):
            raise SimulationError(
                f"A copy of {type(original).__name__} changes {variable.path} "
                "otherwise than the compiled optimizer does, so nothing was written. "
                "Make its get_config give every setting."
            )


def _trial(optimizer: keras.Optimizer, variables: Variables) -> list[np.ndarray]:
    """The variables after a few updates from seeded values, which are then undone."""
    touched = [*variables, *optimizer.variables]
    before = [np.array(variable.numpy()) for variable in touched]
    rng = np.random.RandomState(0)

    def draw() -> list[np.ndarray]:
        return [np.asarray(rng.normal(size=v.shape), v.dtype) for v in variables]

    try:
        # A weight of zero would hide its decay.
        for variable, value in zip(variables, draw(), strict=True):
            variable.assign(value)
        for _ in range(_TRIAL_STEPS * (optimizer.gradient_accumulation_steps or 1)):
            optimizer.apply(list(map(ops.convert_to_tensor, draw())), variables)
        return [np.array(variable.numpy()) for variable in variables]
    finally:
        for variable, value in zip(touched, before, strict=True):
            variable.assign(value)
