"""Derive from the data which columns are empty or nullable, and the automatic metric."""

import dataclasses
from typing import Literal

import numpy as np

from adframe._arrays import Array
from adframe._features.schema import FeatureSchema
from adframe._fitting.column_roles import ColumnRoles
from adframe._fitting.column_statistics import (
    ColumnStatistics,
    ScanOptions,
    compute_column_statistics,
    validate_statistics,
)
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._state.parameters import DomainParameters
from adframe._tables.partitions import Partitions
from adframe.errors import InputError, emit_warning

type MissingPolicy = Literal["learn", "raise", "drop"]

MIN_NULL_COUNT = 5
MIN_FINGERPRINT_BITS = 128


def resolve_metric(parameters: DomainParameters, schema: FeatureSchema) -> DomainParameters:
    """Replace ``metric="auto"`` if the parameters or the column types determine it."""
    has_search = any(criterion.searches for criterion in parameters.build_criteria())
    if parameters.metric != "auto":
        return parameters
    if [column.kind for column in schema.columns] == ["packed"]:
        return dataclasses.replace(parameters, metric="tanimoto")
    # These parameters have no meaning for a Tanimoto distance, which is at most 1.
    threshold = parameters.knn_threshold
    has_large_threshold = not isinstance(threshold, str | None) and threshold >= 1
    if parameters.weights or has_large_threshold or not has_search:
        return dataclasses.replace(parameters, metric="euclidean")
    return parameters


def learn_schema(
    roles: ColumnRoles,
    partitions: Partitions,
    parameters: DomainParameters,
    missing: MissingPolicy,
    progress: bool | None,
) -> tuple[ColumnStatistics, str]:
    """Return the statistics of the final schema, and the metric. Complete data takes one pass."""
    metric = parameters.metric

    def scan_columns(schema: FeatureSchema) -> ColumnStatistics:
        detects_fingerprints = metric == "auto" and schema.numeric_count >= MIN_FINGERPRINT_BITS
        id_candidates = [name for name in roles.id_candidates if name in schema.feature_slices]
        options = ScanOptions(missing, detects_fingerprints, id_candidates)
        return compute_column_statistics(schema, partitions, options, progress)

    statistics = scan_columns(
        dataclasses.replace(roles.schema, is_fingerprint=metric == "tanimoto")
    )
    empty_columns = _find_empty_columns(statistics) if missing == "learn" else []
    if undeclared := [name for name in roles.empty_text_columns if name not in empty_columns]:
        raise InputError(
            t"These columns are not numbers: {format_names(undeclared)}. Cast them, or name them "
            t"in {Parameter('exclude', ...)} or {Parameter('categorical', ...)}."
        )
    if empty_columns:
        statistics = scan_columns(_exclude_columns(statistics.schema, empty_columns))
    if metric == "auto":
        is_fingerprint = statistics.is_binary and not (
            missing == "learn" and _has_partial_nulls(statistics)
        )
        metric = "tanimoto" if is_fingerprint else "euclidean"
        schema = dataclasses.replace(statistics.schema, is_fingerprint=is_fingerprint)
        statistics = statistics._replace(schema=schema)
    if missing == "learn" and metric in ("euclidean", "manhattan"):
        schema, null_counts = statistics.schema, statistics.null_counts
        if (is_nullable := null_counts >= MIN_NULL_COUNT).any():
            statistics = scan_columns(_mark_nullable(schema, is_nullable))
        if _drops_most_rows(statistics):
            emit_warning(
                f"{np.count_nonzero(statistics.null_counts):,} features have fewer than "
                f"{MIN_NULL_COUNT} nulls each. They are nullable too, because dropping their rows "
                f"would leave {statistics.moments.n_rows:,} of {statistics.row_count:,}."
            )
            statistics = scan_columns(_mark_nullable(schema, null_counts > 0))
    validate_statistics(statistics)
    return statistics, metric


def _drops_most_rows(statistics: ColumnStatistics) -> bool:
    """Return whether scattered nulls invalidate more than half of the rows."""
    max_null_rows = min(statistics.dropped_count, int(statistics.null_counts.sum()))
    return max_null_rows >= MIN_NULL_COUNT and 2 * max_null_rows > statistics.row_count


def _has_partial_nulls(statistics: ColumnStatistics) -> bool:
    """Return whether single features are nullable, unlike in a fingerprint that is all null."""
    null_counts = statistics.null_counts - statistics.null_counts.min()
    is_nullable = null_counts.max() >= MIN_NULL_COUNT
    return bool(is_nullable) or _drops_most_rows(statistics._replace(null_counts=null_counts))


def _find_empty_columns(statistics: ColumnStatistics) -> list[str]:
    is_empty = statistics.null_counts == statistics.row_count
    if not (is_empty.any() and statistics.row_count):
        return []
    schema = statistics.schema
    if is_empty.all():
        raise InputError(
            f"No feature has a value: {format_names(schema.column_names)}. Check how the table "
            f"was read or joined."
        )
    return [name for name in schema.column_names if is_empty[schema.feature_slices[name]].all()]


def _exclude_columns(schema: FeatureSchema, names: list[str]) -> FeatureSchema:
    emit_warning(f"These columns have no value, and are excluded: {format_names(names, 20)}.")
    excluded = set(names)
    columns = tuple(column for column in schema.columns if column.name not in excluded)
    return dataclasses.replace(schema, columns=columns)


def _mark_nullable(schema: FeatureSchema, is_nullable: Array) -> FeatureSchema:
    """The fill values are 0 until the centers are known. Statistics exclude them."""
    columns = (
        dataclasses.replace(
            column,
            nullable_offsets=tuple(
                np.flatnonzero(is_nullable[schema.feature_slices[column.name]]).tolist()
            ),
        )
        for column in schema.columns
    )
    fill_values = (0.0,) * int(is_nullable[: schema.numeric_count].sum())
    return dataclasses.replace(schema, columns=tuple(columns), fill_values=fill_values)
