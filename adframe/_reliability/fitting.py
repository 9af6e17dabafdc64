"""Plan and train the ensemble, and assemble the fitted state."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from adframe._arrays import Array
from adframe._criteria.block import Block
from adframe._features import Chunk
from adframe._features.schema import FeatureSchema
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._parallel.progress import track_progress
from adframe._reliability.calibration_fitting import calibrate_state
from adframe._reliability.data.dataset import LabeledRows, factorize_groups
from adframe._reliability.data.estimator_input import EstimatorInput
from adframe._reliability.data.model_features import ModelFeatures
from adframe._reliability.data.resampling import Resampler
from adframe._reliability.data.target import Target, build_class_target, is_continuous
from adframe._reliability.domain_columns import fit_diagnostics
from adframe._reliability.ensemble import training
from adframe._reliability.ensemble.fast_paths import call_estimator, has_fast_path, take_rows
from adframe._reliability.ensemble.prediction import Ensemble
from adframe._reliability.model_state import ReliabilityState
from adframe._reliability.parameters import FitParameters
from adframe._reliability.training_rows import TrainingRowScorer
from adframe._reliability.uncertainty.error_model import ErrorModel
from adframe._reliability.uncertainty.postprocessors import (
    ClassificationPostprocessor,
    Postprocessor,
    RegressionPostprocessor,
)
from adframe.errors import InputError, emit_warning

_DEFAULT_TREE_COUNT = 25  # 500 trees over the default 20 members
_PROBE_ROWS = 8


class TrainingPlan(NamedTuple):
    """The members, the training rows of each (None if fitted), and the calibration strategy."""

    estimators: list[Any]
    train_indices: list[Any]
    strategy: str | None


def choose_target(labels: pl.Series, estimators: list[Any], parameters: FitParameters) -> Target:
    task = parameters.task
    if task == "auto":
        declared_task = next(filter(None, map(training.get_declared_task, estimators)), None)
        is_regression = parameters.label_pos is None and is_continuous(labels)
        task = declared_task or ("regression" if is_regression else "classification")
    for estimator in estimators:
        training.validate_estimator_task(estimator, task)
    if task == "classification":
        if parameters.task == "auto" and labels.dtype.is_float() and is_continuous(labels):
            raise InputError(
                t"The model is a classifier, but the labels are continuous ({labels.n_unique():,} "
                t"distinct floats). Use a regressor, or pass {Parameter('task', 'classification')}."
            )
        return build_class_target(labels, parameters.label_pos)
    if parameters.label_pos is not None:
        raise InputError(t"{Parameter('label_pos')} requires two classes. Omit it for regression.")
    return Target(None)


def _choose_inputs(
    schema: FeatureSchema, rows: LabeledRows, block: Block, indices: Array, estimators: list[Any]
) -> EstimatorInput:
    """Use pandas frames, unless the table is Polars and all estimators are fitted and accept it."""
    if not estimators:
        return EstimatorInput()
    inputs = EstimatorInput.from_rows(schema, rows, block)
    feature_names = [name for column in schema.columns for name in column.feature_names]
    if not (
        inputs.use_dataframe
        and isinstance(rows.table.data, pl.DataFrame | pl.LazyFrame)
        and schema.column_names == feature_names
        and all(map(training.is_estimator_fitted, estimators))
        and not all(map(has_fast_path, estimators))  # these read only the values
    ):
        return inputs
    polars_inputs = inputs.with_polars_schema(schema.to_frame(rows.chunk)[schema.column_names])
    try:
        sample = polars_inputs.convert_rows(
            schema, rows.chunk, block[:_PROBE_ROWS], indices[:_PROBE_ROWS]
        )
        for estimator in estimators:
            method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
            call_estimator(estimator, method, sample)
    except Exception:  # code written for pandas can raise any exception on a Polars frame
        return inputs
    return polars_inputs


def _select_training_rows(
    model_features: ModelFeatures, chunk: Chunk, missing: str
) -> tuple[Block, Array]:
    """Return the valid rows and their indices. With "learn", the members get the nulls."""
    if missing == "learn":
        all_indices = tuple(range(len(model_features.schema.feature_names)))
        model_features = dataclasses.replace(model_features, nullable_indices=all_indices)
    block, indices = model_features.select_valid_rows(chunk)
    if len(indices) == len(chunk):
        return block, indices
    index, reason = model_features.find_first_invalid_row(chunk) or (0, "")
    if missing == "raise" or not len(indices):
        raise InputError(
            t"Row {index} is invalid: {reason}. Replace the value, or pass "
            t"{Parameter('missing', 'drop')} if other rows are valid."
        )
    dropped_count = len(chunk) - len(indices)
    # A domain that dropped the same rows has already warned.
    if missing == "learn" and dropped_count != model_features.domain.dropped_count:
        emit_warning(
            f"The members are trained without {dropped_count:,} invalid rows. In row {index}, "
            f"{reason}."
        )
    return block, indices


def _find_nullable_indices(
    state: ReliabilityState, chunk: Chunk, block: Block, indices: Array
) -> tuple[int, ...]:
    """Return all features if the members score a row of nulls, or else those with training nulls.

    Estimator tags cannot tell: an imputer in a ColumnTransformer covers only some columns.
    """
    schema = state.features.schema
    has_nulls = np.isnan(block.values).any(axis=0)
    candidates = np.ones_like(has_nulls) if state.features.own_schema else schema.is_nullable
    for mask in filter(np.any, (candidates, has_nulls)):
        row = Block([np.where(mask, np.nan, block.values[:1])], block.numeric_count)
        with contextlib.suppress(Exception):  # an estimator may reject a null in any way
            sample = state.estimator_input.convert_rows(schema, chunk, row, indices[:1])
            if np.isfinite(state.ensemble.predict_rows(sample).mean).all():
                return tuple(np.flatnonzero(mask).tolist())
    if has_nulls.any():
        names = [schema.feature_names[index] for index in np.flatnonzero(has_nulls)]
        raise InputError(
            f"The model cannot score a null in {format_names(names)}. {training.NULL_HINT}"
        )
    return ()


def fit_reliability_state(
    model_features: ModelFeatures,
    target: Target,
    rows: LabeledRows,
    calibration: LabeledRows | None,
    parameters: FitParameters,
    rng: np.random.Generator,
) -> ReliabilityState:
    schema, chunk, n_jobs = model_features.schema, rows.chunk, parameters.n_jobs
    block, indices = _select_training_rows(model_features, chunk, parameters.missing)
    estimators = training.normalize_estimators(parameters.model)
    inputs = _choose_inputs(schema, rows, block, indices, estimators)
    features = inputs.convert_rows(schema, chunk, block, indices)
    y_true = target.encode_labels(rows.labels)[indices]
    groups = factorize_groups(None if rows.groups is None else rows.groups[indices], len(y_true))
    resampler = Resampler(target.get_strata(y_true), groups, rng)
    plan = _plan_training(target, parameters, resampler, calibration is not None)
    if calibration is not None:
        _validate_calibration_rows(schema, rows, calibration, plan)
    ensemble = _train_ensemble(plan, target, features, y_true, parameters)

    postprocessor: Postprocessor
    if target.classes is None:
        postprocessor = RegressionPostprocessor(error_model=ErrorModel(intercept=1.0))
    else:
        postprocessor = ClassificationPostprocessor(classes=target.classes, ci=float(parameters.ci))
    diagnostics = fit_diagnostics(model_features.domain, n_jobs)
    state = ReliabilityState(
        model_features, diagnostics, inputs, ensemble, postprocessor, plan.strategy
    )
    # A feature mismatch fails here, on complete rows, so that it is not attributed to nulls.
    is_complete = block.compute_valid_mask()
    complete_indices = np.arange(len(block)) if is_complete is None else np.flatnonzero(is_complete)
    ensemble.predict_rows(take_rows(features, complete_indices[:1]))
    if parameters.missing == "learn" and model_features.can_have_nulls:
        nullable_indices = _find_nullable_indices(state, chunk, block, indices)
        model_features = dataclasses.replace(model_features, nullable_indices=nullable_indices)
    ensemble = ensemble.enable_tree_spread(take_rows(features, slice(_PROBE_ROWS)))
    state = dataclasses.replace(state, features=model_features, ensemble=ensemble)
    if plan.strategy is None and target.classes is not None:
        return state
    # Folds are not exchangeable units, and 5 are too few for a threshold, so rows calibrate.
    units = np.arange(len(y_true)) if rows.has_folds else groups
    scorer = TrainingRowScorer(state, chunk, indices, features, y_true, units, n_jobs)
    unseen = None
    if calibration is not None:
        unseen = state.score_labeled_rows(calibration, n_jobs)
    elif plan.strategy is not None:
        unseen = scorer.predict_unseen_rows(plan.train_indices)
    return calibrate_state(state, unseen, scorer, plan.train_indices[0], parameters, rng)


def _validate_calibration_rows(
    schema: FeatureSchema, rows: LabeledRows, calibration: LabeledRows, plan: TrainingPlan
) -> None:
    """Detect the training rows by value. A fitted member may have been trained on other rows."""
    if len(rows.chunk) != len(calibration.chunk) or not rows.labels.equals(calibration.labels):
        return
    first, second = (schema.encode_chunk(item.chunk).values for item in (rows, calibration))
    if not np.array_equal(first, second, equal_nan=True):
        return
    if any(indices is not None for indices in plan.train_indices):
        raise InputError(
            t"{Parameter('calibration')} is the training table. Pass rows that are not used for "
            t"training, or omit it to use out-of-bag or held-out rows."
        )
    emit_warning(
        t"{Parameter('calibration')} has the same rows as X. If the model was trained on them, "
        t"its coverage will be far below the nominal level. Pass its training rows as X, and "
        t"other rows as {Parameter('calibration')}."
    )


def _plan_training(
    target: Target, parameters: FitParameters, resampler: Resampler, has_calibration: bool
) -> TrainingPlan:
    model, rng, row_count = parameters.model, resampler.rng, len(resampler.groups)
    forest_type = RandomForestRegressor if target.classes is None else RandomForestClassifier
    estimators = training.normalize_estimators(model) or [forest_type(_DEFAULT_TREE_COUNT)]
    fitted_mask = list(map(training.is_estimator_fitted, estimators))
    strategy, count = "calibration" if has_calibration else None, parameters.n_bootstrap
    if not isinstance(model, list | tuple) and not fitted_mask[0] and count > 1:
        copies = [training.clone_estimator(item, rng) for item in estimators * count]
        samples = [resampler.sample_bootstrap() for _ in copies]
        return TrainingPlan(copies, samples, strategy or "out_of_bag")
    copies = [training.clone_estimator(estimator, rng) for estimator in estimators]
    needs_calibrator = parameters.calibrate and target.classes is not None
    # A fitted member may have been trained on any row, so no row can be held out.
    if has_calibration or any(fitted_mask) or not (needs_calibrator or parameters.conformal_alpha):
        train_indices = [None if is_fitted else np.arange(row_count) for is_fitted in fitted_mask]
        return TrainingPlan(copies, train_indices, strategy)
    indices = np.flatnonzero(~resampler.sample_holdout_mask())
    return TrainingPlan(copies, [indices] * len(copies), "held_out")


def _train_ensemble(
    plan: TrainingPlan, target: Target, features: Any, y_true: Array, parameters: FitParameters
) -> Ensemble:
    pairs = list(zip(plan.estimators, plan.train_indices, strict=True))
    jobs = [(estimator, rows) for estimator, rows in pairs if rows is not None]
    labels = y_true if target.classes is None else target.get_training_classes()[y_true]
    results = training.train_members(jobs, features, labels, parameters.n_jobs)
    trained = list(track_progress(results, "Training members", len(jobs), parameters.progress))
    estimators = [estimator if rows is None else trained.pop(0) for estimator, rows in pairs]
    return Ensemble.from_members(estimators, target, [rows is not None for _, rows in pairs])
