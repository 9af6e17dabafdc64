"""The interface of a check: a family of statistics, such as the null rate of each column."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple
lazy import statistics

import numpy as np

from adframe._arrays import Array
from adframe._checks.binning import SampleProfile
from adframe._checks.counts import BatchTable
from adframe._checks.learned_limits import LearnedLimits, LimitParameters
from adframe._checks.sampling_limits import compute_rate_limit

# The probability of a false alarm on independent rows that one check may contribute. Chernoff's
# bound overstates it about tenfold, so that all checks together stay under 0.1%.
_CHECK_PROBABILITY = 2e-4
_LEARNED_PROBABILITY = 8e-3  # the same for batches whose deviations are normal
_INCIDENT_RATIO = 4.0
NO_SERIES = -1


class ReferenceProfile(NamedTuple):
    sample: SampleProfile
    totals: BatchTable  # the whole reference, as one batch
    copy_counts: Array  # of a sample of its distinct rows
    batch_sizes: Array  # of the past batches; empty without a batch column


class Measurement(NamedTuple):
    """Each array broadcasts to (batches, statistics)."""

    values: Array
    sizes: Array  # the number of rows behind each value; 0 if it is undefined
    baselines: Array  # the values that the reference leads one to expect
    items: Any = 0  # the bin, bucket or series that each value refers to


def divide_counts(counts: Array, totals: Array) -> Array:
    return counts / np.maximum(totals, 1)


class Check(ABC):
    """Statistics, and a transform on whose scale their variance is about constant."""

    name: ClassVar[str]
    # The smallest decrease and increase that can fail, on the transformed scale.
    min_changes: ClassVar[tuple[float, float]]
    is_size_dependent: ClassVar[bool] = False  # so that only whole batches set its limits
    noise: Any = 1.0  # the transformed value's standard deviation, times the root of its size
    series: Array  # per statistic

    def __init__(self, profile: ReferenceProfile) -> None:
        self.profile, self.binning = profile, profile.sample.binning
        self.numeric_count, self.series_count = len(self.binning.edges), len(self.binning.sources)

    @abstractmethod
    def measure_batches(self, batches: BatchTable) -> Measurement: ...

    @abstractmethod
    def compute_sampling_limits(self, measurement: Measurement) -> tuple[Array, Array]:
        """Return the lower and upper limits of the values for independent rows."""

    @abstractmethod
    def transform_values(self, values: Array) -> Array: ...

    @abstractmethod
    def restore_values(self, transformed: Array) -> Array:
        """Invert `transform_values`."""

    def _subtract_baselines(self, measurement: Measurement) -> Array:
        values, _, baselines, _ = measurement
        return self.transform_values(values) - self.transform_values(baselines)

    def _compute_sampling_variances(self, sizes: Array) -> Array:
        return (self.noise**2 + 1e-9) / np.maximum(sizes, 1)

    def compute_deviations(self, measurement: Measurement) -> tuple[Array, Array]:
        """Return the transformed values less their baselines, and their sampling variances."""
        deviations, sizes = self._subtract_baselines(measurement), measurement.sizes
        variances = self._compute_sampling_variances(sizes) + np.zeros(deviations.shape)
        return np.where(sizes > 0, deviations, np.nan), variances

    def has_large_change(self, measurement: Measurement) -> bool:
        """A necessary condition of a failure, which costs less than the limits."""
        deviations = self._subtract_baselines(measurement)
        return deviations.min() < -self.min_changes[0] or deviations.max() > self.min_changes[1]

    def compute_limits(
        self, measurement: Measurement, histories: Sequence[LearnedLimits]
    ) -> tuple[Array, Array]:
        """Return limits outside which a value is significant, unusual and a large change."""
        lower, upper = self.compute_sampling_limits(measurement)
        variances = self._compute_sampling_variances(measurement.sizes)
        min_decrease, min_increase = self.min_changes
        lowest: Any = -min_decrease
        highest: Any = min_increase
        for history in histories:
            low, high = history.compute_bounds(variances)
            lowest = np.minimum(lowest, np.minimum(low, history.centers - min_decrease))
            highest = np.maximum(highest, np.maximum(high, history.centers + min_increase))
        baselines = self.transform_values(measurement.baselines)
        return (
            np.minimum(lower, self.restore_values(baselines + lowest)),
            np.maximum(upper, self.restore_values(baselines + highest)),
        )

    def convert_to_output(self, values: Array) -> Array:
        """Convert `values` to the unit of `Summary.checks`, preserving their order."""
        return values

    @property
    def _limit_count(self) -> int:
        return max(len(self.series), 1) * sum(map(math.isfinite, self.min_changes))

    @functools.cached_property
    def log_odds(self) -> Any:
        return math.log(self._limit_count / _CHECK_PROBABILITY)

    def get_limit_parameters(self, margin: float) -> LimitParameters:
        quantile = -statistics.NormalDist().inv_cdf(_LEARNED_PROBABILITY / self._limit_count)
        return LimitParameters(margin, quantile, np.full(len(self.series), _INCIDENT_RATIO))


class RateCheck(Check):
    """A fraction of rows, whose variance the arcsine transform makes constant."""

    items: Any = 0

    @abstractmethod
    def count_rows(self, batches: BatchTable) -> tuple[Array, Array]:
        """Return the numerators and the denominators."""

    @functools.cached_property
    def reference_counts(self) -> tuple[Array, Array]:
        return self.count_rows(self.profile.totals)

    def measure_batches(self, batches: BatchTable) -> Measurement:
        counts, sizes = self.count_rows(batches)
        baselines = divide_counts(*self.reference_counts)
        return Measurement(divide_counts(counts, sizes), sizes, baselines, self.items)

    def compute_sampling_limits(self, measurement: Measurement) -> tuple[Array, Array]:
        rates, arguments = measurement.baselines, (self.reference_counts[1], measurement.sizes)
        upper = compute_rate_limit(rates, *arguments, self.log_odds)
        if math.isinf(self.min_changes[0]):
            return np.zeros(1), upper
        return 1 - compute_rate_limit(1 - rates, *arguments, self.log_odds), upper

    def transform_values(self, values: Array) -> Array:
        return 2 * np.arcsin(np.sqrt(values))

    def restore_values(self, transformed: Array) -> Array:
        return np.sin(transformed.clip(0, math.pi) / 2) ** 2
