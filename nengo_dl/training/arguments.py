"""From the data arguments of ``fit``, ``evaluate`` and ``predict`` to sources."""

import inspect
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import keras
import nengo
from nengo.exceptions import SimulationError, ValidationError
from numpy.typing import ArrayLike

from nengo_dl._support.checks import known_keywords, not_negative, whole_number
from nengo_dl._support.messages import warn
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training import sources
from nengo_dl.training.examples import (
    Examples,
    read_inputs,
    with_class_weights,
    with_targets,
)

#: One array, a list by position, or a dict by object or name.
Arrays: TypeAlias = (
    ArrayLike
    | Sequence[ArrayLike]
    | Mapping[nengo.Node | nengo.Probe | str, ArrayLike]
    | None
)
#: Arrays, or something that yields minibatches of them.
Data: TypeAlias = Arrays | keras.utils.PyDataset | Iterable[object]
Callbacks: TypeAlias = (
    Sequence[keras.callbacks.Callback] | keras.callbacks.CallbackList | None
)


def check_keywords(method: str, options: Iterable[str], *own: str) -> None:
    """Refuse keywords that are neither of Keras' ``method`` nor our ``own``."""
    known = {*inspect.signature(getattr(keras.Model, method)).parameters, *own}
    known_keywords(options, known - {"self", "kwargs"}, f"Simulator.{method}")


def drop_unused(options: dict[str, object], minibatch_size: int) -> None:
    """Remove the arguments that set another minibatch size, or that Keras 3 dropped."""
    for name in ("workers", "use_multiprocessing", "max_queue_size"):
        if options.pop(name, None) is not None:
            warn(f"{name} is ignored: give it to keras.utils.PyDataset.__init__.")
    for name in ("batch_size", "validation_batch_size"):
        if options.pop(name, None) is not None:
            warn(
                f"{name} is ignored: the simulator has "
                f"minibatch_size={minibatch_size}, which is set when it is made."
            )


def read(
    simulation: Simulation,
    method: str,
    x: Data,
    y: Arrays = None,
    sample_weight: Arrays = None,
    n_steps: int | None = None,
) -> Examples | sources.Source:
    """Arrays, checked now, or a stream, whose items are checked as they come."""
    if inspect.isgeneratorfunction(x):
        raise ValidationError(
            f"expected data, got a generator function. Call it: {x.__name__}().",
            attr=f"{method}.x",
        )
    if not sources.is_stream(x):
        examples = read_inputs(simulation, x, n_steps, method)
        return with_targets(simulation, examples, y, sample_weight, method)
    if n_steps is not None:
        raise SimulationError(
            "n_steps cannot be given with a generator or dataset. Each item's length "
            'is that of its inputs, or of its "n_steps" entry.'
        )
    if y is not None or sample_weight is not None:
        raise ValidationError(
            "a generator or dataset must yield its own targets and sample weights, as "
            "(x, y) or (x, y, sample_weight).",
            attr=f"{method}.y",
        )
    return sources.from_stream(x, lambda i: sources.read_item(simulation, i, method))


def by_class(data: sources.Source, weights: Mapping[int, float]) -> sources.Source:
    """The minibatches of ``data``, weighted by the ``class_weight`` of ``fit``."""
    argument = "Simulator.fit.class_weight"
    if not isinstance(weights, Mapping):
        raise ValidationError(
            f"expected a dict from class to weight, got {type(weights).__name__}.",
            attr=argument,
        )
    checked = {k: not_negative(w, f"{argument}[{k!r}]") for k, w in weights.items()}
    return replace(
        data,
        start=lambda rng: (with_class_weights(e, checked) for e in data.start(rng)),
    )


def validation_frequency(given: int | Sequence[int]) -> int | list[int]:
    """The ``validation_freq`` of ``fit``: a period, or the epochs themselves."""
    argument = "Simulator.fit.validation_freq"
    if isinstance(given, Sequence):
        return [whole_number(epoch, argument, 0) for epoch in given]
    return whole_number(given, argument, 1)


def read_validation(
    simulation: Simulation, data: Data, n_steps: int | None
) -> Examples | sources.Source:
    """The ``validation_data`` of ``fit``."""
    method = "Simulator.fit.validation_data"
    if sources.is_stream(data):
        return read(simulation, method, data)
    if not (isinstance(data, tuple | list) and len(data) in (2, 3)):
        raise ValidationError(
            "expected (x, y), (x, y, sample_weight), a dataset or a generator, got "
            f"{type(data).__name__}.",
            attr=method,
        )
    x, y, weight = (*data, None)[:3]
    return read(simulation, method, x, y, weight, None if _has_inputs(x) else n_steps)


def _has_inputs(x: object) -> bool:
    return x is not None and not (isinstance(x, dict | list | tuple) and len(x) == 0)


def split(
    data: Examples | sources.Source, fraction: float
) -> tuple[Examples, Examples]:
    """The examples to train on, and the last ``fraction``."""
    argument = "Simulator.fit.validation_split"
    if not isinstance(data, Examples):
        raise ValidationError(
            "only arrays can be split. With a generator or dataset, give "
            "validation_data.",
            attr=argument,
        )
    valid = isinstance(fraction, numbers.Real) and 0 < float(fraction) < 1
    cut = int(data.count * (1 - fraction)) if valid else 0
    if not 0 < cut < data.count:
        raise ValidationError(
            f"expected a fraction that leaves some of the {data.count} examples on "
            f"each side, got {fraction!r}.",
            attr=argument,
        )
    return data.take(slice(cut)), data.take(slice(cut, None))
