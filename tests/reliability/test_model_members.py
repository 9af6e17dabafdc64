import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from polars.testing import assert_frame_equal
from reliability_data import FEATURES, fit_model, make_table
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import adframe as adf

TRAIN, NEW = make_table(), make_table(200, seed=1)


class RecordingClassifier:
    """Records its training rows. It has only `fit` and `predict_proba`."""

    def fit(self, X, y):
        self.rows_ = set(X["a"])
        return self

    def predict_proba(self, X):
        positive = 1 / (1 + np.exp(-X["a"].to_numpy()))
        return np.column_stack([1 - positive, positive])


def test_fit_estimator_list_trains_on_stratified_70_percent():
    model = fit_model(model=[RecordingClassifier(), RecordingClassifier()])
    first, second = model.members_
    assert first.rows_ == second.rows_
    fractions = TRAIN.group_by("active").agg(pl.col("a").is_in(first.rows_).mean())["a"]
    np.testing.assert_allclose(fractions, 0.7, atol=0.005)
    assert (model.route_, model.domain_.n_samples_fit_) == ("held_out", 300)


def test_fit_without_holdout_trains_on_all_rows():
    for options in {"calibration": (NEW, "active")}, {"calibrate": False, "conformal_alpha": None}:
        assert len(fit_model(model=[RecordingClassifier()], **options).members_[0].rows_) == 300


def test_fit_bootstrap_members_cover_all_rows():
    model = fit_model(model=RecordingClassifier(), n_bootstrap=20)
    assert len(set().union(*(member.rows_ for member in model.members_))) == 300
    assert all(160 < len(member.rows_) < 220 for member in model.members_)
    assert model.route_ == "out_of_bag"


def test_fit_prefitted_model_is_unchanged():
    other = make_table(100, seed=5)
    estimator = LogisticRegression().fit(other["c", "a"], other["active"])
    expected = estimator.predict_proba(NEW["c", "a"])[:, 1]
    uncalibrated = fit_model(model=estimator, features=None)
    calibrated = fit_model(model=estimator, calibration=(make_table(seed=2), "active"))
    estimator.fit(other["c", "a"], 1 - other["active"])
    for model in uncalibrated, calibrated:
        np.testing.assert_allclose(model.predict(NEW)["score"], expected)
    assert list(uncalibrated.feature_names_in_) == ["c", "a"]
    assert uncalibrated.predict(NEW)["score_calibrated"].is_nan().all()
    assert uncalibrated.predict(NEW)["conformal_set"].is_null().all()
    assert calibrated.predict(NEW)["conformal_set"].is_not_null().all()


@pytest.mark.parametrize("kind", [LinearRegression, Ridge, Lasso, ElasticNet])
def test_predict_linear_regressor_matches_estimator(kind):
    X, y = TRAIN[FEATURES], (10 * TRAIN["a"] - 5 * TRAIN["c"] + 0.5).to_numpy()
    estimator = kind().fit(X, y)
    result = fit_model(X, y, model=estimator, features=None, conformal_alpha=None).predict(NEW)
    np.testing.assert_allclose(result["prediction"], estimator.predict(NEW[FEATURES]), atol=1e-12)


@pytest.mark.parametrize("sparse", [False, True])
def test_predict_multinomial_regression_matches_estimator(sparse):
    X, y = TRAIN[FEATURES], np.digitize(TRAIN["a"], [-0.5, 0.5])
    estimator = LogisticRegression().fit(X, y)
    result = fit_model(X, y, model=estimator.sparsify() if sparse else estimator, features=None)
    expected = estimator.predict_proba(NEW[FEATURES]).max(axis=1)
    np.testing.assert_allclose(result.predict(NEW)["score"], expected)


def test_predict_array_and_frame_members_are_averaged():
    X, y = TRAIN[FEATURES], TRAIN["active"]
    members = [GaussianNB().fit(X.to_numpy(), y), LogisticRegression().fit(X, y)]
    expected = members[0].predict_proba(X.to_numpy()) + members[1].predict_proba(X)
    for data in X, X.to_numpy():
        model = fit_model(data, y, model=members, features=None)
        np.testing.assert_allclose(model.predict(data)["score"], expected[:, 1] / 2)


def test_fit_list_with_fitted_member_holds_out_no_rows():
    fitted = LogisticRegression().fit(TRAIN[FEATURES], TRAIN["active"])
    model = fit_model(model=[fitted, RecordingClassifier()])
    assert model.route_ is None
    assert len(model.members_[1].rows_) == 300


@pytest.mark.parametrize(
    "estimator",
    [
        None,
        make_pipeline(StandardScaler(), ExtraTreesClassifier(3)),
        [GridSearchCV(DecisionTreeClassifier(), {"max_depth": [2, 3]}, cv=KFold(2, shuffle=True))],
    ],
)
@pytest.mark.slow
def test_fit_same_seed_is_deterministic_without_global_state(estimator):
    def get_global_state():
        return repr(np.random.get_state()), random.getstate()  # noqa: NPY002

    before = get_global_state()
    first, repeated, other, _ = (
        fit_model(model=estimator, n_bootstrap=3, random_state=seed).predict(NEW)
        for seed in (1, 1, 2, None)
    )
    assert get_global_state() == before
    assert_frame_equal(first, repeated, check_exact=True)
    assert not first.equals(other)


@pytest.mark.slow
def test_fit_multiple_processes_matches_serial():
    options = {"model": RandomForestClassifier(3), "n_bootstrap": 4, "features": FEATURES}
    one, two = (
        adf.ReliabilityModel(0, n_jobs=n_jobs).fit(TRAIN, "active", **options).predict(NEW)
        for n_jobs in (1, 2)
    )
    assert_frame_equal(one, two, check_exact=True)


def test_fit_progress_is_shown_only_if_requested(capsys):
    fit_model()
    assert capsys.readouterr() == ("", "")
    fit_model(progress=True)
    assert "Training members" in capsys.readouterr().err


def add_site_column(frame, levels):
    sites = np.array(levels)[(frame["amount"] > 0.3).to_numpy().astype(int)]
    return frame.to_pandas().assign(site=pd.Categorical(sites))


def make_encoding_pipeline(**options):
    encoder = make_column_transformer((OneHotEncoder(**options), ["site"]), remainder="passthrough")
    return make_pipeline(encoder, LogisticRegression())


@pytest.mark.parametrize("levels", [["north", "south"], [10, 2], [0.5, 2.0]])
def test_predict_fitted_pipeline_receives_original_levels(levels):
    train, names = add_site_column(TRAIN, levels), ["site", *FEATURES]
    pipeline = make_encoding_pipeline(handle_unknown="ignore").fit(train[names], train["active"])
    new = add_site_column(NEW, levels)
    result = fit_model(train, model=pipeline, features=None).predict(new)
    np.testing.assert_allclose(result["score"], pipeline.predict_proba(new[names])[:, 1])


@pytest.mark.parametrize(
    ("estimator", "scored"),
    [
        (None, True),
        (make_encoding_pipeline(handle_unknown="ignore"), True),
        (make_encoding_pipeline(), False),
    ],
)
@pytest.mark.slow
def test_predict_unseen_level_is_outside(estimator, scored):
    train = add_site_column(TRAIN, ["north", "south"])
    model = fit_model(train, model=estimator, n_bootstrap=3, features=["site", *FEATURES])
    result = model.predict(add_site_column(NEW, ["north", "west"]))
    unseen = (NEW["amount"] > 0.3).to_numpy()
    assert set(result["ad_status"][unseen]) == {"outside"}
    assert not result["reliable"][unseen].any()
    assert set(result["score"][unseen].notna()) == {scored}
    assert result["score"][~unseen].notna().all()


@pytest.mark.parametrize("convert", [pl.DataFrame.to_numpy, pl.DataFrame.to_pandas])
def test_fit_in_place_transformer_does_not_affect_other_members(convert):
    X, results = convert(TRAIN[FEATURES] * 9), []
    for copy in True, False:
        pipeline = make_pipeline(StandardScaler(copy=copy), GaussianNB())
        results.append(fit_model(X, TRAIN["active"], model=pipeline, features=None).predict(X))
    pd.testing.assert_frame_equal(*results)


def test_fit_column_replacing_transformer_does_not_affect_other_members():
    def double_column(frame):
        frame["a"] *= 2
        return frame

    pipelines = (make_pipeline(FunctionTransformer(f), GaussianNB()) for f in (double_column, None))
    assert_frame_equal(*(fit_model(model=pipeline).predict(NEW) for pipeline in pipelines))


def test_predict_other_thread_keeps_transform_output():
    selector = make_column_transformer(("passthrough", ["a", "b"]))
    with sklearn.config_context(transform_output="pandas"):
        model = fit_model(
            model=make_pipeline(StandardScaler(), selector, GaussianNB()), n_bootstrap=3
        )
    assert_frame_equal(model.predict(NEW.lazy()).collect(engine="streaming"), model.predict(NEW))


def test_clone_fitted_model_keeps_only_parameters():
    copy = clone(fit_model(random_state=7))
    assert copy.get_params() == {"random_state": 7, "n_jobs": None}
    assert repr(copy) == "ReliabilityModel(random_state=7)"
