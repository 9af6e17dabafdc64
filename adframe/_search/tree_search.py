"""Search a kd-tree segment: direct lookups first, then the key, packet or quantized search."""

import numpy as np

from adframe._arrays import Array, allocate_aligned, make_readonly_view
from adframe._kernels import duplicates, packet_search, quantized_search, structs
from adframe._kernels.kd_tree import STACK_SIZE
from adframe._kernels.packet_top_k import PACKET_SIZE
from adframe._kernels.prefilter import BLOCK_QUERIES, MASK_STRIDE, SCORE_STRIDE
from adframe._kernels.structs import QueryBatch, Tree
from adframe._kernels.top_k import MAX_SORTED_K, insert_point_ranges
from adframe._search import quantized_build, tree_build
from adframe._search.kd_tree import assign_queries
from adframe._search.key_search import are_within_key_range, search_keys
from adframe._search.metric_space import MetricSpace
from adframe._search.segment import SegmentArrays, get_segment, hash_points

# The quantized search reads each query again for every leaf, so a batch must fit in the cache.
_MAX_BATCH_SIZE = 3072
_MAX_COPY_WIDTH = 100
_MAX_SCAN_QUERY_COUNT, _MAX_SCAN_VALUE_COUNT = 2, 120_000
_SCAN_OVERHEAD_COLUMNS = 24  # the fixed cost of an exact distance equals that of this many columns


def search_segment(space: MetricSpace, arrays: SegmentArrays, batch: QueryBatch) -> None:
    """Update the top-k lists of `batch`."""
    if _prefers_scan(space, arrays, batch):
        points, starts = np.arange(len(arrays["points"])), np.zeros(len(batch.queries), np.int64)
        insert_point_ranges(
            get_segment(arrays),
            space.kernel_metric,
            batch,
            make_readonly_view(points),
            starts,
            starts + len(points),
        )
        return
    masked_batch, base_distances = _insert_rare_levels(space, arrays, batch)
    order, deduplicate = _insert_duplicates(arrays, batch), masked_batch is not batch
    is_quantized, has_keys = tree_build.uses_quantization(space, arrays), "key_axes" in arrays
    if has_keys:
        order, query_nodes = search_keys(
            space, arrays, masked_batch, order, deduplicate, may_abandon=is_quantized
        )
        deduplicate |= batch.k <= MAX_SORTED_K
    elif is_quantized:
        query_nodes = assign_queries(arrays, masked_batch.queries, order)
    else:
        query_nodes = _assign_packets(arrays, masked_batch, order)
    if not len(order):
        return
    if is_quantized:
        _search_in_batches(
            space, arrays, masked_batch, order, query_nodes, base_distances, deduplicate
        )
    else:
        _search_packets(space, arrays, masked_batch, order, query_nodes, deduplicate)


def _prefers_scan(space: MetricSpace, arrays: SegmentArrays, batch: QueryBatch) -> bool:
    """Return whether a scan gives the tree search's result in less than its setup time."""
    query_count, point_cost = len(batch.queries), len(space.weights) + _SCAN_OVERHEAD_COLUMNS
    is_small = query_count * len(arrays["points"]) * point_cost <= _MAX_SCAN_VALUE_COUNT
    if not is_small or query_count > _MAX_SCAN_QUERY_COUNT or batch.k > MAX_SORTED_K:
        return False
    # The packet search sums in another order, so a scan must never replace it.
    if tree_build.uses_quantization(space, arrays):
        return True
    return "key_axes" in arrays and are_within_key_range(space, arrays, batch.queries)


def _insert_rare_levels(
    space: MetricSpace, arrays: SegmentArrays, batch: QueryBatch
) -> tuple[QueryBatch, Array]:
    """Insert the points that share a rare level with a query.

    Return the batch with those levels masked as unseen, and the reduced distance that they add to
    all other points. Every box bound then includes it; otherwise one high-cardinality column would
    increase every search radius by its full weight.
    """
    base_distances, columns = (
        np.zeros(len(batch.queries)),
        tree_build.get_level_columns(space, arrays),
    )
    if not len(columns) or batch.k > MAX_SORTED_K:
        return batch, base_distances
    queries, segment = batch.queries.copy(), get_segment(arrays)
    for index, column in enumerate(columns):
        levels, codes = arrays["levels"][index], batch.queries[:, column]
        starts, stops = np.searchsorted(levels, codes), np.searchsorted(levels, codes, "right")
        weight = space.weights[column] ** (1 if space.metric == "manhattan" else 2)
        is_rare = (stops - starts <= tree_build.MAX_RARE_LEVEL_SIZE) & (weight > 0)
        stops, points = np.where(is_rare, stops, starts), arrays["by_level"][index]
        insert_point_ranges(segment, space.kernel_metric, batch, points, starts, stops)
        base_distances[is_rare] += weight
        queries[is_rare, column] = -1
    return batch._replace(queries=make_readonly_view(queries)), base_distances


def _insert_duplicates(arrays: SegmentArrays, batch: QueryBatch) -> Array:
    """Complete the queries that the duplicate table resolves, and return the others' indices."""
    remaining = np.arange(len(batch.queries))
    if (
        (table := arrays.get("equal")) is None
        or batch.excludes_duplicates
        or batch.k > MAX_SORTED_K
    ):
        return remaining
    segment, (words, slots) = get_segment(arrays), hash_points(batch.queries, table)
    keys = segment.points.view(np.int64)
    count = duplicates.insert_duplicates(words, slots, keys, table, segment, batch, remaining)
    return remaining[:count]


def _assign_packets(arrays: SegmentArrays, batch: QueryBatch, order: Array) -> Array:
    """Sort `order` in place by tree position, and return the subtree of each entry's packet."""
    width = batch.queries.shape[1]
    # A packet visits the union of its queries' leaves, so its subtree must be small. With wider
    # rows, each query needs more of those leaves in any case.
    max_points = (batch.k + 8) << min(max(5, width + 1), 31)
    query_nodes = assign_queries(arrays, batch.queries, order, PACKET_SIZE, max_points)
    if width > 5:  # full packets matter more than compact ones; the finer order is preserved
        query_nodes = assign_queries(arrays, batch.queries, order, 6 * PACKET_SIZE, 1 << 31)
    return query_nodes


def _search_packets(
    space: MetricSpace,
    arrays: SegmentArrays,
    batch: QueryBatch,
    order: Array,
    query_nodes: Array,
    deduplicate: bool,
) -> None:
    k, width = batch.k if batch.k <= MAX_SORTED_K else 1, len(space.weights)
    leaf_rows = packet_search.BLOCK_SIZE + packet_search.POINTS_PER_STEP
    offsets = np.cumsum([width, structs.LANE_STATE_FIELDS, k, k, leaf_rows, STACK_SIZE])
    buffer = allocate_aligned((offsets[-1], PACKET_SIZE), np.float64, np.empty)
    buffer[: offsets[3]] = 0  # subnormal values in unused lanes would slow the arithmetic
    queries, states, distances, indices, leaf_distances, bounds = np.split(buffer, offsets[:-1])
    stack, tree = np.empty(STACK_SIZE, np.int64), Tree(arrays["nodes"], arrays["boxes"])
    packet = structs.PacketWorkspace(
        queries, states, distances, indices.view(np.int64), leaf_distances, bounds, stack
    )
    segment, metric = get_segment(arrays), space.kernel_metric
    packet_search.search_packets(
        segment, tree, metric, batch, order, query_nodes, deduplicate, packet
    )


def _search_in_batches(
    space: MetricSpace,
    arrays: SegmentArrays,
    batch: QueryBatch,
    order: Array,
    query_leaves: Array,
    base_distances: Array,
    deduplicate: bool,
) -> None:
    if len(order) <= _MAX_BATCH_SIZE or len(space.weights) > _MAX_COPY_WIDTH:
        _search_leaves(space, arrays, batch, order, query_leaves, base_distances, deduplicate)
        return
    count = -(-len(order) // _MAX_BATCH_SIZE)
    for indices, leaves in zip(
        np.array_split(order, count), np.array_split(query_leaves, count), strict=True
    ):
        *inputs, distances, neighbors, sizes = (field.take(indices, 0) for field in batch[:-3])
        subset = QueryBatch._make(
            [*map(make_readonly_view, inputs), distances, neighbors, sizes, *batch[-3:]]
        )
        _search_leaves(
            space,
            arrays,
            subset,
            np.arange(len(indices)),
            leaves,
            base_distances[indices],
            deduplicate,
        )
        batch.reduced_distances[indices], batch.neighbor_indices[indices] = distances, neighbors
        batch.list_sizes[indices] = sizes


def _search_leaves(
    space: MetricSpace,
    arrays: SegmentArrays,
    batch: QueryBatch,
    order: Array,
    query_leaves: Array,
    base_distances: Array,
    deduplicate: bool,
) -> None:
    query_count, quantized = len(batch.queries), quantized_build.get_quantized_points(arrays)
    buffers = quantized_build.allocate_code_buffers(
        space.embedded_numeric_count, query_count + BLOCK_QUERIES, quantized.bit_width
    )
    states = np.empty((query_count, structs.QUERY_STATE_FIELDS), np.int64)
    workspace: structs.Workspace = structs.Workspace(
        query_states=states,
        float_states=states.view(np.float64),
        needs_node=np.empty(query_count, np.int64),
        stack=np.empty((STACK_SIZE, structs.STACK_FIELDS), np.int64),
        integer_terms=np.zeros((structs.INTEGER_TERM_FIELDS, BLOCK_QUERIES), np.int32),
        float_terms=np.zeros((structs.FLOAT_TERM_FIELDS, BLOCK_QUERIES), np.float32),
        scores=allocate_aligned((BLOCK_QUERIES, SCORE_STRIDE), np.float32, np.empty),
        lane_masks=allocate_aligned((BLOCK_QUERIES, MASK_STRIDE), np.uint8),
        candidates=np.empty(SCORE_STRIDE, np.int64),
        candidate_distances=np.empty(SCORE_STRIDE),
    )
    quantized_search.search_leaves(
        get_segment(arrays), Tree(arrays["nodes"], arrays["boxes"]), quantized, space.kernel_metric,
        batch, order, query_leaves, base_distances, deduplicate, buffers, workspace,
    )  # fmt: skip
