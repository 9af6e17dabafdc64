"""The checks of the ranks that a batch's values have in the reference."""

import math

import numpy as np

from adframe._arrays import Array
from adframe._checks.base import Check, Measurement, ReferenceProfile, divide_counts
from adframe._checks.binning import ABOVE_RANGE_BIN, BELOW_RANGE_BIN, compute_bin_ranks
from adframe._checks.counts import BatchTable
from adframe._checks.sampling_limits import compute_mean_limit
from adframe._kernels.histograms import NULL_BIN

_MIN_CORRELATION_SIZE = 10


def _compute_moments(bins: Array, scores: Array, *orders: int) -> list[Array]:
    """Return the number of values, and the mean of each power of their `scores`."""
    sizes = bins.sum(axis=-1)
    return [sizes, *(divide_counts(np.vecdot(bins, scores**order), sizes) for order in orders)]


class _RankCheck(Check):
    """Ranks are centered, so that their mean in the reference is 0."""

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.series = np.arange(self.numeric_count)
        self.ranks = compute_bin_ranks(profile.totals.bins[0, : self.numeric_count]) - 0.5
        moments = self.compute_moments(profile.totals, 2, 4)
        self.reference_sizes, self.variances, self.fourth_moments = moments

    def compute_moments(self, batches: BatchTable, *orders: int) -> list[Array]:
        bins = batches.bins[:, : self.numeric_count, :NULL_BIN]
        return _compute_moments(bins, self.ranks, *orders)

    def compute_location_limit(self, bound: float, sizes: Array) -> Array:
        means, sample = np.zeros(1), (self.reference_sizes, sizes, self.log_odds)
        return compute_mean_limit(means, self.variances, bound, *sample)


class Location(_RankCheck):
    """The mean rank, on the logit scale."""

    name, min_changes = "location", (0.4, 0.4)

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.noise = 4 * np.sqrt(self.variances)

    def measure_batches(self, batches: BatchTable) -> Measurement:
        sizes, means = self.compute_moments(batches, 1)
        return Measurement(means, sizes, np.zeros(1))

    def compute_sampling_limits(self, measurement: Measurement) -> tuple[Array, Array]:
        lower, upper = (self.compute_location_limit(end, measurement.sizes) for end in (-0.5, 0.5))
        return lower, upper

    def transform_values(self, values: Array) -> Array:
        return 2 * np.arctanh(values * 1.99)

    def restore_values(self, transformed: Array) -> Array:
        return np.tanh(transformed / 2) / 1.99

    def convert_to_output(self, values: Array) -> Array:
        """Return the value of the series that has each rank."""
        is_used = self.profile.totals.bins[0, : self.numeric_count, :NULL_BIN] > 0
        is_used[:, [0, -1]] = True
        result = np.empty_like(values)
        all_values = self.profile.sample.bin_values.copy()
        # The outer bins lie beyond the fences, which keeps the conversion strictly increasing.
        margins = np.abs(all_values[:, [0, -1]]).max(axis=1, keepdims=True, initial=1e-300) / 1000
        all_values[:, [0, -1]] += margins * [-1, 1]
        for series, bin_values in enumerate(all_values):
            used = is_used[series]
            ranks = self.ranks[series, used]
            result[..., series] = np.interp(values[..., series], ranks, bin_values[used])
        return result


class Spread(_RankCheck):
    """The standard deviation of the ranks relative to the reference's, on the log scale."""

    name, min_changes = "spread", (0.5, 0.3)
    _OFFSET = 0.05  # keeps the logarithm finite for a constant batch

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.units = np.maximum(self.variances, 1e-12)
        self.square_variances = np.maximum(self.fourth_moments - self.variances**2, 0)
        self.noise = np.sqrt(self.square_variances) / self.units / 2

    def measure_batches(self, batches: BatchTable) -> Measurement:
        sizes, means, squares = self.compute_moments(batches, 1, 2)
        values = np.sqrt(np.maximum(squares - means**2, 0) / self.units)
        # Values beyond the reference's range share one rank, whatever their spread.
        outer_counts = batches.bins[:, : self.numeric_count, [BELOW_RANGE_BIN, ABOVE_RANGE_BIN]]
        is_defined = (self.variances > 0) & (2 * outer_counts.max(axis=2) <= sizes)
        return Measurement(values, sizes * is_defined, np.ones(1))

    def compute_sampling_limits(self, measurement: Measurement) -> tuple[Array, Array]:
        moments = self.variances, self.square_variances
        sample = self.reference_sizes, measurement.sizes, self.log_odds
        lower, upper = (compute_mean_limit(*moments, bound, *sample) for bound in (0, 0.25))
        # The variance is the mean square less the square of the mean, which has its own limits.
        shifts = [self.compute_location_limit(end, measurement.sizes) ** 2 for end in (-0.5, 0.5)]
        lower = np.maximum(lower - np.maximum(*shifts) / 2, 0)
        return np.sqrt(lower / self.units), np.sqrt(upper / self.units)

    def transform_values(self, values: Array) -> Array:
        return np.log(values + self._OFFSET)

    def restore_values(self, transformed: Array) -> Array:
        return np.maximum(np.exp(transformed) - self._OFFSET, 0)


class Correlation(Check):
    """The correlation of two series' scores, on Fisher's scale. Only a loss of it fails."""

    name, min_changes = "correlation", (0.25, math.inf)

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.pairs = self.binning.pairs[: profile.sample.correlation_count]
        self.series, self.partners = self.pairs.T
        self.scores = self.binning.pair_scores[: len(self.pairs)].astype(np.float64)
        bins = profile.totals.bins[0, self.pairs]
        _, squares, fourth_moments = _compute_moments(bins, self.scores, 2, 4)
        # The rows that are worth one row of uniform ranks, whose kurtosis is 1.8.
        kurtoses = (fourth_moments / np.maximum(squares, 1) ** 2).max(axis=1, initial=0)
        self.row_weights = 1.8 / np.maximum(kurtoses, 1.8)
        correlations, self.reference_sizes = self._correlate_series(profile.totals)
        self.signs, self.baselines = np.where(correlations < 0, -1, 1), np.abs(correlations)

    def _correlate_series(self, batches: BatchTable) -> tuple[Array, Array]:
        bins = batches.bins[:, self.pairs]
        _, means, squares = _compute_moments(bins, self.scores, 1, 2)
        sizes = batches.valid_counts[:, None]
        variances = np.maximum(squares - means**2, 0)
        products = batches.products[:, : len(self.pairs)]
        covariances = divide_counts(products, sizes) - means.prod(axis=2)
        correlations = covariances / np.sqrt(np.maximum(variances.prod(axis=2), 1e-9))
        # A null number has the score 0, which attenuates the correlation unless both are null.
        null_counts = bins[..., NULL_BIN] * (self.pairs < self.numeric_count)
        present_counts = np.maximum(sizes[:, :, None] - null_counts, 1)
        correlations *= np.sqrt(present_counts.max(axis=2) / present_counts.min(axis=2))
        # A series that is constant but for a few rows has no measurable correlation.
        varying_counts = (sizes[:, :, None] - bins.max(axis=3)).min(axis=2)
        sizes = np.minimum(sizes * self.row_weights, 4 * varying_counts) - 3
        return correlations.clip(-1, 1), sizes * (sizes >= _MIN_CORRELATION_SIZE)

    def measure_batches(self, batches: BatchTable) -> Measurement:
        correlations, sizes = self._correlate_series(batches)
        return Measurement(correlations * self.signs, sizes, self.baselines, self.partners)

    def compute_sampling_limits(self, measurement: Measurement) -> tuple[Array, Array]:
        variances = 1 / np.maximum(measurement.sizes, 1) + 1 / np.maximum(self.reference_sizes, 1)
        # A high correlation is not normal on Fisher's scale, as one discordant row lowers it.
        baselines = self.transform_values(np.minimum(self.baselines, 0.9))
        lower = self.restore_values(baselines - np.sqrt(2 * self.log_odds * variances))
        return lower, np.ones(1)

    def transform_values(self, values: Array) -> Array:
        return np.arctanh(values * 0.95)

    def restore_values(self, transformed: Array) -> Array:
        return (np.tanh(transformed) / 0.95).clip(-1, 1)
