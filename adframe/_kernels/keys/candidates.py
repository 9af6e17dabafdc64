"""Select a query's candidates from its scores in a leaf, and insert them at exact distances."""

from adframe._kernels.distance import EmittedMetric, emit_reduced_distance
from adframe._kernels.jit import compile_inline
from adframe._kernels.keys.leaf_scan import Queries
from adframe._kernels.keys.structs import (
    HIGH_CUTOFF,
    LANES,
    LOW_CUTOFF,
    MAX_LEAF_SIZE,
    MAX_SCORE,
    SPAN_SIZE,
    Workspace,
)
from adframe._kernels.selection import EmittedBatch
from adframe._kernels.simd import (
    F32,
    I16,
    I32,
    I64,
    Emitter,
    Pointer,
    Value,
    Variable,
    define_intrinsic,
)
from adframe._kernels.structs import Segment
from adframe._kernels.top_k import emit_finish_test, emit_insertion

_MAX_ESTIMATED_K = SPAN_SIZE - 8
_BISECTION_STEPS = 7
_MAX_PREFETCH_COLUMNS = 64
_SPAN_SHIFT = SPAN_SIZE.bit_length() - 1
_MAX_SPANS = MAX_LEAF_SIZE // SPAN_SIZE  # this entry of `span_masks` marks the nonzero others


@define_intrinsic(int)
def _mark_candidates(
    emit: Emitter, workspace: Workspace[Pointer], lane: Value, leaf_size: Value
) -> Value:
    """Mark in `span_masks` the points between the cutoffs of `lane`, and count them."""
    low, high = (workspace.cutoffs[lane + row * LANES] for row in (LOW_CUTOFF, HIGH_CUTOFF))
    count, spans, masks = (
        emit.make_variable(I64, 0),
        emit.make_variable(I64, 0),
        workspace.span_masks,
    )
    # With wrapping arithmetic, one comparison tests both ends of the range.
    shift, limit = (high - MAX_SCORE).cast_to(I16), (low - high + MAX_SCORE).cast_to(I16)
    with emit.if_then(low < high), emit.loop(0, leaf_size, SPAN_SIZE, at_least_once=True) as slot:
        scores = workspace.scores.get_row(lane).load(slot, SPAN_SIZE)
        valid_slots = (slot.broadcast(2) << (leaf_size - slot).min(SPAN_SIZE) - 1) - 1
        mask = masks[slot >> _SPAN_SHIFT] = (scores - shift > limit).pack_bits() & valid_slots
        count.value += mask.count_bits()
        spans.value |= (~mask.equals(0)).cast_to(I64) << (slot >> _SPAN_SHIFT)
    masks[_MAX_SPANS] = spans.value
    return count.value


@define_intrinsic()
def _lower_cutoff(
    emit: Emitter, workspace: Workspace[Pointer], lane: Value, leaf_size: Value, k: Value
) -> None:
    """Lower the high cutoff of `lane`, until few more than `k` scores pass it."""
    minima = emit.make_variable(I16, MAX_SCORE, SPAN_SIZE)  # for each offset in a span
    with emit.loop(0, leaf_size, SPAN_SIZE, at_least_once=True) as slot:
        minima.value = minima.value.min(workspace.scores.get_row(lane).load(slot, SPAN_SIZE))
    cutoff = workspace.cutoffs + lane + HIGH_CUTOFF * LANES
    low = Variable(minima.value.reduce_lanes(Value.min).cast_to(I32))
    high = Variable(minima.value.reduce_lanes(Value.max).cast_to(I32).min(cutoff[0]))
    high.value = (k > 1).select(high.value, low.value)
    with emit.loop(0, (k > 1).cast_to(I64) * _BISECTION_STEPS):
        middle = low.value + ((high.value - low.value) * 3 >> 3)
        has_k_scores = (minima.value <= middle.cast_to(I16)).pack_bits().count_bits() >= k
        low.value = has_k_scores.select(low.value, middle)
        high.value = has_k_scores.select(middle, high.value)
    cutoff[0] = high.value


@compile_inline
def _is_loose(candidate_count: int, k: int) -> bool:
    return candidate_count > k + k // 2 + 3 and k <= _MAX_ESTIMATED_K


@compile_inline
def mark_lowest_scores(workspace: Workspace, lane: int, leaf_size: int, k: int) -> tuple[int, bool]:
    """Mark the candidates of `lane`, or only about `k` if there are many more.

    Return their count, and whether the high cutoff was lowered to select them.
    """
    is_unbounded = workspace.cutoffs[HIGH_CUTOFF * LANES + lane] == MAX_SCORE
    count = leaf_size * is_unbounded
    while True:  # at most twice
        is_lowered = _is_loose(count, k)
        if is_lowered:
            _lower_cutoff(workspace, lane, leaf_size, k)
        count = _mark_candidates(workspace, lane, leaf_size)
        if is_lowered or not _is_loose(count, k):
            return count, is_lowered


@define_intrinsic()
def append_candidates(
    emit: Emitter,
    workspace: Workspace[Pointer],
    start: Value,
    stop: Value,
    lane: Value,
    query: Value,
    segment: Segment[Pointer],
    first_point: Value,
) -> None:
    """Write the marked points to the candidates from `start` to `stop`, and prefetch them.

    The high cutoff of `lane` then becomes the low one, so that no point is listed twice.
    """
    cutoffs, masks, points = workspace.cutoffs + lane, workspace.span_masks, segment.points
    cutoffs[LOW_CUTOFF * LANES] = cutoffs[HIGH_CUTOFF * LANES].max(cutoffs[LOW_CUTOFF * LANES])
    spans = Variable(masks[_MAX_SPANS])
    last_column = points.shape[1].min(_MAX_PREFETCH_COLUMNS) - 1
    mask, span = emit.make_variable(I64, 0), emit.make_variable(I64, 0)
    with emit.loop(start, stop) as index:  # one loop over all spans, for one branch misprediction
        is_empty, next_span = (
            mask.value.equals(0),
            (spans.value | 1 << _MAX_SPANS).count_trailing_zeros(),
        )
        span.value = is_empty.select(next_span, span.value)
        mask.value |= masks[next_span] & is_empty.cast_to(I64) * -1
        spans.value &= spans.value - is_empty.cast_to(I64)
        point = first_point + span.value * SPAN_SIZE + mask.value.count_trailing_zeros()
        mask.value &= mask.value - 1
        workspace.candidate_queries[index], workspace.candidate_points[index] = query, point
        for array in (
            points.get_row(point) + last_column,
            segment.row_offsets + point,
            segment.rows + point,
        ):
            array.prefetch(0)
        with emit.loop(0, last_column, 8, at_least_once=True) as column:
            points.get_row(point).prefetch(column)


def _emit_limit_update(
    emit: Emitter, batch: EmittedBatch, metric_code: Value, queries: Queries, query: Value
) -> None:
    index = queries.batch_indices[query]
    distance = batch.reduced_distances.get_row(index + 1)[-1].call_math("sqrt")
    radius = distance * queries.radius_factor + queries.margins[query]
    is_active = emit_finish_test(emit, batch, index, metric_code).equals(0)
    is_active &= queries.budgets[query] >= 0
    queries.limits[query] = is_active.select(radius * radius, -1).cast_to(F32)


update_limit = define_intrinsic()(_emit_limit_update)


@define_intrinsic()
def insert_candidates(
    emit: Emitter,
    segment: Segment[Pointer],
    metric: EmittedMetric,
    batch: EmittedBatch,
    queries: Queries,
    deduplicate: Value,
    count: Value,
    workspace: Workspace[Pointer],
) -> None:
    """Insert the first `count` candidates at their exact distances, and update the limits."""
    candidate_queries, points = workspace.candidate_queries, workspace.candidate_points
    distances, near = workspace.candidate_distances, workspace.near_candidates
    with emit.loop(0, count) as candidate:  # without branches, so that cache misses overlap
        index = queries.batch_indices[candidate_queries[candidate]]
        point, next_point = points[candidate], points[(candidate + 1).min(count - 1)]
        distance = distances[candidate] = emit_reduced_distance(
            emit, batch.queries, index, segment.points, point, next_point, metric
        )
        near[candidate] = (distance <= batch.reduced_distances.get_row(index + 1)[-1]).cast_to(I64)
    near_count = emit.make_variable(I64, 0)
    with emit.loop(0, count) as candidate:
        is_near, near[near_count.value] = near[candidate], candidate
        near_count.value += is_near
    with emit.loop(0, near_count.value) as offset:
        candidate = near[offset]
        query = candidate_queries[candidate]
        index = queries.batch_indices[query]
        emit_insertion(
            emit, segment, points[candidate], distances[candidate], batch, index, deduplicate
        )
        next_query = candidate_queries[near[(offset + 1).min(near_count.value - 1)]]
        with emit.if_then(~next_query.equals(query) | (offset + 1).equals(near_count.value)):
            _emit_limit_update(emit, batch, metric.code, queries, query)
