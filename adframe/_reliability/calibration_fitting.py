"""Fit the error model, the calibrator and the conformal thresholds."""

import dataclasses

import numpy as np

from adframe._arrays import Array
from adframe._criteria.statistics.conformal_rank import compute_min_score_count, parse_decimal
from adframe._reliability.data.dataset import factorize_groups
from adframe._reliability.data.resampling import Resampler
from adframe._reliability.domain_columns import get_statuses
from adframe._reliability.model_state import HeldOut, ReliabilityState
from adframe._reliability.parameters import FitParameters, parse_alpha
from adframe._reliability.training_rows import TrainingRowScorer
from adframe._reliability.uncertainty.calibration import MIN_ISOTONIC_ROWS
from adframe._reliability.uncertainty.error_model import build_prior_error_model, fit_error_model
from adframe._reliability.uncertainty.postprocessors import (
    ClassificationPostprocessor,
    LabeledPredictions,
    Postprocessor,
    RegressionPostprocessor,
    warn_about_infinite_thresholds,
)
from adframe.errors import emit_warning

_FOLD_COUNT = 10
# With fewer calibration groups, the precision of the threshold matters more than the error model.
_MIN_SPLIT_GROUP_COUNT = 200


def calibrate_state(
    state: ReliabilityState,
    unseen: LabeledPredictions | None,
    scorer: TrainingRowScorer,
    train_indices: Array | None,
    parameters: FitParameters,
    rng: np.random.Generator,
) -> ReliabilityState:
    """`unseen` holds the out-of-sample predictions, and `train_indices` one member's rows."""
    postprocessor, domain = state.postprocessor, state.domain
    alpha, conformal_rows = parse_alpha(parameters.conformal_alpha), unseen
    if isinstance(postprocessor, RegressionPostprocessor):
        rows, conformal_rows = _split_rows(unseen, state.calibration_strategy, alpha, rng)
        threshold = domain.thresholds.get("knn") or domain.max_knn_distance or 1.0
        if rows is None:
            rows = scorer.predict_seen_rows(train_indices, rng)
            error_model = build_prior_error_model(*_get_terms(rows), threshold, rows.y_true.std())
        else:
            error_model = fit_error_model(*_get_terms(rows), threshold)
        postprocessor = dataclasses.replace(postprocessor, error_model=error_model)
    if unseen is None or conformal_rows is None:
        return dataclasses.replace(state, postprocessor=postprocessor)
    postprocessor = dataclasses.replace(postprocessor, alpha=alpha)
    postprocessor = _calibrate_outputs(postprocessor, conformal_rows, parameters)
    held_out = _build_held_out(state, unseen, rng)
    return dataclasses.replace(state, postprocessor=postprocessor, held_out=held_out)


def _get_terms(rows: LabeledPredictions) -> tuple[Array, Array, Array]:
    return rows.absolute_errors, rows.prediction.std[:, 0], rows.distances


def _split_rows(
    unseen: LabeledPredictions | None,
    strategy: str | None,
    alpha: float | None,
    rng: np.random.Generator,
) -> tuple[LabeledPredictions | None, LabeledPredictions | None]:
    """Return the rows for the error model, if any, and those for the conformal threshold.

    The split-conformal guarantee requires that they are disjoint. Out-of-bag rows have no such
    guarantee, and three coefficients barely overfit them, so they serve both purposes.
    """
    if unseen is None or not len(unseen.y_true):
        return None, unseen
    if strategy == "out_of_bag":
        return unseen, unseen
    groups = factorize_groups(unseen.groups, 0)
    required_count = compute_min_score_count(1 - parse_decimal(alpha)) if alpha else 0
    if groups.max() + 1 < max(_MIN_SPLIT_GROUP_COUNT, 2 * required_count):
        return None, unseen
    mask = Resampler(np.zeros_like(groups), groups, rng).sample_holdout_mask()
    return unseen.take_rows(mask), unseen.take_rows(~mask)


def _calibrate_outputs(
    result: Postprocessor, rows: LabeledPredictions, parameters: FitParameters
) -> Postprocessor:
    if isinstance(result, ClassificationPostprocessor) and parameters.calibrate:
        if (method := parameters.calibration_method) == "auto":
            method = "sigmoid" if len(rows.y_true) < MIN_ISOTONIC_ROWS else "isotonic"
        result = dataclasses.replace(result, method=method)
    result = result.calibrate_outputs(rows)
    if isinstance(result, ClassificationPostprocessor) and result.method and not result.calibrator:
        emit_warning("The calibration rows have fewer than two classes, so there is no calibrator.")
    warn_about_infinite_thresholds(result)
    return result


def _build_held_out(
    state: ReliabilityState, unseen: LabeledPredictions, rng: np.random.Generator
) -> HeldOut | None:
    rows = unseen.take_rows(~np.isnan(unseen.distances))
    if not len(rows.y_true):
        return None
    strata, groups = state.target.get_strata(rows.y_true), factorize_groups(rows.groups, 0)
    folds = Resampler(strata, groups, rng).assign_folds(_FOLD_COUNT)
    return HeldOut(rows, get_statuses(state.domain, rows.ood_scores), folds)
