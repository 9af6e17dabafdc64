"""The checks of the number of rows, and of distinct rows."""

import math

import numpy as np

from adframe._arrays import Array
from adframe._checks.base import NO_SERIES, Check, Measurement, ReferenceProfile, divide_counts
from adframe._checks.counts import BatchTable
from adframe._checks.row_sketch import MAX_RELATIVE_ERROR, SKETCH_SIZE
from adframe._checks.sampling_limits import compute_rate_limit


class DuplicateRate(Check):
    """The scale is the logarithm of the distinct fraction, which a replay lowers by a constant."""

    name, min_changes, noise = "duplicate_rate", (math.inf, 0.1), 0.5
    series = np.array([NO_SERIES])

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.row_count = int(profile.totals.valid_counts[0])
        self.distinct_count = min(float(profile.totals.distinct_counts[0]), self.row_count)
        self.copies, frequencies = np.unique(profile.copy_counts, return_counts=True)
        self.frequencies = frequencies / frequencies.sum()

    def _predict_rates(self, sizes: Array) -> Array:
        """Return the rates that chance gives in `sizes` rows, which increase with the size."""
        ratios = sizes / self.row_count
        is_drawn = 1 - np.maximum(1 - ratios, 0) ** self.copies
        distinct_counts = self.distinct_count * (is_drawn * self.frequencies).sum(1, keepdims=True)
        rates = (1 - divide_counts(distinct_counts, sizes)).clip(0)
        # Beyond the reference's size, the rate grows at most in proportion to the size.
        if duplicate_count := self.row_count - self.distinct_count:
            bounds = (math.sqrt(duplicate_count) + 2.5) ** 2 / self.row_count * ratios
        else:
            bounds = self.profile.sample.collision_probability * sizes
        return np.where(ratios > 1, np.minimum(rates, bounds), rates)

    def measure_batches(self, batches: BatchTable) -> Measurement:
        sizes = batches.valid_counts[:, None]
        values = (1 - divide_counts(batches.distinct_counts[:, None], sizes)).clip(0)
        return Measurement(values * (sizes > 0), sizes, self._predict_rates(sizes) * (sizes > 0))

    def compute_sampling_limits(self, measurement: Measurement) -> tuple[Array, Array]:
        rates, sizes = measurement.baselines, measurement.sizes
        # Sizes are halved, as a duplicate takes two rows.
        upper = compute_rate_limit(rates, self.row_count / 2, sizes / 2, self.log_odds)
        # Allow for the error of each distinct count that is an estimate.
        estimate_counts = (sizes > SKETCH_SIZE) * 1 + (self.distinct_count > SKETCH_SIZE)
        errors = MAX_RELATIVE_ERROR * estimate_counts * (self.distinct_count < self.row_count)
        return np.zeros(1), 1 - (1 - upper) * (1 - errors)

    def transform_values(self, values: Array) -> Array:
        return -np.log1p(-values)

    def restore_values(self, transformed: Array) -> Array:
        return -np.expm1(-np.maximum(transformed, 0))


class RowCount(Check):
    """The row count, on the log scale."""

    name, min_changes, is_size_dependent = "row_count", (0.2, 0.2), True
    series = np.array([NO_SERIES])

    def measure_batches(self, batches: BatchTable) -> Measurement:
        sizes = self.profile.batch_sizes
        baselines = np.full(1, np.median(sizes) if len(sizes) else 1)
        return Measurement(batches.row_counts[:, None] * 1.0, baselines, baselines)

    def compute_sampling_limits(self, measurement: Measurement) -> tuple[Array, Array]:
        # The square root of a Poisson count has a standard deviation of 1/2.
        roots, radius = np.sqrt(measurement.baselines), math.sqrt(self.log_odds / 2)
        return np.maximum(roots - radius, 0) ** 2, (roots + radius) ** 2

    def transform_values(self, values: Array) -> Array:
        return np.log1p(values)

    def restore_values(self, transformed: Array) -> Array:
        return np.expm1(transformed.clip(0, 100))
