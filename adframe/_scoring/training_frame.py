"""Expose the training rows and their leave-one-out scores as a LazyFrame."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from polars.io.plugins import register_io_source

from adframe._arrays import Array
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._parallel.fork_detection import validate_polars_threads
from adframe._scoring.output_columns import build_score_columns, insert_null_rows
from adframe._state.domain_state import DomainState, compute_ood_scores
from adframe.errors import InputError


def find_reference_prefix(names: Sequence[str]) -> str | None:
    """Return the prefix of the output columns, if `names` are those of `scan_reference`."""
    for prefix in (name.removesuffix("train_row") for name in names if name.endswith("train_row")):
        has_scores = {f"{prefix}ood_score", f"{prefix}ad_pvalue"} <= set(names)
        if has_scores and f"{prefix}ad_nearest_train" not in names:  # `annotate` adds that column
            return prefix
    return None


def get_leave_one_out_scores(state: DomainState, rows: Array) -> Array:
    """Return the `ood_score` of the training `rows`; NaN outside the calibration sample."""
    indices = np.minimum(np.searchsorted(state.sample_rows, rows), len(state.sample_rows) - 1)
    scores, _ = compute_ood_scores(state.fitted_criteria, state.leave_one_out_values)
    return np.where(state.sample_rows[indices] == rows, scores[indices], np.nan)


def _build_frame(state: DomainState, prefix: str, segment: int, positions: slice) -> pl.DataFrame:
    index, schema = state.index, state.schema
    rows = index.read_array(segment, "kept", positions)
    features = schema.decode_block(index.get_block(segment, positions))
    if schema.id_column is not None and schema.id_column not in features.columns:
        ids = index.get_segment_ids(segment, positions).cast(state.id_dtype or pl.Null)
        features.insert_column(0, ids.alias(schema.id_column))
    sample_range = slice(*np.searchsorted(state.sample_rows, [rows[0], rows[-1] + 1]))
    values = list(np.ascontiguousarray(state.leave_one_out_values[:, sample_range]))
    columns = build_score_columns(state, values, *compute_ood_scores(state.fitted_criteria, values))
    sample_indices = np.searchsorted(rows, state.sample_rows[sample_range])
    scores = insert_null_rows(pl.DataFrame(columns), sample_indices, len(rows))
    scores.insert_column(0, pl.Series("train_row", rows))
    score_columns = scores.rename(lambda name: prefix + name)
    if conflicts := [name for name in score_columns.columns if name in features.columns]:
        raise InputError(
            t"The features include {format_names(conflicts)}. Pass {Parameter('prefix', ...)}."
        )
    return features.hstack(score_columns)


def scan_reference(state: DomainState, prefix: str) -> pl.LazyFrame:
    validate_polars_threads()

    def iterate_frames(
        columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        for row_range in state.index.iterate_ranges():
            frame = _build_frame(state, prefix, *row_range)
            if n_rows is not None:
                frame, n_rows = frame.head(n_rows), n_rows - len(frame)
            frame = frame if predicate is None else frame.filter(predicate)
            yield frame if columns is None else frame[columns]
            if n_rows is not None and n_rows <= 0:
                return

    return register_io_source(
        iterate_frames, schema=_build_frame(state, prefix, 0, slice(1)).schema
    )
