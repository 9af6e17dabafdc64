"""Error profiles from leave-one-out scores, and their monotone curve."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from polars.testing import assert_frame_equal
from scipy.spatial.distance import cdist

import adframe as adf

ROWS = np.random.default_rng(0).normal(size=(120, 2))
ERRORS = np.random.default_rng(1).normal(size=120)


def fit_domain(rows, **options):
    domain = adf.ApplicabilityDomain(None, knn_threshold=0.5, scale=None, **options)
    return domain.fit(rows)


@pytest.fixture(scope="module")
def profile():
    """The true mean absolute error is 1 + 2 * score, for scores from 0 to 3."""
    rng = np.random.default_rng(0)
    scores = rng.uniform(0, 3, 20_000)
    errors = (1 + 2 * scores) * rng.exponential(size=len(scores))
    return fit_domain([[-1.0], [0.0]]).error_profile(scores[:, None] * 0.5, errors)


@pytest.mark.parametrize("calibration_rows", [None, 60])
def test_error_profile_reference_with_dropped_rows_pairs_leave_one_out_scores(calibration_rows):
    rows, is_kept = ROWS.copy(), np.arange(120) % 50 != 3
    rows[~is_kept, 0] = np.nan
    distances = cdist(rows, rows) + np.diag(np.full(120, np.inf))
    scores = distances[:, is_kept].min(axis=1) / 0.5
    with pytest.warns(adf.AdframeWarning, match="Dropped 3 "):
        domain = fit_domain(rows, calibration_rows=calibration_rows)
    for errors in (3 * scores, 3 * scores[is_kept]):
        result = domain.error_profile(domain.reference(), errors, bands=117)
        assert result.n_rows == 117 - result.n_left_out == (calibration_rows or 117)
        np.testing.assert_allclose(result.bands["mean_error"], 3 * result.bands["ood_low"])


def test_error_profile_reordered_reference_in_any_table_gives_same_bands(kind):
    domain = fit_domain(ROWS)
    table = domain.reference(prefix="d_").collect().with_columns(residual=ERRORS).reverse()
    assert_frame_equal(
        domain.error_profile(kind(table), "residual").bands,
        domain.error_profile(domain.reference(), ERRORS).bands,
    )


def test_error_profile_reference_of_other_fit_raises():
    with pytest.raises(adf.InputError, match="not the scores of this fit"):
        fit_domain(ROWS).error_profile(fit_domain(2 * ROWS).reference(), ERRORS)


@pytest.mark.parametrize("selection", [slice(None), slice(None, None, -1), slice(90)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "tanimoto"])
def test_error_profile_training_table_raises(selection, metric):
    rows = np.random.default_rng(0).integers(2, size=(120, 40))
    with pytest.raises(adf.InputError, match=r"training table.*domain\.reference\(\)"):
        fit_domain(rows, metric=metric).error_profile(rows[selection], ERRORS[selection])


def test_error_profile_new_discrete_rows_are_accepted():
    train, test = np.random.default_rng(0).integers(2, size=(2, 120, 2))
    assert fit_domain(train).error_profile(test, ERRORS).n_rows == 120


def test_predict_error_noisy_errors_recovers_monotone_mean(profile):
    scores = np.linspace(0.1, 2.9, 200)
    np.testing.assert_allclose(profile.predict_error(scores), 1 + 2 * scores, rtol=0.1)
    assert (np.diff(profile.predict_error([*np.linspace(0, 9, 999), np.inf])) >= 0).all()


def test_predict_error_each_type_gives_same_type_and_values(profile):
    scores = [0.0, 1.0, np.nan, 2.0, 1e300]
    expected = np.interp(scores, *profile.curve.to_numpy().T)
    for convert in (np.array, pl.Series, pd.Series, xr.DataArray):
        actual = profile.predict_error(convert(scores))
        assert type(actual) is type(convert(scores))
        np.testing.assert_allclose(actual, expected)
    frame = pl.DataFrame({"score": [1, None]}).select(profile.predict_error(pl.col("score")))
    assert frame["score"].to_list() == [pytest.approx(expected[1]), None]
    assert type(profile.predict_error(1)) is float
    with pytest.raises(adf.InputError, match="scores must be numeric"):
        profile.predict_error("ood_score")


@pytest.mark.parametrize("max_error", [1.5, 3.0, 6.1])
def test_find_threshold_inverts_predict_error(profile, max_error):
    threshold = profile.find_threshold(max_error)
    assert profile.predict_error(threshold) <= max_error < profile.predict_error(threshold + 1e-9)


def test_find_threshold_beyond_curve_returns_largest_score_or_raises(profile):
    assert profile.find_threshold(100) == profile.bands["ood_high"].max()
    with pytest.raises(adf.InputError, match=r"No threshold meets max_error=0\.5"):
        profile.find_threshold(0.5)


def test_predict_error_one_row_is_constant_and_no_row_raises():
    domain = fit_domain(ROWS)
    assert domain.error_profile([[9.0, 9.0]], [-2.0]).predict_error([0, 99]).tolist() == [2, 2]
    with pytest.raises(adf.InputError, match="no row"):
        domain.error_profile([[9.0, 9.0]], [np.nan]).predict_error(1)
