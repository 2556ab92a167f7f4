"""Calling code that assigns Keras variables as a pure function."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import keras

from nengo_dl.engines.graph.backends import Tensor

Result = TypeVar("Result")


def detached(
    function: Callable[[], Result],
    variables: Sequence[keras.Variable],
    values: Sequence[Tensor],
) -> tuple[Result, list[Tensor]]:
    """Call ``function`` as if ``variables`` had ``values``. Gives new values too."""
    mapping = list(zip(variables, values, strict=True))
    with keras.StatelessScope(mapping, collect_losses=True) as scope:
        result = function()
    return result, [scope.get_current_value(variable) for variable in variables]
