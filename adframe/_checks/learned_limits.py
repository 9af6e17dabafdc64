"""Learn from past batches how far a statistic may deviate, at any batch size.

A deviation has a variance between batches, and a sampling variance that falls with the batch size.
Limits are multiples of the combined standard deviation.
"""

from typing import NamedTuple

import numpy as np

from adframe._arrays import Array

_MARGIN_QUANTILE = 3.5  # the margin grows with any normal quantile beyond this
_MAX_T_QUANTILE = 12
_SHORT_HISTORY = 5  # the margin is 1.5 times as large for this many batches
# A history contains incidents. This fraction of its scores is capped at a multiple of the next.
_INCIDENT_FRACTION = 0.05


class LimitParameters(NamedTuple):
    margin: float  # the limit, as a multiple of the largest usual deviation
    normal_quantile: float  # the minimum limit, in standard deviations
    incident_ratios: Array  # per statistic, the multiple beyond which a score is an incident


class LearnedLimits(NamedTuple):
    """The last axis of each array is the statistic."""

    centers: Array
    between_variances: Array
    lower_multiples: Array
    upper_multiples: Array
    # The range of the past values that pass, for messages.
    usual_minimums: Array
    usual_maximums: Array

    def compute_bounds(self, sampling_variances: Array) -> tuple[Array, Array]:
        scales = np.sqrt(self.between_variances + sampling_variances)
        return (
            self.centers - self.lower_multiples * scales,
            self.centers + self.upper_multiples * scales,
        )


def _compute_multiples(scores: Array, counts: Array, parameters: LimitParameters) -> Array:
    """Return the upper limit of each column of `scores`, which has `counts` that are not NaN."""
    margin, z, incident_ratios = parameters
    descending = -np.sort(-np.nan_to_num(scores).clip(0), axis=0)
    ranks = np.ceil(_INCIDENT_FRACTION * counts).astype(int).clip(0, len(scores) - 1)
    capped = np.minimum(descending, incident_ratios * descending[ranks, np.arange(len(ranks))])
    # The maximum of a short history understates the tail, so Student's t also sets a minimum.
    degrees = np.maximum(0.6 * counts, 1.5)  # each side has half of the scores
    t = np.sqrt(degrees * np.expm1(z**2 / (degrees - 0.5)))
    semideviations = np.sqrt(2 * (capped**2).sum(axis=0) / np.maximum(counts - 1, 1))
    margins = (
        margin * max(1, z / _MARGIN_QUANTILE) * (1 + _SHORT_HISTORY / (counts + _SHORT_HISTORY))
    )
    return np.maximum(margins * capped[0], np.minimum(t, _MAX_T_QUANTILE) * semideviations)


def learn_limits(
    deviations: Array, sampling_variances: Array, parameters: LimitParameters
) -> LearnedLimits:
    """Fit limits to arrays of shape (batches, statistics). An undefined deviation is NaN."""
    is_defined = ~np.isnan(deviations)
    counts = is_defined.sum(axis=0)
    ascending, columns = np.sort(deviations, axis=0), np.arange(len(counts))
    middle = ascending[np.maximum(counts - 1, 0) // 2, columns] + ascending[counts // 2, columns]
    centers = np.nan_to_num(middle / 2)
    residuals = deviations - centers
    # Small batches get less weight, because their deviations are mostly sampling error.
    relative_variances = sampling_variances / np.median(sampling_variances, axis=0)
    weights = is_defined / np.maximum(relative_variances, 1) ** 2
    excess = np.nansum(weights * (residuals**2 - sampling_variances), axis=0)
    between_variances = np.maximum(excess, 0) / np.maximum(weights.sum(axis=0), 1e-9)
    scores = residuals / np.sqrt(between_variances + sampling_variances)
    lower, upper = (_compute_multiples(side, counts, parameters) for side in (-scores, scores))
    unknown = np.full(len(centers), np.nan)
    return LearnedLimits(centers, between_variances, lower, upper, unknown, unknown)
