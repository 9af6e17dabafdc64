"""The sampling limits and the row sketch, against exact computations."""

import functools

import numpy as np
import pytest
from scipy import stats

from adframe._checks.row_sketch import MAX_RELATIVE_ERROR, RowSketch
from adframe._checks.sampling_limits import compute_mean_limit, compute_rate_limit


@pytest.mark.parametrize("rate", [0, 0.003, 0.2, 0.9])
@pytest.mark.parametrize("size", [100, 5000])
def test_rate_limit_reaches_likelihood_ratio(rate, size):
    (limit,) = compute_rate_limit(np.array([rate]), 2000, np.array([size]), 9.0)
    table = [[limit * size, (1 - limit) * size], [rate * 2000, (1 - rate) * 2000]]
    result = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
    assert (limit > rate, result.statistic / 2) == (True, pytest.approx(9, abs=0.02))


def test_rate_limit_unreachable_ratio_is_one():
    assert compute_rate_limit(np.array([0.9]), 2000, np.array([10]), 9.0) == 1


@pytest.mark.parametrize("size", [5, 50])
def test_mean_limit_bounds_tail_of_skewed_values(size):
    distribution = stats.beta(0.3, 3)
    moments = np.array([distribution.mean()]), np.array([distribution.var()])
    limit = compute_mean_limit(*moments, 1, 1e9, np.array([size]), np.log(100))
    means = distribution.rvs((20_000, size), random_state=0).mean(axis=1)
    assert 0 < (means > limit).mean() < 0.01


@pytest.mark.parametrize(
    ("distinct_count", "repeat_count", "tolerance"),
    [(0, 0, 0), (900, 5000, 0), (50_000, 0, 0), (50_000, 30_000, MAX_RELATIVE_ERROR)],
)
def test_row_sketch_any_chunks_counts_distinct_rows(distinct_count, repeat_count, tolerance):
    rng = np.random.default_rng(0)
    distinct = rng.integers(0, 2**64, distinct_count, np.uint64)
    hashes = rng.permutation(np.append(distinct, distinct[:1].repeat(repeat_count)))
    whole = RowSketch.from_rows(hashes, hashes[:, None])
    parts = (RowSketch.from_rows(part, part[:, None]) for part in np.split(hashes, [0, 7, 3000]))
    for actual, expected in zip(functools.reduce(RowSketch.merge, parts), whole, strict=True):
        np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(whole.examples[:, 0], np.unique(hashes)[:128])
    assert whole.count_distinct(len(hashes)) == pytest.approx(distinct_count, rel=tolerance)
