"""Run the checks of a policy on the counts of a batch."""

import collections
import functools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from adframe._arrays import Array, divide_magnitudes
from adframe._checks import rank_checks, rate_checks
from adframe._checks.base import NO_SERIES
from adframe._checks.binning import OTHER_LEVELS_BIN, UNSEEN_BIN
from adframe._checks.counts import BatchTable, ValueCounts, stack_counts
from adframe._checks.history import BatchHistory, CheckResult
from adframe._checks.sampling_limits import compute_invalid_limits
from adframe._formatting import format_number
from adframe._gate.check_outcome import CheckOutcome
from adframe._gate.gate_counts import GateCounts
from adframe._gate.history_builder import get_history
from adframe._gate.policy import CHECK_NAMES, GatePolicy
from adframe._gate.significance import find_max_outside_count, is_significant
from adframe._kernels.histograms import ZERO_BUCKET, hash_values
from adframe._state.domain_state import DomainState

MAX_DISTANCE_RATIO = 20


class CheckRunner:
    """The checks of one policy and domain, which apply to any number of batches."""

    def __init__(self, state: DomainState, policy: GatePolicy, n_jobs: int | None = None) -> None:
        self.state, self.policy, self.series = state, policy, state.series_map.series
        self.is_checked = ~policy.find_ignored_features(state)
        self.history = get_history(state, n_jobs) if policy.uses_history else None
        self.binning = None if self.history is None else self.history.profile.sample.binning
        is_checked = np.logical_or.reduceat(self.is_checked, state.series_map.feature_starts)
        self._is_series_checked = np.append(is_checked, True)  # for NO_SERIES
        self._has_distance_limit = self.is_checked.copy()
        if self.history is not None:
            for series in self.history.heavy_tailed_series:
                self._has_distance_limit[self.series[series].features] = False
        self._assumes_independence = self.history is None and "outside_rate" in policy.check_names

    def has_failed_check(self, counts: GateCounts) -> bool:
        """Decide without the cost of `list_outcomes`."""
        if self._assumes_independence and is_significant(
            self.state, self._count_outside(counts), counts.valid_count
        ):
            return True
        return any(not outcome.passed for outcome in self._apply_rules(counts)) or any(
            (result.has_failed[0] & self._select_statistics(result)).any()
            for result in self._compare_batch(counts, failed_only=True)
        )

    def list_outcomes(self, counts: GateCounts, *, failed_only: bool = False) -> list[CheckOutcome]:
        outcomes = list(self._apply_rules(counts))
        if self._assumes_independence:
            outcomes.append(self._test_outside_count(counts))
        for result in self._compare_batch(counts, failed_only=failed_only):
            outcomes += self._describe_result(result, counts)
        outcomes = _merge_alternatives(outcomes)
        outcomes.sort(key=lambda outcome: CHECK_NAMES.index(outcome.check))
        return [outcome for outcome in outcomes if not (failed_only and outcome.passed)]

    def _count_outside(self, counts: GateCounts) -> int:
        return int(counts.outside_counts[self.is_checked].sum())

    def _find_top_series(self, feature_values: Array, combine: np.ufunc = np.add) -> str | None:
        """Name the series with the largest of the combined `feature_values`, unless all are 0."""
        values = combine.reduceat(feature_values, self.state.series_map.feature_starts)
        return self.series[values.argmax()].name if values.any() else None

    def _apply_rules(self, counts: GateCounts) -> Iterator[CheckOutcome]:
        state = self.state
        if "invalid_rows" in self.policy.check_names:
            count = counts.row_count - counts.valid_count
            column = self._find_top_series(counts.invalid_counts) if count else None
            dropped_count = 0 if self.history is None else state.dropped_count
            sizes = len(state.index) + dropped_count, np.array([counts.row_count])
            limit = float(compute_invalid_limits(dropped_count, *sizes)[0])
            yield CheckOutcome("invalid_rows", column, None, count, 0, limit, count <= limit)
        if "extreme_outlier" in self.policy.check_names:
            distances = np.where(self._has_distance_limit, counts.max_distances, 0)
            baseline = np.array(state.extreme_distance_baseline)
            ratio = float(divide_magnitudes(np.array(distances.max()), baseline))
            # The baseline is a maximum over the calibration rows, so the limit scales with their
            # count. The training row count would cause false alarms on skewed data.
            limit = MAX_DISTANCE_RATIO * math.sqrt(
                max(1, counts.row_count / len(state.sample_rows))
            )
            column = self._find_top_series(distances, np.maximum) if ratio > limit else None
            yield CheckOutcome("extreme_outlier", column, None, ratio, 0, limit, ratio <= limit)

    def _test_outside_count(self, counts: GateCounts) -> CheckOutcome:
        size, count = max(counts.valid_count, 1), self._count_outside(counts)
        limit = find_max_outside_count(self.state, counts.valid_count)
        column = self._find_top_series(counts.outside_counts * self.is_checked)
        return CheckOutcome(
            "outside_rate",
            column if count > limit else None,
            value=None,
            observed=count / size,
            lower=0,
            upper=limit / size,
            passed=count <= limit,
            baseline=self.state.outside_count / len(self.state.sample_rows),
        )

    def _compare_batch(self, counts: GateCounts, *, failed_only: bool) -> Iterable[CheckResult]:
        if self.history is None or counts.values is None:
            return []
        numeric_count = len(counts.values.buckets)
        fields = (
            counts.row_count,
            counts.null_counts,
            counts.valid_count,
            self._count_outside(counts),
            counts.values.bins[numeric_count:, UNSEEN_BIN],
        )
        batch = BatchTable(*stack_counts([counts.values]), *(np.array([f]) for f in fields))
        results = self.history.compare_batch(
            batch, self.policy.check_names, failed_only=failed_only
        )
        if not self.policy.ignored_columns:
            return results
        # Drift in an ignored column changes the rows' neighbors, and so every column's distance.
        listed = list(results)
        has_drift = any((r.has_failed[0] & ~self._select_statistics(r)).any() for r in listed)
        return [
            result._replace(values=np.full((1, 1), np.nan))
            if has_drift and result.check.name == "outside_rate"
            else result
            for result in listed
        ]

    def _select_statistics(self, result: CheckResult) -> Array:
        is_selected = self._is_series_checked[result.check.series]
        if isinstance(result.check, rank_checks.Correlation):
            return is_selected & self._is_series_checked[result.check.partners]
        return is_selected

    @functools.cached_property
    def _level_names(self) -> dict[tuple[int, int], str]:
        """The levels that have a bin of their own, by series and bin."""
        assert self.binning is not None
        names = {}
        for series, offset in enumerate(self.binning.level_offsets, len(self.binning.edges)):
            levels = self.series[series].column.levels
            bins = self.binning.level_bins[offset : offset + len(levels)]
            for level in np.flatnonzero(bins < OTHER_LEVELS_BIN):
                names[series, int(bins[level])] = levels[level]
        return names

    def _find_repeated_value(self, values: ValueCounts, series: int, bucket: int) -> str | None:
        """Return the value that fills a hash bucket, if the example rows show it."""
        source, indicator = self.state.series_map.sources[series]
        examples = values.sketch.examples
        is_present = examples[:, indicator] == 0 if indicator >= 0 else np.ones(len(examples), bool)
        numbers, buckets = examples[is_present, source], np.empty(is_present.sum(), np.int64)
        hash_values(numbers, buckets)
        weights = values.sketch.counts[: len(examples)][is_present][buckets == bucket]
        distinct, indices = np.unique(numbers[buckets == bucket], return_inverse=True)
        totals = np.bincount(indices, weights, minlength=1)
        return format_number(distinct[totals.argmax()], 15) if totals.max() > 1 else None

    def _describe_item(self, result: CheckResult, counts: GateCounts, index: int) -> str | None:
        """Return the level, value or second column of one statistic."""
        check, series = result.check, int(result.check.series[index])
        item = int(np.broadcast_to(result.measurement.items, result.values.shape)[0, index])
        match check:
            case _ if check.name == "point_mass" and item == ZERO_BUCKET:
                return "0"
            case rate_checks.MedianMass() | rate_checks.LargestMass() if counts.values is not None:
                return self._find_repeated_value(counts.values, series, item)
            case rate_checks.LevelFrequency():
                return self._level_names.get((series, item))
            case rate_checks.UnseenLevelRate():
                levels = counts.unseen_levels[series - check.numeric_count]
                return max(sorted(levels), key=levels.__getitem__, default=None)
            case rate_checks.UnmatchedNullRate() | rank_checks.Correlation():
                return self.series[item].name
        return None

    def _describe_result(self, result: CheckResult, counts: GateCounts) -> list[CheckOutcome]:
        check, history, has_failed = result.check, result.history, result.has_failed[0]
        usual = (np.nan, np.nan) if history is None else history[-2:]
        arrays = result.values, result.lower, result.upper, result.measurement.baselines, *usual
        stacked = np.concatenate(np.broadcast_arrays(*arrays))
        outcomes = []
        rows = check.convert_to_output(stacked).T.tolist()
        for index in np.flatnonzero(self._select_statistics(result)).tolist():
            observed, lower, upper, baseline, *usual_range = rows[index]
            series = None if check.series[index] == NO_SERIES else self.series[check.series[index]]
            column = None if series is None else series.name
            if check.name == "outside_rate" and has_failed[index]:
                column = self._find_top_series(counts.outside_counts * self.is_checked)
            # The largest mass is a different value in each past batch.
            has_range = not (np.isnan(usual_range[0]) or isinstance(check, rate_checks.LargestMass))
            outcome = CheckOutcome(
                *(check.name, column, self._describe_item(result, counts, index)),
                *(observed, lower, upper, not has_failed[index]),
                baseline=baseline,
                usual_range=(usual_range[0], usual_range[1]) if has_range else None,
                aggregate=None if series is None else series.aggregate,
                fences=_get_fences(self.history, int(check.series[index])),
            )
            outcomes.append(outcome)
        return _orient_correlations(outcomes) if check.name == "correlation" else outcomes


def _get_fences(history: BatchHistory | None, series: int) -> tuple[float, float] | None:
    if history is None or not 0 <= series < len(values := history.profile.sample.bin_values):
        return None
    return float(values[series, 0]), float(values[series, -1])


def _orient_correlations(outcomes: list[CheckOutcome]) -> list[CheckOutcome]:
    """Make the `column` of a failed pair the one whose other correlations have failed too."""
    balances: collections.Counter[str | None] = collections.Counter()
    for outcome in outcomes:
        balances.update(dict.fromkeys([outcome.column, outcome.value], -1 if outcome.passed else 1))
    return [
        outcome._replace(column=outcome.value, value=outcome.column)
        if not outcome.passed and balances[outcome.value] > balances[outcome.column]
        else outcome
        for outcome in outcomes
    ]


def _merge_alternatives(outcomes: list[CheckOutcome]) -> list[CheckOutcome]:
    """Keep one of the statistics that `null_rate` and `point_mass` have for a column."""

    def get_priority(outcome: CheckOutcome) -> tuple[bool, float]:
        if outcome.check == "null_rate":
            return not outcome.passed, outcome.value is None
        return not outcome.passed, outcome.affected_fraction

    selected: dict[object, CheckOutcome] = {}
    for index, outcome in enumerate(outcomes):
        key = outcome[:2] if outcome.check in ("null_rate", "point_mass") else index
        selected[key] = max(selected.get(key, outcome), outcome, key=get_priority)
    return list(selected.values())
