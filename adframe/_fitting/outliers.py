"""Find the few reference values, such as sentinels, that a large gap separates from all others."""

import functools
import math

import numpy as np

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._criteria.reference import Reference

_GAP_RATIO = 20
_MIN_ROWS, _MAX_OUTLIERS = 20, 100


def _get_max_outlier_count(row_count: int) -> int:
    """Return the limit for each end of a column: 1% of its values."""
    return min(_MAX_OUTLIERS, math.ceil(row_count / 100)) if row_count >= _MIN_ROWS else 0


def _find_last_inliers(tails: Array, origins: Array | float) -> Array:
    """Return the value of each ascending row that precedes its first large gap, or its last.

    A gap is large relative to the distance from the row's origin to the value before it.
    """
    with np.errstate(over="ignore"):
        is_gap = np.ones(tails.shape, bool)
        is_gap[:, :-1] = np.diff(tails) > _GAP_RATIO * (tails[:, :-1] - origins)
    is_gap[:, :-1] &= tails[:, :1] > origins
    return np.asarray(tails[np.arange(len(tails)), is_gap.argmax(axis=1)])


def _keep_largest(count: int, rows: Array) -> Array:
    """Return the `count` largest values of each row."""
    return np.partition(rows, -count)[:, -count:].copy() if rows.shape[1] > count else rows


def _collect_tails(columns: Array, count: int, block: Block) -> Array:
    """Return the `count` largest values of the negated `columns`, and then of `columns`."""
    values = block.restore_nulls().T[columns]
    return _keep_largest(count, np.fmax(np.concatenate([-values, values]), -np.inf))


def _merge_tails(count: int, first: Array, second: Array) -> Array:
    return _keep_largest(count, np.hstack([first, second]))


def compute_inlier_bounds(reference: Reference) -> Array:
    """Return the minimum and maximum of each numeric feature, without its extreme outliers."""
    moments = reference.moments
    bounds = np.stack([moments.low, moments.high])
    counts = np.array(list(map(_get_max_outlier_count, moments.present_counts.tolist())))
    # Outliers imply a standard score above this limit, so most tables need no further pass.
    min_scores = 0.5 / np.sqrt(2 * counts / np.maximum(moments.present_counts, 1) + _GAP_RATIO**-2)
    has_long_tail = np.abs(bounds - moments.mean).max(axis=0) / min_scores > moments.sd
    columns = np.flatnonzero(has_long_tail & (counts > 0) & ~moments.is_constant)
    if not len(columns) or reference.space.metric == "tanimoto":
        return bounds
    tail_length = int(counts.max()) + 1
    tails = reference.reduce(
        functools.partial(_collect_tails, columns, tail_length),
        functools.partial(_merge_tails, tail_length),
    )
    sorted_tails = np.sort(tails).reshape(2, len(columns), -1)
    for count in set(counts[columns].tolist()):
        is_selected = counts[columns] == count
        lower, upper = sorted_tails[:, is_selected, -count - 1 :]
        bounds[:, columns[is_selected]] = (
            -_find_last_inliers(lower, -upper[:, :1]),
            _find_last_inliers(upper, -lower[:, :1]),
        )
    return bounds


def _mark_outlier_rows(bounds: Array, block: Block) -> Array:
    values = block.replace_nulls(block.numbers, np.nan)
    return np.asarray(((values < bounds[0]) | (values > bounds[1])).any(axis=1))


def compute_max_inlier_distance(reference: Reference, inlier_bounds: Array) -> float:
    """Return the largest leave-one-out kNN distance of a row that is not an extreme outlier."""
    distances = np.minimum(reference.get_leave_one_out_distances()[:, 1], 1e300)
    if not np.array_equal(inlier_bounds, [reference.moments.low, reference.moments.high]):
        is_outlier = reference.score(functools.partial(_mark_outlier_rows, inlier_bounds))
        distances = distances if is_outlier.all() else distances[~is_outlier]
    tail = _keep_largest(_get_max_outlier_count(len(distances)) + 1, distances[None])
    return float(_find_last_inliers(np.sort(tail), 0)[0])
