import numpy as np
import pytest
import statsmodels.api as sm
from criterion_helpers import (
    get_leave_one_out,
    make_correlated_rows,
    make_leverage_domain,
    make_single_criterion_domain,
    score_by_refit,
)
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.covariance import EmpiricalCovariance

import adframe as adf

TRAIN, NEW = make_correlated_rows(0, 90), 1.2 * make_correlated_rows(1, 20)
GROUPINGS = {
    "rows": None,
    "pairs": np.arange(90) // 2,
    "uneven": np.random.default_rng(0).geometric(0.12, 90),
    "halves": np.arange(90) % 2,
}


def compute_quadratic_form(train, rows, center):
    """z'(Z'Z)⁺z is the smallest squared norm of coefficients that combine training rows into z."""
    scales = train.std(axis=0)
    coefficients = np.linalg.lstsq(
        ((train - center) / scales).T, ((rows - center) / scales).T, rcond=1e-10
    )
    return (coefficients[0] ** 2).sum(axis=0)


def compute_mahalanobis(train, rows):
    squares = EmpiricalCovariance().fit(train).mahalanobis(rows)
    return np.sqrt(squares * (len(train) - 1) / len(train))


@pytest.mark.parametrize(
    ("options", "design"),
    [
        ({}, TRAIN - TRAIN.mean(axis=0)),
        ({"scale": "robust"}, TRAIN - np.median(TRAIN, axis=0)),
        ({"scale": None}, TRAIN),
        ({"leverage_intercept": True}, sm.add_constant(TRAIN)),
        ({"leverage_intercept": True, "scale": None}, sm.add_constant(TRAIN)),
    ],
)
def test_leverage_training_rows_match_statsmodels(options, design):
    expected = sm.OLS(np.arange(90.0), design).fit().get_influence().hat_matrix_diag
    domain = make_leverage_domain(**options).fit(TRAIN)
    assert_allclose(domain.evaluate(TRAIN).leverage, expected, rtol=1e-9)
    assert domain.leverage_threshold_ == pytest.approx(3 * 5 / 90)


@pytest.mark.parametrize("unit", [1e-290, 1e200])
def test_leverage_extreme_scales_unchanged(unit):
    actual = make_leverage_domain().fit(unit * TRAIN).evaluate(unit * NEW).leverage
    assert_allclose(actual, compute_quadratic_form(TRAIN, NEW, TRAIN.mean(axis=0)), rtol=1e-6)


def test_leverage_numeric_threshold_applied():
    domain = make_leverage_domain(leverage_threshold=0.1).fit(TRAIN)
    assert (
        domain.predict(NEW) == (compute_quadratic_form(TRAIN, NEW, TRAIN.mean(axis=0)) <= 0.1)
    ).all()


@pytest.mark.parametrize("grouping", GROUPINGS)
@pytest.mark.parametrize(
    ("options", "score"),
    [
        (
            {},
            lambda training_rows, held_out_rows: compute_quadratic_form(
                training_rows, held_out_rows, training_rows.mean(axis=0)
            ),
        ),
        (
            {"scale": None},
            lambda training_rows, held_out_rows: compute_quadratic_form(
                training_rows, held_out_rows, 0
            ),
        ),
        (
            {"scale": "robust"},
            lambda training_rows, held_out_rows: compute_quadratic_form(
                training_rows, held_out_rows, np.median(TRAIN, axis=0)
            ),
        ),
        (
            {"leverage_intercept": True},
            lambda training_rows, held_out_rows: (
                compute_quadratic_form(training_rows, held_out_rows, training_rows.mean(axis=0))
                + 1 / len(training_rows)
            ),
        ),
    ],
)
def test_leverage_leave_one_out_matches_refit(options, score, grouping):
    groups = GROUPINGS[grouping]
    domain = make_leverage_domain(**options).fit(TRAIN, groups=groups)
    assert_allclose(
        get_leave_one_out(domain, "ad_leverage"), score_by_refit(score, TRAIN, groups), rtol=1e-8
    )


@pytest.mark.slow
def test_leverage_groups_across_blocks_match_refit():
    rows = make_correlated_rows(0, 400_000, 2)
    groups = np.arange(len(rows)) % 20_000
    domain = make_leverage_domain().fit(rows, groups=groups)
    values = get_leave_one_out(domain, "ad_leverage")
    for row in np.flatnonzero(~np.isnan(values))[::30_000]:
        training_rows = rows[groups != groups[row]]
        assert values[row] == pytest.approx(
            compute_quadratic_form(training_rows, rows[[row]], training_rows.mean(axis=0))[0],
            rel=1e-8,
        )


def test_leverage_leave_one_out_predicts_outside_rate():
    rng = np.random.default_rng(0)
    train = rng.normal(size=(60, 40))
    domain = make_leverage_domain().set_params(leverage_threshold="auto").fit(train)
    outside_rate = 1 - domain.predict(rng.normal(size=(4000, 40))).mean()
    assert domain.predict(train).all()
    assert outside_rate > 0.25
    assert domain.expected_outside_ == pytest.approx(outside_rate, abs=0.15)


def test_leverage_collinear_columns_use_variance_floor():
    train, new = (np.column_stack([rows, 3 * rows[:, 0]]) for rows in (TRAIN, NEW))
    domain = make_leverage_domain().fit(train)
    assert_allclose(
        domain.evaluate(new).leverage,
        compute_quadratic_form(train, new, train.mean(axis=0)),
        rtol=1e-8,
    )
    assert (domain.predict(new.astype(np.float32)) == domain.predict(new)).all()
    off_span = train.mean(axis=0) + 0.01 * train.std(axis=0) * np.array([[1, 0, 0, 0, -1]]) / 2**0.5
    assert domain.evaluate(off_span).leverage.item() == pytest.approx(0.01**2 / 1e-6 / 89)
    assert not domain.predict(off_span).item()


@pytest.mark.parametrize("scale", ["standard", "robust", None])
@pytest.mark.parametrize("constant", [0, 1e-12, 0.1, 14.62, -3e9])
def test_leverage_constant_column_tolerates_float32_rounding(scale, constant):
    train = np.column_stack([TRAIN, np.full(90, constant)])
    with pytest.warns(adf.AdframeWarning, match="constant"):
        domain = make_leverage_domain(scale=scale, extra_criteria=[adf.Mahalanobis()]).fit(train)
    rows = np.tile([*TRAIN.mean(axis=0), constant], (4, 1))
    rows[:, -1] += np.array([0, 0.9, 1.1, -1.1]) * 2.0**-23 * max(abs(constant), 1)
    scored = domain.annotate(rows)
    assert scored["ad_reason"].to_list() == [None, None, *["leverage,mahalanobis"] * 2]
    assert scored["ad_leverage"].is_finite().all()


@pytest.mark.parametrize(("groups", "owners"), [(None, [0]), (GROUPINGS["pairs"], [0, 2, 3])])
def test_leverage_unique_direction_fails_leave_one_out(groups, owners):
    rare = np.zeros((90, 2))
    rare[0, 0] = rare[[2, 3], 1] = 1
    domain = make_leverage_domain().fit(np.hstack([TRAIN, rare]), groups=groups)
    values = get_leave_one_out(domain, "ad_leverage")
    assert np.flatnonzero(values > 1e4).tolist() == owners
    assert np.isfinite(values).all()


@pytest.mark.parametrize("scale", ["standard", "robust", None])
def test_mahalanobis_matches_scikit_learn(scale):
    domain = make_single_criterion_domain(adf.Mahalanobis(confidence=0.99), scale=scale).fit(TRAIN)
    assert_allclose(
        domain.annotate(NEW)["ad_mahalanobis"], compute_mahalanobis(TRAIN, NEW), rtol=1e-7
    )
    threshold = 4 * 91 * 89 / (90 * 86) * stats.f.ppf(0.99, 4, 86)
    assert domain.thresholds_["mahalanobis"] == pytest.approx(threshold**0.5)


@pytest.mark.parametrize("grouping", GROUPINGS)
def test_mahalanobis_leave_one_out_matches_refit(grouping):
    domain = make_single_criterion_domain(adf.Mahalanobis(percentile=90)).fit(
        TRAIN, groups=GROUPINGS[grouping]
    )
    expected = score_by_refit(compute_mahalanobis, TRAIN, GROUPINGS[grouping])
    assert_allclose(get_leave_one_out(domain, "ad_mahalanobis"), expected, rtol=1e-7)
    assert domain.thresholds_["mahalanobis"] == pytest.approx(np.percentile(expected, 90))


def test_mahalanobis_duplicate_columns_keep_threshold():
    doubled = make_single_criterion_domain(adf.Mahalanobis()).fit(np.hstack([TRAIN, TRAIN]))
    assert (
        doubled.thresholds_
        == make_single_criterion_domain(adf.Mahalanobis()).fit(TRAIN).thresholds_
    )


@pytest.mark.parametrize(
    "domain", [make_leverage_domain(), make_single_criterion_domain(adf.Mahalanobis())]
)
def test_criteria_too_few_rows_raise(domain):
    with pytest.raises(adf.InputError, match=r"4 rows and 4.*PCA"):
        domain.fit(TRAIN[:4])
