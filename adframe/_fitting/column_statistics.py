"""A pass over the reference for counts, moments and levels, which merge across partitions."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._criteria.block import BitBlock, Block
from adframe._criteria.statistics.moments import Moments
from adframe._features import Chunk
from adframe._features.column import clear_name
from adframe._features.encoding import encode_valid_rows, find_first_invalid_row
from adframe._features.schema import FeatureSchema
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._parallel.progress import track_progress
from adframe._tables.partitions import Partitions
from adframe.errors import InputError

_FINGERPRINT_HINT = (
    "A fingerprint is a 0 or 1 for every bit (turn counts into that with > 0), or bytes of packed "
    "bits in a Binary column, as from RDKit's BitVectToBinaryText."
)


class ColumnStatistics(NamedTuple):
    schema: FeatureSchema
    moments: Moments  # of the valid rows
    partition_row_counts: list[int]  # including invalid rows
    null_counts: Array  # by feature, of the nulls that make a row invalid
    invalid_counts: Array  # by feature, of all invalid values
    is_binary: bool  # whether the pass tested that all finite values are 0 or 1, and they are
    increasing_columns: list[str]  # the id candidates whose valid rows strictly increase

    @property
    def row_count(self) -> int:
        return sum(self.partition_row_counts)

    @property
    def dropped_count(self) -> int:
        return self.row_count - self.moments.n_rows


class ScanOptions(NamedTuple):
    missing: str
    detects_fingerprints: bool
    id_candidates: list[str]


class _ChunkSummary(NamedTuple):
    row_count: int
    moments: Moments
    levels: list[pl.Series]
    null_counts: Array
    invalid_counts: Array
    is_binary: bool
    increasing_ranges: dict[str, tuple[float, float]]
    rejected_row: tuple[int, str] | None  # the first row that must raise an error, and the reason


def _collect_lengths(names: list[str], chunk: Chunk) -> list[set[int]]:
    def get_lengths(series: pl.Series) -> pl.Series:
        if isinstance(series.dtype, pl.List):
            return series.list.len()
        return series.bin.size() * 8 if series.dtype == pl.Binary else series.clear()

    return [set(get_lengths(clear_name(chunk[name])).drop_nulls().unique()) for name in names]  # type: ignore[arg-type]


def infer_column_widths(
    schema: FeatureSchema, partitions: Partitions, metric: str
) -> FeatureSchema:
    """Set the width of each List and Binary column to the common length of its rows."""
    if not (names := [column.name for column in schema.columns if not column.width]):
        return schema
    widths = {}
    results = partitions.map_partitions(functools.partial(_collect_lengths, names))
    for name, *partition_values in zip(names, *results, strict=True):
        lengths = sorted(set().union(*partition_values))
        lengths = lengths or [8]  # the column is all null, so its width has no effect
        if len(lengths) != 1 or not lengths[0]:
            hint = "Pad them, or exclude the column."
            raise InputError(
                f"The rows of {name!r} must all have one length, and have "
                f"{format_names(lengths)}. "
                f"{_FINGERPRINT_HINT if metric == 'tanimoto' else hint}"
            )
        widths[name] = lengths[0]
    columns = (
        dataclasses.replace(column, width=widths.get(column.name, column.width))
        for column in schema.columns
    )
    return dataclasses.replace(schema, columns=tuple(columns))


def _find_increasing_ranges(
    schema: FeatureSchema, names: list[str], block: Block
) -> dict[str, tuple[float, float]]:
    """Return the first and last value of each column in `names` that strictly increases."""
    if not (names and len(block)) or isinstance(block, BitBlock):
        return {}
    ranges = {}
    for name in names:
        values = block.values[:, schema.feature_slices[name].start]
        if all((rows[1:] > rows[:-1]).all() for rows in (values[:8], values)):
            ranges[name] = values[0], values[-1]
    return ranges


def _find_non_binary_rows(values: Array) -> Array:
    return np.flatnonzero((np.isfinite(values) & (values != 0) & (values != 1)).any(axis=1))


def _summarize_chunk(schema: FeatureSchema, options: ScanOptions, chunk: Chunk) -> _ChunkSummary:
    # The first rows reject most tables, and bits need no conversion to float64.
    is_candidate = options.detects_fingerprints and not schema.categorical_columns
    if is_candidate and not len(_find_non_binary_rows(schema.encode_chunk(chunk[:8]).values)):
        summary = _summarize_rows(dataclasses.replace(schema, is_fingerprint=True), options, chunk)
        if summary.is_binary and not summary.rejected_row:
            return summary
    return _summarize_rows(schema, options, chunk)


def _summarize_rows(schema: FeatureSchema, options: ScanOptions, chunk: Chunk) -> _ChunkSummary:
    block, valid_indices = encode_valid_rows(schema, chunk)
    levels = [
        (text if valid_indices is None else text[valid_indices]).drop_nulls().unique()
        for text in schema.format_categorical_columns(chunk)
    ]
    null_counts, invalid_counts = np.zeros((2, len(schema.feature_names)), np.int64)
    is_binary, rejected_row = schema.is_fingerprint, None
    if valid_indices is not None and options.missing == "raise":
        rejected_row = find_first_invalid_row(schema, chunk, valid_indices)
    elif valid_indices is not None:
        invalid_indices = np.delete(np.arange(len(chunk)), valid_indices)
        numeric_schema = dataclasses.replace(schema, is_fingerprint=False)
        values = numeric_schema.encode_chunk(chunk[invalid_indices]).values
        null_counts, invalid_counts = np.isnan(values).sum(0), (~np.isfinite(values)).sum(0)
        if is_binary and len(rows := invalid_indices[_find_non_binary_rows(values)]):
            is_binary = False
            if options.missing == "learn":
                rejected_row = int(rows[0]), schema.describe_invalid_row(chunk, int(rows[0]))
    return _ChunkSummary(
        len(chunk),
        block.compute_moments(),
        levels,
        null_counts,
        invalid_counts,
        is_binary,
        _find_increasing_ranges(schema, options.id_candidates, block),
        rejected_row,
    )


def _merge_summaries(first: _ChunkSummary, second: _ChunkSummary) -> _ChunkSummary:
    ranges = first.increasing_ranges if first.moments.n_rows else second.increasing_ranges
    if first.moments.n_rows and second.moments.n_rows:
        ranges = {
            name: (ranges[name][0], stop)
            for name, (start, stop) in second.increasing_ranges.items()
            if name in ranges and ranges[name][1] < start
        }
    return first._replace(
        moments=first.moments.merge(second.moments),
        null_counts=first.null_counts + second.null_counts,
        invalid_counts=first.invalid_counts + second.invalid_counts,
        is_binary=first.is_binary and second.is_binary,
        increasing_ranges=ranges,
    )


def compute_column_statistics(
    schema: FeatureSchema, partitions: Partitions, options: ScanOptions, progress: bool | None
) -> ColumnStatistics:
    row_counts: list[int] = []
    levels = {column.name: set[str]() for column in schema.categorical_columns}

    def iterate_summaries() -> Iterator[_ChunkSummary]:
        results = partitions.map_partitions(functools.partial(_summarize_chunk, schema, options))
        for summary in track_progress(results, "Measuring", None, progress):
            if summary.rejected_row:
                row, reason = summary.rejected_row
                hint = f" {_FINGERPRINT_HINT}" if schema.is_fingerprint else ""
                raise InputError(
                    t"Row {sum(row_counts) + row} of the reference cannot be used: {reason}. "
                    t"Replace the value, or pass {Parameter('missing', 'drop')} to fit without "
                    t"such rows.{hint}"
                )
            row_counts.append(summary.row_count)
            for level_set, partition_values in zip(levels.values(), summary.levels, strict=True):
                level_set.update(partition_values.to_list())
            yield summary

    total = functools.reduce(_merge_summaries, iterate_summaries())
    columns = (
        dataclasses.replace(column, levels=tuple(sorted(levels[column.name])))
        if column.name in levels
        else column
        for column in schema.columns
    )
    return ColumnStatistics(
        dataclasses.replace(schema, columns=tuple(columns)),
        total.moments,
        row_counts,
        total.null_counts,
        total.invalid_counts,
        total.is_binary,
        list(total.increasing_ranges),
    )


def validate_statistics(statistics: ColumnStatistics) -> None:
    moments = statistics.moments
    if moments.n_rows < 2:
        raise InputError(
            f"A fit needs at least 2 complete rows, and the reference has {moments.n_rows} among "
            f"{statistics.row_count:,} (n_samples={moments.n_rows})."
        )
    if (overflowed := ~np.isfinite(moments.sd + moments.mean)).any():
        names = [statistics.schema.feature_names[column] for column in np.flatnonzero(overflowed)]
        raise InputError(f"The range of {format_names(names)} overflows float64. Rescale it.")
