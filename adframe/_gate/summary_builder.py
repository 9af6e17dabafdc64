"""Build a `Summary` from batch statistics."""

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._gate.batch_statistics import MAX_FAILURE_CASES, BatchStatistics, get_plot_sample_size
from adframe._gate.check_outcome import build_check_frame, rank_failures
from adframe._gate.decision import GateDecision
from adframe._gate.significance import compute_outside_p_value
from adframe._gate.summary import (
    ColumnSample,
    ConstantFeatureRows,
    PlotSample,
    Summary,
    build_plot_sample,
)
from adframe._scoring.attribution import (
    build_feature_table,
    compute_contributions,
    find_top_features,
    select_top_features,
)
from adframe._scoring.output_columns import STATUSES, build_output_frame, build_score_columns
from adframe._scoring.scorer import ExactRows, RowScores, score_chunk
from adframe._scoring.tasks import build_long_table
from adframe._state.domain_state import DomainState, compute_ood_scores
from adframe._tables.partitions import concatenate_chunks

_FEATURES_PER_ROW, _FEATURES_PER_BATCH = 3, 10
_MAX_COLUMN_SAMPLES, _EXAMPLES_PER_FEATURE = 12, 3


def build_summary(
    decision: GateDecision, state: DomainState, statistics: BatchStatistics
) -> Summary:
    criterion_names = [criterion.name for criterion in state.fitted_criteria]
    reasons = dict(zip(criterion_names, statistics.reason_counts.tolist(), strict=True))
    counts, names = statistics.counts, state.schema.feature_names
    feature_counts = counts.outside_counts + counts.invalid_counts
    statuses = dict(zip(STATUSES, counts.status_counts.tolist(), strict=True))
    top_features = select_top_features(feature_counts[None], _FEATURES_PER_BATCH)[0]
    failure_cases, comparisons = _build_failure_tables(
        state, statistics.worst_chunk, statistics.worst_rows
    )
    reasons["missing"] = statuses["unknown"]
    return Summary(
        n_rows=counts.row_count,
        n_outside=counts.rejected_count,
        by_status=statuses,
        by_reason={name: count for name, count in reasons.items() if count},
        features={names[i]: int(feature_counts[i]) for i in top_features if feature_counts[i]},
        expected_outside=state.outside_count / len(state.sorted_scores),
        p_value=compute_outside_p_value(state, counts.rejected_count, counts.row_count),
        thresholds=dict(state.thresholds),
        max_outside=decision.policy.max_outside,
        checks=build_check_frame(decision.outcomes),
        domain_digest=state.digest,
        failure_cases=failure_cases,
        comparisons=comparisons,
        batch_sample=build_scored_sample(state, statistics.sample),
        worst_sample=build_scored_sample(state, statistics.worst_chunk),
        reference_sample=build_reference_sample(state),
        _reason_counts=reasons,
        _feature_counts=dict(zip(names, feature_counts.tolist(), strict=True)),
        _decision=decision,
        _column_samples=_build_column_samples(state, statistics.sample, decision),
        _constant_rows=_group_constant_rows(state, statistics),
    )


def _build_failure_tables(
    state: DomainState, chunk: Chunk, row_indices: Array
) -> tuple[pl.DataFrame, pl.DataFrame]:
    scored = score_chunk(state, chunk, ExactRows.ALL)
    block, frame = scored.block, build_output_frame(state, scored)
    contributions = compute_contributions(state, scored, np.arange(len(block)))
    block.neighbors = state.index.find_neighbors(block, 1)
    features = select_top_features(contributions, _FEATURES_PER_ROW)
    comparisons = build_feature_table(
        state, chunk, scored.valid_indices, block, contributions, features
    )
    # Omit features with less than 10% of the largest contribution in their row.
    comparisons = comparisons.filter(
        (pl.col("share") >= 0.1 * pl.col("share").max().over("row")).fill_null(True)
    )
    row_features: list[list[str]] = [[] for _ in range(len(chunk))]
    for row, feature in zip(comparisons["row"], comparisons["feature"], strict=True):
        row_features[row].append(feature)
    columns = [
        *frame["ad_status", "ad_reason", "ood_score"].get_columns(),
        pl.Series("features", [",".join(names) for names in row_features], pl.String),
        *(column for column in frame.get_columns() if column.name.startswith("ad_nearest_")),
    ]
    cases = build_long_table(state, chunk, np.arange(len(chunk)), columns)
    rows = pl.Series("row", row_indices, pl.Int64)
    return cases.with_columns(rows), comparisons.with_columns(rows[comparisons["row"].to_numpy()])


def _mark_constant_features(state: DomainState) -> Array:
    """Return a mask of the features to which a criterion applies the variance floor."""
    is_constant = np.zeros(len(state.schema.feature_names), bool)
    for entry in state.fitted_criteria:
        is_constant[entry.arrays.get("constant_columns", [])] = True
    return is_constant


def _find_constant_features(state: DomainState, scored: RowScores) -> Array:
    """Return the index of the constant feature that sets each valid row's score, or -1."""
    features, is_constant = np.full(len(scored.block), -1), _mark_constant_features(state)
    if is_constant.any() and len(failed := np.flatnonzero(scored.reason_masks)):
        top_features = find_top_features(state, scored, failed)
        features[failed] = np.where(is_constant[top_features], top_features, -1)
    return features


def _group_constant_rows(
    state: DomainState, statistics: BatchStatistics
) -> ConstantFeatureRows | None:
    counts = statistics.counts.outside_counts * _mark_constant_features(state)
    if not counts.any():
        return None
    sample_rows = np.arange(len(statistics.sample)) * statistics.stride
    additional = np.flatnonzero(~np.isin(sample_rows, statistics.worst_rows))
    rows = np.concatenate([statistics.worst_rows, sample_rows[additional]])
    chunk = concatenate_chunks([statistics.worst_chunk, statistics.sample[additional]])
    scored = score_chunk(state, chunk, ExactRows.ALL)
    features = scored.expand_to_all_rows(_find_constant_features(state, scored), -1)
    scores = scored.expand_to_all_rows(scored.ood_scores, np.nan)
    worst_count = len(statistics.worst_rows)
    order = np.append(
        np.arange(worst_count), worst_count + np.argsort(-scores[worst_count:], kind="stable")
    )
    others = order[(features[order] < 0) & ~scored.is_inside[order]][:MAX_FAILURE_CASES]
    ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    examples = np.concatenate(
        [order[features[order] == i][:_EXAMPLES_PER_FEATURE] for i in ranked[:_FEATURES_PER_BATCH]]
    )
    return ConstantFeatureRows(
        {state.schema.feature_names[index]: int(counts[index]) for index in ranked},
        _build_failure_tables(state, chunk[examples], rows[examples]),
        _build_failure_tables(state, chunk[others], rows[others]),
    )


def _build_column_samples(
    state: DomainState, sample: Chunk, decision: GateDecision
) -> dict[str, ColumnSample]:
    candidates: list[str | None] = []
    for failure in rank_failures(decision.outcomes):
        candidates += [failure.column, failure.value if failure.check == "correlation" else None]
    names = list(dict.fromkeys(filter(None, candidates)))[:_MAX_COLUMN_SAMPLES]
    if not names:
        return {}
    schema, reference_rows = state.schema, state.sample_rows[_get_reference_selection(state)]
    blocks = state.index.take_rows(reference_rows), schema.encode_chunk(sample)
    matrices = [block.restore_nulls() for block in blocks]
    batch_levels, samples = schema.format_categorical_columns(sample), {}
    for series in state.series_map.series:
        if series.name not in names:
            continue
        arrays = [
            _aggregate_values(rows[:, series.features], series.aggregate) for rows in matrices
        ]
        reference, batch = (pl.Series(array, nan_to_null=True) for array in arrays)
        if series.column.kind == "category":
            reference = series.column.level_names[reference.cast(pl.Int64)]
            batch = batch_levels[series.features.start - schema.numeric_count]
        samples[series.name] = ColumnSample(reference, batch)
    return samples


def _aggregate_values(values: Array, aggregate: str | None) -> Array:
    with np.errstate(over="ignore"):
        totals = np.linalg.norm(values, axis=1) if aggregate == "norm" else values.sum(axis=1)
    return np.asarray(totals)


def build_scored_sample(state: DomainState, chunk: Chunk) -> PlotSample:
    """Score the valid rows of `chunk`."""
    scored = score_chunk(state, chunk, ExactRows.ALL)
    columns = build_score_columns(
        state, scored.criterion_values, scored.ood_scores, scored.reason_masks
    )
    mean, scales = state.moments.mean, state.standard_deviations
    sample = build_plot_sample(pl.DataFrame(columns), scored.block, mean, scales)
    names = pl.Series([*state.schema.feature_names, None])
    return sample._replace(constant_features=names[_find_constant_features(state, scored)])


def _get_reference_selection(state: DomainState) -> slice:
    return slice(None, None, -(-len(state.sample_rows) // get_plot_sample_size(state)))


def build_reference_sample(state: DomainState) -> PlotSample:
    selection = _get_reference_selection(state)
    values = list(np.ascontiguousarray(state.leave_one_out_values[:, selection]))
    scores = pl.DataFrame(
        build_score_columns(state, values, *compute_ood_scores(state.fitted_criteria, values))
    )
    block = state.index.take_rows(state.sample_rows[selection])
    return build_plot_sample(scores, block, state.moments.mean, state.standard_deviations)
