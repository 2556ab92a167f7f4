"""Which synapses a projection has: given, or drawn with no dense matrix."""

from typing import TypeAlias

import numpy as np
from nengo.dists import DistOrArrayParam, Distribution
from nengo.exceptions import ValidationError
from nengo.params import IntParam, NdarrayParam, NumberParam, ShapeParam
from nengo.transforms import Transform
from numpy.typing import ArrayLike

from nengo_dl._support import entries
from nengo_dl._support.checks import not_negative, real_array, whole_number

PerSynapse: TypeAlias = ArrayLike | Distribution

MOST_SYNAPSES = 2**30


class Connectivity(Transform):
    """The transform of a `Projection`, which describes its arguments."""

    shape = ShapeParam("shape", length=2, low=1)
    indices = NdarrayParam("indices", shape=("*", 2), optional=True)
    probability = NumberParam("probability", low=0, high=1, optional=True)
    fan_in = IntParam("fan_in", optional=True)
    weights = DistOrArrayParam("weights", sample_shape=("...",))
    delays = DistOrArrayParam("delays", sample_shape=("...",))
    max_delay = NumberParam("max_delay", optional=True)

    def __init__(
        self,
        shape: tuple[int, int],
        weights: PerSynapse,
        delays: PerSynapse = 0,
        indices: ArrayLike | None = None,
        probability: float | None = None,
        fan_in: int | None = None,
        max_delay: float | None = None,
    ) -> None:
        super().__init__()
        ways = {"indices": indices, "probability": probability, "fan_in": fan_in}
        if len(given := [name for name, way in ways.items() if way is not None]) != 1:
            raise ValidationError(
                "expected exactly one of indices, probability and fan_in, got "
                f"{' and '.join(given) or 'none'}.",
                attr="Projection.indices",
            )
        self.shape = shape
        self.indices = None if indices is None else _pairs(indices, shape)
        if probability is not None:
            probability = not_negative(probability, "Projection.probability")
        if fan_in is not None:
            fan_in = whole_number(fan_in, "Projection.fan_in", 0)
        if max_delay is not None:
            max_delay = not_negative(max_delay, "Projection.max_delay")
        self.probability, self.fan_in, self.max_delay = probability, fan_in, max_delay
        count = self._count()
        self.weights = _per_synapse(weights, count, "weights")
        self.delays = _per_synapse(delays, count, "delays")

    def __repr__(self) -> str:
        return f"Connectivity(shape={self.shape})"

    @property
    def size_in(self) -> int:
        """How many sources there are."""
        return self.shape[1]

    @property
    def size_out(self) -> int:
        """How many targets there are."""
        return self.shape[0]

    def _count(self) -> int | None:
        """The number of synapses, unless it is random."""
        if self.indices is not None:
            return len(self.indices)
        name = "probability" if self.fan_in is None else "fan_in"
        each = self.probability * self.size_in if self.fan_in is None else self.fan_in
        if each > self.size_in:
            raise ValidationError(
                f"expected at most the {self.size_in} sources that there are, got "
                f"{each}. For several synapses from one source, give indices.",
                attr="Projection.fan_in",
            )
        if each * self.size_out > MOST_SYNAPSES:
            raise ValidationError(
                f"expected at most {MOST_SYNAPSES} synapses, which is the limit, got "
                f"{each * self.size_out:.3g}. Lower it.",
                attr=f"Projection.{name}",
            )
        return None if self.fan_in is None else each * self.size_out

    def sample(
        self, rng: np.random.RandomState | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (post, pre) pairs, a weight for each, and one delay or one for each."""
        # With a generator each, other weights leave the pairs and delays as they were.
        seeds = (rng or np.random).randint(2**31, size=3)
        for_pairs, *others = map(np.random.RandomState, seeds)
        pairs = self.indices
        if self.probability is not None:
            pairs = _by_chance(self.shape, self.probability, for_pairs)
        elif self.fan_in is not None:
            pairs = _by_count(self.shape, self.fan_in, for_pairs)
        weights, delays = (
            _checked(value.sample(len(pairs), rng=own), name)
            if isinstance(value := getattr(self, name), Distribution)
            else value
            for name, own in zip(("weights", "delays"), others, strict=True)
        )
        return pairs, weights if weights.ndim else np.full(len(pairs), weights), delays


def _pairs(indices: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    argument = "Projection.indices"
    pairs = real_array(indices, argument, argument)
    pairs = pairs if pairs.size else np.zeros((0, 2), int)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype == bool:
        raise ValidationError(
            "expected (post, pre) pairs of whole numbers, of shape (synapses, 2), got "
            f"{pairs.dtype} of shape {pairs.shape}. Use np.column_stack([post, pre]), "
            "or for a mask, np.argwhere(mask).",
            attr=argument,
        )
    good = (pairs >= 0) & (pairs < shape)
    if pairs.dtype.kind == "f":
        good &= pairs == np.floor(pairs)
    expected = (
        f"whole numbers (post, pre), with post from 0 to {shape[0] - 1} and pre from 0 "
        f"to {shape[1] - 1}, counted within any slice"
    )
    entries.require(good[:, 0] & good[:, 1], pairs, expected, argument)
    return pairs.astype(np.int32)


def _checked(value: object, name: str) -> np.ndarray:
    unit = "seconds" if name == "delays" else None
    return entries.vector(value, f"Projection.{name}", unit)


def _per_synapse(
    value: PerSynapse, count: int | None, name: str
) -> np.ndarray | Distribution:
    if isinstance(value, Distribution):
        return value
    array = _checked(value, name)
    if array.ndim and array.size != count:
        how_many = f"one value for each of the {count} synapses"
        if count is None:
            how_many = "indices, for a value per synapse"
        raise ValidationError(
            f"expected a number, a distribution, or {how_many}, got {array.size} "
            "values.",
            attr=f"Projection.{name}",
        )
    return array


def _by_chance(
    shape: tuple[int, int], probability: float, rng: np.random.RandomState
) -> np.ndarray:
    """Each pair by itself: the gaps between the chosen ones are geometric."""
    total, last, parts = shape[0] * shape[1], -1, [np.zeros((0, 2), np.int32)]
    count = min(int(total * probability) + 100, 2**20)
    while probability and last < total:
        gaps = np.clip(rng.geometric(probability, count), 1, total + 1)
        places = last + np.cumsum(gaps)
        last = places[-1]
        pairs = np.divmod(places[places < total], shape[1])
        parts.append(np.column_stack(pairs).astype(np.int32))
    return np.concatenate(parts)


def _by_count(
    shape: tuple[int, int], count: int, rng: np.random.RandomState
) -> np.ndarray:
    """``count`` different sources for each target."""
    height, width = shape
    fewer = min(count, width - count)
    chosen = rng.randint(width, size=(height, fewer), dtype=np.int32)
    rows = np.arange(height)
    while len(rows):  # At least half of the sources are free, so repeats soon run out.
        block = np.sort(chosen[rows], axis=1)
        repeats = block[:, 1:] == block[:, :-1]
        block[:, 1:][repeats] = rng.randint(width, size=repeats.sum())
        chosen[rows], rows = block, rows[repeats.any(axis=1)]
    if fewer < count:  # It was quicker to draw the sources that are left out.
        kept = np.ones(shape, bool)
        np.put_along_axis(kept, chosen, False, axis=1)
        return np.argwhere(kept).astype(np.int32)
    targets = np.repeat(np.arange(height, dtype=np.int32), count)
    return np.column_stack([targets, chosen.ravel()])
