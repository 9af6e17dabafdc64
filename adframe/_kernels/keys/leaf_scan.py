"""Score the points of a leaf in 16-bit lanes, for a *group* of LANES queries.

In steps from the leaf's center, let p be a point's codes, and let a query q round to m * c. The
*score* is (|p|^2 + categories) / 2m - c.p, rounded down, which orders the points by their distance
from m * c. The scale m is large enough for every score to fit an int16; partial sums may wrap.
"""

import functools
import itertools
from collections.abc import Callable

from adframe._kernels.jit import VECTOR_BYTES
from adframe._kernels.keys import structs
from adframe._kernels.keys.structs import (
    LANES,
    MAX_SCORE,
    MIN_SCORE,
    SCORE_STRIDE,
    SPAN_SIZE,
    KeyLayout,
    LeafCodes,
    QueryKeys,
    Workspace,
)
from adframe._kernels.prefilter import add_byte_pairs
from adframe._kernels.simd import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Emitter,
    Index,
    Pointer,
    Value,
    Variable,
    define_intrinsic,
)

MARGIN = 1e-5  # covers the rounding of a float32 sum over the columns of a key
_MAX_QUERY_CODE = 126.9
_MAX_UNROUNDED_SCORE = 31_000  # rounding the query adds less than 1,100
_SCORE_LANES = VECTOR_BYTES // 2
_BLOCK_QUERIES = VECTOR_BYTES // 16  # with one span, eight accumulators

type Queries = QueryKeys[Pointer, Value]
type Layout = KeyLayout[Pointer, Value]


def sum_each_vector(vectors: list[Value]) -> Value:
    """Return a vector whose lane i is the sum of the lanes of `vectors[i]`."""
    # This is the pattern of x86's horizontal addition, which works within 128-bit halves.
    pairs, halves = ([0, 2, 8, 10, 4, 6, 12, 14], 1), ([0, 1, 2, 3, 8, 9, 10, 11], 4)
    for lanes, shift in (pairs, pairs, halves):
        vectors = [
            left.shuffle_lanes(right, lanes) + left.shuffle_lanes(right, [i + shift for i in lanes])
            for left, right in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    return vectors[0]


def load_group(order: Pointer, start: Value) -> list[Value]:
    """Return LANES queries from `start`. The caller ignores those past the end of its range."""
    return [order[start + lane] for lane in range(LANES)]


def _load_row(array: Pointer, row: int) -> Value:
    return array.load(row * LANES, LANES)


@define_intrinsic()
def quantize_group(
    emit: Emitter,
    queries: Queries,
    start: Value,
    stop: Value,
    layout: Layout,
    boxes: Pointer,
    node: Value,
    leaves: LeafCodes[Pointer],
    leaf: Value,
    workspace: Workspace[Pointer],
) -> None:
    """Fill the `terms`, `code_pairs` and norm multipliers of the group at `start`."""
    center, stats = leaves.centers.get_row(leaf), leaves.leaf_stats.get_row(leaf)
    terms, partial_sums, numeric_stop = (
        workspace.terms,
        workspace.partial_sums,
        layout.category_offset,
    )
    keys = [queries.keys.get_row(query) for query in load_group(queries.order, start)]

    squares = [emit.make_variable(F32, 0, LANES) for _ in keys]
    with emit.loop(0, numeric_stop, LANES) as column:
        origin = center.load(column, LANES)
        for key, total in zip(keys, squares, strict=True):
            value = (key.load(column, LANES) - origin) * stats[structs.INVERSE_STEP]
            total.value = value.call_math("fmuladd", value, total.value)
    squared_norm = sum_each_vector([total.value for total in squares])
    norm, max_norm = squared_norm.call_math("sqrt"), stats[structs.MAX_NORM]
    max_score = norm * max_norm + (max_norm * max_norm + stats[structs.CATEGORY_RANGE]) * 0.5
    scale = (norm * (1 / _MAX_QUERY_CODE)).max(max_score * (1 / _MAX_UNROUNDED_SCORE)).max(1)
    inverse_scale = scale.broadcast(1) / scale
    terms.store(structs.INVERSE_SCALE * LANES, inverse_scale * stats[structs.INVERSE_STEP])

    with emit.loop(0, stop.min(start + LANES) - start, at_least_once=True) as lane:
        key = queries.keys.get_row(queries.order[start + lane])
        factor, pairs = (
            terms[lane + structs.INVERSE_SCALE * LANES],
            workspace.code_pairs.get_row(lane),
        )
        errors, code_squares = (emit.make_variable(F32, 0, LANES) for _ in range(2))
        with emit.loop(0, numeric_stop, LANES) as column:
            value = (key.load(column, LANES) - center.load(column, LANES)) * factor
            code = value.call_math("rint")
            errors.value = (value - code).call_math("fmuladd", value - code, errors.value)
            code_squares.value = code.call_math("fmuladd", code, code_squares.value)
            code_bytes = (code.cast_to(I32) + structs.QUERY_ZERO_POINT).view_as(I8, 4 * LANES)
            # Each pair fills 32 bits, which a CPU can broadcast without a shuffle.
            pairs.store(column >> 1, code_bytes[[i // 4 * 8 + i % 2 * 4 for i in range(2 * LANES)]])
        partial_sums.store(lane * LANES, errors.value)
        partial_sums.store((lane + LANES) * LANES, code_squares.value)
    error, code_square = (
        sum_each_vector([_load_row(partial_sums, first + lane) for lane in range(LANES)])
        for first in (0, LANES)
    )

    base_distance = emit.make_variable(F32, 0, LANES)
    with emit.loop(numeric_stop, queries.keys.shape[1], LANES) as column:
        low, high = (boxes.get_row(node * 2 + side).load(column, LANES) for side in range(2))
        weights = low.equals(high).select(
            layout.category_weights.load(column - numeric_stop, LANES), 0
        )
        mismatches = [(~key.load(column, LANES).equals(low)).select(weights, 0) for key in keys]
        base_distance.value += sum_each_vector(mismatches)
    for row, term in (
        (structs.INVERSE_SCALE, inverse_scale),
        (structs.SQUARED_NORM, squared_norm),
        (structs.CODE_SQUARED_NORM, code_square * scale * scale),
        (structs.ERROR, (error.call_math("sqrt") + 1e-3) * scale),
        (structs.BASE_DISTANCE, base_distance.value),
    ):
        terms.store(row * LANES, term)
    multiplier = (inverse_scale * MAX_SCORE).cast_to(I32)
    workspace.cutoffs.store(structs.NORM_MULTIPLIER * LANES, multiplier * 0x10001)
    workspace.cutoffs.store(structs.LOW_CUTOFF * LANES, multiplier.broadcast(MIN_SCORE))


@define_intrinsic()
def set_high_cutoffs(
    emit: Emitter,
    queries: Queries,
    start: Value,
    leaf_stats: Pointer,
    leaf: Value,
    workspace: Workspace[Pointer],
) -> None:
    """Bound the score of any point within each query's limit, for the group at `start`."""
    stats, group = leaf_stats.get_row(leaf), load_group(queries.order, start)
    inverse_scale, squared_norm, code_squared_norm, error, base_distance = (
        _load_row(workspace.terms, row) for row in range(structs.TERM_FIELDS)
    )
    limit = emit.make_vector([queries.limits[query] for query in group])
    radius = (limit - base_distance * (1 - MARGIN)).max(0).call_math("sqrt")
    radius = radius * stats[structs.INVERSE_STEP] + stats[structs.MAX_ERROR]

    def bound_score(radius: Value, squared_norm: Value) -> Value:
        return radius * radius * (0.5 + MARGIN) - squared_norm * (0.5 - MARGIN)

    # The triangle inequality is tighter for a near query, and Cauchy-Schwarz for a distant one.
    cutoff = bound_score(radius + error, code_squared_norm).min(
        bound_score(radius, squared_norm) + error * stats[structs.MAX_NORM]
    )
    cutoff = (cutoff * inverse_scale + 0.1).call_math("floor").min(MAX_SCORE).max(MIN_SCORE)
    cutoff = (limit >= 0).select(cutoff, MIN_SCORE).cast_to(I32)
    workspace.cutoffs.store(structs.HIGH_CUTOFF * LANES, cutoff)


def _subtract_matches(weights: Value, total: Value, levels: Value, row: Value) -> Value:
    """Subtract from `total` the `weights` of the bytes that are equal in `levels` and `row`."""
    left, right = levels.view_as(I8, VECTOR_BYTES), row.view_as(I8, VECTOR_BYTES)
    return add_byte_pairs(total, weights, left.equals(right).select(left.broadcast(-1), 0))


@define_intrinsic(int)
def score_group(
    emit: Emitter,
    queries: Queries,
    start: Value,
    stop: Value,
    layout: Layout,
    leaves: LeafCodes[Pointer],
    leaf: Value,
    leaf_size: Value,
    workspace: Workspace[Pointer],
) -> Value:
    """Fill `scores`, and return a bit for each query of the group that has a candidate."""
    row_count, pair_count = leaves.codes.shape[1], layout.numeric_count + 1 >> 1
    first_span = leaves.codes + leaves.first_spans[leaf] * row_count * SPAN_SIZE
    weight_factor = leaves.leaf_stats[leaf, structs.WEIGHT_FACTOR].cast_to(I32).cast_to(I16)
    offsets, lane_count = range(0, SPAN_SIZE, _SCORE_LANES), (stop - start).min(LANES)

    def broadcast_pair(pair: Value) -> Value:
        return pair.splat(_SCORE_LANES // 2).view_as(I16, _SCORE_LANES)

    def score_span(lanes: list[Value], span: Pointer) -> list[list[Variable]]:
        def load_row(row: Index) -> list[Value]:
            return [(span + row * SPAN_SIZE).load(offset, _SCORE_LANES) for offset in offsets]

        def add_terms(row: Index, operands: list[Value], combine: Callable[..., Value]) -> None:
            for column, vector in enumerate(load_row(row)):
                for totals, operand in zip(sums, operands, strict=True):
                    totals[column].value = combine(totals[column].value, operand, vector)

        def scale_norm(norm: Value, multiplier: Value, bias: Value) -> Value:
            return (norm.cast_to(I32) * multiplier.cast_to(I32) >> 16).cast_to(I16) + bias

        sums = [[*map(Variable, load_row(structs.NORM))] for _ in lanes]
        with emit.if_then(queries.level_pairs.shape[1] > 0):
            for total in itertools.chain(*sums):
                total.value = total.value.broadcast(0)
            rows = [queries.level_pairs.get_row(queries.order[start + lane]) for lane in lanes]
            with emit.loop(0, queries.level_pairs.shape[1], at_least_once=True) as pair:
                weights = broadcast_pair(leaves.weight_pairs[leaf, pair])
                levels = [broadcast_pair(row[pair]) for row in rows]
                subtract_matches = functools.partial(_subtract_matches, weights)
                add_terms(pair + pair_count + structs.FIRST_PAIR, levels, subtract_matches)
            factors = [weight_factor] * len(lanes)
            add_terms(structs.NORM, factors, lambda total, factor, norm: total * factor + norm)
        multipliers = workspace.cutoffs + structs.NORM_MULTIPLIER * LANES
        add_terms(structs.BIAS, [broadcast_pair(multipliers[lane]) for lane in lanes], scale_norm)
        with emit.loop(0, pair_count, at_least_once=True) as pair:
            codes = [broadcast_pair(workspace.code_pairs[lane, pair]) for lane in lanes]
            add_terms(pair + structs.FIRST_PAIR, codes, add_byte_pairs)
        return sums

    lane_mask = emit.make_variable(I64, 0)
    with emit.loop(0, lane_count, _BLOCK_QUERIES, at_least_once=True) as first_lane:
        lanes = [first_lane + offset for offset in range(_BLOCK_QUERIES)]
        minima = [emit.make_variable(I16, MAX_SCORE, _SCORE_LANES) for _ in lanes]
        with emit.loop(0, leaf_size, SPAN_SIZE, at_least_once=True) as slot:
            sums = score_span(lanes, first_span + slot * row_count)
            for lane, minimum, totals in zip(lanes, minima, sums, strict=True):
                scores = [total.value for total in totals]
                for offset, vector in zip(offsets, scores, strict=True):
                    (workspace.scores + lane * SCORE_STRIDE + slot).store(offset, vector)
                minimum.value = minimum.value.min(functools.reduce(Value.min, scores))
        for lane, minimum in zip(lanes, minima, strict=True):
            cutoff = workspace.cutoffs[lane + structs.HIGH_CUTOFF * LANES].cast_to(I16)
            lane_mask.value |= ((minimum.value <= cutoff).pack_bits() > 0).cast_to(I64) << lane
    return lane_mask.value & (lane_count.broadcast(1) << lane_count) - 1
