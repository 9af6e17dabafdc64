"""Exact Tanimoto search with a bit-sliced prefilter.

Fingerprints are sorted by bit count and divided into tiles. Each tile is also stored transposed,
as one *bit plane* per fingerprint bit. Adding the planes of a query's set bits, with one vector
per binary digit, gives the intersection sizes for the whole tile. Only fingerprints with a
sufficient intersection get an exact distance.
"""

from typing import NamedTuple

import numpy as np

from adframe._arrays import Array
from adframe._kernels.distance import TANIMOTO, compute_tanimoto_distance
from adframe._kernels.jit import compile_kernel
from adframe._kernels.simd import (
    I64,
    Emitter,
    Pointer,
    Value,
    Variable,
    count_trailing_zeros,
    define_intrinsic,
)
from adframe._kernels.structs import QueryBatch, Segment
from adframe._kernels.top_k import insert_candidate, is_finished

TILE_WORDS = 8
TILE_SIZE = 64 * TILE_WORDS
PLANES_PER_STEP = 8
_COUNTER_BITS = 11


class SetBits[A = Array](NamedTuple):
    """The queries' set bits in CSR form, each list padded to whole steps with the zero plane."""

    counts: A
    offsets: A
    indices: A


@define_intrinsic()
def _mark_candidates(
    emit: Emitter,
    planes: Pointer,
    tile: Value,
    set_bits: SetBits[Pointer],
    query: Value,
    min_count: Value,
    masks: Pointer,
) -> None:
    """Mark the fingerprints that share at least `min_count` bits with `query`.

    The counters are initialized so that they overflow at `min_count`.
    """
    initial = (min_count.broadcast(1 << _COUNTER_BITS) - min_count).max(0)
    *digits, overflow = (
        Variable((((initial >> bit) & 1) * -1).splat(TILE_WORDS))
        for bit in range(_COUNTER_BITS + 1)
    )
    with emit.loop(set_bits.offsets[query], set_bits.offsets[query + 1], PLANES_PER_STEP) as offset:
        indices = (set_bits.indices[offset + i].cast_to(I64) for i in range(PLANES_PER_STEP))
        carries = [planes.get_row(tile).load(index * TILE_WORDS, TILE_WORDS) for index in indices]
        for digit in digits:
            if len(carries) == 1:
                digit.value, carries = digit.value ^ carries[0], [digit.value & carries[0]]
                continue
            pairs, carries = zip(carries[::2], carries[1::2], strict=True), []
            for left, right in pairs:
                parity = left ^ right
                carries.append((left & right) | (parity & digit.value))
                digit.value ^= parity
        overflow.value |= carries[0]
    masks.store(0, overflow.value)


@compile_kernel
def build_bit_planes(points: Array, planes: Array) -> None:
    """Fill the zeroed `planes`, which has one row per tile."""
    for point in range(len(points)):
        tile, lane = point // TILE_SIZE, point % TILE_SIZE
        for word in range(points.shape[1]):
            bits = points[point, word]
            while bits:
                plane = 64 * word + count_trailing_zeros(bits)
                planes[tile, plane * TILE_WORDS + lane // 64] |= 1 << (lane % 64)
                bits &= bits - 1


@compile_kernel
def list_set_bits(queries: Array, set_bits: SetBits) -> None:
    """Fill `set_bits.indices`."""
    for query in range(len(queries)):
        offset = set_bits.offsets[query]
        for word in range(queries.shape[1]):
            bits = queries[query, word]
            while bits:
                set_bits.indices[offset] = 64 * word + count_trailing_zeros(bits)
                offset += 1
                bits &= bits - 1


@compile_kernel
def search_tiles(
    segment: Segment,
    bit_counts: Array,
    planes: Array,
    batch: QueryBatch,
    set_bits: SetBits,
    initial_tiles: Array,
    finished: Array,
    masks: Array,
) -> None:
    """Update the top-k lists of `batch`: from each query's initial tile, then from all others."""
    queries, points, last = batch.queries, segment.points, batch.reduced_distances.shape[1] - 1
    for query in range(len(queries)):
        finished[query] = is_finished(batch, query, TANIMOTO)
    for iteration in range(-1, len(planes)):
        if batch.stop_flag[0]:
            return
        for query in range(len(queries)):
            if finished[query] or iteration == initial_tiles[query]:
                continue
            tile = initial_tiles[query] if iteration < 0 else iteration
            start, stop = tile * TILE_SIZE, min(len(points), (tile + 1) * TILE_SIZE)
            # c / (a + b - c) >= s exactly when c >= s (a + b) / (1 + s).
            similarity = max(0.0, 1 - batch.reduced_distances[query, last])
            bound = similarity * (set_bits.counts[query] + bit_counts[start]) / (1 + similarity)
            min_count = np.int64(bound + (1 - 1e-6))
            if min_count > min(set_bits.counts[query], bit_counts[stop - 1]):
                continue
            _mark_candidates(planes, tile, set_bits, query, min_count, masks)
            for word in range(TILE_WORDS):
                mask = masks[word]
                while mask:
                    point = start + 64 * word + count_trailing_zeros(mask)
                    mask &= mask - 1
                    if point < stop:
                        distance = compute_tanimoto_distance(queries, query, points, point)
                        insert_candidate(segment, point, distance, batch, query, False)
                if masks[word]:
                    finished[query] = is_finished(batch, query, TANIMOTO)
