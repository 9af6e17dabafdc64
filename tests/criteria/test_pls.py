"""T² and Q of PLS, and the components of PCA and PLS."""

import copy
import pickle

import numpy as np
import polars as pl
import pytest
from chemotools.outliers import HotellingT2, QResiduals
from polars.testing import assert_frame_equal
from sklearn import decomposition
from sklearn.cross_decomposition import PLSRegression

import adframe as adf
from adframe._fitting import index_builder


def simulate_spectra(row_count, width, seed=0):
    """Return rows of five factors plus noise, in columns of unequal units, and two targets."""
    constants, rng = np.random.default_rng(99), np.random.default_rng(seed)
    factors = rng.normal(size=(row_count, 5))
    rows = factors @ constants.normal(size=(5, width)) + rng.normal(0, 0.3, (row_count, width))
    targets = factors @ constants.normal(size=(5, 2)) + rng.normal(0, 0.2, (row_count, 2))
    return rows * constants.uniform(0.5, 5, width) + 20, targets * [1, 10]


def make_domain(criterion, **options):
    return adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[criterion], **options)


def assert_matches_chemotools(scored, model, train, queries, rtol=1e-8):
    for column, oracle in (("ad_t2", HotellingT2), ("ad_q", QResiduals)):
        expected = oracle(model).fit(train).predict_residuals(queries)
        np.testing.assert_allclose(scored[column], expected, rtol=rtol)


@pytest.mark.parametrize("shape", [(25, 60), (80, 8)])
@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("columns", [0, slice(None)], ids=["one_target", "two_targets"])
def test_pls_targets_match_chemotools(shape, scale, columns):
    (train, targets), (queries, _) = simulate_spectra(*shape), simulate_spectra(9, shape[1], 1)
    targets = targets[:, columns]
    scored = make_domain(adf.PLS(3), scale=scale).fit(train, targets).annotate(queries)
    if scale:
        train, queries = ((rows - train.mean(0)) / train.std(0) for rows in (train, queries))
        targets = targets / targets.std(axis=0)
    model = PLSRegression(3, scale=False, tol=1e-24, max_iter=5000).fit(train, targets)
    assert_matches_chemotools(scored, model, train, queries)


@pytest.mark.parametrize("is_scaled", [False, True])
def test_pls_fitted_model_matches_chemotools(is_scaled):
    (train, targets), (queries, _) = simulate_spectra(25, 40), simulate_spectra(9, 40, 1)
    train[:, 3] = 7
    model = PLSRegression(4, scale=is_scaled).fit(train, targets[:, 0])
    with pytest.warns(adf.AdframeWarning, match="constant"):
        domain = make_domain(adf.PLS(model)).fit(train)
    assert_matches_chemotools(domain.annotate(queries), model, train, queries)


def test_pls_fitted_model_matches_features_by_name():
    rows, targets = simulate_spectra(25, 6)
    table = pl.DataFrame(rows, list("abcdef"))
    criterion = adf.PLS(PLSRegression(2).fit(table, targets[:, 0]))
    assert_frame_equal(
        make_domain(criterion).fit(table[:, ::-1]).annotate(table),
        make_domain(criterion).fit(table).annotate(table),
    )
    with pytest.raises(adf.InputError, match=r"only one has 'f'.*features="):
        make_domain(criterion).fit(table.drop("f"))


@pytest.mark.parametrize("route", ["targets", "model", "scaled_model"])
def test_pls_leave_one_out_values_match_refits(route):
    (train, targets), is_scaled = simulate_spectra(12, 20), route == "scaled_model"
    if route == "targets":
        domain = make_domain(adf.PLS(2), scale=None).fit(train, targets[:, 0])
    else:
        model = PLSRegression(2, scale=is_scaled).fit(train[::-1], targets[::-1, 0])
        domain = make_domain(adf.PLS(model)).fit(train)
    reference = domain.reference().collect()
    for row in range(12):
        others, other_targets = np.delete(train, row, 0), np.delete(targets[:, 0], row)
        model = PLSRegression(2, scale=is_scaled).fit(others, other_targets)
        assert_matches_chemotools(reference[row], model, others, train[[row]])


def test_pls_fitted_two_target_model_accepts_nominal_fraction_of_new_rows():
    new_rows, fractions = simulate_spectra(1000, 60, 100)[0], []
    for seed in range(8):
        train, targets = simulate_spectra(40, 60, seed)
        criterion = adf.PLS(PLSRegression(5).fit(train, targets), confidence=0.9)
        domain = make_domain(criterion).fit(train, groups=np.arange(40) % 20)
        scored = domain.annotate(new_rows)
        fractions.append([(scored[f"ad_{n}"] <= t).mean() for n, t in domain.thresholds_.items()])
    np.testing.assert_allclose(np.mean(fractions, axis=0), 0.9, atol=0.05)


@pytest.mark.parametrize("is_column", [True, False])
def test_pls_any_table_with_segments_and_dropped_rows_matches_chemotools(
    kind, is_column, monkeypatch
):
    monkeypatch.setattr(index_builder, "SEGMENT_BYTES", 1500)
    (rows, targets), (queries, _) = simulate_spectra(41, 6), simulate_spectra(9, 6, 1)
    rows[7, 2] = targets[7] = np.nan
    table = pl.DataFrame(rows, list("abcdef")).with_columns(y=targets[:, 0], fold=np.arange(41) % 2)
    domain = make_domain(adf.PLS(2), scale=None)
    y = "y" if is_column else table["y"]
    with pytest.warns(adf.AdframeWarning, match="Dropped 1 "):
        domain.fit(kind(table), y, groups="fold")
    train = np.delete(rows, 7, 0)
    model = PLSRegression(2, scale=False).fit(train, np.delete(targets[:, 0], 7))
    assert_matches_chemotools(domain.annotate(queries), model, train, queries)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_pls_saved_domain_gives_same_results_and_refits(is_fitted, tmp_path):
    (train, targets), (queries, _) = simulate_spectra(15, 8), simulate_spectra(9, 8, 1)
    criterion = adf.PLS(PLSRegression(2).fit(train, targets) if is_fitted else 2)
    domain = make_domain(criterion).fit(train, targets)
    domain.save(tmp_path / "pls.adf")
    for restored in (adf.load(tmp_path / "pls.adf"), pickle.loads(pickle.dumps(domain))):
        for each in (restored, copy.copy(restored).fit(train, targets)):
            assert_frame_equal(each.annotate(queries), domain.annotate(queries), check_exact=True)
            assert_frame_equal(each.explain(queries + 9), domain.explain(queries + 9))
            np.testing.assert_array_equal(each.components_, domain.components_)
    assert_frame_equal(domain.annotate(queries[4:5]), domain.annotate(queries)[4], check_exact=True)


def test_pls_in_reliability_model_takes_its_labels():
    train, targets = simulate_spectra(30, 6)
    domain, estimator = make_domain(adf.PLS(2), scale=None), PLSRegression(2, scale=False)
    model = adf.ReliabilityModel(0).fit(train, targets[:, 0], model=estimator, domain=domain)
    scored = model.domain_.annotate(train)
    assert_matches_chemotools(scored, estimator.fit(train, targets[:, 0]), train, train)


def test_components_match_scikit_learn():
    train, targets = simulate_spectra(20, 30)
    domain = make_domain(adf.PCA(3), scale=None).fit(train)
    model = decomposition.PCA(3).fit(train)
    for name in ("components_", "explained_variance_", "explained_variance_ratio_"):
        np.testing.assert_allclose(getattr(domain, name), getattr(model, name), rtol=1e-7)

    model = PLSRegression(3, scale=False).fit(train, targets[:, 0])
    parts = np.einsum("na,pa->anp", model.x_scores_, model.x_loadings_)
    expected = parts.var(axis=1, ddof=1).sum(axis=1)
    for criterion in (adf.PLS(3), adf.PLS(model)):
        domain = make_domain(criterion, scale=None).fit(train, targets[:, 0])
        np.testing.assert_allclose(domain.components_, model.x_loadings_.T, rtol=1e-7)
        np.testing.assert_allclose(domain.explained_variance_, expected)
        total = train.var(axis=0, ddof=1).sum()
        np.testing.assert_allclose(domain.explained_variance_ratio_, expected / total)


def test_components_without_latent_criterion_are_none(domain):
    assert domain.components_ is domain.explained_variance_ is None


def test_pls_target_constant_in_one_fold_fits():
    train, _ = simulate_spectra(10, 4)
    domain = make_domain(adf.PLS(1)).fit(train, np.arange(10) == 0)
    assert np.isfinite(list(domain.thresholds_.values())).all()


@pytest.mark.parametrize(
    ("count", "y", "message"),
    [
        (2, None, "PLS requires y"),
        (2, ["high"] * 10, "PLS requires y"),
        (2, "name", "numeric y, and 'name' is String"),
        (2, np.arange(9), "y has 9 values for 10 rows"),
        (2, [1, 2, 3, None, *range(6)], "y is null, NaN or infinite in row 3"),
        (2, np.ones(10), "y is constant"),
        (4, np.arange(10), r"PLS\(n_components=4\) exceeds the 3"),
    ],
)
def test_pls_invalid_fit_raises(train, count, y, message):
    with pytest.raises(adf.InputError, match=message):
        make_domain(adf.PLS(count)).fit(train[:10], y, features=["a", "b", "c"])


@pytest.mark.parametrize("n_components", [0, 0.9, True, PLSRegression()])
def test_pls_invalid_components_raises(n_components):
    with pytest.raises(adf.InputError, match="positive integer or a fitted PLSRegression"):
        adf.PLS(n_components)
