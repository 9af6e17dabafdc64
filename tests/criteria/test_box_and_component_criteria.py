"""Range, Standardization and PCA, and the quantiles that they use."""

import functools

import numpy as np
import polars as pl
import pytest
from chemotools.outliers import HotellingT2, QResiduals
from criterion_helpers import (
    get_leave_one_out,
    make_column,
    make_correlated_rows,
    make_single_criterion_domain,
    score_by_refit,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import decomposition
from sklearn.preprocessing import StandardScaler

import adframe as adf
from adframe._criteria.statistics import quantiles
from adframe._criteria.statistics.quantiles import compute_quantiles

TRAIN, NEW = make_correlated_rows(0, 60), 1.3 * make_correlated_rows(1, 200)
TEN_GROUPS = np.arange(60) % 10  # no more than there are folds, so that each is left out alone


def compute_range_ratios(train, rows, levels=(0, 1)):
    low, high = np.quantile(train, levels, axis=0)
    return (np.abs(2 * rows - low - high) / (high - low)).max(axis=1)


def compute_roy_scores(train, rows):
    scores = np.abs(StandardScaler().fit(train).transform(rows))
    return np.minimum(scores.max(axis=1), scores.mean(axis=1) + 1.28 * scores.std(axis=1, ddof=1))


def make_spectra(seed, count):
    bands = np.exp(-(((np.arange(120) - make_column([20, 55, 90])) / 12) ** 2))
    rng = np.random.default_rng(seed)
    return rng.normal(5, 1, (count, 3)) @ bands + rng.normal(0, 0.02, (count, 120))


def compute_t2_and_q(train, rows, n_components, *, scaled=True):
    scaler = StandardScaler(with_std=scaled).fit(train)
    train, rows = scaler.transform(train), scaler.transform(rows)
    model = decomposition.PCA(n_components, svd_solver="full").fit(train)
    oracles = {"ad_t2": HotellingT2(model), "ad_q": QResiduals(model, method="percentile")}
    return {name: oracle.fit(train).predict_residuals(rows) for name, oracle in oracles.items()}


@pytest.mark.parametrize(
    ("criterion", "score", "threshold"),
    [
        (adf.Range(), compute_range_ratios, 1),
        (adf.Range((0.1, 0.95)), functools.partial(compute_range_ratios, levels=(0.1, 0.95)), 1),
        (adf.Standardization(), compute_roy_scores, 3),
    ],
)
def test_box_criteria_grouped_match_refit(criterion, score, threshold):
    domain, name = (
        make_single_criterion_domain(criterion).fit(TRAIN, groups=TEN_GROUPS),
        f"ad_{criterion.name}",
    )
    assert domain.thresholds_ == {criterion.name: threshold}
    assert_allclose(domain.annotate(NEW)[name], score(TRAIN, NEW), rtol=1e-9)
    assert_allclose(
        get_leave_one_out(domain, name), score_by_refit(score, TRAIN, TEN_GROUPS), rtol=1e-9
    )


@pytest.mark.parametrize(
    ("criterion", "score"),
    [(adf.Range(), compute_range_ratios), (adf.Standardization(), compute_roy_scores)],
)
def test_box_criteria_leave_one_out_matches_refit(criterion, score):
    train = np.vstack([TRAIN, TRAIN[TRAIN[:, 0].argmax()]])  # two rows attain one bound
    values = get_leave_one_out(
        make_single_criterion_domain(criterion).fit(train), f"ad_{criterion.name}"
    )
    assert_allclose(values, score_by_refit(score, train), rtol=1e-9)


def test_range_bounds_inclusive():
    domain, ends = (
        make_single_criterion_domain(adf.Range()).fit(TRAIN),
        np.stack([TRAIN.min(axis=0), TRAIN.max(axis=0)]),
    )
    assert domain.annotate(ends)["ad_range"].to_list() == [1, 1]
    assert not domain.predict(np.nextafter(ends, [[-np.inf], [np.inf]])).any()


def test_standardization_single_high_score_accepted():
    train = np.random.default_rng(0).normal(size=(300, 20))
    rows = np.zeros((2, 20))
    rows[0, 0], rows[1, :12] = 4, 4
    assert make_single_criterion_domain(adf.Standardization()).fit(train).predict(
        rows
    ).tolist() == [True, False]


@pytest.mark.parametrize("criterion", [adf.Range(), adf.Standardization(), adf.PCA(2)])
def test_criteria_changed_constant_column_rejected(criterion):
    train = np.column_stack([TRAIN, np.full(60, 14.62)])
    with pytest.warns(adf.AdframeWarning, match="constant"):
        domain = make_single_criterion_domain(criterion).fit(train)
    assert domain.predict([[*TRAIN.mean(axis=0), value] for value in (14.62, 20)]).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("scale", ["standard", None])
@pytest.mark.parametrize(
    ("train", "new", "n_components"),
    [
        (make_spectra(0, 40), make_spectra(1, 30), 3),
        (make_spectra(0, 40), make_spectra(1, 30), 0.9),
        (TRAIN, NEW, 2),
    ],
)
def test_pca_values_match_chemotools(train, new, n_components, scale):
    scored = (
        make_single_criterion_domain(adf.PCA(n_components), scale=scale).fit(train).annotate(new)
    )
    for name, expected in compute_t2_and_q(train, new, n_components, scaled=bool(scale)).items():
        assert_allclose(scored[name], expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("groups", [None, np.arange(24) // 3])
def test_pca_leave_one_out_matches_refit(groups):
    train = make_spectra(0, 24)
    domain = make_single_criterion_domain(adf.PCA(3)).fit(train, groups=groups)
    for name in ("ad_t2", "ad_q"):
        expected = score_by_refit(
            lambda training_rows, held_out_rows, name=name: compute_t2_and_q(
                training_rows, held_out_rows, 3
            )[name],
            train,
            groups,
        )
        assert_allclose(get_leave_one_out(domain, name), expected, rtol=1e-7)
    assert domain.thresholds_["q"] == pytest.approx(expected.max())  # rank 24 of 24
    assert domain.thresholds_["t2"] == pytest.approx(
        3 * 25 * 23 / (24 * 21) * stats.f.ppf(0.95, 3, 21)
    )


def test_pca_heavy_tails_use_rank_threshold():
    rows = np.random.default_rng(0).standard_t(2.5, size=(5000, 4))
    domain = make_single_criterion_domain(adf.PCA(2, confidence=0.999)).fit(rows)
    assert domain.thresholds_["t2"] == np.sort(get_leave_one_out(domain, "ad_t2"))[4995]


def test_pca_all_components_zero_residual():
    reasons = make_single_criterion_domain(adf.PCA(4)).fit(TRAIN).annotate(100 * NEW)["ad_reason"]
    assert set(reasons) == {"t2"}


@pytest.mark.parametrize(
    "criterion", [adf.Range, adf.Standardization, adf.Mahalanobis, adf.PCA, adf.Dissimilarity]
)
def test_criteria_two_rows_fit(criterion):
    assert make_single_criterion_domain(criterion()).fit(make_column([0, 1])).predict(
        make_column([0.5, 1e4])
    ).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("criterion", [adf.Range, adf.Standardization, adf.Mahalanobis, adf.PCA])
def test_criteria_only_categories_raise(criterion):
    with pytest.raises(adf.InputError, match="requires a numeric feature"):
        make_single_criterion_domain(criterion()).fit(
            pl.DataFrame({"site": list("ppqq")}), categorical="site"
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: adf.Range((0.9, 0.1)), "increasing pair"),
        (lambda: adf.Range(0.05), "increasing pair"),
        (lambda: adf.Range(("a", "b")), "increasing pair"),
        (lambda: adf.PCA(0), "n_components"),
        (lambda: adf.PCA(2.5), "n_components"),
        (lambda: adf.PCA(confidence=95), "confidence"),
        (lambda: adf.Mahalanobis(percentile=101), "percentile"),
        (lambda: make_single_criterion_domain(adf.PCA(5)).fit(TRAIN), "exceeds the 4"),
        (
            lambda: make_single_criterion_domain(adf.PCA()).fit(np.ones((5, 2))),
            "all features are constant",
        ),
        (
            lambda: make_single_criterion_domain(adf.PCA(), scale=None).fit(1e200 * TRAIN),
            "overflows",
        ),
        (
            lambda: make_single_criterion_domain(adf.Dissimilarity()).fit(np.ones((5, 2))),
            "rows that differ",
        ),
    ],
)
def test_criteria_invalid_options_raise(make, message):
    with pytest.raises(adf.InputError, match=message):
        make()


def test_criteria_numpy_options_saved(tmp_path):
    extras = [
        adf.PCA(np.int64(2)),
        adf.Range(np.array([0.1, 0.9])),
        adf.Mahalanobis(np.float32(0.9)),
    ]
    domain = adf.ApplicabilityDomain(extra_criteria=extras).fit(TRAIN)
    domain.save(tmp_path / "domain.adf")
    assert adf.load(tmp_path / "domain.adf").annotate(NEW).equals(domain.annotate(NEW))


@pytest.mark.parametrize("sortable", [0, 1 << 24], ids=["counted", "sorted"])
def test_quantiles_multiple_blocks_match_numpy(monkeypatch, sortable):
    monkeypatch.setattr(quantiles, "_MAX_SORTED_VALUES", sortable)
    rng, levels = np.random.default_rng(0), [0, 0.001, 0.25, 0.5, 0.777, 1]
    rows = np.column_stack([
        rng.standard_cauchy(1001),
        rng.choice([-0.0, 0.0, 1.0, -2.0], 1001),
        1e9 + rng.integers(4, size=1001),
        rng.normal(size=1001) * 10.0 ** rng.integers(-300, 300, 1001),
        np.full(1001, -14.62),
    ])  # fmt: skip
    blocks = [adf.Block([part], 5) for part in np.split(rows, [1, 400])]
    actual = compute_quantiles(
        lambda function, merge: functools.reduce(merge, map(function, blocks)),
        adf.Block([rows], 5).compute_moments(),
        levels,
    )
    assert_allclose(actual, np.quantile(rows, levels, axis=0), rtol=1e-12)
    assert_array_equal(actual[[0, 3, -1]], np.sort(rows, axis=0)[[0, 500, 1000]])
