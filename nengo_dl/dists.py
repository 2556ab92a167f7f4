"""Distributions for initial weights, as deep learning uses them."""

import math

import numpy as np
from nengo.dists import Distribution
from nengo.exceptions import ValidationError
from nengo.params import EnumParam, NumberParam

__all__ = ["Glorot", "He", "TruncatedNormal", "VarianceScaling"]

# Redrawing needs about 1 / share rounds, where share is the mass within the limit.
_SMALLEST_SHARE = 1e-3


def _finite(distribution: Distribution, *names: str) -> None:
    for name in names:
        if not math.isfinite(value := getattr(distribution, name)):
            raise ValidationError(f"must be finite, got {value}.", name, distribution)


class TruncatedNormal(Distribution):
    """
    A normal distribution whose samples are redrawn until they lie near the mean.

    Parameters
    ----------
    mean, stddev
        Those of the normal distribution, before truncation.
    limit
        The greatest distance from the mean. The default is ``2 * stddev``.
    """

    mean = NumberParam("mean")
    stddev = NumberParam("stddev", low=0)
    limit = NumberParam("limit", low=0)

    def __init__(
        self, mean: float = 0, stddev: float = 1, limit: float | None = None
    ) -> None:
        super().__init__()
        self.mean, self.stddev = mean, stddev
        _finite(self, "mean", "stddev")
        self.limit = 2 * stddev if limit is None else limit
        if not self.limit >= _SMALLEST_SHARE * stddev:
            raise ValidationError(
                f"must be at least {_SMALLEST_SHARE} of stddev ({stddev}), got "
                f"{limit}. So narrow a range is nengo.dists.Uniform.",
                attr="limit",
                obj=self,
            )

    def sample(
        self, n: int, d: int | None = None, rng: np.random.RandomState | None = None
    ) -> np.ndarray:
        """Samples of shape ``(n,)`` or ``(n, d)``."""
        normal = (np.random if rng is None else rng).normal
        samples = normal(self.mean, self.stddev, (n,) if d is None else (n, d))
        while (outside := np.abs(samples - self.mean) > self.limit).any():
            samples[outside] = normal(self.mean, self.stddev, int(outside.sum()))
        return samples


class VarianceScaling(Distribution):
    """
    Weights with a variance of ``scale / fan``, for a matrix of shape ``(n, d)``.

    Parameters
    ----------
    scale
        The variance for a fan of 1.
    mode
        The fan: ``"fan_in"`` is ``d``, ``"fan_out"`` is ``n``, and ``"fan_avg"`` is
        their mean.
    distribution
        ``"uniform"``, or ``"normal"`` for a `TruncatedNormal`, whose variance is not
        corrected for the lost tails.
    """

    scale = NumberParam("scale", low=0)
    mode = EnumParam("mode", values=("fan_in", "fan_out", "fan_avg"))
    distribution = EnumParam("distribution", values=("uniform", "normal"))

    def __init__(
        self, scale: float = 1, mode: str = "fan_avg", distribution: str = "uniform"
    ) -> None:
        super().__init__()
        self.scale, self.mode, self.distribution = scale, mode, distribution
        _finite(self, "scale")

    def sample(
        self, n: int, d: int | None = None, rng: np.random.RandomState | None = None
    ) -> np.ndarray:
        """Samples of shape ``(n,)`` or ``(n, d)``."""
        fan_in = 1 if d is None else d
        fans = {"fan_in": fan_in, "fan_out": n, "fan_avg": (fan_in + n) / 2}
        variance = self.scale / (fans[self.mode] or 1)
        if self.distribution == "normal":
            return TruncatedNormal(stddev=math.sqrt(variance)).sample(n, d, rng)
        limit = math.sqrt(3 * variance)
        uniform = (np.random if rng is None else rng).uniform
        return uniform(-limit, limit, (n,) if d is None else (n, d))


class Glorot(VarianceScaling):
    """Variance ``scale / fan_avg`` (Glorot and Bengio, 2010)."""

    def __init__(self, scale: float = 1, distribution: str = "uniform") -> None:
        super().__init__(scale, "fan_avg", distribution)


class He(VarianceScaling):
    """Variance ``scale ** 2 / fan_in`` (He and others, 2015)."""

    def __init__(self, scale: float = 1, distribution: str = "normal") -> None:
        super().__init__(
            NumberParam("scale").coerce(self, scale) ** 2, "fan_in", distribution
        )

    def __repr__(self) -> str:
        shown = f"scale={math.sqrt(self.scale):g}, distribution={self.distribution!r}"
        return f"{type(self).__name__}({shown})"
