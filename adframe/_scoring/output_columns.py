"""Convert row scores to output columns."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from adframe._arrays import Array
from adframe._features import Chunk
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._scoring.scorer import ExactRows, RowScores, score_chunk
from adframe._state.domain_state import DomainState
from adframe._tables import ChunkTask

STATUSES = ("inside", "borderline", "outside", "unknown")
_STATUS_NAMES = pl.Series(STATUSES)
_MAX_LOOKUP_ROWS = 16  # up to here, a lookup per row is faster than the query of a gather


def get_output_schema(state: DomainState, prefix: str = "") -> dict[str, pl.DataType]:
    columns: dict[str, pl.DataType] = {
        "in_domain": pl.Boolean(),
        "ad_status": pl.String(),
        "ood_score": pl.Float64(),
        "ad_reason": pl.String(),
        "ad_pvalue": pl.Float64(),
    }
    columns |= {f"ad_{name}": pl.Float64() for name in state.thresholds}
    if state.requires_neighbors:
        columns["ad_nearest_train"] = pl.Int64()
        if state.id_dtype is not None:
            columns["ad_nearest_id"] = state.id_dtype
    return {prefix + name: dtype for name, dtype in columns.items()}


def _take_texts(name: str, texts: pl.Series, indices: Array) -> pl.Series:
    if len(indices) <= _MAX_LOOKUP_ROWS:
        return pl.Series(name, [texts[index] for index in indices.tolist()], pl.String)
    return texts[pl.Series(indices)].alias(name)


def build_score_columns(
    state: DomainState, values: Sequence[Array], scores: Array, reason_masks: Array
) -> list[pl.Series]:
    statuses, p_values = state.classify_scores(scores)
    return [
        pl.Series("in_domain", reason_masks == 0),
        _take_texts("ad_status", _STATUS_NAMES, statuses),
        pl.Series("ood_score", scores),
        _take_texts("ad_reason", state.reason_names, reason_masks),
        pl.Series("ad_pvalue", p_values),
        *(
            pl.Series(f"ad_{entry.name}", column)
            for entry, column in zip(state.fitted_criteria, values, strict=True)
            if entry.has_output_column
        ),
    ]


def insert_null_rows(frame: pl.DataFrame, indices: Array, row_count: int) -> pl.DataFrame:
    """Return `row_count` rows: those of `frame` at `indices`, and nulls elsewhere."""
    validate_polars_threads()
    if frame.is_empty():
        return frame.clear(row_count)
    sources = pl.Series(dtype=pl.UInt32).clear(row_count)
    sources = sources.scatter(indices, np.arange(len(frame), dtype=np.uint32))
    return frame.select(pl.all().gather(sources))


def build_output_frame(state: DomainState, result: RowScores, prefix: str = "") -> pl.DataFrame:
    columns = build_score_columns(
        state, result.criterion_values, result.ood_scores, result.reason_masks
    )
    if state.requires_neighbors:
        nearest_rows = np.ascontiguousarray(result.block.neighbors.rows[:, 0])
        columns.append(pl.Series("ad_nearest_train", nearest_rows))
        columns += state.get_id_columns("ad_nearest_id", nearest_rows)
    frame = pl.DataFrame(columns)
    if result.valid_indices is not None:
        frame = insert_null_rows(frame, result.valid_indices, result.row_count).with_columns(
            pl.col("in_domain").fill_null(False),
            pl.col("ad_status").fill_null("unknown"),
            ad_reason=pl.when(pl.col("in_domain").is_null())
            .then(pl.lit("missing"))
            .otherwise("ad_reason"),
        )
    if prefix:
        frame.columns = [prefix + name for name in frame.columns]
    return frame


def stack_frames(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return functools.reduce(pl.DataFrame.vstack, frames)


def _annotate_chunk(
    exact_rows: ExactRows, prefix: str, n_jobs: int | None, state: DomainState, chunk: Chunk
) -> pl.DataFrame:
    def annotate_rows(rows: Chunk) -> pl.DataFrame:
        return build_output_frame(state, score_chunk(state, rows, exact_rows), prefix)

    return stack_frames(state.map_slices(annotate_rows, chunk, n_jobs))


def build_annotation_task(
    state: DomainState,
    columns: Sequence[str],
    exact_rows: ExactRows,
    prefix: str,
    n_jobs: int | None,
) -> ChunkTask:
    function = functools.partial(_annotate_chunk, exact_rows, prefix, n_jobs)
    return ChunkTask(state, function, columns, get_output_schema(state, prefix))


def _compute_in_domain(n_jobs: int | None, state: DomainState, chunk: Chunk) -> pl.DataFrame:
    masks = state.map_slices(
        lambda rows: score_chunk(state, rows, ExactRows.NONE).is_inside, chunk, n_jobs
    )
    return pl.Series("in_domain", np.concatenate(list(masks))).to_frame()


def build_in_domain_task(state: DomainState, n_jobs: int | None) -> ChunkTask:
    function = functools.partial(_compute_in_domain, n_jobs)
    return ChunkTask(state, function, state.schema.column_names, {"in_domain": pl.Boolean()})
