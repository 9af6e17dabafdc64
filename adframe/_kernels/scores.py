"""Compute OOD scores, failure masks, statuses and p-values from the criteria's values."""

import math

from adframe._arrays import Array
from adframe._kernels.jit import compile_kernel
from adframe._kernels.simd import Emitter, Pointer, Value, define_intrinsic

INSIDE, BORDERLINE, OUTSIDE, UNKNOWN = range(4)
SCORE_PADDING = 8  # the number of infinities that follow the sorted reference scores


@define_intrinsic(int)
def _count_below(emit: Emitter, sorted_scores: Pointer, start: Value, score: Value) -> Value:
    return (sorted_scores.load(start, SCORE_PADDING) < score).pack_bits().count_bits()


@compile_kernel
def accumulate_ood_scores(
    values: Array, threshold: float, criterion_bit: int, scores: Array, failure_masks: Array
) -> None:
    """Accumulate one criterion's `values` into `scores` and `failure_masks`, which start at 0."""
    for row in range(len(values)):
        value = values[row]
        passed = value <= threshold  # false for NaN
        ratio = value / threshold
        if not ratio < math.inf:
            ratio = 0.0 if passed else math.inf
        scores[row] = ratio if ratio > scores[row] else scores[row]
        failure_masks[row] |= 0 if passed else criterion_bit


@compile_kernel
def classify_scores(
    scores: Array,
    score_bits: Array,
    borderline: float,
    sorted_scores: Array,
    bucket_offsets: Array,
    base: int,
    shift: int,
    statuses: Array,
    p_values: Array,
) -> None:
    """Write each score's status, and its p-value among the reference `sorted_scores`.

    `score_bits` is `scores` viewed as int64, which preserves their order. It selects the bucket
    that bounds the binary search.
    """
    rank_count = 1 + len(sorted_scores) - SCORE_PADDING
    for row in range(len(scores)):
        score = scores[row]
        statuses[row] = int(score > 1) + int(score > 1 + borderline)
        bucket = min(max(score_bits[row] - base, 0) >> shift, len(bucket_offsets) - 2)
        low, high = int(bucket_offsets[bucket]), int(bucket_offsets[bucket + 1])
        while high - low > SCORE_PADDING:
            middle = (low + high) >> 1
            is_below = sorted_scores[middle] < score
            low, high = middle + 1 if is_below else low, high if is_below else middle
        p_values[row] = (rank_count - low - _count_below(sorted_scores, low, score)) / rank_count
