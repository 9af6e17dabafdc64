import numpy as np
import pytest
from benchmarks.reliability_study import (
    DATASET_LOADERS,
    SCENARIOS,
    STRATEGIES,
    cross_validate,
    simulate_coverage,
)
from mapie.classification import SplitConformalClassifier
from mapie.conformity_scores import ResidualNormalisedScore
from mapie.regression import SplitConformalRegressor
from reliability_data import FEATURES, fit_model, make_table
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from threadpoolctl import threadpool_limits

import adframe as adf


class KernelClassifier:
    """A fast classifier that overfits, so that calibration on training rows breaks coverage."""

    def fit(self, X, y):
        self.rows_, self.classes_ = X.astype(np.float32), np.unique(y)
        self.one_hot_ = (y[:, None] == self.classes_).astype(np.float32)
        return self

    def predict_proba(self, X):
        similarity = X.astype(np.float32) @ (4 * self.rows_.T) - 2 * (self.rows_**2).sum(axis=1)
        weights = np.exp(similarity.clip(-60, 60)) @ self.one_hot_
        return weights / weights.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module", autouse=True)
def limit_blas_threads():
    with threadpool_limits(1):  # threads only slow products this small
        yield


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
def test_coverage_each_scenario_reaches_nominal(name, strategy):
    scenario = SCENARIOS[name]
    estimator = DecisionTreeRegressor() if scenario.class_fractions is None else KernelClassifier()
    coverage = simulate_coverage(scenario, strategy, estimator, repeats=12, test_row_count=400)
    # The guarantee is for the mean over fits, which twelve of them only estimate.
    error = coverage.std(axis=0, ddof=1) / np.sqrt(len(coverage))
    assert (coverage.mean(axis=0) + 2.5 * error >= 0.9).all()
    too_few_rows = (name, strategy) == ("20 training rows", "held_out")
    assert coverage.mean() == 1 if too_few_rows else coverage.mean() < 0.97


@pytest.mark.slow
def test_simulate_coverage_ignored_groups_detects_leakage():
    coverage = simulate_coverage(
        SCENARIOS["grouped rows"], "held_out", KernelClassifier(), 5, use_groups=False
    )
    assert coverage.mean() < 0.85


@pytest.mark.parametrize("labels", ["active", "grade"])
@pytest.mark.filterwarnings("ignore::UserWarning:mapie")
@pytest.mark.slow
def test_conformal_set_each_class_is_subset_of_mapie(labels):
    train, calibration, new = (
        make_table(),
        make_table(seed=1),
        make_table(2000, seed=2)[FEATURES].to_numpy(),
    )
    estimator = LogisticRegression().fit(train[FEATURES].to_numpy(), train[labels].to_numpy())
    model = fit_model(labels=labels, model=estimator, calibration=(calibration, labels))
    labels_by_set = {"none": [], "neg": [0], "pos": [1], "both": [0, 1]}
    sets = model.predict(new)["conformal_set"]
    sets = [labels_by_set[item] if isinstance(item, str) else list(item) for item in sets]
    for column, label in enumerate(estimator.classes_):
        class_rows = calibration.filter(calibration[labels] == label)
        oracle = SplitConformalClassifier(estimator, 0.9, "lac", prefit=True)
        oracle.conformalize(class_rows[FEATURES].to_numpy(), class_rows[labels].to_numpy())
        expected = oracle.predict_set(new)[1][:, column, 0]
        actual = np.array([label in item for item in sets])
        assert not (actual & ~expected).any()
        assert (expected & ~actual).mean() < 0.02


def test_conformal_interval_single_regressor_matches_mapie():
    train, calibration = make_table(), make_table(150, seed=1)
    new = make_table(20, seed=2)[FEATURES].to_numpy()
    estimator = LinearRegression().fit(train[FEATURES].to_numpy(), train["amount"])
    model = fit_model(labels="amount", model=estimator, calibration=(calibration, "amount"))

    class ErrorRegressor(LinearRegression):
        fitted_ = is_fitted = True

        def predict(self, X):
            return model.predict(X)["expected_error"].to_numpy()

    score = ResidualNormalisedScore(ErrorRegressor(), prefit=True)
    oracle = SplitConformalRegressor(estimator, 0.9, score, prefit=True)
    oracle.conformalize(calibration[FEATURES].to_numpy(), calibration["amount"].to_numpy())
    actual = model.predict(new)[["conformal_low", "conformal_high"]]
    np.testing.assert_allclose(actual, oracle.predict_interval(new)[1][:, :, 0])


def test_conformal_set_rare_class_is_always_included():
    labels = make_table()["amount"].rank() > 294
    with pytest.warns(adf.AdframeWarning, match="needs 19 calibration rows.*set: True"):
        model = fit_model(labels=labels, conformal_alpha=0.05)
    assert set(model.predict(make_table(seed=1))["conformal_set"]) == {"pos", "both"}


def test_conformal_interval_too_few_rows_is_infinite():
    with pytest.warns(adf.AdframeWarning, match="infinite"):
        model = fit_model(make_table(8), "amount", model=LinearRegression())
    assert model.predict(make_table(3))["conformal_high"].is_infinite().all()


def test_fit_grouped_calibration_rows_counts_groups():
    train, calibration = (
        frame.with_columns(batch=np.arange(300) % n)
        for frame, n in [(make_table(), 50), (make_table(seed=1), 4)]
    )
    for argument in (
        (calibration, "active"),
        (calibration[FEATURES], calibration["active"], calibration["batch"]),
    ):
        with pytest.warns(adf.AdframeWarning, match="9 calibration groups"):
            fit_model(train, groups="batch", calibration=argument)


@pytest.mark.parametrize("name", DATASET_LOADERS)
@pytest.mark.slow
def test_reliable_real_data_has_higher_accuracy(name):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(tol=0.01))
    reliable, is_correct = cross_validate(
        *DATASET_LOADERS[name](return_X_y=True), 2, model=pipeline, n_bootstrap=8
    )
    assert reliable.mean() > 0.6
    assert is_correct[reliable].mean() > is_correct[~reliable].mean() + 0.03
