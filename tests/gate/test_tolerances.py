"""The forms of `max_outside`, and the false alarm rate."""

import numpy as np
import pytest
from benchmarks.calibration import (
    CalibrationCase,
    compute_alarm_probabilities,
    simulate_alarm_rates,
)
from criterion_helpers import (
    make_column,
    make_correlated_rows,
    make_knn_domain,
    make_single_criterion_domain,
)
from scipy import stats

import adframe as adf
from adframe._gate.significance import compute_upper_tail

TRAIN = make_correlated_rows(0, 199)


@pytest.fixture(scope="module")
def default_domain():
    return adf.ApplicabilityDomain().fit(TRAIN)


def make_batch(domain, n_outside, row_count):
    """A batch with this many rows outside, none of them an extreme outlier."""
    pool = make_correlated_rows(1, 5000)
    inside = domain.predict(pool)
    return np.vstack([pool[~inside][:n_outside], pool[inside][: row_count - n_outside]])


@pytest.mark.parametrize(
    ("calibration_outside_count", "count"),
    [(0, 16), (3, 60), (50, 1000), (0, 100_000), (5000, 100_000), (59, 60)],
)
@pytest.mark.parametrize("row_count", [1, 10, 1000, 100_000])
def test_upper_tail_matches_scipy(row_count, calibration_outside_count, count):
    masses = stats.betabinom.pmf(
        np.arange(row_count + 1),
        row_count,
        calibration_outside_count / 2 + 1,
        (count - calibration_outside_count) / 2,
    )
    for fraction in (0, 1e-4, 0.01, 0.05, 0.06, 0.2, 0.99, 1):
        outside = round(fraction * row_count)
        actual = compute_upper_tail(outside, row_count, calibration_outside_count, count)
        assert actual == pytest.approx(masses[outside:].sum(), rel=1e-6, abs=1e-200)


@pytest.mark.parametrize("row_count", [10**8, 10**10, 10**12])
@pytest.mark.parametrize(
    ("calibration_outside_count", "count", "fraction"),
    [(50, 1000, 0.09), (0, 100_000, 1e-4), (59, 60, 0.99), (5000, 100_000, 0.053)],
)
def test_upper_tail_huge_batch_matches_beta(row_count, calibration_outside_count, count, fraction):
    expected = stats.beta.sf(
        fraction, calibration_outside_count / 2 + 1, (count - calibration_outside_count) / 2
    )
    actual = compute_upper_tail(
        round(fraction * row_count), row_count, calibration_outside_count, count
    )
    assert actual == pytest.approx(expected, rel=0.01)


def test_expected_gate_without_checks_fails_at_tail_probability(default_domain):
    k = round(default_domain.expected_outside_ * 199)
    tails = stats.betabinom.sf(np.arange(-1, 200), 200, k / 2 + 1, (199 - k) / 2)
    first = int(np.argmax(tails < 0.001))
    assert default_domain.summary(make_batch(default_domain, first - 1, 200), checks=False).passed
    with pytest.raises(adf.OutOfDomainError, match="outside_rate") as caught:
        default_domain.validate(make_batch(default_domain, first, 200), "expected", checks=False)
    assert caught.value.summary.p_value == pytest.approx(tails[first])


@pytest.mark.parametrize(("row_count", "ratio"), [(50, 20), (400, 40)])
def test_expected_gate_extreme_outlier_fails(row_count, ratio):
    domain = make_knn_domain(scale=None).fit(
        make_column(range(100))
    )  # every leave-one-out distance is 1
    for beyond, passed in ((0, True), (0.01, False)):
        summary = domain.summary(
            make_column([99 + ratio + beyond] + [5] * (row_count - 1)), checks="extreme_outlier"
        )
        assert summary.passed == passed
    assert "extreme_outlier" in summary.failure


def test_extreme_outlier_limit_grows_with_batch_size():
    domain = make_knn_domain(scale=None, calibration_rows=100).fit(make_column(range(400)))
    for beyond, passed in ((40, True), (40.01, False)):
        assert (
            domain.summary(make_column([399 + beyond] + [5] * 399), checks=False).passed == passed
        )


@pytest.mark.parametrize(
    "domain",
    [
        adf.ApplicabilityDomain(),
        make_single_criterion_domain(adf.Range()),
        make_single_criterion_domain(adf.PCA(2)),
    ],
)
@pytest.mark.parametrize(
    ("value", "message"), [(-9999, "extreme_outlier"), (np.nan, "1 row has a null")]
)
def test_expected_gate_sentinel_or_null_fails(domain, value, message):
    batch = make_correlated_rows(1, 300)
    assert domain.fit(TRAIN).summary(batch).passed
    batch[7, 1] = value
    with pytest.raises(adf.OutOfDomainError, match=message):
        domain.validate(batch, max_outside="expected")


@pytest.mark.parametrize(
    ("max_outside", "allowed"), [(0, 0), (3, 3), (np.int64(1), 1), (0.0, 0), (0.29, 29), (0.055, 5)]
)
def test_max_outside_count_and_fraction_applied(default_domain, max_outside, allowed):
    assert default_domain.summary(make_batch(default_domain, allowed, 100), max_outside).passed
    assert not default_domain.summary(
        make_batch(default_domain, allowed + 1, 100), max_outside
    ).passed


@pytest.mark.parametrize("max_outside", [-1, 1.0, np.nan, True, "5%"])
def test_max_outside_invalid_value_raises(default_domain, max_outside):
    with pytest.raises(adf.InputError, match="max_outside must be"):
        default_domain.validate(TRAIN, max_outside)


def test_strict_gate_normal_batch_has_hint(default_domain):
    assert (
        'max_outside="expected" tolerates'
        in default_domain.summary(make_batch(default_domain, 5, 100), 0).failure
    )
    assert "expected" not in default_domain.summary(make_batch(default_domain, 60, 100), 0).failure


def test_summary_multiple_failures_all_reported(default_domain):
    nulls = np.full((100, 4), np.nan)
    drifted = np.vstack([make_batch(default_domain, 60, 100), nulls, [[-9999] * 4]])
    healthy = np.vstack([make_batch(default_domain, 5, 100), nulls])
    for batch, expected in ((drifted, [False, False, False]), (healthy, [True, False, True])):
        checks = default_domain.summary(batch, checks=False).checks
        assert checks["check"].to_list() == ["outside_rate", "invalid_rows", "extreme_outlier"]
        assert checks["passed"].to_list() == expected


def test_min_rows_small_batch_fails(default_domain):
    assert "is empty" in default_domain.summary(TRAIN[:0]).failure
    assert (
        "only 3 rows"
        in default_domain.summary(make_batch(default_domain, 0, 3), min_rows=4).failure
    )


@pytest.mark.parametrize(
    "case",
    [
        CalibrationCase("Gaussian", 200, 5),
        CalibrationCase("log-normal", 200, 5),
        CalibrationCase("log-normal", 40, 100),
    ],
    ids=str,
)
@pytest.mark.slow
def test_expected_gate_independent_rows_rarely_fail(case):
    assert simulate_alarm_rates(case, 30, 5000).mean(axis=0).max() <= 0.001


@pytest.mark.slow
def test_alarm_probability_matches_gate(default_domain):
    rng, pool = np.random.default_rng(0), 1.27 * make_correlated_rows(1, 2000)
    alarms = [
        not default_domain.summary(rng.choice(pool, 50), checks=False).passed for _ in range(100)
    ]
    (probability,) = compute_alarm_probabilities(default_domain, pool, [50])
    assert 0.1 < probability < 0.9
    assert np.mean(alarms) == pytest.approx(probability, abs=0.15)
