"""
Runs the steps of ``fit``, ``evaluate`` and ``predict``, on one device or on several.

Every process is given every minibatch whole. Of R replicas, replica r owns rows
``r * M / R`` onward of each minibatch and of the state, so a short minibatch leaves the
last replicas idle and no row ever moves.
"""

import contextlib
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from nengo.exceptions import ValidationError


def active() -> bool:
    """Whether a ``tf.distribute`` strategy or a Keras distribution is in force."""
    if "keras" not in sys.modules and "tensorflow" not in sys.modules:
        return False  # the user cannot have made one
    return bool(_backend().distributed())


def current(minibatch_size: int, device: str | None) -> "Replicas":
    """The replicas of the strategy or distribution in force, or the one device."""
    replicas = _backend().make(minibatch_size)
    if replicas.count > 1 and device is not None:
        raise ValidationError(
            f"the {replicas.count} replicas have their own devices, got {device!r}. "
            "Leave it out, and name the devices in the strategy or distribution.",
            attr="Simulator.device",
        )
    if minibatch_size % replicas.count:
        below = minibatch_size - minibatch_size % replicas.count
        options = [n for n in (below, below + replicas.count) if n > 0]
        raise ValidationError(
            f"{replicas.count} replicas cannot share {minibatch_size} examples "
            "equally. It is the size of the whole minibatch: use a multiple of "
            f"{replicas.count}, such as {' or '.join(map(str, options))}.",
            attr="Simulator.minibatch_size",
        )
    return replicas


def _backend() -> Any:
    import keras

    return importlib.import_module(
        f"nengo_dl.training.replicas.{keras.config.backend()}"
    )


def detached(
    function: Callable[[], Any], variables: Sequence[Any], values: Sequence[Any]
) -> tuple[Any, list[Any]]:
    """Call ``function`` as if ``variables`` had ``values``. Gives new values too."""
    import keras

    mapping = list(zip(variables, values, strict=True))
    with keras.StatelessScope(mapping, collect_losses=True) as scope:
        result = function()
    return result, [scope.get_current_value(variable) for variable in variables]


class Program:
    """A compiled ``training.steps.Step``."""

    def __call__(self, batch: Any) -> Any:
        """Run it, update the model's variables, and return the step's report."""
        raise NotImplementedError

    def trace(self, batch: Any) -> Any:
        """Raise whatever minibatches of this shape would, and change nothing."""
        raise NotImplementedError

    def for_keras(
        self, drive: Callable[[Callable[[Any], Any]], Any]
    ) -> Callable[..., Any]:
        """
        A ``train_function`` or ``test_function`` for Keras' loop.

        ``drive(run)`` calls ``run`` on the next minibatch, and returns the logs.
        """
        raise NotImplementedError


class Replicas:
    """The devices that share each minibatch. By default there is one."""

    count = 1

    #: Whether this process writes files.
    chief = True

    #: Whether variables have a copy on each device, and must be made inside `scope`.
    mirrored = False

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which to make variables and run programs."""
        return contextlib.nullcontext()

    def check(self, model: Any) -> None:
        """Refuse a model that these replicas cannot run."""

    def agree(self, facts: Callable[[], dict[str, int]]) -> None:
        """Refuse to go on unless every process has the same ``facts``."""

    def sync(self, model: Any) -> None:
        """Bring the model's variables up to date while Keras' loop is running."""

    def placeholder(self) -> Any:
        """Endless data for Keras' loop to count, while programs get the real data."""
        raise NotImplementedError

    def program(self, step: Any) -> Program:
        """Compile ``step``, as its model's ``jit_compile`` and ``run_eagerly`` say."""
        raise NotImplementedError

    def pullback(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile ``(x, w) -> (y, d (w . y) / dx)`` for ``y = function(x)``."""
        raise NotImplementedError
