"""Search a kd-tree of keys, for a batch of queries.

Each query searches its own leaf, and then the sibling of each ancestor, so its limit shrinks early.
Queries that share an ancestor descend its sibling together, and read each leaf from the cache.
"""

import numpy as np

from adframe._kernels import structs
from adframe._kernels.distance import subtract_interval
from adframe._kernels.jit import compile_kernel
from adframe._kernels.keys.candidates import (
    append_candidates,
    insert_candidates,
    mark_lowest_scores,
    update_limit,
)
from adframe._kernels.keys.leaf_scan import (
    Layout,
    Queries,
    load_group,
    quantize_group,
    score_group,
    set_high_cutoffs,
    sum_each_vector,
)
from adframe._kernels.keys.structs import (
    LANES,
    KeyLayout,
    LeafCodes,
    QueryKeys,
    Workspace,
)
from adframe._kernels.simd import (
    F32,
    I32,
    I64,
    Emitter,
    Pointer,
    Value,
    Variable,
    count_trailing_zeros,
    define_intrinsic,
)
from adframe._kernels.structs import CHILD, PARENT, ROOT, STACK_NODE, STACK_STOP, START, STOP
from adframe._kernels.top_k import NO_GROUP, prefetch_query

MAX_PENDING_CANDIDATES = 64
_CHUNK_SIZE = 2048  # the queries that descend together, whose keys stay in the cache


@define_intrinsic(int)
def _prune_queries(
    emit: Emitter,
    tree: structs.Tree[Pointer],
    node: Value,
    layout: Layout,
    queries: Queries,
    start: Value,
    stop: Value,
) -> Value:
    """Move the queries that need `node` to the front of `order[start:stop]`; return their end."""
    order, end, numeric_stop = queries.order, Variable(start), layout.category_offset
    node_group = tree.nodes[node, structs.GROUP]
    with emit.loop(start, stop, LANES) as first:
        group = load_group(order, first)
        keys = [queries.keys.get_row(query) for query in group]
        sums = [emit.make_variable(F32, 0, LANES) for _ in group]

        def subtract_box(column: Value) -> list[Value]:
            box = [tree.boxes.get_row(node * 2 + side).load(column, LANES) for side in range(2)]
            return [subtract_interval(key.load(column, LANES), *box) for key in keys]

        with emit.loop(0, numeric_stop, LANES, at_least_once=True) as column:
            for total, difference in zip(sums, subtract_box(column), strict=True):
                total.value = difference.call_math("fmuladd", difference, total.value)
        with emit.loop(numeric_stop, queries.keys.shape[1], LANES) as column:
            weights = layout.category_weights.load(column - numeric_stop, LANES)
            for total, difference in zip(sums, subtract_box(column), strict=True):
                total.value += (~difference.equals(0)).select(weights, 0)
        limits = emit.make_vector([queries.limits[query] for query in group])
        is_in_range = sum_each_vector([total.value for total in sums]) <= limits
        queries.needs_node.store(first, is_in_range.cast_to(I32))
    with emit.loop(start, stop) as index:
        query = order[index]
        is_eligible = ~queries.excluded_groups[query].equals(node_group)
        is_needed = queries.needs_node[index].cast_to(I64) & is_eligible.cast_to(I64)
        order[index], order[end.value] = order[end.value], query
        end.value += is_needed
    return end.value


@compile_kernel
def search_keys(
    segment: structs.Segment,
    tree: structs.Tree,
    layout: KeyLayout,
    leaves: LeafCodes,
    metric: structs.Metric,
    batch: structs.QueryBatch,
    queries: QueryKeys,
    deduplicate: bool,
    workspace: Workspace,
) -> None:
    """Update the top-k lists of `queries`.

    `deduplicate` is required if the lists may already contain rows of this segment.
    """
    nodes, order, stack, query_leaves = tree.nodes, queries.order, workspace.stack, queries.leaves
    query_count = len(query_leaves)
    for query in range(query_count):
        update_limit(batch, metric.code, queries, query)
    # The queries in `order[start:subtree_stop]` belong to `subtree`, and have searched all of it.
    subtree, start, subtree_stop = np.int64(ROOT), np.int64(0), np.int64(0)
    chunk_start, chunk_stop, top = np.int64(0), np.int64(0), np.int64(0)
    while not batch.stop_flag[0]:
        if top:
            top -= 1
            node, stop = stack[top, STACK_NODE], stack[top, STACK_STOP]
        elif subtree > ROOT:
            while (
                start > chunk_start
                and nodes[query_leaves[start - 1], START] >= nodes[subtree, START]
            ):
                start -= 1
            node, stop, subtree = subtree ^ 1, subtree_stop, nodes[subtree, PARENT]
            if stop < chunk_stop and nodes[query_leaves[stop], START] < nodes[subtree, STOP]:
                subtree = np.int64(ROOT)  # wait for the sibling's own queries, which are next
        elif subtree_stop < query_count:
            if subtree_stop == chunk_stop:
                chunk_start = chunk_stop
                chunk_stop = np.minimum(chunk_stop + _CHUNK_SIZE, query_count)
            start, node = subtree_stop, query_leaves[subtree_stop]
            while subtree_stop < chunk_stop and query_leaves[subtree_stop] == node:
                subtree_stop += 1
            subtree, stop = node, subtree_stop
        else:
            return
        stop = _prune_queries(tree, node, layout, queries, start, stop)
        child = nodes[node, CHILD]
        if child and stop > start:
            # The child nearer to the queries in tree order is searched first.
            is_right_first = nodes[query_leaves[start], START] > nodes[node, START]
            stack[top, STACK_NODE] = child + 1 - is_right_first
            stack[top + 1, STACK_NODE] = child + is_right_first
            stack[top, STACK_STOP] = stack[top + 1, STACK_STOP] = stop
            top += 2
            continue

        leaf, first_point = nodes[node, structs.LEAF_INDEX], nodes[node, START]
        own_leaf = query_leaves[start]
        leaf_size, count = nodes[node, STOP] - first_point, np.int64(0)
        for first in range(start, stop, LANES):
            for offset in range(first, min(first + LANES, stop) if node == own_leaf else first):
                prefetch_query(batch, queries.batch_indices[order[offset]])
            quantize_group(queries, first, stop, layout, tree.boxes, node, leaves, leaf, workspace)
            # A query with a loose limit takes its lowest scores first, and more in each pass.
            lanes, k = np.int64(-1), batch.k
            while lanes:
                set_high_cutoffs(queries, first, leaves.leaf_stats, leaf, workspace)
                if lanes < 0:
                    lanes = score_group(
                        queries, first, stop, layout, leaves, leaf, leaf_size, workspace
                    )
                loose_lanes = np.int64(0)
                while lanes:
                    lane = count_trailing_zeros(lanes)
                    lanes, query = lanes & lanes - 1, order[first + lane]
                    query_k = k + (queries.excluded_groups[query] != NO_GROUP)
                    marked_count, is_lowered = mark_lowest_scores(
                        workspace, lane, leaf_size, query_k
                    )
                    queries.budgets[query] -= marked_count
                    if queries.budgets[query] < 0:
                        queries.limits[query] = -1
                        continue
                    end = count + marked_count
                    append_candidates(workspace, count, end, lane, query, segment, first_point)
                    count, loose_lanes = end, loose_lanes | is_lowered << lane
                if loose_lanes or count > MAX_PENDING_CANDIDATES or first + LANES >= stop:
                    insert_candidates(
                        segment, metric, batch, queries, deduplicate, count, workspace
                    )
                    count = np.int64(0)
                lanes, k = loose_lanes, 4 * k
