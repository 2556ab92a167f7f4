"""What each backend and kind of distribution provides."""

import abc
import contextlib
from collections.abc import Callable, Hashable
from typing import TypeVar

from nengo_dl.engines.graph.backends import Tensor
from nengo_dl.training.batches import Batch
from nengo_dl.training.model import SimulatorModel
from nengo_dl.training.steps import Findings, MinibatchStep

Tensors = list[Tensor]
#: ``(x, w) -> (y, d (w . y) / dx)``. With no ``w``, there are no gradients.
Pullback = Callable[[Tensors, Tensors | None], tuple[Tensors, Tensors]]
Trace = TypeVar("Trace")

_MOST_TRACES = 32


def remembered(traces: dict[Hashable, Trace], key: Hashable, trace: Trace) -> Trace:
    """
    Keep ``trace``. When there are too many, it replaces the newest.

    Dropping the oldest would miss every time, in data that comes round again.
    """
    if len(traces) >= _MOST_TRACES:
        traces.popitem()
    traces[key] = trace
    return trace


class CompiledStep(abc.ABC):
    """A `MinibatchStep` in two parts, so that a bad gradient can be kept back."""

    @abc.abstractmethod
    def measure(self, batch: Batch) -> Findings:
        """Run it. This changes the state and the running results, but no weight."""

    @abc.abstractmethod
    def apply(self, gradients: Tensors) -> None:
        """Hand the gradients that `measure` found to the optimizer."""

    @abc.abstractmethod
    def trace(self, batch: Batch) -> object:
        """Raise whatever minibatches of this shape would, and change nothing."""


class Replicas(abc.ABC):
    """The devices that share each minibatch. By default there is one."""

    count = 1

    #: Whether this process writes files.
    chief = True

    #: Whether variables have a copy on each device, and must be made inside `scope`.
    mirrored = False

    def scope(self) -> contextlib.AbstractContextManager[object]:
        """The context in which to make variables and run steps."""
        return contextlib.nullcontext()

    def check(self, model: SimulatorModel) -> None:  # noqa: B027
        """Refuse a model that these replicas cannot run."""

    def agree(self, facts: Callable[[], dict[str, int]]) -> None:  # noqa: B027
        """Refuse to go on unless every process has the same ``facts``."""

    @abc.abstractmethod
    def compile(self, step: MinibatchStep) -> CompiledStep:
        """Compile ``step``, as its model's ``jit_compile`` and ``run_eagerly`` say."""

    @abc.abstractmethod
    def pullback(self, function: Callable[[Tensors], Tensors]) -> Pullback:
        """Compile ``y = function(x)`` with its gradient."""
