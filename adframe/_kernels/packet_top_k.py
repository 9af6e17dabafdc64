"""Maintain the top-k lists of a *packet*: a group of nearby queries, one in each SIMD lane.

A lane holds the last entries of its query's list: all of a sorted list, or the limit of a long one.
"""

import math

from adframe._kernels.distance import convert_to_distance
from adframe._kernels.jit import VECTOR_BYTES
from adframe._kernels.simd import (
    F64,
    I64,
    Emitter,
    Index,
    Pointer,
    Value,
    Variable,
    define_intrinsic,
)
from adframe._kernels.structs import (
    EARLY_STOP_DISTANCE,
    EXCLUDED_GROUP,
    LIMIT,
    PacketWorkspace,
    QueryBatch,
)

PACKET_SIZE = 16 if VECTOR_BYTES == 64 else 8

type Packet = PacketWorkspace[Pointer]


def load_lanes(array: Pointer, row: Index) -> Value:
    return array.load(row * PACKET_SIZE, PACKET_SIZE)


def _is_nearer(distance: Value, row: Value, other: Value, other_row: Value) -> Value:
    """Compare by distance and then by row. Non-negative floats are ordered like their bits."""
    tie_break = (other_row > row).cast_to(I64)
    return distance.view_as(I64, PACKET_SIZE) - tie_break < other.view_as(I64, PACKET_SIZE)


def is_within_limit(packet: Packet, distance: Value, row: Value) -> Value:
    """Return the unfinished lanes in which (`distance`, `row`) precedes the k-th candidate."""
    last_rows = load_lanes(packet.neighbor_indices, packet.neighbor_indices.shape[0] - 1)
    return _is_nearer(distance, row, load_lanes(packet.lane_states, LIMIT), last_rows)


def is_group_excluded(packet: Packet, group: Value) -> Value:
    return load_lanes(packet.lane_states.view_as(I64), EXCLUDED_GROUP).equals(group)


@define_intrinsic()
def exclude_duplicates(emit: Emitter, packet: Packet, leaf_offset: Value) -> None:
    """Replace the point's zero distances by NaN, whose bits exceed those of every limit."""
    distance = load_lanes(packet.leaf_distances, leaf_offset)
    masked_distance = (distance > 0).select(distance, math.nan)
    packet.leaf_distances.store_unmasked(leaf_offset * PACKET_SIZE, masked_distance)


@define_intrinsic(int)
def insert_row(
    emit: Emitter, packet: Packet, leaf_offset: Value, row: Value, group: Value, deduplicate: Value
) -> Value:
    """Insert `row` into each lane's top-k list, and return the lanes whose limit it is within."""
    top_k, k = (packet.reduced_distances, packet.neighbor_indices), packet.neighbor_indices.shape[0]
    distance = load_lanes(packet.leaf_distances, leaf_offset)
    limit, in_range_lanes = (
        load_lanes(packet.lane_states, LIMIT),
        is_within_limit(packet, distance, row).pack_bits(),
    )
    # Skipped lanes get NaN: LLVM would pack and unpack a mask that crosses a branch.
    masked = Variable((~is_group_excluded(packet, group)).select(distance, math.nan))
    with emit.if_then(deduplicate), emit.loop(0, k * PACKET_SIZE, PACKET_SIZE) as offset:
        is_listed = packet.neighbor_indices.load(offset, PACKET_SIZE).equals(row)
        masked.value = (~is_listed).select(masked.value, math.nan)
    distance, new_limit = masked.value, Variable(limit)
    with emit.if_then((in_range_lanes | (k < 8).cast_to(I64)) > 0):
        # From the insertion rank onward, each entry is replaced by its predecessor.
        carries = Variable(distance), Variable(row.splat(PACKET_SIZE))
        with emit.loop(0, k * PACKET_SIZE, PACKET_SIZE, at_least_once=True) as offset:
            entries = [array.load(offset, PACKET_SIZE) for array in top_k]
            is_shifted = _is_nearer(distance, row, *entries)
            new_limit.value = is_shifted.select(carries[0].value, entries[0])
            for array, carry, entry in zip(top_k, carries, entries, strict=True):
                array.store_unmasked(offset, is_shifted.select(carry.value, entry))
                carry.value = is_shifted.select(entry, carry.value)
        packet.lane_states.store(LIMIT * PACKET_SIZE, new_limit.value.min(limit))
    return in_range_lanes


@define_intrinsic(int)
def update_active_lanes(emit: Emitter, packet: Packet, metric_code: Value) -> Value:
    """Finish the lanes that may stop early, as `is_finished` defines it, and return the others."""
    total, k = emit.make_variable(F64, 0, PACKET_SIZE), packet.reduced_distances.shape[0]
    with emit.loop(0, k, at_least_once=True) as rank:
        reduced_distances = load_lanes(packet.reduced_distances, rank)
        total.value += convert_to_distance(emit, reduced_distances, metric_code)
    finished = total.value / k.cast_to(F64) <= load_lanes(packet.lane_states, EARLY_STOP_DISTANCE)
    limit = finished.select(total.value.broadcast(-1), load_lanes(packet.lane_states, LIMIT))
    packet.lane_states.store(LIMIT * PACKET_SIZE, limit)
    return (limit >= 0).pack_bits()


@define_intrinsic(int)
def load_query(
    emit: Emitter, packet: Packet, lane: Value, batch: QueryBatch[Pointer], query: Value
) -> Value:
    """Copy `query` and its top-k list into `lane`, and return whether it may stop early."""
    k, states = packet.reduced_distances.shape[0], packet.lane_states + lane
    first_entry = (query + 1) * batch.reduced_distances.shape[1] - k
    with emit.loop(0, packet.queries.shape[0], at_least_once=True) as column:
        packet.queries[column * PACKET_SIZE + lane] = batch.queries[query, column]
    with emit.loop(0, k, at_least_once=True) as rank:
        source, target = first_entry + rank, rank * PACKET_SIZE + lane
        packet.reduced_distances[target] = batch.reduced_distances[source]
        packet.neighbor_indices[target] = batch.neighbor_indices[source]
    states[LIMIT * PACKET_SIZE] = batch.reduced_distances[first_entry + k - 1]
    states[EARLY_STOP_DISTANCE * PACKET_SIZE] = batch.early_stop_distances[query]
    states.view_as(I64)[EXCLUDED_GROUP * PACKET_SIZE] = batch.excluded_groups[query]
    return (batch.early_stop_distances[query] >= 0).cast_to(I64)


@define_intrinsic()
def store_query(
    emit: Emitter, packet: Packet, lane: Value, batch: QueryBatch[Pointer], query: Value
) -> None:
    """Copy the top-k list of `lane` back to `query`."""
    k = batch.reduced_distances.shape[1]
    with emit.loop(0, k, at_least_once=True) as rank:
        source, target = rank * PACKET_SIZE + lane, query * k + rank
        batch.reduced_distances[target] = packet.reduced_distances[source]
        batch.neighbor_indices[target] = packet.neighbor_indices[source]
