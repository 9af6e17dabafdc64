"""The immutable fitted state of a reliability model, and chunk scoring."""

import contextlib
import enum
import functools
import secrets
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from adframe._arrays import Array, NamedArrays
from adframe._criteria.block import Block
from adframe._features import Chunk
from adframe._messages import Parameter
from adframe._reliability.data.dataset import LabeledRows, factorize_groups
from adframe._reliability.data.estimator_input import EstimatorInput, compute_max_magnitude
from adframe._reliability.data.model_features import ModelFeatures
from adframe._reliability.data.target import Target
from adframe._reliability.domain_columns import (
    build_domain_columns,
    build_origins,
    compute_hat_values,
    get_distances,
)
from adframe._reliability.ensemble.prediction import Ensemble, EnsemblePrediction
from adframe._reliability.parameters import parse_alpha
from adframe._reliability.uncertainty.postprocessors import (
    LabeledPredictions,
    Postprocessor,
    warn_about_infinite_thresholds,
)
from adframe._scoring.output_columns import get_output_schema, insert_null_rows, stack_frames
from adframe._scoring.scorer import ExactRows, RowScores, score_chunk
from adframe._scoring.tasks import build_invalid_row_error
from adframe._state.domain_state import DomainState
from adframe.errors import InputError

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_COLUMN_ORDER = (
    "prediction", "prediction_std", "conformal_low", "conformal_high", "expected_error",
    "score", "score_std", "ci_low", "ci_high",
    "ood_score", "in_domain", "ad_knn", "ad_mahalanobis", "ad_leverage",
    "score_calibrated", "margin", "entropy", "conformal_set", "reliable",
    "ad_status", "ad_nearest_train", "ad_nearest_id",
)  # fmt: skip


class InvalidRowPolicy(enum.Enum):
    """How to handle a row with a null, NaN or infinite feature."""

    MARK = enum.auto()
    RAISE = enum.auto()
    RAISE_UNNUMBERED = enum.auto()  # the row offset of a chunk of a lazy table is unknown


class HeldOut(NamedTuple):
    """The rows that `eval` uses by default."""

    rows: LabeledPredictions
    status: pl.Series
    folds: Array


class ScoredRows(NamedTuple):
    """`scores` and `block`, the members' features, cover the valid rows of `chunk`."""

    chunk: Chunk
    scores: RowScores
    block: Block


@dataclass(frozen=True, eq=False)
class ReliabilityState:
    features: ModelFeatures
    diagnostics: NamedArrays
    estimator_input: EstimatorInput
    ensemble: Ensemble
    postprocessor: Postprocessor
    calibration_strategy: str | None
    held_out: HeldOut | None = None
    # Estimators have no stable content hash. The state is immutable, so a random token suffices.
    token: str = field(default_factory=secrets.token_hex)

    @property
    def domain(self) -> DomainState:
        return self.features.domain

    @property
    def target(self) -> Target:
        return Target(self.postprocessor.classes)

    def with_alpha(self, conformal_alpha: float | None) -> ReliabilityState:
        """Return the state whose sets or intervals have this level. None keeps that of the fit."""
        alpha = parse_alpha(conformal_alpha)
        if alpha is None or alpha == self.postprocessor.alpha:
            return self
        if self.postprocessor.conformal_scores is None:
            raise InputError(
                t"{Parameter('conformal_alpha', alpha)} needs calibration rows, and this fit held "
                t"out none. Fit with {Parameter('calibration', ...)}."
            )
        postprocessor = self.postprocessor.with_alpha(alpha)
        warn_about_infinite_thresholds(postprocessor)
        return replace(self, postprocessor=postprocessor, token=f"{self.token}-{alpha}")

    def get_output_schema(self, prefix: str) -> dict[str, pl.DataType]:
        prediction = self.ensemble.predict_rows(())
        columns = self.postprocessor.build_columns(prediction, np.empty(0), np.empty(0, bool))
        dtypes = {
            **dict.fromkeys(("ad_knn", "ad_mahalanobis", "ad_leverage"), pl.Float64()),
            "ad_nearest_train": pl.Int64(),
            **get_output_schema(self.domain),
            **pl.DataFrame(columns).schema,
        }
        return {prefix + name: dtypes[name] for name in _COLUMN_ORDER if name in dtypes}

    def score_rows(self, chunk: Chunk) -> ScoredRows:
        """A row that the members reject is invalid, even if the domain could score it."""
        scores = score_chunk(self.domain, chunk, ExactRows.ALL)
        block = self.features.encode_rows(chunk, scores.block, scores.valid_indices)
        if (invalid_values := self.features.find_invalid_values(block)) is None:
            return ScoredRows(chunk, scores, block)
        indices = np.flatnonzero(~invalid_values.any(axis=1))
        scores = scores._replace(
            valid_indices=indices
            if scores.valid_indices is None
            else scores.valid_indices[indices],
            block=scores.block[indices],
            criterion_values=[values[indices] for values in scores.criterion_values],
            ood_scores=scores.ood_scores[indices],
            reason_masks=scores.reason_masks[indices],
        )
        return ScoredRows(chunk, scores, block[indices])

    def predict_chunk(self, rows: ScoredRows) -> EnsemblePrediction:
        """Return the ensemble prediction for the valid `rows`."""
        chunk, block, valid_indices = rows.chunk, rows.block, rows.scores.valid_indices
        if not len(block):
            return self.ensemble.predict_rows(())
        # Rows that an estimator may reject are predicted separately, so the others are unaffected.
        # The class is 1 for an unseen level, plus 2 for each limit that a value exceeds.
        row_classes = (block.levels < 0).any(axis=1).astype(np.intp)
        values, limits = block.values, sorted([self.estimator_input.clip_limit, _FLOAT32_MAX])
        if compute_max_magnitude(values) > limits[0]:
            row_classes += 2 * np.searchsorted(limits, np.fmax.reduce(np.abs(values), 1, initial=0))
        schema = self.features.schema
        convert_rows = functools.partial(self.estimator_input.convert_rows, schema, chunk)
        if not row_classes.any():
            return self.ensemble.predict_rows(convert_rows(block, valid_indices))

        def predict_rows(indices: Array, *, clip: bool) -> EnsemblePrediction:
            chunk_indices = indices if valid_indices is None else valid_indices[indices]
            return self.ensemble.predict_rows(convert_rows(block[indices], chunk_indices, clip))

        result = np.full((2, len(block), self.ensemble.output_count), np.nan)
        for row_class in np.unique(row_classes):
            indices = np.flatnonzero(row_classes == row_class)
            # An encoder may reject an unseen level. Such rows are outside, and get no score.
            rejections = (ValueError, TypeError) if row_class else ()
            with contextlib.suppress(*rejections):
                result[:, indices] = predict_rows(indices, clip=False)
            indices = indices[~np.isfinite(result[:, indices]).all(axis=(0, 2))]
            if row_class > 1 and len(indices):
                with contextlib.suppress(*rejections):
                    result[:, indices] = predict_rows(indices, clip=True)
        return EnsemblePrediction(*result)

    def build_frame(self, scored_rows: ScoredRows) -> pl.DataFrame:
        chunk, row_scores, _ = scored_rows
        domain = build_domain_columns(self.domain, self.diagnostics, row_scores)
        mean, std = self.predict_chunk(scored_rows)
        scored = np.flatnonzero(np.isfinite(mean).all(axis=1))
        rows = scored if row_scores.valid_indices is None else row_scores.valid_indices[scored]
        inside = domain["in_domain"].to_numpy()[rows]
        prediction = EnsemblePrediction(mean[scored], std[scored])
        distances = get_distances(self.domain, row_scores)[scored]
        model = pl.DataFrame(self.postprocessor.build_columns(prediction, distances, inside))
        if len(rows) < len(chunk):
            model = insert_null_rows(model, rows, len(chunk))
            model = model.with_columns(pl.col("^reliable$").fill_null(False))
        frame = domain.hstack(model)
        return frame[[name for name in _COLUMN_ORDER if name in frame.columns]]

    def score_labeled_rows(self, rows: LabeledRows, n_jobs: int | None) -> LabeledPredictions:
        def score_slice(scored: ScoredRows) -> tuple[Array, ...]:
            distances = get_distances(self.domain, scored.scores)
            hat_values = compute_hat_values(self.diagnostics, scored.scores.block)
            return *self.predict_chunk(scored), distances, scored.scores.ood_scores, hat_values

        y_true = self.target.encode_labels(rows.labels)
        results = self.map_slices(score_slice, rows.chunk, n_jobs, InvalidRowPolicy.RAISE)
        mean, std, distances, scores, hat_values = map(np.concatenate, zip(*results, strict=True))
        prediction, groups = EnsemblePrediction(mean, std), factorize_groups(rows.groups, len(mean))
        origins = build_origins(np.arange(len(mean)), hat_values, is_reference=False)
        return validate_finite_scores(
            LabeledPredictions(prediction, y_true, groups, distances, scores, origins)
        )

    def map_slices(
        self, function: Any, chunk: Chunk, n_jobs: int | None, policy: InvalidRowPolicy
    ) -> list[Any]:
        """Apply `function` to the `ScoredRows` of each slice of `chunk`, in parallel."""

        def process_slice(rows: Chunk) -> tuple[int, Any, Any]:
            scored, invalid_row = self.score_rows(rows), None
            if policy is not InvalidRowPolicy.MARK and scored.scores.valid_indices is not None:
                invalid_row = self.features.find_first_invalid_row(rows)
            return len(rows), invalid_row, None if invalid_row else function(scored)

        results, start, domain = [], 0, self.domain
        own_width = len(self.features.schema.feature_names) if self.features.own_schema else 0
        row_width = max(domain.k, self.ensemble.output_count, own_width)
        for count, invalid, result in domain.map_slices(process_slice, chunk, n_jobs, row_width):
            if invalid:
                row_index = start + invalid[0] if policy is InvalidRowPolicy.RAISE else None
                raise build_invalid_row_error(row_index, invalid[1])
            results.append(result)
            start += count
        return results


def validate_finite_scores(rows: LabeledPredictions) -> LabeledPredictions:
    if count := np.count_nonzero(~np.isfinite(rows.prediction.mean).all(axis=1)):
        raise InputError(
            f"The model returned no finite score for {count:,} labeled rows. If they have "
            "unseen levels, set its encoder's handle_unknown='ignore'."
        )
    return rows


def annotate_predictions(
    policy: InvalidRowPolicy, prefix: str, n_jobs: int | None, state: ReliabilityState, chunk: Chunk
) -> pl.DataFrame:
    frame = stack_frames(state.map_slices(state.build_frame, chunk, n_jobs, policy))
    return frame.rename(lambda name: prefix + name) if prefix else frame
