"""What a domain has learned from past batches, and the comparison of a new batch with it."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from adframe._arrays import Array
from adframe._checks import rank_checks, rate_checks, row_checks
from adframe._checks.base import Check, Measurement, ReferenceProfile
from adframe._checks.binning import find_heavy_tails
from adframe._checks.counts import BatchTable
from adframe._checks.learned_limits import LearnedLimits, learn_limits
from adframe._checks.sampling_limits import compute_invalid_limits

# The keys are part of the saved format.
CHECK_TYPES: dict[str, type[Check]] = {
    "outside": rate_checks.OutsideRate,
    "null": rate_checks.NullRate,
    "unmatched_null": rate_checks.UnmatchedNullRate,
    "location": rank_checks.Location,
    "spread": rank_checks.Spread,
    "range": rate_checks.RangeExceedance,
    "zero_mass": rate_checks.ZeroMass,
    "median_mass": rate_checks.MedianMass,
    "largest_mass": rate_checks.LargestMass,
    "level": rate_checks.LevelFrequency,
    "unseen": rate_checks.UnseenLevelRate,
    "correlation": rank_checks.Correlation,
    "duplicate": row_checks.DuplicateRate,
    "row_count": row_checks.RowCount,
}
# Limits are this multiple of the largest usual deviation. A window of consecutive rows spans
# several real batches, whose deviations partly cancel, so it needs more.
BATCH_MARGIN, WINDOW_MARGIN = 1.4, 1.7
MIN_BATCH_COUNT = 5


class CheckResult(NamedTuple):
    """The statistics of one check in one batch, each an array. Values are in internal units."""

    check: Check
    values: Array  # NaN where undefined
    lower: Array
    upper: Array
    measurement: Measurement
    history: LearnedLimits | None

    @property
    def has_failed(self) -> Array:
        return (self.values < self.lower) | (self.values > self.upper)


def _compare_values(
    check: Check, measurement: Measurement, histories: Sequence[LearnedLimits]
) -> CheckResult:
    values = np.where(measurement.sizes > 0, measurement.values, np.nan)
    limits = check.compute_limits(measurement, histories)
    return CheckResult(check, values, *limits, measurement, histories[-1] if histories else None)


def _learn_check(check: Check, measurement: Measurement, margin: float) -> LearnedLimits:
    deviations, variances = check.compute_deviations(measurement)
    limits = learn_limits(deviations, variances, check.get_limit_parameters(margin))
    result = _compare_values(check, measurement, [limits])
    # An unusually small batch would widen the range by its sampling error.
    is_usual = ~result.has_failed & (variances < 4 * np.median(variances, axis=0))
    values = np.where(is_usual, result.values, np.nan)
    return limits._replace(
        usual_minimums=np.fmin.reduce(values), usual_maximums=np.fmax.reduce(values)
    )


def _find_alarms(check: Check, limits: LearnedLimits, batches: BatchTable, margin: float) -> Array:
    """Return whether each of `batches` fails the limits that the others set."""
    measurement = check.measure_batches(batches)
    arrays = check.compute_deviations(measurement)
    parameters = check.get_limit_parameters(margin)
    # Only a batch beyond half of the limits can fail when it is left out.
    halved = limits._replace(
        lower_multiples=limits.lower_multiples / 2, upper_multiples=limits.upper_multiples / 2
    )
    is_candidate = _compare_values(check, measurement, [halved]).has_failed
    is_candidate |= _compare_values(check, measurement, []).has_failed & (len(is_candidate) < 20)
    has_failed = np.zeros(len(is_candidate), bool)
    for batch in np.flatnonzero(is_candidate.any(axis=1)).tolist():
        columns, refitted = is_candidate[batch], np.array(limits)
        deviations, variances = (np.delete(a[:, columns], batch, axis=0) for a in arrays)
        selected = parameters._replace(incident_ratios=parameters.incident_ratios[columns])
        refitted[:, columns] = learn_limits(deviations, variances, selected)
        single = check.measure_batches(batches.select_batch(batch))
        result = _compare_values(check, single, [LearnedLimits(*refitted)])
        has_failed[batch] = result.has_failed.any()
    return has_failed


@dataclasses.dataclass(frozen=True, eq=False)
class BatchHistory:
    """Limits from *windows* of consecutive rows at several sizes, and from the named batches."""

    profile: ReferenceProfile
    window_sizes: Array  # ascending
    # By check: an array of `LearnedLimits`, for each window size and then for the batches.
    limits: dict[str, Array]
    alarm_rate: float

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchHistory, (self.profile, self.window_sizes, self.limits, self.alarm_rate)

    @classmethod
    def learn(
        cls, profile: ReferenceProfile, windows: dict[int, BatchTable], batches: BatchTable | None
    ) -> Self:
        sources = [(table, WINDOW_MARGIN) for table in windows.values()]
        sources += [] if batches is None else [(batches, BATCH_MARGIN)]
        limits, has_failed = {}, np.zeros(1, bool)
        # Without named batches, the alarm rate is that of the largest windows of which are many.
        is_eligible = [len(table.row_counts) >= 64 for table in windows.values()]
        replayed = len(windows) if batches is not None else max(sum(is_eligible) - 1, 0)
        for key, check_type in CHECK_TYPES.items():
            check = check_type(profile)
            learned = [_learn_check(check, check.measure_batches(t), m) for t, m in sources]
            shape = len(sources), len(LearnedLimits._fields), len(check.series)
            limits[key] = np.reshape(learned, shape).astype(np.float64)
            if sources and not check.is_size_dependent:
                has_failed = has_failed | _find_alarms(check, learned[replayed], *sources[replayed])
        if batches is not None:
            sizes, invalid_counts = batches.row_counts, batches.row_counts - batches.valid_counts
            has_failed |= invalid_counts > compute_invalid_limits(
                invalid_counts.sum(), sizes.sum(), sizes
            )
        return cls(profile, np.array(list(windows), np.int64), limits, float(has_failed.mean()))

    @property
    def has_batches(self) -> bool:
        return len(self.profile.batch_sizes) > 0

    @functools.cached_property
    def checks(self) -> dict[str, Check]:
        return {key: check_type(self.profile) for key, check_type in CHECK_TYPES.items()}

    @functools.cached_property
    def heavy_tailed_series(self) -> list[int]:
        return np.flatnonzero(find_heavy_tails(self.profile.sample.bin_values)).tolist()

    @functools.cached_property
    def _min_batch_size(self) -> float:
        """Below this size, a batch may be a fragment of one, whose rows are more alike."""
        return float(np.quantile(self.profile.batch_sizes, 0.1)) / 2 if self.has_batches else np.inf

    def compare_batch(
        self, batch: BatchTable, names: Collection[str], *, failed_only: bool
    ) -> Iterator[CheckResult]:
        """Run the checks in `names` on the one batch in `batch`."""
        row_count, indices = batch.row_counts[0], [-1] * self.has_batches
        if row_count < self._min_batch_size and len(self.window_sizes):
            window = max(int(np.searchsorted(self.window_sizes, row_count, "right")) - 1, 0)
            indices.insert(0, window)
        for key, check in self.checks.items():
            if check.name not in names or not len(check.series):
                continue
            measurement = check.measure_batches(batch)
            if not failed_only or check.has_large_change(measurement):
                selected = [-1] if check.is_size_dependent else indices
                histories = [LearnedLimits(*self.limits[key][index]) for index in selected]
                result = _compare_values(check, measurement, histories)
                if not failed_only or result.has_failed.any():
                    yield result
