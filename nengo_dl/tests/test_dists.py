import pickle

import numpy as np
import pytest
import scipy.stats
from nengo.exceptions import ValidationError
from numpy.testing import assert_allclose, assert_array_equal

from nengo_dl.dists import Glorot, He, TruncatedNormal, VarianceScaling


def test_truncated_normal_has_the_truncated_distribution(rng):
    samples = TruncatedNormal(mean=1, stddev=2, limit=1.5).sample(100, 50, rng=rng)
    expected = scipy.stats.truncnorm(-0.75, 0.75, loc=1, scale=2)
    assert samples.shape == (100, 50)
    assert np.abs(samples - 1).max() <= 1.5
    assert scipy.stats.kstest(samples.ravel(), expected.cdf).pvalue > 0.01


def test_truncated_normal_redraws_only_what_is_out_of_range():
    first = np.random.RandomState(1).normal(size=200)
    samples = TruncatedNormal().sample(200, rng=np.random.RandomState(1))
    assert_array_equal(samples == first, np.abs(first) <= 2)


@pytest.mark.parametrize(
    "dist, variance",
    [
        (VarianceScaling(3, "fan_in"), 3 / 100),
        (VarianceScaling(3, "fan_out"), 3 / 400),
        (Glorot(2), 2 / 250),
        (He(2, "uniform"), 4 / 100),
        (He(2), 4 / 100 * scipy.stats.truncnorm(-2, 2).var()),
    ],
)
def test_variance_follows_the_fan(dist, variance, rng):
    assert_allclose(dist.sample(400, 100, rng=rng).var(), variance, rtol=0.03)
    assert dist.sample(7).shape == (7,)
    assert pickle.loads(pickle.dumps(dist)) == eval(repr(dist)) == dist


@pytest.mark.parametrize(
    "make",
    [
        lambda: TruncatedNormal(stddev=-1),
        lambda: TruncatedNormal(limit=0),
        lambda: TruncatedNormal(mean=np.nan),
        lambda: VarianceScaling(mode="fan"),
        lambda: Glorot(distribution="cauchy"),
        lambda: He("2"),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(ValidationError):
        make()
