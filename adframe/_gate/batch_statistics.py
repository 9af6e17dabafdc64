"""The counts of a batch with its worst rows and a plot sample, which merge in row order."""

import dataclasses
import functools

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._gate.gate_counts import GateCounts, RowCounter
from adframe._kernels.histograms import Binning
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._scoring.output_columns import build_output_frame, stack_frames
from adframe._scoring.scorer import ExactRows, RowScores, score_chunk
from adframe._state.domain_state import DomainState
from adframe._tables.partitions import concatenate_chunks

MAX_FAILURE_CASES = 20


def get_plot_sample_size(state: DomainState) -> int:
    """Return the target row count of a plot sample."""
    return max(200, min(2000, 100_000 // len(state.schema.feature_names)))


@dataclasses.dataclass(frozen=True)
class BatchStatistics:
    counts: GateCounts
    reason_counts: Array  # per criterion
    worst_rows: Array
    worst_scores: Array
    worst_chunk: Chunk
    sample: Chunk  # every `stride`th row
    stride: int
    sample_size: int

    @property
    def row_count(self) -> int:
        return self.counts.row_count

    def merge(self, other: BatchStatistics) -> BatchStatistics:
        rows = np.concatenate([self.worst_rows, other.worst_rows + self.row_count])
        scores = np.concatenate([self.worst_scores, other.worst_scores])
        selected = _select_failure_cases(scores)
        row_count = self.row_count + other.row_count
        stride = max(self.stride, other.stride, _compute_stride(row_count, self.sample_size))
        # Align the stride with the whole table, so that small chunks do not grow the sample.
        other_sample = other.sample[
            -self.row_count % stride // other.stride :: stride // other.stride
        ]
        sample = concatenate_chunks([self.sample[:: stride // self.stride], other_sample])
        worst_chunk = self.worst_chunk
        if len(other.worst_chunk):
            worst_chunk = concatenate_chunks([worst_chunk, other.worst_chunk])[selected]
        return BatchStatistics(
            self.counts.merge(other.counts),
            self.reason_counts + other.reason_counts,
            rows[selected],
            scores[selected],
            worst_chunk,
            sample[: 2 * self.sample_size],
            stride,
            self.sample_size,
        )


def _compute_stride(row_count: int, sample_size: int) -> int:
    return 1 << (max(row_count - 1, 0) // sample_size).bit_length()


def _select_failure_cases(scores: Array) -> Array:
    """Return the indices of the failure cases: invalid rows (NaN), then the highest scores.

    Each kind is guaranteed half of `MAX_FAILURE_CASES`. Ties are broken by row order.
    """
    unknown = np.flatnonzero(np.isnan(scores))[:MAX_FAILURE_CASES]
    candidates = np.flatnonzero(scores >= 0)
    if len(candidates) > MAX_FAILURE_CASES:
        cutoff = np.partition(scores[candidates], -MAX_FAILURE_CASES)[-MAX_FAILURE_CASES]
        candidates = np.flatnonzero(scores >= cutoff)
    unknown = unknown[: max(MAX_FAILURE_CASES // 2, MAX_FAILURE_CASES - len(candidates))]
    candidates = candidates[np.argsort(-scores[candidates], kind="stable")]
    return np.concatenate([unknown, candidates])[:MAX_FAILURE_CASES]


def compute_batch_statistics(
    state: DomainState, binning: Binning | None, chunk: Chunk, scored: RowScores
) -> BatchStatistics:
    counter = RowCounter(state, binning, chunk, scored)
    rows = counter.failed
    scores, reasons = scored.ood_scores[rows], scored.reason_masks[rows]
    if scored.valid_indices is not None:
        rows = np.flatnonzero(~scored.is_inside)
        scores = scored.expand_to_all_rows(scored.ood_scores, np.nan)[rows]
    bits = range(len(state.fitted_criteria))
    selected, sample_size = _select_failure_cases(scores), get_plot_sample_size(state)
    stride = _compute_stride(len(chunk), sample_size)
    return BatchStatistics(
        counter.count_range(0, len(chunk)),
        np.array([np.count_nonzero(reasons & 1 << bit) for bit in bits]),
        rows[selected],
        scores[selected],
        chunk[rows[selected]],
        chunk[np.arange(0, len(chunk), stride)],
        stride,
        sample_size,
    )


def count_chunk(
    binning: Binning | None, n_jobs: int | None, state: DomainState, chunk: Chunk
) -> BatchStatistics:
    if isinstance(chunk, pl.DataFrame):
        validate_polars_threads()

    def count_slice(rows: Chunk) -> BatchStatistics:
        scored = score_chunk(state, rows, ExactRows.FAILURES)
        return compute_batch_statistics(state, binning, rows, scored)

    return functools.reduce(BatchStatistics.merge, state.map_slices(count_slice, chunk, n_jobs))


def annotate_and_count(
    binning: Binning | None, prefix: str, n_jobs: int | None, state: DomainState, chunk: Chunk
) -> tuple[pl.DataFrame, BatchStatistics]:
    def process_slice(rows: Chunk) -> tuple[pl.DataFrame, BatchStatistics]:
        scored = score_chunk(state, rows, ExactRows.FAILURES)
        frame = build_output_frame(state, scored, prefix)
        return frame, compute_batch_statistics(state, binning, rows, scored)

    frames, statistics = zip(*state.map_slices(process_slice, chunk, n_jobs), strict=True)
    return stack_frames(frames), functools.reduce(BatchStatistics.merge, statistics)
