"""Compute exact distances by direct differences in float64.

The search ranks by *reduced distance*: the squared distance, or the distance itself for Manhattan
and Tanimoto. Boxes and points use the same operations in the same order, and rounding is monotone,
so the reduced distance to a box never exceeds that to a point inside it.
"""

import math
from collections.abc import Callable

from adframe._arrays import Array
from adframe._kernels.jit import compile_kernel
from adframe._kernels.simd import F64, I64, Emitter, Pointer, Value, define_intrinsic
from adframe._kernels.structs import Metric

EUCLIDEAN, MANHATTAN, COSINE, TANIMOTO = range(4)
_LANES = 8  # the same on every CPU, so that a saved domain gives the same distances

type EmittedMetric = Metric[Pointer, Value]


def _sum_differences(
    emit: Emitter, load_difference: Callable[[Value, Value | None], Value], metric: EmittedMetric
) -> Value:
    """Sum the weighted differences of the numeric columns, and then of the category codes."""
    sums, weights = emit.make_variable(F64, 0, _LANES), metric.weights
    vector_stop, is_linear = metric.numeric_count & -_LANES, metric.code.equals(MANHATTAN)
    for condition, compute_term in ((is_linear, abs), (~is_linear, lambda x: x * x)):
        with emit.if_then(condition), emit.loop(0, vector_stop, _LANES) as column:
            sums.value += compute_term(load_difference(column, None) * weights.load(column, _LANES))
    with emit.loop(vector_stop, weights.shape[0], _LANES) as column:
        count, lanes = weights.shape[0] - column, emit.make_constant(I64, [*range(_LANES)], _LANES)
        limits = (lanes < metric.numeric_count - column).select(sums.value.broadcast(math.inf), 1)
        term = abs(load_difference(column, count)).min(limits) * weights.load(column, _LANES, count)
        sums.value += is_linear.select(term, term * term)
    return sums.value.sum_lanes().min(math.inf)  # infinity times a zero weight gives NaN


def subtract_interval(query: Value, low: Value, high: Value) -> Value:
    """Return `query` minus the nearest value in [low, high]."""
    return query - query.max(low).min(high)


def emit_reduced_distance(
    emit: Emitter,
    queries: Pointer,
    query: Value,
    points: Pointer,
    point: Value,
    next_point: Value,
    metric: EmittedMetric,
) -> Value:
    """Return the reduced distance from `query` to `point`, and prefetch `next_point`."""
    left, right = queries.get_row(query), points.get_row(point)

    def load_difference(column: Value, count: Value | None) -> Value:
        points.get_row(next_point).prefetch(column)
        return left.load(column, _LANES, count) - right.load(column, _LANES, count)

    return _sum_differences(emit, load_difference, metric)


compute_reduced_distance = define_intrinsic(float)(emit_reduced_distance)


def compute_box_bound(
    emit: Emitter, query: Pointer, boxes: Pointer, node: Value, metric: EmittedMetric
) -> Value:
    """Return the reduced distance from `query` to the bounding box of `node`."""
    operands = query, boxes.get_row(node * 2), boxes.get_row(node * 2 + 1)

    def load_difference(column: Value, count: Value | None) -> Value:
        return subtract_interval(*(operand.load(column, _LANES, count) for operand in operands))

    return _sum_differences(emit, load_difference, metric)


@define_intrinsic(float)
def compute_tanimoto_distance(
    emit: Emitter, queries: Pointer, query: Value, points: Pointer, point: Value
) -> Value:
    """Compare two rows of packed bits, which are padded to a multiple of four words."""
    intersection, union = emit.make_variable(I64, 0, 4), emit.make_variable(I64, 0, 4)
    with emit.loop(0, points.shape[1], 4) as word:
        left, right = queries.get_row(query).load(word, 4), points.get_row(point).load(word, 4)
        intersection.value += (left & right).count_bits()
        union.value += (left | right).count_bits()
    union_size = union.value.sum_lanes().max(1).cast_to(F64)
    return union_size.broadcast(1) - intersection.value.sum_lanes().cast_to(F64) / union_size


def convert_to_distance(emit: Emitter, reduced_distance: Value, metric_code: Value) -> Value:
    # For unit vectors, half the squared distance is one minus the cosine.
    scaled = metric_code.equals(COSINE).select(reduced_distance * 0.5, reduced_distance)
    return metric_code.equals(EUCLIDEAN).select(reduced_distance.call_math("sqrt"), scaled)


convert_scalar_to_distance = define_intrinsic(float)(convert_to_distance)


@compile_kernel
def sum_distances(queries: Array, points: Array, metric: Metric, sums: Array) -> None:
    """Add to `sums[i]` the distances from `queries[i]` to `points[:i]`."""
    for query in range(len(queries)):
        for point in range(query):
            reduced_distance = compute_reduced_distance(
                queries, query, points, point, point, metric
            )
            sums[query] += convert_scalar_to_distance(reduced_distance, metric.code)


@compile_kernel
def sum_tanimoto_distances(queries: Array, points: Array, sums: Array) -> None:
    """Add to `sums[i]` the Tanimoto distances from `queries[i]` to `points[:i]`."""
    for query in range(len(queries)):
        for point in range(query):
            sums[query] += compute_tanimoto_distance(queries, query, points, point)
