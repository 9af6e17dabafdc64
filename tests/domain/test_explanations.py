"""`explain` attributes a row to the criterion that it fails."""

import numpy as np
import polars as pl
import pytest
from sklearn.cross_decomposition import PLSRegression

import adframe as adf


@pytest.mark.parametrize("criterion", [adf.PCA(5), adf.PLS(5)], ids=repr)
def test_explain_gasoline_band_names_q_and_its_wavelength(shared_data, criterion):
    table = pl.read_csv(shared_data / "gasoline_nir.csv")
    domain = adf.ApplicabilityDomain(None, knn_k=5, scale=None, extra_criteria=[criterion])
    domain.fit(table[1:], "octane", groups=np.arange(59) % 10)
    band = 0.02 * np.exp(-(((np.arange(900, 1701, 2) - 1100) / 15) ** 2))
    row = table.drop("octane").to_numpy()[:1] + band
    assert domain.annotate(row)["ad_reason"].item() == "q"
    explanation = domain.explain(row)
    assert set(explanation["criterion"]) == {"q"}
    assert set(explanation["feature"]) <= {f"{length} nm" for length in range(1096, 1105)}


def test_explain_pls_shares_match_minimized_q():
    rng = np.random.default_rng(0)
    train = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 6)) + rng.normal(0, 0.1, (30, 6))
    model = PLSRegression(2).fit(train, train[:, 0] + rng.normal(size=30))
    domain = adf.ApplicabilityDomain(None, knn_threshold=None, extra_criteria=[adf.PLS(model)])
    row = train[:1] + 2 * np.eye(6)[4]

    def compute_q(rows):
        return np.square(rows - model.inverse_transform(model.transform(rows))).sum(axis=1)

    def minimize_q(rows, direction):
        q_values = [compute_q(rows + step * direction) for step in (-1, 0, 1)]
        curvature, slope, _ = np.polyfit([-1, 0, 1], q_values, 2)
        return slope**2 / (4 * curvature)

    decreases = np.array([minimize_q(np.vstack([row, train]), unit) for unit in np.eye(6)])
    means = decreases[:, 1:].mean(axis=1)
    weighted = decreases[:, 0] / np.sqrt(means + 0.01 * means.mean())
    explanation = domain.fit(train).explain(row, top=None)
    assert explanation["feature", "criterion"].row(0) == ("x4", "q")
    expected = weighted / weighted.sum()
    np.testing.assert_allclose(explanation.sort("feature")["share"], expected, atol=1e-8)


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("column", range(3))
def test_explain_leverage_fault_omits_correlated_features(noise, column):
    rng = np.random.default_rng(0)
    train = rng.normal(size=(300, 1)) + noise * rng.normal(size=(300, 4))
    train[:, 3] = rng.normal(size=300)
    row = np.array([[0.5, 0.5, 0.5, 0.0]]) + 0.4 * np.eye(4)[column]
    domain = adf.ApplicabilityDomain(knn_threshold=5).fit(train)
    feature, share, criterion = domain.explain(row)["feature", "share", "criterion"].row(0)
    assert (feature, criterion) == (f"x{column}", "leverage")
    assert share > 0.99
    summary = domain.summary(row)
    assert list(summary.features) == summary.failure_cases["features"].to_list() == [feature]


def test_explain_leverage_ambiguous_fault_lists_both_features():
    values = np.random.default_rng(0).normal(size=(200, 2))
    train = np.vstack([values, -values])[:, [0, 0, 1]]
    explanation = adf.ApplicabilityDomain(knn_threshold=5).fit(train).explain([[0.2, -0.2, 0]], 2)
    assert explanation["feature"].to_list() == ["x0", "x1"]
    np.testing.assert_allclose(explanation["share"], 0.5, atol=0.01)


def test_explain_criterion_column_names_failed_criterion(domain, batch):
    assert domain.explain(batch, top=1)["criterion"].to_list() == [
        *(None, "knn", None),
        *("missing", "missing", None),
    ]


def test_explain_unseen_level_alone_names_its_column(train):
    table = train.with_columns(site=pl.lit("north"))
    domain = adf.ApplicabilityDomain(knn_threshold=5).fit(table, id="name", categorical="site")
    explanation = domain.explain(table[:1].with_columns(site=pl.lit("south")), top=1)
    assert explanation["feature", "share", "criterion"].row(0) == ("site", 1, "unseen_category")
