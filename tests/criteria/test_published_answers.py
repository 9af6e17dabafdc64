"""Numbers that other packages publish, and ones computed independently on real data."""

from fractions import Fraction

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.api as sm
from criterion_helpers import (
    make_knn_domain,
    make_leverage_domain,
    make_single_criterion_domain,
)
from numpy.testing import assert_allclose
from sklearn.datasets import make_classification

import adframe as adf


def test_adcheck_example_reproduced():
    train = np.random.default_rng(0).normal(size=(200, 5))
    domain = adf.ApplicabilityDomain(knn_k=3, scale=None).fit(train)
    queries = [[0, 0, 0, 0, 0], [1, -1, 0.5, 0, -0.5], [8, 8, 8, 8, 8]]
    result, scored = domain.evaluate(queries), domain.annotate(queries)
    assert domain.leverage_threshold_ == pytest.approx(0.09)
    assert domain.knn_threshold_ == pytest.approx(1.77260497, abs=1e-8)
    assert_allclose(result.leverage, [0, 0.0151786428, 1.6354038345], rtol=0, atol=1e-10)
    assert_allclose(result.knn_distance, [0.73390038, 0.97673068, 15.41234881], rtol=0, atol=1e-8)
    assert result.in_domain.tolist() == [True, True, False]
    assert scored["ad_nearest_train"].to_list() == [65, 116, 9]
    assert scored["ad_reason"].to_list() == [None, None, "leverage,knn"]


def test_aaanalysis_example_reproduced():
    rows, labels = make_classification(140, 10, n_informative=6, random_state=42)
    train, new = rows[:110], rows[110:114]
    far = train[labels[:110] == 1][:1] + 20
    domain = make_knn_domain(5).fit(train)
    scored = domain.annotate(np.vstack([new, far]))
    assert domain.knn_threshold_ == pytest.approx(3.158966182, abs=1e-9)
    expected = [0.660842, 0.784138, 0.832062, 0.563890, 13.887164]
    assert_allclose(scored["ood_score"], expected, rtol=0, atol=1e-6)
    assert scored["ad_nearest_train"].to_list() == [106, 18, 16, 72, 15]
    stretched = domain.summary(np.vstack([new, 1.4 * new, 2 * new])).by_status
    assert stretched == {"inside": 6, "borderline": 3, "outside": 3, "unknown": 0}

    forms = make_leverage_domain(extra_criteria=[adf.Mahalanobis()]).fit(
        train
    )  # of rank 8 in 10 columns
    near, off_the_span = forms.annotate(new), forms.annotate(far)
    assert_allclose(near["ad_mahalanobis"], [2.983001, 3.229642, 3.700983, 1.640368], atol=1e-5)
    assert_allclose(near["ad_leverage"], [0.081636, 0.095694, 0.125663, 0.024686], atol=1e-6)
    assert off_the_span["ad_mahalanobis"].item() == pytest.approx(21187.42, abs=0.01)
    assert off_the_span["ad_leverage"].item() == pytest.approx(4.118e6, rel=2e-4)


def test_cast_example_reproduced(shared_data):
    train = pl.read_csv(shared_data / "cookfarm_train.csv")
    grid = pl.read_csv(shared_data / "cookfarm_grid.csv", infer_schema_length=None)
    domain = make_single_criterion_domain(adf.Dissimilarity()).fit(
        train, features=["DEM", "NDRE.Sd", "TWI"]
    )
    scored = domain.annotate(grid)
    assert domain.thresholds_ == {"dissimilarity": pytest.approx(0.5287183766, abs=1e-10)}
    assert (scored["in_domain"].sum(), scored["ad_dissimilarity"].count()) == (3377, 3865)
    assert scored["ad_dissimilarity"].median() == pytest.approx(0.264200, abs=1e-6)
    assert scored["ad_dissimilarity"].max() == pytest.approx(2.663135, abs=1e-6)


@pytest.mark.parametrize(
    ("file", "reading", "features", "threshold", "n_high", "highest"),
    [
        (
            "qsar_fish_toxicity",
            {"separator": ";", "has_header": False},
            slice(6),
            1.658363,
            29,
            0.059815,
        ),
        ("delaney_esol", {}, slice(2, 8), 1.065330, 46, 0.086789),
        ("penguins", {"null_values": "NA"}, slice(2, 6), 0.742542, 1, 0.085078),
    ],
)
def test_real_data_thresholds_and_hat_values_reproduced(
    shared_data, file, reading, features, threshold, n_high, highest
):
    train = pl.read_csv(shared_data / f"{file}.csv", **reading)[:, features].drop_nulls()
    domain = adf.ApplicabilityDomain(knn_k=5, leverage_intercept=True).fit(train)
    result = domain.evaluate(train)
    assert domain.knn_threshold_ == pytest.approx(threshold, abs=1e-6)
    assert (~result.leverage_ok).sum() == n_high
    assert result.leverage.max() == pytest.approx(highest, abs=1e-6)


def test_gasoline_spectra_threshold_reproduced(shared_data):
    spectra = pl.read_csv(shared_data / "gasoline_nir.csv")
    with pytest.raises(adf.InputError, match=r"60 rows and 401.*leverage_threshold=None.*PCA"):
        adf.ApplicabilityDomain("auto").fit(spectra, "octane")
    assert make_knn_domain(5).fit(spectra, "octane").knn_threshold_ == pytest.approx(
        15.364550, abs=1e-6
    )


def test_ames_none_is_level_and_new_level_unseen(shared_data):
    houses = pl.read_csv(shared_data / "ames.csv", infer_schema_length=None)
    domain = adf.ApplicabilityDomain().fit(houses, "Sale_Price", categorical=cs.string())
    house = houses.filter(Mas_Vnr_Type="None")[1]
    moved = house.with_columns(Neighborhood=pl.lit("Hayden_Lake"))
    scored = domain.annotate(pl.concat([house, moved]))
    assert scored["ad_reason"].to_list() == [None, "unseen_category"]
    assert domain.explain(moved, top=1)["feature"].item() == "Neighborhood"


def compute_exact_hat_values(rows):
    """Sum each row's squares over an orthogonal basis, found by Gram-Schmidt in fractions."""
    basis = []
    for values in [np.ones(len(rows)), *rows.T]:
        vector = np.array([Fraction(value) for value in values])
        for other in basis:
            vector = vector - other * (vector @ other) / (other @ other)
        basis.append(vector)
    return sum(vector * vector / (vector @ vector) for vector in basis).astype(float)


@pytest.mark.parametrize("scale", ["standard", "robust", None])
@pytest.mark.parametrize("units", [1, 1000, [1000, 1, 1e-6, 1000, 1e9, 1]])
def test_longley_any_scale_matches_exact_hat_values(scale, units):
    rows = sm.datasets.longley.load_pandas().exog.to_numpy()
    domain = make_leverage_domain(leverage_intercept=True, scale=scale).fit(rows * units)
    hat_values = domain.evaluate(rows * units).leverage
    assert_allclose(hat_values, compute_exact_hat_values(rows), rtol=1e-10)
    assert_allclose(hat_values[[0, -1]], [0.424536930626536, 0.688614601693893], rtol=1e-10)
    assert hat_values.sum() == pytest.approx(7, abs=1e-10)
