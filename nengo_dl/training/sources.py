"""Where minibatches come from: arrays, ``PyDataset``, ``tf.data`` and generators."""

import collections
import inspect
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import scipy.sparse
from nengo.exceptions import ValidationError

from nengo_dl.plan.circuit import Input
from nengo_dl.runtime.ports import count_expected
from nengo_dl.runtime.simulation import Simulation
from nengo_dl.training.examples import Examples, read_inputs, with_targets

Shuffle = np.random.Generator | None


@dataclass(frozen=True)
class Source:
    """
    ``start`` begins a pass over the data, of ``length`` minibatches if known.

    A generator that was ``under_way`` when it came has left its beginning behind.
    """

    start: Callable[[Shuffle], Iterable[Examples]]
    length: int | None
    restarts: bool = True
    under_way: bool = False


def is_stream(x: object) -> bool:
    """Whether ``x`` yields minibatches, rather than holding arrays."""
    if isinstance(x, Iterator | keras.utils.PyDataset) or hasattr(x, "element_spec"):
        return True
    arrays = isinstance(x, Mapping | list | tuple | str | bytes) or hasattr(x, "shape")
    return isinstance(x, Iterable) and not arrays


def from_arrays(examples: Examples, size: int, by_batch: bool = False) -> Source:
    """Minibatches of ``size``, then the rest. ``by_batch`` keeps each together."""
    starts = range(0, examples.count, size)

    def start(rng: Shuffle) -> Iterator[Examples]:
        if rng is None or by_batch:
            order = starts if rng is None else rng.permutation(starts)
            return (examples.take(slice(i, i + size)).loaded() for i in order)
        shuffled = rng.permutation(examples.count)
        return (examples.take(shuffled[i : i + size]).loaded() for i in starts)

    return Source(start, len(starts))


def from_stream(stream: Any, read: Callable[[Any], Examples]) -> Source:
    """The items of ``stream``, each checked by ``read`` when its turn comes."""
    if isinstance(stream, keras.utils.PyDataset):
        return Source(
            lambda rng: (read(i) for i in _items(stream, rng)), stream.num_batches
        )
    if isinstance(stream, Iterator):
        # A generator may fill one buffer again, while we still hold what it gave.
        return Source(
            lambda _: (read(item).each(np.array) for item in stream),
            None,
            restarts=False,
            under_way=inspect.isgenerator(stream) and stream.gi_suspended,
        )
    if hasattr(stream, "element_spec") and not hasattr(stream, "as_numpy_iterator"):
        raise ValidationError(
            "got a dataset that is already distributed. Pass the tf.data.Dataset of "
            "whole minibatches: the simulator shares out each one.",
            attr="x",
        )
    try:
        length = len(stream)
    except TypeError:  # unknown or endless
        length = None
    return Source(lambda _: map(read, stream), length)


def read_item(simulation: Simulation, item: object, method: str) -> Examples:
    """A stream's item: ``x``, ``(x,)``, ``(x, y)`` or ``(x, y, sample_weight)``."""
    parts = item if isinstance(item, tuple | list) else (item,)
    if not 1 <= len(parts) <= 3:
        raise ValidationError(
            "each item must be (x,), (x, y) or (x, y, sample_weight), got "
            f"{len(parts)} parts. Put several inputs in a dict or tuple of their own.",
            attr=f"{method}.x",
        )
    x, y, weight = (*parts, None, None)[:3]
    steps: Any = None
    if isinstance(x, Mapping) and "n_steps" in x:
        steps, x = x["n_steps"], {k: v for k, v in x.items() if k != "n_steps"}
    elif isinstance(x, tuple | list) and _ends_in_steps(x, simulation.circuit.inputs):
        steps, x = x[-1], tuple(x[:-1])
    dense = (a for a in keras.tree.flatten(x) if not scipy.sparse.issparse(a))
    if any(len(getattr(a, "shape", ())) in (1, 2) for a in dense):
        raise ValidationError(
            "each item must be a whole minibatch, with inputs of shape (batch, steps, "
            f"size), got {keras.tree.map_structure(np.shape, x)}. Add the axis that is "
            "missing: for a tf.data.Dataset of examples, call .batch(minibatch_size).",
            attr=f"{method}.x",
        )
    examples = read_inputs(simulation, x, _length(steps, method), method)
    if not examples.inputs and np.ndim(steps) == 2:
        examples = Examples(len(np.asarray(steps)), examples.n_steps, {})
    if method.endswith("predict"):
        return examples.loaded()
    return with_targets(simulation, examples, y, weight, method).loaded()


def _ends_in_steps(x: Sequence[Any], nodes: Sequence[Input]) -> bool:
    """Whether inputs by position are followed by ``n_steps``."""
    without_biases = len(x) == count_expected(nodes) + 1 and np.ndim(x[-1]) == 2
    return without_biases or len(x) == len(nodes) + 1


def _length(steps: Any, method: str) -> int | None:
    if steps is None:
        return None
    values = np.unique(np.asarray(steps))
    if len(values) != 1 or values[0] != int(values[0]):
        raise ValidationError(
            f'"n_steps" must be one whole number for the minibatch, got {values}.',
            attr=f"{method}.x",
        )
    return int(values[0])


def _items(dataset: keras.utils.PyDataset, rng: Shuffle) -> Iterator[object]:
    """One pass over a ``PyDataset``, with its hooks and its workers."""
    dataset.on_epoch_begin()
    count = dataset.num_batches
    order: Iterable[int] = itertools.count() if count is None else range(count)
    if rng is not None and count is not None:
        order = rng.permutation(count).tolist()
    try:
        if dataset.workers > 0 and dataset.use_multiprocessing:
            pool = ProcessPoolExecutor(dataset.workers, None, _adopt, (dataset,))
            yield from _prefetched(pool, _fetch, order, dataset.max_queue_size)
        elif dataset.workers > 1:
            threads = ThreadPoolExecutor(dataset.workers)
            yield from _prefetched(
                threads, dataset.__getitem__, order, dataset.max_queue_size
            )
        else:
            yield from (dataset[index] for index in order)
    finally:
        dataset.on_epoch_end()


# In a worker process, the dataset that it serves: it is sent once, not with each index.
_ADOPTED: list[keras.utils.PyDataset] = []


def _adopt(dataset: keras.utils.PyDataset) -> None:
    _ADOPTED[:] = [dataset]


def _fetch(index: int) -> object:
    return _ADOPTED[0][index]


def _prefetched(
    pool: Executor, fetch: Callable[[int], object], order: Iterable[int], ahead: int
) -> Iterator[object]:
    pending: collections.deque[Future[object]] = collections.deque()
    try:
        for index in order:
            pending.append(pool.submit(fetch, index))
            if len(pending) > ahead:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
    finally:
        pool.shutdown(cancel_futures=True)


class Feed:
    """
    The minibatches of each epoch, handed out one at a time.

    With ``steps``, an epoch has that many. If ``cycle``, it then goes on where the last
    one ended, and the data starts over when it runs out. ``clock`` counts minibatches,
    and stood at ``began`` when the present pass did. With a ``seed``, that shuffles it.
    """

    def __init__(
        self, source: Source, steps: int | None, cycle: bool, seed: int | None
    ) -> None:
        self.source, self.seed = source, seed
        self.cycle = cycle and steps is not None
        limits = [steps, keras.config.max_steps_per_epoch()]
        limits += [] if self.cycle else [source.length]
        self.length = min((n for n in limits if n is not None), default=None)
        self.clock = self.began = 0
        self._pass: Iterator[Examples] | None = None
        self._peeked: Examples | None = None

    def begin(self) -> None:
        """Start an epoch."""
        if self.source.restarts and not self.cycle and self.clock != self.began:
            self.close()

    def seek(self, began: int, clock: int) -> None:
        """Go to where a feed of the same data stood."""
        self.clock = began
        while self.clock < clock and not self.source.under_way and self.peek():
            next(self)

    def peek(self) -> Examples | None:
        """The next minibatch, without using it up, or None at the end."""
        if self._peeked is None and self._pass is not None:
            self._peeked = next(self._pass, None)
            if self._peeked is None and self.cycle and self.source.restarts:
                self.close()
        if self._pass is None:
            self.began, rng = self.clock, None
            if self.seed is not None:
                rng = np.random.default_rng([self.seed % 2**32, self.began])
            self._pass = iter(self.source.start(rng))
            self._peeked = next(self._pass, None)
        return self._peeked

    def __next__(self) -> Examples:
        examples, self._peeked = self.peek(), None
        if examples is None:
            raise StopIteration
        self.clock += 1
        return examples

    def close(self) -> None:
        """End the pass in progress, and any workers that it has."""
        if isinstance(self._pass, Generator):
            self._pass.close()
        self._pass = self._peeked = None
