"""Count the values of a batch for the gate, and bound the sampling error of a rate."""

import math
from typing import Any, NamedTuple

from adframe._arrays import Array
from adframe._kernels.duplicates import HASH_MULTIPLIER, hash_row
from adframe._kernels.jit import compile_inline, compile_kernel
from adframe._kernels.simd import F32, I64, Emitter, Pointer, Value, Variable, define_intrinsic

EDGE_COUNT = 32
NULL_BIN = EDGE_COUNT + 1
BIN_COUNT = NULL_BIN + 1
# Values are also counted by hash. Zero has a bucket of its own, and so have the nulls.
ZERO_BUCKET, NULL_BUCKET = 256, 257
BUCKET_COUNT = NULL_BUCKET + 1
VALUE_COLUMN, INDICATOR_COLUMN = range(2)  # columns of `Binning.sources`
CENTER, FACTOR = range(2)  # columns of `Binning.scaling`
TILE_SIZE, _UNROLL_COUNT = 64, 8


class Binning(NamedTuple):
    """How to bin each *series*: a numeric column of the rows, or after those, a category."""

    sources: Array  # per series; a series without nulls has the indicator column -1
    scaling: Array  # per numeric series; maps its values to the units of `edges`
    edges: Array  # float32; a value's bin is the number of edges below it
    level_offsets: Array  # per category, the index of its level 0 in `level_bins`
    level_bins: Array
    pairs: Array  # the two series of each correlation
    pair_scores: Array  # shape: (pairs, 2, bins)


class Counters(NamedTuple):
    indices: Array  # scratch of shape (2, series, TILE_SIZE): the bins and buckets of a tile
    bins: Array
    buckets: Array
    products: Array


class _Tile(NamedTuple):
    start: Value
    size: Value
    bins: Pointer
    buckets: Pointer


def _emit_bucket(emit: Emitter, value: Value) -> Value:
    word = value.view_as(I64)
    bucket = ((word ^ word >> 32) * HASH_MULTIPLIER >> 56) & (ZERO_BUCKET - 1)
    return value.equals(0.0).select(emit.make_constant(I64, ZERO_BUCKET), bucket)


@define_intrinsic(int)
def _hash_value(emit: Emitter, value: Value) -> Value:
    return _emit_bucket(emit, value)


def _emit_number_bins(emit: Emitter, rows: Pointer, tile: _Tile, binning: Any) -> None:
    with emit.loop(0, binning.edges.shape[0]) as series:
        column = binning.sources[series, VALUE_COLUMN]
        indicator = binning.sources[series, INDICATOR_COLUMN]
        center, factor = binning.scaling[series, CENTER], binning.scaling[series, FACTOR]
        edges = binning.edges.load(series * EDGE_COUNT, EDGE_COUNT)
        bins, buckets = tile.bins + series * TILE_SIZE, tile.buckets + series * TILE_SIZE
        with emit.loop(0, tile.size) as offset:
            value = rows[tile.start + offset, column]
            is_below = edges < ((value - center) * factor).cast_to(F32)
            bins[offset] = is_below.pack_bits().count_bits()
            buckets[offset] = _emit_bucket(emit, value)
        with emit.if_then(indicator >= 0), emit.loop(0, tile.size) as offset:
            # Arithmetic, because a branch on scattered nulls is mispredicted.
            is_null = rows[tile.start + offset, indicator].cast_to(I64)
            bins[offset] -= (bins[offset] - NULL_BIN) * is_null
            buckets[offset] -= (buckets[offset] - NULL_BUCKET) * is_null


def _emit_level_bins(emit: Emitter, rows: Pointer, tile: _Tile, binning: Any) -> None:
    with emit.loop(0, binning.level_offsets.shape[0]) as category:
        series = category + binning.edges.shape[0]
        column = binning.sources[series, VALUE_COLUMN]
        level_bins = binning.level_bins + binning.level_offsets[category]
        with emit.loop(0, tile.size) as offset:
            level = rows[tile.start + offset, column].cast_to(I64)
            tile.bins[series * TILE_SIZE + offset] = level_bins[level].cast_to(I64)


def _emit_increments(emit: Emitter, indices: Pointer, size: Value, counts: Pointer) -> None:
    """Read several indices before the first store, since a later load may have to wait for it."""
    with emit.loop(0, counts.shape[0]) as series:
        source, row = indices + series * TILE_SIZE, counts.get_row(series)
        with emit.loop(0, size & -_UNROLL_COUNT, _UNROLL_COUNT) as offset:
            for index in [source[offset + step] for step in range(_UNROLL_COUNT)]:
                row[index] += 1
        with emit.loop(size & -_UNROLL_COUNT, size) as offset:
            row[source[offset]] += 1


def _emit_products(emit: Emitter, tile: _Tile, binning: Any, products: Pointer) -> None:
    with emit.loop(0, binning.pairs.shape[0]) as pair:
        sides = [
            (binning.pair_scores + side * BIN_COUNT, tile.bins + binning.pairs[side] * TILE_SIZE)
            for side in (pair * 2, pair * 2 + 1)
        ]
        total = Variable(products[pair])
        with emit.loop(0, tile.size) as offset:
            first, second = (scores[bins[offset]].cast_to(I64) for scores, bins in sides)
            total.value += first * second
        products[pair] = total.value


@define_intrinsic()
def _count_rows(emit: Emitter, rows: Pointer, binning: Any, counters: Any) -> None:
    buckets = counters.indices + binning.sources.shape[0] * TILE_SIZE
    with emit.loop(0, rows.shape[0], TILE_SIZE) as start:
        tile = _Tile(start, (rows.shape[0] - start).min(TILE_SIZE), counters.indices, buckets)
        _emit_number_bins(emit, rows, tile, binning)
        _emit_level_bins(emit, rows, tile, binning)
        _emit_increments(emit, tile.bins, tile.size, counters.bins)
        _emit_increments(emit, tile.buckets, tile.size, counters.buckets)
        _emit_products(emit, tile, binning, counters.products)


@compile_kernel
def count_values(rows: Array, binning: Binning, counters: Counters) -> None:
    """Add the contiguous `rows` to `counters`."""
    _count_rows(rows, binning, counters)


@compile_kernel
def hash_rows(words: Array, hashes: Array) -> None:
    """Write a 64-bit hash of each row of `words`."""
    for row in range(len(words)):
        hashes[row] = hash_row(words, row)


@compile_kernel
def hash_values(values: Array, buckets: Array) -> None:
    for index in range(len(values)):
        buckets[index] = _hash_value(values[index])


@compile_inline
def _compute_divergence(rate: float, other: float) -> float:
    return rate * math.log(rate / other) + (1 - rate) * math.log((1 - rate) / (1 - other))


@compile_kernel
def compute_upper_rates(
    rates: Array, reference_sizes: Array, sizes: Array, log_odds: Array, limits: Array
) -> None:
    """Write to `limits` the rates at which the two-sample likelihood ratio reaches `log_odds`.

    The ratio is convex in the limit, so Newton's method converges from above.
    """
    largest = 1 - 1e-12
    for index in range(len(rates)):
        rate = min(max(rates[index], 1 - largest), largest)
        size, reference_size = sizes[index], reference_sizes[index]
        limits[index] = 1
        if size <= 0 or reference_size <= 0:
            continue
        radius = log_odds[index] * (1 / size + 1 / reference_size)
        # The start is above the root: it inverts the bound (p - q)^2 / 2 max(p, q) on divergence.
        limit = min(rate + radius + math.sqrt(radius * (radius + 2 * rate)), largest)
        for _ in range(20):
            pooled = (size * limit + reference_size * rate) / (size + reference_size)
            excess = size * _compute_divergence(limit, pooled) - log_odds[index]
            excess += reference_size * _compute_divergence(rate, pooled)
            if excess < 0.01:
                break
            limit -= excess / (size * math.log(limit / pooled * (1 - pooled) / (1 - limit)))
        if limit < largest:
            limits[index] = limit
