import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from reliability_data import FEATURES, fit_model, make_table
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.svm import SVC

import adframe as adf

TRAIN = make_table(100)
Y = TRAIN["active"].to_list()
X = TRAIN[FEATURES]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [1] * 100}, "one class"),
        ({"labels": Y[:99]}, "99 labels for 100 rows"),
        ({"labels": [*Y[:99], None]}, "null.*row 99"),
        ({"labels": np.array([*Y[:99], np.nan])}, "null.*row 99"),
        ({"labels": pd.Series([*Y[:99], pd.NA], dtype="Int64")}, "null.*row 99"),
        ({"labels": ["a", None] * 50}, "null.*row 1"),
        ({"labels": ["a", 1] * 50}, "one type"),
        ({"labels": np.ones((100, 2))}, "one value per row"),
        ({"labels": None}, "one value per row"),
        ({"data": make_table(2001), "labels": list(map(str, range(2001)))}, "2,001 classes"),
        ({"categorical": "grade"}, "OneHotEncoder"),
        ({"labels": "actve"}, "'actve' is not a column"),
        ({"labels": ["a", "b"] * 50}, "label_pos='b'"),
        ({"labels": [1, 2] * 50}, "label_pos=2"),
        ({"label_pos": 2}, "not among the classes"),
        ({"labels": "grade", "label_pos": "top"}, "two classes"),
        ({"labels": "amount"}, "are continuous"),
        ({"labels": "grade", "model": LinearRegression()}, "numeric labels"),
        ({"model": SVC()}, "SVC has no predict_proba"),
        ({"model": LinearRegression(), "task": "classification"}, "It is a regressor"),
        ({"task": "regression"}, "not a regressor"),
        ({"model": LogisticRegression}, r"LogisticRegression\(\)"),
        ({"model": []}, "empty list"),
        ({"model": "forest"}, "scikit-learn style"),
        ({"model": LogisticRegression(max_iter=-1)}, "cannot be trained"),
        ({"model": LogisticRegression().fit(X, TRAIN["grade"])}, "classes of the fitted"),
        ({"model": LogisticRegression().fit(X, Y), "features": ["a"]}, "not among the features"),
        ({"model": LogisticRegression().fit(X.to_numpy()[:, :2], Y)}, "2 features"),
        ({"features": ["a", "z"]}, "'z'"),
        ({"features": None}, "'grade'"),
        ({"data": TRAIN[:0]}, "no rows"),
        ({"data": TRAIN.with_columns(pl.col("b").shift()), "missing": "raise"}, "Row 0.*'b'"),
        ({"groups": [1, 2]}, "2 groups for 100 rows"),
        ({"ci": 0.9}, "ci must be.*above 1 and below 100"),
        ({"conformal_alpha": 10}, "conformal_alpha"),
        ({"n_bootstrap": -1}, "n_bootstrap"),
        ({"n_bootstrap": 10**9}, "limited"),
        ({"k": 100}, r"^k=100\b(?!.*knn_k)"),
        ({"k": 0}, "k must"),
        ({"ad_percentile": 101}, "ad_percentile"),
        ({"calibrate": "isotonic"}, "calibration_method"),
        ({"calibration_method": "beta"}, "calibration_method"),
        ({"task": "ranking"}, "task"),
        ({"random_state": "x"}, "random_state"),
        ({"calibration": X}, r"\(X, labels\)"),
        ({"calibration": (TRAIN, "active")}, "is the training table"),
        ({"calibration": (X, [5] * 100)}, "include 5"),
        ({"calibration": (X["a", "b"], Y)}, "lacks 'c'"),
        ({"domain": "knn"}, "ApplicabilityDomain"),
        ({"domain": adf.ApplicabilityDomain(), "k": 3}, "replaces 'k'"),
    ],
)
def test_fit_invalid_argument_raises_with_cause(options, message):
    with pytest.raises(adf.InputError, match=message):
        fit_model(**{"data": TRAIN} | options)


def test_fit_label_column_is_never_feature():
    model = fit_model(TRAIN["a", "active"], TRAIN["active"], features=None)
    assert list(model.feature_names_in_) == ["a"]
    assert list(fit_model(TRAIN, features=[*FEATURES, "active"]).feature_names_in_) == FEATURES
    with pytest.raises(adf.InputError, match="fitted on the label column"):
        fit_model(TRAIN, features=None, domain=adf.ApplicabilityDomain().fit(TRAIN["a", "active"]))


@pytest.mark.parametrize(
    "call_method",
    [
        lambda model: model.predict(X),
        lambda model: model.annotate(X),
        lambda model: model.expr(),
        lambda model: model.eval(),
        lambda model: model.save("never"),
        lambda model: model.domain_,
        lambda model: model.ad_threshold_,
    ],
)
def test_method_unfitted_model_raises(call_method):
    with pytest.raises(adf.NotFittedError, match="fit"):
        call_method(adf.ReliabilityModel())


@pytest.mark.parametrize(
    ("data", "message"),
    [(X["a", "b"].lazy(), "lacks 'c'"), (np.ones((2, 4)), "4 columns"), (np.ones(3), "reshape")],
)
def test_predict_mismatched_features_raises(data, message):
    with pytest.raises(adf.InputError, match=message):
        fit_model().predict(data)


def test_fit_failure_keeps_previous_state():
    model = fit_model()
    expected = model.predict(X)
    with pytest.raises(adf.InputError):
        model.fit(X * 2, Y, model=LogisticRegression(max_iter=-1))
    assert model.predict(X).equals(expected)


@pytest.mark.slow
def test_import_missing_extra_names_install_command():
    code = "import sys, adframe; sys.modules['sklearn'] = None; adframe.ReliabilityModel"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install "adframe[models]"' in run.stderr


def test_fit_ambiguous_positive_class_lists_both():
    with pytest.raises(adf.InputError, match="label_pos='active' or label_pos='inactive'"):
        adf.ReliabilityModel().fit(X, ["active", "inactive"] * 50)


def test_fit_permuted_pandas_index_raises():
    shuffled, labels = X.to_pandas().sample(frac=1, random_state=0), pd.Series(Y)
    aligned, options = labels.loc[shuffled.index], {"model": LogisticRegression(), "n_bootstrap": 0}
    model = adf.ReliabilityModel(0).fit(shuffled, aligned, **options)
    with pytest.raises(adf.InputError, match="labels have the table's index in another order"):
        model.eval(shuffled, labels)
    with pytest.raises(adf.InputError, match="labels have the table's index in another order"):
        model.fit(shuffled, labels, **options)
    with pytest.raises(adf.InputError, match="groups have the table's index in another order"):
        model.fit(shuffled, aligned, groups=pd.Series(range(100)), **options)


@pytest.mark.parametrize(
    ("features", "expected"), [(["a", "c"], ["a", "c"]), (pl.selectors.by_name("a", "c"), ["c"])]
)
def test_fit_labels_derived_from_feature_keeps_it_only_if_listed(features, expected):
    model = fit_model(TRAIN, TRAIN["a"] > 0, features=features)
    assert model.feature_names_in_.tolist() == expected
