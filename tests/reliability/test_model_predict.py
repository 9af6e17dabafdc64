import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from reliability_data import FEATURES, fit_model, make_table
from scipy import stats
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB

import adframe as adf

NEW = make_table(400, seed=1)
X_NEW = NEW[FEATURES].to_pandas()


@pytest.mark.slow
def test_predict_published_example_matches_reference_values():
    X, y = make_classification(n_samples=140, n_features=10, n_informative=6, random_state=42)
    model = adf.ReliabilityModel(random_state=42).fit(X[:110], y[:110])
    assert model.ad_threshold_ == pytest.approx(3.158966182, abs=1e-9)
    assert model.ad_method_ == "knn"

    result = model.predict(X[110:114])
    assert list(result.columns) == [
        "score", "score_std", "ci_low", "ci_high", "ood_score", "in_domain", "ad_knn",
        "ad_mahalanobis", "ad_leverage", "score_calibrated", "margin", "entropy", "conformal_set",
        "reliable", "ad_status", "ad_nearest_train",
    ]  # fmt: skip
    expected = [
        [0.660842, 2.087579, 2.983001, 0.081636, 106],
        [0.784138, 2.477065, 3.229642, 0.095694, 18],
        [0.832062, 2.628456, 3.700983, 0.125663, 16],
        [0.563890, 1.781309, 1.640368, 0.024686, 72],
    ]
    names = ["ood_score", "ad_knn", "ad_mahalanobis", "ad_leverage", "ad_nearest_train"]
    np.testing.assert_allclose(result[names].to_numpy(float), expected, atol=1e-5)

    outlier = model.predict(X[:110][y[:110] == 1][:1] + 20).iloc[0]
    assert outlier["ood_score"] == pytest.approx(13.887164, abs=1e-6)
    assert outlier["ad_mahalanobis"] == pytest.approx(21187.42, abs=0.01)
    assert outlier["ad_leverage"] == pytest.approx(4.118e6, rel=1e-3)
    assert (outlier["ad_nearest_train"], outlier["ad_status"], outlier["reliable"]) == (
        15,
        "outside",
        False,
    )

    scaled = model.predict(np.vstack([X[110:114] * factor for factor in (1, 1.4, 2)]))
    counts = scaled["ad_status"].value_counts().to_dict()
    assert counts == {"inside": 6, "borderline": 3, "outside": 3}


@pytest.mark.slow
def test_predict_binary_columns_match_definitions():
    model = fit_model(model=RandomForestClassifier(5, n_jobs=2), ci=80)
    result = model.predict(NEW)
    member_outputs = np.array([member.predict_proba(X_NEW)[:, 1] for member in model.members_])
    low, high = stats.norm.interval(0.8, member_outputs.mean(0), member_outputs.std(0) + 1e-300)
    probabilities = result["score_calibrated"].to_numpy()
    expected = {
        "score": member_outputs.mean(0),
        "score_std": member_outputs.std(0),
        "ci_low": low.clip(0, 1),
        "ci_high": high.clip(0, 1),
        "margin": np.abs(2 * probabilities - 1),
        "entropy": stats.entropy([probabilities, 1 - probabilities], base=2),
        "ood_score": result["ad_knn"] / model.ad_threshold_,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(result[name], values, atol=1e-12, err_msg=name)
    assert len(member_outputs) == 8


@pytest.mark.slow
def test_predict_calibrated_score_and_set_are_monotone():
    result = fit_model(model=None).predict(NEW).sort("score")
    assert result["score_calibrated"].is_sorted()
    assert result["conformal_set"].is_in(["pos", "both"]).is_sorted()
    assert result["conformal_set"].is_in(["neg", "both"]).is_sorted(descending=True)


def test_predict_set_contradicting_score_is_not_reliable():
    train = make_table(1500).with_columns(active=pl.col("amount") > 2.4)
    result = fit_model(train).predict(NEW)
    sets, score = result["conformal_set"], result["score"]
    assert ((sets == "pos") & (score < 0.5) & result["in_domain"]).any()
    agrees = ((sets == "pos") & (score >= 0.5)) | ((sets == "neg") & (score < 0.5))
    assert (result["reliable"] == (agrees & result["in_domain"])).all()


def test_predict_without_calibration_uses_margin():
    result = fit_model(calibrate=False, conformal_alpha=None).predict(NEW)
    assert result["score_calibrated"].is_nan().all()
    assert result["conformal_set"].is_null().all()
    decisive = (result["score"] <= 0.25) | (result["score"] >= 0.75)
    assert (result["reliable"] == (decisive & result["in_domain"])).all()


def test_predict_uninformative_model_returns_both_classes():
    result = fit_model(model=DummyClassifier(), n_bootstrap=20).predict(NEW)
    assert set(result["conformal_set"]) == {"both"}


@pytest.mark.parametrize(("n_rows", "method"), [(999, "sigmoid"), (1000, "isotonic")])
def test_fit_auto_calibration_depends_on_row_count(n_rows, method):
    model = fit_model(model=[GaussianNB()], calibration=(make_table(n_rows, seed=2), "active"))
    assert model.calibration_method_ == method


@pytest.mark.parametrize("fitted", [False, True])
def test_fit_label_pos_selects_scored_class(fitted):
    train = make_table().with_columns(
        active=pl.col("active").replace_strict({0: "idle", 1: "binds"})
    )
    estimator = LogisticRegression(class_weight={"idle": 1, "binds": 1})
    if fitted:
        estimator.fit(train[FEATURES], train["active"])
    for positive, sign in ("binds", 1), ("idle", -1):
        model = fit_model(train, model=estimator, label_pos=positive)
        assert model.classes_[1] == positive
        assert sign * np.corrcoef(model.predict(NEW)["score"], NEW["amount"])[0, 1] > 0.8


def test_predict_multiclass_columns_match_definitions():
    model = fit_model(labels="grade")
    result = model.predict(NEW)
    member_outputs = np.array([member.predict_proba(X_NEW) for member in model.members_])
    best = member_outputs.mean(0).argmax(1)
    assert result["prediction"].to_list() == [["low", "mid", "top"][index] for index in best]
    np.testing.assert_allclose(result["score"], member_outputs.mean(0).max(1))
    np.testing.assert_allclose(result["score_std"], member_outputs.std(0)[np.arange(400), best])
    assert result.schema["conformal_set"] == pl.List(pl.String)
    rows = result.select("in_domain", "conformal_set", "prediction").iter_rows()
    assert result["reliable"].to_list() == [
        inside and labels == [label] for inside, labels, label in rows
    ]
    assert 0.2 < result["reliable"].mean() < 0.9


def test_predict_regression_columns_match_members():
    model = fit_model(labels="amount", model=LinearRegression())
    result = model.predict(NEW)
    assert result.columns == [
        "prediction", "prediction_std", "conformal_low", "conformal_high", "expected_error",
        "ood_score", "in_domain", "ad_knn", "ad_mahalanobis", "ad_leverage", "ad_status",
        "ad_nearest_train",
    ]  # fmt: skip
    member_outputs = np.array([member.predict(X_NEW) for member in model.members_])
    np.testing.assert_allclose(result["prediction"], member_outputs.mean(0))
    np.testing.assert_allclose(result["prediction_std"], member_outputs.std(0))
    ordered = result.sort("expected_error")
    assert ((ordered["conformal_high"] - ordered["conformal_low"]).diff().drop_nulls() > 0).all()


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (pl.col("active") == 1, "binary"),
        (pl.col("active") * 1.0, "binary"),
        (pl.col("amount").clip(-1, 1).round().cast(pl.Int8), "multiclass"),
        (pl.col("grade").cast(pl.Categorical), "multiclass"),
        (pl.date(2020, 1, pl.col("grade").rank("dense")), "multiclass"),
        (pl.col("amount"), "regression"),
        ((pl.col("amount") * 1000).cast(pl.Int64), "regression"),
    ],
)
def test_fit_any_label_dtype_infers_task(labels, task):
    train = make_table().with_columns(y=labels)
    model = fit_model(train, "y", model=None, n_bootstrap=2)
    assert model.task_ == task
    if task == "multiclass":
        actual = model.predict(train)["prediction"].to_numpy()
        assert np.equal(actual, train["y"].to_numpy()).mean() > 0.7


@pytest.mark.parametrize("fitted", [False, True])
def test_predict_custom_domain_matches_domain_columns(fitted):
    domain = adf.ApplicabilityDomain(knn_k=2, scale="robust", extra_criteria=[adf.Range()])
    expected = adf.ApplicabilityDomain(**domain.get_params()).fit(make_table(), features=FEATURES)
    model = fit_model(domain=expected if fitted else domain)
    names = ["ood_score", "in_domain", "ad_knn", "ad_leverage", "ad_status", "ad_nearest_train"]
    assert_frame_equal(model.predict(NEW)[names], expected.annotate(NEW)[names], check_exact=True)
    assert model.ad_method_ == "leverage,knn,range"
    assert not hasattr(domain, "thresholds_")


def test_predict_domain_without_knn_keeps_schema():
    model = fit_model(domain=adf.ApplicabilityDomain(knn_threshold=None))
    result = model.predict(NEW)
    assert result.schema == fit_model().predict(NEW).schema
    assert model.ad_threshold_ is None
    assert result["ad_knn"].is_nan().all()


def test_predict_wide_data_has_nan_diagnostics():
    X = np.random.default_rng(0).normal(size=(40, 40))
    result = fit_model(X, np.arange(40) % 2, features=None, n_bootstrap=20).predict(X[:3])
    assert result[["ad_mahalanobis", "ad_leverage"]].isna().all(axis=None)
    assert result["ad_knn"].notna().all()


def test_predict_zero_threshold_is_unknown():
    X, y = np.repeat([[0.0], [1.0]], [98, 2], axis=0), np.repeat([0, 1], 50)
    with pytest.warns(adf.AdframeWarning, match="threshold is 0"):
        result = fit_model(X, y, features=None).predict([[0.0], [100.0]])
    assert result["ood_score"].isna().all()
    assert list(result["ad_status"]) == ["unknown", "unknown"]
    assert not result[["in_domain", "reliable"]].any(axis=None)


@pytest.mark.parametrize("estimator", [None, GaussianNB()])
def test_predict_extreme_value_is_outside(estimator):
    result = fit_model(model=estimator, n_bootstrap=2).predict([[1e160, 0, 0], [0, 0, 0]])
    assert list(result["ad_status"]) == ["outside", "inside"]
    assert not result["reliable"][0]
