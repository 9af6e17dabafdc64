import numpy as np
import pytest
from scipy.special import expit
from sklearn.isotonic import IsotonicRegression

from adframe._reliability.uncertainty.calibration import fit_calibrator


def stack_probabilities(scores):
    return np.column_stack([1 - scores, scores])


@pytest.mark.parametrize("distortion", [0.5, 1, 2])
def test_sigmoid_distorted_scores_recovers_probabilities(distortion):
    rng = np.random.default_rng(0)
    log_odds = rng.normal(size=20_000)
    is_positive = rng.random(len(log_odds)) < expit(log_odds)
    scores = stack_probabilities(expit(distortion * log_odds + 0.5))
    calibrated = fit_calibrator(scores, is_positive, "sigmoid")(scores)[:, 1]
    assert np.abs(calibrated - expit(log_odds)).mean() < 0.01


def test_sigmoid_reversed_labels_keeps_ranking():
    scores = np.linspace(0, 1, 50)
    calibrated = fit_calibrator(stack_probabilities(scores), scores < 0.5, "sigmoid")(
        stack_probabilities(scores)
    )
    assert (np.diff(calibrated[:, 1]) >= 0).all()


def test_isotonic_new_scores_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores, new_scores = rng.uniform(0.1, 0.9, 500), rng.random(200)
    is_positive = rng.random(500) < scores**2
    expected = (
        IsotonicRegression(out_of_bounds="clip").fit(scores, is_positive * 1.0).predict(new_scores)
    )
    calibrator = fit_calibrator(stack_probabilities(scores), is_positive, "isotonic")
    np.testing.assert_allclose(
        calibrator(stack_probabilities(new_scores))[:, 1], expected, atol=1e-12
    )
