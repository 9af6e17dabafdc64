"""Cross-validation splits as groups, and arguments of the fit that are probably mistakes."""

import numpy as np
import polars as pl
import pytest
from reliability_data import FEATURES, fit_model, make_table
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GroupKFold, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import adframe as adf

TRAIN = make_table(200)
X, Y = TRAIN[FEATURES].to_pandas(), TRAIN["amount"].to_numpy()


@pytest.mark.parametrize("convert", [list, iter])
@pytest.mark.parametrize("n_bootstrap", [0, 20])
def test_fit_splits_of_replicates_cover_new_rows(convert, n_bootstrap):
    """One nearest neighbor has no error on a replicate, unless its whole fold is excluded."""
    groups = np.repeat(np.arange(200), 3)
    train, new = TRAIN[groups], make_table(1000, seed=1)
    splits = convert(GroupKFold(5).split(groups, groups=groups))
    model = fit_model(
        train, "amount", model=KNeighborsRegressor(1), n_bootstrap=n_bootstrap, groups=splits
    )
    assert model.eval(new, "amount")["coverage"] == pytest.approx(0.9, abs=0.07)
    assert model.eval()["coverage"] == pytest.approx(0.9, abs=0.03)


def test_fit_splits_classification_domain_equals_that_of_fold_labels():
    model = fit_model(TRAIN, groups=KFold(4).split(X))
    expected = adf.ApplicabilityDomain(None, 5).fit(X, groups=np.arange(200) // 50)
    assert model.domain_.thresholds_ == expected.thresholds_


def test_fit_splits_of_another_table_raises():
    with pytest.raises(adf.InputError, match="150 groups for 200 rows"):
        fit_model(TRAIN, groups=KFold(3).split(X[:150]))


def test_fit_calibration_copy_of_training_rows_raises():
    with pytest.raises(adf.InputError, match="is the training table"):
        adf.ReliabilityModel().fit(X, Y, calibration=(X.copy(), Y.copy()))


def test_fit_fitted_model_calibrated_on_training_rows_warns():
    with pytest.warns(adf.AdframeWarning, match="same rows as X"):
        adf.ReliabilityModel().fit(X, Y, model=LinearRegression().fit(X, Y), calibration=(X, Y))


def test_fit_fitted_regressor_without_calibration_warns():
    estimator = LinearRegression().fit(X, Y)
    with pytest.warns(adf.AdframeWarning, match="intervals will be NaN"):
        model = adf.ReliabilityModel().fit(X, Y, model=estimator)
    assert model.predict(X)["conformal_low"].isna().all()
    adf.ReliabilityModel().fit(X, Y, model=estimator, conformal_alpha=None)


def test_fit_regression_with_ci_warns():
    with pytest.warns(adf.AdframeWarning, match=r"95% intervals, pass conformal_alpha=0\.05\."):
        fit_model(TRAIN, "amount", model=LinearRegression(), ci=95)


@pytest.mark.parametrize("labels", [Y, TRAIN[["amount"]].to_pandas()])
def test_fit_labels_among_default_features_warns(labels):
    with pytest.warns(adf.AdframeWarning, match="equal the labels.*exclude='amount'"):
        fit_model(X.assign(amount=Y), labels, model=LinearRegression(), features=None)


@pytest.mark.filterwarnings("ignore:overflow", "ignore:The reference has extreme outliers")
def test_fit_float32_overflow_error_names_column():
    train = TRAIN.with_columns(b=pl.col("b").abs() * 1e45)
    with pytest.raises(adf.InputError, match="overflow float32 in 'b':"):
        fit_model(train, "amount", model=DecisionTreeRegressor())


def test_fit_large_sparse_matrix_raises_before_densifying():
    with pytest.raises(adf.InputError, match=r"409,600,000 cells \(3\.1 GiB"):
        adf.ReliabilityModel().fit(sparse.csr_array((200_000, 2048)), np.arange(200_000) % 2)
