"""Compute the ``ad_*`` output columns of a reliability model."""

import numpy as np
import polars as pl

from adframe._arrays import Array, NamedArrays
from adframe._criteria.block import Block
from adframe._criteria.mahalanobis import Mahalanobis
from adframe._criteria.reference import Reference
from adframe._criteria.statistics.whitening import compute_quadratic_form, find_changed_constants
from adframe._fitting.block_source import IndexBlockSource
from adframe._parallel.thread_pool import ThreadExecutor
from adframe._scoring.output_columns import STATUSES, build_output_frame, insert_null_rows
from adframe._scoring.scorer import RowScores
from adframe._state.domain_state import DomainState

ORIGIN_FIELDS = ("row", "train_row", "leverage", "constant_feature")


def fit_diagnostics(domain: DomainState, n_jobs: int | None) -> NamedArrays:
    """Return the whitening for Mahalanobis distance and leverage; empty if they are undefined."""
    moments = domain.moments
    is_nullable = domain.schema.is_nullable[: domain.schema.numeric_count]
    if domain.schema.is_fingerprint or not 0 < np.count_nonzero(~is_nullable) < moments.n_rows:
        return {}
    reference = Reference(
        source=IndexBlockSource(domain.index, ThreadExecutor(n_jobs), None, 0, False),
        space=domain.index.space,
        centre=moments.mean,
        scale=domain.standard_deviations,
        scaling="standard",
        grouped=False,
        sample_groups=domain.sample_rows,
        k=domain.k,
        is_nullable=is_nullable,
        cache={"moments": moments},
    )
    return {name: np.asarray(array) for name, array in Mahalanobis().fit(reference).items()}


def compute_hat_values(diagnostics: NamedArrays, block: Block) -> Array:
    """Return each row's hat value, and the constant feature that sets it. Both may be NaN."""
    result = np.full((len(block), 2), np.nan)
    if diagnostics and len(block):
        result[:, 0] = compute_quadratic_form(diagnostics, block) + 1 / diagnostics["n_rows"]
        rows = np.flatnonzero(result[:, 0] > 0.99)  # such a feature makes it at least 1
        features = find_changed_constants(diagnostics, block[rows])
        result[rows, 1] = np.where(features < 0, np.nan, features)
    return result


def build_origins(rows: Array, hat_values: Array, *, is_reference: bool) -> Array:
    """Stack `ORIGIN_FIELDS`. `is_reference` tells whether `rows` index the domain's rows."""
    return np.column_stack([rows, np.where(is_reference, rows, np.nan), hat_values])


def has_zero_threshold(domain: DomainState) -> bool:
    """A kNN threshold of 0 makes `ood_score` undefined."""
    return domain.thresholds.get("knn") == 0


def build_domain_columns(
    domain: DomainState, diagnostics: NamedArrays, row_scores: RowScores
) -> pl.DataFrame:
    frame = build_output_frame(domain, row_scores)
    diagnostic_columns = _compute_diagnostics(domain, diagnostics, row_scores.block)
    if row_scores.valid_indices is not None:
        diagnostic_columns = insert_null_rows(
            diagnostic_columns, row_scores.valid_indices, row_scores.row_count
        )
    # The value of one of the domain's own criteria takes precedence.
    frame = frame.hstack(
        [column for column in diagnostic_columns if column.name not in frame.columns]
    )
    if has_zero_threshold(domain):
        frame = frame.with_columns(
            ood_score=pl.col("ood_score") * np.nan,
            in_domain=pl.repeat(False, pl.len()),
            ad_status=pl.repeat("unknown", pl.len()),
        )
    return frame


def _compute_diagnostics(
    domain: DomainState, diagnostics: NamedArrays, block: Block
) -> pl.DataFrame:
    undefined = np.full(len(block), np.nan)
    distance = Mahalanobis().values(diagnostics, block) if diagnostics and len(block) else undefined
    return pl.DataFrame(
        {
            "ad_knn": undefined,
            "ad_mahalanobis": distance,
            "ad_leverage": (distance / np.sqrt(domain.moments.n_rows - 1)) ** 2,
            "ad_nearest_train": pl.Series(dtype=pl.Int64).clear(len(block)),
        }
    )


def get_distances(domain: DomainState, row_scores: RowScores) -> Array:
    """Return the mean kNN distance of each valid row; 0 if no criterion searches neighbors."""
    block = row_scores.block
    return block.neighbors.mean if domain.requires_neighbors else np.zeros(len(block))


def get_statuses(domain: DomainState, scores: Array) -> pl.Series:
    if has_zero_threshold(domain):
        return pl.Series(["unknown"] * len(scores), dtype=pl.String)
    return pl.Series(STATUSES).gather(domain.classify_scores(scores)[0])
