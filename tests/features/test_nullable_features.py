"""Nullable features in every method, against a brute force."""

import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandera.errors import SchemaError
from polars.testing import assert_frame_equal
from table_factories import to_polars

import adframe as adf
from adframe._fitting import index_builder
from adframe._tables import base, partitions
from adframe.pandera import schema


def make_table(seed, row_count, width=3, null_rate=0.25):
    """Every second number and `site` have nulls. `x0` is complete."""
    rng = np.random.default_rng(seed)
    values = rng.normal(50, 10, size=(row_count, width))
    values[:, 1::2][rng.random((row_count, width // 2)) < null_rate] = np.nan
    sites = rng.choice(["a", "b", None], row_count).tolist()
    table = pl.DataFrame(values, [f"x{index}" for index in range(width)]).fill_nan(None)
    return table.with_columns(site=pl.Series(sites, dtype=pl.String))


def compute_terms(train, batch, scale="standard", power=2, weights=None):
    """Return the distance terms, with the shape (batch rows, training rows, features)."""
    reference, queries = train.drop("site").to_numpy(), batch.drop("site").to_numpy()
    center, spread = np.nanmean(reference, axis=0), np.nanstd(reference, axis=0)
    if scale == "robust":
        lower, center, upper = np.nanquantile(reference, [0.25, 0.5, 0.75], axis=0)
        spread = upper - lower
    elif scale is None:
        center, spread = 0, 1
    a, b = (queries[:, None] - center) / spread, (reference[None] - center) / spread
    terms = np.select(
        [np.isnan(a) & np.isnan(b), np.isnan(a), np.isnan(b)],
        [0, np.abs(b) ** power + 1, np.abs(a) ** power + 1],
        np.abs(a - b) ** power,
    )
    mismatches = batch["site"].to_numpy()[:, None] != train["site"].to_numpy()
    factors = np.array([(weights or {}).get(name, 1) for name in train.columns]) ** power
    return np.dstack([terms, mismatches]) * factors


TRAIN, BATCH = make_table(0, 200), make_table(1, 60)


@pytest.fixture(scope="module")
def nullable_domain():
    return adf.ApplicabilityDomain(knn_k=3).fit(TRAIN, categorical="site")


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    width=st.sampled_from([2, 3, 7, 22]),
    k=st.integers(1, 4),
    scale=st.sampled_from(["standard", "robust", None]),
    power=st.sampled_from([1, 2]),
    weight=st.sampled_from([0, 0.5, 1, 3]),
)
def test_neighbors_with_nulls_match_brute_force(seed, width, k, scale, power, weight):
    train, batch = make_table(seed, 120, width), make_table(seed + 1, 30, width)
    weights, metric = {"x1": weight, "site": 2}, ["manhattan", "euclidean"][power - 1]
    domain = adf.ApplicabilityDomain(knn_k=k, scale=scale, metric=metric, weights=weights)
    neighbors = domain.fit(train, categorical="site").neighbors(batch)
    distances = compute_terms(train, batch, scale, power, weights).sum(axis=2) ** (1 / power)
    assert_allclose(neighbors["distance"], np.sort(distances)[:, :k].ravel(), rtol=1e-9)
    assert_allclose(
        distances[neighbors["row"], neighbors["train_row"]], neighbors["distance"], rtol=1e-9
    )


def test_fit_any_table_type_gives_same_scores(kind, nullable_domain):
    domain = adf.ApplicabilityDomain(knn_k=3).fit(kind(TRAIN), categorical="site")
    actual, expected = to_polars(domain.annotate(kind(BATCH))), nullable_domain.annotate(BATCH)
    assert_allclose(actual["ood_score"], expected["ood_score"], rtol=1e-12)
    assert domain.describe()["nullable"] == ["x1", "site"]


def test_fit_spilled_partitions_and_segments_give_same_scores(
    nullable_domain, monkeypatch, tmp_path
):
    monkeypatch.setattr(base, "choose_batch_row_count", lambda schema: 3)
    monkeypatch.setattr(partitions, "MEMORY_BUDGET", 0)
    monkeypatch.setattr(index_builder, "SEGMENT_BYTES", 5000)
    domain = adf.ApplicabilityDomain(knn_k=3)
    domain.fit(TRAIN.lazy(), categorical="site", store=tmp_path / "domain.adf")
    assert_frame_equal(domain.annotate(BATCH), nullable_domain.annotate(BATCH), rel_tol=1e-12)


def test_save_and_pickle_keep_scores_and_token(nullable_domain, tmp_path):
    nullable_domain.save(tmp_path / "domain.adf")
    for copy in adf.load(tmp_path / "domain.adf"), pickle.loads(pickle.dumps(nullable_domain)):
        assert_frame_equal(copy.annotate(BATCH), nullable_domain.annotate(BATCH), check_exact=True)
        assert copy.__dask_tokenize__() == nullable_domain.__dask_tokenize__()


def test_reference_restores_nulls(nullable_domain):
    reference = nullable_domain.reference().collect()
    assert_frame_equal(reference[TRAIN.columns].cast({"site": pl.String}), TRAIN)
    distances = np.sqrt(compute_terms(TRAIN, TRAIN).sum(axis=2))
    assert_allclose(reference["ad_knn"], np.sort(distances)[:, 1:4].mean(axis=1))


def test_explain_adds_indicator_to_its_feature(nullable_domain):
    terms = compute_terms(TRAIN, BATCH)
    nearest = np.argsort(terms.sum(axis=2), kind="stable")[:, :3]
    totals = np.take_along_axis(terms, nearest[..., None], axis=1).sum(axis=1)
    explanation = nullable_domain.explain(BATCH, top=None)
    rows = explanation.filter(feature="x1")
    assert_allclose(rows["share"], totals[:, 1] / totals.sum(axis=1))
    assert rows["value"].to_list() == BATCH["x1"].to_list()
    means = [TRAIN["x1"][indices].mean() for indices in nearest]
    assert rows["neighbor_value"].to_list() == pytest.approx(means)
    assert explanation.filter(feature="site")["level"].to_list() == BATCH["site"].to_list()


def test_annotate_null_in_required_feature_or_infinity_is_unknown(nullable_domain):
    batch = pl.DataFrame(
        {"x0": [50, 50, None, 50], "x1": [None, np.nan, 50, np.inf], "x2": 50, "site": None}
    )
    statuses = nullable_domain.annotate(batch)["ad_status"].to_list()
    assert statuses == ["inside", "inside", "unknown", "unknown"]
    assert nullable_domain.predict(batch[:2]).all()
    with pytest.raises(adf.InputError, match="'x1' is infinite"):
        nullable_domain.evaluate(batch[3:])


def test_summary_null_values_are_described():
    train = TRAIN.with_columns(x1=pl.when(pl.col("x0") < 45).then("x1"))
    batch = pl.DataFrame({"x0": [80.0, 20], "x1": [200.0, None], "x2": 50, "site": None})
    summary = adf.ApplicabilityDomain().fit(train, categorical="site").summary(batch)
    assert summary.by_status["unknown"] == 0
    assert "'x1' = 200" in str(summary)


def test_criteria_ignore_imputed_values():
    criteria = [adf.Mahalanobis(), adf.PCA(1), adf.Range(), adf.Standardization()]
    domain = adf.ApplicabilityDomain(scale=None, extra_criteria=criteria)
    scored = domain.fit(TRAIN, exclude="site").annotate(BATCH)
    expected = domain.fit(TRAIN["x0", "x2"]).annotate(BATCH)
    for name in "ad_leverage", "ad_mahalanobis", "ad_t2", "ad_q":
        assert_allclose(scored[name], expected[name], rtol=1e-9)
    is_null = BATCH["x1"].is_null()
    for name in "ad_range", "ad_standardization":
        assert_allclose(scored[name].filter(is_null), expected[name].filter(is_null), rtol=1e-9)


@pytest.mark.parametrize(("null_count", "dropped_count"), [(4, 4), (5, 0)])
def test_fit_feature_is_nullable_from_five_nulls(null_count, dropped_count, recwarn):
    train = TRAIN.select("x0", pl.when(pl.row_index() >= null_count).then("x2"))
    assert adf.ApplicabilityDomain().fit(train).n_dropped_ == dropped_count
    assert ["in 'x2'" in str(item.message) for item in recwarn] == [True] * bool(dropped_count)


def test_fit_scattered_nulls_keep_all_rows():
    values = np.random.default_rng(0).normal(size=(60, 50))
    np.fill_diagonal(values, np.nan)
    with pytest.warns(adf.AdframeWarning, match="50 features .* would leave 10 of 60"):
        assert adf.ApplicabilityDomain().fit(values).n_samples_fit_ == 60


def test_fit_empty_columns_are_excluded_with_one_warning():
    dtypes = {"number": pl.Float64, "text": pl.String, "list": pl.List(pl.Int8), "null": pl.Null}
    train = TRAIN["x0", "x2"].with_columns(pl.lit(None, t).alias(n) for n, t in dtypes.items())
    with pytest.warns(adf.AdframeWarning, match="'number', 'text', 'list', 'null'") as caught:
        domain = adf.ApplicabilityDomain(weights={"number": 2}).fit(train)
    assert len(caught) == 1
    assert domain.thresholds_ == adf.ApplicabilityDomain().fit(TRAIN["x0", "x2"]).thresholds_


def test_fit_only_empty_columns_raises():
    with pytest.raises(adf.InputError, match="No feature has a value: 'x0', 'x1'"):
        adf.ApplicabilityDomain().fit(np.full((9, 2), np.nan))


def test_pandera_schema_accepts_nulls_in_nullable_features(nullable_domain):
    batch = BATCH.filter(nullable_domain.contains())
    domain_schema = schema(nullable_domain, backend="polars")
    assert domain_schema.validate(batch)["x1"].has_nulls()
    with pytest.raises(SchemaError):
        domain_schema.validate(batch.with_columns(x0=None))


def test_fit_array_with_empty_column_keeps_its_width():
    values = TRAIN.select("x0", pl.lit(np.nan), "x1").to_numpy()
    with pytest.warns(adf.AdframeWarning, match="'x1'"):
        assert adf.ApplicabilityDomain(knn_percentile=100).fit(values).predict(values).mean() > 0.9


def test_annotate_nullable_list_of_wrong_length_is_unknown():
    train = TRAIN.select(vector=pl.concat_list("x0", "x1"))
    domain = adf.ApplicabilityDomain().fit(train)
    scored = domain.annotate(pl.DataFrame({"vector": [[50.0, None], [50.0], [None, 50.0]]}))
    assert scored["ad_status"].to_list() == ["inside", "unknown", "unknown"]
    assert domain.reference().collect()["vector"].to_list() == train["vector"].to_list()


def test_fit_explicit_policies_reject_nulls():
    with pytest.raises(adf.InputError, match="cannot be used"):
        adf.ApplicabilityDomain().fit(TRAIN, categorical="site", missing="raise")
    with pytest.warns(adf.AdframeWarning, match="Dropped"):
        domain = adf.ApplicabilityDomain().fit(TRAIN, categorical="site", missing="drop")
    assert_array_equal(domain.reference().collect()["x0"], TRAIN.drop_nulls()["x0"])
