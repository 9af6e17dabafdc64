"""Search a kd-tree with large quantized leaves, for a batch of queries.

Each query first searches the leaf that contains it, which gives it a small distance limit. The
batch then descends the tree together, and each node prunes the queries that its bounding box
excludes. In a leaf, the prefilter selects the candidates that get an exact distance.
"""

import numpy as np

from adframe._arrays import Array
from adframe._kernels import structs
from adframe._kernels.distance import EmittedMetric, compute_box_bound, compute_reduced_distance
from adframe._kernels.jit import compile_kernel
from adframe._kernels.prefilter import (
    BLOCK_QUERIES,
    SPAN_SIZE,
    compute_cutoff,
    estimate_top_k_cutoff,
    extract_candidates,
    find_candidate_spans,
    score_leaf,
    set_query_terms,
)
from adframe._kernels.quantization import quantize_query
from adframe._kernels.simd import I64, Emitter, Pointer, Value, Variable, define_intrinsic
from adframe._kernels.structs import CODE_ROW, LAST_ROW, LIMIT, STACK_NODE, STACK_STOP
from adframe._kernels.top_k import insert_candidate, is_finished


@define_intrinsic(int)
def _prune_queries(
    emit: Emitter,
    tree: structs.Tree[Pointer],
    node: Value,
    visited_leaf: Value,
    metric: EmittedMetric,
    queries: Pointer,
    order: Pointer,
    start: Value,
    stop: Value,
    workspace: structs.Workspace[Pointer],
) -> Value:
    """Move the queries that need `node` to the front of `order[start:stop]`; return their end.

    A query whose own leaf is `visited_leaf` has already searched it.
    """
    min_row, group = tree.nodes[node, structs.MIN_ROW], tree.nodes[node, structs.GROUP]
    bound_budget, pruned_count = emit.make_variable(I64, 16), emit.make_variable(I64, 0)
    with emit.loop(start, stop) as index:
        query, bound = order[index], emit.make_variable(I64, 0)
        state = workspace.query_states.get_row(query)
        limit, last_row = state[LIMIT], state[LAST_ROW]
        is_excluded = state[structs.EXCLUDED_GROUP].equals(group)
        is_visited = state[structs.QUERY_LEAF].equals(visited_leaf)
        # While boxes prune nothing, as on high-dimensional noise, only 1 bound in 16 is computed.
        with emit.if_then((bound_budget.value > 0) | (index & 15).equals(0)):
            distance = compute_box_bound(emit, queries.get_row(query), tree.boxes, node, metric)
            bound.value = distance.view_as(I64)
        is_in_range = bound.value - (min_row < last_row).cast_to(I64) < limit
        workspace.needs_node[index] = (is_in_range & ~is_excluded & ~is_visited).cast_to(I64)
        pruned_count.value += (~is_in_range & (limit >= 0)).cast_to(I64)
        bound_budget.value -= 1
        with emit.if_then((index & 15).equals(15)):
            has_pruned = pruned_count.value > 0
            bound_budget.value = has_pruned.select(emit.make_constant(I64, 64), bound_budget.value)
            pruned_count.value = emit.make_constant(I64, 0)
    end = Variable(start)
    with emit.loop(start, stop) as index:
        order[index], order[end.value] = order[end.value], order[index]
        end.value += workspace.needs_node[index]
    return end.value


@compile_kernel
def search_leaves(
    segment: structs.Segment,
    tree: structs.Tree,
    quantized: structs.QuantizedPoints,
    metric: structs.Metric,
    batch: structs.QueryBatch,
    order: Array,
    query_leaves: Array,
    base_distances: Array,
    deduplicate: bool,
    buffers: structs.CodeBuffers,
    workspace: structs.Workspace,
) -> None:
    """Update the top-k lists of the queries in `order`, whose leaves are `query_leaves`.

    `base_distances` is what each query's rare categories add to every reduced distance. A query's
    codes for the shared quantizer 0 are cached in its own row of `buffers`; the rows after those
    are for the other quantizers. A query that is too distant to quantize bypasses the prefilter.
    `deduplicate` is required if the lists may already contain rows of this segment.
    """
    queries, distances, indices = batch.queries, batch.reduced_distances, batch.neighbor_indices
    states, limits, stack = workspace.query_states, workspace.float_states, workspace.stack
    candidates, candidate_distances = workspace.candidates, workspace.candidate_distances
    nodes, stats, terms, k = tree.nodes, buffers.stats, workspace.integer_terms, distances.shape[1]
    for index in range(len(order)):
        query = order[index]
        finished = is_finished(batch, query, metric.code)
        limits[query, LIMIT] = -1.0 if finished else distances[query, k - 1]
        states[query, LAST_ROW] = indices[query, k - 1]
        states[query, structs.EXCLUDED_GROUP] = batch.excluded_groups[query]
        states[query, structs.QUERY_LEAF], stats[query, structs.SCALE] = query_leaves[index], -1.0
    stack[0, STACK_NODE], stack[0, STACK_STOP] = structs.ROOT, len(order)
    top, started_count = np.int64(1), np.int64(0)
    while top:
        if started_count < len(order):
            start, node, visited_leaf = started_count, query_leaves[started_count], np.int64(0)
            while started_count < len(order) and query_leaves[started_count] == node:
                started_count += 1
            stop = started_count
        else:
            top -= 1
            start, node, stop = np.int64(0), stack[top, STACK_NODE], stack[top, STACK_STOP]
            visited_leaf = node
        stop = _prune_queries(
            tree, node, visited_leaf, metric, queries, order, start, stop, workspace
        )
        if stop == start:
            continue
        child = nodes[node, structs.CHILD]
        if child:
            stack[top, STACK_NODE], stack[top + 1, STACK_NODE] = child + 1, child
            stack[top, STACK_STOP] = stack[top + 1, STACK_STOP] = stop
            top += 2
            continue

        leaf, first_point = nodes[node, structs.LEAF_INDEX], nodes[node, structs.START]
        leaf_size = nodes[node, structs.STOP] - first_point
        slot_count = (leaf_size + SPAN_SIZE - 1) & -SPAN_SIZE
        quantizer = quantized.leaf_layouts[leaf, structs.QUANTIZER]
        inverse_unit = quantized.leaf_stats[leaf, structs.INVERSE_UNIT]
        for block_start in range(start, stop, BLOCK_QUERIES):
            if batch.stop_flag[0]:
                return
            block_size = min(BLOCK_QUERIES, int(stop - block_start))
            for i in range(block_size):
                query = order[block_start + i]
                row = terms[CODE_ROW, i] = len(queries) + i if quantizer else query
                if quantizer or stats[row, structs.SCALE] < 0:
                    quantize_query(queries, query, metric.weights, quantized, leaf, buffers, row)
            for i in range(block_size):
                query = order[block_start + i]
                norm = stats[terms[CODE_ROW, i], structs.SQUARED_NORM]
                limit, base = limits[query, LIMIT], base_distances[query]
                cutoff = compute_cutoff(norm, limit, inverse_unit, base)
                set_query_terms(workspace, i, stats, quantized.leaf_stats, leaf, cutoff)
            first_slot = quantized.leaf_layouts[leaf, structs.FIRST_SLOT]
            score_leaf(quantized, first_slot, slot_count, buffers, workspace)
            for i in range(block_size):
                query, span_mask = order[block_start + i], np.int64(-1)
                cutoff = min_cutoff = np.float64(workspace.float_terms[structs.CUTOFF, i])
                is_quantized = workspace.float_terms[structs.QUERY_SCALE, i] > 0
                if is_quantized:
                    span_mask = find_candidate_spans(workspace.lane_masks, i, slot_count)
                if span_mask and is_quantized and slot_count > SPAN_SIZE:
                    # The highest scores are evaluated first, which raises the cutoff for the rest.
                    count = batch.k + (batch.excluded_groups[query] >= 0)
                    cutoff = estimate_top_k_cutoff(workspace, i, slot_count, count, cutoff)
                while span_mask:
                    base = base_distances[query]
                    count = extract_candidates(
                        workspace, i, span_mask, leaf_size, cutoff, is_quantized
                    )
                    for j in range(count):
                        point = first_point + candidates[j]
                        next_point = first_point + candidates[min(j + 1, count - 1)]
                        candidate_distances[j] = compute_reduced_distance(
                            queries, query, segment.points, point, next_point, metric
                        )
                    for j in range(count):
                        distance = candidate_distances[j]
                        if distance <= distances[query, k - 1]:
                            point = first_point + candidates[j]
                            insert_candidate(segment, point, distance, batch, query, deduplicate)
                    limit = limits[query, LIMIT] = distances[query, k - 1]
                    states[query, LAST_ROW] = indices[query, k - 1]
                    if is_finished(batch, query, metric.code):
                        limits[query, LIMIT] = -1.0
                        break
                    if not cutoff > min_cutoff:
                        break
                    norm = stats[terms[CODE_ROW, i], structs.SQUARED_NORM]
                    min_cutoff = compute_cutoff(norm, limit, inverse_unit, base)
                    if not cutoff > min_cutoff:
                        break
                    cutoff = min_cutoff
