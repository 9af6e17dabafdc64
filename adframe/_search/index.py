"""Build a segment, and search a list of segments."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from adframe._arrays import Array, allocate_aligned, make_readonly_view
from adframe._kernels.selection import SORT_STACK_SIZE, sort_lists
from adframe._kernels.structs import QueryBatch
from adframe._kernels.top_k import (
    MAX_SORTED_K,
    NO_GROUP,
    NO_ROW,
    count_list_columns,
    finalize_distances,
)
from adframe._search import fingerprint_index, tree_build, tree_search
from adframe._search.metric_space import MetricSpace
from adframe._search.segment import SegmentArrays, factorize_points


class Neighbors(NamedTuple):
    """Each query's nearest reference rows, nearest first."""

    distances: Array
    rows: Array
    mean: Array


def build_segment(
    space: MetricSpace, values: Array, rows: Array, groups: Array | None
) -> SegmentArrays:
    """Index the `values` of the ascending reference `rows`. Duplicate rows share one point.

    The array "point_of" maps each of these rows to its point.
    """
    points = space.embed_rows(values, is_reference=True)
    _, labels, first_indices = factorize_points(points)
    point_count = len(first_indices)
    builder = fingerprint_index if space.metric == "tanimoto" else tree_build
    order, arrays = builder.order_points(space, points, first_indices)

    point_indices, row_offsets = np.empty(len(points), np.int32), np.arange(point_count + 1)
    point_indices[order], row_order = row_offsets[:-1], order
    if point_count < len(points):
        point_indices = point_indices[first_indices[labels]]
        row_offsets[1:] = np.bincount(point_indices).cumsum()
        # NumPy uses radix sort for 16-bit integers.
        row_order = np.argsort(point_indices.astype(np.min_scalar_type(point_count)), kind="stable")
    ordered_points = allocate_aligned((point_count, points.shape[1]), points.dtype, np.empty)
    arrays |= {
        "points": points.take(order, 0, ordered_points, "clip"),
        "point_of": point_indices,
        "runs": row_offsets,
        "rows": rows[row_order],
    }
    if groups is not None:
        arrays["groups"] = groups[row_order]
    arrays |= builder.build_search_arrays(space, arrays)
    return {name: make_readonly_view(array) for name, array in arrays.items()}


def search_segments(
    space: MetricSpace,
    segments: Iterable[SegmentArrays],
    values: Array,
    k: int,
    *,
    stop_flag: Array,
    excluded_groups: Array | None = None,
    early_stop_distances: Array | None = None,
    excludes_duplicates: bool = False,
) -> Neighbors:
    """Find the `k` nearest reference rows of each row of the finite `values`.

    Ties resolve to the lowest row. A query ignores the rows of its entry in `excluded_groups`, and
    with `excludes_duplicates` those at distance 0. Once its mean distance is at most its entry in
    `early_stop_distances` it may stop, with neighbors that are not the nearest. Another thread can
    set `stop_flag[0]` to cancel the search.
    """
    query_count = len(values)
    batch = QueryBatch(
        space.embed_rows(values, is_reference=False),
        make_readonly_view(
            np.full(query_count, NO_GROUP) if excluded_groups is None else excluded_groups
        ),
        make_readonly_view(
            np.full(query_count, -1.0) if early_stop_distances is None else early_stop_distances
        ),
        np.full((query_count, count_list_columns(k)), np.inf),
        np.full((query_count, count_list_columns(k)), NO_ROW),
        np.zeros(query_count, np.int64),
        stop_flag,
        int(k),
        int(excludes_duplicates),
    )
    searcher = fingerprint_index if space.metric == "tanimoto" else tree_search
    for arrays in segments:
        searcher.search_segment(space, arrays, batch)
    if k > MAX_SORTED_K:
        sort_lists(batch, np.empty((SORT_STACK_SIZE, 2), np.int64))
    distances, means = np.ascontiguousarray(batch.reduced_distances[:, :k]), np.empty(query_count)
    finalize_distances(distances, space.kernel_metric.code, means)
    return Neighbors(distances, np.ascontiguousarray(batch.neighbor_indices[:, :k]), means)
