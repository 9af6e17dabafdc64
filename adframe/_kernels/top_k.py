"""Maintain each query's k nearest candidates, ordered by reduced distance and then by row.

The last column of a list is the limit for new entries. Up to MAX_SORTED_K, a list is sorted and has
k columns. A *long* list has spare columns, to which entries are appended. When they are used up, it
is reduced to the k nearest entries, of which the farthest becomes the limit.
"""

from adframe._arrays import Array
from adframe._kernels.distance import (
    compute_reduced_distance,
    convert_to_distance,
)
from adframe._kernels.jit import compile_kernel
from adframe._kernels.selection import (
    EmittedBatch,
    TopKList,
    insert_sorted,
    is_nearer,
    select_nearest,
)
from adframe._kernels.simd import F64, I64, Emitter, Pointer, Value, Variable, define_intrinsic
from adframe._kernels.structs import Metric, QueryBatch, Segment

NO_ROW = 2**63 - 1
NO_GROUP = -2  # for a query that excludes no group
MAX_SORTED_K = 48


def count_list_columns(k: int) -> int:
    return k if k <= MAX_SORTED_K else k + k // 2 + 1


@define_intrinsic()
def prefetch_query(emit: Emitter, batch: EmittedBatch, query: Value) -> None:
    """Prefetch `query` and its list: queries in tree order are scattered over the batch."""
    for array in (batch.excluded_groups, batch.early_stop_distances):
        array.prefetch(query)
    for array in (batch.queries, batch.reduced_distances, batch.neighbor_indices):
        with emit.loop(0, array.shape[1].min(128), 8, at_least_once=True) as offset:
            array.get_row(query).prefetch(offset)
        array.get_row(query + 1).prefetch(-1)


def emit_insertion(
    emit: Emitter,
    segment: Segment[Pointer],
    point: Value,
    distance: Value,
    batch: EmittedBatch,
    query: Value,
    deduplicate: Value,
) -> None:
    """Insert the rows of `point`, at the reduced `distance`, into the top-k list of `query`.

    `deduplicate` is required if the list may already contain those rows. A long list must not.
    """
    entries, last = TopKList(batch, query), batch.reduced_distances.shape[1] - 1
    offset, stop = Variable(segment.row_offsets[point]), segment.row_offsets[point + 1]
    stop = ((batch.excludes_duplicates > 0) & distance.equals(0)).select(offset.value, stop)
    with emit.loop_while(lambda: offset.value < stop) as exit_unless:
        entry = [distance.view_as(I64), row := segment.rows[offset.value]]
        exit_unless(is_nearer(entry, entries[last]))
        is_eligible = Variable(~segment.groups[offset.value].equals(batch.excluded_groups[query]))
        with emit.if_then(deduplicate), emit.loop(0, last) as rank:
            is_eligible.value &= ~batch.neighbor_indices[query, rank].equals(row)
        with emit.if_then(is_eligible.value & (batch.k <= MAX_SORTED_K)):
            insert_sorted(emit, entries, batch.k, entry)
        with emit.if_then(is_eligible.value & (batch.k > MAX_SORTED_K)):
            entries[batch.list_sizes[query]] = entry
            size = batch.list_sizes[query] = batch.list_sizes[query] + 1
            with emit.if_then(size.equals(batch.k) | size.equals(last)):
                select_nearest(emit, batch, query)
        offset.value += 1


def emit_finish_test(emit: Emitter, batch: EmittedBatch, query: Value, metric_code: Value) -> Value:
    """Return 1 if `query` may stop early. Further candidates can only lower its mean."""
    threshold, finished = batch.early_stop_distances[query], emit.make_variable(I64, 0)
    with emit.if_then(threshold >= 0):
        total, k = emit.make_variable(F64, 0), batch.k.cast_to(F64)
        with emit.loop(0, batch.k, at_least_once=True) as rank:
            total.value += convert_to_distance(
                emit, batch.reduced_distances[query, rank], metric_code
            )
        # The sum of a long list may round higher once it is sorted.
        total.value *= (batch.k > MAX_SORTED_K).select(k * 2.0**-51 + 1, 1)
        finished.value = (total.value / k <= threshold).cast_to(I64)
    return finished.value


insert_candidate = define_intrinsic()(emit_insertion)
is_finished = define_intrinsic(int)(emit_finish_test)


@define_intrinsic()
def _convert_in_place(emit: Emitter, distances: Pointer, metric_code: Value) -> None:
    count = distances.shape[0] * distances.shape[1]
    for start, stop, lanes in ((0, count & -8, 8), (count & -8, count, 1)):
        with emit.loop(start, stop, lanes) as i:
            distances.store(i, convert_to_distance(emit, distances.load(i, lanes), metric_code))


@compile_kernel
def finalize_distances(distances: Array, metric_code: int, means: Array) -> None:
    """Convert reduced `distances` to distances in place, and write each query's mean."""
    _convert_in_place(distances, metric_code)
    for query in range(len(distances)):
        total = 0.0
        for rank in range(distances.shape[1]):
            total += distances[query, rank]
        means[query] = total / distances.shape[1]


@compile_kernel
def insert_point_ranges(
    segment: Segment,
    metric: Metric,
    batch: QueryBatch,
    point_indices: Array,
    starts: Array,
    stops: Array,
) -> None:
    """Insert `point_indices[starts[i]:stops[i]]` into the top-k list of query i."""
    for query in range(len(batch.queries)):
        for offset in range(starts[query], stops[query]):
            point = point_indices[offset]
            distance = compute_reduced_distance(
                batch.queries, query, segment.points, point, point, metric
            )
            insert_candidate(segment, point, distance, batch, query, True)
