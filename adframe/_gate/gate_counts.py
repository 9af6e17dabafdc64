"""The counts that decide whether a batch passes. They do not depend on chunks or row order."""

from typing import NamedTuple

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._checks.counts import ValueCounts
from adframe._criteria.standardization import compute_standard_scores
from adframe._features import Chunk
from adframe._features.column import format_levels
from adframe._kernels.histograms import Binning
from adframe._kernels.scores import INSIDE, UNKNOWN
from adframe._scoring.attribution import find_top_features
from adframe._scoring.scorer import RowScores
from adframe._state.domain_state import DomainState

_MAX_UNSEEN_LEVELS = 256
_NO_LEVELS = pl.Series(dtype=pl.String)


class GateCounts(NamedTuple):
    """A row that is not inside is attributed to its first invalid or most deviant feature."""

    status_counts: Array
    outside_counts: Array  # per feature, of the valid rows
    invalid_counts: Array  # per feature
    null_counts: Array  # per series, in the invalid rows
    max_distances: Array  # per feature
    values: ValueCounts | None  # None if no learned check runs
    unseen_levels: list[dict[str, int]]  # per category, the row counts of the first few

    @property
    def row_count(self) -> int:
        return int(self.status_counts.sum())

    @property
    def rejected_count(self) -> int:
        """The number of rows that are not inside, for any reason."""
        return self.row_count - int(self.status_counts[INSIDE])

    @property
    def valid_count(self) -> int:
        return self.row_count - int(self.status_counts[UNKNOWN])

    def merge(self, other: GateCounts) -> GateCounts:
        return GateCounts(
            self.status_counts + other.status_counts,
            self.outside_counts + other.outside_counts,
            self.invalid_counts + other.invalid_counts,
            self.null_counts + other.null_counts,
            np.maximum(self.max_distances, other.max_distances),
            None
            if self.values is None or other.values is None
            else self.values.merge(other.values),
            list(map(_merge_levels, self.unseen_levels, other.unseen_levels, strict=True)),
        )


def _merge_levels(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    levels = sorted(first | second)[:_MAX_UNSEEN_LEVELS]
    return {level: first.get(level, 0) + second.get(level, 0) for level in levels}


def _count_levels(levels: pl.Series) -> dict[str, int]:
    """Keep the levels that sort first, a choice that does not depend on the chunks."""
    if levels.is_empty():
        return {}
    counts = levels.alias("level").value_counts().sort("level").head(_MAX_UNSEEN_LEVELS)
    return dict(counts.iter_rows())


def _read_unseen_levels(
    state: DomainState, chunk: Chunk, scored: RowScores
) -> list[tuple[Array, pl.Series]]:
    """Return each category's valid rows that have an unseen level, and those levels."""
    results = []
    for category, column in enumerate(state.schema.categorical_columns):
        rows, levels = np.flatnonzero(scored.block.levels[:, category] < 0), _NO_LEVELS
        if len(rows):
            indices = rows if scored.valid_indices is None else scored.valid_indices[rows]
            levels = format_levels(state.schema.to_frame(chunk).get_column(column.name)[indices])
        results.append((rows, levels))
    return results


def _find_nulls(state: DomainState, chunk: Chunk) -> Array:
    """Return whether each series is null in each row."""
    block, categories = state.schema.encode_chunk(chunk), state.schema.categorical_columns
    is_null = np.isnan(block.restore_nulls())
    is_null[:, block.numeric_count :] |= block.levels == [c.null_code for c in categories]
    return np.logical_or.reduceat(is_null, state.series_map.feature_starts, axis=1)


class RowCounter:
    """Counts ranges of the rows of a scored chunk."""

    def __init__(
        self, state: DomainState, binning: Binning | None, chunk: Chunk, scored: RowScores
    ) -> None:
        self.state, self.binning, self.scored = state, binning, scored
        self.failed = failed = np.flatnonzero(scored.reason_masks)
        self.top_features, self.distances = np.zeros(0, np.intp), np.zeros(0)
        if len(failed):
            self.top_features = find_top_features(state, scored, failed)
            if state.requires_neighbors:
                self.distances = scored.block.neighbors.mean[failed]
            else:
                mean, scales = state.moments.mean, state.standard_deviations
                z_scores = compute_standard_scores(mean, scales, scored.block[failed])
                self.distances = z_scores.max(axis=1, initial=0)
        self.range_ratios = state.compute_inlier_range_ratios(scored.block)
        self.invalid_features = np.zeros(0, np.intp)
        self.is_null = np.zeros((0, len(state.series_map.series)), bool)
        if scored.valid_indices is not None:
            invalid_rows = chunk[np.delete(np.arange(len(chunk)), scored.valid_indices)]
            self.invalid_features = state.schema.find_invalid_values(invalid_rows).argmax(axis=1)
            self.is_null = _find_nulls(state, invalid_rows)
        self.unseen_levels = [] if binning is None else _read_unseen_levels(state, chunk, scored)
        if binning is not None:
            self.rows, self.hashes = state.series_map.extract_rows(scored.block)

    def count_range(self, start: int, stop: int) -> GateCounts:
        state, width = self.state, len(self.state.schema.feature_names)
        valid = slice(start, stop)
        if self.scored.valid_indices is not None:
            valid = slice(*self.scored.valid_indices.searchsorted([start, stop]).tolist())
        invalid = slice(start - valid.start, stop - valid.stop)
        failed = slice(*self.failed.searchsorted([valid.start, valid.stop]).tolist())
        scores = self.scored.ood_scores[self.failed[failed]]
        outside_count = np.count_nonzero(scores > 1 + state.borderline)
        inside_count = valid.stop - valid.start - len(scores)
        invalid_count = invalid.stop - invalid.start
        distances = np.zeros(width)
        if len(state.outlier_columns):
            ratios = np.fmax.reduce(self.range_ratios[valid], axis=0, initial=0)
            with np.errstate(over="ignore"):
                distances[state.outlier_columns] = ratios * state.extreme_distance_baseline
        np.maximum.at(distances, self.top_features[failed], self.distances[failed])
        values = None
        if self.binning is not None:
            values = ValueCounts.from_rows(self.binning, self.rows[valid], self.hashes[valid])
        return GateCounts(
            np.array([inside_count, len(scores) - outside_count, outside_count, invalid_count]),
            np.bincount(self.top_features[failed], minlength=width),
            np.bincount(self.invalid_features[invalid], minlength=width),
            self.is_null[invalid].sum(axis=0),
            distances,
            values,
            [
                _count_levels(levels[slice(*rows.searchsorted([valid.start, valid.stop]).tolist())])
                for rows, levels in self.unseen_levels
            ],
        )
