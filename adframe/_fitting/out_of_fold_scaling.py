"""Leave-one-out distances with scales that are estimated without the query row.

A training row inflates the scales of its own columns, so its neighbor distances are smaller than
those of a new row. The bias is negligible with many rows. In a table with few rows and many
columns, it can make nearly every new row exceed all leave-one-out distances.
"""

import dataclasses
import functools

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference, stack_nearest_and_mean
from adframe._criteria.statistics.scatter_matrix import standardize_rows
from adframe._kernels.top_k import NO_ROW
from adframe._search import build_segment, search_segments

_MIN_COLUMNS, _MAX_ROWS_PER_COLUMN = 20, 20  # otherwise the bias is below the sampling error
_MAX_ROWS, _MAX_VALUES = 2000, 1 << 24  # the rows are held in memory, and indexed for each fold


def compute_out_of_fold_distances(reference: Reference) -> Array | None:
    """Return corrected leave-one-out distances, or None if the bias is insignificant."""
    row_count, column_count = len(reference), reference.width
    if not (
        reference.scaling is not None
        and reference.space.metric in ("euclidean", "manhattan")
        and column_count >= _MIN_COLUMNS
        and row_count
        <= min(_MAX_ROWS, _MAX_ROWS_PER_COLUMN * column_count, _MAX_VALUES // column_count)
    ):
        return None
    baseline = reference.get_leave_one_out_distances()[:, 1]
    if reference.scaling == "standard" and not reference.grouped:
        scaling = np.stack([reference.centre, 1 / reference.scale])
        ratios = reference.score(functools.partial(_estimate_distance_ratios, scaling, row_count))
        if not _has_rank_shift(baseline * ratios, baseline):
            return None
    distances = _search_by_fold(reference, 10)
    if not _has_rank_shift(distances[:, 1], baseline):
        return None
    # Scales from 90% of the rows overestimate the bias, so small tables use more folds.
    fold_count = min(50, (1 << 21) // (row_count * column_count))
    return _search_by_fold(reference, fold_count) if fold_count > 10 else distances


def _estimate_distance_ratios(scaling: Array, row_count: int, block: Block) -> Array:
    """Estimate, without a search, each row's ratio of out-of-fold to in-sample distance."""
    squares = np.square(standardize_rows(scaling, block))
    variances = np.maximum((row_count - 1 - squares) * (row_count / (row_count - 1) ** 2), 1e-12)
    squares += 1  # the expected squared difference to another row
    return np.sqrt(np.divide(squares, variances, out=variances).sum(axis=1) / squares.sum(axis=1))


def _search_by_fold(reference: Reference, fold_count: int) -> Array:
    """Search the whole reference for each fold's rows, with the scales of the other folds."""
    blocks = reference.reduce(_list_rows_and_groups, list.__add__)
    rows, row_groups = (np.concatenate(field) for field in zip(*blocks, strict=True))
    queries, distances = (
        reference.score(_get_search_keys),
        np.empty((len(reference.sample_groups), 2)),
    )
    has_neighbors = np.empty(len(queries), bool)  # false if fewer than k rows differ from a query
    groups, group_folds, training_folds = reference.assign_folds(fold_count)
    for training_fold in training_folds:
        multipliers = reference.space.multipliers.copy()
        # In two steps, since a ratio may overflow.
        multipliers[: reference.width] *= reference.scale
        multipliers[: reference.width] /= training_fold.scale
        space = dataclasses.replace(reference.space, multipliers=multipliers)
        in_fold = np.isin(reference.sample_groups, groups[group_folds == training_fold.fold])
        neighbors = search_segments(
            space,
            [build_segment(space, rows, np.arange(len(rows)), row_groups)],
            queries[in_fold],
            reference.k,
            stop_flag=np.zeros(1, np.int64),
            excluded_groups=reference.sample_groups[in_fold],
            excludes_duplicates=reference.excludes_duplicates,
        )
        distances[in_fold] = stack_nearest_and_mean(neighbors)
        has_neighbors[in_fold] = neighbors.rows[:, -1] != NO_ROW
    return np.where(has_neighbors[:, None], distances, reference.get_leave_one_out_distances())


def _list_rows_and_groups(block: Block) -> list[tuple[Array, Array]]:
    return [(block.search_keys, block.groups)]


def _get_search_keys(block: Block) -> Array:
    return block.search_keys


def _has_rank_shift(values: Array, baseline: Array) -> bool:
    """Return whether the mean rank shifts by more than its standard error, 1 / sqrt(12 m)."""
    sorted_baseline = np.sort(baseline)
    ranks = np.searchsorted(sorted_baseline, values, "left") + np.searchsorted(
        sorted_baseline, values, "right"
    )
    return bool(
        abs(ranks.mean() / (2 * len(sorted_baseline)) - 0.5) * np.sqrt(12 * len(sorted_baseline))
        > 1
    )
