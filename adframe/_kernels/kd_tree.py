"""Build a kd-tree over distinct points, and assign queries to its leaves.

Node 1 is the root, and children are pairs (2i, 2i + 1), so a node's sibling is `node ^ 1`.
Exactness depends only on the bounding boxes, which are computed after the points are ordered.
"""

import numpy as np

from adframe._arrays import Array
from adframe._kernels import structs
from adframe._kernels.jit import VECTOR_BYTES, compile_inline, compile_kernel
from adframe._kernels.simd import I64, Emitter, Pointer, Value, Variable, define_intrinsic
from adframe._kernels.structs import CHILD, GROUP, MIN_ROW, PARENT, ROOT, SPLIT_COLUMN, START, STOP

# Each child has at least 1/64 of its parent's points, and a segment has fewer than 2**31.
STACK_SIZE = 1400
_MAX_SAMPLE_SIZE = 96
_MAX_QUERY_SPLITS = 12
_LANES, _COMPRESS = 8, "llvm.x86.avx512.mask.compress.v8i64"
_MIN_PREFETCH_ROWS, _PREFETCH_DISTANCE = 2048, 48  # a smaller partition fits in the cache
_MIN_EXPLAINED_VARIANCE = 0.04  # the fraction required to split a leaf of the maximum size


@compile_inline
def _find_split_column(
    points: Array, sample: Array, weights: Array, limits: Array, center: Array, spread: Array
) -> int:
    """Return the column in which `sample` has the largest spread, and write its `center`."""
    fraction = 1 / len(sample)
    for column in range(len(center)):
        center[column] = spread[column] = 0.0
    for point in sample:
        for column in range(len(center)):
            center[column] += points[point, column] * fraction
    for point in sample:
        for column in range(len(center)):
            deviation = abs(points[point, column] - center[column])
            spread[column] += min(deviation, limits[column] / 4) * weights[column]
    best = 0
    for column in range(len(center)):
        if spread[column] > spread[best]:
            best = column
    return best


@compile_inline
def _compute_explained_variance(
    points: Array,
    sample: Array,
    weights: Array,
    limits: Array,
    split_column: int,
    center: Array,
    sums: Array,
) -> float:
    """Return the fraction of the variance of `sample` that lies between the sides of a split."""
    if limits[split_column] == 1:
        return 1.0  # the prefilter ignores category columns
    left_count, total, between = 0, 0.0, 0.0
    for column in range(len(center)):
        sums[column] = 0.0
    for point in sample:
        is_left = points[point, split_column] < center[split_column]
        left_count += is_left
        for column in range(len(center)):
            is_numeric = limits[column] > 1
            deviation = (points[point, column] - center[column]) * weights[column] * is_numeric
            sums[column] += deviation * is_left
            total += deviation * deviation
    for column in range(len(center)):
        between += sums[column] ** 2
    return between / total * len(sample) / (left_count * (len(sample) - left_count))


@compile_kernel
def build_tree(
    points: Array,
    weights: Array,
    limits: Array,
    target_leaf_size: int,
    max_leaf_size: int,
    order: Array,
    buffer: Array,
    center: Array,
    spread: Array,
    nodes: Array,
    splits: Array,
) -> int:
    """Partition `order` into leaves, fill the zeroed `nodes`, and return the node count.

    A node splits at the mean of its most spread column, which tends to lie between clusters.
    Between the two leaf sizes, it splits only if that explains enough variance. `limits` holds
    each column's maximum difference.
    """
    nodes[ROOT, STOP] = len(order)
    node, node_count = np.int64(ROOT), np.int64(ROOT + 1)
    while node:
        start, stop = nodes[node, START], nodes[node, STOP]
        size, column = stop - start, -1
        if size > target_leaf_size:
            sample_size = min(_MAX_SAMPLE_SIZE, 8 + size // 8)
            sample = order[start : stop : size // sample_size][:sample_size]
            column = _find_split_column(points, sample, weights, limits, center, spread)
            if size <= max_leaf_size:
                gain = _compute_explained_variance(
                    points, sample, weights, limits, column, center, spread
                )
                column = column if gain * size > _MIN_EXPLAINED_VARIANCE * max_leaf_size else -1
        if column < 0:
            while node & 1:  # depth first, so that nearby nodes have nearby indices
                node = nodes[node, PARENT]
            node += node > 0
            continue
        split = center[column]
        middle = _partition_rows(points, column, split, order, start, stop, buffer)
        # Unbalanced splits would produce a deep tree of small leaves.
        min_size = max(target_leaf_size // 8, size // 64)
        middle = min(max(middle, start + min_size), stop - min_size)
        child, node_count = node_count, node_count + 2
        nodes[node, CHILD], nodes[node, SPLIT_COLUMN], splits[node] = child, column, split
        nodes[child, START], nodes[child, STOP] = start, middle
        nodes[child + 1, START], nodes[child + 1, STOP] = middle, stop
        nodes[child, PARENT] = nodes[child + 1, PARENT] = node
        node = child
    return int(node_count)


@compile_kernel
def compute_bounding_boxes(segment: structs.Segment, nodes: Array, boxes: Array) -> None:
    """Fill `boxes`, and the MIN_ROW and GROUP of each node."""
    points, row_offsets, rows, groups = segment
    for node in range(len(nodes) - 1, 0, -1):
        child, start, stop = nodes[node, CHILD], nodes[node, START], nodes[node, STOP]
        source, first, end = (boxes, 2 * child, 2 * child + 4) if child else (points, start, stop)
        low, high = 2 * node, 2 * node + 1
        for column in range(points.shape[1]):
            boxes[low, column] = boxes[high, column] = source[first, column]
        for i in range(first + 1, end):
            for column in range(points.shape[1]):
                value, minimum, maximum = source[i, column], boxes[low, column], boxes[high, column]
                boxes[low, column] = value if value < minimum else minimum
                boxes[high, column] = value if value > maximum else maximum
        if child:
            row, group = min(nodes[child, MIN_ROW], nodes[child + 1, MIN_ROW]), nodes[child, GROUP]
            group = group if nodes[child + 1, GROUP] == group else structs.MIXED_GROUPS
        else:
            row, group = rows[row_offsets[start]], groups[row_offsets[start]]
            for offset in range(row_offsets[start], row_offsets[stop]):
                row = min(row, rows[offset])
                group = group if groups[offset] == group else structs.MIXED_GROUPS
        nodes[node, MIN_ROW], nodes[node, GROUP] = row, group


@define_intrinsic(int)
def _partition_rows(
    emit: Emitter,
    rows: Pointer,
    column: Value,
    split: Value,
    order: Pointer,
    start: Value,
    stop: Value,
    buffer: Pointer,
) -> Value:
    """Move the rows below `split` to the front of `order[start:stop]`, and return their end."""
    middle, right_count = Variable(start), emit.make_variable(I64, 0)
    split = split.cast_to(rows.element)

    def append_row(row: Value, key: Value) -> None:
        order[middle.value] = buffer[right_count.value] = row
        middle.value += (is_left := (key < split).cast_to(I64))
        right_count.value += is_left ^ 1

    vector_stop = start + (stop - start & -_LANES)
    with emit.loop(start, vector_stop, _LANES) as index:
        row_indices = [order[index + lane] for lane in range(_LANES)]
        keys = [rows[row, column] for row in row_indices]
        with emit.if_then(stop - index > _MIN_PREFETCH_ROWS):
            for lane in range(_LANES):
                rows.get_row(order[index + lane + _PREFETCH_DISTANCE]).prefetch(column)
        if VECTOR_BYTES == 64:
            is_left, vector = emit.make_vector(keys) < split, order.load(index, _LANES)
            for target, end, mask in (order, middle, is_left), (buffer, right_count, ~is_left):
                target.store(end.value, vector.call_llvm(_COMPRESS, vector, vector, mask))
                end.value += mask.pack_bits().count_bits()
        else:
            for row, key in zip(row_indices, keys, strict=True):
                append_row(row, key)
    with emit.loop(vector_stop, stop) as index:
        append_row(row := order[index], rows[row, column])
    with emit.loop(0, right_count.value) as index:
        order[middle.value + index] = buffer[index]
    return middle.value


@compile_kernel
def assign_queries(
    queries: Array,
    nodes: Array,
    splits: Array,
    max_queries: int,
    max_points: int,
    order: Array,
    query_nodes: Array,
    stack: Array,
) -> None:
    """Sort `order` by tree position, so that consecutive queries read the same cached leaves.

    `query_nodes[i]` gets the node of `order[i]`: a leaf, or a node with at most `max_points` points
    and `max_queries` queries. If `max_queries` is positive, a dense leaf's queries are sorted too.
    """
    node, start, stop = np.int64(ROOT), np.int64(0), np.int64(len(order))
    top, split_count = np.int64(0), np.int64(0)
    while True:
        child = nodes[node, CHILD]
        is_dense = 0 < 2 * max_queries < stop - start and split_count < _MAX_QUERY_SPLITS
        if (child or is_dense) and stop > start:
            column, split = nodes[node, SPLIT_COLUMN], splits[node]
            if not child:
                column, split, split_count = split_count % queries.shape[1], 0.0, split_count + 1
                for index in range(start, start + 4):
                    split += queries[order[index], column] / 4
            buffer = query_nodes[start:]
            middle = _partition_rows(queries, column, split, order, start, stop, buffer)
            if not start < middle < stop:
                node = child + (middle == start) if child else node
                continue
            if stop - start > max_queries or nodes[node, STOP] - nodes[node, START] > max_points:
                stack[top, structs.STACK_NODE] = child + 1 if child else node
                stack[top, structs.STACK_STOP] = stop
                stack[top, structs.STACK_SPLIT_COUNT] = split_count
                node, stop, top = child if child else node, middle, top + 1
                continue
        for index in range(start, stop):
            query_nodes[index] = node
        if not top:
            return
        top -= 1
        node, start, stop = stack[top, structs.STACK_NODE], stop, stack[top, structs.STACK_STOP]
        split_count = stack[top, structs.STACK_SPLIT_COUNT]
