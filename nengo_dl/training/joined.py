"""
Updating many small variables as one.

Tracing and compiling an optimizer's rule takes about 0.1 s for each variable, and
ensembles of different sizes have three each. Moving values costs a tenth of that.
"""

import inspect
import itertools
import math
from collections.abc import Sequence

import keras
from keras import ops

from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.training.keras_internals import built_on, excluded_from_decay
from nengo_dl.training.optimizers import ELEMENTWISE, Variables

#: With more variables than this, compiling takes longer than it is likely to save.
FEW_VARIABLES = 32
# The twin holds a second copy of the weights and of the optimizer's state.
_MOST_VALUES = 2**24


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """All the values, as one vector."""
    return ops.concatenate([_shaped(x, (-1,)) for x in tensors])


def parts_of(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """The inverse of `joined`."""
    cuts = list(itertools.accumulate(math.prod(x.shape) for x in like))[:-1]
    parts = zip(ops.split(vector, cuts), like, strict=True)
    return [_shaped(part, tuple(x.shape)) for part, x in parts]


def _shaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Each operation takes a millisecond to trace, so one that does nothing is none."""
    return x if len(x.shape) == len(shape) else ops.reshape(x, shape)


def assign(variables: Sequence[Tensor], vector: Tensor) -> None:
    """Give each variable its part of ``vector``."""
    for variable, value in zip(variables, parts_of(vector, variables), strict=True):
        variable.assign(value)


class JoinedUpdate:
    """
    Does ``optimizer.apply`` by way of a twin that is built on one vector.

    The optimizer keeps its own state, so files and callbacks see no difference.
    """

    @staticmethod
    def suits(optimizer: keras.Optimizer, variables: Variables) -> bool:
        """Whether there are many variables, all of whose values are treated alike."""
        return (
            len(variables) > FEW_VARIABLES
            and type(optimizer) in ELEMENTWISE
            and type(optimizer) is not keras.optimizers.ScheduleFreeAdamW  # has modes
            and not optimizer.clipnorm
            and list(map(id, built_on(optimizer))) == list(map(id, variables))
            and sum(math.prod(v.shape) for v in variables) <= _MOST_VALUES
            and len({v.dtype for v in variables}) == 1
            and not any(
                v.constraint
                or v.overwrite_with_gradient
                or excluded_from_decay(optimizer, v)
                for v in variables
            )
        )

    def __init__(self, optimizer: keras.Optimizer, variables: Variables) -> None:
        size = sum(math.prod(v.shape) for v in variables)
        vector = keras.Variable("zeros", (size,), variables[0].dtype)
        # A user's schedule need not have a config, so the twin is told each rate.
        names = inspect.signature(type(optimizer)).parameters.keys() & vars(optimizer)
        settings = {name: getattr(optimizer, name) for name in names}
        self._optimizer, self._twin = optimizer, type(optimizer)(0.0, **settings)
        twin = self._twin
        twin.build([vector])
        #: The weights, and then each kind of the optimizer's state for them.
        self.groups = [list(variables)]
        self._vectors, self._scalars = [vector], []
        state = {id(variable) for variable in twin.variables}
        for name, ours in vars(twin).items():
            if id(ours) in state and ours is not twin.learning_rate:
                self._scalars.append((ours, getattr(optimizer, name)))
            elif isinstance(ours, list) and len(ours) == 1 and id(ours[0]) in state:
                self._vectors.append(ours[0])
                self.groups.append(getattr(optimizer, name))

    def update(self, gradient: Tensor, vectors: Sequence[Tensor]) -> list[Tensor]:
        """The next values of the ``groups``, from these. All are `joined`."""
        for ours, theirs in self._scalars:
            ours.assign(theirs.value)
        self._twin.learning_rate.assign(self._optimizer.learning_rate)
        for variable, vector in zip(self._vectors, vectors, strict=True):
            variable.assign(vector)
        self._twin.apply([gradient], self._vectors[:1])
        for ours, theirs in self._scalars:
            theirs.assign(ours.value)
        return [ops.convert_to_tensor(variable.value) for variable in self._vectors]

    def apply(self, gradients: Sequence[Tensor]) -> None:
        """Update the variables and the optimizer."""
        old = [joined([variable.value for variable in group]) for group in self.groups]
        new = self.update(joined(gradients), old)
        for group, vector in zip(self.groups, new, strict=True):
            assign(group, vector)
