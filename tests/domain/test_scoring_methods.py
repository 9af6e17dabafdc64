"""The scoring methods, on every supported table type."""

import json
import pickle

import numpy as np
import oracle
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from table_factories import to_polars

import adframe as adf

COLUMNS = [
    "in_domain", "ad_status", "ood_score", "ad_reason", "ad_pvalue",
    "ad_leverage", "ad_knn", "ad_nearest_train", "ad_nearest_id",
]  # fmt: skip
VALID_ROWS = [0, 1, 2, 5]


def find_exact_neighbors(train, rows, k):
    train_values, query_values = train["a", "b", "c"].to_numpy(), rows["a", "b", "c"].to_numpy()
    return oracle.nearest(train_values, query_values, k, multipliers=1 / train_values.std(axis=0))


def test_annotate_any_table_appends_output_columns(kind, domain, train, batch):
    scored = to_polars(domain.annotate(kind(batch)))
    assert scored.columns == batch.columns + COLUMNS
    assert_frame_equal(scored[batch.columns], batch)
    assert scored["ad_status"].to_list() == [
        "inside",
        "outside",
        "inside",
        "unknown",
        "unknown",
        "inside",
    ]
    assert scored["in_domain"].to_list() == [True, False, True, False, False, True]
    assert scored["ad_reason"].to_list() == [None, "leverage,knn", None, "missing", "missing", None]
    distances, rows = find_exact_neighbors(train, batch[VALID_ROWS], 3)
    np.testing.assert_allclose(scored["ad_knn"][VALID_ROWS], distances.mean(axis=1), rtol=1e-9)
    assert scored["ad_nearest_id"][VALID_ROWS].to_list() == [f"t{row}" for row in rows[:, 0]]
    assert set(
        scored[3:5].drop(*batch.columns, "in_domain", "ad_status", "ad_reason").null_count().row(0)
    ) == {2}


def test_fit_any_table_gives_same_scores(kind, domain, train, batch):
    fitted = adf.ApplicabilityDomain(knn_k=3).fit(kind(train), id="name")
    assert_frame_equal(
        fitted.annotate(batch),
        domain.annotate(batch),
        check_exact=kind.name != "dask",
        rel_tol=1e-12,
    )


def test_methods_empty_table_return_empty_results(kind, domain, batch):
    assert to_polars(domain.annotate(kind(batch[:0]))).columns == batch.columns + COLUMNS
    assert domain.predict(kind(batch[:0])).shape == (0,)
    assert [len(to_polars(partition)) for partition in domain.split(kind(batch[:0]))] == [0, 0]
    assert domain.neighbors(kind(batch[:0])).is_empty()
    assert domain.explain(kind(batch[:0])).is_empty()
    assert "empty" in domain.summary(kind(batch[:0])).failure


def test_predict_and_evaluate_any_table_match_oracle(kind, domain, train, batch):
    assert domain.predict(kind(batch[VALID_ROWS])).tolist() == [True, False, True, True]
    result = domain.evaluate(kind(batch[VALID_ROWS]))
    np.testing.assert_allclose(
        result.knn_distance, find_exact_neighbors(train, batch[VALID_ROWS], 3)[0].mean(axis=1)
    )
    assert (
        result.in_domain.tolist()
        == result.leverage_ok.tolist()
        == result.knn_ok.tolist()
        == [True, False, True, True]
    )
    for method in (domain.predict, domain.evaluate):
        with pytest.raises(adf.InputError, match="Row 3 is invalid: column 'a' is null"):
            method(kind(batch))


def test_split_any_table_partitions_rows(kind, domain, batch):
    inside, outside = map(to_polars, domain.split(kind(batch)))
    assert_frame_equal(inside, batch[[0, 2, 5]])
    assert_frame_equal(outside, domain.annotate(batch)[[1, 3, 4]])


def test_summary_any_table_counts_rows(kind, domain, batch):
    summary = domain.summary(kind(batch))
    assert (summary.n_rows, summary.n_outside) == (6, 3)
    assert summary.by_status == {"inside": 3, "borderline": 0, "outside": 1, "unknown": 2}
    assert summary.by_reason == {"leverage": 1, "knn": 1, "missing": 2}
    assert summary.features == {"a": 1, "b": 1, "c": 1}
    assert summary.failure_cases["row", "name", "features"].rows() == [
        (3, "n3", "a"),
        (4, "n4", "c"),
        (1, "n1", "b"),
    ]
    assert json.loads(json.dumps(summary.to_dict(), allow_nan=False))["n_outside"] == 3


def test_validate_any_table_returns_input_or_raises(kind, domain, batch):
    valid_table = kind(batch[[0, 2, 5]])
    if kind.name == "reader":
        with pytest.raises(adf.InputError, match="quarantine"):
            domain.validate(valid_table)
        assert len(valid_table.read_all()) == 3
        return
    assert domain.validate(valid_table) is valid_table
    assert domain.summary(valid_table).n_rows == 3
    with pytest.raises(adf.OutOfDomainError, match="3 of 6 rows") as exc_info:
        domain.validate(kind(batch))
    error = pickle.loads(pickle.dumps(exc_info.value))
    assert (error.n_rows, error.n_outside, str(error)) == (6, 3, str(exc_info.value))
    assert sorted(error.failure_cases["row"]) == [1, 3, 4]


def test_neighbors_any_table_match_oracle(kind, domain, train, batch):
    actual = domain.neighbors(kind(batch), k=4)
    distances, rows = find_exact_neighbors(train, batch[VALID_ROWS], 4)
    assert actual.columns == ["row", "name", "rank", "train_row", "distance", "train_id"]
    assert actual["row", "name", "rank"].rows() == [
        (r, f"n{r}", rank) for r in VALID_ROWS for rank in (1, 2, 3, 4)
    ]
    assert actual["train_row"].to_list() == rows.ravel().tolist()
    np.testing.assert_allclose(actual["distance"], distances.ravel(), rtol=1e-9)


def test_explain_any_table_matches_oracle(kind, domain, train, batch):
    explanation = domain.explain(kind(batch), top=None)
    train_values, outlier = train["a", "b", "c"].to_numpy(), batch["a", "b", "c"][1].to_numpy()
    neighbor_values = train_values[find_exact_neighbors(train, batch[1], 3)[1][0]]
    terms = np.square((outlier - neighbor_values) / train_values.std(axis=0)).sum(axis=0)
    row = explanation.filter(row=1).sort("feature")
    np.testing.assert_allclose(row["share"], terms / terms.sum())
    np.testing.assert_allclose(row["neighbor_value"], neighbor_values.mean(axis=0))
    np.testing.assert_array_equal(row["train_max"], train_values.max(axis=0))
    assert explanation.filter(row=1)["feature"][0] == "b"
    assert explanation.filter(pl.col("share").is_null())["row", "feature"].rows() == [
        (3, "a"),
        (4, "c"),
    ]


def test_error_profile_column_matches_scipy(kind, domain, train):
    from scipy.stats import spearmanr

    rng = np.random.default_rng(1)
    rows = train.with_columns(pl.col("a") + rng.normal(0, 2, 300))
    scores = domain.annotate(rows)["ood_score"].to_numpy()
    errors = scores * rng.normal(size=300)
    rows = rows.with_columns(
        residual=pl.Series(errors).scatter(0, None), b=rows["b"].clone().scatter(1, None)
    )
    profile = domain.error_profile(kind(rows), error="residual", bands=2)
    assert (profile.n_rows, profile.n_left_out) == (298, 2)
    assert profile.correlation == pytest.approx(spearmanr(scores[2:], abs(errors[2:])).statistic)
    by_score = abs(errors[2:])[np.argsort(scores[2:])]
    np.testing.assert_allclose(profile.bands["mean_error"], by_score.reshape(2, -1).mean(axis=1))


def test_error_profile_masked_array_excludes_masked_rows(domain, train):
    errors = np.ma.masked_equal([1.0, -999.0, -3.0], -999.0)
    profile = domain.error_profile(train[:3], errors, bands=1)
    assert (profile.n_rows, profile.n_left_out) == (2, 1)
    assert profile.bands["mean_error"].to_list() == [2.0]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        ("absent", "error='absent' is not a column"),
        ("name", "error must be numeric"),
        ([[1.0]], "1-D array"),
        ([1.0], "1 values for 300 rows"),
    ],
)
def test_error_profile_invalid_error_raises(domain, train, error, message):
    with pytest.raises(adf.InputError, match=message):
        domain.error_profile(train, error)


def test_methods_schema_mismatch_list_all_columns(kind, domain, batch):
    invalid_table = batch.rename({"a": "A "}).with_columns(
        pl.col("b").cast(pl.String), c=pl.date(2020, 1, 1)
    )
    for method in (domain.annotate, domain.predict, domain.summary, domain.split):
        with pytest.raises(
            adf.InputError, match=r"lacks 'a'; 'b' is String .*'c' is Date.*Rename 'A ' to 'a'"
        ):
            method(kind(invalid_table))


def test_annotate_name_conflict_requires_prefix(kind, domain, batch):
    conflicting_table = batch.with_columns(ood_score=1)
    for method in (domain.annotate, domain.split):
        with pytest.raises(adf.InputError, match=r"'ood_score'.*prefix="):
            method(kind(conflicting_table))
    assert to_polars(domain.annotate(kind(conflicting_table), prefix="m_")).columns[6:] == [
        f"m_{c}" for c in COLUMNS
    ]
    assert len(to_polars(domain.split(kind(conflicting_table), prefix="m_")[0])) == 3
