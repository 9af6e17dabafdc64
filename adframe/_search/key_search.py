"""Search a segment by its keys."""

import threading

import numpy as np

from adframe._arrays import Array, allocate_aligned
from adframe._kernels.kd_tree import STACK_SIZE
from adframe._kernels.keys import search, structs
from adframe._kernels.keys.leaf_scan import MARGIN
from adframe._kernels.keys.projection import compute_relative_error
from adframe._kernels.keys.structs import (
    LANES,
    MAX_LEAF_SIZE,
    SPAN_SIZE,
    KeyLayout,
    QueryKeys,
    Workspace,
)
from adframe._kernels.structs import STACK_FIELDS, QueryBatch, Tree
from adframe._kernels.top_k import MAX_SORTED_K
from adframe._search.kd_tree import assign_queries
from adframe._search.key_build import get_leaf_codes
from adframe._search.keys import compute_keys, get_key_layout, pack_byte_pairs
from adframe._search.metric_space import MetricSpace
from adframe._search.principal_axes import compute_candidate_budget
from adframe._search.segment import SegmentArrays, get_segment

_MAX_QUERY_NORM = 3000  # in units; beyond it, the margins would leave little to prune
_MIN_MARGIN = 1e-10  # in units; covers underflow, in keys and in exact distances
_MAX_RESIDUAL_RATIO = 3  # to the leaves' mean residual; a query above it is *off-axis*
_MIN_OFF_AXIS_COUNT, _SAMPLE_SIZE, _MAX_ABANDONED_FRACTION = 128, 16, 0.7
_thread_state = threading.local()


def search_keys(
    space: MetricSpace,
    arrays: SegmentArrays,
    batch: QueryBatch,
    order: Array,
    deduplicate: bool,
    *,
    may_abandon: bool,
) -> tuple[Array, Array]:
    """Search for the queries in `order`. Return those that need another search, and their leaves.

    These are the queries that are too distant for their keys. With `may_abandon`, they include
    those whose keys leave too many candidates, and all queries with long lists.
    """
    layout = get_key_layout(space, arrays)
    keys, norms = compute_keys(space, arrays, layout, batch.queries)
    query_leaves = assign_queries(arrays, keys, order)
    if not len(order) or (may_abandon and batch.k > MAX_SORTED_K):
        return order, query_leaves
    is_abandoned = np.zeros(len(order), bool)

    def search_subset(subset: Array | slice) -> None:
        indices = order[subset]
        queries = _prepare_queries(
            space,
            arrays,
            layout,
            batch,
            indices,
            query_leaves[subset],
            keys,
            norms[indices],
            may_abandon,
        )
        search.search_keys(
            get_segment(arrays), Tree(arrays["nodes"], arrays["key_boxes"]), layout,
            get_leaf_codes(arrays), space.kernel_metric, batch, queries, deduplicate,
            _get_workspace(),
        )  # fmt: skip
        is_abandoned[subset] = queries.budgets < 0

    if may_abandon and (off_axis := _find_off_axis_queries(arrays, keys, order)) is not None:
        # If most of a sample is abandoned, the others would only waste their budgets.
        sample, is_pending = off_axis[:: len(off_axis) // _SAMPLE_SIZE], np.ones(len(order), bool)
        search_subset(sample)
        is_pending[sample] = False
        if is_abandoned[sample].mean() > _MAX_ABANDONED_FRACTION:
            is_abandoned[off_axis] |= is_pending[off_axis]
        search_subset(is_pending & ~is_abandoned)
    else:
        search_subset(slice(None))
    return order[is_abandoned], query_leaves[is_abandoned]


def are_within_key_range(space: MetricSpace, arrays: SegmentArrays, queries: Array) -> bool:
    """Return True only if none of `queries` is too distant for its key."""
    width = space.embedded_numeric_count
    with np.errstate(over="ignore", invalid="ignore"):
        max_norm = (np.abs(queries[:, :width] - arrays["key_origin"]) @ space.weights[:width]).sum()
    return bool(max_norm < arrays["key_unit"][0] * _MAX_QUERY_NORM / 2)


def _find_off_axis_queries(arrays: SegmentArrays, keys: Array, order: Array) -> Array | None:
    """Return the offsets in `order` of the queries with large residuals, or None if few have."""
    if len(order) < _MIN_OFF_AXIS_COUNT:
        return None
    column = arrays["key_axes"].shape[1]
    max_residual = _MAX_RESIDUAL_RATIO * arrays["key_centers"][:, column].mean()
    offsets = np.flatnonzero(keys[order, column] > max_residual)
    return offsets if len(offsets) >= _MIN_OFF_AXIS_COUNT else None


def _prepare_queries(
    space: MetricSpace,
    arrays: SegmentArrays,
    layout: KeyLayout,
    batch: QueryBatch,
    order: Array,
    query_leaves: Array,
    keys: Array,
    norms: Array,
    may_abandon: bool,
) -> QueryKeys:
    width, axis_count = arrays["key_axes"].shape
    budget = (
        compute_candidate_budget(width, len(arrays["points"]), batch.k) if may_abandon else 2**62
    )
    is_near = norms < _MAX_QUERY_NORM
    sorted_keys = allocate_aligned((len(order), keys.shape[1]), np.float32, np.empty)
    keys.take(order, 0, sorted_keys, "clip")
    level_pairs = np.empty((len(order), 0), np.int32)
    if space.category_count:
        levels = sorted_keys[:, layout.category_offset :][:, : space.category_count]
        level_pairs = pack_byte_pairs(np.fmod(levels.astype(np.int32), structs.UNSEEN_LEVEL_BYTE))
    # A neighbor's norm exceeds the query's by at most their distance, which bounds its key's error.
    error = compute_relative_error(width, axis_count)
    return QueryKeys(
        batch_indices=order,
        leaves=query_leaves,
        keys=sorted_keys,
        level_pairs=level_pairs,
        excluded_groups=batch.excluded_groups[order],
        margins=norms * (2 * error * (1 + MARGIN)) + _MIN_MARGIN,
        budgets=np.where(is_near, budget, -1),
        limits=np.empty(len(order), np.float32),
        order=np.minimum(np.arange(len(order) + LANES), len(order) - 1),
        needs_node=np.empty(len(order) + LANES, np.int32),
        radius_factor=(1 + error) * (1 + MARGIN) / float(arrays["key_unit"][0]),
    )


def _get_workspace() -> Workspace:
    if not hasattr(_thread_state, "workspace"):
        _thread_state.workspace = _allocate_workspace()
    return _thread_state.workspace


def _allocate_workspace() -> Workspace:
    max_candidates = search.MAX_PENDING_CANDIDATES + LANES * MAX_LEAF_SIZE
    return Workspace(
        stack=np.empty((STACK_SIZE, STACK_FIELDS), np.int64),
        partial_sums=np.zeros(2 * LANES * LANES, np.float32),
        terms=np.empty(structs.TERM_FIELDS * LANES, np.float32),
        cutoffs=np.empty(structs.CUTOFF_FIELDS * LANES, np.int32),
        code_pairs=np.empty((LANES, structs.MAX_KEY_WIDTH // 2), np.int32),
        scores=allocate_aligned((LANES, structs.SCORE_STRIDE), np.int16, np.empty),
        span_masks=np.empty(MAX_LEAF_SIZE // SPAN_SIZE + 1, np.int64),
        candidate_queries=np.empty(max_candidates, np.int64),
        candidate_points=np.empty(max_candidates, np.int64),
        candidate_distances=np.empty(max_candidates),
        near_candidates=np.empty(max_candidates, np.int64),
    )
