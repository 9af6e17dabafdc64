"""The expected error, and the intervals that are scaled by it."""

import numpy as np
import polars as pl
import pytest
from reliability_data import FEATURES, fit_model, make_table
from scipy.optimize import minimize
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import adframe as adf
from adframe._reliability.uncertainty import error_model

TRAIN, CALIBRATION, NEW = make_table(), make_table(150, seed=1), make_table(200, seed=2)


def fit_estimator(estimator):
    return estimator.fit(TRAIN[FEATURES].to_numpy(), TRAIN["amount"].to_numpy())


def wrap_estimator(estimator, calibration=CALIBRATION, **options):
    return fit_model(
        TRAIN, "amount", model=estimator, calibration=(calibration, "amount"), **options
    )


def get_widths(result):
    return (result["conformal_high"] - result["conformal_low"]).to_numpy()


def test_maximize_likelihood_matches_scipy():
    rng = np.random.default_rng(0)
    terms = np.stack([np.ones(2000), rng.gamma(2, size=2000), rng.gamma(3, size=2000)])
    errors = rng.exponential([0.5, 1, 0.3] @ terms)
    errors /= errors.mean()

    def compute_loss(weights):
        return np.mean(np.log(weights @ terms) + errors / (weights @ terms))

    expected = minimize(compute_loss, [0.3] * 3, bounds=[(1e-6, None)] * 3, tol=1e-12).x
    np.testing.assert_allclose(error_model._maximize_likelihood(terms, errors), expected, atol=0.01)


@pytest.mark.parametrize("informative_index", [0, 1])
def test_fit_error_model_informative_term_gets_most_weight(informative_index):
    rng = np.random.default_rng(0)
    terms = rng.uniform(0.1, 1, (2, 1000))
    model = error_model.fit_error_model(rng.exponential(terms[informative_index]), *terms, 1.0)
    weights = model.spread_weight, model.distance_weight
    assert weights[informative_index] > 3 * weights[1 - informative_index] > 0


@pytest.mark.parametrize(
    "options",
    [
        {"model": LinearRegression()},
        {"model": [LinearRegression()]},
        {"model": fit_estimator(LinearRegression()), "calibration": (CALIBRATION, "amount")},
        {"model": LinearRegression(), "groups": np.arange(300) // 3},
        {"model": [LinearRegression()], "domain": adf.ApplicabilityDomain(calibration_rows=100)},
    ],
)
def test_predict_any_route_interval_widens_with_distance(options):
    rows = np.outer([0, 3, 6, 60, 6e6], [1, 1, 1])
    result = fit_model(TRAIN, "amount", **options).predict(rows)
    assert (np.diff(result["expected_error"]) > 0).all()
    ratios = get_widths(result) / result["expected_error"]
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-6)


def test_predict_extreme_distance_width_is_bounded():
    widths = get_widths(
        wrap_estimator(fit_estimator(LinearRegression())).predict([[0] * 3, [1e9] * 3])
    )
    assert 2 < widths[1] / widths[0] < 10


@pytest.mark.parametrize("forest_type", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("has_scaler", [False, True])
def test_predict_fitted_forest_spread_is_that_of_trees(forest_type, has_scaler):
    forest, X = forest_type(8, random_state=0), NEW[FEATURES].to_numpy()
    estimator = fit_estimator(make_pipeline(StandardScaler(), forest) if has_scaler else forest)
    result = wrap_estimator(estimator).predict(X)
    tree_input = estimator[0].transform(X) if has_scaler else X
    expected = np.std([tree.predict(tree_input) for tree in forest.estimators_], axis=0)
    np.testing.assert_array_equal(result["prediction"], estimator.predict(X))
    np.testing.assert_allclose(result["prediction_std"], expected, atol=1e-7)


def test_expected_error_new_rows_matches_mean_error():
    rows = fit_model(TRAIN, "amount", model=LinearRegression()).annotate(make_table(3000, seed=3))
    mean_error = (rows["amount"] - rows["prediction"]).abs().mean()
    assert rows["expected_error"].mean() == pytest.approx(mean_error, rel=0.1)


def test_expected_error_without_calibration_rows_is_nan():
    with pytest.warns(adf.AdframeWarning, match="intervals will be NaN"):
        model = fit_model(TRAIN, "amount", model=fit_estimator(LinearRegression()))
    assert model.predict(NEW)["expected_error"].is_nan().all()


def test_expected_error_constant_labels_is_zero():
    model = fit_model(TRAIN, np.zeros(300), model=DecisionTreeRegressor())
    result = model.predict(NEW)
    assert not result["expected_error"].to_numpy().any()
    assert not get_widths(result).any()
    assert model.eval()["r2"] is None


@pytest.mark.parametrize("row_count", [40, 300])
def test_error_model_threshold_rows_labels_have_no_effect(row_count):
    """The split-conformal guarantee needs a shape that is independent of the threshold's rows."""
    calibration, estimator = make_table(row_count, seed=1), fit_estimator(LinearRegression())
    model = wrap_estimator(estimator, calibration)
    postprocessor = model._state.postprocessor
    is_threshold_row = np.isin(np.arange(row_count), postprocessor.conformal_scores.groups)
    assert is_threshold_row.mean() >= 0.7
    changed = calibration.with_columns(pl.col("amount") + 5 * pl.col("c") * is_threshold_row)
    actual = wrap_estimator(estimator, changed)._state.postprocessor
    assert actual.error_model == postprocessor.error_model
    assert actual.thresholds > postprocessor.thresholds


@pytest.mark.filterwarnings("ignore:.*repeated")
def test_eval_duplicated_rows_reaches_nominal_coverage():
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(3000, 3)).astype(float)
    y = X[:, 0] + rng.normal(size=3000)
    model = adf.ReliabilityModel(0).fit(X[:1000], y[:1000], model=LinearRegression())
    assert model.eval(X[1000:], y[1000:])["coverage"] == pytest.approx(0.9, abs=0.03)


def test_eval_shifted_rows_coverage_exceeds_constant_width():
    def sample_rows(scale, row_count):
        X = rng.normal(0, scale, (row_count, 3))
        return X, X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(0, 0.3, row_count)

    rng = np.random.default_rng(0)
    train, (X, y), shifted = sample_rows(1, 500), sample_rows(1, 300), sample_rows(1.5, 1000)
    estimator = KNeighborsRegressor().fit(*train)
    model = adf.ReliabilityModel(0).fit(*train, model=estimator, calibration=(X, y))
    half_width = np.quantile(np.abs(y - estimator.predict(X)), 0.9)
    baseline = np.mean(np.abs(shifted[1] - estimator.predict(shifted[0])) <= half_width)
    assert model.eval(*shifted)["coverage"] > baseline + 0.1


@pytest.mark.parametrize(
    "route", ["out_of_bag", "held_out", "held_out_forest", "forest", "single", "groups", "split"]
)
def test_eval_exchangeable_rows_reaches_nominal_coverage(route):
    def sample_rows(row_count):
        size = 3 if route == "groups" and row_count < 1000 else 1
        X = rng.standard_t(4, (row_count, 2))
        y = X[:, 0] + rng.normal(0, 0.2 + np.abs(X[:, 1]) / 2)
        groups = np.repeat(np.arange(row_count), size)
        return X[groups] + rng.normal(0, 0.01, (len(groups), 2)), y[groups], groups

    rng, coverages = np.random.default_rng(0), []
    for seed in range(20):
        X, y, groups = sample_rows(100)
        tree = DecisionTreeRegressor(random_state=0)
        options = {"model": [tree] if route == "held_out" else tree}
        if route == "held_out_forest":
            options = {"model": [RandomForestRegressor(4)]}
        if route in ("forest", "single", "split"):
            estimator = RandomForestRegressor(4, random_state=0) if route == "forest" else tree
            calibration = sample_rows(200 if route == "split" else 59)[:2]
            options = {"model": estimator.fit(X, y), "calibration": calibration}
        model = adf.ReliabilityModel(seed, n_jobs=1).fit(X, y, groups=groups, **options)
        X, y, _ = sample_rows(1000)
        result = model.predict(X)
        coverages.append(np.mean((result["conformal_low"] <= y) & (y <= result["conformal_high"])))
    standard_error = np.std(coverages, ddof=1) / np.sqrt(len(coverages))
    assert 0.9 - 2.5 * standard_error <= np.mean(coverages) < 0.96


@pytest.mark.parametrize("calibration_count", [100, 500])
def test_expected_error_discrete_feature_matches_mean_error(calibration_count):
    """Most distances are 0 here, and the spread says nothing about the error."""
    rng = np.random.default_rng(0)
    X = rng.integers(50, size=(2000, 1)) / 25
    y = X[:, 0] + rng.normal(size=2000)
    forest = RandomForestRegressor(10, random_state=0).fit(X[:300], y[:300])
    calibration = X[300:][:calibration_count], y[300:][:calibration_count]
    model = adf.ReliabilityModel(0).fit(X[:300], y[:300], model=forest, calibration=calibration)
    result = model.predict(X[1000:])
    mean_error = np.abs(y[1000:] - result["prediction"]).mean()
    assert result["expected_error"].mean() == pytest.approx(mean_error, rel=0.2)
    assert result["expected_error"].std() < 0.7 * mean_error
