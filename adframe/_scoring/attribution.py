"""List the neighbors of rows, and attribute their scores to features."""

import numpy as np
import polars as pl

from adframe._arrays import Array, divide_magnitudes
from adframe._criteria.block import Block
from adframe._criteria.leverage import Leverage
from adframe._criteria.mahalanobis import Mahalanobis
from adframe._criteria.standardization import compute_standard_scores
from adframe._criteria.statistics.whitening import compute_form_contributions
from adframe._features import Chunk
from adframe._features.encoding import encode_valid_rows
from adframe._scoring.scorer import ExactRows, RowScores, score_chunk
from adframe._scoring.tasks import build_long_table
from adframe._state.domain_state import DomainState, FittedCriterion

_MAX_DIFFERENCE = 1e140  # its square, summed over all features and neighbors, is finite


def list_neighbors(k: int, state: DomainState, chunk: Chunk) -> pl.DataFrame:
    block, valid_indices = encode_valid_rows(state.schema, chunk)
    neighbors = state.index.find_neighbors(block, k)
    columns = [
        pl.Series("rank", np.tile(np.arange(1, k + 1), len(block))),
        pl.Series("train_row", neighbors.rows.ravel()),
        pl.Series("distance", neighbors.distances.ravel()),
        *state.get_id_columns("train_id", neighbors.rows.ravel()),
    ]
    rows = np.arange(len(block)) if valid_indices is None else valid_indices
    return build_long_table(state, chunk, np.repeat(rows, k), columns)


def _compute_distance_terms(state: DomainState, block: Block) -> Array:
    """Return each feature's term of the reduced distance, summed over a row's neighbors."""
    space = state.index.space

    def get_points(rows: Block) -> Array:
        if space.metric == "cosine":
            return space.embed_rows(rows.values, is_reference=True)[:, : space.numeric_count]
        return rows.values if space.metric == "tanimoto" else rows.search_keys

    query_points = get_points(block)
    terms = np.zeros(query_points.shape)
    for rows in block.neighbors.rows.T:
        with np.errstate(over="ignore"):
            deltas = np.abs(query_points - get_points(state.index.take_rows(rows)))
            np.minimum(deltas[:, space.numeric_count :], 1, out=deltas[:, space.numeric_count :])
            deltas = np.minimum(deltas, 1e308) * space.weights[: deltas.shape[1]]
        deltas = np.minimum(deltas, _MAX_DIFFERENCE)
        terms += deltas if space.metric == "manhattan" else deltas * deltas
    # The term of a null indicator belongs to its feature.
    indicators = slice(block.numeric_count, space.numeric_count)
    terms[:, block.nullable_columns] += terms[:, indicators]
    return np.delete(terms, indicators, axis=1) if len(block.nullable_columns) else terms


def _normalize_rows(terms: Array) -> Array:
    """Scale each row to sum to 1. A row of zeros becomes uniform."""
    terms = np.fmin(terms, _MAX_DIFFERENCE**2)
    totals = terms.sum(axis=1, keepdims=True)
    return np.where(totals > 0, divide_magnitudes(terms, totals), 1 / terms.shape[1])


def _mark_unseen_levels(state: DomainState, block: Block) -> Array:
    is_checked = np.array([not c.allows_unseen for c in state.schema.categorical_columns], bool)
    return np.pad((block.levels < 0) & is_checked, [(0, 0), (block.numeric_count, 0)])


def _compute_criterion_terms(
    state: DomainState, entry: FittedCriterion, block: Block, is_top_only: bool
) -> Array:
    if not entry.has_output_column:
        return _mark_unseen_levels(state, block)
    terms: Array | None
    if is_top_only and type(entry.criterion) in (Leverage, Mahalanobis):
        terms = compute_form_contributions(entry.arrays, block, is_conditional=False)
    else:
        terms = entry.criterion.contributions(entry.arrays, block)
    if terms is None and entry.criterion.searches:
        return _compute_distance_terms(state, block)
    if terms is None:
        terms = compute_standard_scores(state.moments.mean, state.standard_deviations, block)
    categorical_count = len(state.schema.categorical_columns)
    return np.pad(terms, [(0, 0), (0, categorical_count)]) if categorical_count else terms


def _select_highest_ratios(state: DomainState, scores: RowScores, rows: Array) -> Array:
    """Return the index of the criterion with the highest ratio to its threshold, for each row."""
    ratios = [
        divide_magnitudes(values[rows], np.array(entry.threshold))
        for entry, values in zip(state.fitted_criteria, scores.criterion_values, strict=True)
    ]
    # The last criterion, which detects unseen levels, has priority in a tie.
    return np.asarray(len(ratios) - 1 - np.argmax(ratios[::-1], axis=0))


def compute_contributions(state: DomainState, scores: RowScores, rows: Array) -> Array:
    """Return each feature's fraction of the criterion with the highest ratio to its threshold."""
    criterion_indices = _select_highest_ratios(state, scores, rows)
    return _compute_fractions(state, scores.block, rows, criterion_indices)


def find_top_features(state: DomainState, scores: RowScores, rows: Array) -> Array:
    """Return the argmax of `compute_contributions`, at a lower cost."""
    indices = _select_highest_ratios(state, scores, rows)
    return _compute_fractions(state, scores.block, rows, indices, is_top_only=True).argmax(axis=1)


def _compute_fractions(
    state: DomainState,
    block: Block,
    rows: Array,
    criterion_indices: Array,
    *,
    is_top_only: bool = False,
) -> Array:
    terms = np.zeros((len(rows), len(state.schema.feature_names)))
    for index, entry in enumerate(state.fitted_criteria):
        if (mask := criterion_indices == index).any():
            terms[mask] = _compute_criterion_terms(state, entry, block[rows[mask]], is_top_only)
    return _normalize_rows(terms).round(9)  # collinear features tie despite BLAS rounding


def select_top_features(keys: Array, top: int) -> Array:
    return np.argsort(-keys, axis=1, kind="stable")[:, :top]


def _select_explained_criteria(state: DomainState, scores: RowScores) -> Array:
    """Return the index of the failed criterion that explains each row, or -1 if none fails."""
    indices = _select_highest_ratios(state, scores, np.arange(len(scores.block)))
    # Leverage is quadratic, so it has the higher ratio in most rows that are far from all others.
    names = [entry.name for entry in state.fitted_criteria]
    if "knn" in names:
        knn_index = names.index("knn")
        has_failed_knn = (scores.reason_masks >> knn_index & 1).astype(bool)
        is_preceded = np.isin(names, ["leverage", "unseen_category"])
        indices[has_failed_knn & is_preceded[indices]] = knn_index
    return np.where(scores.reason_masks == 0, -1, indices)


def explain_rows(top: int, state: DomainState, chunk: Chunk) -> pl.DataFrame:
    scores = score_chunk(state, chunk, ExactRows.ALL)
    block, indices = scores.block, _select_explained_criteria(state, scores)
    if not state.requires_neighbors:
        block.neighbors = state.index.find_neighbors(block, state.k)
    # The last element serves the index -1.
    uses_distance = np.array([*(e.name == "knn" for e in state.fitted_criteria), True])[indices]
    fractions = np.empty((len(block), len(state.schema.feature_names)))
    rows = np.flatnonzero(uses_distance)
    fractions[rows] = _normalize_rows(_compute_distance_terms(state, block[rows]))
    rows = np.flatnonzero(~uses_distance)
    fractions[rows] = _compute_fractions(state, block, rows, indices[rows])
    top_features = select_top_features(fractions + _mark_unseen_levels(state, block), top)
    names = pl.Series("criterion", [None, *(e.name for e in state.fitted_criteria), "missing"])
    criteria = names[scores.expand_to_all_rows(indices + 1, len(names) - 1)]
    return build_feature_table(
        state, chunk, scores.valid_indices, block, fractions, top_features, criteria
    )


def build_feature_table(
    state: DomainState,
    chunk: Chunk,
    valid_indices: Array | None,
    block: Block,
    fractions: Array,
    top_features: Array,
    criteria: pl.Series | None = None,
) -> pl.DataFrame:
    """List `top_features` for each valid row, and the invalid features of each other row."""
    schema, top = state.schema, top_features.shape[1]
    rows, features = np.repeat(np.arange(len(block)), top), top_features.ravel()
    neighbor_values = np.stack(
        [
            state.index.take_rows(column).restore_nulls()[rows, features]
            for column in block.neighbors.rows.T
        ]
    )
    present_counts = np.count_nonzero(~np.isnan(neighbor_values), axis=0)
    neighbor_means = np.nansum(neighbor_values / np.maximum(present_counts, 1), axis=0)
    neighbor_means[present_counts == 0] = np.nan
    fields = np.stack(
        [
            block.restore_nulls()[rows, features],
            neighbor_means,
            fractions[rows, features],
            neighbor_values[0],
        ]
    )
    fields[:2, features >= block.numeric_count] = np.nan
    if valid_indices is not None:
        invalid_indices = np.setdiff1d(np.arange(len(chunk)), valid_indices)
        is_invalid = schema.find_invalid_values(chunk[invalid_indices])
        positions, invalid_features = np.nonzero(is_invalid & (is_invalid.cumsum(axis=1) <= top))
        rows = np.concatenate([valid_indices[rows], invalid_indices[positions]])
        features = np.concatenate([features, invalid_features])
        fields = np.pad(fields, [(0, 0), (0, len(positions))], constant_values=np.nan)
    order = np.lexsort((-fields[2], rows))
    rows, features = rows[order], features[order]
    values, neighbor_means, fractions, nearest_values = fields.take(order, axis=1)
    padding = np.full(len(schema.categorical_columns), np.nan)
    columns = [
        pl.Series("feature", schema.feature_names)[features],
        pl.Series("value", values, nan_to_null=True),
        pl.Series("neighbor_value", neighbor_means, nan_to_null=True),
        pl.Series("train_min", np.append(state.moments.low, padding)[features], nan_to_null=True),
        pl.Series("train_max", np.append(state.moments.high, padding)[features], nan_to_null=True),
        pl.Series("share", fractions, nan_to_null=True),
    ]
    if schema.categorical_columns:
        levels = pl.Series("level", dtype=pl.String).clear(len(rows))
        neighbor_levels = levels.alias("neighbor_level")
        level_texts = zip(
            schema.categorical_columns, schema.format_categorical_columns(chunk), strict=True
        )
        for feature, (column, texts) in enumerate(level_texts, block.numeric_count):
            if len(indices := np.flatnonzero((features == feature) & ~np.isnan(nearest_values))):
                codes = nearest_values[indices].astype(np.int64)
                levels = levels.scatter(indices, texts[rows[indices]])
                neighbor_levels = neighbor_levels.scatter(indices, column.level_names[codes])
        columns += [levels, neighbor_levels]
    if criteria is not None:
        columns.append(criteria[rows])
    return build_long_table(state, chunk, rows, columns)
