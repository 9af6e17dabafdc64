"""One fitting routine for a table in memory, a stream and a cluster."""

import contextlib
import dataclasses
import functools
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from adframe._arrays import Array
from adframe._criteria.base import Criterion
from adframe._criteria.block import Block
from adframe._criteria.leverage import Leverage
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.quantiles import compute_quantiles
from adframe._criteria.statistics.scaling import compute_center_and_scale
from adframe._criteria.unseen_category import UnseenCategory
from adframe._features import Chunk
from adframe._features.encoding import encode_valid_rows
from adframe._features.schema import FeatureSchema
from adframe._features.selection import validate_metric
from adframe._features.weights import compute_feature_weights
from adframe._fitting.block_source import IndexBlockSource
from adframe._fitting.column_roles import ColumnRoles
from adframe._fitting.column_statistics import ColumnStatistics, infer_column_widths
from adframe._fitting.data_warnings import emit_data_warnings
from adframe._fitting.index_builder import SPILL_BYTES, SegmentPlacement, build_index
from adframe._fitting.outliers import compute_inlier_bounds, compute_max_inlier_distance
from adframe._fitting.past_batches import select_past_batches
from adframe._fitting.schema_learning import MissingPolicy, learn_schema, resolve_metric
from adframe._fitting.thresholds import fit_criteria, limit_borderline
from adframe._gate.history_builder import build_history, get_max_batch_count
from adframe._messages import Parameter
from adframe._search import MetricSpace
from adframe._state.domain_state import DomainState
from adframe._state.parameters import DomainParameters
from adframe._state.series import SeriesMap
from adframe._storage.paths import Location, is_url
from adframe._storage.redaction import redact_url
from adframe._storage.segments import get_location_type
from adframe._tables import TableAdapter
from adframe._tables.partitions import MEMORY_BUDGET, Partitions
from adframe.errors import InputError, emit_warning


def fit_domain_state(
    table: TableAdapter,
    roles: ColumnRoles,
    parameters: DomainParameters,
    *,
    missing: MissingPolicy,
    store: Location | None,
    progress: bool | None,
) -> DomainState:
    parameters = resolve_metric(parameters, roles.schema)
    validate_metric(list(roles.schema.columns), parameters.metric)
    placement = _resolve_placement(table, store)
    with contextlib.closing(
        table.cache_partitions(roles.column_names, placement.scratch_directory, progress)
    ) as partitions:
        full_schema = infer_column_widths(roles.schema, partitions, parameters.metric)
        validate_metric(list(full_schema.columns), parameters.metric)
        compute_feature_weights(parameters.weights, full_schema)  # raises before the data is read
        statistics, metric = learn_schema(
            dataclasses.replace(roles, schema=full_schema),
            partitions,
            parameters,
            missing,
            progress,
        )
        parameters = dataclasses.replace(parameters, metric=metric)
        criteria = _select_criteria(parameters, statistics)
        schema, moments = statistics.schema, statistics.moments
        k = parameters.knn_k if any(c.averages_neighbors for c in criteria) else 1
        if k >= moments.n_rows:
            raise InputError(
                t"{Parameter('knn_k', int(k))} needs at least {k + 1} reference rows for "
                t"leave-one-out scores, and there are {moments.n_rows}. Lower it."
            )
        reduce = functools.partial(_reduce_partitions, schema, partitions)
        get_quantiles = functools.partial(compute_quantiles, reduce, moments)
        center, scale = compute_center_and_scale(parameters.scale, moments, get_quantiles)
        fill_values = tuple(center[schema.nullable_columns].tolist())
        schema = dataclasses.replace(schema, fill_values=fill_values)
        statistics = statistics._replace(schema=schema)
        weights = compute_feature_weights(parameters.weights, schema, full_schema)
        space = _build_metric_space(metric, schema, weights, scale)
        past_batches = None
        if roles.batch_key is not None:
            max_count = get_max_batch_count(len(SeriesMap(schema).series))
            past_batches = select_past_batches(roles.batch_key, partitions, max_count)
        index, id_type = build_index(roles, statistics, space, partitions, placement, progress)

    seed = secrets.randbits(63) if parameters.random_state is None else parameters.random_state
    source = IndexBlockSource(
        index, table.get_executor(parameters.n_jobs), parameters.calibration_rows, seed, progress
    )
    sample = source.read_sample_array("kept")
    groups = source.read_sample_array("kept_groups") if roles.has_groups else sample
    if (groups == groups[0]).all():
        raise InputError(t"{Parameter('groups')} has a single group. Use at least 2.")
    reference = Reference(
        source=source,
        space=space,
        centre=center,
        scale=scale,
        scaling=parameters.scale,
        grouped=roles.has_groups,
        sample_groups=groups,
        k=int(k),
        is_nullable=schema.is_nullable[: schema.numeric_count],
        cache={"moments": moments},
        feature_names=schema.feature_names[: schema.numeric_count],
    )
    fitted_criteria, leave_one_out_values = fit_criteria(criteria, reference, parameters.coverage)
    inlier_bounds, max_distance = compute_inlier_bounds(reference), None
    if any(criterion.searches for criterion in criteria):
        max_distance = compute_max_inlier_distance(reference, inlier_bounds)
    state = DomainState(
        schema=schema,
        index=index,
        moments=moments,
        fitted_criteria=tuple(fitted_criteria),
        k=int(k),
        borderline=limit_borderline(parameters.borderline, fitted_criteria, metric),
        sample_rows=sample,
        leave_one_out_values=leave_one_out_values,
        max_knn_distance=max_distance,
        dropped_count=statistics.dropped_count,
        id_dtype=id_type,
        inlier_bounds=inlier_bounds,
        excludes_duplicates=reference.excludes_duplicates,
    )
    emit_data_warnings(state, statistics)
    # Otherwise the history is built on first use, so that a fit for row scores does not pay for it.
    if past_batches is not None or table.is_distributed or store is not None:
        state = dataclasses.replace(
            state, history=build_history(state, source.executor, past_batches)
        )
    return state


def _select_criteria(parameters: DomainParameters, statistics: ColumnStatistics) -> list[Criterion]:
    """Omit automatic leverage where it is undefined, and add the check for unseen levels."""
    criteria, schema, rule = (
        parameters.build_criteria(),
        statistics.schema,
        parameters.leverage_threshold,
    )
    row_count = statistics.moments.n_rows
    feature_count = schema.numeric_count - len(schema.nullable_columns)
    if isinstance(criteria[0], Leverage) and len(criteria) > 1 and isinstance(rule, str):
        if not feature_count:
            del criteria[0]
        elif rule == "adaptive" and feature_count >= row_count:
            del criteria[0]
            emit_warning(
                t"Leverage is disabled, because it requires more rows than numeric features, and "
                t"there are {row_count:,} rows and {feature_count:,} features. Pass "
                t"{Parameter('leverage_threshold', None)} to disable it explicitly."
            )
    categories = schema.categorical_columns
    exempt_columns = [index for index, column in enumerate(categories) if column.allows_unseen]
    if len(exempt_columns) < len(categories):
        criteria.append(UnseenCategory([c.code_count for c in categories], exempt_columns))
    return criteria


def _build_metric_space(
    metric: str, schema: FeatureSchema, weights: Array, scale: Array
) -> MetricSpace:
    """A null indicator has the weight of its feature, and is not scaled."""
    numeric_weights, level_weights = np.split(weights, [schema.numeric_count])
    indicator_weights = numeric_weights[schema.nullable_columns]
    if metric in ("euclidean", "manhattan"):
        numeric_weights = numeric_weights / scale
    multipliers = np.concatenate([numeric_weights, indicator_weights, level_weights])
    return MetricSpace(metric, multipliers, schema.numeric_count + len(indicator_weights))


def _resolve_placement(table: TableAdapter, store: Location | None) -> SegmentPlacement:
    invalid_type, expected = "directory", "a file unless the fit is on Dask"
    if table.is_distributed:
        invalid_type, expected = "file", "a directory for a fit on Dask"
    if store is not None and get_location_type(store) == invalid_type:
        raise InputError(
            t"{Parameter('store', redact_url(store))} exists, but a store is "
            t"{expected}. Choose another path."
        )
    # Temporary files use the file system of `store`, which must have space for the index.
    scratch_directory = None if store is None or is_url(store) else str(Path(store).parent)
    if scratch_directory is not None:
        Path(scratch_directory).mkdir(parents=True, exist_ok=True)
    budget = SPILL_BYTES if table.is_in_memory and store is None else MEMORY_BUDGET
    store_directory = store if table.is_distributed else None
    return SegmentPlacement(store_directory, budget, scratch_directory)


def _apply_to_valid_rows(
    schema: FeatureSchema, function: Callable[[Block], Any], chunk: Chunk
) -> Any:
    return function(encode_valid_rows(schema, chunk)[0])


def _reduce_partitions(
    schema: FeatureSchema,
    partitions: Partitions,
    function: Callable[[Block], Any],
    merge: Callable[[Any, Any], Any],
) -> Any:
    task = functools.partial(_apply_to_valid_rows, schema, function)
    return functools.reduce(merge, partitions.map_partitions(task))
