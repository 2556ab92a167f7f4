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
    return ops.concatenate([ops.reshape(x, (-1,)) for x in tensors])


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
        self._sizes = [math.prod(v.shape) for v in variables]
        vector = keras.Variable("zeros", (sum(self._sizes),), variables[0].dtype)
        # A user's schedule need not have a config, so the twin is told each rate.
        names = inspect.signature(type(optimizer)).parameters.keys() & vars(optimizer)
        settings = {name: getattr(optimizer, name) for name in names}
        self._optimizer, self._twin = optimizer, type(optimizer)(0.0, **settings)
        twin = self._twin
        twin.build([vector])
        self._vectors, self._scalars = [(vector, list(variables))], []
        state = {id(variable) for variable in twin.variables}
        for name, ours in vars(twin).items():
            if id(ours) in state and ours is not twin.learning_rate:
                self._scalars.append((ours, getattr(optimizer, name)))
            elif isinstance(ours, list) and len(ours) == 1 and id(ours[0]) in state:
                self._vectors.append((ours[0], getattr(optimizer, name)))

    def apply(self, gradients: Sequence[Tensor]) -> None:
        """Update the variables and the optimizer."""
        for ours, theirs in self._scalars:
            ours.assign(theirs.value)
        self._twin.learning_rate.assign(self._optimizer.learning_rate)
        for vector, parts in self._vectors:
            vector.assign(joined([part.value for part in parts]))
        self._twin.apply([joined(gradients)], [self._vectors[0][0]])
        for ours, theirs in self._scalars:
            theirs.assign(ours.value)
        cuts = list(itertools.accumulate(self._sizes))[:-1]
        for vector, parts in self._vectors:
            for part, value in zip(parts, ops.split(vector.value, cuts), strict=True):
                part.assign(ops.reshape(value, part.shape))
