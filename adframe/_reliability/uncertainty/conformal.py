"""Conformal thresholds and prediction sets."""

import math
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array
from adframe._criteria.statistics.conformal_rank import compute_conformal_rank, parse_decimal

# Equal probabilities averaged over different members differ in their last bits. They are a tie,
# and a tie belongs in the set.
_TIE_TOLERANCE = 1e-12


def compute_conformal_quantile(scores: Array, groups: Array, alpha: float) -> float:
    """Return the threshold that bounds a new score with probability at least 1 - `alpha`.

    Each group has equal weight, divided among its rows. The new row's group counts as infinity.
    """
    order = np.argsort(scores)
    _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weight = math.lcm(*np.unique(sizes).tolist())
    ranks = list(accumulate(weight // size for size in sizes[group_indices[order]].tolist()))
    index = bisect_left(ranks, compute_conformal_rank(len(sizes), 1 - parse_decimal(alpha), weight))
    return float(scores[order[index]]) if index < len(order) else math.inf


class ConformalScores(NamedTuple):
    """The calibration rows' nonconformity scores, which give the thresholds for any alpha."""

    scores: Array
    groups: Array
    class_indices: Array  # all 0 for regression

    def compute_thresholds(self, alpha: float, class_count: int) -> Array:
        """Return each class's threshold, computed from the rows of that class."""
        masks = (self.class_indices == index for index in range(class_count))
        return np.array(
            [compute_conformal_quantile(self.scores[m], self.groups[m], alpha) for m in masks]
        )


def compute_prediction_sets(probabilities: Array, thresholds: Array) -> Array:
    """Return a mask with a row per sample and a column per class."""
    return np.asarray(1 - probabilities <= thresholds + _TIE_TOLERANCE)
