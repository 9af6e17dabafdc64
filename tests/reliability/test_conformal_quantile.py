import math

import numpy as np
import pytest

from adframe._criteria.statistics.conformal_rank import compute_min_score_count, parse_decimal
from adframe._reliability.uncertainty.conformal import (
    compute_conformal_quantile,
)


@pytest.mark.parametrize(
    ("score_count", "alpha", "rank"),
    [(19, 0.1, 18), (9, 0.7, 3), (6, 0.05, math.inf), (9, 0.1, 9), (0, 0.5, math.inf)],
)
def test_conformal_quantile_ungrouped_scores_has_exact_rank(score_count, alpha, rank):
    scores = np.random.default_rng(0).permutation(score_count) + 1.0
    assert compute_conformal_quantile(scores, np.arange(score_count), alpha) == rank


@pytest.mark.parametrize("alpha", [0.5, 0.3, 0.1, 0.05, 0.01])
def test_conformal_quantile_min_score_count_is_first_finite(alpha):
    score_count = compute_min_score_count(1 - parse_decimal(alpha))
    assert compute_conformal_quantile(np.ones(score_count), np.arange(score_count), alpha) == 1
    assert (
        compute_conformal_quantile(np.ones(score_count - 1), np.arange(score_count - 1), alpha)
        == math.inf
    )


def test_conformal_quantile_duplicates_within_group_is_unchanged():
    copies = np.random.default_rng(0).integers(1, 50, size=19)
    groups = np.repeat(np.arange(19), copies)
    assert compute_conformal_quantile(groups + 1.0, groups, 0.1) == 18
