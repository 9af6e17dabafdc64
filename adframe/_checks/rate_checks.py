"""The checks of a fraction of rows or values."""

import functools
import math

import numpy as np

from adframe._arrays import Array
from adframe._checks.base import (
    NO_SERIES,
    Measurement,
    RateCheck,
    ReferenceProfile,
    divide_counts,
)
from adframe._checks.binning import ABOVE_RANGE_BIN, BELOW_RANGE_BIN, UNSEEN_BIN
from adframe._checks.counts import BatchTable
from adframe._checks.learned_limits import LimitParameters
from adframe._kernels.histograms import CENTER, NULL_BIN, NULL_BUCKET, ZERO_BUCKET, hash_values

_MIN_LEVEL_FREQUENCY = 0.005
_NULL_INCIDENT_RATIO = 2.5


def count_present_values(batches: BatchTable) -> Array:
    return batches.valid_counts[:, None] - batches.bins[:, :, NULL_BIN]


class OutsideRate(RateCheck):
    name, min_changes = "outside_rate", (math.inf, 0.45)
    series = np.array([NO_SERIES])

    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        return batches.outside_counts[:, None], batches.scored_counts[:, None]

    @functools.cached_property
    def reference_counts(self) -> tuple[Array, Array]:
        # Halved, because rows that are each other's neighbors do not have independent scores.
        counts, sizes = self.count_rows(self.profile.totals)
        return counts / 2, sizes / 2


class NullRate(RateCheck):
    name, min_changes = "null_rate", (math.inf, 0.4)

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.series = np.arange(self.series_count)

    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        return batches.bins[:, :, NULL_BIN] + batches.invalid_counts, batches.row_counts[:, None]

    def get_limit_parameters(self, margin: float) -> LimitParameters:
        """A burst of nulls is the most common incident in a history, so it is discounted sooner.

        If `UnmatchedNullRate` monitors the series too, its bursts may have a legitimate cause.
        """
        ratios = np.full(self.series_count, _NULL_INCIDENT_RATIO)
        ratios[self.binning.pairs[self.profile.sample.correlation_count :, 0]] *= 3
        return super().get_limit_parameters(margin)._replace(incident_ratios=ratios)


class UnmatchedNullRate(RateCheck):
    """The null rate among the rows that have the series which is usually null with this one.

    It stays low when several columns are null for a common cause, such as a canceled flight.
    """

    name, min_changes = "null_rate", (math.inf, 0.4)

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.first_pair = profile.sample.correlation_count
        self.series, self.items = self.binning.pairs[self.first_pair :].T

    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        return batches.products[:, self.first_pair :], count_present_values(batches)[:, self.items]


class _NumericRate(RateCheck):
    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.series = np.arange(self.numeric_count)

    def count_numbers(self, batches: BatchTable) -> Array:
        return count_present_values(batches)[:, : self.numeric_count]


class RangeExceedance(_NumericRate):
    name, min_changes = "range_exceedance", (math.inf, 0.65)

    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        bins = batches.bins[:, : self.numeric_count]
        return bins[:, :, BELOW_RANGE_BIN] + bins[:, :, ABOVE_RANGE_BIN], self.count_numbers(
            batches
        )


class ZeroMass(_NumericRate):
    """Zero is the most common default fill, so it has a history of its own."""

    name, min_changes = "point_mass", (math.inf, 0.5)

    @property
    def fill_values(self) -> Array:
        return np.zeros(self.numeric_count)

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.items = np.empty(self.numeric_count, np.int64)
        hash_values(self.fill_values, self.items)

    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        return batches.buckets[:, self.series, self.items], self.count_numbers(batches)


class MedianMass(ZeroMass):
    """The reference's median is what an imputer fills in."""

    @property
    def fill_values(self) -> Array:
        return self.binning.scaling[:, CENTER].copy()


class LargestMass(_NumericRate):
    """The hash bucket that most exceeds its rate in the reference."""

    name, min_changes = "point_mass", (math.inf, 0.4)

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.bucket_rates = self._compute_bucket_rates(profile.totals)[0]
        self.log_odds += math.log(ZERO_BUCKET) / 2

    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        return batches.buckets[:, :, :NULL_BUCKET], self.count_numbers(batches)

    def _compute_bucket_rates(self, batches: BatchTable) -> Array:
        counts, sizes = self.count_rows(batches)
        return divide_counts(counts[:, :, :ZERO_BUCKET], sizes[:, :, None])

    def measure_batches(self, batches: BatchTable) -> Measurement:
        rates, reference = self._compute_bucket_rates(batches), self.bucket_rates
        # This sine increases with the difference of the transformed rates.
        excess = np.sqrt(rates * (1 - reference)) - np.sqrt(reference * (1 - rates))
        buckets = excess.argmax(axis=2)
        values = np.take_along_axis(rates, buckets[:, :, None], 2)[:, :, 0]
        baselines = reference[self.series, buckets]
        return Measurement(values, self.count_numbers(batches), baselines, buckets)


class LevelFrequency(RateCheck):
    name, min_changes = "level_frequency", (0.3, 0.4)

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        bins = profile.totals.bins[0, self.numeric_count :, :UNSEEN_BIN]
        frequencies = divide_counts(bins, bins.sum(axis=1, keepdims=True))
        categories, self.items = np.nonzero(frequencies >= _MIN_LEVEL_FREQUENCY)
        self.series = categories + self.numeric_count
        # A frequent level gets more of the false alarm probability, since it affects more rows.
        weights = frequencies**2 / np.maximum((frequencies**2).sum(axis=1, keepdims=True), 1e-300)
        weights = weights[categories, self.items]
        self.log_odds = self.log_odds + np.log(weights.sum() / max(len(weights), 1) / weights)

    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        # Unseen levels are left out, since the reference has none by definition.
        sizes = batches.bins[:, self.series, :UNSEEN_BIN].sum(axis=2)
        return batches.bins[:, self.series, self.items], sizes


class UnseenLevelRate(RateCheck):
    name, min_changes = "unseen_level_rate", (math.inf, 0.6)

    def __init__(self, profile: ReferenceProfile) -> None:
        super().__init__(profile)
        self.series = np.arange(self.numeric_count, self.series_count)

    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        return batches.unseen_counts, batches.scored_counts[:, None]
