"""Pair a model's errors with out-of-sample scores: those of new rows, or leave-one-out ones."""

import functools
from typing import Any

import numpy as np
import polars as pl

from adframe._arrays import Array, make_readonly_view
from adframe._criteria.block import Block
from adframe._features import Chunk
from adframe._kernels.histograms import hash_rows
from adframe._messages import Parameter
from adframe._scoring.scorer import ExactRows, score_chunk
from adframe._scoring.tasks import collect_results, resolve_input_columns, validate_value_count
from adframe._scoring.training_frame import find_reference_prefix, get_leave_one_out_scores
from adframe._state.domain_state import DomainState
from adframe._tables import TableAdapter, open_table
from adframe.errors import InputError


def collect_scores_and_errors(
    state: DomainState, data: Any, errors: Any, n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the `ood_score` and the error of each row of `data`. Either may be NaN."""
    table, parameter = open_table(data), Parameter("error", errors)
    if (prefix := find_reference_prefix(table.column_names)) is not None:
        return _collect_reference_pairs(state, table, prefix, parameter, n_jobs)
    columns = resolve_input_columns(state, table)
    (scores, hashes), errors = collect_results(
        state, table, columns, _compute_scores_and_hashes, parameter, n_jobs
    )
    validate_value_count(parameter, len(errors), len(scores))
    if _is_training_table(state, hashes[~np.isnan(hashes)]):
        raise InputError(
            t"{Parameter('data')} is the training table, and each row is its own nearest neighbor. "
            t"For cross-validation residuals, call error_profile(domain.reference(), errors), "
            t"which uses the leave-one-out scores."
        )
    return scores, errors


def _hash_block(block: Block) -> Array:
    """Return a 53-bit hash of each row, as a float."""
    keys, hashes = np.add(block.search_keys, 0, order="C"), np.empty(len(block), np.int64)
    hash_rows(make_readonly_view(keys.view(np.int64)), hashes)  # the addition turns -0.0 into 0.0
    return (hashes >> 11).astype(np.float64)


def _compute_scores_and_hashes(state: DomainState, chunk: Chunk) -> Array:
    scores = score_chunk(state, chunk, ExactRows.ALL)
    columns = scores.ood_scores, _hash_block(scores.block)
    return np.stack([scores.expand_to_all_rows(column, np.nan) for column in columns])


def _is_training_table(state: DomainState, hashes: Array) -> bool:
    """Return whether `hashes` are those of all training rows, or of most of them and no others.

    Only distinct rows count toward "most", because new rows of discrete features repeat old ones.
    """
    index = state.index
    if not len(hashes) <= len(index) < 2 * len(hashes):
        return False
    blocks = (index.get_block(*span) for span in index.iterate_ranges())
    training_hashes = np.sort(np.concatenate(list(map(_hash_block, blocks))))
    if np.array_equal(np.sort(hashes), training_hashes):
        return True
    distinct = np.unique(hashes)
    return 2 * len(distinct) > len(index) and bool(np.isin(distinct, training_hashes).all())


def _read_columns(names: list[str], _: DomainState, chunk: Any) -> Array:
    return np.stack([chunk[name].cast(pl.Float64, strict=False).to_numpy() for name in names])


def _collect_reference_pairs(
    state: DomainState, table: TableAdapter, prefix: str, parameter: Parameter, n_jobs: int | None
) -> tuple[Array, Array]:
    columns = [f"{prefix}train_row", f"{prefix}ood_score"]
    read_columns = functools.partial(_read_columns, columns)
    (rows, scores), errors = collect_results(state, table, columns, read_columns, parameter, n_jobs)
    training_count = len(state.index) + state.dropped_count
    is_training_row = (rows >= 0) & (rows < training_count)
    expected_scores = get_leave_one_out_scores(state, rows)
    if not (is_training_row.all() and np.allclose(scores, expected_scores, equal_nan=True)):
        raise InputError(
            t"{Parameter('data')} has the columns of reference(), but not the scores of this fit. "
            t"Pass this domain's reference(), or drop {columns[0]!r} to score the rows as new."
        )
    if len(errors) == training_count != len(rows):
        errors = errors[rows.astype(np.int64)]
    validate_value_count(parameter, len(errors), len(rows))
    return expected_scores, errors
