"""Convert ensemble predictions to output columns, for classification and regression."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl
from scipy.special import entr, ndtri

from adframe._arrays import Array
from adframe._criteria.statistics.conformal_rank import compute_min_score_count, parse_decimal
from adframe._formatting import format_names
from adframe._messages import Parameter
from adframe._reliability.ensemble.prediction import EnsemblePrediction
from adframe._reliability.uncertainty import conformal
from adframe._reliability.uncertainty.calibration import Calibrator, fit_calibrator
from adframe._reliability.uncertainty.error_model import ErrorModel, compute_error_scale
from adframe.errors import emit_warning

_RELIABLE_MARGIN = 0.5
_SET_NAMES = ("none", "neg", "pos", "both")


@dataclass(frozen=True)
class LabeledPredictions:
    """Rows with known labels, scored by members that were not trained on them."""

    prediction: EnsemblePrediction
    y_true: Array
    groups: Array
    distances: Array  # mean kNN distances; 0 for a domain without neighbors
    ood_scores: Array  # NaN where unknown
    origins: Array | None = None  # see `build_origins`; None in a version 1 file

    def take_rows(self, rows: Array) -> LabeledPredictions:
        prediction = EnsemblePrediction(self.prediction.mean[rows], self.prediction.std[rows])
        arrays = self.y_true, self.groups, self.distances, self.ood_scores
        origins = None if self.origins is None else self.origins[rows]
        selected = LabeledPredictions(prediction, *(array[rows] for array in arrays))
        return replace(selected, origins=origins)

    @property
    def absolute_errors(self) -> Array:
        return np.asarray(np.abs(self.y_true - self.prediction.mean[:, 0]))


@dataclass(frozen=True, kw_only=True)
class _ConformalPostprocessor:
    """`thresholds` has a value per class, or one for regression. It is None if `alpha` is."""

    classes: pl.Series | None = None
    alpha: float | None = None
    thresholds: Array | None = None
    conformal_scores: conformal.ConformalScores | None = None

    def with_alpha(self, alpha: float | None) -> Self:
        if alpha is None or self.conformal_scores is None:
            return replace(self, alpha=None, thresholds=None)
        class_count = 1 if self.classes is None else len(self.classes)
        thresholds = self.conformal_scores.compute_thresholds(alpha, class_count)
        return replace(self, alpha=alpha, thresholds=thresholds)


@dataclass(frozen=True, kw_only=True)
class ClassificationPostprocessor(_ConformalPostprocessor):
    classes: pl.Series = field()
    ci: float
    method: str | None = None
    calibrator: Calibrator | None = None

    def calibrate_outputs(self, rows: LabeledPredictions) -> Self:
        calibrator = None
        # A calibrator fitted on one class would always predict that class.
        if self.method is not None and len(np.unique(rows.y_true)) > 1:
            calibrator = fit_calibrator(self.get_scores(rows.prediction), rows.y_true, self.method)
        scores = self.compute_conformal_scores(rows)
        return replace(self, calibrator=calibrator, conformal_scores=scores).with_alpha(self.alpha)

    def compute_conformal_scores(self, rows: LabeledPredictions) -> conformal.ConformalScores:
        scores = self.get_scores(rows.prediction)[np.arange(len(rows.y_true)), rows.y_true]
        return conformal.ConformalScores(1 - scores, rows.groups, rows.y_true)

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    def get_scores(self, prediction: EnsemblePrediction) -> Array:
        if not self.is_binary:
            return prediction.mean
        # Derive both columns from one score, so that the set is monotone in it.
        return np.column_stack([1 - prediction.mean[:, 1], prediction.mean[:, 1]])

    def predict_classes(self, scores: Array) -> Array:
        return (scores[:, 1] >= 0.5).astype(np.intp) if self.is_binary else scores.argmax(axis=1)

    def calibrate_scores(self, scores: Array) -> Array:
        return scores if self.calibrator is None else self.calibrator(scores)

    def build_columns(
        self, prediction: EnsemblePrediction, distances: Array, in_domain: Array
    ) -> dict[str, Any]:
        scores = self.get_scores(prediction)
        rows, predicted = np.arange(len(scores)), self.predict_classes(scores)
        reported = (rows, np.ones_like(predicted) if self.is_binary else predicted)
        score, std = scores[reported], prediction.std[reported]
        half_width = ndtri(0.5 + self.ci / 200) * std
        probabilities = self.calibrate_scores(scores)
        margin = self._compute_margin(probabilities, predicted)
        if self.thresholds is None:
            sets, is_decisive = None, margin >= _RELIABLE_MARGIN
        else:
            sets = conformal.compute_prediction_sets(scores, self.thresholds)
            is_decisive = (sets.sum(axis=1) == 1) & sets[rows, predicted]
        calibrated = (
            np.full(len(rows), np.nan) if self.calibrator is None else probabilities[reported]
        )
        return ({} if self.is_binary else {"prediction": self.classes.gather(predicted)}) | {
            "score": score,
            "score_std": std,
            "ci_low": np.clip(score - half_width, 0, 1),
            "ci_high": np.clip(score + half_width, 0, 1),
            "score_calibrated": calibrated,
            "margin": margin,
            "entropy": sum(entr(column) for column in probabilities.T) / np.log(2),
            "conformal_set": self._format_sets(sets, len(rows)),
            "reliable": in_domain & is_decisive,
        }

    def _compute_margin(self, probabilities: Array, predicted: Array) -> Array:
        if self.is_binary:
            return np.asarray(np.abs(2 * probabilities[:, 1] - 1))
        is_predicted = np.arange(len(self.classes)) == predicted[:, None]
        difference = probabilities[is_predicted] - np.where(is_predicted, 0, probabilities).max(
            axis=1
        )
        return np.asarray(np.maximum(difference, 0))

    def _format_sets(self, sets: Array | None, row_count: int) -> pl.Series:
        dtype = pl.String() if self.is_binary else pl.List(self.classes.dtype)
        if sets is None:
            return pl.Series(dtype=dtype).extend_constant(None, row_count)
        if self.is_binary:
            return pl.Series(_SET_NAMES).gather(sets[:, 0] + 2 * sets[:, 1])
        if not row_count:
            return pl.Series(dtype=dtype)
        indices = np.where(sets, np.arange(len(self.classes)), np.nan).ravel()
        labels = self.classes.gather(pl.Series(indices, nan_to_null=True).cast(pl.UInt32))
        return labels.reshape(sets.shape).arr.to_list().list.drop_nulls()


@dataclass(frozen=True, kw_only=True)
class RegressionPostprocessor(_ConformalPostprocessor):
    """The half-width and ``expected_error`` are both multiples of the error model's value.

    Only the half-width has a guarantee, so `error_scale` can use the calibration labels.
    """

    classes: None = None
    error_model: ErrorModel
    error_scale: float | None = None  # None without calibration rows
    has_expected_error: bool = True  # False for format version 1

    def calibrate_outputs(self, rows: LabeledPredictions) -> Self:
        scores = self.compute_conformal_scores(rows)
        predicted = self.predict_errors(rows.prediction, rows.distances)
        scale = compute_error_scale(rows.absolute_errors, predicted) if len(predicted) else None
        return replace(self, error_scale=scale, conformal_scores=scores).with_alpha(self.alpha)

    def compute_conformal_scores(self, rows: LabeledPredictions) -> conformal.ConformalScores:
        scores = rows.absolute_errors / self.predict_errors(rows.prediction, rows.distances)
        return conformal.ConformalScores(scores, rows.groups, np.zeros(len(scores), np.int64))

    def predict_errors(self, prediction: EnsemblePrediction, distances: Array) -> Array:
        return self.error_model.predict_errors(prediction.std[:, 0], distances)

    def build_columns(
        self, prediction: EnsemblePrediction, distances: Array, in_domain: Array
    ) -> dict[str, Any]:
        mean, errors = prediction.mean[:, 0], self.predict_errors(prediction, distances)
        half_width = errors * (np.nan if self.thresholds is None else self.thresholds[0])
        columns = {
            "prediction": mean,
            "prediction_std": prediction.std[:, 0],
            "conformal_low": mean - half_width,
            "conformal_high": mean + half_width,
        }
        if self.has_expected_error:
            scale = np.nan if self.error_scale is None else self.error_scale
            columns["expected_error"] = errors * scale
        return columns


Postprocessor = ClassificationPostprocessor | RegressionPostprocessor


def warn_about_infinite_thresholds(postprocessor: Postprocessor) -> None:
    alpha, thresholds = postprocessor.alpha, postprocessor.thresholds
    scores = postprocessor.conformal_scores
    if alpha is None or thresholds is None or scores is None or np.isfinite(thresholds).all():
        return
    min_count = compute_min_score_count(1 - parse_decimal(alpha))
    unit = "groups" if len(np.unique(scores.groups)) < len(scores.groups) else "rows"
    cause = t"{Parameter('conformal_alpha', alpha)} needs {min_count:,} calibration {unit}"
    hint = t"Increase {Parameter('conformal_alpha')}, or add data."
    if postprocessor.classes is None:
        emit_warning(t"{cause}. There are fewer, so the conformal interval is infinite. {hint}")
    else:
        rare_classes = postprocessor.classes.filter(np.isposinf(thresholds)).to_list()
        emit_warning(
            t"{cause} of each class. These have fewer, so they are always in the conformal set: "
            t"{format_names(rare_classes)}. {hint}"
        )
