"""A domain on other columns than the model's, nulls, and single records."""

import contextlib
import io
import json
import pickle

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reliability_data import FEATURES, fit_model, make_table
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import adframe as adf


def make_compounds(row_count, seed):
    """Add sparse fingerprints, which resemble one of 6 prototypes, and a category."""
    rng = np.random.default_rng(seed)
    prototypes = np.random.default_rng(9).random((6, 256)) < 0.1
    bits = prototypes[rng.integers(6, size=row_count)] & (rng.random((row_count, 256)) < 0.8)
    site = pl.Series(rng.choice(["x", "y"], row_count))
    return make_table(row_count, seed).with_columns(fp=bits.astype(np.uint8), site=site)


def insert_nulls(table, *names):
    return table.with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then(pl.col(names)))


def fit_regressor(data, estimator, **options):
    return fit_model(data, "amount", model=estimator, **{"n_bootstrap": 3} | options)


def save_and_load(model):
    model.save(file := io.BytesIO())
    return adf.ReliabilityModel.load(io.BytesIO(file.getvalue()), trusted=["numpy.dtype"])


TRAIN, NEW = make_compounds(200, 0), make_compounds(40, 1)
DOMAIN = adf.ApplicabilityDomain(None, 5).fit(TRAIN, features="fp")


def test_predict_domain_on_other_columns_combines_both():
    model = fit_regressor(TRAIN, LinearRegression(), domain=DOMAIN)
    result = model.predict(NEW)
    assert list(model.feature_names_in_) == FEATURES
    expected = np.mean([member.predict(NEW[FEATURES]) for member in model.members_], axis=0)
    np.testing.assert_allclose(result["prediction"], expected)
    assert_frame_equal(result["ood_score", "ad_knn"], DOMAIN.annotate(NEW)["ood_score", "ad_knn"])
    foreign = model.predict(NEW.with_columns(fp=np.eye(256, dtype=np.uint8)[:40]))
    assert (foreign["expected_error"] > result["expected_error"]).all()
    assert model.eval()["share_inside"] < 1  # leave-one-out scores
    assert_frame_equal(NEW.select(model.expr()).unnest("ad"), result)
    for restored in save_and_load(model), pickle.loads(pickle.dumps(model)):
        assert_frame_equal(restored.predict(NEW), result)
    with pytest.raises(adf.InputError, match="lacks 'fp'"):
        model.predict(NEW[FEATURES])
    with pytest.raises(adf.InputError, match="lacks 'a'"):
        model.predict(NEW.drop("a"))
    with pytest.raises(adf.InputError, match="array is ambiguous"):
        model.predict(NEW[FEATURES].to_numpy())


def test_fit_fitted_estimator_and_domain_each_keep_their_columns():
    estimator = LinearRegression().fit(TRAIN["b", "a"], TRAIN["amount"])
    domain = adf.ApplicabilityDomain().fit(TRAIN["c", "site"], categorical="site")
    model = fit_regressor(
        TRAIN, estimator, features=None, domain=domain, calibration=(NEW, "amount")
    )
    result = model.predict(dd.from_pandas(NEW.drop("fp").to_pandas(), 2)).compute()
    np.testing.assert_allclose(result["prediction"], estimator.predict(NEW["b", "a"]))
    np.testing.assert_allclose(result["ood_score"], domain.annotate(NEW)["ood_score"])


@pytest.mark.filterwarnings("ignore:The intervals will be NaN")
def test_fit_array_domain_and_model_select_their_columns():
    X, y = TRAIN[FEATURES].to_numpy(), TRAIN["amount"].to_numpy()
    domain, estimator = (
        adf.ApplicabilityDomain().fit(X, features=[2]),
        LinearRegression().fit(X[:, :2], y),
    )
    result = (
        adf.ReliabilityModel().fit(X, y, model=estimator, features=[0, 1], domain=domain).predict(X)
    )
    np.testing.assert_allclose(result["prediction"], estimator.predict(X[:, :2]))
    np.testing.assert_allclose(result["ood_score"], domain.annotate(X)["ood_score"])


@pytest.mark.parametrize("value", [None, float("inf")])
def test_predict_invalid_model_feature_is_unknown(value):
    model = fit_regressor(TRAIN, LinearRegression(), domain=DOMAIN)
    rows = NEW.with_columns(b=NEW["b"].clone().scatter(3, value))
    result, expected = model.annotate(rows), model.annotate(NEW)
    assert result["ad_status", "in_domain", "prediction"].row(3) == ("unknown", False, None)
    assert_frame_equal(result[4:], expected[4:])
    with pytest.raises(adf.InputError, match=r"Row 3 is invalid: column 'b' is (null|infinite)"):
        model.predict(rows)


@pytest.mark.parametrize("domain", [None, DOMAIN])
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestRegressor(5, random_state=0),
        HistGradientBoostingRegressor(max_iter=5),
        make_pipeline(SimpleImputer(), RandomForestRegressor(5, random_state=0)),
        make_pipeline(
            make_column_transformer((SimpleImputer(), ["a"]), remainder="passthrough"),
            LinearRegression(),
        ),
    ],
)
def test_predict_nulls_reach_accepting_estimator(estimator, domain):
    train, new = insert_nulls(TRAIN, "a"), insert_nulls(NEW, "a")
    estimator.fit(train[FEATURES].to_pandas(), train["amount"])
    model = fit_regressor(train, estimator, domain=domain, calibration=(new, "amount"))
    result = model.predict(new)
    np.testing.assert_allclose(result["prediction"], estimator.predict(new[FEATURES].to_pandas()))
    assert result["expected_error"].is_finite().all()
    assert result["in_domain"].filter(new["a"].is_null()).any()


@pytest.mark.parametrize("dtype", ["float32", "Int64", "category", "str"])
@pytest.mark.filterwarnings("ignore:The intervals will be NaN")
def test_fit_nulls_keep_pandas_dtype(dtype):
    values = (TRAIN["a"] * 2).round().to_pandas().mask(np.arange(200) % 7 == 0)
    table = TRAIN["b", "amount"].to_pandas().assign(a=values.astype(dtype))
    is_category = dtype in ("category", "str")
    encoder = OneHotEncoder(handle_unknown="ignore") if is_category else SimpleImputer()
    estimator = make_pipeline(make_column_transformer((encoder, ["a"])), LinearRegression())
    estimator.fit(table[["b", "a"]], table["amount"])
    model = fit_regressor(table, estimator, features=None, categorical=["a"] * is_category)
    np.testing.assert_allclose(model.predict(table)["prediction"], estimator.predict(table), 1e-6)


def test_fit_default_model_learns_from_nulls():
    table = insert_nulls(TRAIN, "a", "site")
    labels = table["a"].is_null()
    model = fit_model(table, labels.alias("y"), model=None, n_bootstrap=3, categorical="site")
    result = model.predict(table)
    assert (result["score"] > 0.5).equals(labels, check_names=False)
    assert_frame_equal(save_and_load(model).predict(table), result)
    assert model.annotate(insert_nulls(NEW, "b"))["ad_status"][0] == "unknown"


@pytest.mark.parametrize("domain", [None, DOMAIN])
@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.filterwarnings("ignore:The intervals will be NaN")
def test_fit_nulls_with_rejecting_estimator_names_fix(is_fitted, domain):
    estimator, train = LinearRegression(), insert_nulls(TRAIN, "a")
    if is_fitted:
        estimator.fit(TRAIN[FEATURES], TRAIN["amount"])
    with pytest.raises(adf.InputError, match=r"add an imputer.*missing='drop'"):
        fit_regressor(train, estimator, domain=domain)
    with pytest.raises(adf.InputError, match="Row 0 "):
        fit_regressor(train, estimator, domain=domain, missing="raise")
    with pytest.warns(adf.AdframeWarning) if domain is None else contextlib.nullcontext():
        model = fit_regressor(train, estimator, domain=domain, missing="drop")
    assert model.annotate(train)["ad_status"][0] == "unknown"


def test_fit_empty_column_reaches_fitted_estimator():
    train = TRAIN.with_columns(c=pl.lit(None, pl.Float64))
    estimator = RandomForestRegressor(3, random_state=0).fit(train[FEATURES], train["amount"])
    with pytest.warns(adf.AdframeWarning, match="no value"):
        model = fit_regressor(train, estimator, conformal_alpha=None)
    np.testing.assert_allclose(
        model.predict(train)["prediction"], estimator.predict(train[FEATURES])
    )


def test_predict_sparse_fingerprint_is_not_reliable():
    model = fit_model(TRAIN, features="fp", model=None, n_bootstrap=2)
    result = model.predict(np.eye(256, dtype=np.uint8)[:5])
    assert result["ad_status"].tolist() == ["outside"] * 5
    assert not result["reliable"].any()


@pytest.mark.parametrize("labels", ["active", "grade", "amount"])
def test_score_record_matches_annotate_as_strict_json(labels):
    options = {"model": None, "n_bootstrap": 2, "domain": DOMAIN, "calibrate": False}
    model, record = fit_model(TRAIN, labels, **options), NEW.row(0, named=True)
    actual = model.score_record(record | {"note": object()}, conformal_alpha=0.2)
    expected = model.predict(NEW[:1], conformal_alpha=0.2).fill_nan(None).row(0, named=True)
    assert json.loads(json.dumps(actual, allow_nan=False)) == expected
    assert model.score_record(record | {"fp": None})["ad_status"] == "unknown"
    with pytest.raises(adf.InputError, match="lacks 'b'"):
        model.score_record({"a": 1.0})
    with pytest.raises(adf.InputError, match="must map column names"):
        model.score_record([1.0, 2.0, 3.0])
