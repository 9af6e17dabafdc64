"""The fitted state of a domain. It is immutable, so lazy results can reference it."""

import dataclasses
import functools
import json
import secrets
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adframe._arrays import Array, NamedArrays, make_readonly_view
from adframe._checks.history import BatchHistory
from adframe._criteria.base import Criterion
from adframe._criteria.block import Block
from adframe._criteria.latent import Components, LatentCriterion
from adframe._criteria.statistics.moments import Moments
from adframe._features import Chunk
from adframe._features.column import Column
from adframe._features.records import RecordEncoder
from adframe._features.schema import FeatureSchema
from adframe._kernels.scores import SCORE_PADDING, accumulate_ood_scores, classify_scores
from adframe._messages import Parameter
from adframe._parallel.thread_pool import map_rows
from adframe._state.series import SeriesMap
from adframe._state.training_index import TrainingIndex
from adframe._storage.archive import compute_digest
from adframe._validation import validate_count
from adframe.errors import InputError


class FittedCriterion(NamedTuple):
    criterion: Criterion
    arrays: NamedArrays
    threshold: float

    @property
    def name(self) -> str:
        return self.criterion.name

    @property
    def has_output_column(self) -> bool:
        return self.criterion.has_output_column

    def validate_values(self, values: Any, row_count: int) -> Array:
        """Return `values` as a contiguous float64 array of length `row_count`."""
        values = np.ascontiguousarray(values, np.float64)
        if values.shape != (row_count,):
            raise InputError(
                f"{self.criterion!r} must return one value for each of {row_count} rows, "
                f"got shape {values.shape}."
            )
        return values


def compute_ood_scores(
    fitted_criteria: Sequence[FittedCriterion], values: Iterable[Array]
) -> tuple[Array, Array]:
    """Return each row's `ood_score`, and a mask with a bit for each failed criterion."""
    columns = list(values)
    scores, masks = np.zeros(len(columns[0])), np.zeros(len(columns[0]), np.uint32)
    for bit, (entry, column) in enumerate(zip(fitted_criteria, columns, strict=True)):
        accumulate_ood_scores(make_readonly_view(column), entry.threshold, 1 << bit, scores, masks)
    return scores, masks


@dataclasses.dataclass(frozen=True, eq=False)
class DomainState:
    schema: FeatureSchema
    index: TrainingIndex
    moments: Moments
    fitted_criteria: tuple[FittedCriterion, ...]
    k: int
    borderline: float
    sample_rows: Array  # the training rows that have leave-one-out values
    leave_one_out_values: Array  # shape: (criteria, sample rows)
    max_knn_distance: float | None  # leave-one-out, of inliers; None without a neighbor criterion
    dropped_count: int
    id_dtype: pl.DataType | None
    inlier_bounds: Array  # each numeric feature's minimum and maximum, without extreme outliers
    excludes_duplicates: bool  # whether the leave-one-out searches skipped the copies of each row
    history: BatchHistory | None = None  # if None, the gate builds it from the stored rows

    def __reduce__(self) -> tuple[Any, ...]:
        return DomainState, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @functools.cached_property
    def token(self) -> str:
        """A content hash, by which Dask identifies equal states."""
        schema, moments, fields = self.schema, self.moments, dataclasses.fields(Column)
        content: list[Any] = [
            [[getattr(column, field.name) for field in fields] for column in schema.columns],
            [schema.fill_values, self.excludes_duplicates],
            [schema.id_column, schema.array_width, schema.is_fingerprint, repr(self.id_dtype)],
            [self.index.token, self.k, self.borderline, self.max_knn_distance, self.dropped_count],
        ]
        arrays = {
            "moments": np.stack([moments.low, moments.high, moments.mean, moments.sd]),
            "inlier_bounds": self.inlier_bounds,
            "sample_rows": self.sample_rows,
            "leave_one_out_values": self.leave_one_out_values,
        }
        if self.history is not None and self.history.has_batches:
            arrays |= {f"history/{key}": array for key, array in self.history.limits.items()}
        for entry in self.fitted_criteria:
            if type(entry.criterion).__module__.partition(".")[0] != "adframe":
                return secrets.token_hex()  # the code of a custom criterion cannot be compared
            settings = json.dumps(vars(entry.criterion), default=np.generic.item)
            content.append([entry.name, entry.threshold, settings])
            arrays |= {f"{entry.name}/{name}": array for name, array in entry.arrays.items()}
        return compute_digest(content, arrays)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the fit for logs. Unlike `token`, it reads no segment and has no location."""
        content = [self.schema.column_names, self.thresholds, self.k, self.moments.n_rows]
        arrays = {"mean": self.moments.mean, "values": self.leave_one_out_values}
        if self.history is not None and self.history.has_batches:
            arrays["batch_sizes"] = self.history.profile.batch_sizes
        return compute_digest(content, arrays)

    @functools.cached_property
    def series_map(self) -> SeriesMap:
        return SeriesMap(self.schema)

    @functools.cached_property
    def history_cache(self) -> list[BatchHistory]:
        return []

    @functools.cached_property
    def requires_neighbors(self) -> bool:
        return any(entry.criterion.searches for entry in self.fitted_criteria)

    @functools.cached_property
    def thresholds(self) -> dict[str, float]:
        return {
            entry.name: entry.threshold for entry in self.fitted_criteria if entry.has_output_column
        }

    @functools.cached_property
    def sorted_scores(self) -> Array:
        """The leave-one-out scores in ascending order."""
        return np.sort(compute_ood_scores(self.fitted_criteria, self.leave_one_out_values)[0])

    @functools.cached_property
    def outside_count(self) -> int:
        return len(self.sorted_scores) - int(np.searchsorted(self.sorted_scores, 1, "right"))

    @functools.cached_property
    def _score_lookup(self) -> tuple[Array, Array, int, int]:
        """A bucket index on the leading bits of the central 99.6% of `sorted_scores`."""
        bits = self.sorted_scores.view(np.int64)
        finite_bits = bits[(self.sorted_scores > 0) & (self.sorted_scores < np.inf)]
        trim_count = len(finite_bits) // 500
        bounds = finite_bits[[trim_count, -1 - trim_count]] if len(finite_bits) else (0, 0)
        low, high = map(int, bounds)
        shift = ((high - low) // (2 * len(bits))).bit_length()
        buckets = np.minimum(np.maximum(bits - low, 0) >> shift, (high - low) >> shift)
        starts = np.concatenate([[0], np.bincount(buckets).cumsum()]).astype(np.int32)
        return np.append(self.sorted_scores, [np.inf] * SCORE_PADDING), starts, low, shift

    def classify_scores(self, scores: Array) -> tuple[Array, Array]:
        """Return each score's status and p-value."""
        statuses, p_values = np.empty(len(scores), np.uint32), np.empty(len(scores))
        bits = scores.view(np.int64)
        classify_scores(scores, bits, self.borderline, *self._score_lookup, statuses, p_values)
        return statuses, p_values

    @functools.cached_property
    def reason_names(self) -> pl.Series:
        """The `ad_reason` for each mask of failed criteria."""
        texts = [""]
        for entry in self.fitted_criteria:
            texts += [f"{text},{entry.name}" for text in texts]
        return pl.Series([text[1:] or None for text in texts])

    @functools.cached_property
    def standard_deviations(self) -> Array:
        """The standard deviation of each numeric feature, or 1 for a constant feature."""
        return np.where(self.moments.is_constant, 1, self.moments.sd)

    @functools.cached_property
    def extreme_distance_baseline(self) -> float:
        """The largest kNN distance of an inlier or, without neighbors, its standard score."""
        if self.max_knn_distance is not None:
            return self.max_knn_distance
        deviations = np.abs(self.inlier_bounds - self.moments.mean) / self.standard_deviations
        return float(deviations.max(initial=1))

    @functools.cached_property
    def outlier_columns(self) -> Array:
        """The indices of the numeric features that have extreme outliers in the reference."""
        low, high = self.inlier_bounds
        return np.flatnonzero((low > self.moments.low) | (high < self.moments.high))

    def compute_inlier_range_ratios(self, block: Block) -> Array:
        """Return each value's distance from its inlier range's midpoint, in half-ranges.

        It covers `outlier_columns`, where a copy of a reference outlier has a small kNN distance.
        """
        if not len(columns := self.outlier_columns):
            return np.zeros((len(block), 0))
        low, high = self.inlier_bounds[:, columns] / 2
        with np.errstate(over="ignore"):
            return np.abs(block.restore_nulls()[:, columns] - (low + high)) / (high - low)

    @functools.cached_property
    def record_encoder(self) -> RecordEncoder:
        return RecordEncoder(self.schema)

    def get_latent_criterion(self, name: str) -> FittedCriterion | None:
        """Return the ``t2`` or ``q`` criterion of PCA or PLS, if the domain has one."""
        entries = (e for e in self.fitted_criteria if isinstance(e.criterion, LatentCriterion))
        return next((entry for entry in entries if entry.name == name), None)

    @property
    def components(self) -> Components:
        for criterion, arrays, _ in self.fitted_criteria:
            if isinstance(criterion, LatentCriterion):
                return criterion.get_components(arrays)
        return Components()

    def resolve_neighbor_count(self, k: int | None) -> int:
        k = self.k if k is None else validate_count("k", k)
        if k > len(self.index):
            raise InputError(t"{Parameter('k', k)} exceeds the {len(self.index):,} training rows.")
        return k

    def get_id_columns(self, name: str, rows: Array) -> list[pl.Series]:
        """Return a column with the ids of the training `rows`, or none if they have no ids."""
        if self.id_dtype is None:
            return []
        return [self.index.get_ids(rows).cast(self.id_dtype).alias(name)]

    def map_slices[ResultT](
        self, function: Callable[[Chunk], ResultT], chunk: Chunk, n_jobs: int | None, k: int = 0
    ) -> Iterable[ResultT]:
        """Apply `function` in parallel to slices of `chunk` that bound the search memory."""
        width, k = len(self.schema.feature_names), k or self.k * self.requires_neighbors
        max_rows = max(64, min(1 << 17, (1 << 22) // max(width, k)))
        row_seconds = 1e-9 * (10 + width + width**2 / 100) + bool(k) * self.index.seconds_per_query
        return map_rows(function, chunk, max_rows, row_seconds, n_jobs)
