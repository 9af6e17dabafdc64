"""Quantize the keys of each leaf to 7-bit codes, with one center and one step per leaf."""

import math

from adframe._arrays import Array
from adframe._kernels.jit import compile_kernel
from adframe._kernels.keys import structs
from adframe._kernels.keys.structs import LANES, SPAN_SIZE, KeyLayout, LeafCodes
from adframe._kernels.simd import (
    F32,
    F64,
    I8,
    I16,
    I32,
    Emitter,
    Pointer,
    Value,
    define_intrinsic,
)
from adframe._kernels.structs import CHILD, PARENT, ROOT, START, STOP

# With these limits, a pair of byte products and a point's NORM each fit an int16.
_MAX_CODE, _MAX_CODE_NORM = 64, 172
_MIN_RELATIVE_STEP = 1e-7  # keeps a query's squared norm in steps within float32
_PREFETCH_DISTANCE = 24
_MAX_OUTLIER_SPLITS, _MAX_UNSPLIT_SIZE = 6, 16
_OUTLIER_NORM_RATIO = 2.0  # to the mean distance from the leaf's mean
_MAX_RELATIVE_ERROR = 0.15  # of step * sqrt(width), to that mean distance

type _Layout = KeyLayout[Pointer, Value]


def _compute_squared_distance(emit: Emitter, key: Pointer, center: Pointer, stop: Value) -> Value:
    squares = emit.make_variable(F32, 0, LANES)
    with emit.loop(0, stop, LANES) as column:
        difference = key.load(column, LANES) - center.load(column, LANES)
        squares.value += difference * difference
    return squares.value.sum_lanes()


@define_intrinsic(float)
def _fit_quantizer(
    emit: Emitter,
    keys: Pointer,
    order: Pointer,
    nodes: Pointer,
    node: Value,
    layout: _Layout,
    boxes: Pointer,
    centers: Pointer,
    norms: Pointer,
) -> Value:
    """Write the box and center of `node`, and return its step.

    `norms` gets each point's distance from the mean. `centers[0]` is scratch space.
    """
    start, stop, numeric_stop = nodes[node, START], nodes[node, STOP], layout.category_offset
    low, high, mean = boxes.get_row(node * 2), boxes.get_row(node * 2 + 1), centers.get_row(0)
    with emit.loop(0, keys.shape[1], LANES) as column:
        minimum, maximum, total = (
            emit.make_variable(F32, value, LANES) for value in (math.inf, -math.inf, 0)
        )
        with emit.loop(start, stop, at_least_once=True) as index:
            key = keys.get_row(order[index]).load(column, LANES)
            minimum.value, maximum.value = minimum.value.min(key), maximum.value.max(key)
            total.value += key
        low.store(column, minimum.value)
        high.store(column, maximum.value)
        mean.store(column, total.value / (stop - start).cast_to(F32))
    widths, magnitudes, category_range = (emit.make_variable(F32, 0, LANES) for _ in range(3))
    with emit.loop(0, numeric_stop, LANES) as column:
        widths.value = widths.value.max(high.load(column, LANES) - low.load(column, LANES))
        magnitudes.value = magnitudes.value.max(abs(low.load(column, LANES)))
    with emit.loop(numeric_stop, keys.shape[1], LANES) as column:
        weights = layout.category_weights.load(column - numeric_stop, LANES)
        is_varying = low.load(column, LANES) < high.load(column, LANES)
        category_range.value += is_varying.select(weights, 0)
    # The mean keeps the norms small. It moves only as far as the codes' range requires.
    radius, center = widths.value.reduce_lanes(Value.max) * 0.5, centers.get_row(node)
    with emit.loop(0, numeric_stop, LANES) as column:
        limits = high.load(column, LANES) - radius, low.load(column, LANES) + radius
        center.store(column, mean.load(column, LANES).max(limits[0]).min(limits[1]))
    max_square = emit.make_variable(F32, 0)
    with emit.loop(start, stop, at_least_once=True) as index:
        key_row = keys.get_row(order[index])
        square = _compute_squared_distance(emit, key_row, mean, numeric_stop)
        norms[index - start] = square.call_math("sqrt")
        square = _compute_squared_distance(emit, key_row, center, numeric_stop)
        max_square.value = max_square.value.max(square)
    max_norm = (max_square.value + category_range.value.sum_lanes()).call_math("sqrt")
    min_step = magnitudes.value.reduce_lanes(Value.max).max(1) * _MIN_RELATIVE_STEP
    step = (radius * (1 / _MAX_CODE)).max(max_norm * (1 / _MAX_CODE_NORM)) + min_step
    return step.cast_to(F64)


@compile_kernel
def fit_quantizers(
    keys: Array,
    layout: KeyLayout,
    order: Array,
    nodes: Array,
    node_count: int,
    boxes: Array,
    centers: Array,
    steps: Array,
    norms: Array,
) -> int:
    """Fill each node's box and each leaf's center and step, and return the new node count.

    Outliers would make the step of a leaf too coarse for its other points. While `nodes` has room,
    they move to a new sibling leaf.
    """
    level_stop, split_count, node = node_count, 0, ROOT - 1
    while (node := node + 1) < node_count:
        if node == level_stop:
            level_stop, split_count = node_count, split_count + 1
        if nodes[node, CHILD]:
            continue
        step = steps[node] = _fit_quantizer(keys, order, nodes, node, layout, boxes, centers, norms)
        start, stop, total = nodes[node, START], nodes[node, STOP], 0.0
        for offset in range(stop - start):
            total += norms[offset]
        mean_norm, middle = total / (stop - start), start
        is_precise = step * math.sqrt(layout.numeric_count) <= _MAX_RELATIVE_ERROR * mean_norm
        is_precise |= stop - start <= _MAX_UNSPLIT_SIZE
        if is_precise or split_count == _MAX_OUTLIER_SPLITS or node_count == len(nodes):
            continue
        for index in range(start, stop):
            order[index], order[middle] = order[middle], order[index]
            middle += norms[index - start] <= _OUTLIER_NORM_RATIO * mean_norm
        if start < middle < stop:
            child, node_count = node_count, node_count + 2
            nodes[node, CHILD], nodes[child, PARENT], nodes[child + 1, PARENT] = child, node, node
            nodes[child, START], nodes[child, STOP] = start, middle
            nodes[child + 1, START], nodes[child + 1, STOP] = middle, stop
    for node in range(node_count - 1, 0, -1):
        low, left, right = 2 * node, 2 * nodes[node, CHILD], 2 * nodes[node, CHILD] + 2
        for column in range(boxes.shape[1] if left else 0):
            boxes[low, column] = min(boxes[left, column], boxes[right, column])
            boxes[low + 1, column] = max(boxes[left + 1, column], boxes[right + 1, column])
    return node_count


@define_intrinsic()
def _quantize_leaf(
    emit: Emitter,
    keys: Pointer,
    order: Pointer,
    start: Value,
    stop: Value,
    layout: _Layout,
    leaves: LeafCodes[Pointer],
    leaf: Value,
) -> None:
    center, stats = leaves.centers.get_row(leaf), leaves.leaf_stats.get_row(leaf)
    max_error, max_square = emit.make_variable(F32, 0), emit.make_variable(F32, 0)
    row_count, category_range = leaves.codes.shape[1], stats[structs.CATEGORY_RANGE]
    last_row = (layout.numeric_count + 1 >> 1) + structs.FIRST_PAIR - 1
    size = stop - start

    def get_slot_address(slot: Value) -> Pointer:
        span = leaves.first_spans[leaf] + slot / SPAN_SIZE
        return leaves.codes + (span * row_count * SPAN_SIZE + (slot & SPAN_SIZE - 1))

    def store_terms(output: Pointer, squared_norm: Value, bias: Value) -> None:
        for row, term in ((structs.NORM, squared_norm + category_range), (structs.BIAS, bias)):
            output[row * SPAN_SIZE] = term.cast_to(I32).cast_to(I16)

    with emit.loop(size, size + SPAN_SIZE - 1 & -SPAN_SIZE) as slot:  # padding gets high scores
        store_terms(
            get_slot_address(slot),
            category_range.broadcast(0),
            category_range * -0.5 + structs.MAX_SCORE,
        )
    with emit.loop(0, size, at_least_once=True) as slot:
        output, key = get_slot_address(slot), keys.get_row(order[start + slot])
        keys.get_row(order[(start + slot + _PREFETCH_DISTANCE).min(stop - 1)]).prefetch(0)
        errors, squares, sums = (emit.make_variable(F32, 0, LANES) for _ in range(3))
        with emit.loop(0, layout.category_offset, LANES) as column:
            value = center.load(column, LANES) - key.load(column, LANES)
            value *= stats[structs.INVERSE_STEP]
            code = value.call_math("rint").max(-_MAX_CODE).min(_MAX_CODE)
            errors.value += (value - code) * (value - code)
            squares.value += code * code
            sums.value += code
            pairs = code.cast_to(I32).cast_to(I8).view_as(I16, LANES // 2)
            for pair in reversed(range(LANES // 2)):  # the last row overwrites the padding
                row = ((column >> 1) + (pair + structs.FIRST_PAIR)).min(last_row)
                output[row * SPAN_SIZE] = pairs[pair]
        square = squares.value.sum_lanes()
        max_square.value = max_square.value.max(square)
        max_error.value = max_error.value.max(errors.value.sum_lanes())
        store_terms(output, square, sums.value.sum_lanes() * -structs.QUERY_ZERO_POINT)
        with emit.loop(last_row + 1, row_count) as row:
            levels = key.load(layout.category_offset + (row - last_row - 1) * 2, 2).cast_to(I32)
            level_bytes = levels - levels / structs.UNSEEN_LEVEL_BYTE * structs.UNSEEN_LEVEL_BYTE
            output[row * SPAN_SIZE] = level_bytes.cast_to(I8).view_as(I16)
    # The margins cover the float32 rounding above.
    stats[structs.MAX_ERROR] = max_error.value.call_math("sqrt") + 1e-3
    stats[structs.MAX_NORM] = max_square.value.call_math("sqrt") + 1e-3


@compile_kernel
def quantize_leaves(
    keys: Array, order: Array, leaf_nodes: Array, layout: KeyLayout, leaves: LeafCodes
) -> None:
    """Fill `leaves.codes`, and each leaf's MAX_ERROR and MAX_NORM."""
    for leaf in range(len(leaf_nodes)):
        start, stop = leaf_nodes[leaf, START], leaf_nodes[leaf, STOP]
        _quantize_leaf(keys, order, start, stop, layout, leaves, leaf)
