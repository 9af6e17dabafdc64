"""Reject the points of a leaf with integer dot products, for a few queries at a time.

With q and r relative to the quantizer's center, |q - r|^2 = |q|^2 - 2 (q.r - |r|^2 / 2). The
*score* is an upper bound on the term in parentheses: the codes' dot product plus its maximum
rounding error, times both scales, minus |r|^2 / 2. A point whose score does not exceed the query's
*cutoff* cannot be a neighbor. Every other point is a candidate, and gets an exact distance.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable

from adframe._kernels import structs
from adframe._kernels.jit import VECTOR_BYTES
from adframe._kernels.quantization import BLOCK_SIZE, HAS_BYTE_DOT, HAS_BYTE_PAIRS, ZERO_POINT
from adframe._kernels.simd import (
    F32,
    F64,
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
from adframe._kernels.structs import CodeBuffers, QuantizedPoints, Workspace

STRIP_SIZE = 16  # stored codes interleave this many points, word by word
SPAN_SIZE = 64  # leaves are padded to whole spans of slots; every register block divides a span
MAX_LEAF_SIZE = 64 * SPAN_SIZE  # so that one int64 has a bit for each span
LANES = VECTOR_BYTES // 4
# The register block is BLOCK_QUERIES x _BLOCK_VECTORS accumulators, which leaves registers for the
# operands. Its vectors must cover whole strips.
BLOCK_QUERIES, _BLOCK_VECTORS = {64: (6, 4), 32: (6, 2), 16: (3, 4)}[VECTOR_BYTES]
_BLOCK_SLOTS = _BLOCK_VECTORS * LANES
# The row lengths of `scores` and `lane_masks`. As constants they need no registers in inner loops.
SCORE_STRIDE, MASK_STRIDE = MAX_LEAF_SIZE + SPAN_SIZE, 4 * MAX_LEAF_SIZE // SPAN_SIZE

_X86_NAME = "llvm.x86.avx512.{}.512" if VECTOR_BYTES == 64 else "llvm.x86.avx2.{}"
_MARGIN = 1e-10  # covers the rounding of sums whose order differs from that of the exact distance
_MASK_TYPE = I8 if LANES <= 8 else I16
_MASKS_PER_SPAN = SPAN_SIZE // _BLOCK_SLOTS

type _Accumulators = list[list[Variable]]


def _add_word_products(total: Value, points: Value, query: Value) -> Value:
    left, right = points.view_as(I16, 2 * LANES), query.view_as(I16, 2 * LANES)
    if VECTOR_BYTES > 16:
        name = "pmaddw.d" if VECTOR_BYTES == 64 else "pmadd.wd"
        return total + total.call_llvm(_X86_NAME.format(name), left, right)
    products = left.cast_to(I32) * right.cast_to(I32)
    return total + (products[range(0, 2 * LANES, 2)] + products[range(1, 2 * LANES, 2)])


def _add_byte_products(total: Value, points: Value, query: Value) -> Value:
    if HAS_BYTE_DOT:
        return total.call_llvm(f"llvm.x86.avx512.vpdpbusd.{8 * VECTOR_BYTES}", total, points, query)
    unsigned, signed = points.view_as(I16, 2 * LANES), query.view_as(I16, 2 * LANES)
    total = _add_word_products(total, unsigned & 0xFF, signed << 8 >> 8)
    return _add_word_products(total, (unsigned >> 8) & 0xFF, signed >> 8)


def add_byte_pairs(total: Value, unsigned: Value, signed: Value) -> Value:
    """Accumulate in 16-bit lanes. Partial sums may wrap, but a pair of products must fit."""
    if VECTOR_BYTES == 16:
        left, right = unsigned.view_as(I16, 2 * LANES), signed.view_as(I16, 2 * LANES)
        return total + (left & 0xFF) * (right << 8 >> 8) + (left >> 8 & 0xFF) * (right >> 8)
    name = "pmaddubs.w" if VECTOR_BYTES == 64 else "pmadd.ub.sw"
    operands = (operand.view_as(I8, VECTOR_BYTES) for operand in (unsigned, signed))
    return total + total.call_llvm(_X86_NAME.format(name), *operands)


@define_intrinsic(float)
def compute_cutoff(
    emit: Emitter, squared_norm: Value, limit: Value, inverse_unit: Value, base_distance: Value
) -> Value:
    """Return the cutoff for a reduced distance `limit`, of which categories add `base_distance`."""
    limit -= base_distance
    limit = limit + (abs(limit) + base_distance) * _MARGIN + 1e-300
    cutoff = squared_norm * (1 - _MARGIN) - limit * inverse_unit * inverse_unit
    return (cutoff * 0.5 - abs(cutoff) * 1e-6 - 1e-36).cast_to(F32).cast_to(F64)


@define_intrinsic()
def set_query_terms(
    emit: Emitter,
    workspace: Workspace[Pointer],
    query: Value,
    code_stats: Pointer,
    leaf_stats: Pointer,
    leaf: Value,
    cutoff: Value,
) -> None:
    """Fill column `query` of the terms that `score_leaf` reads, given its CODE_ROW."""
    integers, floats = workspace.integer_terms, workspace.float_terms
    stats = code_stats.get_row(integers[structs.CODE_ROW, query].cast_to(I64))
    point_error = stats[structs.NORM] * leaf_stats[leaf, structs.MAX_ERROR]
    query_error = stats[structs.ERROR] * leaf_stats[leaf, structs.MAX_NORM]
    bound = (point_error + query_error + 2).cast_to(I64)
    bias = stats[structs.CODE_SUM].cast_to(I64) * ZERO_POINT
    floats[structs.QUERY_SCALE, query] = stats[structs.SCALE].cast_to(F32)
    floats[structs.CUTOFF, query] = cutoff.cast_to(F32)
    integers[structs.ERROR_BOUND, query] = bound.cast_to(I32)
    integers[structs.BIASED_ERROR_BOUND, query] = (bound - bias).cast_to(I32)


@define_intrinsic()
def score_leaf(
    emit: Emitter,
    quantized: QuantizedPoints[Pointer, Value],
    first_slot: Value,
    slot_count: Value,
    buffers: CodeBuffers[Pointer],
    workspace: Workspace[Pointer],
) -> None:
    """Fill each query's row of `workspace.scores`, for `slot_count` slots from `first_slot`.

    `workspace.lane_masks` gets, per register block, the lanes in which a score exceeds the cutoff.
    """
    word_count, queries, vectors = (
        quantized.codes.shape[1],
        range(BLOCK_QUERIES),
        range(_BLOCK_VECTORS),
    )

    def load_term(terms: Pointer, field: int, query: int) -> Value:
        return terms[field * BLOCK_QUERIES + query]

    integers, floats = workspace.integer_terms, workspace.float_terms
    code_rows = [load_term(integers, structs.CODE_ROW, query).cast_to(I64) for query in queries]
    query_codes = [buffers.codes.get_row(row) for row in code_rows]

    def accumulate_products(
        slot: Value, start: Index, stop: Value, initial: list[Value], add: Callable[..., Value]
    ) -> _Accumulators:
        sums = [[Variable(value) for _ in vectors] for value in initial]
        tile = quantized.codes + (first_slot + slot) * word_count
        with emit.loop(start, stop, at_least_once=True) as word:
            points = [
                tile.load((word_count * strip + word) * STRIP_SIZE + lane, LANES)
                for strip, lane in (divmod(vector * LANES, STRIP_SIZE) for vector in vectors)
            ]
            for codes, totals in zip(query_codes, sums, strict=True):
                query_word = codes[word].splat(LANES)
                for total, vector in zip(totals, points, strict=True):
                    total.value = add(total.value, vector, query_word)
        return sums

    def get_score_address(slot: Value, query: int, vector: int) -> Pointer:
        return workspace.scores + slot + (query * SCORE_STRIDE + vector * LANES)

    def write_scores(slot: Value, load_sum: Callable[[int, int], Value]) -> None:
        scores: list[list[Value]] = [[] for _ in queries]
        for vector in vectors:
            index = first_slot + (slot + vector * LANES)
            scale = quantized.scales.load(index, LANES)
            addend = quantized.half_squared_norms.load(index, LANES) * -1
            for query in queries:
                product = load_sum(query, vector).cast_to(F32) * scale
                query_scale = load_term(floats, structs.QUERY_SCALE, query)
                scores[query].append(product.call_math("fmuladd", query_scale, addend))
        masks = [
            functools.reduce(Value.max, scores[query]) > load_term(floats, structs.CUTOFF, query)
            for query in queries
        ]
        block = slot >> _BLOCK_SLOTS.bit_length() - 1
        for query, mask in enumerate(masks):
            row = (workspace.lane_masks + query * MASK_STRIDE).view_as(_MASK_TYPE)
            row[block] = mask.pack_bits().cast_to(_MASK_TYPE)
        # A span with a zero mask is never read, so a block that is a whole span need not be stored.
        union = functools.reduce(operator.or_, masks).pack_bits()
        with emit.if_then(union >= int(_MASKS_PER_SPAN == 1)):
            for query, vector in itertools.product(queries, vectors):
                get_score_address(slot, query, vector).store(0, scores[query][vector])

    def score_in_32_bit_lanes(field: int, add: Callable[..., Value]) -> None:
        with emit.loop(0, slot_count, _BLOCK_SLOTS, at_least_once=True) as slot:
            initial = [load_term(integers, field, query).splat(LANES) for query in queries]
            sums = accumulate_products(slot, 0, word_count, initial, add)
            write_scores(slot, lambda query, vector: sums[query][vector].value)

    def score_in_16_bit_lanes() -> None:
        block_words, pairs = BLOCK_SIZE // 4, list(itertools.product(queries, vectors))
        with emit.loop(0, slot_count, _BLOCK_SLOTS, at_least_once=True) as slot:
            totals = {pair: get_score_address(slot, *pair).view_as(I32) for pair in pairs}
            for (query, _), total in totals.items():
                total.store(0, load_term(integers, structs.ERROR_BOUND, query).splat(LANES))
            with emit.loop(0, word_count, block_words) as word:
                offsets = [buffers.offsets[row, word / block_words] for row in code_rows]
                initial = [offset.splat(LANES).view_as(I16, 2 * LANES) for offset in offsets]
                stop = (word + block_words).min(word_count)
                sums = accumulate_products(slot, word, stop, initial, add_byte_pairs)
                for (query, vector), total in totals.items():
                    lanes, previous = sums[query][vector].value, total.load(0, LANES)
                    total.store(0, _add_word_products(previous, lanes, lanes.broadcast(1)))
            write_scores(slot, lambda query, vector: totals[query, vector].load(0, LANES))

    with emit.if_then(quantized.bit_width.equals(16)):
        score_in_32_bit_lanes(structs.ERROR_BOUND, _add_word_products)
    with emit.if_then(quantized.bit_width.equals(8)):
        if HAS_BYTE_PAIRS:
            score_in_16_bit_lanes()
        else:
            score_in_32_bit_lanes(structs.BIASED_ERROR_BOUND, _add_byte_products)


def _load_span_masks(lane_masks: Pointer, query: Value, slot_count: Value) -> Value:
    """Return the masks of `query` with one lane per span, and zeros beyond `slot_count`."""
    element = {8: I8, 16: I16, 32: I32}[_MASK_TYPE.width * _MASKS_PER_SPAN]
    masks = lane_masks.get_row(query).view_as(element).load(0, MAX_LEAF_SIZE // SPAN_SIZE)
    span_count = (slot_count / SPAN_SIZE).cast_to(element)
    return (masks.broadcast(list(range(masks.lanes))) < span_count).select(masks, 0)


@define_intrinsic(int)
def find_candidate_spans(
    emit: Emitter, lane_masks: Pointer, query: Value, slot_count: Value
) -> Value:
    """Return a bit for each span in which a score exceeds the cutoff."""
    return (~_load_span_masks(lane_masks, query, slot_count).equals(0)).pack_bits()


@define_intrinsic(float)
def estimate_top_k_cutoff(
    emit: Emitter,
    workspace: Workspace[Pointer],
    query: Value,
    slot_count: Value,
    k: Value,
    cutoff: Value,
) -> Value:
    """If many more than `k` scores exceed `cutoff`, return a higher one that about `k` exceed."""
    masks, result = _load_span_masks(workspace.lane_masks, query, slot_count), Variable(cutoff)
    count = masks.view_as(I64, masks.lanes * masks.element.width // 64).count_bits().sum_lanes()
    with emit.if_then((count > k + k / 2 + 3) & (k < SPAN_SIZE)):
        running, scores = emit.make_variable(F32, -math.inf, SPAN_SIZE), workspace.scores
        with emit.loop_set_bits((~masks.equals(0)).pack_bits()) as span:
            running.value = running.value.max(
                scores.get_row(query).load(span * SPAN_SIZE, SPAN_SIZE)
            )
        maxima = running.value  # for each offset in a span, over all spans
        high = Variable(maxima.min(1e30).reduce_lanes(Value.max))
        low = Variable((maxima > -1e30).select(maxima, math.inf).reduce_lanes(Value.min))
        with emit.if_then(k.equals(1)):
            low.value = high.value - abs(high.value) * 1e-6
        with emit.loop(0, (k > 1).cast_to(I64) * 6):
            middle = low.value * 0.375 + high.value * 0.625
            has_k_scores = (maxima > middle).pack_bits().count_bits() >= k
            low.value = has_k_scores.select(middle, low.value)
            high.value = has_k_scores.select(high.value, middle)
        result.value = low.value.cast_to(F64).max(cutoff)
    return result.value


@define_intrinsic(int)
def extract_candidates(
    emit: Emitter,
    workspace: Workspace[Pointer],
    query: Value,
    span_mask: Value,
    leaf_size: Value,
    cutoff: Value,
    is_quantized: Value,
) -> Value:
    """List in `workspace.candidates` the slots of `span_mask` above `cutoff`, and count them.

    Their scores become -inf, so none is listed twice. Unless `is_quantized`, all slots are listed.
    """
    count, two, scores = (
        emit.make_variable(I64, 0),
        emit.make_constant(I64, 2),
        workspace.scores.get_row(query),
    )
    spans = Variable(span_mask & ((two << ((leaf_size - 1) / SPAN_SIZE)) - 1))
    with emit.if_then(is_quantized & (spans.value.count_bits() > 6)):
        nonempty = emit.make_variable(I64, 0)
        with emit.loop_set_bits(spans.value) as span:
            vectors = (scores.load(span * SPAN_SIZE + i, LANES) for i in range(0, SPAN_SIZE, LANES))
            is_above = functools.reduce(Value.max, vectors) > cutoff.cast_to(F32)
            nonempty.value |= (is_above.pack_bits() > 0).cast_to(I64) << span
        spans.value = nonempty.value
    with emit.loop_set_bits(spans.value) as span:
        slot = span * SPAN_SIZE
        span_scores = scores.load(slot, SPAN_SIZE)
        is_above = span_scores > cutoff.cast_to(F32)
        # LLVM would turn a select into a masked store, which is slow on AMD.
        finite_scores = span_scores.min(1e38)
        scores.store(slot, finite_scores + is_above.select(span_scores.broadcast(-math.inf), 0))
        valid_slots = (two << ((leaf_size - slot).min(SPAN_SIZE) - 1)) - 1
        mask = Variable(is_quantized.select(is_above.pack_bits(), -1) & valid_slots)
        stop = count.value + mask.value.count_bits()

        def pop_candidate(index: Value) -> None:
            workspace.candidates[index] = slot + mask.value.count_trailing_zeros()
            mask.value &= mask.value - 1

        for offset in range(2):  # unconditionally, which avoids a branch misprediction
            pop_candidate(count.value + offset)
        with emit.loop(count.value + 2, stop) as index:
            pop_candidate(index)
        count.value = stop
    return count.value
