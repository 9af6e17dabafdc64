"""Model a prediction's absolute error as a monotone function of spread and kNN distance."""

from typing import NamedTuple

import numpy as np

from adframe._arrays import Array

# The prior fractions of the constant, spread and distance terms in the mean error.
_PRIOR_WITH_SPREAD = np.array([0.02, 0.58, 0.40])
_PRIOR_WITHOUT_SPREAD = np.array([0.30, 0.0, 0.70])
_FULL_SPREAD = 0.5  # from this ratio of mean spread to mean error, the first prior applies alone
_MAX_PRIOR_VARIATION = 0.5  # the prior errors' standard deviation, as a fraction of their mean
_INTERCEPT_BIAS = 0.3
# The prior always retains some weight, because residuals inside the domain cannot show how the
# error grows outside it.
_MAX_FITTED_FRACTION = 0.7
_PRIOR_ROW_COUNT = 40
_ITERATION_COUNT = 100
_CLIP_QUANTILE = 0.99
_MIN_MEAN_DISTANCE = 0.1
_MAX_DISTANCE_RATIO = 1e100  # prevents overflow
# As a fraction of the labels' standard deviation. A member may reproduce its training labels.
_MIN_TRAINING_ERROR = 0.1


class ErrorModel(NamedTuple):
    """Nonnegative coefficients that give a row's error, up to a factor common to all rows."""

    intercept: float
    spread_weight: float = 1.0
    distance_weight: float = 0.0
    distance_threshold: float = 1.0

    def predict_errors(self, spreads: Array, distances: Array) -> Array:
        distance_terms = self.distance_weight * _damp_distances(distances, self.distance_threshold)
        return np.asarray(self.intercept + self.spread_weight * spreads + distance_terms)


def fit_error_model(
    errors: Array, spreads: Array, distances: Array, distance_threshold: float
) -> ErrorModel:
    """Fit the coefficients to out-of-sample absolute `errors`, with shrinkage to the prior."""
    errors = _clip_outliers(errors)
    terms = _compute_terms(spreads, distances, distance_threshold)
    coefficients = _compute_prior(terms, errors.mean())
    if errors.any():
        fitted = _maximize_likelihood(terms, errors / errors.mean())
        # Noise in the spread flattens its slope and inflates the intercept, which would narrow
        # the intervals of shifted rows.
        bias = _INTERCEPT_BIAS * min(terms[1].mean() / (_FULL_SPREAD * errors.mean()), 1)
        fitted[0] = max(fitted[0] - bias, 0)
        fitted /= (fitted * terms.mean(axis=1)).sum()
        fraction = _MAX_FITTED_FRACTION * len(errors) / (len(errors) + _PRIOR_ROW_COUNT)
        coefficients = fraction * fitted + (1 - fraction) * coefficients
    return ErrorModel._make([*coefficients.tolist(), distance_threshold])


def build_prior_error_model(
    errors: Array, spreads: Array, distances: Array, distance_threshold: float, label_std: float
) -> ErrorModel:
    """Use training rows, whose `errors` are biased, only to set the units of the prior."""
    terms = _compute_terms(spreads, distances, distance_threshold)
    mean_error = max(_clip_outliers(errors).mean(), _MIN_TRAINING_ERROR * label_std)
    return ErrorModel._make([*_compute_prior(terms, mean_error).tolist(), distance_threshold])


def compute_error_scale(errors: Array, predicted: Array) -> float:
    """Return the factor that makes the mean of `predicted` that of `errors`."""
    # One row can have a spread of 1e6. Its weight is limited, but its ratio still counts.
    return float(np.average(errors / predicted, weights=_clip_outliers(predicted)))


def _damp_distances(distances: Array, threshold: float) -> Array:
    """Return distance / `threshold` up to 1, and then approach 3: one feature can give 1e6."""
    ratios = np.minimum(distances, _MAX_DISTANCE_RATIO * threshold) / threshold
    return np.where(ratios <= 1, ratios, 3 - 4 / (1 + ratios))


def _clip_outliers(values: Array) -> Array:
    return np.asarray(np.minimum(values, np.quantile(values, _CLIP_QUANTILE, method="lower")))


def _compute_terms(spreads: Array, distances: Array, threshold: float) -> Array:
    return np.stack(
        [np.ones(len(spreads)), _clip_outliers(spreads), _damp_distances(distances, threshold)]
    )


def _compute_prior(terms: Array, mean_error: float) -> Array:
    """A spread far below `mean_error`, as among linear models, explains little of the error."""
    _, mean_spread, mean_distance = terms.mean(axis=1)
    spread_unit = max(mean_spread, _FULL_SPREAD * mean_error) or 1.0
    ratio = mean_spread / spread_unit
    constant, _, distance = ratio * _PRIOR_WITH_SPREAD + (1 - ratio) * _PRIOR_WITHOUT_SPREAD
    distance_unit = max(mean_distance, _MIN_MEAN_DISTANCE)
    weights = np.array([constant, _PRIOR_WITH_SPREAD[1] / spread_unit, distance / distance_unit])
    # With few features or trees, both terms vary far more than the error does.
    predicted = (weights[:, None] * terms).sum(axis=0)
    increment = max(predicted.std() / _MAX_PRIOR_VARIATION - predicted.mean(), 0)
    weights[0] += increment
    return np.asarray(weights / (1 + increment))


def _maximize_likelihood(terms: Array, errors: Array) -> Array:
    """Return the coefficients of a Laplace scale model, normalized to a mean prediction of 1."""
    means = terms.mean(axis=1)
    # A constant term is indistinguishable from the intercept.
    is_used = terms.std(axis=1) > 1e-9 * means
    is_used[0] = True
    normalized = terms[is_used] / means[is_used, None]
    weights = np.ones(len(normalized))
    for _ in range(_ITERATION_COUNT):
        # This multiplicative update never lowers the likelihood, and keeps each weight positive.
        predicted = (weights[:, None] * normalized).sum(axis=0) + 1e-9
        ratios = normalized / predicted
        weights *= np.sqrt((ratios * errors / predicted).sum(axis=1) / ratios.sum(axis=1))
    coefficients = np.zeros(len(terms))
    coefficients[is_used] = weights / weights.sum() / means[is_used]
    return coefficients
