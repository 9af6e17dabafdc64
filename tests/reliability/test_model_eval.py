import numpy as np
import polars as pl
import pytest
from reliability_data import FEATURES, fit_model, make_table
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import adframe as adf

NEW = make_table(600, seed=1)


def test_eval_binary_metrics_match_scikit_learn():
    model = fit_model()
    result, rows = model.eval(NEW, "active", n_bins=4), model.annotate(NEW)
    y, probabilities = rows["active"].to_numpy(), rows["score_calibrated"].to_numpy()
    observed, predicted = calibration_curve(y, probabilities, n_bins=4, strategy="uniform")
    np.testing.assert_allclose(result.bins["observed"], observed)
    np.testing.assert_allclose(result.bins["predicted"], predicted)
    weights = np.histogram(probabilities, 4, (0, 1))[0]
    assert result["ece"] == pytest.approx(np.average(abs(observed - predicted), weights=weights))
    assert result["brier"] == pytest.approx(metrics.brier_score_loss(y, probabilities))
    sets = rows["conformal_set"].to_numpy()
    covered = [
        np.isin(sets[y == index], [name, "both"]).mean()
        for index, name in enumerate(["neg", "pos"])
    ]
    np.testing.assert_allclose(result.coverage["coverage"], covered)
    for key, grouped in ("ad_status", result.by_status), ("reliable", result.by_reliable):
        for value, accuracy in grouped.select(key, "accuracy").iter_rows():
            subset = rows.filter(pl.col(key) == value)
            assert accuracy == pytest.approx(
                metrics.accuracy_score(subset["active"], subset["score"] > 0.5)
            )
    assert result.by_status["ad_status"].to_list() == ["inside", "borderline", "outside"]
    assert "by_reliable" in repr(result)


def test_eval_multiclass_metrics_match_scikit_learn():
    model = fit_model(labels="grade", model=[GaussianNB()], calibrate=False)
    result, rows = model.eval(NEW, NEW["grade"]), model.annotate(NEW)
    probabilities = model.members_[0].predict_proba(NEW[FEATURES])
    assert result["brier"] == pytest.approx(metrics.brier_score_loss(NEW["grade"], probabilities))
    assert result["accuracy"] == pytest.approx((rows["prediction"] == rows["grade"]).mean())
    covered = rows.group_by("grade").agg(
        hit=pl.col("conformal_set").list.contains(pl.col("grade")).mean()
    )
    np.testing.assert_allclose(result.coverage["coverage"], covered.sort("grade")["hit"])


def test_eval_regression_metrics_match_scikit_learn():
    model = fit_model(labels="amount", model=LinearRegression())
    result, rows = model.eval(NEW, "amount"), model.annotate(NEW)
    rmse = metrics.root_mean_squared_error(rows["amount"], rows["prediction"])
    assert result["rmse"] == pytest.approx(rmse)
    within = rows["amount"].is_between(rows["conformal_low"], rows["conformal_high"])
    assert result["coverage"] == pytest.approx(within.mean())
    assert result["r2"] == pytest.approx(metrics.r2_score(rows["amount"], rows["prediction"]))
    assert result.by_distance["n_rows"].to_list() == [120] * 5
    for low, high, coverage in result.by_distance["ood_low", "ood_high", "coverage"].rows():
        assert coverage == pytest.approx(
            within.filter(rows["ood_score"].is_between(low, high)).mean()
        )


@pytest.mark.parametrize("labels", ["amount", "active"])
def test_eval_risk_coverage_matches_filtered_rows(labels):
    is_regression = labels == "amount"
    model = fit_model(
        labels=labels,
        model=LinearRegression() if is_regression else KNeighborsClassifier(),
        n_bootstrap=2,
    )
    curve, rows = model.eval(NEW, labels).risk_coverage, model.annotate(NEW)
    assert len(curve) > 3
    assert curve["fraction"][-1] == 1
    for fraction, row_count, threshold, risk in curve.rows():
        if is_regression:
            subset = rows.filter(pl.col("expected_error") <= threshold)
            expected = metrics.mean_absolute_error(subset["amount"], subset["prediction"])
        else:
            subset = rows.filter(pl.col("margin") >= threshold)
            expected = metrics.zero_one_loss(subset["active"], subset["score"] >= 0.5)
        assert (row_count, fraction) == (len(subset), len(subset) / len(NEW))
        assert risk == pytest.approx(expected)


@pytest.mark.parametrize("model", [KNeighborsClassifier(1), [KNeighborsClassifier(1)]])
def test_eval_overfitted_model_is_unbiased(model):
    noise = np.random.default_rng(0).integers(2, size=600)
    result = fit_model(NEW, noise, model=model).eval()
    assert result["accuracy"] < 0.6
    assert result["brier"] > 0.24


def test_eval_grouped_duplicates_is_unbiased():
    noise = np.random.default_rng(0).integers(2, size=150)
    rows = np.repeat(np.arange(150), 4)
    assert (
        fit_model(NEW[rows], noise[rows], model=KNeighborsClassifier(1), groups=rows).eval()[
            "accuracy"
        ]
        < 0.6
    )


def test_eval_without_rows_cross_fits_calibrator():
    # In sample, isotonic regression is perfectly calibrated.
    model = fit_model(
        model=[GaussianNB()], calibration=(NEW, "active"), calibration_method="isotonic"
    )
    assert model.eval(NEW, "active")["ece"] < 1e-9
    assert model.eval()["ece"] > 0.005


def test_eval_training_rows_use_leave_one_out_status():
    model = fit_model(k=1, model=GaussianNB(), n_bootstrap=30)
    assert model.eval()["share_inside"] == pytest.approx(0.95)
    assert model.eval(make_table(), "active")["share_inside"] == 1


def test_eval_prefitted_domain_scores_training_rows():
    domain = adf.ApplicabilityDomain().fit(make_table(seed=3)[FEATURES] + 1)
    result = fit_model(domain=domain, model=GaussianNB(), n_bootstrap=30).eval()
    assert result["share_inside"] == pytest.approx(domain.predict(make_table()).mean())


def test_eval_without_held_out_rows_raises():
    model = fit_model(model=GaussianNB().fit(make_table()[FEATURES], make_table()["active"]))
    with pytest.raises(adf.InputError, match=r"eval\(X, labels\)"):
        model.eval()
    with pytest.raises(adf.InputError, match="both"):
        model.eval(NEW)
    with pytest.raises(adf.InputError, match="n_bins"):
        model.eval(NEW, "active", n_bins=0)
    assert model.eval(NEW, "active")["coverage"] is None
