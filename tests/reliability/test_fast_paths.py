"""A fast path runs only where it equals the estimator's own method."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import ensemble, linear_model
from sklearn.base import clone, is_classifier

import adframe as adf
from adframe._reliability.ensemble.fast_paths import call_estimator

RNG = np.random.default_rng(5)
VALUES = np.column_stack([RNG.normal(size=(90, 2)) * 9, RNG.choice([7, 2, 40], 90)])
SIGNAL = VALUES[:, 0] + 9 * (VALUES[:, 2] == 7)
FAST_ESTIMATORS = [
    ensemble.RandomForestClassifier(3, class_weight="balanced", criterion="entropy"),
    ensemble.RandomForestClassifier(3, n_jobs=2, ccp_alpha=0.01, max_samples=0.5),
    ensemble.RandomForestRegressor(30, oob_score=True, max_depth=2),
    ensemble.RandomForestRegressor(3, monotonic_cst=[1, 0, 0], warm_start=True),
    ensemble.ExtraTreesClassifier(3, max_leaf_nodes=5),
    ensemble.ExtraTreesRegressor(3, criterion="absolute_error"),
    linear_model.LogisticRegression(max_iter=900),
    linear_model.LogisticRegression(solver="newton-cholesky", fit_intercept=False),
    linear_model.LinearRegression(positive=True),
    linear_model.Ridge(solver="svd", fit_intercept=False),
    linear_model.Lasso(selection="random"),
    linear_model.ElasticNet(precompute=True),
]
OTHER_ESTIMATORS = [
    ensemble.ExtraTreesClassifier(3, categorical_features=[2]),
    ensemble.RandomForestRegressor(3, categorical_features=[2]),
    linear_model.RidgeCV(),
]
TABLES = {
    "float64": VALUES,
    "float32": VALUES.astype(np.float32),
    "int16": VALUES.astype(np.int16),
    "pandas": pd.DataFrame(VALUES, columns=list("pqr")).astype({"q": "float32", "r": "Int8"}),
    "polars": pl.DataFrame(VALUES, list("pqr")).cast({"q": pl.Float32, "r": pl.Int8}),
}


def fit_estimator(estimator, table=VALUES, class_count=2):
    estimator = clone(estimator)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    if is_classifier(estimator):
        labels = np.digitize(SIGNAL + np.cos(np.arange(90)) * 9, [0, 9][: class_count - 1])
        return estimator.fit(table, labels), "predict_proba"
    return estimator.fit(table, SIGNAL), "predict"


def assert_matches_own_method(estimator, method, table=VALUES):
    actual, expected = call_estimator(estimator, method, table), getattr(estimator, method)(table)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-12)


# scikit-learn warns about its own encoded array when it fits categorical features of a frame.
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("table_name", TABLES)
@pytest.mark.parametrize("estimator", FAST_ESTIMATORS + OTHER_ESTIMATORS, ids=repr)
def test_call_estimator_any_configuration_matches_own_method(estimator, table_name):
    table = TABLES[table_name]
    for class_count in (2, 3) if is_classifier(estimator) else (2,):
        assert_matches_own_method(*fit_estimator(estimator, table, class_count), table)


@pytest.mark.parametrize("estimator", FAST_ESTIMATORS, ids=repr)
def test_call_estimator_known_configuration_uses_fast_path(estimator, monkeypatch):
    estimator, method = fit_estimator(estimator)
    expected = call_estimator(estimator, method, VALUES)
    monkeypatch.setattr(type(estimator), method, None)
    np.testing.assert_array_equal(call_estimator(estimator, method, VALUES), expected)


@pytest.mark.parametrize("estimator", FAST_ESTIMATORS[::2], ids=repr)
@pytest.mark.parametrize("override", ["instance", "class", "unknown_attribute"])
def test_call_estimator_overridden_method_is_called(estimator, override, monkeypatch):
    estimator, method = fit_estimator(estimator)
    original = getattr(estimator, method)
    # Only a class override changes the first rows, so the probe alone cannot pass the others.
    start = 0 if override == "class" else 50

    def predict_halved(*arguments):
        result = original(arguments[-1])
        result[start:] /= 2
        return result

    monkeypatch.setattr(
        estimator if override == "instance" else type(estimator), method, predict_halved
    )
    if override == "unknown_attribute":
        estimator.future_parameter = True
    assert_matches_own_method(estimator, method)


def test_call_estimator_sparse_coefficients_matches_own_method():
    estimator, method = fit_estimator(linear_model.LogisticRegression(), class_count=3)
    assert_matches_own_method(estimator.sparsify(), method)


def test_call_estimator_nan_is_handled_by_own_method():
    table = np.where(np.arange(90)[:, None] == 70, np.nan, VALUES)
    assert_matches_own_method(*fit_estimator(ensemble.RandomForestRegressor(3)), table)
    with pytest.raises(ValueError, match="NaN"):
        call_estimator(*fit_estimator(linear_model.Ridge()), table)


@pytest.mark.parametrize(
    "estimator",
    [ensemble.RandomForestRegressor(2), ensemble.RandomForestClassifier(2), linear_model.Ridge()],
    ids=repr,
)
def test_fit_multi_output_estimator_raises(estimator):
    labels = (VALUES[:, :2] > 0).astype(int)
    with pytest.raises(adf.InputError, match="single target"):
        adf.ReliabilityModel(0).fit(VALUES, labels[:, 0], model=estimator.fit(VALUES, labels))
