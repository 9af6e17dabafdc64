"""`coverage=`, and the rates that thresholds achieve on new rows."""

import numpy as np
import polars as pl
import pytest
from benchmarks.calibration import (
    CalibrationCase,
    simulate_inside_rates,
    simulate_pass_rates,
)
from criterion_helpers import (
    get_leave_one_out,
    make_correlated_rows,
    make_single_criterion_domain,
)
from scipy.stats import rankdata

import adframe as adf
from adframe._criteria.statistics.quantiles import compute_percentile

TRAIN = make_correlated_rows(0, 199)


@pytest.mark.parametrize(("coverage", "rank"), [(0.55, 110), (0.9, 180), (0.991, 199)])
def test_coverage_thresholds_use_conformal_rank(coverage, rank):
    extras = [adf.Range(), adf.Mahalanobis()]
    covered = adf.ApplicabilityDomain(extra_criteria=extras, coverage=coverage).fit(TRAIN)
    values = {name: get_leave_one_out(covered, f"ad_{name}") for name in covered.thresholds_}
    worst_ranks = rankdata(list(values.values()), "min", axis=1).max(axis=0)
    common_rank = np.sort(worst_ranks)[rank - 1].astype(int)
    assert covered.thresholds_ == {k: np.sort(v)[common_rank - 1] for k, v in values.items()}
    assert covered.expected_outside_ == np.mean(worst_ranks > common_rank) <= (199 - rank) / 199


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"coverage": 0.999}, "at least 999 leave-one-out scores, and there are 199"),
        (
            {"coverage": 0.99, "calibration_rows": 98},
            "at least 99 leave-one-out scores.*calibration_rows",
        ),
        ({"coverage": 0.9, "knn_threshold": 2.0}, "knn_threshold cannot be a number"),
        ({"coverage": 0.9, "leverage_threshold": 0.1}, "leverage_threshold cannot be a number"),
        ({"coverage": 95}, "above 0 and below 1"),
        ({"coverage": 1.0}, "above 0 and below 1"),
    ],
)
def test_coverage_invalid_value_raises(options, message):
    with pytest.raises(adf.InputError, match=message):
        adf.ApplicabilityDomain(**options).fit(TRAIN)


@pytest.mark.parametrize("groups", [None, np.arange(199) // 2])
def test_coverage_heavy_leverage_tail_keeps_knn_threshold(groups):
    train = np.hstack([TRAIN, np.eye(199)[:, :6:2]])
    domain = adf.ApplicabilityDomain(coverage=0.99).fit(train, groups=groups)
    assert domain.leverage_threshold_ > 1e5
    assert domain.knn_threshold_ <= get_leave_one_out(domain, "ad_knn").max()


def test_coverage_infinite_threshold_raises():
    train = pl.DataFrame(TRAIN).with_columns(site=pl.int_range(199).clip(0, 5))
    with pytest.raises(adf.InputError, match="a level that no other row has"):
        adf.ApplicabilityDomain(coverage=0.99).fit(train, categorical="site")
    adf.ApplicabilityDomain(coverage=0.99).fit(train, categorical="site", allow_unseen="site")
    domain = make_single_criterion_domain(adf.Range()).set_params(coverage=0.99)
    with pytest.raises(adf.InputError, match="infinite range"):
        domain.fit(np.hstack([TRAIN, np.eye(199)[:, :3]]))


@pytest.mark.parametrize(
    "case",
    [
        CalibrationCase("Gaussian", 199, 5),
        CalibrationCase("log-normal", 199, 5),
        CalibrationCase("Gaussian", 59, 40),
        CalibrationCase("5 factors", 39, 100),
        CalibrationCase("log-normal", 39, 100),
    ],
    ids=str,
)
@pytest.mark.slow
def test_coverage_new_rows_inside_at_nominal_rate(case):
    assert simulate_inside_rates(case, 0.9, 30, 2000).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("case", "criterion"),
    [
        (CalibrationCase("Gaussian", 30, 10), adf.Mahalanobis()),
        (CalibrationCase("log-normal", 300, 5), adf.Mahalanobis(percentile=95)),
        (CalibrationCase("5 factors", 39, 60), adf.PCA(5)),
        (CalibrationCase("log-normal", 39, 60), adf.PCA(5)),
    ],
    ids=str,
)
@pytest.mark.slow
def test_thresholds_new_rows_pass_at_confidence(case, criterion):
    for rates in simulate_pass_rates(case, criterion, 30, 2000).values():
        assert rates.mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("count", [1, 2, 21, 1000])
def test_compute_percentile_any_level_equals_numpy(count):
    values = np.random.default_rng(count).lognormal(size=count)
    levels = [0, 25, 33.3, 50, 75, 95, 99.9, 100]
    expected = [np.percentile(values, level) for level in levels]
    assert [compute_percentile(values, level) for level in levels] == expected
