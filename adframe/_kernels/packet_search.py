"""Search a kd-tree with small leaves, for a *packet* of nearby queries, one in each SIMD lane.

A packet searches the subtree that contains its queries, and then ascends to the root. It enters a
node if any lane needs it. Every distance is exact and insertion is branchless, so the lanes share
the cost of branch mispredictions and cache misses.
"""

import math
from collections.abc import Callable

from adframe._arrays import Array
from adframe._kernels import packet_top_k, structs
from adframe._kernels.distance import MANHATTAN, EmittedMetric, subtract_interval
from adframe._kernels.jit import compile_inline, compile_kernel
from adframe._kernels.packet_top_k import PACKET_SIZE, Packet, load_lanes
from adframe._kernels.simd import (
    F64,
    I64,
    Emitter,
    Pointer,
    Value,
    count_trailing_zeros,
    define_intrinsic,
)
from adframe._kernels.structs import CHILD, LIMIT, START, Segment, Tree
from adframe._kernels.top_k import MAX_SORTED_K, insert_candidate, prefetch_query

POINTS_PER_STEP = 4
BLOCK_SIZE = 32  # a larger leaf is searched in blocks of this many points
_STACK_BASE = 2  # the rows of `bounds` below this hold the bounds of the current sibling pair


def _sum_differences(
    emit: Emitter,
    subtract: Callable[[Value, Value], list[Value]],
    count: int,
    queries: Pointer,
    metric: EmittedMetric,
) -> list[Value]:
    """Return `count` reduced distances per lane; `subtract` gives one column's differences."""
    totals = [emit.make_variable(F64, 0, PACKET_SIZE) for _ in range(count)]
    is_linear, is_clipped = metric.code.equals(MANHATTAN), metric.needs_clipping
    branches: list[tuple[Value, bool, Callable[[Value], Value]]] = [
        (~is_clipped & ~is_linear, False, lambda x: x * x),
        (~is_clipped & is_linear, False, abs),
        (is_clipped, True, lambda x: is_linear.select(x, x * x)),
    ]
    for condition, clip, compute_term in branches:
        with emit.if_then(condition), emit.loop(0, queries.shape[0], at_least_once=True) as column:
            weight, limit = metric.weights[column], metric.max_differences[column]
            differences = subtract(load_lanes(queries, column), column)
            for total, value in zip(totals, differences, strict=True):
                total.value += compute_term((abs(value).min(limit) if clip else value) * weight)
    return [total.value for total in totals]


@define_intrinsic()
def _compute_sibling_bounds(
    emit: Emitter, packet: Packet, boxes: Pointer, left: Value, metric: EmittedMetric
) -> None:
    """Write the lower bounds for the nodes `left` and `left + 1` to rows 0 and 1 of `bounds`."""

    def subtract_boxes(values: Value, column: Value) -> list[Value]:
        limits = [boxes[left * 2 + i, column] for i in range(4)]
        return [subtract_interval(values, *limits[:2]), subtract_interval(values, *limits[2:])]

    for row, bound in enumerate(_sum_differences(emit, subtract_boxes, 2, packet.queries, metric)):
        packet.bounds.store(row * PACKET_SIZE, bound)


def _find_lanes_for_node(packet: Packet, bound: Value, nodes: Pointer, node: Value) -> Value:
    """Return a bit for each lane that needs `node`, given the lanes' lower `bound`."""
    is_in_range = packet_top_k.is_within_limit(packet, bound, nodes[node, structs.MIN_ROW])
    is_excluded = packet_top_k.is_group_excluded(packet, nodes[node, structs.GROUP])
    return (is_in_range & ~is_excluded).pack_bits()


@define_intrinsic(int)
def _is_node_needed(
    emit: Emitter, packet: Packet, top: Value, nodes: Pointer, node: Value
) -> Value:
    return _find_lanes_for_node(packet, load_lanes(packet.bounds, top), nodes, node)


@define_intrinsic(int)
def _push_siblings(
    emit: Emitter, packet: Packet, top: Value, nodes: Pointer, left: Value, visited: Value
) -> Value:
    """Push the needed siblings, with the one nearer to most lanes last, and return the new top."""
    bounds = [load_lanes(packet.bounds, side) for side in range(2)]
    masks = [_find_lanes_for_node(packet, bounds[side], nodes, left + side) for side in range(2)]
    nearer = [(bounds[side] < bounds[1 - side]).pack_bits() & masks[side] for side in range(2)]
    swap = nearer[0].count_bits() > nearer[1].count_bits()
    for side in range(2):
        node = packet.stack[top] = left + (swap.cast_to(I64) ^ side)
        packet.bounds.store(top * PACKET_SIZE, swap.select(bounds[1 - side], bounds[side]))
        is_needed = (swap.select(masks[1 - side], masks[side]) > 0) & ~node.equals(visited)
        top += is_needed.cast_to(I64)
    return top


@define_intrinsic()
def _prefetch_node(
    emit: Emitter, segment: Segment[Pointer], tree: Tree[Pointer], node: Value
) -> None:
    """Prefetch what a visit to `node` reads: in a large tree, each read is a cache miss."""
    child, start, points = tree.nodes[node, CHILD], tree.nodes[node, START], segment.points
    for offset in range(0, 16, 8):
        tree.nodes.get_row(child).prefetch(offset)
        tree.boxes.get_row(child * 2).prefetch(offset)
        for array in (segment.row_offsets, segment.rows):
            array.prefetch(start + offset)
    for offset in range(0, 48, 8):
        points.get_row(start).prefetch(offset)
    with emit.if_then(points.shape[1] > 6):
        width = points.shape[1].min(128)
        with emit.if_then(child > 0), emit.loop(16, width * 4, 8) as index:
            tree.boxes.get_row(child * 2).prefetch(index)
        with emit.if_then(child.equals(0)), emit.loop(48, width * 2 * POINTS_PER_STEP, 8) as index:
            points.get_row(start).prefetch(index)


@define_intrinsic(int)
def _compute_leaf_distances(
    emit: Emitter, packet: Packet, points: Pointer, start: Value, stop: Value, metric: EmittedMetric
) -> Value:
    """Fill `leaf_distances`, and return a bit for each point that is within some lane's limit."""
    candidates, limit = emit.make_variable(I64, 0), load_lanes(packet.lane_states, LIMIT)
    with emit.loop(0, stop - start, POINTS_PER_STEP, at_least_once=True) as offset:
        rows = [points.get_row((start + offset + i).min(stop - 1)) for i in range(POINTS_PER_STEP)]

        def subtract_points(values: Value, column: Value) -> list[Value]:
            points.get_row(start + offset + 2 * POINTS_PER_STEP).prefetch(column * POINTS_PER_STEP)
            return [values - row[column] for row in rows]

        distances = _sum_differences(emit, subtract_points, POINTS_PER_STEP, packet.queries, metric)
        for i, distance in enumerate(distances):
            packet.leaf_distances.store((offset + i) * PACKET_SIZE, distance)
            candidates.value |= ((distance <= limit).pack_bits() > 0).cast_to(I64) << (offset + i)
    return candidates.value & ((emit.make_constant(I64, 1) << (stop - start)) - 1)


@compile_inline
def _append_to_long_lists(
    segment: Segment,
    point: int,
    batch: structs.QueryBatch,
    order: Array,
    start: int,
    packet: structs.PacketWorkspace,
    leaf_offset: int,
) -> None:
    """Insert `point` for each query of the packet at `order[start]`, and update the limits."""
    for lane in range(PACKET_SIZE):
        distance = packet.leaf_distances[leaf_offset, lane]
        if distance <= packet.lane_states[LIMIT, lane]:
            query = order[start + lane]
            insert_candidate(segment, point, distance, batch, query, False)
            packet.lane_states[LIMIT, lane] = batch.reduced_distances[query, -1]
            packet.neighbor_indices[0, lane] = batch.neighbor_indices[query, -1]


@compile_kernel
def search_packets(
    segment: Segment,
    tree: Tree,
    metric: structs.Metric,
    batch: structs.QueryBatch,
    order: Array,
    query_nodes: Array,
    deduplicate: bool,
    packet: structs.PacketWorkspace,
) -> None:
    """Update the top-k lists of the queries in `order`, which start at `query_nodes`.

    `deduplicate` is required if the lists may already contain rows of this segment.
    """
    nodes, states, row_offsets = tree.nodes, packet.lane_states, segment.row_offsets
    stop, has_long_lists = 0, batch.k > MAX_SORTED_K
    while stop < len(order) and not batch.stop_flag[0]:
        start, subtree, may_stop = stop, query_nodes[stop], 0
        while stop < min(start + PACKET_SIZE, len(order)) and query_nodes[stop] == subtree:
            may_stop |= packet_top_k.load_query(packet, stop - start, batch, order[stop])
            prefetch_query(batch, order[min(stop + PACKET_SIZE, len(order) - 1)])
            stop += 1
        for lane in range(PACKET_SIZE):
            packet.bounds[_STACK_BASE, lane] = 0.0
            states[LIMIT, lane] = states[LIMIT, lane] if lane < stop - start else -1.0
        packet.stack[_STACK_BASE], top, active_lanes = subtree, _STACK_BASE + 1, 1
        may_stop = 0 if has_long_lists else may_stop
        is_list_full = packet.reduced_distances[-1, 0] < math.inf
        if may_stop and (is_list_full or states[structs.EARLY_STOP_DISTANCE, 0] == math.inf):
            active_lanes = packet_top_k.update_active_lanes(packet, metric.code)
        while active_lanes and (top > _STACK_BASE or subtree != structs.ROOT):
            if top > _STACK_BASE:
                top -= 1
                node = packet.stack[top]
                if not _is_node_needed(packet, top, nodes, node):
                    continue
                left, visited = nodes[node, CHILD], 0
            else:
                left, visited, subtree = subtree & -2, subtree, nodes[subtree, structs.PARENT]
            if left:
                _prefetch_node(segment, tree, left)
                _prefetch_node(segment, tree, left + 1)
                _compute_sibling_bounds(packet, tree.boxes, left, metric)
                top = _push_siblings(packet, top, nodes, left, visited)
                continue
            leaf_stop = nodes[node, structs.STOP]
            for first_point in range(nodes[node, START], leaf_stop, BLOCK_SIZE):
                block_stop = min(first_point + BLOCK_SIZE, leaf_stop)
                candidates = remaining = _compute_leaf_distances(
                    packet, segment.points, first_point, block_stop, metric
                )
                while remaining:
                    i = count_trailing_zeros(remaining)
                    remaining &= remaining - 1
                    point = first_point + i
                    if has_long_lists:
                        _append_to_long_lists(segment, point, batch, order, start, packet, i)
                        continue
                    if batch.excludes_duplicates:
                        packet_top_k.exclude_duplicates(packet, i)
                    offset, row_stop, lanes = row_offsets[point], row_offsets[point + 1], 1
                    while (row_stop - offset) * lanes:  # one predictable branch, instead of two
                        row, group = segment.rows[offset], segment.groups[offset]
                        lanes = packet_top_k.insert_row(packet, i, row, group, deduplicate)
                        offset += 1
                if may_stop and candidates:
                    active_lanes = packet_top_k.update_active_lanes(packet, metric.code)
        for index in range(start, start if has_long_lists else stop):
            packet_top_k.store_query(packet, index - start, batch, order[index])
