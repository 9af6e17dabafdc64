"""Monotone maps from a score to a probability, kept as plain arrays."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.isotonic import IsotonicRegression

from adframe._arrays import Array

# On fewer rows isotonic regression gives many exact 0s and 1s.
MIN_ISOTONIC_ROWS = 1_000
# Trees predict exactly 0 or 1, whose log-odds are infinite.
_SCORE_EPSILON = 1e-3


@dataclass(frozen=True)
class Calibrator:
    """One curve for two classes; otherwise normalized one-vs-rest curves.

    A sigmoid curve is its slope and intercept. An isotonic curve is the x and y of its knots.
    """

    method: str
    curves: tuple[Array, ...]

    def __call__(self, probabilities: Array) -> Array:
        if len(self.curves) == 1:
            positive = self._evaluate_curve(self.curves[0], probabilities[:, 1])
            return np.column_stack([1 - positive, positive])
        columns = list(map(self._evaluate_curve, self.curves, probabilities.T, strict=True))
        total, stacked = np.asarray(sum(columns))[:, None], np.column_stack(columns)
        return np.asarray(np.divide(stacked, total, out=probabilities.copy(), where=total > 0))

    def _evaluate_curve(self, curve: Array, scores: Array) -> Array:
        if self.method == "sigmoid":
            return np.asarray(expit(curve[0] * _compute_log_odds(scores) + curve[1]))
        return np.where(np.isnan(scores), np.nan, np.interp(scores, curve[0], curve[1]))


def fit_calibrator(probabilities: Array, y_true: Array, method: str) -> Calibrator:
    fit_curve = _fit_sigmoid if method == "sigmoid" else _fit_isotonic
    classes = [1] if probabilities.shape[1] == 2 else range(probabilities.shape[1])
    return Calibrator(
        method, tuple(fit_curve(probabilities[:, index], y_true == index) for index in classes)
    )


def _compute_log_odds(scores: Array) -> Array:
    return np.asarray(logit(_SCORE_EPSILON + scores * (1 - 2 * _SCORE_EPSILON)))


def _fit_sigmoid(scores: Array, is_positive: Array) -> Array:
    """Platt scaling on the log-odds, so that a model which is already calibrated stays so."""
    log_odds = _compute_log_odds(scores)
    # Platt's smoothed targets keep the slope finite when the classes separate.
    positive_count = int(is_positive.sum())
    targets = np.where(
        is_positive,
        (positive_count + 1) / (positive_count + 2),
        1 / (len(is_positive) - positive_count + 2),
    )

    def compute_loss(coefficients: Array) -> tuple[float, Array]:
        logits = coefficients[0] * log_odds + coefficients[1]
        error = expit(logits) - targets
        gradient = np.array([(error * log_odds).mean(), error.mean()])
        return float((np.logaddexp(0, logits) - targets * logits).mean()), gradient

    # A negative slope would reverse the model's ranking.
    result = minimize(
        compute_loss, [1.0, 0.0], jac=True, bounds=[(0, None), (None, None)], tol=1e-12
    )
    return np.asarray(result.x)


def _fit_isotonic(scores: Array, is_positive: Array) -> Array:
    regression = IsotonicRegression().fit(scores, is_positive.astype(np.float64))
    return np.stack([regression.X_thresholds_, regression.y_thresholds_])
